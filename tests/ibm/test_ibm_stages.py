"""Every stage on Runtime and on the twin, and devices with other gates than IBM's."""

from itertools import permutations

import numpy as np
import pytest
from ibm_standin import NAME
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import BackendV2, Options, QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, SparsePauliOp, random_quantum_channel
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error, pauli_error
from test_ibm_twin import KNOWN, gate_by_gate, twin_of

import qrc_circuits as qrc
from qrc_circuits.physics.instructions import standard_gates
from qrc_circuits.physics.memory import Memory
from qrc_circuits.physics.stages import Mix, PartialSwap

INPUTS = np.array([0.9, 0.1, 0.6])


class SharedQubit(Memory):
    """A memory that the library does not know, with paths and a qubit of its own."""

    def count_qubits(self, n):
        return 1

    def before(self, n):
        return [Mix(0.4, 2)]

    def after(self, n):
        return [PartialSwap([0, n], 0.8), qrc.Channel("depolarizing", n, strength=0.3)]


def random_label(rng, n):
    letters = rng.choice(list("IXYZ"), n)
    letters[rng.integers(n)] = rng.choice(list("XYZ"))
    return "".join(letters)


def random_gates(rng, n):
    x, circuit = Parameter("x"), QuantumCircuit(n, 1)
    first, *others = rng.permutation(n).tolist()
    circuit.ry(3 * x**2 + x.sin(), first)
    for other in others[:2]:
        circuit.crx(2 * x + 0.4, first, other)
    if n > 2:
        circuit.ccx(*others[:2], first)
    circuit.measure(first, 0)
    circuit.u(x.exp(), 0.3, -x, first)
    circuit.reset(others[2:])
    return qrc.Gates(circuit)


def random_stage(rng, n, kind):
    qubit = int(rng.integers(n))
    if kind == "evolve":
        drift = {random_label(rng, n): rng.uniform(0.3, 1) for _ in range(3)}
        jump = SparsePauliOp.from_sparse_list(
            [
                (p, [qubit], c)
                for p, c in zip("XYZ", rng.normal(size=3) * [0.4, 0.4j, 0.3], strict=True)
            ],
            n,
        )
        return qrc.Evolve(drift, [{random_label(rng, n): 1.5}], 0.7, [jump])
    if kind == "gates":
        return random_gates(rng, n)
    if kind == "channel":
        return qrc.Channel(random_quantum_channel(2, rank=2, seed=rng), [qubit])
    if kind == "write":
        return qrc.Write([qubit])
    strength = 1.0 if kind == "projective" else rng.uniform(0.3, 0.9)
    return qrc.Measure([qubit], str(rng.choice(list("XYZ"))), strength, reset=rng.random() < 0.3)


def random_case(seed, n, memory=None):
    """A model with every kind of stage in a random order, and observables that include a sum."""
    rng = np.random.default_rng(seed)
    kinds = ["evolve", "gates", "channel", "write", "projective", "weak"]
    stages = [random_stage(rng, n, kind) for kind in rng.permutation(kinds)]
    for _ in range(rng.integers(3)):
        stages.insert(rng.integers(len(stages) + 1), qrc.Read())
    model = qrc.ReservoirModel.from_stages(n, stages, memory)
    labels = [random_label(rng, model.n_state_qubits) for _ in range(2)]
    sum_ = SparsePauliOp([*labels, "I" * len(labels[0])], [0.7, -1.2, 0.5])
    return model, [labels[0], "I" * (n - 1) + "Z", sum_]


def assert_agrees(result, reference):
    scores = (result.features - reference.features) / result.std_errors
    assert np.abs(scores).max() < 4.5
    assert np.sqrt(np.mean(scores**2)) < 1.7
    assert np.abs(reference.features / result.std_errors).max() > 10


@pytest.mark.parametrize(
    ("seed", "n", "memory", "options"),
    [
        (0, 1, None, {}),
        (1, 2, qrc.AncillaMemory(0.7, 0.4, "dephasing", qubits=[1]), {}),
        (2, 3, None, {}),
        (3, 4, None, {}),
        (4, 1, SharedQubit(), {"depolarizing": "paulis", "draws": 24}),
    ],
)
def test_random_stages_on_a_noiseless_simulator_agree_with_fused(seed, n, memory, options):
    model, observables = random_case(seed, n, memory)
    backend = qrc.RuntimeBackend(AerSimulator(), 8192, 3, seed=seed, **options)
    result = backend.compile(model, observables).run(INPUTS)
    assert_agrees(result, qrc.FusedBackend(1).compile(model, observables).run(INPUTS))


