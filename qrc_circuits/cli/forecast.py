"""``qrc forecast``: from a file to a dated forecast, with a backtest."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import (
    print_json,
    print_table,
    progress_bar,
    say,
    say_circuits,
    say_inputs,
)
from qrc_circuits.cli.source import BUILT_IN, ReadOptions, load_source, with_read_options
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import require_writable, write_csv

if TYPE_CHECKING:
    from qrc_circuits.forecasting.report import ForecastReport

_SUFFIXES = ("csv", "png")
_SHOWN_ROWS = 12
_HEADERS = {
    "one_step_nmse": "one-step\nNMSE",
    "mae": "MAE",
    "rmse": "RMSE",
    "relative_mae": "MAE / last\nvalue's",
    "valid_steps": "valid\nsteps",
}


@with_read_options
def forecast(
    source: options.Source,
    reading: ReadOptions,
    horizon: options.Horizon = None,
    covariate: Annotated[
        list[str] | None, Option(help="A column whose future is in the file. Repeatable.")
    ] = None,
    level: Annotated[float, Option(help="The intervals' coverage.", min=0.01, max=0.999)] = 0.9,
    season: Annotated[int | None, Option(help="Steps per season; 0 for none.", min=0)] = None,
    allow_negative: Annotated[
        bool, Option("--allow-negative", help="Go below 0 even if the series never has.")
    ] = False,
    preset: options.Preset = "default",
    model: options.Model = None,
    backend: options.Backend = None,
    device: options.Device = None,
    protocol: options.Protocol = None,
    shots: options.Shots = None,
    slices: options.Slices = None,
    tolerance: options.Tolerance = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    points: options.Points = None,
    tune: Annotated[bool, Option("--tune", help="Search the reservoir's settings.")] = False,
    tune_seconds: Annotated[
        float | None, Option(help="The time for that search.", min=0, show_default="60")
    ] = None,
    save: Annotated[
        Path | None, Option(help="Save the model to this file.", dir_okay=False)
    ] = None,
    load: Annotated[
        Path | None, Option(help="Bring a saved model up to date with SOURCE, without refitting.")
    ] = None,
    new_rows: Annotated[
        bool, Option("--new-rows", help="With --load: every row of SOURCE is new.")
    ] = False,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Fit on a series, backtest against simple methods, forecast and plot."""
    settings = options.settings(
        changes,
        model=model,
        backend=backend,
        trotter_steps=slices,
        tolerance=tolerance,
        shots=shots,
        device=device,
        protocol=protocol,
        season=season,
        tune_seconds=60.0 if tune and tune_seconds is None else tune_seconds,
    )
    if load and (settings or seed or preset != "default"):
        raise ValueError("--load takes the model as it was saved; leave out options that fit.")
    if new_rows and not load:
        raise ValueError("--new-rows adds rows to a saved model; name it with --load.")
    name = f"{Path(source).stem}-forecast"
    _check_files(source, [load, model], save, out / name)

    from qrc_circuits.forecasting.forecaster import ReservoirForecaster
    from qrc_circuits.forecasting.plot import plot_forecast
    from qrc_circuits.forecasting.report import ForecastReport, split_table
    from qrc_circuits.learning.presets import get_preset
    from qrc_circuits.learning.resolver import preset_settings, resolve
    from qrc_circuits.series.calendar import describe, is_dated

    if load:
        forecaster = ReservoirForecaster.load(load)
        form = forecaster.live_.form
        covariate = covariate or _column_names(form.covariates)
        if source not in BUILT_IN and not reading.columns:
            reading = replace(reading, columns=_column_names(form.targets))
    else:
        points = points or (get_preset(preset).points if source in BUILT_IN else None)
        usual = {"gaps": "fill", "baselines": "all", "random_state": seed}
        forecaster = ReservoirForecaster.from_preset(preset, **usual | settings)
        # A command also refuses another kind of memory's setting, which an estimator leaves unused.
        resolve(preset, settings, forecaster.get_params(deep=False) | preset_settings(preset))
    if allow_negative:
        forecaster.set_params(allow_negative=True)

    table = load_source(source, reading, points, covariate or ())
    history = table
    known = future = None
    if covariate:
        history, known, future = split_table(table, len(covariate), horizon)
        horizon = min(map(len, future.values()))
    read = describe(history)
    say(f"Read {read}", stderr=as_json)
    if load:
        undated = not is_dated(history.index.get_level_values(-1))
        if undated and is_dated(form.indexes[0]):
            raise ValueError("The model was fitted on dates, and these rows have none; add them.")
        forecaster.update(history, covariates=known, new_rows=new_rows)
        n_new = sum(forecaster.live_.form.lengths) - sum(form.lengths)
        say(f"Took in {n_new:,} new row(s).", stderr=as_json)
    else:
        forecaster.set_params(horizon=horizon or forecaster.horizon)
        forecaster.fit(history, covariates=known, progress_bars=progress_bar, budget_forecast=True)
    if forecaster.model is not None and forecaster.input_names_:
        form = forecaster.live_.form
        say_inputs(forecaster.input_names_, form.targets + form.covariates, stderr=as_json)
    with progress_bar("Forecasting", None):
        result = forecaster.forecast_with_intervals(horizon, level=level, covariates=future)
        report = ForecastReport(forecaster, result, level)
        place = source if source in BUILT_IN else os.path.relpath(Path(source).expanduser(), out)
        subject = [place, reading.sheet, reading.group, list(map(str, history.columns))]
        with result_files(out, name, _SUFFIXES, subject=subject) as files:
            write_csv(report.table, files[0])
            plot_forecast(report, files[1])
    if save:
        forecaster.save(save)
        files.append(save)
    if as_json:
        print_json(report.summary() | {"read": read, "files": files})
    else:
        _print(report)
        say(f"Wrote {', '.join(map(str, files))}")
    for warning in report.warnings():
        say(f"Note: {warning}", stderr=True)


