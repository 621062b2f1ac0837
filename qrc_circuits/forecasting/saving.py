"""What a saved forecaster holds. A change to that needs a migration from the version before."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, finite_array, real_number, whole_number
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import Backend, State
from qrc_circuits.forecasting import saved_backend
from qrc_circuits.forecasting.archive import Arrays, naming_damage, read_archive, write_archive
from qrc_circuits.forecasting.averaging import METHODS, Average
from qrc_circuits.forecasting.breaks import Break
from qrc_circuits.forecasting.encoding import Encoding, Trend
from qrc_circuits.forecasting.filtering import NoiseLevels
from qrc_circuits.forecasting.form import KEPT_TIMES, DataForm
from qrc_circuits.forecasting.intervals import N_LEVELS, Calibration
from qrc_circuits.forecasting.limits import Limits
from qrc_circuits.forecasting.live import LiveModel, LiveReservoirs
from qrc_circuits.forecasting.migrations import MIGRATIONS
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.forecasting.plain_data import as_affine, from_plain, to_plain
from qrc_circuits.forecasting.predictor import AffineReadout, Predictor, Recipe
from qrc_circuits.forecasting.smoothing import Smoother
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.settings import MAX_RESERVOIRS
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.series.calendar import index_from_dict, index_to_dict
from qrc_circuits.storage import Record, migrate

VERSION = len(MIGRATIONS) + 1
_PLAIN_ATTRIBUTES = ("horizon_", "n_gaps_", "tuned_", "_preset")
ATTRIBUTES = ("live_", "scores_", *_PLAIN_ATTRIBUTES)


def save(
    path: str | os.PathLike[str], parameters: Mapping[str, Any], attributes: Mapping[str, Any]
) -> None:
    """Write a forecaster's parameters and its ``ATTRIBUTES``."""
    live: LiveModel = attributes["live_"]
    form, predictor = live.form, live.predictor
    arrays: dict[str, Any] = {
        "tail": live.tail.raw,
        "tail_lengths": live.tail.lengths,
        "tail_offsets": live.tail.offsets,
        "extremes": np.array([live.limits.low, live.limits.high]),
        "closed": live.closed,
        **{name: getattr(live.encoding, name) for name in ("knee", "low", "span")},
        **{name: getattr(live.calibration, name) for name in ("growth", "quantiles")},
        **{name: getattr(live.calibration, name) for name in ("unit", "largest")},
    }
    header = {
        "version": VERSION,
        "parameters": to_plain(dict(parameters), parameters["n_qubits"]),
        "form": to_plain({key: value for key, value in vars(form).items() if key != "indexes"}),
        "indexes": [index_to_dict(index) for index in form.indexes],
        "backtested": live.backtested,
        "margin": live.encoding.margin,
        "bounded": to_plain(live.limits.bounded),
        "n_rows": live.calibration.n_rows,
        "n_origins": live.calibration.n_origins,
        "scores": to_plain(attributes["scores_"].to_dict("list")),
        "reservoirs": None,
        **{name.strip("_"): to_plain(attributes[name]) for name in _PLAIN_ATTRIBUTES},
    }
    header["recipe"], arrays["linear"] = asdict(predictor.recipe), predictor.linear
    if live.average:
        header["smoothers"] = asdict(live.average)["smoothers"]
        arrays["shares"] = live.average.weights
    if live.reservoirs is not None:
        readout = as_affine(predictor.readout, len(live.reservoirs.bank.feature_names))
        arrays |= {"weights": readout.weights, "intercept": readout.intercept}
        arrays |= {"adjustment": predictor.adjustment, "bound": predictor.bound}
        if predictor.noise is not None:
            arrays["noise"] = np.array([predictor.noise.measurement, predictor.noise.model])
        header["reservoirs"], their_arrays = _describe_reservoirs(live.reservoirs)
        arrays |= their_arrays
    write_archive(path, header, arrays)


