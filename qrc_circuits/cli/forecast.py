"""``qrc forecast``: from a file to a dated forecast, with a backtest."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import print_json, print_table, progress_bar, say
from qrc_circuits.cli.source import BUILT_IN, ReadOptions, load_source, with_read_options

if TYPE_CHECKING:
    from qrc_circuits.forecasting.report import ForecastReport

_SHOWN_ROWS = 12
_HEADERS = {
    "one_step_nmse": "one-step NMSE",
    "mae": "MAE",
    "rmse": "RMSE",
    "relative_mae": "MAE / last value's",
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
    preset: options.Preset = "default",
    backend: options.Backend = "fused",
    device: options.Device = None,
    shots: options.Shots = None,
    slices: options.Slices = None,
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
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Fit on a series, backtest against simple methods, forecast and plot."""
    from qrc_circuits.backends.select import make_backend
    from qrc_circuits.checks import one_of, whole_number
    from qrc_circuits.forecasting.forecaster import MAX_HORIZON, ReservoirForecaster
    from qrc_circuits.forecasting.plot import plot_forecast
    from qrc_circuits.forecasting.report import (
        ForecastReport,
        column_names,
        split_table,
        take_in,
    )
    from qrc_circuits.learning.presets import get_preset
    from qrc_circuits.series.calendar import describe
    from qrc_circuits.storage import write_csv

    if horizon:
        whole_number("--horizon", horizon, 1, MAX_HORIZON)
    files = [out / f"{Path(source).stem}-forecast.{suffix}" for suffix in ("csv", "png")]
    _protect([Path(source)], [*files, save])
    _protect([load], files)
    if save and save.resolve() in [path.resolve() for path in files]:
        raise ValueError(f"The forecast is written to {save}; give --save another name.")
    if load:
        fitting = season, device, shots, slices, changes, tune_seconds, tune or None, seed or None
        if (preset, backend) != ("default", "fused") or any(v is not None for v in fitting):
            raise ValueError("--load takes the model as it was saved; leave out options that fit.")
        model = ReservoirForecaster.load(load)
        layout = model.live_.layout
        covariate = covariate or column_names(layout.covariates)
        if source not in BUILT_IN and not reading.columns:
            reading = replace(reading, columns=column_names(layout.targets))
    else:
        options.check_slices(backend, slices)
        chosen = get_preset(preset)
        points = points or (chosen.points if source in BUILT_IN else None)
        model = ReservoirForecaster.from_preset(
            preset,
            backend=make_backend(
                backend, trotter_steps=slices or chosen.trotter_steps, shots=shots, device=device
            ),
            season="auto" if season is None else season,
            tune_seconds=60.0 * tune if tune_seconds is None else tune_seconds,
            gaps="fill",
            baselines="all",
            random_state=seed,
        )
        for name, value in options.parse_changes(changes).items():
            one_of(
                "The key of --set",
                name,
                [k for k in model.get_params(deep=False) if k != "backend"],
            )
            model.set_params(**{name: value})

    table = load_source(source, reading, points, covariate or ())
    history, known, future = split_table(table, len(covariate or ()), horizon)
    read = describe(history)
    say(f"Read {read}", stderr=as_json)
    horizon = len(next(iter(future.values()))) if future else horizon
    out.mkdir(parents=True, exist_ok=True)
    if load:
        say(f"Took in {take_in(model, history, known):,} new row(s).", stderr=as_json)
    else:
        model.set_params(horizon=horizon or model.horizon)
        model.fit(history, covariates=known, stages=progress_bar, budget_forecast=True)
    with progress_bar("Forecasting", None):
        result = model.forecast_with_intervals(horizon, level=level, covariates=future)
        report = ForecastReport(model, result, level)
        write_csv(report.table(), files[0])
        plot_forecast(report, files[1])
        summary = report.summary()
    if save:
        model.save(save)
        files.append(save)
    if as_json:
        print_json(summary | {"read": read, "files": files})
    else:
        _print(report, summary, backend)
        say(f"Wrote {', '.join(map(str, files))}")
    for warning in summary["warnings"]:
        say(f"Note: {warning}", stderr=True)


def _protect(inputs: list[Path | None], outputs: list[Any]) -> None:
    for given in filter(None, inputs):
        for written in filter(None, outputs):
            if given.exists() and written.exists() and given.samefile(written):
                raise ValueError(
                    f"Writing {written} would overwrite an input; choose another name."
                )


def _print(report: "ForecastReport", summary: Mapping[str, Any], backend: str) -> None:
    from qrc_circuits.forecasting.report import method_label

    if summary["gaps_filled"]:
        say(f"Filled {summary['gaps_filled']:,} gap(s) with the last value; none is scored.")
    for method, found in summary["tuned"].items():
        settings = ", ".join(f"{name}={value:.3g}" for name, value in found["settings"].items())
        say(f"Tuned {method} in {found['trials']} trial(s): {settings or 'no better settings'}")
    say(f"The model {summary['model']}.")
    say(f"Held-out one-step NMSE: {summary['one_step_nmse']:.3g}")
    deviation = summary["deviation_from_exact"]
    if deviation and (backend == "aer" or summary["backtest"]["methods"][0]["uses_features"]):
        say(
            f"Deviation of the features from the exact reference: at most "
            f"{deviation['largest']:.2g}; RMS {deviation['relative']:.2g} of their spread"
        )
    backtest = summary["backtest"]
    say(f"\nBacktest: {backtest['origins']} forecast(s) of {backtest['horizon']} step(s)")
    if backend in ("aer", "ibm"):
        say("Its closed loops ran on the fused simulation of the same circuit.")
    columns = [name for name in _HEADERS if name in backtest["methods"][0]]
    print_table(
        ["Method", *(_HEADERS[name] for name in columns)],
        [
            [method_label(row["method"], row["uses_features"]), *(row[name] for name in columns)]
            for row in backtest["methods"]
        ],
    )
    say(summary["verdict"])
    table = report.table()
    say(f"\nForecast, with {report.level * 100:g}% intervals")
    shown = table.iloc[:_SHOWN_ROWS].astype({"date": str} if "date" in table else {})
    rows = [[f"{c:.6g}" if isinstance(c, float) else c for c in row] for row in shown.to_numpy()]
    print_table(list(table), rows + [["…"]] * (len(table) > _SHOWN_ROWS))
