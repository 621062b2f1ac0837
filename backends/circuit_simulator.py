"""What the circuit simulators share, on any engine: choosing the circuit, and adding noise."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.accuracy import TOLERANCE, SliceChooser, evolutions
from qrc_circuits.backends.device.assumptions import MEASUREMENT_DEPHASING, Assumptions
from qrc_circuits.backends.device.options import (
    LAYOUT,
    MAX_DEVICE_SHOTS,
    PROTOCOL_NAMES,
    DeviceOptions,
    check_products,
)
from qrc_circuits.backends.engines import noise_models
from qrc_circuits.backends.engines.choice import Choice, Chooser
from qrc_circuits.backends.engines.dense import DENSE, StepSimulator
from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.reading import Reading
from qrc_circuits.backends.engines.simulation import SimulatorRunner
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.checks import Floats, one_of, real_number
from qrc_circuits.circuits.conditions import with_if_tests
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import Capabilities, ReservoirState, Runner
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, ObservableSet


@dataclass(frozen=True)
class CircuitSimulator(StepSimulator):
    """The options of the simulators that run a model's step circuit.

    A subclass with its own ``engine`` and ``state_class`` gets all of them.

    Parameters
    ----------
    trotter_steps, order
        The slices of each ``Evolve`` stage and their order, as in ``step_circuit``. With slices,
        the order is 2 by default. Without, the circuit is the cheapest that meets ``tolerance``.
    tolerance
        The RMS error of the features over their RMS spread, after the washout. It is measured
        against the exact backend, without shots or noise, on the inputs of a runner's first run.
        A later run that would miss it by more than twice is refused.
    noise_model
        An Aer ``NoiseModel``. The step is written with its basis gates, and has its errors.
    device
        A name such as ``"fake_kingston"``, or a Qiskit backend. The step is then transpiled and
        scheduled as for that device, and has its gate errors, idle decay and readout errors. That
        noise outweighs the error of slicing, so there is no tolerance, and 4 slices by default.
    reset_error
        The chance that a reset on that device leaves its qubit in |1⟩. By default it is the chance
        that the reset's own measurement misreads that qubit.
    protocol
        How that device is read, as in ``RuntimeBackend``. The twin of a ``"stream"`` has a device's
        state, its recent inputs, and shot noise that is correlated in time. Without a device, it is
        the stream of a perfect one, with 4 slices by default.
    products
        Whether a stream's features go on with the products of outcomes one step apart.
    measurement_dephasing
        The share of its coherence that a streaming qubit loses whenever a neighbour is measured.
    miscalibration
        A factor on the detuning of that device's qubits and the over-rotation of its gates. They
        are drawn for each qubit and coupler, and are the same in every run.
    layout
        The version of the rules that route and place a stream on that device. Version 1 is that of
        release 0.2.0, and the forecasters that it saved keep it.
    """

    trotter_steps: int | None = None
    _: KW_ONLY
    order: int | None = None
    tolerance: float = TOLERANCE
    noise_model: Any = None
    device: Any = None
    reset_error: float | None = None
    protocol: str = "replay"
    products: bool = False
    measurement_dephasing: float = MEASUREMENT_DEPHASING
    miscalibration: float = 1.0
    layout: int = LAYOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        slices, order, is_stream = self.trotter_steps, self.order, self.protocol == "stream"
        ProductFormula(1 if slices is None else slices, 2 if order is None else order)
        real_number("tolerance", self.tolerance, 1e-12, 1)
        assumed, is_twin = Assumptions.of(vars(self)), is_stream or self.device is not None
        one_of("protocol", self.protocol, PROTOCOL_NAMES)
        check_products(self.products, self.protocol)
        if is_twin and (self.noise_model is not None or order == 4):
            raise ValueError(
                "A device or a stream has the device's own noise or none, and runs second-order "
                "slices. Leave out noise_model and order, or device and protocol."
            )
        if not is_stream and self.measurement_dephasing != MEASUREMENT_DEPHASING:
            raise ValueError("measurement_dephasing has no effect unless protocol='stream'.")
        if self.tolerance != TOLERANCE and (slices or is_twin) and not self.capabilities.truncates:
            raise ValueError(
                "tolerance chooses the slices of a noiseless circuit, so it has no effect beside "
                "trotter_steps or device, or in a stream. Give only one of them."
            )
        if self.noise_model is not None:
            noise_models.check_noise_model(self.noise_model)
        if self.device is not None:
            from qrc_circuits.backends.ibm.devices import as_device

            vars(self).update(device=as_device(self.device))
        elif assumed != Assumptions():
            raise ValueError(
                "reset_error and miscalibration have no effect without a device. Name one, or put "
                "such errors in a noise_model."
            )

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        if self.protocol == "stream":
            return Capabilities(packs=True, state_class=self.state_class)
        is_plain = self.device is None
        chooses = is_plain and not self.trotter_steps
        return replace(super().capabilities, batches=is_plain, chooses_circuit=chooses)

    def with_formula(self, formula: ProductFormula) -> Self:
        """The same backend with these slices, in place of a tolerance."""
        return replace(
            self, trotter_steps=formula.trotter_steps, order=formula.order, tolerance=TOLERANCE
        )

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Prepare ``model`` for reading ``observables``."""
        check_model(model)
        if self.protocol == "stream":
            return self.compile_bank([model], observables)
        if self.device is None:
            return CircuitRunner(self, model, observables)
        from qrc_circuits.backends.device.replay_program import ReplayProgram
        from qrc_circuits.backends.device.twin import ReplayTwinRunner, Twin

        options, asked = self._device_options(), model.check_observables(observables)
        if (reading := Reading.of(model, asked)).sources:
            raise ValueError(
                "One of this step's measurements depends on what follows another, so replay cannot "
                "show their outcomes together. Use protocol='stream'."
            )
        simulated, labels = reading.model.open_loop, list(reading.with_feedback)
        program = ReplayProgram.lay_out(options, [simulated], labels, counted=False)
        twin = Twin(program, self.device, options.assumptions, self)
        runner = ReplayTwinRunner(twin, model, asked)
        runner.formula = ProductFormula(options.trotter_steps)
        return runner

    def compile_bank(
        self, models: Sequence[ReservoirModel], observables: Observables = "two-body"
    ) -> Runner:
        """Pack different reservoirs side by side, as a stream on the device would."""
        from qrc_circuits.backends.device.runner import StreamTwinRunner

        if self.protocol != "stream":
            raise ValueError("Only a stream packs a bank into one circuit; give protocol='stream'.")
        return StreamTwinRunner(self._device_options(), models, observables, self)

    def _device_options(self) -> DeviceOptions:
        from qiskit_aer import AerSimulator

        from qrc_circuits.backends.device.calibration import Device

        if self.device is not None:
            self.device.require_calibration("take noise from")
        return DeviceOptions(
            self.device or Device(AerSimulator()),
            min(self.shots or MAX_DEVICE_SHOTS, MAX_DEVICE_SHOTS),
            trotter_steps=self.trotter_steps or ProductFormula.trotter_steps,
            seed=self.seed,
            protocol=self.protocol,
            products=self.products,
            layout=self.layout,
            **Assumptions.of(vars(self)).options,
        )

    def step_circuit(self, model: ReservoirModel, formula: ProductFormula) -> QuantumCircuit:
        """The step that it runs, before any noise."""
        return step_circuit(model, formula.trotter_steps, order=formula.order)

    def noisy_step(
        self, model: ReservoirModel, formula: ProductFormula
    ) -> tuple[QuantumCircuit, Step]:
        """The step in the gates of any noise model, and the same with their errors."""
        circuit, noise = self.step_circuit(model, formula), self.noise_model
        if noise is None:
            return circuit, Step(model, circuit)
        circuit, noisy = noise_models.with_noise(circuit, model, noise)
        confusions = list(noise_models.confusions(noise, model)) if model.conditions else None
        return circuit, Step(model, noisy, confusions=confusions)

    def chooser(self, model: ReservoirModel, observables: ObservableSet) -> Chooser | None:
        """What chooses the circuit by ``tolerance``, if there is anything to choose."""
        if not evolutions(model):
            return None
        # Engines that hold density matrices agree to round-off, so the quickest one chooses.
        plain = replace(self, shots=None, seed=None, noise_model=None)
        trials = DENSE if self.state_of(model) is ReservoirState else plain
        return SliceChooser(model, self.tolerance, observables, self.order, trials)


