"""Backflow, contraction and the echo-state check, against closed forms and QuTiP."""

import math

import numpy as np
import pytest
import qutip

from qrc_circuits import (
    AncillaMemory,
    DensityMatrixBackend,
    ExactBackend,
    FusedBackend,
    ReservoirModel,
    ResidualMemory,
    ising_model,
    random_couplings,
)
from qrc_circuits.analysis.capacity import Split, memory_curve, noise_floor
from qrc_circuits.analysis.contraction import capacity_envelope, contraction, split_step
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure, trace_distances
from qrc_circuits.analysis.states import random_state
from qrc_circuits.backends.exact import propagator

COUPLINGS = [[0, 0.8], [0.8, 0]]


def idle_qubit(damping_rate, memory=None):
    return ReservoirModel({"Z": 0.0}, {"X": 0.0}, 1.0, damping_rate, memory)


def liouvillian(model, value):
    n = model.n_qubits
    hamiltonian = qutip.Qobj(model.hamiltonian(value).to_matrix(), dims=[[2] * n] * 2)
    decays = [qutip.expand_operator(qutip.destroy(2), [2] * n, q) for q in range(n)]
    return qutip.liouvillian(hamiltonian, [math.sqrt(model.damping_rate) * c for c in decays])


def test_distance_under_damping_alone_decays_at_its_rate():
    distances = trace_distances(idle_qubit(0.3), np.zeros(40), [1, 0], [0, 1])
    np.testing.assert_allclose(distances, np.exp(-0.3 * np.arange(41)), atol=1e-13)


def test_distance_swings_to_the_memory_qubit_and_back():
    model = idle_qubit(0.0, AncillaMemory(0.4, 0.0))
    distances = trace_distances(model, np.zeros(40), [1, 0], [0, 1])
    np.testing.assert_allclose(distances, np.cos(0.4 * np.arange(41)) ** 2, atol=1e-13)


def test_distances_match_qutip_on_two_unlike_qubits():
    model = ising_model(COUPLINGS, 0.7, 0.9, 0.2, input_weights=[1.0, -0.4])
    inputs, vectors = [0.9, 0.1, 0.5], [random_state(2, seed) for seed in (1, 2)]
    states = [qutip.Qobj(vector, dims=[[2, 2], [1]]).proj() for vector in vectors]
    expected = [qutip.tracedist(*states)]
    for value in inputs:
        states = [(liouvillian(model, value) * model.dt).expm()(state) for state in states]
        expected.append(qutip.tracedist(*states))
    # QuTiP takes square roots of eigenvalues, which turns 1e-16 into 1e-8.
    np.testing.assert_allclose(trace_distances(model, inputs, *vectors), expected, atol=1e-7)


def test_blp_sums_only_the_rises():
    # A full swap empties the reservoir qubit on odd steps, and refills it on even ones.
    model = idle_qubit(0.0, AncillaMemory(math.pi / 2, 0.0))
    rng = np.random.default_rng(3)
    overlap = abs(np.vdot(random_state(1, rng), random_state(1, rng)))
    result = blp_measure(model, pairs=1, steps=7, seed=3)
    assert result.measure == pytest.approx(3 * math.sqrt(1 - overlap**2))


def test_ending_early_leaves_the_sum_unchanged_to_six_digits():
    model = ising_model(COUPLINGS, memory=AncillaMemory(strength=0.0), input_weights=[1.0, -0.4])
    rng = np.random.default_rng(13)
    first, second = random_state(2, rng), random_state(2, rng)
    rises = np.diff(trace_distances(model, rng.random(1000), first, second)).clip(0)
    assert blp_measure(model, pairs=1, seed=13).measure == pytest.approx(rises.sum(), rel=1e-6)


def test_a_run_does_not_stop_while_the_difference_hides_in_the_history():
    model = idle_qubit(0.5, ResidualMemory(0.0, 40))
    distances = trace_distances(model, np.zeros(120), [1, 0], [0, 1])
    np.testing.assert_allclose(distances[1:], np.repeat(np.exp([-0.5, -1, -1.5]), 40))


@pytest.mark.parametrize("backend", [ExactBackend(), FusedBackend()], ids=["exact", "fused"])
def test_backflow_needs_a_memory_that_keeps_something(backend):
    kept, erased = (
        blp_measure(ising_model(COUPLINGS, memory=AncillaMemory(strength=s)), backend, seed=4)
        for s in (0.0, 1.0)
    )
    assert kept.measure > 0.1
    assert erased.measure < erased.floor < 1e-11


def test_aer_gives_the_exact_distances():
    model = ising_model(COUPLINGS, memory=AncillaMemory(strength=0.1), input_weights=[1.0, -0.4])
    arguments = model, [0.9, 0.1, 0.5, 0.3], random_state(2, 1), random_state(2, 2)
    circuit = trace_distances(*arguments, DensityMatrixBackend(16))
    np.testing.assert_allclose(circuit, trace_distances(*arguments), atol=1e-3)  # Trotter error


def test_backflow_is_not_read_from_shot_noise():
    with pytest.raises(ValueError, match="without shots"):
        blp_measure(ising_model(COUPLINGS), ExactBackend(shots=100, seed=0))


