"""A limit on device time that every copy of a backend shares, in any process.

A run's estimate is charged before it is sent. Once IBM has billed a job, the real charge takes the
place of that job's estimate.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from qrc_circuits.checks import real_number
from qrc_circuits.storage import Record, read_record, reading, write_record

DAILY_SECONDS = 60.0
"""The default: a tenth of what IBM's free plan gives in a month."""

DAILY_VARIABLE = "QRC_DAILY_DEVICE_SECONDS"
_DAY = 86_400.0


@dataclass(frozen=True)
class Budget:
    """Device seconds that may be spent, with the spending kept in a file.

    A grid search copies its estimator and sends it to other processes, so a counter in memory
    would start again in each copy. A budget without a ``ledger`` limits each call by itself.

    The ledger lists ``charges`` as (time, seconds). A refund or a correction is one more, with the
    time of the charge that it changes, so that the two expire together. ``unbilled`` has the time
    and the estimate of each job, by its id, until its real charge is known.
    """

    seconds: float
    ledger: Path | None = None
    daily: bool = False

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        """A new budget of its own."""
        seconds = real_number("budget", seconds, 0)
        ledger = Path(tempfile.gettempdir()) / f"qrc-budget-{secrets.token_hex(8)}.json"
        write_record(ledger, {"charges": []}, key="format")
        return cls(seconds, ledger)

    @classmethod
    def default(cls) -> "Budget":
        """The allowance per 24 hours that all of a user's backends share unless given their own.

        It is shared because a backend that is named by a string is built anew for each fit.
        """
        text = os.environ.get(DAILY_VARIABLE, DAILY_SECONDS)
        try:
            seconds = float(text)
        except ValueError:
            raise ValueError(
                f"{DAILY_VARIABLE} must be a number of seconds; got {text!r}."
            ) from None
        ledger = Path.home() / ".cache" / "qrc-circuits" / "device-seconds.json"
        return cls(real_number(DAILY_VARIABLE, seconds, 0), ledger, daily=True)

    @property
    def remaining(self) -> float:
        """Seconds left."""
        return max(0.0, self.seconds - sum(seconds for _, seconds in self._read()["charges"]))

    def require(self, seconds: float, what: str) -> None:
        """Refuse ``what`` if it costs more than is left."""
        if seconds <= (left := self.remaining):
            return
        if self.ledger is None:
            raise ValueError(
                f"The jobs need about {seconds:,.0f} device seconds, over the budget of "
                f"{self.seconds:g}. Use fewer --points or --shots, or raise --budget."
            )
        scope = f" a day ({DAILY_VARIABLE})" if self.daily else ""
        raise ValueError(
            f"{what} needs about {seconds:,.1f} device seconds, and {left:,.1f} are left of the "
            f"budget of {self.seconds:g}{scope}. Use fewer points or shots, or pass a larger "
            "budget= to RuntimeBackend."
        )

    def charge(self, seconds: float, what: str) -> float:
        """Take ``seconds`` from the budget before they are spent, or refuse. Return the time."""
        with self._changing() as record:
            self.require(seconds, what)
            when = time.time()
            record["charges"].append((when, seconds))
        return when

    def refund(self, seconds: float, when: float) -> None:
        """Give back part of the charge made at ``when``."""
        with self._changing() as record:
            record["charges"].append((when, -seconds))

    def await_bill(self, job_id: str, estimate: float, when: float) -> None:
        """Note that ``estimate`` seconds of the charge made at ``when`` were for this job."""
        with self._changing() as record:
            record["unbilled"][job_id] = (when, estimate)

    def correct(self, real_charge: Callable[[str], float | None]) -> None:
        """Count each job's ``real_charge`` in place of its estimate, unless it is not known yet."""
        for job_id, (when, estimate) in self._read()["unbilled"].items():
            if (seconds := real_charge(job_id)) is not None:
                with self._changing() as record:
                    if record["unbilled"].pop(job_id, None):  # or another process was quicker
                        record["charges"].append((when, seconds - estimate))

    @contextmanager
    def _changing(self) -> Iterator[Record]:
        """The ledger, which no other process can change until it is written back."""
        if self.ledger is None:
            yield self._read()
            return
        with FileLock(self.ledger.with_suffix(".lock")):
            record = self._read()
            yield record
            write_record(self.ledger, record, key="format")

    def _read(self) -> Record:
        """The ledger, without what has expired."""
        if self.ledger is None or (self.daily and not self.ledger.exists()):
            return {"charges": [], "unbilled": {}}
        if not self.ledger.exists():
            raise RuntimeError(
                f"The record of this budget, {self.ledger}, is not on this machine, so nothing may "
                "be spent from it. Build a new RuntimeBackend here."
            )
        oldest = time.time() - _DAY if self.daily else 0
        with reading(self.ledger, "Delete it and build the backend again, to count from zero."):
            stored = read_record(self.ledger, key="format")
            charges, unbilled = stored["charges"], stored.get("unbilled", {}).items()
            return {
                "charges": [(at, real_number("a charge", s)) for at, s in charges if at >= oldest],
                "unbilled": {job: (at, float(s)) for job, (at, s) in unbilled if at >= oldest},
            }
