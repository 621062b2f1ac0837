"""The file of a saved forecaster: a NumPy ``.npz`` archive of arrays and one JSON header.

Nothing in it is code. A change to the layout raises ``VERSION``, with a migration from the old.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, TooLargeError, require_memory
from qrc_circuits.execution import STATE_KINDS, Backend, State, TwinState
from qrc_circuits.forecasting.encoding import Encoding, Trend
from qrc_circuits.forecasting.intake import Layout
from qrc_circuits.forecasting.intervals import Calibration
from qrc_circuits.forecasting.live import LiveModel
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.forecasting.plain_data import as_affine, from_plain, to_plain
from qrc_circuits.forecasting.predictor import AffineReadout, Predictor, Recipe
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.series.calendar import index_from_dict, index_to_dict
from qrc_circuits.storage import atomic_write

FORMAT = "qrc-circuits forecaster"
VERSION = 1
FITTED = ("live_", "scores_", "horizon_", "n_gaps_", "tuned_")


def save(
    path: str | os.PathLike[str], parameters: Mapping[str, Any], fitted: Mapping[str, Any]
) -> None:
    """Write a forecaster's parameters and its ``FITTED`` attributes."""
    live: LiveModel = fitted["live_"]
    layout, predictor, bank = live.layout, live.predictor, live.bank
    arrays = {
        "tail": live.tail.raw,
        "tail_lengths": live.tail.lengths,
        "tail_offsets": live.tail.offsets,
        "extremes": live.extremes,
        "closed": live.closed,
        "linear": predictor.linear,
        **{name: getattr(live.encoding, name) for name in ("knee", "low", "span")},
        **{name: getattr(live.calibration, name) for name in ("unit", "growth", "quantiles")},
    }
    if predictor.readout is not None:
        readout = as_affine(predictor.readout, len(bank.feature_names))
        arrays |= {"weights": readout.weights, "intercept": readout.intercept}
        arrays["bound"] = predictor.bound
    for number, states in enumerate(live.states):
        arrays |= {f"state_{number}_{k}": state.data for k, state in enumerate(states)}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "parameters": to_plain(dict(parameters)),
        "models": to_plain(bank.models),
        "observables": bank.observables,
        "backend": to_plain(bank.backend),
        "states": [[{"steps": s.steps, "kind": s.kind} for s in row] for row in live.states],
        "layout": to_plain({k: v for k, v in vars(layout).items() if k != "indexes"}),
        "indexes": [index_to_dict(index) for index in layout.indexes],
        "recipe": asdict(predictor.recipe),
        "n_origins": live.calibration.n_origins,
        "scores": to_plain(fitted["scores_"].to_dict("list")),
        **{name: to_plain(fitted[f"{name}_"]) for name in ("horizon", "n_gaps", "tuned")},
    }
    with atomic_write(path) as stream:
        np.savez(stream, header=np.bytes_(json.dumps(header)), allow_pickle=False, **arrays)


def load(
    path: str | os.PathLike[str], backend: Backend | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read what ``save`` wrote: the parameters, and the fitted attributes."""
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                size = sum(member.file_size for member in archive.infolist())
            require_memory(size, f"Loading {path}", "Use a machine with more.")
            stream.seek(0)
            arrays = dict(np.load(stream, allow_pickle=False))
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise ValueError(f"it holds a {header['format']}")
            newer = header["version"] > VERSION
            restored = None if newer else _restore(header, arrays, backend)
        except TooLargeError:
            raise
        except (
            zipfile.BadZipFile, zlib.error, ValueError, LookupError, TypeError, EOFError, OSError,
            AttributeError, NotImplementedError, RuntimeError,
        ) as error:  # fmt: skip
            raise ValueError(
                f"{path} is damaged, or is not a saved forecaster ({error}). Restore it from a "
                "copy, or fit and save the model again."
            ) from None
    if restored is None:
        raise ValueError(
            f"{path} has format version {header['version']}, which is newer than this "
            f"qrc-circuits reads (up to {VERSION}). Upgrade qrc-circuits."
        )
    if restored[1]["live_"].bank.backend is None:
        raise ValueError(
            f"{path} was fitted on a device or a backend of your own, which a file does not "
            "store. Pass it again: ReservoirForecaster.load(path, backend=...)."
        )
    return restored


def _restore(
    header: dict[str, Any], arrays: dict[str, Any], backend: Backend | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    parameters, models = from_plain(header["parameters"]), from_plain(header["models"])
    if backend is not None:
        parameters["backend"] = backend
    indexes = [index_from_dict(index) for index in header["indexes"]]
    layout = Layout(indexes=indexes, **from_plain(header["layout"]))
    recipe = Recipe(**{**header["recipe"], "trend": Trend(**header["recipe"]["trend"])})
    readout = AffineReadout(arrays["weights"], arrays["intercept"]) if "weights" in arrays else None
    states = [
        tuple(
            _state(model, arrays[f"state_{number}_{k}"], **details)
            for k, (model, details) in enumerate(zip(models, row, strict=True))
        )
        for number, row in enumerate(header["states"])
    ]
    live = LiveModel(
        ReservoirBank(models, header["observables"], backend or from_plain(header["backend"])),
        layout,
        Panel(arrays["tail"], len(layout.targets), arrays["tail_lengths"], arrays["tail_offsets"]),
        states,
        Encoding(recipe.trend, arrays["knee"], arrays["low"], arrays["span"]),
        Predictor(recipe, arrays["linear"], readout, arrays["bound"] if readout else None),
        Calibration(arrays["unit"], arrays["growth"], arrays["quantiles"], header["n_origins"]),
        arrays["extremes"],
        arrays["closed"],
    )
    fitted = {f"{name}_": from_plain(header[name]) for name in ("horizon", "n_gaps", "tuned")}
    return parameters, {
        **fitted,
        "live_": live,
        "scores_": pd.DataFrame(from_plain(header["scores"])),
    }


def _state(model: ReservoirModel, data: Floats, steps: int, kind: str) -> State:
    # Version 1 tells a twin's state from a simulator's only by its number of rows.
    if kind == "pauli" and len(data) > model.history_length:
        return TwinState(model, data, steps)
    return STATE_KINDS[kind](model, data, steps)
