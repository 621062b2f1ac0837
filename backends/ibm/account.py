"""Reaching IBM with the user's saved account. The token stays inside Qiskit's own client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.accounts import AccountNotFoundError

_FREE = ("free", "trial")


@contextmanager
def talking_to_ibm(doing: str, remedy: str) -> Iterator[None]:
    """Turn the client's many exceptions into one that says what to do next."""
    try:
        yield
    except (QiskitError, OSError) as error:
        cause = str(getattr(error, "message", error)).rstrip(". ")
        raise RuntimeError(f"Could not {doing}: {cause}. {remedy}") from error


def connect(name: str, instance: str | None = None) -> Any:
    """Fetch a real device. This logs in and reads, and spends no device time.

    Left to itself, Qiskit falls through to a paid instance when no free one has the device. Here a
    paid instance is used only if the user named it.
    """
    remedy = "Check the network, the saved account and the device's name."
    with talking_to_ibm(f"reach {name}", remedy):
        try:
            service = QiskitRuntimeService(instance=instance)
        except AccountNotFoundError:
            raise ValueError(
                f"{name} is a real device, and no IBM account is saved. Save one with "
                "QiskitRuntimeService.save_account(token=..., instance=...), or set "
                "QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE. A snapshot such as fake_kingston "
                "needs no account."
            ) from None
        backend = service.backend(name)
        if not service.active_account().get("instance"):
            used = next(i for i in service.instances() if i["crn"] == service.active_instance())
            if used["pricing_type"] not in _FREE:
                raise ValueError(
                    f"Your account names no instance, and {name} would run on the paid one "
                    f"{used['name']!r}. To use it, save the account with that instance or set "
                    "QISKIT_IBM_INSTANCE."
                )
    return backend
