"""What the device commands print: a plan, a result, or why a run is not finished."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from qrc_circuits.cli.output import print_table, say, say_inputs

_PLAN_LINES = (
    "Device:       {device}, by the {protocol} protocol",
    "Instance:     {instance}",
    "Qubits:       {qubits}, in {n_patches} patch(es), for {bases} basis(es) per reservoir",
    "Bank:         {bank}",
    "Turns:        {overflow}, as the patches do not all fit at once; each turn is paid for",
    "Circuit:      {window} steps, {two_qubit_gates:,} two-qubit gates",
    "Circuit:      {circuit_steps} steps with a washout of {washout}, {two_qubit_gates:,} "
    "two-qubit gates",
    "Truncation:   {truncation_error:.2g} in the worst feature",
    "Work:         {points:,} points, {reservoirs} reservoir(s), "
    "{shots:,} shots in {draws} draw(s)",
    "Price:        {device_seconds:,.0f} device seconds, in {jobs} job(s)",
    "Signal/noise: {signal_to_noise:.2g} in the strongest feature, "
    "{median_signal_to_noise:.2g} in the median",
    "Predicted:    {score} {predicted_nmse:.3g} on the twin",
    "Predicted:    nothing, as {no_twin}",
    "Twin's error: about {twin_error:.2g} of the features' spread, as it is a tensor network",
    "If noisier:   {tripled_nmse:.3g} with three times the noise that the twin must assume",
    "Baseline:     {score} {linear_nmse:.3g} by linear regression",
    "Rival:        {score} {kernel_nmse:.3g} by a Gaussian kernel ridge, a classical model",
)

_RESULT_LINES = (
    "{score}, measured: {nmse:.3g}",
    "{score}, predicted by the twin: {predicted_nmse:.3g}",
    "{score}, linear regression: {linear_nmse:.3g}",
    "{score}, kernel ridge: {kernel_nmse:.3g}",
)


def print_plan(summary: Mapping[str, Any], *, stderr: bool) -> None:
    """Print a plan's summary."""
    values = {**summary, "n_patches": len(summary["patches"])}
    values["score"] = "one-step NMSE" if summary["steps_ahead"][0] else "NMSE"
    if summary["predicted_nmse"] is None:
        values["no_twin"] = "this reservoir's twin would take minutes, or cannot follow it"
    if summary["tailored"]:
        values["bank"] = "tailored to the training rows, and so a trained model"
    if summary["turns"] > 1:
        values["overflow"] = summary["turns"]
    _say_known(_PLAN_LINES, values, stderr)


def print_result(report: Mapping[str, Any]) -> None:
    """Print the scores of a finished run."""
    origin = ", simulated on this machine" if report["simulated"] else ""
    say(f"Collected {report['jobs']} job(s) from {report['device']}{origin}.")
    if inputs := report.get("inputs"):
        say_inputs(list(inputs), inputs.values())
    score = "One-step NMSE" if report.get("ahead") else "NMSE"
    _say_known(_RESULT_LINES, {**report, "score": score})
    if len(steps := report.get("steps", ())) > 1:
        print_table(["Steps ahead", "Measured", "Twin", "Linear"], [[*s.values()] for s in steps])
    say(f"Wrote {', '.join(map(str, report['files']))}")


def _say_known(lines: Iterable[str], values: Mapping[str, Any], stderr: bool = False) -> None:
    """Fill in each line, and leave it out if one of its values is missing."""
    known = {key: value for key, value in values.items() if value is not None}
    for line in lines:
        with suppress(KeyError):
            say(line.format(**known), stderr=stderr)


def print_status(report: Mapping[str, Any], folder: str) -> None:
    """Say which jobs are missing, and what to do about them."""
    for number, reason in report["failed"].items():
        say(f"Job {number} failed: {reason}", stderr=True)
    if count := len(report["pending"]):
        say(
            f"{count} of {report['jobs']} job(s) are not finished. Try later, or use --wait.",
            stderr=True,
        )
    if count := len(report["failed"]) + len(report["unsent"]):
        say(
            f"{count} job(s) failed or never left. Send them with: qrc collect {folder} --resend",
            stderr=True,
        )
