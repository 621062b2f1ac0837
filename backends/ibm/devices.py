"""The device that a user names: one of IBM's, a snapshot of one, or any Qiskit backend."""

import difflib
from functools import cache, cached_property
from typing import Any

from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, fake_provider
from qiskit_ibm_runtime.utils.backend_converter import convert_to_target

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.ibm.account import fetch_backend, instance_of, log_in, talking_to_ibm
from qrc_circuits.backends.ibm.pace import Pace


class RuntimeDevice(Device):
    """A device with the way to reach it. Nothing is fetched until it is needed.

    Only an IBM device ``is_real``. Any other is simulated on this machine.
    A pickled copy of a real device holds its name and instance, and never the account.
    """

    def __init__(self, device: Any, instance: str | None = None) -> None:
        self._instance, self.pace = instance, Pace()
        if isinstance(device, BackendV2):
            super().__init__(device)
            self.is_real = isinstance(device, IBMBackend)
        elif isinstance(device, str):
            self.name, self.is_real = device, device.startswith("ibm_")
        else:
            raise ValueError(
                "device must be a name such as 'fake_kingston' or 'ibm_kingston', or a Qiskit "
                f"backend; got {device!r}."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_real:
            return RuntimeDevice, (self.backend,)
        instance = self.instance if "backend" in vars(self) else self._instance
        return RuntimeDevice, (self.name, instance)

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
        if self.is_real and "backend" in vars(self):
            with talking_to_ibm(f"read the calibration of {self.name}", "Try again later."):
                self.backend.refresh()
            self.forget_calibration()

    @cached_property
    def target(self) -> Target:
        """The gates and their calibration."""
        with talking_to_ibm(f"read the calibration of {self.name}", "Try again later."):
            return self.backend.target


def as_device(device: Any) -> RuntimeDevice:
    """Wrap a name or a Qiskit backend. A snapshot named twice is read once."""
    if isinstance(device, RuntimeDevice):
        return device
    if isinstance(device, str) and not device.startswith("ibm_"):
        return _snapshot(device)
    return RuntimeDevice(device)


@cache
def _snapshot(name: str) -> RuntimeDevice:
    _snapshot_class(name)
    return RuntimeDevice(name)


class _FractionalOff(fake_provider.FakeFractionalBackend):  # type: ignore[misc]
    """The one snapshot that has ``rx`` and ``rzz``, without them, as version 0.2.0 used it."""

    backend_name = "fake_fractional_off"

    def __init__(self) -> None:
        super().__init__()
        self.name = self.backend_name

    @cached_property
    def target(self) -> Target:
        described = self.configuration(), self.properties()
        return convert_to_target(*described, include_fractional_gates=False)


def _snapshot_class(name: str) -> Any:
    classes = *vars(fake_provider).values(), _FractionalOff
    snapshots = {fake.backend_name: fake for fake in classes if hasattr(fake, "backend_name")}
    if name not in snapshots:
        close = difflib.get_close_matches(f"fake_{name}", snapshots, 1, 0)
        raise ValueError(
            f"There is no device {name!r}. Name a local snapshot, such as {close[0]}, or a real "
            "device, such as ibm_kingston."
        )
    return snapshots[name]
