"""Reaching IBM with the user's saved account. The token stays inside Qiskit's own client."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService
from qiskit_ibm_runtime.accounts import AccountNotFoundError

SECONDS_PER_RESOURCE_UNIT = 60.0
"""IBM promises no rate. This is the one in its own example of a job's usage."""

_FREE = ("free", "trial")

logger = logging.getLogger(__name__)


@contextmanager
def talking_to_ibm(doing: str, remedy: str) -> Iterator[None]:
    """Turn the client's many exceptions into one that says what to do next."""
    try:
        yield
    except (QiskitError, OSError) as error:
        cause = str(getattr(error, "message", error)).rstrip(". ")
        raise RuntimeError(f"Could not {doing}: {cause}. {remedy}") from error


def log_in(device_name: str, instance: str | None) -> QiskitRuntimeService:
    """Open the service on ``instance``, or else on the variable's, or else on the saved one."""
    # Qiskit itself reads this variable only if the token is in a variable too.
    instance = instance or os.environ.get("QISKIT_IBM_INSTANCE") or None
    with talking_to_ibm("log in to IBM", "Check the network, the account and its instance."):
        try:
            return QiskitRuntimeService(instance=instance)
        except AccountNotFoundError:
            raise ValueError(
                f"{device_name} is a real device, and no IBM account is saved. Save one with "
                "QiskitRuntimeService.save_account(token=..., instance=...), or set "
                "QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE. A snapshot such as fake_kingston "
                "needs no account."
            ) from None


def fetch_backend(service: QiskitRuntimeService, name: str) -> IBMBackend:
    """Fetch a real device. This only reads, and spends no device time.

    Left to itself, Qiskit falls through to a paid instance when no free one has the device. Here a
    paid instance is used only if the user named it.
    """
    remedy = "Check the network, the saved account and the device's name."
    with talking_to_ibm(f"reach {name}", remedy):
        # None gives the fractional gates if there are any, where True would insist on them.
        backend = service.backend(name, use_fractional_gates=None)
    used = _instance_details(backend)
    if not service.active_account().get("instance") and used["pricing_type"] not in _FREE:
        raise ValueError(
            f"Your account names no instance, and {name} would run on the paid one "
            f"{used['name']!r}. To use it, save the account with that instance or set "
            "QISKIT_IBM_INSTANCE."
        )
    return backend


def instance_of(backend: IBMBackend) -> str:
    """The instance that a backend's jobs are charged to.

    The client has no public name for it. ``service.active_instance()`` is the one last used, which
    in a user's own service may be another.
    """
    return str(backend._instance)


def describe_instance(backend: IBMBackend) -> str:
    """That instance's name and plan, and whether it costs money."""
    details = _instance_details(backend)
    price = "free" if details["pricing_type"] in _FREE else "paid"
    return f"{details['name']}, on the {details['plan']} plan ({price})"


def require_allowance(backend: IBMBackend, seconds: float) -> None:
    """Refuse more device seconds than the backend's instance has left.

    The client only warns, and sends jobs that then wait for weeks.
    """
    with talking_to_ibm("read the account's usage", "Try again later."):
        # usage() is that of the instance last used.
        backend.service.backend(backend.name, instance=instance_of(backend))
        usage = backend.service.usage()
    if usage.get("usage_limit_reached"):
        renewal = usage.get("time_available_at") or "its allowance renews"
        raise ValueError(
            "Your IBM instance or its plan has reached its usage limit, so no job would run until "
            f"{renewal}. Wait, or name another instance in QISKIT_IBM_INSTANCE."
        )
    # The client also gives what remains of an allocation, but that only sets a priority.
    in_seconds = usage.get("usage_limit_seconds") is not None
    if in_seconds:
        left = usage.get("usage_remaining_seconds", 0)
        _require_enough(seconds, left, f"{left:,.0f} left")
    if usage.get("usage_limit_ru") is not None:
        units, rate = usage.get("usage_remaining_ru", 0), SECONDS_PER_RESOURCE_UNIT
        amount = f"{units:.3g} resource units left, taken to be {rate:g} seconds each"
        _require_enough(seconds, units * rate, amount)
        if not in_seconds:
            logger.warning("IBM gives no limit in seconds. Your instance has %s.", amount)


def _require_enough(seconds: float, left: float, amount: str) -> None:
    if seconds > left:
        raise ValueError(
            f"The jobs need about {seconds:,.0f} device seconds, and your IBM instance has "
            f"{amount}. Use fewer points or shots, or wait for the allowance to renew."
        )


def _instance_details(backend: IBMBackend) -> Mapping[str, Any]:
    with talking_to_ibm("list the account's instances", "Try again later."):
        instances: list[dict[str, Any]] = backend.service.instances()
    return next(entry for entry in instances if entry["crn"] == instance_of(backend))
