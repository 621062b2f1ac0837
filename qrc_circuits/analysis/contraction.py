"""The paper's theorem: a Markovian step contracts, so its memory decays exponentially.

Everything here concerns E(s), what a model's own stages do to the reservoir qubits. Its
memory is left out, since it is what lets the model escape these bounds.

The norm is the operator norm induced by the Hilbert–Schmidt norm on traceless operators, that is,
on differences of states. In the Pauli basis it is the largest singular value of T(s) without its
first row and column.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import MAX_POINTS, Split
from qrc_circuits.analysis.states import (
    Seed,
    input_signal,
    pauli_vectors,
    shows_whole_state,
    tomography_runner,
    without_reads,
)
from qrc_circuits.checks import Complexes, Floats, one_of, whole_number
from qrc_circuits.execution import Backend, capabilities
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix
from qrc_circuits.physics.stages import Read

MAX_CONTRACTION_QUBITS = 5
NORM = "Hilbert-Schmidt, on traceless operators"
STEP_COUNTS = tuple(2**power for power in range(9))
_GRID = 11
_SEQUENCES = 6
_ROUND_OFF = 1e-14
_MARGIN = 1e-9  # how far below 1 a norm or an eigenvalue must be to count as decay


@dataclass(frozen=True, eq=False)
class StepParts:
    """E(s) = S(s) + T(s) at one input (Eqs. S1 and S2), as real matrices in the Pauli basis.

    Attributes
    ----------
    stationary
        S(s), which sends every state to the steady state.
    transient
        T(s), the rest.
    steady_state
        The density matrix that E(s) leaves unchanged.
    decay_rate
        −ln of the largest |eigenvalue| of T(s): the late decay per step if this input is held.
    """

    stationary: Floats
    transient: Floats
    steady_state: Complexes
    decay_rate: float


@dataclass(frozen=True)
class Contraction:
    """The bound ‖T(s_k) ⋯ T(s_1)‖ ≤ prefactor · exp(−rate · k), for inputs in [0, 1].

    Attributes
    ----------
    steps
        The number of steps whose product was bounded.
    norm
        The largest norm found for such a product.
    rate
        The paper's a, −ln(norm) / steps. It is 0 if nothing contracts, as at γ = 0.
    prefactor
        What covers the steps left over from whole products. It is 1 if ``steps`` is.
    """

    steps: int
    norm: float
    rate: float
    prefactor: float

    def bound(self, delays: ArrayLike) -> Floats:
        """The most that can remain of a difference of states after each delay, as a share."""
        return np.asarray(self.prefactor * np.exp(-self.rate * np.asarray(delays)))


def split_step(
    model: ReservoirModel, value: ArrayLike, backend: Backend | None = None
) -> StepParts:
    """Split E(s) at the input ``value`` into its stationary and transient parts.

    With a simulator as ``backend``, E(s) is the step that it runs, Trotter error included.
    """
    (step,) = _step_matrices(model, model.check_inputs(np.atleast_1d(value)[None]), backend)
    radius = float(np.abs(np.linalg.eigvals(step[1:, 1:])).max())
    if radius > 1 - _MARGIN:
        raise ValueError(
            "This step has no unique steady state that it decays to, so it cannot be split. Set "
            "damping_rate (γ) above 0, or give the step a reset or a jump operator."
        )
    stationary = np.zeros_like(step)
    stationary[0, 0] = 1
    stationary[1:, 0] = np.linalg.solve(np.eye(len(step) - 1) - step[1:, 1:], step[1:, 0])
    rate = -math.log(radius) if radius else math.inf
    return StepParts(stationary, step - stationary, to_density_matrix(stationary[:, 0]), rate)


def contraction(
    model: ReservoirModel, backend: Backend | None = None, *, min_steps: int = 1
) -> Contraction:
    """Find the decay rate a of the paper's Eq. 4, e^{−a} = max_s ‖T(s)‖.

    Damping can stretch a difference of states in this norm before it shrinks it. Where one step
    does not contract, products of 2, 4, … 256 steps are tried until one halves every difference.
    The maximum is taken over a grid of inputs and some random sequences, so it is an estimate.

    Parameters
    ----------
    model
        A reservoir of up to five reservoir qubits.
    backend
        As in ``split_step``.
    min_steps
        The shortest product to accept, a power of two. A longer one gives a faster rate and a
        larger prefactor.
    """
    one_of("min_steps", min_steps, STEP_COUNTS)
    rng = np.random.default_rng(0)
    values = np.linspace(0, 1, _GRID)[:, None]
    if model.state_input:
        values = model.random_inputs(2 * _GRID, rng)
    elif model.n_inputs > 1:
        corners = np.array(list(product([0.0, 1.0], repeat=min(model.n_inputs, 3))))
        values = np.vstack(
            [corners[:, np.arange(model.n_inputs) % 3], rng.random((_GRID, model.n_inputs))]
        )
    # Products of ``steps`` transient parts: with one input held, and for random sequences of them.
    held = [step[1:, 1:] for step in _step_matrices(model, values, backend)]
    mixed = held
    norms: dict[int, float] = {}
    for steps in STEP_COUNTS:
        norms[steps] = max(_norm(matrix) for matrix in (held if steps == 1 else held + mixed))
        # The first product that contracts at all may do so barely, at a rate near zero.
        if steps >= min_steps and norms[steps] < (1 - _MARGIN if steps == min_steps else 0.5):
            break
        held = [matrix @ matrix for matrix in held]
        mixed = [mixed[i] @ mixed[j] for i, j in rng.integers(len(mixed), size=(_SEQUENCES, 2))]
    norm = norms.pop(steps)
    rate = -math.log(max(norm, 1e-300)) / steps if norm < 1 - _MARGIN else 0.0
    # The steps left over are a sum of distinct powers of two.
    prefactor = math.prod(max(1.0, q * math.exp(rate * length)) for length, q in norms.items())
    return Contraction(steps, norm, rate, float(prefactor))


def capacity_envelope(
    model: ReservoirModel,
    max_delay: int = 25,
    observables: Observables = "two-body",
    backend: Backend | None = None,
    *,
    split: Split | None = None,
    seed: Seed = None,
) -> Floats:
    """Bound the memory curve of the model without its memory (Eq. 6), for delays from 0.

    C(τ) ≤ min(1, ‖c‖² · bound(τ)² / (σ² · var s))

    Here c is the covariance of the Pauli vector with the latest input, σ² the least non-zero
    eigenvalue of the features' covariance, and ``bound`` that of ``contraction``. For independent
    inputs, τ more steps multiply c by the mean product of τ transient parts, which gives the
    formula. Both moments are measured on one run, over ``split`` after its washout; nothing is
    fitted to a memory curve. With several channels, the curve is that of ``input_signal``.
    """
    delays = np.arange(whole_number("max_delay", max_delay, 0, MAX_POINTS) + 1)
    check_envelope(model)
    read = _markovian(model).check_observables(observables)
    decay = contraction(model, backend).bound(delays)
    split = split or Split()
    inputs = model.random_inputs(split.n_points, np.random.default_rng(seed))
    every_pauli = tomography_runner(_markovian(model), backend).run(inputs).features
    vectors = pauli_vectors(every_pauli[split.washout :])
    vectors -= vectors.mean(axis=0)
    latest = input_signal(model, inputs)[split.washout :]
    signal = np.sum((latest @ vectors / len(latest)) ** 2) / latest.var()
    features = read.combine(vectors[:, list(map(pauli_index, read.paulis))])
    spreads = np.linalg.svd(features, compute_uv=False) / math.sqrt(len(latest))
    # Symmetry can make features equal, and a readout gains nothing from their difference.
    least = spreads[spreads > _ROUND_OFF].min(initial=np.inf)
    return np.asarray(np.minimum(signal * (decay / least) ** 2, 1.0))


def check_envelope(model: ReservoirModel) -> None:
    """Refuse a model whose features are not those of the state after its whole step."""
    if Read() in model.stages[:-1]:
        raise ValueError(
            "The envelope bounds features taken after the whole step, and this model reads inside "
            "it. Leave out its Read stages, or use contraction."
        )


def _markovian(model: ReservoirModel) -> ReservoirModel:
    name = "For a dense E(s), the number of reservoir qubits"
    whole_number(name, model.n_qubits, 1, MAX_CONTRACTION_QUBITS)
    model.require_channel()
    return without_reads(model.with_memory(None))


def _step_matrices(model: ReservoirModel, values: Floats, backend: Backend | None) -> list[Floats]:
    """E(s) at each row of ``values``, as a real (4ⁿ, 4ⁿ) matrix that acts on Pauli vectors."""
    if backend is None or capabilities(backend).exact:
        from qrc_circuits.backends.exact import propagator  # which imports Numba

        return [propagator(_markovian(model), value) for value in values]
    # Process tomography: step the maximally mixed state, and that state plus each Pauli.
    runner = tomography_runner(_markovian(model), backend)
    probes = np.eye(4**model.n_qubits)
    probes[:, 0] = 1
    states = to_density_matrix(probes)
    matrices = []
    for value in values:
        results = [runner.run(value[None], state) for state in states]
        if shows_whole_state(results[0].state):
            images = np.array([result.state.data[-1] for result in results]).T
        else:
            images = pauli_vectors(np.vstack([result.features for result in results])).T
        images[:, 1:] -= images[:, :1]
        matrices.append(images)
    return matrices


def _norm(matrix: Floats) -> float:
    """The largest singular value, by a quicker way than a whole SVD."""
    return math.sqrt(max(float(np.linalg.eigvalsh(matrix.T @ matrix)[-1]), 0.0))
