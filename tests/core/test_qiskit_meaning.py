"""A circuit means what it means in Qiskit, however it arrives."""

from pathlib import Path

import numpy as np
import pytest
from core_cases import COUPLINGS, features
from qiskit import QuantumCircuit, qasm3, qpy, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit import library as gates
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, SparsePauliOp, random_unitary
from qiskit.transpiler import CouplingMap

import qrc_circuits as qrc

FILES = Path(__file__).parent / "files"
from_stages = qrc.ReservoirModel.from_stages
EXACT = qrc.ExactBackend()


def in_qiskit(circuit, names, inputs, labels):
    """The features after each step, from quantum_info alone."""
    state, rows = DensityMatrix.from_int(0, 2**circuit.num_qubits), []
    for row in inputs:
        for item in circuit.assign_parameters(dict(zip(names, row, strict=True))).data:
            measured = Kraus([np.diag([1, 0]), np.diag([0, 1])])
            qubits = [circuit.find_bit(qubit).index for qubit in item.qubits]
            if qubits:
                state = state.evolve(measured if item.name == "measure" else item.operation, qubits)
        rows.append([state.expectation_value(Pauli(label)).real for label in labels])
    return np.array(rows)


def through_file(circuit, path):
    if path.suffix == ".qasm":
        path.write_text(qasm3.dumps(circuit))
    else:
        with path.open("wb") as stream:
            qpy.dump(circuit, stream)
    return qrc.load_model(path)


def from_text(text, folder):
    (folder / "step.qasm").write_text(f'OPENQASM 3.0;\ninclude "stdgates.inc";\n{text}')
    return qrc.load_model(folder / "step.qasm")


def random_circuit(rng):
    """Four qubits, and the names of its parameters in the order of the channels."""
    vector = ParameterVector("v", 2)
    parameters = [Parameter("gain"), *vector, Parameter("x2"), Parameter("x10")]
    circuit = QuantumCircuit(4, 1)
    circuit.reset(0)
    for k, parameter in enumerate(parameters):
        circuit.ry((1 + k) * parameter, k % 4)
    for _ in range(8):
        a, b = (parameters[k] for k in rng.permutation(5)[:2])
        inner = QuantumCircuit(2, name="load")
        inner.ry(a * b, 0)
        inner.crx(b - 0.3, 0, 1)
        menu = [
            gates.UGate(a**2, (3 * b).sin(), rng.normal()),
            gates.RGate(a * b, 0.7),
            gates.CRYGate(2 * a / (1 + b**2), ctrl_state=0),
            gates.XXPlusYYGate(a, b + 0.2),
            gates.RZXGate((a**0.5).arcsin()),
            gates.UnitaryGate(random_unitary(4, seed=rng)),
            gates.PauliEvolutionGate(SparsePauliOp(["XX", "YY"], [1, 0.4]), a),
            gates.PauliGate("XY"),
            gates.MCPhaseGate(b, 2),
            gates.GlobalPhaseGate(a),
            gates.SwapGate(),
            gates.ECRGate(),
            gates.Measure(),
            inner.to_gate(),
        ]
        gate = menu[rng.integers(len(menu))]
        circuit.append(gate, rng.permutation(4)[: gate.num_qubits].tolist(), [0] * gate.num_clbits)
    return circuit, tuple(parameter.name for parameter in parameters)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_circuit_means_the_same_by_every_route(seed, tmp_path):
    rng = np.random.default_rng(seed)
    circuit, names = random_circuit(rng)
    chip = GenericBackendV2(9, coupling_map=CouplingMap.from_line(9), seed=0)
    start = rng.integers(5)
    routed = transpile(
        circuit,
        chip,
        initial_layout=(start + rng.permutation(4 + seed % 2)[:4]).tolist(),
        optimization_level=seed % 3,
        seed_transpiler=seed,
    )
    models = {
        "python": qrc.circuit_model(circuit),
        "qpy": through_file(circuit, tmp_path / "step.qpy"),
        "qasm": through_file(circuit, tmp_path / "step.qasm"),
        "transpiled": qrc.circuit_model(routed),
        "transpiled qpy": through_file(routed, tmp_path / "routed.qpy"),
    }
    inputs, labels = rng.random((3, 5)), qrc.pauli_observables(4)
    expected = in_qiskit(circuit, names, inputs, labels)
    for route, model in models.items():
        assert model.input_names == names
        assert model.n_qubits <= 4 + seed % 2  # Routing may pass through a spare qubit.
        padded = [label.rjust(model.n_qubits, "I") for label in labels]
        found = features(EXACT, model, inputs, padded)
        np.testing.assert_allclose(found, expected, atol=1e-7, err_msg=route)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gate-arguments.qasm", [0.318617, -0.274987, 0.127733]),
        ("transpiled.qpy", [0.008386, -0.055132, 0.427147]),
        ("channel-order.qasm", [0.808307, 0.619074, 0.464521]),
        ("channel-order.qpy", [0.808307, 0.619074, 0.464521]),
        ("exported-name.qasm", [-0.038155, -0.496188, -0.212928]),
        ("product-in-gate.qasm", [-0.986091, 0.920505, 0]),
    ],
)
def test_files_that_were_misread(name, expected):
    model = qrc.load_model(FILES / name)
    rest, inputs = "I" * (model.n_qubits - 1), np.array([[0.2, 0.5], [0.9, 0.9], [0.5, 0.2]])
    found = features(
        EXACT, model, inputs[:, : model.n_inputs], [rest + "Z", "Z" + rest, rest + "X"]
    )
    np.testing.assert_allclose(found[-1], expected, atol=1e-6)


