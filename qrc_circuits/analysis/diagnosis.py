"""Every diagnostic of one drawn reservoir at once, as ``qrc memory`` reports them."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.analysis.capacity import delayed, narma10
from qrc_circuits.analysis.contraction import MAX_CONTRACTION_QUBITS, NORM, contraction, split_step
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure
from qrc_circuits.analysis.processing import processing_capacity
from qrc_circuits.analysis.states import check_numbers
from qrc_circuits.analysis.trial import READOUT_KEYS, TRIAL_SETTINGS, Trial
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Backend, Progress
from qrc_circuits.learning.resolver import Settings, Setup, resolve
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import digest, plain_data, write_csv, write_json

_REPORT_VERSION = 1
_PRODUCT_DELAY = 10
_PROCESSING_INPUTS = 41  # delays 0 to 40 of one channel: about 13,000 targets up to degree 3
_BLP_PAIRS = 5
_MOST_STATE_QUBITS = 8  # Past that, the diagnostics of the state would take minutes.

Finding: TypeAlias = tuple[Any, str]
"""A diagnostic's entry in the report, and the same in words."""


def prepare(preset: str, changes: Settings, max_delay: int, seed: int) -> Trial:
    """Check the settings and draw the reservoirs: those of a sweep's first realization."""
    setup = resolve(preset, changes, TRIAL_SETTINGS)
    settings = {**setup.settings, "max_delay": max_delay}
    if _has_shots(setup) and changes.keys().isdisjoint(READOUT_KEYS):
        settings["alpha"] = "auto"
    trial = Trial(settings, seed, 0)
    trial.split.check_delay("max_delay", max_delay)
    return trial


def _has_shots(setup: Setup) -> bool:
    return bool(setup.settings["shots"]) or setup.capabilities.spends


def diagnose(trial: Trial, progress: Progress | None = None) -> tuple[dict[str, Any], list[str]]:
    """Run the reservoirs once on random inputs. Return every diagnostic by name, and in words.

    A diagnostic that refuses the reservoir or the run is ``None``, and ``"notes"`` says why.
    """
    model, inputs = trial.models[0], trial.random_inputs()
    features, signal = trial.features(inputs, progress), trial.signal(inputs)
    curve, n_features = trial.memory_curve(features, inputs), features.shape[1]
    setup = Setup(trial.settings)
    settings, notes = setup.in_use(), list[str]()
    if settings["model"] is not None:
        settings["model"] = model.to_dict()
    report = {
        "inputs": model.input_names,
        "capacity": curve.capacity,
        "noise_floor": curve.floor,
        "total_capacity": curve.total,
        "n_features": n_features,
        "device_seconds": None,
        "circuits": trial.bank().chosen_circuits(),
        "notes": notes,
        "settings": settings,
    }
    lines = [
        f"Memory capacity: {curve.total:.2f} above the noise floor of {curve.floor:.2g}, from "
        f"{n_features} features"
    ]
    if setup.is_on_device and _has_shots(setup):  # The twin is priced as the device would be.
        device: Any = Setup({**trial.settings, "backend": "ibm"}).make_backend()
        price = device.device_seconds(trial.models, setup.observables, inputs)
        report["device_seconds"] = price
        lines.append(f"On the device, this run costs {price:,.0f} device seconds.")
    # What follows the whole state runs without noise. A circuit of fixed slices is its own model.
    slices = settings.get("trotter_steps")
    backend = make_backend("fused", trotter_steps=slices) if slices else None
    diagnostics = {
        "product_capacity": partial(_product, trial, features, signal),
        "narma10_capacity": partial(_narma, trial, features, signal),
        "processing": partial(_processing, trial, features, inputs),
        "echo_state": partial(_echo_state, trial, backend),
        "blp": partial(_blp, trial, backend),
        "contraction": partial(_contraction, model),
    }
    for name, diagnostic in diagnostics.items():
        try:
            report[name], line = diagnostic()
            lines.append(line)
        except ValueError as error:
            report[name] = None
            notes.append(f"Without {name}: {error}")
    return report, lines + notes


def _product(trial: Trial, features: Floats, signal: Floats) -> Finding:
    delay = trial.split.check_delay("The delay", _PRODUCT_DELAY)
    value = trial.capacity(features, signal * delayed(signal, delay))
    return value, f"Capacity for s(k) s(k-10): {value:.3f}"


