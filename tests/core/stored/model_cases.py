"""The models in this folder, as 0.2.0 built and saved them. Running this file wrote the others."""

import json
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import CRXGate, PauliEvolutionGate, XGate
from qiskit.quantum_info import Kraus, SparsePauliOp

import qrc_circuits as qrc

from_stages = qrc.ReservoirModel.from_stages
COUPLINGS = [[0, 0.7], [0.7, 0]]
EVOLVE = qrc.Evolve({"XX": 0.7, "IZ": 1.0}, [{"IX": 0.4}], 0.8, [{"ZI": 0.3}], damping_rate=0.2)


def turns(*names):
    circuit = QuantumCircuit(2)
    for k, name in enumerate(names):
        circuit.ry((1 + k) * Parameter(name), k % 2)
        circuit.cx(k % 2, 1 - k % 2)
    circuit.rx(0.4, 1)
    return circuit


def of_everything():
    circuit, (a, b) = QuantumCircuit(3, 3), (Parameter("a"), Parameter("b"))
    circuit.reset(0)
    circuit.u(2 * b + a, 0.3, (a * b).sin(), 0)
    circuit.cry(1.1 + b, 0, 2)
    circuit.append(XGate(label="echo"), [1])
    circuit.append(PauliEvolutionGate(SparsePauliOp(["XX", "YY"]), a), [2, 1])
    circuit.unitary([[0.6, 0.8], [-0.8, 0.6]], [1])
    circuit.append(Kraus([np.diag([1, 0.6]), [[0, 0.8], [0, 0]]]), [2])
    circuit.delay(80, 1)
    circuit.barrier()
    circuit.measure([2, 0], [2, 2])
    circuit.rxx(0.5, 0, 1)
    return circuit


def of_a_vector():
    circuit = QuantumCircuit(1)
    for k, angle in enumerate(ParameterVector("x", 12)):
        (circuit.rx, circuit.ry)[k % 2](angle, 0)
    return circuit


class DrivenMemory(qrc.Memory):
    def count_qubits(self, n):
        return 1

    def after(self, n):
        return [qrc.Gates(turns("s"), [0, n]), qrc.Channel("damping", n, strength=0.3)]


UNCHANGED = {
    "ising": lambda: qrc.ising_model(COUPLINGS, [0.4, 0.9]),
    "residual": lambda: qrc.ising_model(COUPLINGS, memory=qrc.ResidualMemory(0.4, 2)),
    "embedded": lambda: qrc.ising_model(COUPLINGS, memory=qrc.AncillaMemory(0.6, 0.3, "damping")),
    "interaction": lambda: qrc.ising_model(
        COUPLINGS, memory=qrc.AncillaMemory(interaction=CRXGate(0.9), qubits=[1])
    ),
    "own-memory": lambda: qrc.ising_model(COUPLINGS, memory=DrivenMemory()),
    "circuit": lambda: qrc.circuit_model(of_everything()),
    "vector": lambda: qrc.circuit_model(of_a_vector()),
    "stages": lambda: from_stages(
        2,
        [
            *(qrc.Write(0, channel=1), qrc.Gates(turns("s")), qrc.Read(), EVOLVE),
            *(qrc.Gates(turns("s"), [1, 0]), qrc.Read(), qrc.Measure(1, "X", 0.6)),
        ],
    ),
}
"""The same lines still build these models."""

ONLY_AS_FILES = {
    "split": lambda: from_stages(
        2, [qrc.Gates(turns("b")), qrc.Read(), qrc.Gates(turns("c", "a")), qrc.Measure(0)]
    ),
    "x2-x10": lambda: qrc.circuit_model(turns("x2", "x10", "x1")),
    "unused-angle": lambda: qrc.ising_model(
        COUPLINGS, memory=qrc.AncillaMemory(0.3, interaction=CRXGate(0.9))
    ),
}
"""These lines now mean something else, and their files must not."""

if __name__ == "__main__":
    folder, expected = Path(__file__).parent, {}
    for name, build in (UNCHANGED | ONLY_AS_FILES).items():
        qrc.save_model(model := build(), folder / f"{name}.json")
        inputs = np.random.default_rng(0).random((4, model.n_inputs))
        features = qrc.ExactBackend().compile(model, "one-body").run(inputs).features
        expected[name] = {
            "fingerprint": model.fingerprint,
            "inputs": inputs.tolist(),
            "features": features.tolist(),
        }
    (folder / "expected.json").write_text(json.dumps(expected))
