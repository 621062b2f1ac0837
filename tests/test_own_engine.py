"""An engine from outside the package, with no 4^n vector, gets all that is built on engines."""

from dataclasses import dataclass

import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qrc_circuits as qrc
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.engines.interface import Engine, StreamEngine
from qrc_circuits.backends.kernel.parts import Outcomes, Readout
from qrc_circuits.execution import State, split_runs, state_bytes

INPUTS = np.random.default_rng(0).random(200)


class BlochState(State):
    """A row (1, ⟨X⟩, ⟨Y⟩, ⟨Z⟩) for each qubit."""

    kind = "bloch"

    def _has_shape(self, rows, columns):
        return (rows, columns) == (self.model.n_state_qubits, 4)

    @classmethod
    def ground(cls, model):
        return np.tile([1.0, 0, 0, 1], (model.n_state_qubits, 1))


class BlochEngine(Engine):
    """Exact for qubits that do not interact."""

    def __init__(self, step, paulis):
        self.step, self.work = step, 1e4 * len(step.maps)
        self.letters = np.array([["IXYZ".index(p) for p in label[::-1]] for label in paulis])

    def maps(self, inputs):
        """For each input, each map with its weighted matrices."""
        weights = [
            None if isinstance(local, Readout) else self.step.weights(local, inputs)
            for local in self.step.maps
        ]
        for time in range(len(inputs)):
            yield [
                (local, None if own is None else own[time, :, None, None] * local.matrices)
                for local, own in zip(self.step.maps, weights, strict=True)
            ]

    def advance(self, states, inputs, lengths):
        states, reads = states.copy(), []
        for state, own in zip(states, split_runs(inputs, lengths), strict=True):
            for maps in self.maps(own):
                for local, matrices in maps:
                    if matrices is None:
                        reads.append(state[range(self.letters.shape[1]), self.letters].prod(axis=1))
                    else:
                        (qubit,) = local.qubits
                        state[qubit] = matrices.sum(axis=0) @ state[qubit]
        return np.reshape(reads, (len(inputs), -1)), states


class StreamingBlochEngine(BlochEngine, StreamEngine):
    def follow(self, states, maps, shares):
        """One step of many states, with ``shares(bit, branches)`` of each outcome's branch."""
        for local, matrices in maps:
            if matrices is not None:
                branches = np.einsum("jab,sb->sja", matrices, states[:, local.qubits[0]])
                if isinstance(local.weights, Outcomes):
                    branches *= shares(*local.weights.bits, branches)[:, :, None]
                states[:, local.qubits[0]] = branches.sum(axis=1)

    def outcome_means(self, inputs, lengths, factors):
        assert factors.shape[1] == 1
        factors, means = np.vstack([np.ones_like(factors[:1, 0]), factors[:, 0]]), []
        for own in split_runs(inputs, lengths):
            state = BlochState.ground(self.step.model)
            for maps in self.maps(own):
                states = np.array([state] * len(factors))
                self.follow(states, maps, lambda bit, _: factors[:, bit])
                means.append(states[1:, :, 0].prod(axis=1))
                state = states[0]
        return np.array(means)

    def sample(self, inputs, lengths, draws):
        found = np.zeros(draws.shape, np.uint8)

        def pick(bit, branches):
            found[time, bit] = draws[time, bit] < branches[:, 1, 0]
            picked = np.eye(2)[found[time, bit]]
            return picked / (picked * branches[:, :, 0]).sum(axis=1, keepdims=True)

        for times in split_runs(np.arange(len(inputs)), lengths):
            states = np.array([BlochState.ground(self.step.model)] * draws.shape[2])
            for time, maps in zip(times, self.maps(inputs[times]), strict=True):  # noqa: B007
                self.follow(states, maps, pick)
        return found


@dataclass(frozen=True)
class BlochBackend(CircuitSimulator):
    state_class = BlochState

    def engine(self, step, paulis):
        return StreamingBlochEngine(step, paulis)


def uncoupled(fields):
    return qrc.ising_model(np.zeros((len(fields), len(fields))), fields, 1.0, 0.9)


def singles(backend, fields, letter):
    """The same qubits one at a time, qubit 0 first."""
    runners = (backend.compile(uncoupled([field]), [letter]) for field in fields)
    return np.hstack([runner.run(INPUTS).features for runner in runners])


def one_body(n, letter):
    return [("I" * qubit + letter).ljust(n, "I")[::-1] for qubit in range(n)]


def assert_noise_is_as_stated(result, exact):
    scores = (result.features - exact) / result.std_errors
    assert np.abs(scores).max() < 5.5
    assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=0.1)


FIELDS = np.linspace(0.3, 1.2, 40)
WIDE = uncoupled(FIELDS)


