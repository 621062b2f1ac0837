"""From a bank and a backend's options to a stream's program."""

from collections.abc import Sequence

import numpy as np

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.streaming.packing import least_gain, pack
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.streams import greatest_survival
from qrc_circuits.circuits.windows import has_paths, without_mixing
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables

MAX_AUTO_WASHOUT = 250
_MOST_SIMULATED_QUBITS = 8


def check_bank(
    models: Sequence[ReservoirModel], observables: Observables
) -> str | list[str | dict[str, float]]:
    """Refuse anything but models, and return their observables as plain data."""
    if not isinstance(models, Sequence) or not models:
        raise ValueError(f"models must be a list of at least one model; got {models!r}.")
    for model in models:
        check_model(model)
    checked = models[0].check_observables(observables)
    # A name stands for each reservoir's own Paulis, whatever its size.
    return observables if isinstance(observables, str) else list(checked)


def build_stream(
    options: RuntimeOptions, models: Sequence[ReservoirModel], observables: Observables
) -> StreamProgram:
    """The program that the device's present calibration calls for. Nothing is stored."""
    device, labels = options.device, check_bank(models, observables)
    for model in models:
        diagnostics.require_driven(model)
    device.refresh()
    decoupling = device.can_decouple if options.decoupling is None else options.decoupling
    lanes = pack(models, labels, device, options.trotter_steps, decoupling=decoupling)
    washout, error = _measure_washout(options, models, labels, least_gain(lanes))
    is_sampled = any(map(has_paths, models))
    return StreamProgram(
        models=list(models),
        observables=labels,
        lanes=lanes,
        width=device.target.num_qubits if device.is_chip else None,
        washout=washout,
        truncation_error=error,
        circuit_steps=options.circuit_steps,
        draws=int(max(2, min(options.draws, options.shots))) if is_sampled else 1,
        shots=int(options.shots),
        mitigate_readout=bool(options.mitigate_readout),
    )


def _measure_washout(
    options: RuntimeOptions,
    models: Sequence[ReservoirModel],
    observables: Observables,
    gain: float,
) -> tuple[int, float | None]:
    """The washout and its error, if that is known.

    By default it is the shortest after which every reservoir errs by under a quarter of the shot
    noise, which the taps magnify by at least ``gain``.
    """
    longest = options.washout or max(1, min(MAX_AUTO_WASHOUT, options.circuit_steps // 2))
    errors = [_errors(options, model, observables, longest + 1) for model in dict.fromkeys(models)]
    known = [own for own in errors if own is not None]
    if len(known) < len(errors):
        return longest, None
    worst = np.max(known, axis=0)
    washout = options.washout or max(1, diagnostics.choose_window(worst / gain, options.shots) - 1)
    return washout, float(worst[washout])


def _errors(
    options: RuntimeOptions, model: ReservoirModel, observables: Observables, steps: int
) -> Floats | None:
    """The error after each washout from 0 on. Beside a given washout it may be unknown."""
    try:
        if model.n_state_qubits <= _MOST_SIMULATED_QUBITS:
            paulis, slices = model.check_observables(observables).paulis, options.trotter_steps
            runner = diagnostics.noiseless_runner(without_mixing(model), paulis, slices)
            return diagnostics.truncation_errors(runner, steps)
        if (survival := greatest_survival(model)) < 1:  # coherence fades as its square root
            return np.asarray(survival ** (np.arange(1, steps + 1) / 2))
        raise ValueError(
            f"Choosing a washout takes a simulation, of at most {_MOST_SIMULATED_QUBITS} reservoir "
            f"and memory qubits, or damping on each of the {model.n_state_qubits}. Give "
            "RuntimeBackend a washout."
        )
    except ValueError:
        if options.washout is None:
            raise
        return None
