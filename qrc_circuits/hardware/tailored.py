"""Completing a request: the bank of the ``tailored`` preset, and the shots that fill a price."""

from bisect import bisect
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qrc_circuits.backends.device.price import total_seconds
from qrc_circuits.backends.device.runner import check_bank
from qrc_circuits.backends.device.stream_program import MAX_AUTO_WASHOUT, StreamProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.engines.forgetting import restart_errors, steps_to_forget
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.resolver import resolve
from qrc_circuits.learning.ridge import fit_ridge
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import read_record, reading, write_record
from qrc_circuits.tailoring.chip_bank import BANK_STEPS, POOL_STEPS, TRIAL_STEPS, ChipBank, Start
from qrc_circuits.tailoring.kinds import EMBEDDED, LINE, OBSERVABLES, PAIR, SINGLE
from qrc_circuits.tailoring.loss import Goal, typical_error
from qrc_circuits.tailoring.noise import noise_of, probe_program

QUICK = Start({SINGLE: 0.75, PAIR: 0.15, EMBEDDED: 0.15, LINE: 0.25}, 1.0, products=True, rate=0.1)
SLOW = Start({SINGLE: 0.5, LINE: 0.7}, 0.3, products=False, rate=0.04)
"""A long memory is learnt only from weak inputs, and products add little to it."""

_RIVALS = "stream", "stream-memory"
_TWIN_STEPS = 100  # A bank's twin takes about as long as so many steps of the search.
_MAX_ROWS = 5000

N_STEPS = 2 * (POOL_STEPS + TRIAL_STEPS) + BANK_STEPS + 3 * _TWIN_STEPS
"""What ``tailored`` reports as its progress, in all."""


def runners(request: Request) -> list[RuntimeRunner]:
    """The runners to price a request with. They have the most shots that its seconds pay for."""
    backend, models = request.backend, request.models
    products = request.products or backend.products
    if request.forgetting:  # so that no washout need be measured
        backend.device.refresh()
        backend.device.require_rep_delay(backend.rep_delay)
        program = StreamProgram.lay_out(backend, models, check_bank(models, request.observables))
        found = [RuntimeRunner(backend, replace(program, products=products, **request.forgetting))]
    else:
        found = backend.unsaved_runners(models, request.observables, products=products)
    return [filled(runner, request) for runner in found]


def filled(runner: RuntimeRunner, request: Request) -> RuntimeRunner:
    """A stream's runner with the most shots that keep its jobs within the request's seconds."""
    if not request.seconds:
        return runner
    workload = runner.workload(np.zeros((len(request.task.inputs), runner.model.n_inputs)))

    def price(shots: int) -> float:
        program = replace(runner.program, shots=shots)
        return total_seconds(runner.jobs(replace(workload, program=program)))

    too_many = 2 + int(request.seconds / (len(workload) * runner.costs.step_seconds))
    if not (shots := bisect(range(1, too_many), request.seconds, key=price)):
        raise ValueError(
            f"One shot of this series costs {price(1):g} device seconds, and seconds is "
            f"{request.seconds:g}. Give more seconds (--seconds), or fewer points."
        )
    return RuntimeRunner(replace(runner.backend, shots=shots), replace(runner.program, shots=shots))


def tailored(request: Request, progress: Progress = lambda _: None) -> Request:
    """The request with the bank that validates best: a tailored one, or else a preset's.

    It reads only the training rows, and only what is known of the device's noise.
    """
    request = replace(request, tailors=False)
    backend, (inputs, goal) = request.backend, training_rows(request.task)
    probe = probe_program(backend)
    shots = filled(RuntimeRunner(backend, probe), request).program.shots
    noise, outcomes = noise_of(probe, backend), len(probe.patches)
    banks = [
        ChipBank(start, outcomes, inputs, noise, shots, backend.seed) for start in (QUICK, SLOW)
    ]
    bank = min(banks, key=lambda own: own.choose(goal, progress))
    patches = StreamProgram.lay_out(backend, bank.models(), OBSERVABLES).patches
    bank.keep([patch.reservoir for patch in patches if patch.turn == 0])
    bank.tailor(goal, BANK_STEPS, progress)
    candidates = [with_bank(request, bank)]
    for name in _RIVALS:
        models = resolve(name, {}).draw_models(np.random.default_rng(backend.seed), inputs.shape[1])
        candidates.append(replace(request, models=models, products=get_preset(name).products))
    best = min(candidates, key=lambda own: _validation_error(own, inputs, goal, progress))
    if best is not candidates[0]:
        return best
    bank.finish(goal)
    return with_bank(request, bank)


def training_rows(task: Task) -> tuple[Floats, Goal]:
    """The inputs of the last training rows, and what is to be predicted at every step ahead."""
    stop = task.first_test + 1 - max(task.steps_ahead[-1], 1)
    start, predicted = max(0, stop - _MAX_ROWS), task.series if task.target is None else task.target
    targets = np.hstack([predicted[start + ahead : stop + ahead] for ahead in task.steps_ahead])
    inputs = task.inputs[start:stop]
    return inputs, Goal.of(inputs, targets)


def with_bank(request: Request, bank: ChipBank) -> Request:
    """The request for a bank. Its washout leaves a quarter of the shot noise, unless it is given.

    That is measured with the chip's noise, without which a qubit that hardly leaks never forgets.
    """
    backend = request.backend
    longest = backend.washout or min(MAX_AUTO_WASHOUT, backend.circuit_steps // 2)
    rows = bank.inputs[np.arange(2 * MAX_AUTO_WASHOUT + longest) % len(bank.inputs)]
    errors = restart_errors(bank.features, rows, longest + 1).max(axis=1)
    washout = backend.washout or max(steps_to_forget(errors, 0.25 / bank.shots**0.5) - 1, 1)
    forgetting = {"washout": washout, "truncation_error": errors[washout]}
    return replace(
        request, models=bank.models(), products=bank.start.products, forgetting=forgetting
    )


def _validation_error(request: Request, inputs: Floats, goal: Goal, progress: Progress) -> float:
    """The twin's typical error in the validation rows, at the request's price."""
    (runner,) = runners(request)
    workload, backend = runner.workload(inputs), runner.backend
    twin = Twin(runner.program, backend.device, backend.assumptions.known)
    features = workload.predict(twin, runner.jobs(workload), [0])(backend.shots, 0).features
    fitted = slice(goal.start, goal.stop)
    readout = fit_ridge(features[fitted], goal.targets[fitted], leave_one_out=True)
    progress(_TWIN_STEPS)
    return typical_error((readout.predict(features) - goal.targets)[goal.stop :])


def remembered(request: Request, progress: Progress, *, anew: bool) -> Request:
    """``tailored``, by way of a file, so that one command can send what another has shown."""
    path = Path.home() / ".cache" / "qrc-circuits" / "tailored" / f"{request.key}.json"
    if path.exists() and not anew:
        with reading(path, "Run qrc plan again."):
            record = read_record(path)
            models = list(map(ReservoirModel.from_dict, record.pop("models")))
            return replace(request, models=models, tailors=False, **record)
    found = tailored(request, progress)
    record = {"products": found.products, "forgetting": found.forgetting}
    with suppress(OSError):  # It then takes a second wait, for the same bank.
        write_record(path, record | {"models": [m.to_dict(whole=True) for m in found.models]})
    return found
