"""Bringing an older saved forecaster up to date. Its header comes with its ``"arrays"``.

Each migration leaves a model that gives the forecasts that it gave. In a header, a dict or a tuple
of the user's stands as {"type": ..., "value": ...}.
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


def _from_version_1(old: Record) -> Record:
    lengths = [whole_number("a length", index["length"]) for index in old["indexes"]]
    whole_number("the number of rows", sum(lengths), 1, _MAX_TIMES)
    form, scores, arrays = old["layout"], old["scores"]["value"], old["arrays"]
    form["value"] |= {"lengths": lengths, "next_labels": [None] * len(lengths), "elapsed": False}
    arrays["quantiles"] = np.array([arrays["quantiles"]] * 2)
    arrays["largest"] = arrays["unit"]
    arrays["adjustment"] = np.zeros_like(arrays["linear"])
    scores["valid_steps"] = [np.nan] * len(scores["method"])
    return old | {
        "backtested": (old["n_origins"], len(arrays["growth"])),
        "margin": NARROW_MARGIN,
        "bounded": None,
        "n_rows": None,
        "form": form,
        "indexes": list(map(_latest_times, old["indexes"])),
        "preset": "default",
        "reservoirs": _reservoirs(old) if "weights" in arrays else None,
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
    states, backend = old["states"], old["backend"]
    # A twin's state was told from a simulator's only by its number of rows.
    for k, model in enumerate(old["models"]):
        if (
            len(old["arrays"][f"state_0_{k}"])
            > ReservoirModel.from_dict(model["value"]).history_length
        ):
            for row in states:
                row[k]["kind"] = "patches" if row[k]["kind"] == "pauli" else row[k]["kind"]
    slices = backend and backend["value"]["value"].get("trotter_steps")
    return {name: old[name] for name in ("models", "observables", "backend", "states")} | {
        "formulas": slices and [{"trotter_steps": slices, "order": 2}] * len(old["models"]),
        "device": {} if states[0][0]["kind"] == "inputs" else None,
    }


def _from_version_2(old: Record) -> Record:
    """Version 2 cleaned no rows, but had rules for shocks, breaks and outliers in its parts."""
    arrays, form, linear_form = old["arrays"], old["form"]["value"], old["recipe"]
    form.pop("openings", None)
    form["empty_ends"] = [0] * len(form["names"])
    arrays["given"] = arrays["tail"]
    arrays["lengths"], arrays["offsets"] = arrays["tail_lengths"], arrays["tail_offsets"]
    least, arrays["greatest"] = arrays["extremes"]
    # Version 1 had a floor only if the least value was 0, and none inside the loop.
    is_first = old["bounded"] is None
    arrays["least"], arrays["never_negative"] = least, least == 0 if is_first else least >= 0
    arrays["bounded"] = np.full(least.shape, old["bounded"], bool)
    arrays["jump_limits"] = 2 * arrays["largest"]
    if "noise" in arrays:
        arrays["measurement"], arrays["model"] = arrays["noise"]
    growth, start = linear_form.pop("growth", 0), linear_form.pop("grows_from", 0)
    if linear_form["trend"]["lag"]:
        linear_form["fade"] = [2 if growth else 1, growth, start]
    for state in chain(*(old["reservoirs"] or {}).get("states", [])):
        state["past"] = None  # which keeps its shot noise
    twin = (old["reservoirs"] or {}).get("backend")
    if twin and (settings := twin["value"]["value"]).get("device"):
        settings["miscalibration"] = 0.0
        if settings["device"] == "fake_fractional":  # whose rx and rzz went unused
            settings["device"] = "fake_fractional_off"
    parts = np.split(arrays["tail"], np.cumsum(arrays["lengths"])[:-1])
    smoothers = [
        [[_smoother(rows[:, target], **one) for one in own] for target, own in enumerate(each)]
        for rows, each in zip(parts, old.get("smoothers", []), strict=False)
    ]
    origins, horizon = old["backtested"]
    return old | {
        "linear_form": linear_form,
        "smoothers": smoothers or None,
        "period": max(linear_form["period"], linear_form["trend"]["lag"]),
        "input_names": [],
        "floors_inputs": not is_first,
        "n_rows": old["n_rows"] or _MAX_TIMES,
        "backtested": {"type": "dict", "value": {"origins": origins, "horizon": horizon}},
    }


def _smoother(column: Floats, ahead: Record, outlier: int, **numbers: Any) -> Record:
    """Run a smoother past the break and the outlier that it knew of, to start after them."""
    row, shift = ahead["row"], ahead["shift"]
    start = max(row, outlier + 1)
    mended = column[:start].copy()
    mended[:row] += shift
    if outlier >= 0:
        mended[outlier] = np.nan
    after = Smoother(**numbers).after(mended if shift else mended[row:])  # else it is a launch
    return asdict(replace(after, start=start))


MIGRATIONS: list[Migration] = [_from_version_1, _from_version_2]