def _narma(trial: Trial, features: Floats, signal: Floats) -> Finding:
    value = trial.capacity(features, narma10(signal))
    return value, f"Capacity for NARMA-10: {value:.3f}"


def _processing(trial: Trial, features: Floats, inputs: Floats) -> Finding:
    model = trial.models[0]
    check_numbers(model)
    # With more channels, shorter delays keep the number of targets the same.
    longest = min(trial.settings["max_delay"], max(_PROCESSING_INPUTS // model.n_inputs - 1, 0))
    result = processing_capacity(features, inputs, max_delay=longest, washout=trial.split.washout)
    degrees = " + ".join(f"{value:.1f}" for value in result.by_degree[1:])
    return asdict(result) | {"total": result.total, "max_delay": longest}, (
        f"Processing capacity by degree: {degrees} = {result.total:.1f} of at most {result.rank} "
        f"(threshold {result.threshold:.2g})"
    )


def _echo_state(trial: Trial, backend: Backend | None) -> Finding:
    checks = [
        echo_state(_small(model), backend, washout=trial.split.washout, seed=trial.rng)
        for model in trial.models
    ]
    slowest = max(checks, key=lambda check: check.washout or np.inf)
    entry = {"washout": slowest.washout, "sufficient": slowest.sufficient}
    return entry | {"message": slowest.message}, slowest.message


def _blp(trial: Trial, backend: Backend | None) -> Finding:
    model = trial.models[0]
    model.require_channel()
    result = blp_measure(_small(model), backend, pairs=_BLP_PAIRS, seed=trial.rng)
    measure, floor = result.measure, result.floor
    verdict = "backflow" if measure > floor else "no backflow found"
    words = f"BLP measure: {measure:.2g}, {verdict} (round-off {floor:.1g})"
    return {"measure": measure, "floor": floor}, words


def _contraction(model: ReservoirModel) -> Finding:
    model.require_channel()
    decay = contraction(_small(model))
    steady, words = None, "Without its memory, the step does not contract."
    if decay.rate:
        # Every channel at 0.5, or the maximally mixed input state.
        held = 0.0 if model.state_input else 0.5
        parts = split_step(model, [held] * model.n_inputs)
        purity = np.linalg.norm(parts.steady_state) ** 2
        steady = {"input": held, "purity": purity, "decay_rate": parts.decay_rate}
        words = (
            f"Without its memory, a difference of states decays as {decay.prefactor:.3g} "
            f"exp(-{decay.rate:.3g} k) or faster (norm: {NORM}; over {decay.steps} step(s))"
        )
    return asdict(decay) | {"norm_used": NORM, "steady_state": steady}, words


def _small(model: ReservoirModel) -> ReservoirModel:
    """The model, unless its whole state would take too long to follow."""
    if model.n_qubits > MAX_CONTRACTION_QUBITS or model.n_state_qubits > _MOST_STATE_QUBITS:
        raise ValueError("It is slow at this size; call it from qrc_circuits.analysis.")
    return model


def write_diagnosis(report: dict[str, Any], out: str | os.PathLike[str]) -> list[Path]:
    """Write ``memory-curve.csv``, ``.png`` and ``.json``, moving other results to ``earlier/``."""
    import pandas as pd

    from qrc_circuits.plotting import figure

    plain = plain_data(report, finite=True)
    study, curve, floor = digest(plain, 8), report["capacity"], report["noise_floor"]
    with result_files(out, "memory-curve", ("csv", "png", "json"), settings=study) as files:
        table, plot, summary = files
        write_json(summary, {"version": _REPORT_VERSION, "study": study, **plain})
        write_csv(
            pd.DataFrame({"delay": range(len(curve)), "capacity": curve, "floor": floor}), table
        )
        with figure(plot, size=(8, 3.2)) as canvas:
            left, right = canvas.subplots(1, 2, width_ratios=[2.5, 1])
            left.plot(curve, "o-", markersize=3)
            left.axhline(floor, color="gray", linestyle=":", label="Noise floor")
            left.set(xlabel="Delay", ylabel="Capacity", ylim=(-0.02, 1.02))
            left.locator_params("x", integer=True)
            left.legend()
            if report["processing"]:
                right.bar(["1", "2", "3"], report["processing"]["by_degree"][1:])
            right.set(xlabel="Degree", ylabel="Processing capacity", axisbelow=True)
    return files
