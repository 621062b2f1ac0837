"""The circuit that is chosen without a number of slices, and the fourth-order formula."""

import pickle

import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES, features, random_model

import qrc_circuits as qrc

WASHOUT = 1500
INPUTS = np.random.default_rng(7).random(WASHOUT + 1000)
MODEL = qrc.ising_model(COUPLINGS, 0.4, 1.5, 0.1)


def relative(found, exact):
    return np.sqrt(np.mean((found - exact) ** 2) / exact.var(axis=0).mean())


def relative_error(runner, inputs=INPUTS, washout=WASHOUT):
    exact = features(qrc.ExactBackend(), runner.model, inputs, runner.observables)
    return relative(runner.run(inputs).features[washout:], exact[washout:])


def count(circuit):
    return np.array([circuit.num_nonlocal_gates(), circuit.count_ops()["reset"]])


@pytest.mark.parametrize(
    ("field", "dt", "rate", "kind"),
    [
        (0.4, 1.5, 0.1, "damping"),
        (1, 0.5, 0.1, "depolarizing"),
        (1, 10, 0.1, "residual"),
        (4, 0.5, 0.01, "markovian"),
        (0.1, 2, 1, "markovian"),
    ],
)
def test_the_default_circuit_is_within_one_percent(field, dt, rate, kind):
    runner = qrc.FusedBackend().compile(qrc.ising_model(COUPLINGS, field, dt, rate, MEMORIES[kind]))
    assert 1e-4 < relative_error(runner) < 0.01
    formula = runner.formula
    same = qrc.step_circuit(runner.model, formula.trotter_steps, order=formula.order)
    assert runner.circuit.count_ops() == same.count_ops()


def test_it_is_far_cheaper_than_second_order_at_the_same_error():
    model = qrc.ising_model(COUPLINGS, 0.4, 1.5, 0.1, MEMORIES["damping"])
    chosen = qrc.FusedBackend().compile(model)
    error = relative_error(chosen)
    runners = (qrc.FusedBackend(slices).compile(model) for slices in range(20, 100, 4))
    rival = next(runner for runner in runners if relative_error(runner) <= error)
    assert (count(chosen.circuit) <= [0.6, 0.4] * count(rival.circuit)).all()


def test_a_tighter_tolerance_is_met_and_aer_takes_the_same_circuit():
    model = qrc.ising_model(COUPLINGS[:2, :2], 1, 1, 0.3)
    fused = qrc.FusedBackend(tolerance=1e-4).compile(model)
    assert relative_error(fused) < 1e-4
    assert qrc.DensityMatrixBackend(tolerance=1e-4).compile(model).formula == fused.formula


@pytest.mark.parametrize("seed", range(3))
def test_without_jumps_the_error_falls_sixteenfold_per_doubling(seed):
    rng = np.random.default_rng(seed)
    damped = random_model(rng, 3, None, n_inputs=2)
    model, inputs = qrc.ReservoirModel(damped.drift, damped.drives, 0.7, 0), rng.random((4, 2))
    exact = features(qrc.ExactBackend(), model, inputs)
    coarse, fine = (
        np.linalg.norm(features(qrc.FusedBackend(k, order=4), model, inputs) - exact)
        for k in (8, 16)
    )
    assert coarse / fine == pytest.approx(16, rel=0.05)


@pytest.mark.parametrize("slices", range(1, 10))
def test_fourth_order_damping_runs_forwards_and_adds_up_to_the_step(slices):
    circuit = qrc.step_circuit(qrc.ising_model([[0]], dt=2, damping_rate=0.3), slices, order=4)
    times = [-np.log(np.cos(i.params[0]) ** 2) / 0.3 for i in circuit.data if i.name == "ryy"]
    assert len(times) == slices + 1
    assert sum(times) == pytest.approx(2)


@pytest.mark.parametrize(
    ("dt", "tolerance", "advice"),
    [(0.5, 1e-12, r"best that one can is about \d"), (1e5, 1, "none")],
)
def test_a_tolerance_out_of_reach_is_refused_with_the_best_one(dt, tolerance, advice):
    model = qrc.ising_model(COUPLINGS[:2, :2], dt=dt, damping_rate=1)
    with pytest.raises(ValueError, match=f"4,096 slices.*{advice}"):
        qrc.FusedBackend(tolerance=tolerance).compile(model)


