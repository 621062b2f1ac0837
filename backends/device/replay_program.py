"""Replay's program: a patch for each read and basis, which is measured after the last step."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.options_models import SamplerOptions

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.chip import compiling_for, require_reset
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.placement import Shape
from qrc_circuits.backends.device.price import Costs
from qrc_circuits.backends.device.program import Labels, Program
from qrc_circuits.backends.device.routing import gate_qubits
from qrc_circuits.backends.engines.estimation import Pooling
from qrc_circuits.circuits.angles import Template
from qrc_circuits.circuits.measurement import IBM_GATES, append_measurement
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.windows import (
    flip_probabilities,
    has_paths,
    open_step,
    stage_using,
)
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stages import Read
from qrc_circuits.physics.taps import direct_taps
from qrc_circuits.storage import Record

MAX_AUTO_WINDOW = 64
MAX_MEASURED_QUBITS = 12
"""Counts are kept for every outcome, which limits the number of measured qubits."""

_TWIRLS = 16
# Bounds on the encoded size of a twirled gate and parameter, from encoding real circuits.
_TWIRLED_GATE_BYTES, _TWIRLED_PARAMETER_BYTES = 250, 2000


def _share_out(n_reads: int, bases: Sequence[str], n_places: int) -> Iterator[tuple[int, Record]]:
    """For each read and basis in turn, its place and what sets its patch apart."""
    for number, (read, basis) in enumerate(product(range(n_reads), bases)):
        turn, place = divmod(number, n_places)
        taps = direct_taps(len(basis), read)
        yield place, {"read": read, "basis": basis, "turn": turn, "taps": taps}


def _from_version_2(record: Record) -> Record:
    """Version 3 lists a patch for each read and basis, and has the fields of any program."""
    model, places = record.pop("model"), record["patches"]
    shares = _share_out(ReservoirModel.from_dict(model).n_reads, record.pop("bases"), len(places))
    record["patches"] = [
        places[place] | own | {"step": place, "taps": list(map(vars, own["taps"]))}
        for place, own in shares
    ]
    record["shots"] = record["draws"] * record["twirls"] * record.pop("shots_per_twirl")
    record["washout"] = record.pop("window") - 1
    return record | {"models": [model]}


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayProgram(Program):
    """One reservoir's patches. Those of later turns repeat the qubits and steps of the first.

    Attributes
    ----------
    one_qubit_gates
        The gates that turn the qubits to be measured.
    paulis
        Whether sampled Paulis stand in for depolarizing channels.
    twirling
        What the Sampler twirls: ``None``, ``"measure"`` or ``"gates"``.
    """

    register, streams, length_option = "basis", False, "window"
    # Version 2 has other gates than IBM's.
    migrations = (lambda record: record | {"one_qubit_gates": IBM_GATES}, _from_version_2)

    one_qubit_gates: Sequence[str]
    paulis: bool
    twirling: str | None

    @classmethod
    def lay_out(
        cls,
        options: DeviceOptions,
        models: Sequence[ReservoirModel],
        observables: Labels,
        counted: bool = True,
    ) -> Self:
        """Patches that do not all fit take turns, on as few places as need no more turns.

        A program that only a twin runs has no outcomes to be ``counted``, and may be any width.
        """
        (model,), device = models, options.device
        bases = measurement_bases(model.check_observables(observables).paulis)
        paulis = options.depolarizing == "paulis" and len(flip_probabilities(model)) > 0
        _require_replayable(model, len(bases[0]) if counted else 0, options, paulis)
        n_state, count = model.n_state_qubits, model.n_reads * len(bases)

        def write(helpers: int) -> tuple[QuantumCircuit, list[Any]]:
            return open_step(model, options.trotter_steps, helpers=helpers, paulis=paulis), []

        with compiling_for(device, quick=False) as chip:
            step, _ = chip.fit(write, n_state, model.n_qubits)
            resets = Counter(op.qubits for op in step.get_instructions("reset"))
            most = max(resets.values(), default=0)
            shape = Shape(step.num_qubits, n_state, gate_qubits(step), len(bases[0]), most)
            turns = math.ceil(count / len(chip.places((shape,) * count)[shape]))
            places = [
                chip.patch(step, n_state, qubits, bool(options.decoupling))
                for qubits in chip.places((shape,) * math.ceil(count / turns))[shape]
            ]
        if options.twirling:  # which flips the qubit before half of the measurements
            halves = np.full((2, 2), 0.5)
            places = [replace(p, readout_errors=p.readout_errors @ halves) for p in places]
        shares = _share_out(model.n_reads, bases, len(places))
        draws = options.count_draws(has_paths(model) or paulis)
        return cls._of(
            options,
            models=[model],
            observables=observables,
            patches=[replace(places[place], **own) for place, own in shares],
            washout=(options.window or MAX_AUTO_WINDOW) - 1,
            draws=draws,
            twirls=math.ceil(min(_TWIRLS, options.shots) / draws) if options.twirling else 1,
            one_qubit_gates=device.one_qubit_gates,
            paulis=paulis,
            twirling=options.twirling,
        )

    @property
    def window(self) -> int:
        """The most steps that a circuit replays: the washout, and the step that is measured."""
        return self.washout + 1

    @cached_property
    def pooling(self) -> Pooling:
        """What turns counts into features."""
        return Pooling(self.estimators)

    def _templates(self, numbers: Sequence[int]) -> tuple[Template, Template]:
        """A whole step, and one that runs up to each patch's read and is measured."""
        width = self.width or len(self.patches[numbers[0]].qubits)
        # The Sampler's twirling fails if each parameter is used by more than about five gates.
        step, last = (Template(width, share=self.twirling != "measure") for _ in range(2))
        count = count_parameters(self.models[0])
        for number in numbers:
            patch = self.patches[number]
            for template, part in ((step, patch.step), (last, patch.until(patch.read or 0))):
                template.add(part, patch.qubits, f"unread{number}", 0, count)
                template.circuit.barrier(patch.qubits)
            measured = [patch.qubits[position] for position in patch.positions]
            name, gates = f"{self.register}{number}", tuple(self.one_qubit_gates)
            append_measurement(last.circuit, patch.basis, measured, name, gates)
        for circuit in (step.circuit, last.circuit) if self.twirling == "gates" else ():
            # Twirling lines the gates up in layers, and each wait would hold up a whole layer.
            circuit.data = [op for op in circuit.data if op.name != "delay"]
        return step, last

    def sampler_options(self) -> dict[str, Any]:
        """Those of any program, and the twirling."""
        twirling: dict[str, Any] = {
            "enable_measure": True,
            "enable_gates": self.twirling == "gates",
            "num_randomizations": self.twirls,
            "shots_per_randomization": self.shots_per_draw // self.twirls,
        }
        if any("rzz" in patch.step.count_ops() for patch in self.patches):
            twirling["group"] = "local_pauli"  # the Paulis that commute with it
        return super().sampler_options() | ({"twirling": twirling} if self.twirling else {})

    def costs(self, device: Device) -> Costs:
        """What one step takes once it is twirled. Each shot also ends in a measurement."""
        costs = super().costs(device)
        ending = sum(device.longest(name, self.qubits) for name in (device.pulse_gate, "measure"))
        gate_bytes, step_seconds = costs.gate_bytes, costs.step_seconds
        if self.twirling == "measure":
            gate_bytes += costs.values * _TWIRLED_PARAMETER_BYTES
        if self.twirling == "gates" and device.is_calibrated:
            # A last step that stops at a Read is short, so a whole one is put before it.
            circuit = self.circuit(0, 2 if Read() in self.models[0].step else 1)
            pub = circuit, np.zeros(circuit.num_parameters)
            twirled = prepare([pub], SamplerOptions(**self.sampler_options()))[0].items[0].circuit
            gate_bytes = costs.turns * len(twirled) * _TWIRLED_GATE_BYTES
            step_seconds = costs.turns * twirled.estimate_duration(device.target)
        shot_seconds = costs.shot_seconds + costs.turns * ending
        return replace(
            costs, gate_bytes=gate_bytes, step_seconds=step_seconds, shot_seconds=shot_seconds
        )


def _require_replayable(
    model: ReservoirModel, n_measured: int, options: DeviceOptions, paulis: bool
) -> None:
    device = options.device
    if n_measured > MAX_MEASURED_QUBITS:
        raise ValueError(
            f"A device measures at most {MAX_MEASURED_QUBITS} qubits of one reservoir; got "
            f"{n_measured}. Use several smaller reservoirs."
        )
    if options.twirling and (stage := stage_using(model, "measure")):
        raise ValueError(
            f"IBM's twirling cannot pass the measurement in {stage}. Leave twirling off."
        )
    if options.twirling and not {"rz", "sx"} <= set(device.gates):
        raise ValueError(f"Twirling adds rz and sx gates, which {device.name} lacks. Leave it off.")
    require_reset(device, model, paulis=paulis)
