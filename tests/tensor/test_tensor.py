"""The tensor-network backend against the dense ones, and when wide against Pauli propagation."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeKingston
from tensor_cases import edges_of, kicked, random_model, random_tree

import qrc_circuits as qrc
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.engines.choice import Sample
from qrc_circuits.backends.tensor.bonds import Ladder
from qrc_circuits.backends.tensor.schedule import Schedule
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.physics.pauli_basis import pauli_label

Tensor = qrc.TensorNetworkBackend
INPUTS = np.random.default_rng(5).random(80)


def features(backend, model, observables="neighbours", inputs=INPUTS):
    return backend.compile(model, observables).run(inputs).features


def error(found, exact):
    return Deviation.between(found, exact).relative


@pytest.mark.parametrize("seed", range(6))
def test_a_full_bond_gives_every_pauli_of_the_circuit(seed):
    model = random_model(seed, 5)
    fused = features(qrc.FusedBackend(2), model, "all", INPUTS[:5])
    assert features(Tensor(2, bond=16), model, "all", INPUTS[:5]) == pytest.approx(fused, abs=1e-9)


def true_and_estimated(model, tolerance, observables="neighbours"):
    runner = Tensor(tolerance=tolerance).compile(model, observables)
    true = error(runner.run(INPUTS).features, features(qrc.ExactBackend(), model, observables))
    return true, runner.estimated_error


def test_it_meets_its_tolerance_and_knows_its_error_nine_times_in_ten():
    # These are the first ten models of gates, and the first that evolves, which takes far longer.
    models = [random_model(seed, 6) for seed in [*range(0, 20, 2), 1]]
    true, estimated = np.maximum([true_and_estimated(model, 0.03) for model in models], 1e-9).T
    assert true.max() < 0.03
    assert np.mean((true / 2 < estimated) & (estimated < 2 * true)) >= 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_short_run_reports_its_own_error(seed):
    rng = np.random.default_rng(seed)
    model, inputs = kicked(7, random_tree(rng, 7)), 0.2 * rng.random(30)
    inputs[22] = 1  # which a calm stretch leaves out
    runner = Tensor(tolerance=0.1).compile(model, "neighbours")
    exact = qrc.ExactBackend().compile(model, "neighbours").run(inputs).features
    true = Deviation.between(runner.run(inputs).features, exact).relative
    assert runner.estimated_error == pytest.approx(true, rel=0.3)


def test_two_bonds_that_agree_and_are_both_wrong_are_not_believed():
    circuit = QuantumCircuit(7)  # Its features at bonds of 12 and 16 share an error of 0.01.
    circuit.reset(0)
    circuit.ry(np.pi * Parameter("s"), 0)
    for qubit in (0, 2, 4, 1, 3, 5):
        circuit.h(qubit)
        circuit.cz(qubit, qubit + 1)
    stages = [qrc.Gates(circuit), qrc.Channel("damping", range(7), strength=0.1)]
    true, estimated = true_and_estimated(
        qrc.ReservoirModel.from_stages(7, stages), 6e-3, "one-body"
    )
    assert true < 6e-3
    assert true / 2 < estimated < 2 * true


def test_a_plateau_is_not_believed_where_only_twice_the_bond_is_tried(monkeypatch):
    monkeypatch.setattr("qrc_circuits.backends.tensor.bonds._QUICK", 0)  # as for a wide model
    circuit = QuantumCircuit(8)  # Its features at bonds of 4 and 8 share an error of 0.05.
    circuit.reset(0)
    circuit.ry(np.pi * Parameter("s"), 0)
    for first, second in [(6, 5), (0, 5), (4, 7), (3, 5), (1, 3), (3, 2), (0, 4)]:
        circuit.h(first)
        (circuit.cz if (first, second) in [(0, 5), (4, 7), (3, 5)] else circuit.cx)(first, second)
    stages = [qrc.Gates(circuit), qrc.Channel("damping", range(8), strength=0.3)]
    model = qrc.ReservoirModel.from_stages(8, stages)
    fused = features(qrc.FusedBackend(), model)
    assert error(features(Tensor(bond=8), model), fused) > 0.025
    assert error(features(Tensor(tolerance=0.025), model), fused) < 0.025


def test_the_noise_of_the_smallest_bond_is_not_taken_for_spread():
    schedule = Schedule(Tensor().noisy_step(kicked(7, edges_of("chain", 7)), ProductFormula(1))[1])
    ladder, inputs = Ladder(schedule, [((qubit, 3),) for qubit in range(7)]), INPUTS[:, None]
    clean = ladder.run(4, inputs)[0][40:]
    noisy = clean + np.random.default_rng(0).normal(scale=3 * clean.std(), size=clean.shape)
    samples = [Sample(inputs, own, np.sqrt(own.var(axis=0).mean())) for own in (clean, noisy)]
    of_clean, of_noisy = (ladder.errors(4, (sample,))[0] for sample in samples)
    assert of_noisy == pytest.approx(of_clean, rel=0.05)


def test_two_threads_give_the_features_of_one(monkeypatch):
    model, found = kicked(40, edges_of("chain", 40)), []
    for count in (1, 2):
        monkeypatch.setattr("qrc_circuits.backends.tensor.stepping.allowed_threads", count.__int__)
        found.append(features(Tensor(bond=24), model, inputs=INPUTS[:12]))
    assert np.array_equal(*found)


def test_an_estimator_takes_the_stream_of_a_perfect_device():
    settings = {"model": kicked(3, edges_of("chain", 3)), "observables": ["IIZ", "ZZI"]}
    fused, tensor = (
        qrc.QuantumReservoir(backend=kind(protocol="stream"), **settings).fit_transform(INPUTS)
        for kind in (qrc.FusedBackend, Tensor)
    )
    assert error(tensor, fused) < 0.01


def test_a_density_matrix_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match="no density matrix"):
        Tensor(bond=4).compile(kicked(2, [(0, 1)])).density_matrices(INPUTS[:2])


def test_it_converges_to_the_fused_backend():
    model = kicked(7, edges_of("chain", 7))
    fused, tolerances = features(qrc.FusedBackend(), model, "two-body"), [0.1, 0.02, 0.003]
    errors = [error(features(Tensor(1, tolerance=t), model, "two-body"), fused) for t in tolerances]
    assert np.less(errors, tolerances).all()
    assert all(coarse > 2 * fine > 0 for coarse, fine in pairwise(errors))


def test_input_states_sums_and_uncoupled_parts():
    stages = [qrc.WriteState(1), *(qrc.PartialSwap(pair, 0.6) for pair in [(0, 1), (1, 4), (2, 3)])]
    model = qrc.ReservoirModel.from_stages(5, stages, qrc.AncillaMemory(qubits=[2, 4]))
    inputs = model.random_inputs(6, np.random.default_rng(0))
    read = [{"XIIIY": 0.5, "IZIZI": -2.0, "IIIII": 1.0}, "ZIIIIXI"]
    exact = features(qrc.ExactBackend(), model, read, inputs)
    assert features(Tensor(bond=16), model, read, inputs) == pytest.approx(exact, abs=1e-9)


def test_noise_models_and_misreading_are_those_of_the_fused_backend():
    noise = NoiseModel(basis_gates=["cz", "rz", "sx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), "cz")
    noise.add_quantum_error(amplitude_damping_error(0.05), "sx", [1])
    noise.add_readout_error(ReadoutError([[0.9, 0.1], [0.2, 0.8]]), [2])
    model = kicked(4, [(0, 1), (2, 1), (1, 3)])
    fused = features(qrc.FusedBackend(noise_model=noise), model, inputs=INPUTS[:6])
    found = features(Tensor(noise_model=noise), model, inputs=INPUTS[:6])
    assert found == pytest.approx(fused, abs=1e-9)


def test_runs_split_batch_and_continue_at_another_bond():
    model = kicked(8, random_tree(np.random.default_rng(0), 8))
    runner = Tensor(bond=6).compile(model, "neighbours")
    whole, first = runner.run(INPUTS[:12]).features, runner.run(INPUTS[:7])
    assert np.array_equal(runner.run(INPUTS[7:12], first.state).features, whole[7:])
    inputs, lengths = np.r_[INPUTS[:2], INPUTS[7:12]], np.array([2, 5])
    batch = runner.run_each(inputs, lengths, [None, first.state])
    assert batch.features == pytest.approx(np.r_[whole[:2], whole[7:]], abs=1e-9)
    finer = Tensor(bond=12).compile(model, "neighbours").run(INPUTS[7:12], first.state)
    assert finer.features == pytest.approx(whole[7:], abs=0.02)


def test_a_loop_is_within_the_tolerance_or_refused(monkeypatch):
    # Loops of 10 err so little that the estimate is put to the test on a shorter one.
    monkeypatch.setattr("qrc_circuits.backends.tensor.graph.SHORTEST_LOOP", 6)
    ring = kicked(6, edges_of("ring", 6))
    fused = features(qrc.FusedBackend(), ring)
    assert error(features(Tensor(tolerance=0.1), ring), fused) < 0.1
    assert error(features(Tensor(bond=24), ring), fused) > 0.005
    with pytest.raises(ValueError, match="reach around the loops"):
        Tensor(tolerance=0.005).compile(ring, "neighbours")


def test_later_inputs_that_would_miss_the_tolerance_are_refused():
    runner = Tensor(tolerance=0.03).compile(kicked(7, edges_of("chain", 7)), "neighbours")
    runner.run(INPUTS)
    calm = 0.5 + 0.05 * INPUTS
    with pytest.raises(ValueError, match="chosen for other inputs"):
        runner.run(calm)
    model, fresh = runner.model, Tensor(tolerance=0.03).compile(runner.model, "neighbours")
    assert error(fresh.run(calm).features, features(qrc.FusedBackend(), model, inputs=calm)) < 0.03
    assert fresh.formula.bond > runner.formula.bond


def test_wide_shot_noise_has_the_size_and_the_correlations_of_counts():
    # The first three qubits are coupled only to each other, so the dense backend can count them.
    edges, shots, inputs = [(0, 1), (1, 2)], 400, np.full(300, 0.4)
    small = kicked(3, edges, 2.5)
    wide = qrc.ReservoirModel.from_stages(14, small.stages)
    labels, noises = ["IIZ", "IZI", "IZZ", "ZZI"], []
    for kind, model in [(qrc.FusedBackend, small), (Tensor, wide)]:
        read = [label.rjust(model.n_qubits, "I") for label in labels]
        result = kind(shots=shots, seed=0).compile(model, read).run(inputs)
        noises.append((result.features[50:], result.std_errors[50:].mean(axis=0)))
    (counted, counted_errors), (normal, normal_errors) = noises
    assert normal_errors == pytest.approx(counted_errors, rel=0.03)
    assert normal.std(axis=0) == pytest.approx(normal_errors, rel=0.15)
    assert np.abs(np.corrcoef(counted.T) - np.eye(4)).max() > 0.5
    assert np.corrcoef(normal.T) == pytest.approx(np.corrcoef(counted.T), abs=0.25)


WIDE = {"model": kicked(16, edges_of("chain", 16), 0.6, 0.5), "observables": "one-body"}


def test_an_estimator_is_told_of_it_and_learns_on_it():
    inputs, target = INPUTS[:, None], np.roll(INPUTS, 1)
    with pytest.raises(ValueError, match="tensor backend"):
        qrc.ReservoirRegressor(model=kicked(30, edges_of("chain", 30))).fit(inputs, target)
    regressor = qrc.ReservoirRegressor(**WIDE, backend="tensor", tolerance=0.05, washout=10)
    assert regressor.fit(inputs, target).score(inputs, target) > 0.9


def test_a_saved_forecaster_keeps_its_bond_and_its_state(tmp_path, monkeypatch):
    forecaster = qrc.ReservoirForecaster(**WIDE, backend="tensor", random_state=0)
    forecaster.fit(qrc.mackey_glass(200)).save(tmp_path / "saved.npz")
    monkeypatch.setattr(Tensor, "chooser", None)
    loaded = qrc.ReservoirForecaster.load(tmp_path / "saved.npz")
    assert np.asarray(loaded.forecast(4)) == pytest.approx(np.asarray(forecaster.forecast(4)))


def test_the_echo_state_check_sees_damping():
    damped, undamped = (kicked(14, [(0, 1)], 0.6, damping) for damping in (0.5, 0))
    # Without couplings, ⟨X⟩ would fall slowest, by √0.5 in each step: to 1e-6 in 40 steps.
    assert 20 <= echo_state(damped, Tensor(bond=4), tolerance=1e-6).washout <= 60
    assert not echo_state(undamped, Tensor(bond=4), max_steps=80).sufficient


def chain(n, **options):
    return qrc.ising_model(qrc.random_couplings(n, graph="chain", seed=0), **options)


def toffoli():
    circuit = QuantumCircuit(30)
    circuit.ccx(0, 10, 20)
    return qrc.circuit_model(circuit)


def broadcast():
    """One bit steers every qubit of a chain."""
    circuit = QuantumCircuit(30, 1)
    circuit.measure(0, 0)
    for qubit in range(1, 30):
        circuit.rxx(0.4, qubit - 1, qubit)
        with circuit.if_test((0, 1)):
            circuit.rx(0.5, qubit)
    return qrc.circuit_model(circuit)


def six_qubit_channel():
    flip = qrc.Channel([np.eye(64)[::-1]], range(6))
    return qrc.ReservoirModel.from_stages(6, [qrc.Write(0), flip])


@pytest.mark.parametrize(
    ("model", "observables", "options", "message"),
    [
        (lambda: qrc.ising_model(qrc.random_couplings(60)), "z", {}, "form a loop.*heavy-hex"),
        (lambda: kicked(30, [*edges_of("chain", 30), (3, 8)]), "z", {}, r"\[3, 4, 5, 6, 7, 8\]"),
        (toffoli, "z", {}, "one or two qubits"),
        (broadcast, "z", {}, "steer only qubits next to"),
        (six_qubit_channel, "z", {}, "at most 5 qubits"),
        (lambda: chain(30, memory=qrc.ResidualMemory()), "z", {}, "embedded memory"),
        (lambda: chain(30), "all", {}, "Every Pauli"),
        (lambda: chain(120), "two-body", {}, "Use 'neighbours'"),
        (lambda: chain(40), "two-body", {"shots": 100}, "with shots"),
        (lambda: kicked(30, edges_of("star", 30)), "z", {}, "29 neighbours"),
        (lambda: kicked(8, edges_of("chain", 8), 2, 0.01), "z", {"max_bond": 8}, "max_bond=8"),
        (lambda: kicked(30, edges_of("chain", 30)), "z", {"tolerance": 1e-9}, "at (6|8|12) the"),
        (toffoli, "z", {"bond": 0}, "bond must be"),
        (toffoli, "z", {"trotter_steps": 1, "bond": 4, "tolerance": 0.1}, "no effect"),
    ],
)
def test_refusals(model, observables, options, message):
    with pytest.raises(ValueError, match=message):
        Tensor(**options).compile(model(), observables)


def test_heavy_hex_is_a_heron_chip_and_every_part_of_it_is_connected():
    chip = {tuple(sorted(edge)) for edge in FakeKingston().coupling_map}
    assert set(map(tuple, edges_of("heavy-hex", 156))) == chip
    for n in (2, 7, 21, 157, 200):
        coupled = qrc.random_couplings(n, graph="heavy-hex", seed=1) != 0
        assert np.linalg.matrix_power(coupled | np.eye(n, dtype=bool), n).all()
        assert coupled.sum(axis=0).max() == min(3, n - 1)


def test_neighbours_are_the_coupled_pairs_of_the_reservoir():
    model = kicked(3, [(2, 0)]).with_memory(qrc.AncillaMemory())
    pairs = [f"{b}I{a}" for a in "XYZ" for b in "XYZ"]
    assert model.feature_names("neighbours") == qrc.pauli_observables(3, "one-body") + pairs
    assert len(model.feature_names("neighbours+memory")) == 6 * 3 + 4 * 9
    with pytest.raises(ValueError, match="depends on the couplings"):
        qrc.pauli_observables(3, "neighbours")


def propagated(model, letters, inputs, cutoff):
    """⟨P⟩ after the inputs of a ``kicked`` model, by moving P backwards through every gate.

    A Pauli is two sets of bits, x and z, and stands for i^|x & z| X^x Z^z.
    """
    gates, channel = model.stages
    x, z = (sum(1 << q for q, p in letters.items() if p in own) for own in ("XY", "YZ"))
    terms, kept = {(x, z): 1.0}, 1 - channel.strength
    for value in inputs[::-1]:
        for bit in (1 << qubit for qubit in range(model.n_qubits)):
            for (x, z), c in [item for item in terms.items() if (item[0][0] | item[0][1]) & bit]:
                terms[x, z] = c * (kept**0.5 if x & bit else kept)
                if not x & bit:
                    terms[x, z ^ bit] = terms.get((x, z ^ bit), 0) + c * (1 - kept)
        for gate in gates.instructions[::-1]:
            angle = gate.angle(np.array([[value]]))[0] if gate.angle else gate.parameters[0]
            bits, turned = sum(1 << qubit for qubit in gate.qubits), defaultdict(float)
            gx, gz = (0, bits) if gate.name == "rz" else (bits, 0)
            moving = [(x, z) for x, z in terms if (x & gz ^ z & gx).bit_count() % 2]
            for x, z in moving:  # P → cos θ · P + i sin θ · G P
                c, nx, nz = terms.pop((x, z)), x ^ gx, z ^ gz
                power = 1 + (x & z).bit_count() + 2 * (gz & x).bit_count() - (nx & nz).bit_count()
                turned[x, z] += c * np.cos(angle)
                turned[nx, nz] += c * np.sin(angle) * (1 - power % 4)
            terms |= {pauli: c for pauli, c in turned.items() if abs(c) > cutoff}
    return sum(c for (x, _), c in terms.items() if not x)


def test_a_whole_chip_agrees_with_backward_pauli_propagation():
    model, inputs = kicked(156, edges_of("heavy-hex", 156), 0.8, 0.5), INPUTS[:5]
    spots = [{65: "Z"}, {77: "Y"}, {85: "Y", 86: "Z"}, {0: "X", 1: "X"}, {63: "Z", 65: "Y"}]
    labels = [pauli_label(156, letters) for letters in spots]
    expected = [propagated(model, letters, inputs, 1e-4) for letters in spots]
    assert features(Tensor(bond=8), model, labels, inputs)[-1] == pytest.approx(expected, abs=5e-4)
    uncorrelated = features(Tensor(bond=1), model, labels, inputs)[-1]
    assert uncorrelated != pytest.approx(expected, abs=5e-3)
