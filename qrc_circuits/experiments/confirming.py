"""Saved rows whose code cannot be recognised, and the check that lets them count as done.

Such rows come from code without a source, or from a release that named code in another way. They
are kept if the code as it is now gives the same result for a sample: one realization at each point,
for each code that made rows there.
"""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import repeat
from typing import Any

import pandas as pd

from qrc_circuits.analysis.trial import Trial
from qrc_circuits.execution import initial_state
from qrc_circuits.experiments.keys import Realization
from qrc_circuits.experiments.store import Row
from qrc_circuits.experiments.workers import Workers
from qrc_circuits.storage import digest

_FINGERPRINT = re.compile(r" #[0-9a-f]{16}\??$")
# How far results may differ, as a share of their column's largest. Releases round differently, and
# where symmetry makes features equal, least squares amplifies that to 5e-4. Elsewhere it is 1e-11.
_SAME_RELEASE, _ACROSS_RELEASES = 1e-9, 1e-3


class _TrialWithOldNoise(Trial):
    """Draws the shot noise of a row that is marked ``old_noise``."""

    def initial_states(self) -> Any:
        starts = zip(self.models, super().initial_states() or repeat(None), strict=False)
        return [replace(initial_state(model, start), past=None) for model, start in starts]


def confirm_rows(
    rows: Iterable[Row], missing: Iterable[Realization], workers: Workers
) -> Iterator[Row]:
    """Yield the sample's new rows and, if all agree, the other saved rows under today's keys."""
    saved = _unrecognised(rows, missing)
    sample = {
        (each.point, digest([row["code"], row["settings"] | {"realization": 0}])): each
        for each, row in reversed(saved.items())
    }
    expected, again = {}, []
    for each in sample.values():
        expected[each.key] = old = saved.pop(each)
        again.append(copy(each))
        if old.get("old_noise"):
            again[-1].trial_class = _TrialWithOldNoise
    for row in workers.rows(again):
        old = expected[row["key"]]
        limit = _ACROSS_RELEASES if "old_noise" in old else _SAME_RELEASE
        if _agree(pd.DataFrame(row["records"]), pd.DataFrame(old["records"]), limit):
            yield old | row
        else:
            saved.clear()
            if not old.get("old_noise"):
                yield row
    for each, row in saved.items():
        yield row | each.row(row["records"])


def _unrecognised(rows: Iterable[Row], missing: Iterable[Realization]) -> dict[Realization, Row]:
    """The last row saved with each realization's settings, unless its code is known to differ."""
    wanted = {_without_code(each.settings): each for each in missing}
    last = {wanted.get(_without_code(row["settings"])): row for row in rows}
    return {
        each: row
        for each, row in last.items()
        if each and not row["has_source"]
        if row["models"] in (None, each.models) and not each.fault_in(row["records"])
    }


def _without_code(settings: dict[str, Any]) -> str:
    return digest({name: _FINGERPRINT.sub("", str(value)) for name, value in settings.items()})


def _agree(new: pd.DataFrame, old: pd.DataFrame, limit: float) -> bool:
    """Whether two results are equal to within a share ``limit`` of each column's largest number."""
    try:
        for name in {*new, *old}:
            largest = old[name].abs().max() if old[name].dtype == float else 0
            pd.testing.assert_series_equal(new[name], old[name], rtol=limit, atol=limit * largest)
    except (AssertionError, KeyError):
        return False
    return True