def test_features_that_do_not_vary_get_an_absolute_tolerance():
    model = qrc.ising_model(COUPLINGS, damping_rate=1, input_weights=[0, 0, 0])
    found, exact = (
        features(b, model, INPUTS[:200]) for b in (qrc.FusedBackend(), qrc.ExactBackend())
    )
    assert np.sqrt(np.mean((found - exact)[100:] ** 2)) < 1e-4


def test_a_tolerance_beside_slices_is_refused():
    with pytest.raises(ValueError, match="no effect beside trotter_steps"):
        qrc.FusedBackend(4, tolerance=0.1)


OTHER_INPUTS = {
    "raw laser": lambda: np.ravel(qrc.santa_fe())[:600],
    "narrow": lambda: 0.45 + 0.1 * INPUTS[:600],
    "negative": lambda: -9 * INPUTS[:600],
    "alternating": lambda: 0.5 + 0.2 * (-1) ** np.arange(600),
}


@pytest.mark.parametrize("name", OTHER_INPUTS)
def test_the_circuit_is_chosen_for_the_first_inputs(name):
    runner = qrc.FusedBackend().compile(MODEL)
    assert 1e-4 < relative_error(runner, OTHER_INPUTS[name](), 200) < 0.01


@pytest.mark.parametrize("rows", [8, 20])
def test_a_short_first_run_shows_that_the_inputs_are_narrow(rows):
    runner, inputs = qrc.FusedBackend().compile(MODEL), OTHER_INPUTS["narrow"]()
    first = runner.run(inputs[:rows])
    rest = runner.run(inputs[rows:], first.state).features
    assert relative(rest[200:], features(qrc.ExactBackend(), MODEL, inputs)[rows + 200 :]) < 0.01


def test_inputs_that_die_down_meet_the_tolerance_in_their_later_half():
    inputs = 0.5 + (INPUTS[:1200] - 0.5) * np.exp(-np.arange(1200) / 120)
    assert relative_error(qrc.FusedBackend().compile(MODEL), inputs, 600) < 0.01


def test_no_slice_is_long_enough_to_resonate_at_a_large_input():
    runner = qrc.FusedBackend().compile(qrc.ising_model([[0]], field=1, dt=1, damping_rate=1))
    assert relative_error(runner, 60 * INPUTS**4, 100) < 0.01
    assert 2 * 60 / runner.formula.trotter_steps < np.pi


@pytest.mark.parametrize("name", ["raw laser", "narrow"])
def test_a_later_run_that_would_miss_is_refused_and_changes_nothing(name):
    runner = qrc.FusedBackend().compile(MODEL)
    first = runner.run(INPUTS[:200]).features
    with pytest.raises(ValueError, match=r"chosen for other inputs.*Compile the model again"):
        runner.run(OTHER_INPUTS[name]())
    for again in (runner, pickle.loads(pickle.dumps(runner))):
        np.testing.assert_array_equal(again.run(INPUTS[:200]).features, first)


def test_a_calm_stretch_may_continue_a_run_step_by_step_or_at_once():
    runner, inputs = qrc.FusedBackend().compile(MODEL), np.append(INPUTS[:300], [0.5, 0.51] * 40)
    whole, state = runner.run(inputs).features, runner.run(inputs[:300]).state
    np.testing.assert_allclose(runner.run(inputs[300:], state).features, whole[300:], atol=1e-12)
    np.testing.assert_allclose(runner.run([0.5], state).features[0], whole[300], atol=1e-12)
    with pytest.raises(ValueError, match="chosen for other inputs"):
        runner.run([80.0], state)


@pytest.mark.parametrize("spike_at", [20, 450])
def test_an_estimator_meets_the_tolerance_beside_a_spike_and_keeps_its_circuit(spike_at):
    series = INPUTS[:600].copy()
    series[spike_at] = 30
    exact, fused = (
        qrc.QuantumReservoir(model=MODEL, backend=name).fit(series) for name in ("exact", "fused")
    )
    found = fused.transform(series)
    assert relative(found[150:440], exact.transform(series)[150:440]) < 0.01
    again = pickle.loads(pickle.dumps(fused))
    np.testing.assert_allclose(again.transform(series[:15]), found[:15], atol=1e-12)
    with pytest.raises(ValueError, match="fit the estimator on data that include them"):
        again.transform(3000 * series)