def test_parts_of_a_step_match_qutip_and_the_papers_identities():
    model = ising_model(COUPLINGS, 0.7, 0.9, 0.2, AncillaMemory(), input_weights=[1.0, -0.4])
    first, second = split_step(model, 0.2), split_step(model, 0.9)
    generator = liouvillian(model, 0.2)
    np.testing.assert_allclose(first.steady_state, qutip.steadystate(generator).full(), atol=1e-10)
    gap = -np.sort(np.linalg.eigvals(generator.full()).real)[-2]
    assert first.decay_rate == pytest.approx(gap * model.dt)
    np.testing.assert_allclose(first.stationary + first.transient, propagator(model, 0.2))
    np.testing.assert_allclose(first.stationary @ second.stationary, first.stationary, atol=1e-13)
    np.testing.assert_allclose(first.stationary @ second.transient, 0, atol=1e-13)


def test_a_circuits_transient_part_converges_at_second_order():
    model = ising_model(COUPLINGS, input_weights=[1.0, -0.4])
    exact = split_step(model, 0.3).transient
    coarse, fine = (
        np.abs(split_step(model, 0.3, FusedBackend(n)).transient - exact).max() for n in (4, 8)
    )
    assert coarse / fine == pytest.approx(4, rel=0.1)


def test_damping_alone_contracts_at_the_rate_of_the_coherences():
    result = contraction(idle_qubit(0.3))
    assert (result.steps, result.prefactor) == (1, 1)
    assert result.rate == pytest.approx(0.15)


def test_without_damping_nothing_contracts():
    model = ising_model(COUPLINGS, damping_rate=0)
    assert contraction(model).rate == 0
    with pytest.raises(ValueError, match="damping_rate"):
        split_step(model, 0.5)


@pytest.mark.parametrize("channels", [1, 2])
def test_several_steps_bound_what_one_step_stretches(channels):
    weights = np.random.default_rng(5).uniform(0.5, 1, (channels, 4))
    model = ising_model(
        random_couplings(4, scale=0.1, seed=5), 0.1, 0.5, 0.5, input_weights=weights
    )
    result = contraction(model)
    assert result.steps > 1
    product, norms = np.eye(255), []
    for value in np.random.default_rng(6).random((12, channels)):
        product = propagator(model, value)[1:, 1:] @ product
        norms.append(np.linalg.norm(product, 2))
    assert norms[0] > 1
    assert np.all(norms <= result.bound(range(1, 13)))


def test_envelope_is_tight_for_a_qubit_that_is_a_leaky_integrator():
    # A weak drive makes ⟨Y⟩ a linear filter of the input, which decays by exp(−γ/2) a step.
    model = ReservoirModel({"Z": 0.0}, {"X": 1e-4}, 1.0, 0.8)
    split = Split(100, 20_000, 20_000)
    envelope = capacity_envelope(model, 4, ["Y"], split=split, seed=7)
    np.testing.assert_allclose(
        envelope, (1 - np.exp(-0.8)) * np.exp(-0.8 * np.arange(5)), rtol=0.03
    )


@pytest.mark.parametrize("seed", range(3))
def test_markovian_memory_stays_under_the_envelope(seed):
    model = ising_model(random_couplings(2 + seed % 2, seed=seed), 0.6, 2.0, 1.0)
    inputs = np.random.default_rng(seed).random(3000)
    curve = memory_curve(ExactBackend().compile(model, "z").run(inputs).features, inputs, 20)
    envelope = capacity_envelope(model, 20, "z", seed=seed)
    assert envelope[-1] < 1e-3
    assert np.all(curve.capacity <= envelope + noise_floor(1000, 1e-4))


@pytest.mark.parametrize("memory", [None, AncillaMemory(0.6, 0.1), ResidualMemory(0.3, 4)])
def test_the_recommended_washout_makes_other_initial_states_agree(memory):
    model = ising_model(COUPLINGS, damping_rate=0.4, memory=memory)
    check = echo_state(model, tolerance=1e-8, seed=8)
    assert check.sufficient
    runner, inputs = ExactBackend().compile(model), np.random.default_rng(9).random(check.washout)
    first, second = (runner.run(inputs, state).features for state in np.eye(4)[[0, 3]])
    gaps = np.abs(first - second).max(axis=1)
    assert gaps[-1] < 1e-7 < gaps[len(gaps) // 2]


def test_a_slow_decay_is_extrapolated():
    check = echo_state(idle_qubit(0.004), max_steps=4000, seed=10)
    assert check.washout == pytest.approx(math.log(1e10) / 0.002, rel=0.1)
    assert "extrapolated" in check.message
    assert not check.sufficient


def test_a_reservoir_without_damping_never_forgets_unless_its_memory_does():
    check = echo_state(ising_model(COUPLINGS, damping_rate=0), seed=11)
    assert check.washout is None
    assert "never forgets" in check.message
    assert "damping_rate" in check.message
    leaky = ising_model(COUPLINGS, damping_rate=0, memory=AncillaMemory())
    assert echo_state(leaky, seed=11).sufficient


def test_a_pure_skip_connection_multiplies_the_washout():
    plain, skipping = (
        echo_state(ising_model(COUPLINGS, 1, 2, 0.2, memory), washout=500, seed=12)
        for memory in (None, ResidualMemory(0.0, 15))
    )
    assert plain.sufficient
    assert skipping.washout == pytest.approx(15 * plain.washout, rel=0.15)
    assert "too short" in skipping.message
    assert "λ = 0" in skipping.message


@pytest.mark.parametrize("diagnostic", [blp_measure, contraction])
def test_a_reservoir_past_the_limit_is_refused(diagnostic):
    with pytest.raises(ValueError, match=r"number of.* qubits"):
        diagnostic(ising_model(random_couplings(9, seed=0)))
