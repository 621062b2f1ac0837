"""From a bank and a backend's options to a stream's program."""

import math
from collections.abc import Sequence

import numpy as np

from qrc_circuits.backends.ibm import diagnostics
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.streaming.packing import least_gain, pack
from qrc_circuits.backends.ibm.streaming.program import StreamProgram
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
    washout, error = options.washout, None
    if washout is None:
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
    """The shortest after which every reservoir errs by under a quarter of the shot noise.

    The taps magnify that noise by at least ``gain``.
    """
    longest = max(1, min(MAX_AUTO_WASHOUT, options.circuit_steps // 2))
    if any(model.n_state_qubits > _MOST_SIMULATED_QUBITS for model in models):
        return min(longest, max(_damping_time(model, options.shots) for model in models)), None
    errors = np.zeros(longest + 1)
    for model in dict.fromkeys(models):
        paulis = model.check_observables(observables).paulis
        runner = diagnostics.noiseless_runner(without_mixing(model), paulis, options.trotter_steps)
        errors = np.maximum(errors, diagnostics.truncation_errors(runner, longest + 1))
    window = max(2, diagnostics.choose_window(errors / gain, options.shots))
    return window - 1, float(errors[window - 1])


def _damping_time(model: ReservoirModel, shots: int) -> int:
    """For a reservoir too wide to simulate: the steps in which damping wipes out any coherence."""
    survival = greatest_survival(model)
    if survival == 1:
        raise ValueError(
            f"Choosing a washout takes a simulation, of at most {_MOST_SIMULATED_QUBITS} reservoir "
            f"and memory qubits, or damping on each of the {model.n_state_qubits}. Give "
            "RuntimeBackend a washout."
        )
    return max(1, math.ceil(-2 * math.log(4 * math.sqrt(shots)) / math.log(max(survival, 1e-9))))
