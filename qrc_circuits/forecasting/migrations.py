"""Bringing an older saved forecaster up to date. A record holds its header and its arrays.

Each migration leaves a model that gives the forecasts that it gave.
"""

from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np

from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.forecasting.encoding import NARROW_MARGIN
from qrc_circuits.forecasting.intake import KEPT_TIMES
from qrc_circuits.forecasting.smoothing import Smoother
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.series.calendar import future_index, index_from_dict, index_to_dict
from qrc_circuits.storage import Migration, Record

_TIMES_AT_ONCE = 100_000
_MAX_TIMES = 10**9


def without_dict_tag(found: Record) -> Any:
    """Versions 1 and 2 wrote most dicts as {"type": "dict", "value": …}."""
    return found["value"] if found.get("type") == "dict" else found


def _from_version_1(old: Record) -> Record:
    lengths = [whole_number("a length", index["length"]) for index in old["indexes"]]
    whole_number("the number of rows", sum(lengths), 1, _MAX_TIMES)
    form = old["layout"] | {
        "lengths": lengths,
        "next_labels": [None] * len(lengths),
        "elapsed": False,
    }
    return old | {
        "form": form,
        "indexes": list(map(_latest_times, old["indexes"])),
        "scores": old["scores"] | {"valid_steps": np.nan},
        "backtested": (old["n_origins"], len(old["growth"])),
        "quantiles": np.array([old["quantiles"]] * 2),
        "largest": old["unit"],
        "adjustment": np.zeros_like(old["linear"]),
        "margin": NARROW_MARGIN,
        "bounded": None,
        "n_rows": None,
        "preset": "default",
        "reservoirs": _reservoirs(old) if "weights" in old else None,
    }


def _latest_times(described: Record) -> Record:
    """Version 1 describes every time of a series. They are gone through in blocks."""
    length = described["length"]
    if length <= KEPT_TIMES:
        return described
    index = index_from_dict(described | {"length": KEPT_TIMES})
    for done in range(KEPT_TIMES, length, _TIMES_AT_ONCE):
        index = index.append(future_index(index, min(_TIMES_AT_ONCE, length - done)))[-KEPT_TIMES:]
    return index_to_dict(index)


def _reservoirs(old: Record) -> Record:
    models = old["models"]
    states = old["states"]
    backend = old["backend"]
    kind = states[0][0]["kind"]
    # A twin's state was told from a simulator's only by its number of rows.
    for k, model in enumerate(models):
        length = ReservoirModel.from_dict(model["value"]).history_length
        if kind == "pauli" and len(old[f"state_0_{k}"]) > length:
            for row in states:
                row[k]["kind"] = "patches"
    slices = backend and backend["value"].get("trotter_steps")
    return {
        "models": models,
        "observables": old["observables"],
        "backend": backend,
        "states": states,
        "formulas": slices and [{"trotter_steps": slices, "order": 2}] * len(models),
        "device": {} if kind == "inputs" else None,
    }


def _from_version_2(old: Record) -> Record:
    """Version 2 cleaned no rows, but had rules for shocks, breaks and outliers in its parts."""
    lengths = old["tail_lengths"]
    form = old["form"] | {"indexes": old["indexes"], "empty_ends": [0] * len(lengths)}
    form.pop("openings", None)
    linear_form = old["recipe"]
    lag = linear_form["trend"]["lag"]
    growth = linear_form.pop("growth", 0)
    start = linear_form.pop("grows_from", 0)
    if lag:
        linear_form["fade"] = [2 if growth else 1, growth, start]
    if "noise" in old:
        old["measurement"], old["model"] = old["noise"]
    if reservoirs := old["reservoirs"]:
        old["weights"] = np.vstack([old["weights"], old["adjustment"]])
        for state in chain(*reservoirs["states"]):
            state["past"] = None  # which keeps its shot noise
        match reservoirs["backend"]:
            case {"value": {"device": str(device)} as twin}:
                twin["miscalibration"] = 0.0
                twin["layout"] = 1
                if device == "fake_fractional":  # whose rx and rzz went unused
                    twin["device"] = "fake_fractional_off"
    old.pop("states", None)
    parts = np.split(old["tail"], np.cumsum(lengths))
    smoothers = [
        _smoother(column, **one)
        for rows, by_target in zip(parts, old.get("smoothers", []), strict=False)
        for column, by_method in zip(rows.T, by_target, strict=True)
        for one in by_method
    ]
    least, greatest = old["extremes"]
    origins, horizon = old["backtested"]
    # Version 1 had a floor only if the least value was 0, and none inside the loop.
    is_first = old["bounded"] is None
    return old | {
        "form": form,
        "given": old["tail"],
        "lengths": lengths,
        "offsets": old["tail_offsets"],
        "period": max(linear_form["period"], lag),
        "jump_limits": 2 * old["largest"],
        "linear_form": linear_form,
        "smoothers": smoothers,
        "least": least,
        "greatest": greatest,
        "bounded": np.full(least.shape, old["bounded"], bool),
        "never_negative": least == 0 if is_first else least >= 0,
        "floors_inputs": not is_first,
        "n_rows": old["n_rows"] or _MAX_TIMES,
        "input_names": [],
        "backtested": {"origins": origins, "horizon": horizon},
    }


def _smoother(column: Floats, ahead: Record, outlier: int, **numbers: Any) -> Record:
    """Run a smoother past the break and the outlier that it knew of, to start after them."""
    row = ahead["row"]
    shift = ahead["shift"]
    start = max(row, outlier + 1)
    mended = column[:start].copy()
    mended[:row] += shift
    if outlier >= 0:
        mended[outlier] = np.nan
    after = Smoother(**numbers).after(mended if shift else mended[row:])  # else it is a launch
    return asdict(replace(after, start=start))


MIGRATIONS: list[Migration] = [_from_version_1, _from_version_2]