def _column_names(names: Sequence[Hashable]) -> list[str] | None:
    """A saved model's columns as names to read from a file, if they are names."""
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else None


def _check_files(source: str, others: list[Path | None], save: Path | None, stem: Path) -> None:
    """Refuse a missing input or a place that cannot be written, before any heavy import."""
    if source not in BUILT_IN and not Path(source).expanduser().exists():
        raise FileNotFoundError(
            f"There is no file {source}. Give a file's path, or one of {', '.join(BUILT_IN)}."
        )
    for path in filter(None, others):
        path.stat()
    require_writable(stem.parent)
    if save is None:
        return
    if save.resolve() in [Path(f"{stem}.{suffix}").resolve() for suffix in _SUFFIXES]:
        raise ValueError(f"The forecast is written to {save}; give --save another name.")
    from qrc_circuits.forecasting.saving import require_replaceable

    require_replaceable(save)


def _print(report: "ForecastReport") -> None:
    from qrc_circuits.forecasting.report import describe_reservoirs, method_label

    forecaster = report.forecaster
    bank = report.live.bank
    scores = report.scores
    backtest = forecaster.backtested_
    if forecaster.n_gaps_:
        say(f"Filled {forecaster.n_gaps_:,} gap(s) with the last value; none is scored.")
    for method, found in forecaster.tuned_.items():
        settings = ", ".join(f"{name}={value:.3g}" for name, value in found["settings"].items())
        say(f"Tuned {method} in {found['trials']} trial(s): {settings or 'no better settings'}")
    say(f"The model {forecaster.description_}.")
    if bank:
        say(f"Reservoirs: {describe_reservoirs(bank)}.")
        say_circuits(bank.chosen_circuits())
    say(f"Held-out one-step NMSE: {scores['one_step_nmse'].iloc[0]:.3g}")
    if deviation := report.deviation:
        say(
            f"Deviation of the features from the exact reference: at most "
            f"{deviation.largest:.2g}; RMS {deviation.relative:.2g} of their spread"
        )
    say(f"\nBacktest: {backtest['origins']} forecast(s) of {backtest['horizon']} step(s)")
    if bank and bank.capabilities.stand_in:
        say("Its closed loops ran on the fused simulation of the same circuit.")
    # The valid time is for chaotic series, and takes the place of the RMSE within 80 columns.
    shown = scores.drop(columns="rmse" if bank else "valid_steps", errors="ignore")
    labels = list(map(method_label, shown.index, shown.pop("uses_features")))
    shown = shown.rename(columns=_HEADERS).set_axis(labels)
    print_table(["Method", *shown], shown.itertuples())
    say(report.verdict())
    say(f"\nForecast, with {report.level * 100:g}% intervals")
    table = report.table
    shown = table[:_SHOWN_ROWS].astype({"date": str} if "date" in table else {})
    rows = [[f"{c:.6g}" if isinstance(c, float) else c for c in row] for row in shown.to_numpy()]
    print_table(list(table), rows + [["…"]] * (len(table) > _SHOWN_ROWS))
