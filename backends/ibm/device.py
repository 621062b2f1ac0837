"""A device by name or as a Qiskit backend, and the part of its calibration that is used."""

import difflib
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, fake_provider

from qrc_circuits.backends.ibm.account import fetch_backend, instance_of, log_in, talking_to_ibm
from qrc_circuits.backends.ibm.pace import Pace
from qrc_circuits.checks import Floats

ENTANGLERS = ("cz", "ecr", "cx")
# Fractional gates are left out: they save a tenth of the two-qubit gates, and rule out twirling.
_GATES = (*ENTANGLERS, "rz", "sx", "x", "reset", "measure", "delay")
_USUAL_REPETITION_DELAY = 250e-6


class Device:
    """A real device, a fake one or an ``AerSimulator``. Nothing is fetched until it is needed.

    A pickled copy of a real device holds its name and instance, and never the account.
    """

    def __init__(self, device: Any, instance: str | None = None) -> None:
        self._instance = instance
        self.pace = Pace()
        if isinstance(device, BackendV2):
            self.name: str = device.name
            self.is_real = isinstance(device, IBMBackend)
            self.backend = device
        elif isinstance(device, str):
            self.name, self.is_real = device, device.startswith("ibm_")
        else:
            raise ValueError(
                "device must be a name such as 'fake_kingston' or 'ibm_kingston', or a Qiskit "
                f"backend; got {device!r}."
            )

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Device":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_real:
            return Device, (self.backend,)
        return Device, (self.name, self.instance if "backend" in vars(self) else self._instance)

    @cached_property
    def service(self) -> QiskitRuntimeService:
        """IBM's service. It holds a real device's jobs even after the device is retired."""
        if "backend" in vars(self):
            return self.backend.service
        return log_in(self.name, self._instance)

    @cached_property
    def backend(self) -> Any:
        """The Qiskit backend."""
        if self.is_real:
            return fetch_backend(self.service, self.name)
        return _snapshot_class(self.name)()

    @property
    def instance(self) -> str | None:
        """The IBM instance that a real device's jobs are charged to."""
        return instance_of(self.backend) if self.is_real else None

    def refresh(self) -> None:
        """Forget a real device's calibration, which the client would keep for good."""
        if not self.is_real:
            return
        if "backend" in vars(self):
            with talking_to_ibm(f"read the calibration of {self.name}", "Try again later."):
                self.backend.refresh()
        for name in ("target", "readout_errors", "repetition_delay"):
            vars(self).pop(name, None)

    @cached_property
    def target(self) -> Target:
        """The gates and their calibration."""
        with talking_to_ibm(f"read the calibration of {self.name}", "Try again later."):
            return self.backend.target

    @cached_property
    def is_chip(self) -> bool:
        """Whether it has couplers and a calibration, unlike a plain ``AerSimulator``."""
        return bool(self.target.qubit_properties and self.target.dt)

    @property
    def is_simulator(self) -> bool:
        """Whether it is an ``AerSimulator``, which brings its own noise or none."""
        return not self.is_real and isinstance(self.backend, AerSimulator)

    @property
    def noisy_gates(self) -> list[str]:
        """The instructions on which an ``AerSimulator``'s own noise model has errors."""
        noise = self.backend.options.noise_model if self.is_simulator else None
        return sorted(noise.noise_instructions) if noise else []

    @cached_property
    def repetition_delay(self) -> float:
        """Seconds between two shots."""
        return float(getattr(self.backend, "default_rep_delay", None) or _USUAL_REPETITION_DELAY)

    @cached_property
    def readout_errors(self) -> Floats:
        """Shape (qubit, 2): the chance of misreading |0⟩, and of misreading |1⟩."""
        errors = np.zeros((self.target.num_qubits, 2))
        properties = getattr(self.backend, "properties", lambda: None)()
        for qubit in range(len(errors) if self.is_chip else 0):
            errors[qubit] = self.error("measure", (qubit,))
            # An AerSimulator made from a device applies the mean error to both outcomes.
            if properties and not self.is_simulator:
                listed = properties.qubit_property(qubit)
                for state, key in enumerate(("prob_meas1_prep0", "prob_meas0_prep1")):
                    errors[qubit, state] = listed.get(key, [errors[qubit, state]])[0]
        return errors

    def error(self, gate: str, qubits: tuple[int, ...]) -> float:
        """A gate's calibrated error: 1 if these qubits lack the gate, 0 if none is listed."""
        if gate not in self.target or qubits not in self.target[gate]:
            return 1.0
        return float(getattr(self.target[gate][qubits], "error", None) or 0.0)

    def duration(self, gate: str, qubits: Sequence[int]) -> float:
        """The longest that a one-qubit instruction takes on any of ``qubits``, in seconds."""
        listed = self.target[gate] if gate in self.target and self.is_chip else {}
        return max(float(getattr(listed.get((q,)), "duration", None) or 0.0) for q in qubits)

    def restrict(self, qubits: Sequence[int]) -> Target:
        """The target of just these qubits, numbered in the order given."""
        whole, position = self.target, {qubit: at for at, qubit in enumerate(qubits)}
        part = Target(
            num_qubits=len(qubits),
            dt=whole.dt,
            qubit_properties=[whole.qubit_properties[qubit] for qubit in qubits],
            **vars(whole.timing_constraints()),
        )
        for gate in (gate for gate in _GATES if gate in whole):
            kept = {
                tuple(position[qubit] for qubit in where): properties
                for where, properties in whole[gate].items()
                if set(where) <= position.keys() and self.error(gate, where) < 1
            }
            if kept:
                part.add_instruction(whole.operation_from_name(gate), kept)
        return part


def as_device(device: Any) -> Device:
    """Wrap a name or a Qiskit backend. A snapshot named twice is read once."""
    if isinstance(device, Device):
        return device
    if isinstance(device, str) and not device.startswith("ibm_"):
        return _snapshot(device)
    return Device(device)


@cache
def _snapshot(name: str) -> Device:
    _snapshot_class(name)
    return Device(name)


def _snapshot_class(name: str) -> Any:
    if name not in _snapshots():
        close = difflib.get_close_matches(f"fake_{name}", _snapshots(), 1, 0)
        raise ValueError(
            f"There is no device {name!r}. Name a local snapshot, such as {close[0]}, or a real "
            "device, such as ibm_kingston."
        )
    return _snapshots()[name]


@cache
def _snapshots() -> dict[str, Any]:
    classes = vars(fake_provider).values()
    return {fake.backend_name: fake for fake in classes if hasattr(fake, "backend_name")}