def test_it_meets_the_tolerance_on_a_model_too_wide_for_the_exact_backend():
    fields, errors = FIELDS[:16], []
    exact = singles(qrc.ExactBackend(), fields, "Y")[20:60]
    for tolerance in (0.1, 0.01):
        runner = BlochBackend(tolerance=tolerance, order=2).compile(
            uncoupled(fields), one_body(16, "Y")
        )
        error = runner.run(INPUTS[:60]).features[20:] - exact
        errors.append(np.sqrt(np.mean(error**2) / exact.var(axis=0).mean()) / tolerance)
    assert 0.05 < min(errors) <= max(errors) < 1


def test_it_gets_shots_and_a_noise_model_on_forty_qubits():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.02, 1), "sx")
    noise.add_all_qubit_readout_error(ReadoutError([[0.97, 0.03], [0.15, 0.85]]))
    z, y = (singles(qrc.FusedBackend(1, noise_model=noise), FIELDS, letter) for letter in "ZY")
    # The Paulis of a sum are correlated: with independent noise its error would be a fifth less.
    pair = SparsePauliOp.from_sparse_list([("Z", [0], 1), ("Z", [1], 1), ("ZZ", [0, 1], 1)], 40)
    observables = [*one_body(40, "Z"), *one_body(40, "Y"), pair]
    exact = np.column_stack([z, y, z[:, 0] + z[:, 1] + z[:, 0] * z[:, 1]])
    found = BlochBackend(1, noise_model=noise).compile(WIDE, observables).run(INPUTS[:20])
    np.testing.assert_allclose(found.features, exact[:20], atol=1e-12)

    runner = BlochBackend(1, noise_model=noise, shots=500, seed=0).compile(WIDE, observables)
    result = runner.run(INPUTS)
    assert_noise_is_as_stated(result, exact)
    both_zero = (1 + exact[:, -1]) / 4  # The sum is 3 at that outcome, and otherwise −1.
    np.testing.assert_allclose(
        result.std_errors[:, -1], 4 * np.sqrt(both_zero * (1 - both_zero) / 500), rtol=1e-6
    )
    rest = runner.run(INPUTS[5:9], runner.run(INPUTS[:5]).state)
    np.testing.assert_allclose(rest.features, result.features[5:9], atol=1e-12)


@pytest.mark.parametrize("protocol", ["replay", "stream"])
def test_its_twin_is_the_dense_one_on_few_qubits(protocol):
    results = [
        kind(1, device="fake_kingston", protocol=protocol)
        .compile(uncoupled([0.4, 0.9, 0.7]), ["IZI", "YIX", "IIZ"])
        .run(INPUTS[:30])
        for kind in (BlochBackend, qrc.FusedBackend)
    ]
    np.testing.assert_allclose(results[0].features, results[1].features, atol=1e-10)


@pytest.mark.parametrize("protocol", ["replay", "stream"])
def test_its_twin_has_shots_on_more_qubits_than_the_dense_one(protocol):
    model, labels = uncoupled(FIELDS[::2]), one_body(20, "Y")
    # So many qubits take in some poor ones, whose assumed noise would hide the model.
    chip = {"device": "fake_kingston", "protocol": protocol, "reset_error": 0.01}
    chip["miscalibration"] = 0
    exact, noisy = (
        BlochBackend(1, shots=shots, seed=0, **chip).compile(model, labels).run(INPUTS[:60])
        for shots in (None, 4000)
    )
    assert_noise_is_as_stated(noisy, exact.features)
    noiseless = singles(qrc.FusedBackend(1), FIELDS[::2], "Y")[:60]
    assert 0.003 < np.sqrt(np.mean((exact.features - noiseless) ** 2)) < 0.3 * noiseless.std()


def test_a_forecaster_on_it_is_saved_and_continued(tmp_path):
    model, backend, series = uncoupled(FIELDS[::2]), BlochBackend(1), qrc.mackey_glass(140)
    assert state_bytes(backend, [model]) == 20 * 4 * 8
    forecaster = qrc.ReservoirForecaster(
        model=model, observables="z", backend=backend, linear=False, horizon=2
    ).fit(series[:130])
    forecaster.save(tmp_path / "own.qrc")
    loaded = qrc.ReservoirForecaster.load(tmp_path / "own.qrc", backend=backend)
    np.testing.assert_array_equal(
        loaded.update(series[130:]).forecast(3), forecaster.update(series[130:]).forecast(3)
    )


def test_what_it_cannot_do_is_refused():
    class WithoutOutcomes(BlochBackend):
        def engine(self, step, paulis):
            return BlochEngine(step, paulis)

    model = uncoupled([0.5])
    with pytest.raises(ValueError, match="Residual memory"):
        BlochBackend(1).compile(model.with_memory(qrc.ResidualMemory(0.5, 2))).run(INPUTS)
    with pytest.raises(ValueError, match="continues from a BlochState"):
        BlochBackend(1).compile(model).run(INPUTS, [1, 0])
    with pytest.raises(ValueError, match="outcome_means and sample"):
        WithoutOutcomes(1, device="fake_manila", protocol="stream").compile(model).run(INPUTS)
