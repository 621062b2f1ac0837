"""``qrc.tailor``: its loss, its gradient for every kind of stage, and what it leaves alone."""

from dataclasses import dataclass

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qrc_circuits as qrc
from qrc_circuits.backends.kernel.parts import KrausMap
from qrc_circuits.physics.channels import damping_kraus
from qrc_circuits.tailoring.any_model import AnyBank
from qrc_circuits.tailoring.coordinates import Numbers
from qrc_circuits.tailoring.loss import Goal

INPUTS = np.random.default_rng(1).random(300)
TARGET = np.roll(INPUTS, 1) * np.roll(INPUTS, 2)
ISING = qrc.ising_model([[0, 0.7], [0.7, 0]], field=[0.4, 0.6], dt=1.2, damping_rate=0.3)
EVOLVE = qrc.Evolve({"XX": 0.7, "IZ": 1.0, "ZI": 0.4, "YI": 0.3}, dt=0.6)


@qrc.register_stage
@dataclass(frozen=True)
class Drain(qrc.Stage):
    qubits: tuple[int, ...]
    chance: float

    def maps(self, _):
        return [KrausMap(self.qubits, damping_kraus(self.chance))]


def gates():
    a, b, circuit = Parameter("a"), Parameter("b"), QuantumCircuit(2)
    circuit.ry(0.3 + 2 * a - b, 0)
    circuit.rx(a * b, 1)
    circuit.rzz(0.8, 0, 1)
    circuit.u(0.2, 0.0, 1.3, 1)
    circuit.cx(0, 1)
    return qrc.Gates(circuit)


def staged(*stages, memory=None):
    return qrc.ReservoirModel.from_stages(2, stages, memory)


