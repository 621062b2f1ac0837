"""The echo-state check: how long a reservoir takes to forget its initial state."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qrc_circuits.analysis.capacity import MAX_POINTS
from qrc_circuits.analysis.states import (
    Seed,
    random_state,
    separation,
    without_reads,
)
from qrc_circuits.backends.engines.forgetting import side_by_side, steps_left
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats, Integers, real_number, whole_number
from qrc_circuits.execution import Backend, ReservoirState, StateLike, capabilities, initial_state
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.model import ReservoirModel

_STRIDE = 10


@dataclass(frozen=True, eq=False)
class EchoState:
    """The outcome of ``echo_state``.

    Attributes
    ----------
    washout
        The recommended number of steps to drop, or ``None`` if the reservoir never forgets.
    sufficient
        Whether the washout that was asked about is enough.
    message
        The verdict in words, with its cause where that is known.
    steps, distances
        Where the two runs were compared, and a bound on their trace distance from there on.
    """

    washout: int | None
    sufficient: bool
    message: str
    steps: Integers
    distances: Floats


def echo_state(
    model: ReservoirModel,
    backend: Backend | None = None,
    *,
    washout: int = 1000,
    tolerance: float = 1e-10,
    max_steps: int = 2000,
    seed: Seed = None,
) -> EchoState:
    """Drive two orthogonal random states with the same inputs until they agree.

    Parameters
    ----------
    model
        The reservoir. Its inputs are uniform in [0, 1], or random pure states.
    backend
        A simulator; the exact one by default. A tensor network holds no random state, so its runs
        start from |0…0⟩ and from where other inputs led, and their "neighbours" are compared.
    washout
        The washout that you mean to use.
    tolerance
        The trace distance at which the initial state counts as forgotten. The default is small
        because a readout of noiseless features can amplify a difference by 10⁸.
    max_steps
        How far to simulate, though at least eight residual delays. Beyond that, the decay over the
        second half of the run is extrapolated.
    seed
        Fixes the states and the inputs.
    """
    whole_number("washout", washout, 0)
    real_number("tolerance", tolerance, 1e-12, 0.1)
    stride = max(_STRIDE, model.history_length)
    n_strides = max(whole_number("max_steps", max_steps, 1, MAX_POINTS) // stride, 8)
    model, backend = (
        model if model.feedback else without_reads(model),
        backend or make_backend("exact"),
    )
    # A simulator's state shows the distance, so few features will do.
    able, rng = capabilities(backend), np.random.default_rng(seed)
    is_dense = able.state_class is ReservoirState
    shown = "z" if able.simulates else "all" if is_dense else "neighbours"
    runner = backend.compile(model, shown)
    if is_dense:
        starts = _orthogonal_states(model, rng)
    else:
        starts = [None, runner.run(model.random_inputs(stride, rng)).state]
    distances = [math.sqrt(2**model.n_state_qubits / 2)]  # the separation of orthogonal states
    stretches = (model.random_inputs(stride, rng) for _ in range(n_strides))
    for pair in side_by_side(runner, stretches, *starts):
        distances.append(separation(*pair))
        if distances[-1] <= tolerance:
            break
    steps, middle = stride * np.arange(len(distances)), len(distances) // 2
    run = int(steps[-1])
    left = steps_left(distances[middle], distances[-1], run - steps[middle], tolerance)

    sufficient = bool(run + left <= washout)
    needed = None
    message = "The reservoir never forgets its initial state, so no washout is enough."
    if left < math.inf:
        needed = run + math.ceil(left)
        how = f" (extrapolated from {run:,})" if left else ""
        message = (
            f"The initial state is forgotten after {needed:,} steps{how}, so a washout of "
            f"{washout:,} is {'enough' if sufficient else 'too short'}."
        )
    if not sufficient:
        message += _cause(model)
    return EchoState(needed, sufficient, message, steps, np.array(distances))


def _orthogonal_states(model: ReservoirModel, rng: np.random.Generator) -> list[StateLike]:
    vectors = np.linalg.qr(np.array([random_state(model.n_qubits, rng) for _ in range(2)]).T).Q.T
    if count := len(model.feedback):  # The values that are fed back are part of the start.
        return [
            replace(initial_state(model, v), feedback=tuple(rng.random(count))) for v in vectors
        ]
    return list(vectors)


def _cause(model: ReservoirModel) -> str:
    only_evolves = all(isinstance(stage, Evolve) and not stage.all_jumps for stage in model.stages)
    if only_evolves:
        return " The reservoir qubits have no damping; set damping_rate (γ) above 0."
    if model.mixing.weight == 0:
        return (
            f" At λ = 0 each state descends from the one {model.mixing.delay} steps before it, "
            "so forgetting takes that many times as long."
        )
    return ""
