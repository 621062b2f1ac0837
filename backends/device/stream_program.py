"""A stream's program: a patch for each reservoir and basis of a bank, measured in every step."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from qiskit import QuantumCircuit

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.chip import compiling_for, require_reset
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.placement import Shape
from qrc_circuits.backends.device.program import Labels, Program
from qrc_circuits.backends.device.routing import gate_qubits
from qrc_circuits.circuits.angles import Template
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.streams import (
    NotStreamableError,
    outcome_step,
    stream_bases,
    stream_step,
)
from qrc_circuits.circuits.windows import has_paths
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables, are_bits
from qrc_circuits.physics.taps import Tap
from qrc_circuits.physics.walker import walk
from qrc_circuits.storage import Record

MAX_AUTO_WASHOUT = 250

_SHORTEST_WAIT = 2  # ticks


def _from_version_1(record: Record) -> Record:
    """Version 2 has all that is known of a patch in one place."""
    lanes = enumerate(record.pop("lanes"))
    return record | {"patches": [lane.pop("patch") | lane | {"step": n} for n, lane in lanes]}


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamProgram(Program):
    """A bank's patches. A circuit has at most ``circuit_steps``."""

    register, streams, length_option = "stream", True, "washout"
    migrations = (_from_version_1,)

    circuit_steps: int

    @classmethod
    def lay_out(
        cls, options: DeviceOptions, models: Sequence[ReservoirModel], observables: Labels
    ) -> Self:
        """Place every reservoir and basis, in as few turns as the working qubits allow."""
        device = options.device
        decoupling = device.can_decouple if options.decoupling is None else options.decoupling
        with compiling_for(device, quick=True, layout=options.layout) as chip:
            fitted, shapes = [], []
            for number, model in enumerate(models):
                n_state = model.n_state_qubits
                for basis in stream_bases(model, observables):
                    write = partial(_write_step, model, observables, basis, options)
                    step, taps = chip.fit(write, n_state, n_state)
                    fitted.append((number, basis, step, taps))
                    # Steps that couple the same pairs are one shape, and so are placed together.
                    pairs = {tuple(sorted(own)) for own in gate_qubits(step) if len(own) == 2}
                    shapes.append(Shape(step.num_qubits, n_state, tuple(sorted(pairs)) * 2))
            patches = []
            for at, (turn, qubits) in enumerate(chip.pack(shapes)):
                number, basis, step, taps = fitted[at]
                patch = chip.patch(step, shapes[at].n_state, qubits, decoupling)
                patches.append(replace(patch, reservoir=number, basis=basis, taps=taps, turn=turn))
        return cls._of(
            options,
            models=list(models),
            observables=observables,
            patches=_side_by_side(patches, device),
            washout=options.washout or min(MAX_AUTO_WASHOUT, options.circuit_steps // 2),
            draws=options.count_draws(any(map(has_paths, models))),
            circuit_steps=options.circuit_steps,
        )

    @cached_property
    def columns(self) -> list[list[int]]:
        """For each patch, the column of the features that each of its values adds to.

        The reservoirs stand side by side, and after them come the products of each patch.
        """
        sizes = (len(model.feature_names(self.observables)) for model in self.models)
        *firsts, end = itertools.accumulate(sizes, initial=0)
        products = itertools.count(end)
        return [
            [firsts[patch.reservoir] + column for column in estimator.columns]
            + [next(products) for _ in estimator.product_names]
            for patch, estimator in zip(self.patches, self.estimators, strict=True)
        ]

    def _templates(self, numbers: Sequence[int]) -> tuple[Template, Template]:
        """The last step is like every other."""
        step = Template(self.width or len(self.patches[numbers[0]].qubits))
        for number in numbers:
            patch = self.patches[number]
            count = count_parameters(self.models[patch.reservoir])
            step.add(patch.step, patch.qubits, f"{self.register}{number}", number, count)
        step.circuit.barrier([qubit for n in numbers for qubit in self.patches[n].qubits])
        return step, step


def can_stream(
    models: Sequence[ReservoirModel], observables: Observables, options: DeviceOptions
) -> bool:
    """Whether the models, their observables and the device allow a stream."""
    try:
        for model in models:
            for basis in stream_bases(model, observables):
                _write_step(model, observables, basis, options, 1)
    except NotStreamableError:
        return False
    return True


def _write_step(
    model: ReservoirModel,
    observables: Observables,
    basis: str,
    options: DeviceOptions,
    helpers: int,
) -> tuple[QuantumCircuit, list[Tap]]:
    """A step that measures ``basis`` and its taps, unless the device could not run it."""
    device = options.device
    require_reset(device, model)
    if not device.measures_mid_circuit:
        raise NotStreamableError(
            f"{device.name} cannot measure in the middle of a circuit, as a stream must. Choose a "
            "device such as fake_kingston or ibm_kingston, or use protocol='replay'."
        )
    if are_bits(observables):
        return outcome_step(model, options.trotter_steps, helpers=helpers)
    return stream_step(model, options.trotter_steps, basis, helpers=helpers)


def _side_by_side(patches: Sequence[Patch], device: Device) -> list[Patch]:
    """Each patch as it is in its turn: waiting for the slowest, and disturbed by the others."""
    pulses = Counter(
        (patch.turn, patch.qubits[op.qubits[0]])
        for patch in patches
        for op in walk(patch.step)
        if op.name in instructions.READOUT_PULSES
    )
    together = []
    for patch in patches:
        seconds = max(other.seconds for other in patches if other.turn == patch.turn)
        step, wait, tick = patch.step.copy(), seconds - patch.seconds, device.target.dt
        if tick and round(wait / tick) >= _SHORTEST_WAIT:
            step.delay(round(wait / tick), step.qubits, "dt")
        elif wait and not tick:
            step.delay(wait, step.qubits, "s")
        outside = (device.neighbours[qubit] - set(patch.qubits) for qubit in patch.qubits)
        crosstalk = [sum(pulses[patch.turn, qubit] for qubit in near) for near in outside]
        together.append(replace(patch, step=step, seconds=seconds, crosstalk=crosstalk))
    return together
