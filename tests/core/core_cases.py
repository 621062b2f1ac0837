"""Models that several test files use. Couplings are uneven, so that qubit order shows."""

import numpy as np

import qrc_circuits as qrc

COUPLINGS = np.array([[0, 0.7, -0.4], [0.7, 0, 0.2], [-0.4, 0.2, 0]])
MEMORIES = {
    "markovian": None,
    "residual": qrc.ResidualMemory(0.3, 3),
    "depolarizing": qrc.AncillaMemory(np.pi / 4, 0.5, "depolarizing"),
    "damping": qrc.AncillaMemory(-0.6, 0.4, "damping"),
    "depolarized fully": qrc.AncillaMemory(0.5, 1.0, "depolarizing"),
    "damped fully": qrc.AncillaMemory(0.5, 1.0, "damping"),
}


def random_model(rng, n_qubits, memory, n_inputs=1):
    """A model of arbitrary Pauli strings, which need not commute."""

    def operator(n_terms):
        return {"".join(rng.choice(list("IXYZ"), n_qubits)): rng.normal() for _ in range(n_terms)}

    drives = [operator(2) for _ in range(n_inputs)]
    return qrc.ReservoirModel(operator(6), drives, rng.uniform(0.2, 1), rng.uniform(0, 1), memory)


def features(backend, model, inputs, observables="two-body", state=None):
    return backend.compile(model, observables).run(inputs, state).features
