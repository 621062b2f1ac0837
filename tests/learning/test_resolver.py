"""A preset with changes means the same everywhere, and nothing is accepted and then ignored."""

import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

import qrc_circuits as qrc
from qrc_circuits.learning.resolver import resolve

OWN = qrc.ising_model([[0, 0.7], [0.7, 0]])
INPUTS = [0.1, 0.9, 0.4]

IGNORED = [
    ({"memory": qrc.AncillaMemory(), "memory_strength": 0.9}, "beside a memory object"),
    ({"memory": qrc.AncillaMemory(interaction=np.eye(4)), "swap_angle": 0.6}, "swap_angle has no"),
    ({"model": OWN, "dt": 1.5}, "dt has no effect beside a model"),  # at its default
    ({"model": OWN, "memory": "embedded"}, "memory has no effect beside a model"),
    ({"model": OWN, "residual_delay": 10}, "residual_delay has no effect beside a model"),
    ({"model": OWN, "dt": 2.0}, "dt has no effect beside a model"),
    ({"backend": "exact", "tolerance": 0.1}, "tolerance has no effect on the exact"),
    ({"model": OWN, "memory": "none"}, "memory has no effect beside a model"),
]
IGNORED_OPTIONS = [
    ({"backend": "exact", "trotter_steps": 4}, "no effect on the exact backend"),
    ({"backend": qrc.FusedBackend(2), "shots": 5}, "beside a backend object"),
    ({"dampingrate": 1}, "Did you mean 'damping_rate'"),
    ({"trotter_steps": 2, "tolerance": 0.1}, "beside a number of slices"),
    ({"device": "fake_manila", "tolerance": 0.1}, "no effect on a device"),
]


@pytest.mark.parametrize(("changes", "message"), IGNORED + IGNORED_OPTIONS)
def test_a_preset_refuses_a_change_without_effect(changes, message):
    with pytest.raises(ValueError, match=message):
        qrc.QuantumReservoir.from_preset("small", **changes)


@pytest.mark.parametrize(("changes", "message"), IGNORED)
def test_fitting_refuses_the_same(changes, message):
    built, changed = qrc.QuantumReservoir(**changes), qrc.QuantumReservoir().set_params(**changes)
    for estimator in (built, changed, clone(built), pickle.loads(pickle.dumps(changed))):
        with pytest.raises(ValueError, match=message):
            estimator.fit(INPUTS)


def test_a_copy_of_all_parameters_names_none_of_them():
    first = qrc.QuantumReservoir(model=OWN, backend="exact")
    expected, parameters = first.fit_transform(INPUTS), first.get_params()
    for copy in (qrc.QuantumReservoir(**parameters), clone(first).set_params(**parameters)):
        np.testing.assert_array_equal(copy.fit_transform(INPUTS), expected)


@pytest.mark.parametrize(
    ("memory", "spare"),
    [
        ("embedded", {"residual_delay": 30}),
        ("residual", {"swap_angle": 1.0}),
        (qrc.AncillaMemory(), {"residual_weight": 0.2}),
    ],
)
def test_another_memorys_setting_is_unused_by_estimators_and_refused_elsewhere(memory, spare):
    plain = {"n_qubits": 1, "n_reservoirs": 1, "memory": memory, "backend": "exact"}
    expected = qrc.QuantumReservoir(**plain).fit_transform(INPUTS)
    for build in (qrc.QuantumReservoir, partial(qrc.QuantumReservoir.from_preset, "small")):
        np.testing.assert_array_equal(build(**plain, **spare).fit_transform(INPUTS), expected)
    with pytest.raises(ValueError, match="no effect unless memory"):
        resolve("small", plain | spare)


@pytest.mark.parametrize(
    "kind", ["QuantumReservoir", "ReservoirRegressor", "ReservoirClassifier", "ReservoirForecaster"]
)
def test_a_model_without_an_input_is_refused(kind):
    model = qrc.ReservoirModel.from_stages(1, [qrc.Evolve({"X": 1.0}, damping_rate=0.3)])
    with pytest.raises(ValueError, match="model has no input"):
        getattr(qrc, kind)(model=model).fit(np.sin(np.arange(60.0))[:, None], [0, 1] * 30)


@pytest.mark.parametrize(
    "changes", [{"memory": "residual"}, {"memory": "none"}, {"model": OWN}, {"backend": "exact"}]
)
def test_what_a_preset_brought_itself_is_never_held_against_a_change(changes):
    preset = qrc.QuantumReservoir.from_preset("hardware", random_state=0)
    later = clone(preset).set_params(**changes).fit_transform(INPUTS)
    at_once = qrc.QuantumReservoir.from_preset("hardware", random_state=0, **changes)
    np.testing.assert_array_equal(later, at_once.fit_transform(INPUTS))
    assert np.abs(later[:, :3] - preset.fit_transform(INPUTS)[:, :3]).max() > 1e-3


def test_a_backends_name_keeps_the_presets_slices():
    preset = qrc.QuantumReservoir.from_preset("hardware", random_state=0)
    changed = clone(clone(preset).set_params(backend="exact")).set_params(backend="fused")
    np.testing.assert_array_equal(changed.fit_transform(INPUTS), preset.fit_transform(INPUTS))
    assert changed.set_params(backend__shots=9).backend == qrc.FusedBackend(1, shots=9)


def test_a_models_function_gets_the_settings_that_it_names():
    def draw(rng, rate, dt, field=0.25):
        return qrc.ising_model(qrc.random_couplings(2, seed=rng), field, dt, rate)

    models = resolve("hardware", {"model": draw, "rate": 0.3, "n_reservoirs": 2}).draw_models(
        np.random.default_rng(4)
    )
    rng = np.random.default_rng(4)
    assert models == [draw(rng, 0.3, 1.0), draw(rng, 0.3, 1.0)]
    with pytest.raises(ValueError, match="takes 'rate', which is not set"):
        resolve("small", {"model": draw})
    with pytest.raises(ValueError, match="graph has no effect"):
        resolve("small", {"model": draw, "rate": 1, "graph": "ring"})


def test_the_default_circuit_meets_the_tolerance_and_says_what_it_is():
    inputs = np.random.default_rng(0).uniform(size=400)
    reservoir = qrc.QuantumReservoir.from_preset("small", n_qubits=2, random_state=1)
    exact = clone(reservoir).set_params(backend="exact").fit_transform(inputs)[200:]
    circuits = []
    for tolerance in (None, 1e-4):
        found = reservoir.set_params(tolerance=tolerance).fit_transform(inputs)[200:]
        error = np.sqrt(np.mean((found - exact) ** 2) / exact.var(axis=0).mean())
        assert 0 < error < (tolerance or 0.01)
        circuits += reservoir.bank_.chosen_circuits()
    assert len(set(circuits)) == 2
