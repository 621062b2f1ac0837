"""A limit on device time that every copy of a backend shares, in any process."""

import json
import os
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from qrc_circuits.backends.ibm.storage import reading
from qrc_circuits.checks import real_number
from qrc_circuits.storage import migrate, write_json

DAILY_SECONDS = 60.0
"""The default: a tenth of what IBM's free plan gives in a month."""

DAILY_VARIABLE = "QRC_DAILY_DEVICE_SECONDS"
_DAY = 86_400.0
_FORMAT = 1


@dataclass(frozen=True)
class Budget:
    """Device seconds that may be spent, with the spending kept in a file.

    A grid search copies its estimator and sends it to other processes, so a counter in memory
    would start again in each copy. A budget without a ``ledger`` limits each call by itself.
    """

    seconds: float
    ledger: Path | None = None
    daily: bool = False

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        """A new budget of its own."""
        seconds = real_number("budget", seconds, 0)
        ledger = Path(tempfile.gettempdir()) / f"qrc-budget-{secrets.token_hex(8)}.json"
        _record(ledger, [])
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
        return max(0.0, self.seconds - sum(seconds for _, seconds in self._charges()))

    def require(self, seconds: float, what: str) -> None:
        """Refuse ``what`` if it costs more than is left."""
        if self.ledger is None and seconds > self.seconds:
            raise ValueError(
                f"The jobs need about {seconds:,.0f} device seconds, over the budget of "
                f"{self.seconds:g}. Use fewer --points or --shots, or raise --budget."
            )
        if seconds > (left := self.remaining):
            scope = " a day" if self.daily else ""
            other = f" or set {DAILY_VARIABLE}" if self.daily else ""
            raise ValueError(
                f"{what} needs about {seconds:,.1f} device seconds, and {left:,.1f} are left of "
                f"the budget of {self.seconds:g}{scope}. Use fewer points or shots, or pass a "
                f"larger budget= to RuntimeBackend{other}."
            )

    def charge(self, seconds: float, what: str) -> float:
        """Take ``seconds`` from the budget before they are spent, or refuse. Return the time."""
        if self.ledger is None:
            self.require(seconds, what)
            return time.time()
        self.ledger.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.ledger.with_suffix(".lock")):
            self.require(seconds, what)
            when = time.time()
            _record(self.ledger, [*self._charges(), (when, seconds)])
        return when

    def refund(self, seconds: float, when: float) -> None:
        """Give back part of the charge made at ``when``. The two expire together."""
        if self.ledger is not None:
            with FileLock(self.ledger.with_suffix(".lock")):
                _record(self.ledger, [*self._charges(), (when, -seconds)])

    def _charges(self) -> list[tuple[float, float]]:
        if self.ledger is None or (self.daily and not self.ledger.exists()):
            return []
        if not self.ledger.exists():
            raise RuntimeError(
                f"The record of this budget, {self.ledger}, is not on this machine, so nothing may "
                "be spent from it. Build a new RuntimeBackend here."
            )
        oldest = time.time() - _DAY if self.daily else 0
        with reading(self.ledger, "Delete it and build the backend again, to count from zero."):
            record = json.loads(self.ledger.read_bytes())
            charges = migrate(record, record["format"], [], self.ledger)["charges"]
            return [(at, real_number("a charge", cost)) for at, cost in charges if at >= oldest]


def _record(ledger: Path, charges: list[tuple[float, float]]) -> None:
    write_json(ledger, {"format": _FORMAT, "charges": charges})