def test_input_states_reach_a_device():
    evolve = qrc.Evolve({"XX": 0.9, "YY": 0.4, "IZ": 0.5}, dt=1.0)
    model = qrc.ReservoirModel.from_stages(2, [qrc.Read(), qrc.WriteState([1]), evolve, qrc.Read()])
    states = [[[0.7, 0.2 - 0.3j], [0.2 + 0.3j, 0.3]], [[0.5, -0.5], [-0.5, 0.5]], np.diag([0, 1])]
    labels = ["XY", "IY", "ZI"]
    runner = qrc.RuntimeBackend(AerSimulator(), 8192, 3, seed=0).compile(model, labels)
    assert_agrees(runner.run(states), qrc.FusedBackend(1).compile(model, labels).run(states))


@pytest.mark.parametrize(("seed", "n"), [(5, 1), (6, 2), (7, 3)])
def test_the_twin_of_random_stages_equals_aers_noise_on_the_submitted_circuits(seed, n):
    model, _ = random_case(seed, n, qrc.AncillaMemory(0.7, 0.4, "damping") if n == 1 else None)
    labels = ["XYZ"[: model.n_state_qubits], "ZXY"[: model.n_state_qubits]]
    runner = qrc.RuntimeBackend("fake_guadalupe", window=3).compile(model, labels)
    twin = qrc.FusedBackend(1, device="fake_guadalupe", **KNOWN.options)
    features = twin.compile(model, labels).run(INPUTS).features[-1]
    assert features == pytest.approx(gate_by_gate(runner), abs=1e-6)


def virtual_nodes():
    couplings = {"IXX": 0.8, "XXI": -0.6, "XIX": 0.7, "IIZ": 0.5, "IZI": 0.9, "ZII": 0.2}
    evolve = qrc.Evolve(couplings, dt=0.8)
    return qrc.ReservoirModel.from_stages(3, [qrc.Write([0]), *[evolve, qrc.Read()] * 3])


def test_virtual_nodes_run_side_by_side_and_are_read_where_routing_left_them(service):
    model = virtual_nodes()
    runner = qrc.RuntimeBackend(NAME, 4096, 3, allow_weak_signal=True).compile(model, "z")
    assert runner.program.turns == [[0, 1, 2]]
    assert any(patch.positions != [0, 1, 2] for patch in runner.program.patches)
    assert_agrees(runner.run(INPUTS), qrc.FusedBackend(1).compile(model, "z").run(INPUTS))
    labelled = qrc.RuntimeBackend("fake_guadalupe", window=3).compile(model, ["ZXY"])
    twin = twin_of(labelled)
    assert twin.run(INPUTS).features[-1] == pytest.approx(gate_by_gate(labelled), abs=1e-6)


def test_measurements_and_any_angle_go_through_ibms_client_and_a_run_folder(service):
    model, observables = random_case(8, 2)
    backend = qrc.RuntimeBackend(NAME, 4096, 3, allow_weak_signal=True)
    result = backend.compile(model, observables).run(INPUTS)
    assert_agrees(result, qrc.FusedBackend(1).compile(model, observables).run(INPUTS))
    runner = backend.compile(model, observables)
    assert np.array_equal(runner.run(INPUTS).features, result.features)
    assert service.requests == 1
    circuit = runner.program.circuit(0, 2)
    angles = {str(op.params[0]) for op in circuit if op.is_parameterized()}
    assert not any(name in angle for angle in angles for name in ("sin", "exp", "**"))


def test_the_exported_circuits_give_the_features():
    model = qrc.ising_model([[0]], 0.9, 1.0, 0.4)
    runner = qrc.RuntimeBackend(AerSimulator(), window=3).compile(model, ["X", "Y"])
    expected = qrc.FusedBackend(1).compile(model, ["X", "Y"]).run(INPUTS).features
    circuits = runner.circuits(INPUTS)
    assert [circuit.metadata["point"] for circuit in circuits] == [0, 0, 1, 1, 2, 2]
    for circuit in circuits:
        (register,) = circuit.metadata["registers"].values()
        zero, one = DensityMatrix(circuit.remove_final_measurements(False)).probabilities([0])
        column = "XY".index(register["basis"])
        assert zero - one == pytest.approx(expected[circuit.metadata["point"], column])


def test_stages_that_cannot_run_are_named_at_compile(service):
    turn = qrc.Evolve({"X": 0.5}, [{"X": 1.0}])
    writing = qrc.ReservoirModel.from_stages(1, [turn, qrc.Write([0])])
    with pytest.raises(ValueError, match=r"no reset instruction, and stage 1 \(Write\).*Choose"):
        qrc.RuntimeBackend("fake_miami").compile(writing)
    measuring = qrc.ReservoirModel.from_stages(1, [turn, qrc.Measure([0], strength=0.5)])
    with pytest.raises(ValueError, match=r"stage 1 \(Measure\). Leave twirling off"):
        qrc.RuntimeBackend(NAME, twirling="measure").compile(measuring)
    with pytest.raises(ValueError, match=r"Write: the input 1\.5"):
        qrc.RuntimeBackend(NAME).compile(writing).run([0.5, 1.5])
    assert not service.requests