JUMP = [{"IX": 0.2, "IY": 0.2j, "XI": 0.1, "YI": 0.1j}]
MODELS = {  # each with how many numbers it has
    "evolve": (ISING, 8),
    "jumps": (staged(qrc.Evolve({"XX": 0.7, "IZ": 1.0}, [{"IX": 1.0}], jumps=JUMP)), 4),
    "gates": (staged(gates(), qrc.Channel("damping", [0, 1], strength=0.3)), 10),
    "measure": (staged(qrc.Write(0), EVOLVE, qrc.Read(), qrc.Measure(1, "X", 0.4)), 5),
    "swap and nodes": (staged(qrc.Write(0), *[qrc.PartialSwap([0, 1], 0.4), qrc.Read()] * 2), 1),
    "state": (staged(qrc.WriteState(0), EVOLVE), 4),
    "embedded": (ISING.with_memory(qrc.AncillaMemory(0.5, 0.3, qubits=[1])), 10),
    "residual": (ISING.with_memory(qrc.ResidualMemory(0.6, 3)), 9),
    "feedback": (staged(gates(), qrc.Measure(0, "X", 0.4)).with_feedback({"b": {"IX": 0.5}}), 10),
    "registered": (staged(qrc.Write(0), EVOLVE, Drain((1,), 0.2)), 5),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_matches_differences_of_the_loss(name):
    (model, count), rng = MODELS[name], np.random.default_rng(2)
    inputs = model.random_inputs(80, rng)
    goal = Goal.of(inputs, np.c_[np.roll(inputs[:, 0], 1), np.roll(inputs[:, -1], 2) ** 2])
    bank = AnyBank([Numbers(model, ())], inputs, "two-body", 500)
    assert len(bank.start) == count
    assert bank.models(bank.start) == [model]
    _, gradient = bank.score(bank.start, goal)

    def loss(coordinates):
        return goal.score([bank.features(0, coordinates)], bank.shots).loss

    moves = 1e-4 * np.eye(count)
    differences = [(loss(bank.start + move) - loss(bank.start - move)) / 2e-4 for move in moves]
    assert np.abs(differences).max() > 1e-3
    # The features' differences are one-sided, over 1e-6.
    np.testing.assert_allclose(gradient, differences, rtol=1e-3, atol=1e-4)


def test_the_expected_error_is_that_of_a_readout_of_sampled_features():
    inputs = np.random.default_rng(3).random(6000)
    goal = Goal.of(inputs, np.roll(inputs, 1)[:, None])
    observables = ["IX", "ZI", {"IY": 2.0, "XY": 0.5}]
    bank = AnyBank([Numbers(ISING, ())], inputs, observables, 400)
    noisy = qrc.ExactBackend(shots=400, seed=0).compile(ISING, observables).run(inputs).features
    design, fitted = np.column_stack([noisy, np.ones(6000)]), slice(goal.start, goal.stop)
    weights = np.linalg.lstsq(design[fitted], goal.targets[fitted])[0]
    error = np.mean((design @ weights - goal.targets)[goal.start :] ** 2)
    exact = [bank.features(0, bank.start)]
    assert np.exp(goal.score(exact, bank.shots).loss) == pytest.approx(error, rel=0.06)
    assert np.exp(goal.score(exact, 1e10).loss) < 0.8 * error


def test_tailoring_lowers_the_error_on_later_rows():
    def error(models):
        reservoir = qrc.ReservoirRegressor(
            model=models, backend=qrc.ExactBackend(shots=2000, seed=0)
        )
        inputs = 5 + 40 * INPUTS[:, None]
        return 1 - reservoir.fit(inputs[:200], TARGET[:200]).score(inputs[200:], TARGET[200:])

    models = qrc.tailor([ISING], 5 + 40 * INPUTS[:200], TARGET[:200], shots=2000, seed=0, steps=20)
    assert error(models) < 0.6 * error([ISING])


def test_a_model_that_measures_is_tailored_for_its_outcomes():
    circuit, target = QuantumCircuit(2), INPUTS + np.roll(INPUTS, 1)
    circuit.rxx(0.6, 0, 1)
    circuit.ryy(0.9, 0, 1)
    model = staged(qrc.Write(0), qrc.Gates(circuit), qrc.Measure(1, "Z", 0.2))

    def error(models):
        regressor = qrc.ReservoirRegressor(
            model=models, backend=qrc.ExactBackend(shots=200, seed=0)
        )
        return 1 - regressor.fit(INPUTS[:200], target[:200]).score(INPUTS[200:], target[200:])

    options = {"shots": 200, "seed": 0, "steps": 30}
    models = qrc.tailor([model], INPUTS[:200], target[:200], **options)
    assert error(models) < 0.5 * error([model])
    for name, is_same in (("outcomes", True), ("two-body", False)):
        named = qrc.tailor([model], INPUTS[:200], target[:200], observables=name, **options)
        assert (named == models) is is_same


def test_the_name_of_a_stage_holds_it_in_every_model():
    bank = [MODELS["embedded"][0], MODELS["measure"][0]]
    assert [len(Numbers(model, ["Evolve"]).start) for model in bank] == [2, 1]


def test_fixed_numbers_stay_and_a_seed_repeats():
    model = MODELS["embedded"][0]
    options = {"shots": 100, "fixed": ["couplings", "drives", "swap_angle"], "seed": 4, "steps": 4}
    (own,) = qrc.tailor([model], INPUTS[:80], TARGET[:80], **options)
    assert [own] == qrc.tailor([model], INPUTS[:80], TARGET[:80], **options)
    assert (own.drives, own.dt, own.memory.swap_angle) == (model.drives, model.dt, 0.5)
    assert dict(own.drift)["XX"] == 0.7
    assert dict(own.drift)["IZ"] != dict(model.drift)["IZ"]
    assert own.memory.strength != 0.3
    assert own.memory.qubits == (1,)


@pytest.mark.parametrize("name", MODELS)
def test_any_coordinates_give_a_model_of_the_same_stages(name):
    model, count = MODELS[name]
    own = Numbers(model, ()).model(np.random.default_rng(5).normal(0, 10, count))
    assert list(map(type, own.step)) == list(map(type, model.step))
    assert len(set(own.stages)) == len(set(model.stages))
    assert own.input_names == model.input_names
    assert all(0 <= getattr(stage, "chance", 0) <= 1 for stage in own.step)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": np.ones(300)}, "constant"),
        ({"target": TARGET[:-1]}, "a row for each of the 300 inputs"),
        ({"inputs": INPUTS[:25], "target": TARGET[:25]}, "Give a longer series"),
        ({"inputs": np.column_stack([INPUTS, INPUTS])}, "1 input channel"),
        ({"fixed": ["damping"]}, "Did you mean 'damping_rate'"),
        ({"models": ISING}, "a list"),
        ({"models": [qrc.ising_model(np.ones((12, 12)) - np.eye(12))]}, "too large"),
        ({"models": [qrc.ising_model(qrc.random_couplings(8, seed=0))]}, "too large"),
        ({"shots": 0}, "shots"),
        ({"seed": "a"}, "seed must be a whole number"),
        ({"fixed": None}, "fixed must be a list"),
        ({"target": np.empty((300, 0))}, "a column or more"),
        ({"inputs": np.ones(300)}, "every input, is constant"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        qrc.tailor(**{"models": [ISING], "inputs": INPUTS, "target": TARGET} | changes)
