"""Every diagnostic of one drawn reservoir at once, as ``qrc memory`` reports them."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np

from qrc_circuits.analysis.capacity import delayed, narma10
from qrc_circuits.analysis.contraction import NORM, contraction, split_step
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure
from qrc_circuits.analysis.processing import processing_capacity
from qrc_circuits.analysis.trial import READOUT_KEYS, TRIAL_SETTINGS, Trial
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.learning.resolver import Settings, Setup, resolve
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import digest, plain_data, write_csv, write_json

_REPORT_VERSION = 1
_PRODUCT_DELAY = 10
_PROCESSING_DELAY = 40  # about 13,000 targets up to degree 3
_BLP_PAIRS = 5
# Past these sizes the diagnostics of the state would take minutes.
_MOST_RESERVOIR_QUBITS = 5
_MOST_STATE_QUBITS = 8


def prepare(preset: str, changes: Settings, max_delay: int, seed: int) -> Trial:
    """Check the settings and draw the reservoirs: those of a sweep's first realization."""
    settings = dict(resolve(preset, changes, TRIAL_SETTINGS).settings) | {"max_delay": max_delay}
    is_noisy = settings["shots"] or settings["backend"] == "ibm"
    if is_noisy and changes.keys().isdisjoint(READOUT_KEYS):
        settings["alpha"] = "auto"
    trial = Trial(settings, seed, 0)
    trial.split.check_delay("max_delay", max_delay)
    return trial


def diagnose(trial: Trial, progress: Progress | None = None) -> dict[str, Any]:
    """Run the reservoirs once on random inputs, and return every diagnostic as plain data.

    A diagnostic that does not apply is ``None``, and ``"notes"`` says why.
    """
    split, max_delay = trial.split, trial.settings["max_delay"]
    inputs = trial.random_inputs()
    features = trial.features(inputs, progress)
    curve, signal = trial.memory_curve(features, inputs), trial.signal(inputs)
    report: dict[str, Any] = {
        "capacity": curve.capacity.tolist(),
        "noise_floor": curve.floor,
        "total_capacity": curve.total,
        "n_features": features.shape[1],
        "narma10_capacity": float(trial.capacity(features, narma10(signal))),
        **dict.fromkeys(("product_capacity", "processing", "echo_state", "blp", "contraction")),
        "circuits": trial.bank().chosen_circuits(),
        "device_seconds": _device_seconds(trial, inputs),
        "notes": [],
        "settings": _plain_settings(trial),
    }
    if split.washout >= _PRODUCT_DELAY:
        target = signal * delayed(signal, _PRODUCT_DELAY)
        report["product_capacity"] = float(trial.capacity(features, target))
    else:
        report["notes"].append(f"The product task needs a washout of {_PRODUCT_DELAY} steps.")
    model = trial.models[0]
    if model.state_input:
        report["notes"].append("Processing capacity is not defined for input states.")
    elif split.train + split.test > features.shape[1] + 1:
        # With more channels, shorter delays keep the number of targets the same.
        longest = min(max_delay, (_PROCESSING_DELAY + 1) // model.n_inputs - 1)
        longest = max(longest, 0)
        result = processing_capacity(features, inputs, max_delay=longest, washout=split.washout)
        report["processing"] = {
            "by_degree": result.by_degree.tolist(),
            "total": result.total,
            "threshold": result.threshold,
            "rank": result.rank,
            "max_delay": longest,
        }
    else:
        report["notes"].append("Processing capacity needs more points than features.")
    if model.n_qubits <= _MOST_RESERVOIR_QUBITS and model.n_state_qubits <= _MOST_STATE_QUBITS:
        report |= _state_diagnostics(trial)
    else:
        report["notes"].append(
            "The echo-state check, BLP measure and contraction are slow at this size and were "
            "left out; call them from qrc_circuits.analysis."
        )
    return report


def write_diagnosis(report: Mapping[str, Any], out: str | os.PathLike[str]) -> list[Path]:
    """Write ``memory-curve.csv``, ``.png`` and ``.json``, moving other results to ``earlier/``."""
    import pandas as pd

    plain = plain_data(report, finite=True)
    study = digest(plain, 8)
    values, floor = report["capacity"], report["noise_floor"]
    with result_files(out, "memory-curve", ("csv", "png", "json"), settings=study) as files:
        write_json(files[2], {"version": _REPORT_VERSION, "study": study} | plain)
        table = pd.DataFrame({"delay": range(len(values)), "capacity": values, "floor": floor})
        write_csv(table, files[0])
        _plot(report, files[1])
    return files


def _plot(report: Mapping[str, Any], path: Path) -> None:
    from qrc_circuits.plotting import COLORS, figure

    values, floor = report["capacity"], report["noise_floor"]
    with figure(path, size=(8, 3.2)) as canvas:
        left, right = canvas.subplots(1, 2, width_ratios=[2.5, 1])
        left.plot(values, "o-", markersize=3)
        left.axhline(floor, color=COLORS[-1], linestyle=":", label="Noise floor")
        left.set(xlabel="Delay", ylabel="Capacity", ylim=(-0.02, 1.02))
        left.locator_params("x", integer=True)
        left.legend()
        degrees = report["processing"]["by_degree"][1:] if report["processing"] else []
        right.bar([str(degree + 1) for degree in range(len(degrees))], degrees)
        right.set(xlabel="Degree", ylabel="Processing capacity", axisbelow=True)


def _device_seconds(trial: Trial, inputs: Floats) -> float | None:
    """The price of the run on its device, whether it ran there or on the twin."""
    settings = trial.settings
    if settings["device"] is None or not (settings["shots"] or settings["backend"] == "ibm"):
        return None
    from qrc_circuits.backends.ibm.runtime import RuntimeBackend

    backend = cast(RuntimeBackend, Setup({**settings, "backend": "ibm"}).make_backend())
    return backend.device_seconds(trial.models, settings["observables"], inputs)


def _plain_settings(trial: Trial) -> dict[str, Any]:
    settings = Setup(trial.settings).in_use()
    if settings["model"] is not None:
        settings["model"] = trial.models[0].to_dict()
    return settings


def _state_diagnostics(trial: Trial) -> dict[str, Any]:
    """What needs the whole state, without noise. A circuit of fixed slices is its own model."""
    slices = Setup(trial.settings).in_use().get("trotter_steps")
    backend = make_backend("exact")
    if slices is not None:
        backend = make_backend("fused", trotter_steps=slices)
    checks = [
        echo_state(model, backend, washout=trial.split.washout, seed=trial.rng)
        for model in trial.models
    ]
    slowest = max(checks, key=lambda check: np.inf if check.washout is None else check.washout)
    model = trial.models[0]
    backflow = blp_measure(model, backend, pairs=_BLP_PAIRS, seed=trial.rng)
    decay = contraction(model)
    steady = None
    if decay.rate:
        # Every channel at 0.5, or the maximally mixed input state.
        held = 0.0 if model.state_input else 0.5
        parts = split_step(model, np.full(model.n_inputs, held))
        purity = float(np.vdot(parts.steady_state, parts.steady_state).real)
        steady = {"input": held, "purity": purity, "decay_rate": parts.decay_rate}
    return {
        "echo_state": {key: getattr(slowest, key) for key in ("washout", "sufficient", "message")},
        "blp": {"measure": backflow.measure, "floor": backflow.floor},
        "contraction": asdict(decay) | {"norm_used": NORM, "steady_state": steady},
    }
