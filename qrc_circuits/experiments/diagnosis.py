"""Every diagnostic of one drawn reservoir at once, as ``qrc memory`` reports them."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from qrc_circuits.analysis.capacity import capacity, delayed, memory_curve, narma10
from qrc_circuits.analysis.contraction import NORM, contraction, split_step
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure
from qrc_circuits.analysis.processing import processing_capacity
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import refuse_unknown
from qrc_circuits.execution import Progress
from qrc_circuits.experiments.results import SUMMARY_VERSION, set_aside
from qrc_circuits.experiments.trial import Trial, default_settings
from qrc_circuits.learning.settings import refuse_unused
from qrc_circuits.plotting import COLORS, figure
from qrc_circuits.storage import digest, write_csv, write_json

_PRODUCT_DELAY = 10
_PROCESSING_DELAY = 40  # about 13,000 targets up to degree 3
_BLP_PAIRS = 5
# Past these sizes the diagnostics of the state would take minutes.
_MOST_RESERVOIR_QUBITS = 5
_MOST_STATE_QUBITS = 8


def prepare(preset: str, settings: Mapping[str, Any], max_delay: int, seed: int) -> Trial:
    """Check the settings and draw the reservoirs: those of a sweep's first realization."""
    defaults = default_settings(preset)
    refuse_unknown(settings, defaults, "the settings")
    chosen = defaults | dict(settings) | {"max_delay": max_delay}
    if "alpha" not in settings and (chosen["shots"] or chosen["backend"] == "ibm"):
        chosen["alpha"] = "auto"
    trial = Trial(chosen, seed, 0)
    refuse_unused([chosen], defaults)
    trial.split.check_delay("max_delay", max_delay)
    return trial


def diagnose(trial: Trial, progress: Progress | None = None) -> dict[str, Any]:
    """Run the reservoirs once on random inputs, and return every diagnostic as plain data.

    A diagnostic that does not apply is ``None``, and ``"notes"`` says why.
    """
    split, alpha, max_delay = trial.split, trial.alpha, trial.settings["max_delay"]
    inputs = trial.random_inputs()
    features = trial.bank().run(inputs, trial.initial_states(), progress).features
    curve = memory_curve(features, inputs, max_delay, split, alpha=alpha)
    report: dict[str, Any] = {
        "capacity": curve.capacity.tolist(),
        "noise_floor": curve.floor,
        "total_capacity": curve.total,
        "n_features": features.shape[1],
        "narma10_capacity": float(capacity(features, narma10(inputs), split, alpha=alpha)),
        **dict.fromkeys(("product_capacity", "processing", "echo_state", "blp", "contraction")),
        "notes": [],
        "settings": dict(trial.settings),
    }
    if split.washout >= _PRODUCT_DELAY:
        target = inputs * delayed(inputs, _PRODUCT_DELAY)
        report["product_capacity"] = float(capacity(features, target, split, alpha=alpha))
    else:
        report["notes"].append(f"The product task needs a washout of {_PRODUCT_DELAY} steps.")
    if split.train + split.test > features.shape[1] + 1:
        longest = min(max_delay, _PROCESSING_DELAY)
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
    model = trial.models[0]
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
    files = [Path(out) / f"memory-curve.{suffix}" for suffix in ("csv", "png", "json")]
    plain = json.loads(json.dumps(report), parse_constant=lambda _: None)
    summary = {"version": SUMMARY_VERSION, "study": digest(plain, 8)} | plain
    set_aside(files[::-1], summary["study"])
    write_json(files[2], summary)
    values, floor = report["capacity"], report["noise_floor"]
    write_csv(
        pd.DataFrame({"delay": range(len(values)), "capacity": values, "floor": floor}), files[0]
    )
    with figure(files[1], size=(8, 3.2)) as canvas:
        left, right = canvas.subplots(1, 2, width_ratios=[2.5, 1])
        left.plot(values, "o-", markersize=3)
        left.axhline(floor, color=COLORS[-1], linestyle=":", label="Noise floor")
        left.set(xlabel="Delay", ylabel="Capacity", ylim=(-0.02, 1.02))
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
        left.legend()
        degrees = report["processing"]["by_degree"][1:] if report["processing"] else []
        right.bar([str(degree + 1) for degree in range(len(degrees))], degrees)
        right.set(xlabel="Degree", ylabel="Processing capacity", axisbelow=True)
    return files


def _state_diagnostics(trial: Trial) -> dict[str, Any]:
    """What needs the whole state: found on the noiseless model or circuit, without shots."""
    name = "exact" if trial.settings["backend"] == "exact" else "fused"
    backend = make_backend(name, trotter_steps=trial.settings["trotter_steps"])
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
        parts = split_step(model, 0.5)
        purity = float(np.vdot(parts.steady_state, parts.steady_state).real)
        steady = {"input": 0.5, "purity": purity, "decay_rate": parts.decay_rate}
    return {
        "echo_state": {key: getattr(slowest, key) for key in ("washout", "sufficient", "message")},
        "blp": {"measure": backflow.measure, "floor": backflow.floor},
        "contraction": asdict(decay) | {"norm_used": NORM, "steady_state": steady},
    }
