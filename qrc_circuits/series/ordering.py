"""Putting rows that are indexed by (group, time) in order, with each time occurring once."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from qrc_circuits.series.cells import Kind
from qrc_circuits.series.table import Table


def in_zone(times: pd.DatetimeIndex, groups: np.ndarray, name: str) -> pd.DatetimeIndex:
    """Place local times in a zone, or convert to it those that have an offset."""
    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"timezone= (--timezone) must name a zone such as 'Europe/Paris'; got {name!r}."
        ) from None
    if times.tz is not None:
        return times.tz_convert(zone)
    # Of an hour that the clocks repeat, the copy that comes first in time is the summer one.
    pairs = pd.MultiIndex.from_arrays([groups, times])
    summer = ~pairs.duplicated(keep="first" if times[0] <= times[-1] else "last")
    zoned = times.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    if zoned.hasnans:
        raise ValueError(
            f"The clocks in {name} skipped {times[zoned.isna()][0]}, so the file's times are not "
            "local to that zone. Leave out timezone= (--timezone)."
        )
    return zoned


def without_duplicates(frame: pd.DataFrame, table: Table, how: str | None) -> pd.DataFrame:
    """Combine the rows of ``table`` that share a time, or refuse them if ``how`` is None."""
    repeated = frame.index.duplicated()
    if not repeated.any():
        return frame
    if how is not None:
        table.notes.append(f"took the {how} of rows with the same time ({repeated.sum():,} fewer)")
        alike = frame.groupby(level=[0, 1], sort=False)
        return alike.sum(min_count=1) if how == "sum" else alike.agg(how)
    second = int(repeated.argmax())
    first = int(frame.index.isin([frame.index[second]]).argmax())
    texts = [column for column, kind in enumerate(table.kinds) if kind is Kind.TEXT]
    example = f", such as {table.names(texts)}" if texts else ""
    raise ValueError(
        f"Lines {table.lines[first]} and {table.lines[second]} have a duplicate time, "
        f"{frame.index[second][1]}. Combine such rows with duplicates= (--duplicates) first, last, "
        f"mean or sum. If they belong to separate series, give group= (--group) the column that "
        f"labels them{example}. If the clocks went back, pass timezone= (--timezone)."
    )


def oldest_first(frame: pd.DataFrame, *, dated: bool) -> pd.DataFrame:
    """Sort each group by time, and replace the times by a count from 0 unless ``dated``."""
    groups = pd.factorize(frame.index.get_level_values(0))[0]
    times = pd.factorize(frame.index.get_level_values(1), sort=True)[0]
    # Rows with the same time keep their order in time, which a newest-first file reverses.
    ties = np.arange(len(frame)) * (-1 if times[0] > times[-1] else 1)
    frame = frame.iloc[np.lexsort((ties, times, groups))]
    if dated:
        return frame
    steps = frame.groupby(level=0, sort=False).cumcount().to_numpy()
    return frame.set_axis(pd.MultiIndex.from_arrays([frame.index.get_level_values(0), steps]))
