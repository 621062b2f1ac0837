"""Checking work that takes several device runs as a whole, before the first is paid for.

Each check takes a bank's ``priced_runners``, of which a simulator has none.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from qrc_circuits.checks import Floats
from qrc_circuits.execution import PricedRunner, StateLike

Run: TypeAlias = tuple[Floats, Sequence[StateLike] | None]
"""Inputs for every reservoir, and the state that each starts from."""


def check_runs(
    runners: Sequence[PricedRunner], runs: Iterable[Run], closed_loop_steps: int = 0
) -> None:
    """Refuse runs that are too weak to measure, or over budget with the closed loop after them."""
    parts = _device_parts(runners, runs)
    seconds = sum(runner.unpaid_seconds(inputs, state) for runner, inputs, state in parts)
    if not seconds:
        return
    loop = sum(runner.closed_loop_seconds(closed_loop_steps) for runner in runners)
    what = "This run"
    if loop:
        what += (
            f", with {loop:,.1f} seconds for a closed loop of {closed_loop_steps:,} step(s) that "
            "a shorter horizon would lower,"
        )
    runners[0].require_budget(seconds + loop, what)
    for runner, inputs, state in parts:
        runner.require_signal(inputs, state)


class ClosedLoopGuard:
    """Announces or refuses the rest of a closed loop, at its first step that is not yet paid for.

    Each input depends on the results before it, so only replaying shows how far an earlier,
    interrupted loop got.
    """

    def __init__(self, runners: Sequence[PricedRunner], horizon: int) -> None:
        self._runners, self._unchecked = runners, horizon

    def before_step(self, runs: Iterable[Run]) -> None:
        """Call this with each step's runs, one for each series."""
        if not self._unchecked:
            return
        parts = _device_parts(self._runners, runs)
        unpaid = sum(runner.unpaid_seconds(inputs, state) > 0 for runner, inputs, state in parts)
        self._unchecked -= 1
        if unpaid:
            self._runners[0].announce_closed_loop(unpaid + self._unchecked * len(parts))
            self._unchecked = 0


def _device_parts(
    runners: Sequence[PricedRunner], runs: Iterable[Run]
) -> list[tuple[PricedRunner, Floats, StateLike]]:
    """Each run of each reservoir, as its runner, its inputs and its state."""
    return [
        (runner, inputs, None if states is None else states[number])
        for inputs, states in runs
        for number, runner in enumerate(runners)
    ]