def test_a_simulators_noise_acts_as_it_does_on_the_fused_backend():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), ["rxx", "ryy"])
    noise.add_all_qubit_quantum_error(pauli_error([("X", 0.1), ("I", 0.9)]), "measure")
    stages = [qrc.Evolve({"X": 0.1}, [{"X": 0.5}], damping_rate=0.5), qrc.Measure([0])]
    model = qrc.ReservoirModel.from_stages(1, stages)
    backend = qrc.RuntimeBackend(AerSimulator(noise_model=noise), 4096, 8, seed=0)
    # Two scores alone would break the bound on their RMS 1 time in 18.
    inputs = np.linspace(0, 1, 8)
    reference = qrc.FusedBackend(1, noise_model=noise).compile(model, "z").run(inputs)
    assert_agrees(backend.compile(model, "z").run(inputs), reference)


class Chip(BackendV2):
    """Five qubits with any gates. ``pairs=None`` gives every instruction to all qubits at once."""

    max_circuits = run = None
    target = property(lambda self: self._target)
    _default_options = classmethod(lambda cls: Options())

    def __init__(self, gates, pairs, lifetimes=None, dt=None, timed=True):
        super().__init__(name="chip")
        listed = lifetimes and [QubitProperties(*lifetimes) for _ in range(5)]
        self._target = Target(num_qubits=5, dt=dt, qubit_properties=listed)
        for name in (*gates, "reset", "measure"):
            gate = standard_gates()[name]
            places = [(q,) for q in range(5)] if gate.num_qubits == 1 else pairs
            entries = {
                place: InstructionProperties(
                    1e-7 * gate.num_qubits if timed else None,
                    None if name == "reset" else 0.0005 * gate.num_qubits * (1 + (place or [0])[0]),
                )
                for place in ([None] if pairs is None else places)
            }
            self._target.add_instruction(gate, entries)


STAR = [(2, q) for q in (0, 1, 3, 4)]


@pytest.mark.parametrize(
    "make_device",
    [
        lambda: Chip(["r", "cz"], STAR, (4e-5, 2e-5)),
        lambda: Chip(["rx", "rz", "rzz"], list(permutations(range(5), 2)), (4e-5, None), 1e-9),
        lambda: Chip(["rx", "ry", "rxx"], None, timed=False),
        lambda: GenericBackendV2(5, ["u", "cx"], coupling_map=STAR, seed=1),
    ],
)
def test_a_device_with_other_gates_agrees_with_its_twin_and_stays_near_the_model(make_device):
    device, labels = make_device(), ["XY", "ZI"]
    stages = [
        qrc.Write([0]),
        qrc.Evolve({"XX": 0.8, "ZI": 0.6}, [{"YI": 1.0}], 1.0, damping_rate=0.3),
    ]
    model = qrc.ReservoirModel.from_stages(2, stages)
    backend = qrc.RuntimeBackend(device, 2**16, 2, seed=0, gate_by_gate=True)
    runner = backend.compile(model, labels)
    twin = qrc.FusedBackend(1, device=device).compile(model, labels).run(INPUTS[:2])
    assert_agrees(runner.run(INPUTS[:2]), twin)
    noiseless = qrc.FusedBackend(1).compile(model, labels).run(INPUTS[:2])
    tuned = (
        qrc.FusedBackend(1, device=device, miscalibration=0).compile(model, labels).run(INPUTS[:2])
    )
    assert 0.005 < np.abs(tuned.features - noiseless.features).max() < 0.25
    for circuit in runner.circuits(INPUTS[:2]):
        assert set(circuit.count_ops()) <= {"barrier", *device.target}


def test_a_device_without_a_calibration_runs_without_noise():
    model, labels = qrc.ising_model([[0, 0.8], [0, 0]], 0.6, 1.0, 0.3), ["XY", "ZI"]
    device = GenericBackendV2(5, ["r", "cz"], coupling_map=STAR, noise_info=False)
    result = qrc.RuntimeBackend(device, 8192, 2, seed=0).compile(model, labels).run(INPUTS[:2])
    assert_agrees(result, qrc.FusedBackend(1).compile(model, labels).run(INPUTS[:2]))


def test_mitigation_uses_the_readout_errors_of_where_each_read_finds_the_qubits():
    device, model = Chip(["rz", "sx", "x", "cz"], STAR, timed=False), virtual_nodes()
    for name, entries in device.target.items():
        for place in entries:
            error = 0.05 * place[0] if name == "measure" else 0.0
            device.target.update_instruction_properties(
                name, place, InstructionProperties(0, error)
            )
    backend = qrc.RuntimeBackend(device, 8192, 3, seed=1, mitigate_readout=True, reset_error=0)
    result = backend.compile(model, "z").run(INPUTS)
    assert_agrees(result, qrc.FusedBackend(1).compile(model, "z").run(INPUTS))