def test_a_circuit_without_an_input_has_no_channel_names():
    assert qrc.load_model(FILES / "no-input.qasm").input_names == ()


def test_openqasm_2_is_refused_with_a_way_to_add_an_input():
    with pytest.raises(ValueError, match=r"OpenQASM 2, which has no inputs.* Parameter"):
        qrc.load_model(FILES / "openqasm2.qasm")


def test_modifiers_and_broadcasts_mean_what_qiskits_importer_says(tmp_path):
    text = """input float a; qubit[2] q; qubit r; bit[2] c;
        gate g(k) m, n { ry(k / 2) m; gphase(k); id n; cx m, n; U(0.3, k, -pi / 3) n; }
        h q; rx(a + 3 / 2) r; g(a) q, r; ctrl @ g(0.7) r, q[1], q[0]; inv @ g(2 * a) q[0], r;
        negctrl(2) @ rx(a) q[0], r, q[1]; pow(0.5) @ g(0.2) q[0], q[1]; ctrl @ gphase(a) r;
        let pair = q[0:1]; barrier pair; delay[3us] r; c[1] = measure q[0]; sx pair;"""
    model, labels = from_text(text, tmp_path), qrc.pauli_observables(3)
    circuit = qasm3.loads((tmp_path / "step.qasm").read_text().replace("ctrl @ gphase", "p"))
    expected = in_qiskit(circuit, ["a"], [[0.4], [0.9]], labels)
    np.testing.assert_allclose(features(EXACT, model, [0.4, 0.9]), expected, atol=1e-10)


def test_an_annotated_gate_may_take_an_input():
    inner, circuit = QuantumCircuit(2, global_phase=0.8), QuantumCircuit(3)
    inner.ry(2 * Parameter("a"), 0)
    inner.cx(0, 1)
    circuit.rx(1.1, [1, 2])
    circuit.append(inner.to_gate().control(1, annotated=True).inverse(annotated=True), [2, 0, 1])
    found = features(EXACT, qrc.circuit_model(circuit), [0.4, 0.9])
    expected = in_qiskit(circuit, ["a"], [[0.4], [0.9]], qrc.pauli_observables(3))
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_chips_idle_qubits_are_dropped_from_openqasm(tmp_path):
    text = "input float a; ry(a) $140; cx $140, $17; barrier $3, $17; delay[16dt] $155; x $17;"
    found = features(EXACT, from_text(text, tmp_path), [0.4], ["ZI", "IZ"])
    np.testing.assert_allclose(found, [[np.cos(0.4), -np.cos(0.4)]])


NESTED = "".join(f"gate g{k + 1} a {{ g{k} a; g{k} a; }}" for k in range(24))