class CircuitRunner(SimulatorRunner):
    """A model on a circuit simulator.

    Without a number of slices, it starts with the circuit for uniform inputs in [0, 1]. Its first
    run takes a finer one if its inputs need that, and every later run keeps that circuit.

    Attributes
    ----------
    formula
        The slices and the order in use.
    circuit
        The step circuit in use. The errors of a noise model act on its gates.
    """

    formula: ProductFormula
    circuit: QuantumCircuit
    _chooser: Chooser | None = None
    _is_settled = False

    def __init__(
        self, backend: CircuitSimulator, model: ReservoirModel, observables: Observables
    ) -> None:
        self._backend, noise = backend, backend.noise_model

        def prepare(_simulated: ReservoirModel, _paulis: Sequence[str]) -> Engine:
            # The probabilities of n bits are more than n features.
            if misreading is not None and 0 < len(self.reading.sources) < len(self.observables):
                noise_models.require_independent_misreading(noise, model)
            if backend.capabilities.chooses_circuit:
                self._chooser = backend.chooser(self.reading.model, self.reading.observables)
            if self._chooser:
                return self._build(self._chooser.usual.formula)
            return self._build(ProductFormula(backend.trotter_steps or 1, backend.order or 2))

        misreading = None if noise is None else noise_models.misreading(noise, model)
        super().__init__(backend, model, observables, prepare, misreading)

    @property
    def estimated_error(self) -> float | None:
        """The features' RMS error over their spread, on an engine that has an error of its own."""
        chooser = self._chooser
        return (chooser.choice or chooser.usual).error if chooser else None

    def choose_for(self, inputs: ArrayLike | Choice | None) -> Choice | None:
        """Choose the circuit now, for inputs that stand for all that it will see.

        Later runs may then be as calm as they like, as their error is set against the spread that
        these inputs give. The result can be given in their place, to a runner of the same model.
        It is ``None`` if there is nothing to choose.
        """
        if not (chooser := self._chooser) or inputs is None:
            return None
        chooser.choice = None
        choice = inputs if isinstance(inputs, Choice) else chooser.expect(self._check(inputs))
        chooser.choice, self._is_settled = choice, True
        self._keep(choice)
        return choice

    def _expect(self, inputs: Floats, steps_before: float) -> None:
        if self._chooser:
            self._keep(self._chooser.expect(inputs, math.inf if self._is_settled else steps_before))

    def _keep(self, choice: Choice) -> None:
        if choice.formula != self.formula:
            self._use(self._build(choice.formula))

    def _build(self, formula: ProductFormula) -> Engine:
        circuit, step = self._backend.noisy_step(self.reading.model.open_loop, formula)
        self.formula, self.circuit = formula, with_if_tests(circuit)
        return self._backend.with_formula(formula).prepare(step, self._paulis)