def load(
    path: str | os.PathLike[str], backend: Backend | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read what ``save`` wrote: the parameters, and the other attributes."""
    header, arrays = read_archive(path)
    with naming_damage(path):
        header = migrate(header | {"arrays": arrays}, header["version"], MIGRATIONS, path)
        parameters, live = from_plain(header["parameters"]), _live_model(header, arrays)
        attributes = {name: from_plain(header[name.strip("_")]) for name in _PLAIN_ATTRIBUTES}
        attributes["scores_"] = pd.DataFrame(from_plain(header["scores"]))
        whole_number("the horizon", attributes["horizon_"])
        described = header["reservoirs"]
    if described is not None:
        live = replace(live, reservoirs=_reservoirs(path, described, arrays, live, backend))
    if backend is not None:
        parameters["backend"] = backend
    return parameters, attributes | {"live_": live}


def _describe_reservoirs(reservoirs: LiveReservoirs) -> tuple[Record, Arrays]:
    bank = reservoirs.bank
    arrays: Arrays = {}
    for number, states in enumerate(reservoirs.states):
        if not all(isinstance(state, State) for state in states):
            raise ValueError(
                f"The states of {bank.backend!r} cannot be saved; its runs must return a "
                "qrc_circuits.execution.State."
            )
        arrays |= {f"state_{number}_{k}": state.data for k, state in enumerate(states)}
    described = {
        "models": to_plain(bank.models),
        "observables": to_plain(bank.observables),
        "backend": to_plain(bank.backend),
        "formulas": None if bank.formulas is None else list(map(asdict, bank.formulas)),
        "device": saved_backend.device_settings(bank.backend) if bank.capabilities.spends else None,
        "states": [
            [{"steps": s.steps, "kind": s.kind, "past": s.past} for s in row]
            for row in reservoirs.states
        ],
    }
    if described["backend"] is None and not bank.capabilities.spends:
        arrays["probe"] = saved_backend.probe(bank)
    return described, arrays


def _live_model(header: Record, arrays: Arrays) -> LiveModel:
    """All but the reservoirs, with every size checked before anything is built from it."""
    for index in header["indexes"]:
        whole_number("the number of times", index["length"], 2, KEPT_TIMES)
    form = DataForm(
        indexes=[index_from_dict(index) for index in header["indexes"]],
        **from_plain(header["form"]),
    )
    n_series, n_targets = len(form.names), len(form.targets)
    n_columns = n_targets + len(form.covariates)
    if not len(form.indexes) == len(form.lengths) == len(form.next_labels) == n_series > 0:
        raise ValueError("its lists of series differ in length")
    for _, rows in zip(form.names, form.openings, strict=True):
        np.array(rows, float).reshape(len(rows), n_targets)  # raises if they are damaged
    lengths, offsets = (_array(arrays, f"tail_{name}", n_series) for name in ("lengths", "offsets"))
    raw = arrays["tail"]
    if raw.shape != (lengths.sum(), n_columns) or lengths.min() < 1 or lengths.dtype.kind != "i":
        raise ValueError("its last rows have the wrong shape")
    tail = Panel(raw.astype(float), n_targets, lengths, offsets)
    if not np.isfinite(tail.filled).all():
        raise ValueError("its last rows are not numbers")
    predictor = _predictor(header, arrays, tail)
    low, high = _array(arrays, "extremes", 2, n_series, n_targets)
    bounded, n_rows = header["bounded"], header["n_rows"]
    if bounded is not None:
        bounded = np.array(bounded, bool).reshape(low.shape)
    return LiveModel(
        form=form,
        tail=tail,
        reservoirs=None,
        encoding=Encoding(
            predictor.recipe.trend,
            _array(arrays, "knee", n_series, n_targets),
            _array(arrays, "low", n_series, n_columns),
            _array(arrays, "span", n_series, n_columns),
            real_number("the margin", header["margin"], 0, 0.4),
        ),
        predictor=predictor,
        average=_average(header, arrays, tail) if "smoothers" in header else None,
        calibration=Calibration(
            _array(arrays, "unit", n_series, n_targets),
            _array(arrays, "largest", n_series, n_targets),
            _array(arrays, "growth", None, n_targets),
            _array(arrays, "quantiles", 2, N_LEVELS, n_targets),
            whole_number("the number of origins", header["n_origins"], 0),
            None if n_rows is None else whole_number("the number of rows", n_rows),
        ),
        limits=Limits(low, high, bounded),
        closed=_array(arrays, "closed", n_series, None).astype(bool),
        backtested=(int(header["backtested"][0]), int(header["backtested"][1])),
    )


def _predictor(header: Record, arrays: Arrays, tail: Panel) -> Predictor:
    recipe = Recipe(**{**header["recipe"], "trend": Trend(**header["recipe"]["trend"])})
    for size in (recipe.order, recipe.drift, recipe.trend.lag, recipe.harmonics):
        whole_number("a lag", size, 0, tail.lengths.max())
    real_number("the growth", recipe.growth + recipe.grows_from)
    n_targets = tail.n_targets
    linear = _array(arrays, "linear", recipe.size(n_targets, tail.raw.shape[1]), n_targets)
    if header["reservoirs"] is None:
        return Predictor(recipe, linear)
    weights = _array(arrays, "weights", None, n_targets)
    return Predictor(
        recipe,
        linear,
        AffineReadout(weights, _array(arrays, "intercept", n_targets)),
        _array(arrays, "adjustment", *linear.shape),
        _array(arrays, "bound", n_targets),
        NoiseLevels(*_array(arrays, "noise", 2, n_targets)) if "noise" in arrays else None,
    )


def _average(header: Record, arrays: Arrays, tail: Panel) -> Average:
    def smoother(stored: Record) -> Smoother:
        numbers = dict(stored)
        ahead = numbers.pop("ahead")
        finite_array("a smoother", np.hstack([*numbers.values(), numbers["season"][0]]))
        found = Break(
            whole_number("a row", ahead["row"], 0), real_number("a shift", ahead["shift"])
        )
        return replace(Smoother(**numbers), season=tuple(numbers["season"]), ahead=found)

    stored = np.array(header["smoothers"], dtype=object)
    if stored.shape != (len(tail.lengths), tail.n_targets, len(METHODS)):
        raise ValueError("its smoothers do not fit its series")
    smoothers = [[list(map(smoother, own)) for own in by_target] for by_target in stored]
    return Average(smoothers, _array(arrays, "shares", *stored.shape))


def _array(arrays: Arrays, name: str, *shape: int | None) -> Any:
    """A finite array of this shape, in which ``None`` stands for any size but 0."""
    array = arrays[name]
    sizes = zip(array.shape, shape, strict=False)
    fits = all(size > 0 if wanted is None else size == wanted for size, wanted in sizes)
    if not (array.ndim == len(shape) and fits and np.isfinite(array).all()):
        raise ValueError(f"its array {name!r} has the wrong shape, or is not finite")
    return array


def _reservoirs(
    path: str | os.PathLike[str],
    described: Record,
    arrays: Arrays,
    live: LiveModel,
    backend: Backend | None,
) -> LiveReservoirs:
    with naming_damage(path):
        whole_number("the number of reservoirs", len(described["models"]), 1, MAX_RESERVOIRS)
        models, observables = from_plain(described["models"]), from_plain(described["observables"])
        stored: Backend | None = from_plain(described["backend"])
        device, formulas = described["device"], described["formulas"]
        if formulas is not None:
            pairs = zip(models, formulas, strict=True)
            formulas = [ProductFormula(**formula) for _, formula in pairs]
    chosen = backend or stored
    if chosen is None:
        raise ValueError(
            f"{path} was fitted on a device or a backend of your own, which a file does not "
            "store. Pass it again: ReservoirForecaster.load(path, backend=...)."
        )
    with naming_damage(path):
        _require_features(models, observables, len(arrays["weights"]))
        states = [
            tuple(
                _state(model, arrays[f"state_{number}_{k}"], **details)
                for k, (model, details) in enumerate(zip(models, row, strict=True))
            )
            for number, row in enumerate(described["states"])
        ]
        if len(states) != len(live.form.names):
            raise ValueError("it has the wrong number of states")
    bank = ReservoirBank(models, observables, chosen, formulas)
    difference = None
    if device is not None:
        difference = saved_backend.difference_from_device(bank, device)
    elif stored is not None and chosen != stored:
        fitted = saved_backend.probe(ReservoirBank(models, observables, stored, formulas))
        difference = saved_backend.difference_from_simulator(bank, fitted)
    elif "probe" in arrays:
        difference = saved_backend.difference_from_simulator(bank, arrays["probe"])
    if difference:
        remedy = "Leave out backend" if stored else "Pass the backend that it was fitted on"
        raise ValueError(
            f"The readout of {path} was not fitted on this backend: {difference}. {remedy}, or "
            "fit a new model on this one."
        )
    return LiveReservoirs(bank, states)


def _require_features(
    models: list[ReservoirModel], observables: Observables, n_weights: int
) -> None:
    n_features = 0
    for model in models:
        n_features += len(model.feature_names(observables))
        if n_features > n_weights:
            break
    if n_features != n_weights:
        raise ValueError("its readout does not fit its reservoirs")


def _state(
    model: ReservoirModel, data: Floats, steps: int, kind: str, past: int | None = None
) -> State:
    """A state of any kind that is defined by now, which includes those of a user's backend."""
    classes = State.__subclasses__()
    for candidate in classes:
        if vars(candidate).get("kind") == kind:
            return candidate(model, data, steps, past)
        classes += candidate.__subclasses__()
    raise ValueError(f"no backend that is imported has states of the kind {kind!r}")
