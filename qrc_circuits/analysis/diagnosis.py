"""Every diagnostic of one drawn reservoir at once, as ``qrc memory`` reports them."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.analysis.capacity import delayed, narma10
from qrc_circuits.analysis.contraction import MAX_CONTRACTION_QUBITS, NORM, contraction, split_step
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure
from qrc_circuits.analysis.processing import processing_capacity
from qrc_circuits.analysis.trial import READOUT_KEYS, TRIAL_SETTINGS, Trial
from qrc_circuits.backends.select import make_backend
from qrc_circuits.execution import Progress
from qrc_circuits.learning.resolver import Settings, Setup, resolve
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import digest, plain_data, write_csv, write_json

_REPORT_VERSION = 1
_PRODUCT_DELAY = 10
_PROCESSING_INPUTS = 41  # delays 0 to 40 of one channel: about 13,000 targets up to degree 3
_BLP_PAIRS = 5
_MOST_STATE_QUBITS = 8  # Past that, the diagnostics of the state would take minutes.
_OPTIONAL = ("product_capacity", "processing", "echo_state", "blp", "contraction", "device_seconds")


def prepare(preset: str, changes: Settings, max_delay: int, seed: int) -> Trial:
    """Check the settings and draw the reservoirs: those of a sweep's first realization."""
    setup = resolve(preset, changes, TRIAL_SETTINGS)
    settings = {**setup.settings, "max_delay": max_delay}
    if _has_shots(setup) and changes.keys().isdisjoint(READOUT_KEYS):
        settings["alpha"] = "auto"
    trial = Trial(settings, seed, 0)
    trial.split.check_delay("max_delay", max_delay)
    return trial


def diagnose(trial: Trial, progress: Progress | None = None) -> dict[str, Any]:
    """Run the reservoirs once on random inputs, and return every diagnostic by its name.

    A diagnostic that does not apply is ``None``, and ``"notes"`` says why.
    """
    split, model, setup = trial.split, trial.models[0], Setup(trial.settings)
    inputs, settings, notes = trial.random_inputs(), setup.in_use(), list[str]()
    features = trial.features(inputs, progress)
    curve, signal = trial.memory_curve(features, inputs), trial.signal(inputs)
    if settings["model"] is not None:
        settings["model"] = model.to_dict()
    report: dict[str, Any] = {
        "inputs": model.input_names,
        "capacity": curve.capacity,
        "noise_floor": curve.floor,
        "total_capacity": curve.total,
        "n_features": features.shape[1],
        "narma10_capacity": float(trial.capacity(features, narma10(signal))),
        **dict.fromkeys(_OPTIONAL),
        "circuits": trial.bank().chosen_circuits(),
        "notes": notes,
        "settings": settings,
    }
    if setup.is_on_device and _has_shots(setup):  # The twin is priced as the device would be.
        device: Any = Setup({**trial.settings, "backend": "ibm"}).make_backend()
        report["device_seconds"] = device.device_seconds(trial.models, setup.observables, inputs)
    if split.washout >= _PRODUCT_DELAY:
        target = signal * delayed(signal, _PRODUCT_DELAY)
        report["product_capacity"] = float(trial.capacity(features, target))
    else:
        notes.append(f"The product task needs a washout of {_PRODUCT_DELAY} steps.")
    if model.state_input:
        notes.append("Processing capacity is not defined for input states.")
    elif split.train + split.test > features.shape[1] + 1:
        # With more channels, shorter delays keep the number of targets the same.
        longest = min(settings["max_delay"], max(_PROCESSING_INPUTS // model.n_inputs - 1, 0))
        result = processing_capacity(features, inputs, max_delay=longest, washout=split.washout)
        report["processing"] = asdict(result) | {"total": result.total, "max_delay": longest}
    else:
        notes.append("Processing capacity needs more points than features.")
    if model.n_qubits <= MAX_CONTRACTION_QUBITS and model.n_state_qubits <= _MOST_STATE_QUBITS:
        report |= _state_diagnostics(trial, settings.get("trotter_steps"))
        if not model.is_channel:
            notes.append("The BLP measure and contraction are not defined with feedback.")
    else:
        notes.append(
            "The echo-state check, BLP measure and contraction are slow at this size and were "
            "left out; call them from qrc_circuits.analysis."
        )
    return report


def write_diagnosis(report: Mapping[str, Any], out: str | os.PathLike[str]) -> list[Path]:
    """Write ``memory-curve.csv``, ``.png`` and ``.json``, moving other results to ``earlier/``."""
    import pandas as pd

    plain = plain_data(report, finite=True)
    study = digest(plain, 8)
    with result_files(out, "memory-curve", ("csv", "png", "json"), settings=study) as files:
        write_json(files[2], {"version": _REPORT_VERSION, "study": study} | plain)
        table = pd.DataFrame({"capacity": report["capacity"], "floor": report["noise_floor"]})
        write_csv(table.reset_index(names="delay"), files[0])
        _plot(report, files[1])
    return files


def _plot(report: Mapping[str, Any], path: Path) -> None:
    from qrc_circuits.plotting import COLORS, figure

    with figure(path, size=(8, 3.2)) as canvas:
        left, right = canvas.subplots(1, 2, width_ratios=[2.5, 1])
        left.plot(report["capacity"], "o-", markersize=3)
        left.axhline(report["noise_floor"], color=COLORS[-1], linestyle=":", label="Noise floor")
        left.set(xlabel="Delay", ylabel="Capacity", ylim=(-0.02, 1.02))
        left.locator_params("x", integer=True)
        left.legend()
        if report["processing"]:
            right.bar(["1", "2", "3"], report["processing"]["by_degree"][1:])
        right.set(xlabel="Degree", ylabel="Processing capacity", axisbelow=True)


def _has_shots(setup: Setup) -> bool:
    return bool(setup.settings["shots"]) or setup.capabilities.spends


def _state_diagnostics(trial: Trial, slices: int | None) -> dict[str, Any]:
    """What needs the whole state, without noise. A circuit of fixed slices is its own model."""
    backend = make_backend("fused", trotter_steps=slices) if slices else None
    checks = [
        echo_state(model, backend, washout=trial.split.washout, seed=trial.rng)
        for model in trial.models
    ]
    slowest = max(checks, key=lambda check: np.inf if check.washout is None else check.washout)
    model = trial.models[0]
    echo = {key: getattr(slowest, key) for key in ("washout", "sufficient", "message")}
    if not model.is_channel:
        return {"echo_state": echo}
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
        "echo_state": echo,
        "blp": {"measure": backflow.measure, "floor": backflow.floor},
        "contraction": asdict(decay) | {"norm_used": NORM, "steady_state": steady},
    }