DOUBLING = "".join(f"gate g{k + 1}(v) a {{ g{k}(v * sin(v)) a; }}" for k in range(24))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qubit[10000000] q;", "number of qubits must be .* to 200"),
        ("qubit q; bit[10000 * 10000] c;", "number of bits must be"),
        ("x $10000000;", "number of a chip's qubit must be"),
        ("gate g0 a { x a; }" + NESTED + "qubit q; g24 q;", "unfold to more than 1,000,000"),
        ("gate g0(v) a { rx(v) a; }" + DOUBLING + "input float v; qubit q; g24(v) q;", "an angle"),
        ("qubit[2] q; ctrl(10000000) @ x q[0], q[1];", "number of controls"),
        ("qubit q; rx(y0) q;", "'y0' is not a real function"),
        ("qubit q; rx(0.1, 0.2) q;", r"rx takes 1 argument\(s\), and line 3 gives 2"),
        ("pow(0.5) @ ctrl(14) @ x " + ", ".join(f"${k}" for k in range(15)) + ";", "under pow"),
        ("qubit q; flip q;", "'flip' is not defined"),
        ("qubit q; rx(0.3", "is damaged, or is not a model"),
    ],
)
def test_openqasm_past_a_limit_is_refused_before_it_is_built(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_text(text, tmp_path)


def turn(name, qubit=0, gain=1.0):
    circuit = QuantumCircuit(2)
    circuit.ry(gain * Parameter(name), qubit)
    circuit.cx(qubit, 1 - qubit)
    return circuit


@pytest.mark.parametrize("backend", [EXACT, qrc.FusedBackend(), qrc.DensityMatrixBackend()])
@pytest.mark.parametrize("inputs", [None, ["x10", Parameter("x2")]])
def test_splitting_a_circuit_changes_nothing(backend, inputs, tmp_path):
    first, second = turn("x10"), turn("x2", 1, 2.5)
    stages = [qrc.Gates(first), qrc.Read(), qrc.Gates(second), qrc.Gates(turn("x10")), qrc.Read()]
    qrc.save_model(from_stages(2, stages, inputs=inputs), tmp_path / "split.json")
    model, names = qrc.load_model(tmp_path / "split.json"), ("x2", "x10")[:: -1 if inputs else 1]
    assert model.input_names == model.with_memory(qrc.ResidualMemory()).input_names == names
    rows, labels = np.random.default_rng(0).random((3, 2)), qrc.pauli_observables(2)
    expected = in_qiskit(first.compose(second).compose(first), names, rows, labels)
    np.testing.assert_allclose(features(backend, model, rows)[:, 15:], expected, atol=1e-12)


def test_inputs_may_name_a_channel_that_is_read_by_number():
    stages = [qrc.Write(0), qrc.Read(), qrc.Gates(turn("angle", 1)), qrc.Read()]
    model = from_stages(2, stages, inputs=["level", "angle"])
    assert qrc.ReservoirModel.from_dict(model.to_dict()).input_names == ("level", "angle")
    found = features(EXACT, model, [[0.2, 0.9]], ["IZ", "ZI"])
    np.testing.assert_allclose(found[0, [0, 3]], [1 - 2 * 0.2, np.cos(0.9)])
    assert from_stages(2, stages).input_names == ("angle",)
    assert qrc.ising_model([[0]], input_weights=[[1], [2]]).input_names == ("s[0]", "s[1]")


def test_a_memorys_parameters_are_channels_of_the_model():
    class Driven(qrc.Memory):
        def after(self, n):
            return [qrc.Gates(turn("b", 1))]

    model = qrc.circuit_model(turn("a"), Driven())
    rows, labels = [[0.3, 1.1], [0.8, 0.2]], qrc.pauli_observables(2)
    expected = in_qiskit(turn("a").compose(turn("b", 1)), ["a", "b"], rows, labels)
    for copy in (model, qrc.ReservoirModel.from_dict(model.to_dict())):
        np.testing.assert_allclose(features(EXACT, copy, rows), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["b"], r"reads the parameters \['a'\]"),
        (["a", "typo"], "'typo', which no stage reads"),
        (["a", "a"], "different parameters or names"),
        ("a", "a list of"),
    ],
)
def test_bad_names_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        qrc.circuit_model(turn("a"), inputs=inputs)


def test_the_step_circuit_is_the_one_that_the_simulators_run():
    model = qrc.ising_model(COUPLINGS, dt=3.0)
    inputs, circuit = np.random.default_rng(1).random(200), qrc.step_circuit(model)
    labels = qrc.pauli_observables(3)
    found = features(EXACT, qrc.circuit_model(circuit), inputs, ["I" + p for p in labels])
    np.testing.assert_allclose(found, features(qrc.FusedBackend(), model, inputs), atol=1e-10)
    exact = features(EXACT, model, inputs)[100:]
    assert np.mean((found[100:] - exact) ** 2) < 0.01**2 * exact.var(axis=0).mean()


def test_the_slices_of_a_model_too_large_to_simulate_must_be_given():
    model = qrc.ising_model(qrc.random_couplings(30, graph="chain", seed=0))
    with pytest.raises(MemoryError, match="give trotter_steps"):
        qrc.step_circuit(model)
    assert qrc.step_circuit(model, 1).num_qubits == 31


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_step_circuit_keeps_its_reads(is_routed):
    evolve = qrc.Evolve({"XXI": 0.7, "XIX": -0.4, "IXX": 0.9, "IZI": 0.5, "IIY": 0.3}, dt=0.6)
    model = from_stages(3, [qrc.Write(0), evolve, qrc.Read(), evolve, qrc.Read(), qrc.Measure(1)])
    circuit, inputs = qrc.step_circuit(model, 1), [0.2, 0.9, 0.5]
    if is_routed:
        line = CouplingMap.from_line(3)
        circuit = transpile(circuit, coupling_map=line, initial_layout=[2, 0, 1], seed_transpiler=0)
    expected = features(qrc.FusedBackend(1), model, inputs)
    np.testing.assert_allclose(
        features(EXACT, qrc.circuit_model(circuit), inputs), expected, atol=1e-9
    )
