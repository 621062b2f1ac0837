"""A device, and the part of its calibration that is used."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from qiskit.circuit import Delay, Gate, Parameter
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.measurement import IBM_GATES
from qrc_circuits.physics.instructions import standard_gates

_IBM_ENTANGLERS, _IBM_OTHERS = ("cx", "cz", "ecr"), (*IBM_GATES, "x", "rx", "rzz")
_MISREADINGS = ("prob_meas1_prep0", "prob_meas0_prep1")
_RZZ_RANGE = (0, np.pi / 2)  # IBM's. A target says that it has bounds, and not which.
_FRAME_CHANGES = ("rz", "p", "u1", "z", "s", "sdg", "t", "tdg")
_FINE_TICK = 1e-12  # seconds, for a device that names no unit of time
_USUAL_REPETITION_DELAY = 250e-6
_ABSENT, _UNLISTED = InstructionProperties(error=1.0), InstructionProperties()


class Device:
    """Any vendor's chip, or a simulator, as a Qiskit backend describes it.

    A device ``is_real`` if jobs are sent to it and paid for, which takes a vendor's subclass.
    """

    is_real = False

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.name: str = backend.name

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Device":
        return self

    def refresh(self) -> None:
        """Fetch a real device's present calibration. That of any other never changes."""

    def forget_calibration(self) -> None:
        """Read the backend's calibration anew when it is next needed."""
        for name in ("target", "lifetimes", "median_t2", "readout_errors"):
            vars(self).pop(name, None)

    @cached_property
    def target(self) -> Target:
        """The gates and their calibration."""
        return self.backend.target

    @cached_property
    def is_calibrated(self) -> bool:
        """Whether it lists any error or duration, unlike a plain ``AerSimulator``."""
        listed = (entry for entries in self.target.values() for entry in entries.values())
        return any(entry and (entry.error or entry.duration) for entry in listed)

    def require_calibration(self, purpose: str) -> None:
        """Refuse a device that has none."""
        if not self.is_calibrated:
            raise ValueError(
                f"{self.name} has no calibration to {purpose}. Name a device such as fake_kingston."
            )

    @cached_property
    def is_chip(self) -> bool:
        """Whether it matters which qubits are used, for their calibration or their couplers."""
        return self.is_calibrated or self.target.build_coupling_map() is not None

    @cached_property
    def neighbours(self) -> dict[int, set[int]]:
        """The qubits that share a coupler with each, whether or not it works."""
        found: dict[int, set[int]] = defaultdict(set)
        for a, b in self.target.build_coupling_map() or ():
            found[a].add(b)
            found[b].add(a)
        return found

    @cached_property
    def gates(self) -> list[str]:
        """The gates on one or two qubits that circuits are written in."""
        names = set(self.target) - {"id"}
        if names >= set(IBM_GATES) and not names.isdisjoint(_IBM_ENTANGLERS):
            return [name for name in (*_IBM_ENTANGLERS, *_IBM_OTHERS) if name in names]
        return sorted(
            name
            for name, gate in standard_gates().items()
            if name in names and isinstance(gate, Gate) and gate.num_qubits in (1, 2)
        )

    @cached_property
    def one_qubit_gates(self) -> tuple[str, ...]:
        """Those of them that act on one qubit."""
        return tuple(name for name in self.gates if standard_gates()[name].num_qubits == 1)

    @cached_property
    def entanglers(self) -> list[str]:
        """Those on two qubits that can write any step. An RZZ whose angle is bounded cannot."""
        on_two = (name for name in self.gates if name not in self.one_qubit_gates)
        return [name for name in on_two if not self.target.gate_has_angle_bounds(name)]

    @property
    def pulse_gate(self) -> str:
        """The one-qubit gate whose error and duration stand for all of them."""
        return next((name for name in self.one_qubit_gates if name not in _FRAME_CHANGES), "sx")

    @property
    def can_decouple(self) -> bool:
        """Whether it has a timed X gate, and the RZ that turns one into its inverse."""
        return self.is_chip and {"x", "rz"} <= set(self.gates)

    @property
    def measures_mid_circuit(self) -> bool:
        """Whether a circuit may go on after a measurement. IBM says so in the configuration."""
        configuration = getattr(self.backend, "configuration", lambda: None)()
        return "measure" in self.target and getattr(configuration, "multi_meas_enabled", True)

    @property
    def is_simulator(self) -> bool:
        """Whether it is an ``AerSimulator``, which brings its own noise or none."""
        return not self.is_real and isinstance(self.backend, AerSimulator)

    @property
    def noise_model(self) -> NoiseModel | None:
        """An ``AerSimulator``'s own noise, if it has any."""
        noise = self.backend.options.noise_model if self.is_simulator else None
        return noise if noise is not None and noise.noise_instructions else None

    @cached_property
    def lifetimes(self) -> Floats:
        """Shape (qubit, 2): T1 and T2 in seconds.

        One that no qubit lists is infinite. One that only some lack is NaN, the mark of a failed
        calibration.
        """
        listed = self.target.qubit_properties or [None] * self.target.num_qubits
        times = np.array(
            [[getattr(q, name, None) or np.nan for name in ("t1", "t2")] for q in listed]
        )
        times[:, np.isnan(times).all(axis=0)] = np.inf
        times[:, 1] = np.minimum(times[:, 1], 2 * times[:, 0])  # calibrations can break this bound
        return times

    @cached_property
    def median_t2(self) -> float:
        """The chip's typical T2, in seconds."""
        return float(np.nanmedian(self.lifetimes[:, 1]))

    @property
    def repetition_delay(self) -> float:
        """Seconds between two shots, by default."""
        return getattr(self.backend, "default_rep_delay", None) or _USUAL_REPETITION_DELAY

    def require_rep_delay(self, seconds: float | None) -> None:
        """Refuse a delay between shots that the device does not offer. ``None`` is its default."""
        if seconds is None:
            return
        if not getattr(self.backend, "dynamic_reprate_enabled", False):
            raise ValueError(f"{self.name} has a fixed delay between shots. Leave rep_delay out.")
        low, high = self.backend.rep_delay_range
        if not low - _FINE_TICK <= seconds <= high + _FINE_TICK:
            raise ValueError(
                f"rep_delay must be from {low:g} to {high:g} seconds on {self.name}; got "
                f"{seconds:g}. Write 50 µs as 50e-6."
            )

    @cached_property
    def readout_errors(self) -> Floats:
        """Shape (qubit, 2): the chance of misreading |0⟩, and of misreading |1⟩."""
        # An AerSimulator made from a device applies the mean error to both outcomes.
        properties = not self.is_simulator and getattr(self.backend, "properties", lambda: None)()
        errors = []
        for qubit in range(self.target.num_qubits):
            listed = properties.qubit_property(qubit) if properties else {}
            mean = [self.error("measure", (qubit,))]
            errors.append([listed.get(key, mean)[0] for key in _MISREADINGS])
        return np.array(errors)

    def error(self, name: str, qubits: tuple[int, ...]) -> float:
        """An instruction's calibrated error: 1 if these qubits lack it, 0 if none is listed."""
        return self._entry(name, qubits).error or 0.0

    def duration(self, name: str, qubits: tuple[int, ...]) -> float:
        """An instruction's calibrated seconds, or 0 if none are listed."""
        return self._entry(name, qubits).duration or 0.0

    def longest(self, name: str, qubits: Iterable[int]) -> float:
        """The longest that a one-qubit instruction takes on any of ``qubits``, in seconds."""
        return max(self.duration(name, (qubit,)) for qubit in qubits)

    def _entry(self, name: str, qubits: tuple[int, ...]) -> InstructionProperties:
        """The calibration of an instruction on these qubits, or else on all."""
        entries = self.target.get(name, {})
        return entries.get(qubits, entries.get(None, _ABSENT)) or _UNLISTED

    def restrict(self, qubits: Sequence[int], also: Sequence[str] = ()) -> Target:
        """The target of just these qubits, numbered in the order given, with no gaps in it.

        It has the gates, ``reset``, ``measure`` and the instructions named in ``also``. A gate
        whose angle is bounded is there only if it is named.
        """
        whole, positions = self.target, range(len(qubits))
        part = Target(
            num_qubits=len(qubits),
            dt=whole.dt or _FINE_TICK,
            qubit_properties=[QubitProperties(*self.lifetimes[qubit]) for qubit in qubits],
            **vars(whole.timing_constraints()),
        )
        names = dict.fromkeys((*self.entanglers, *self.one_qubit_gates, "reset", "measure", *also))
        for name in (name for name in names if name in whole):
            operation, kept = whole.operation_from_name(name), {}
            for own in permutations(positions, operation.num_qubits):
                where = tuple(qubits[at] for at in own)
                if (error := self.error(name, where)) < 1:
                    kept[own] = InstructionProperties(self.duration(name, where), error)
            if kept:
                bounds = [_RZZ_RANGE] if whole.gate_has_angle_bounds(name) else None
                part.add_instruction(operation, kept, angle_bounds=bounds)
        part.add_instruction(Delay(Parameter("t")), dict.fromkeys(permutations(positions, 1)))
        return part
