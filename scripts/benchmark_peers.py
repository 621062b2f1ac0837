"""The simulators that ``benchmark.py`` times.

Each takes a model and labels, and returns variants of itself by name. A variant is a function that
does the set-up and returns another, which turns inputs into features from the state |0…0⟩.
"""

from functools import partial, reduce
from itertools import product

import numpy as np
from qiskit.quantum_info import Pauli, SparsePauliOp
from scipy.linalg import expm

import qrc_circuits as qrc
from qrc_circuits.physics.channels import NAMED_CHANNELS, partial_swap_matrix
from qrc_circuits.physics.pauli_basis import (
    ground_state,
    pauli_index,
    to_density_matrix,
    to_pauli_vector,
    transfer_matrix,
)

LOWER = np.array([[0.0, 1.0], [0.0, 0.0]])


def ours(backend, model, labels):
    def prepare():
        runner = backend.compile(model, labels)
        return lambda inputs: runner.run(inputs).features

    return {"": prepare}


def operators(model, width):
    """Drift, drive and jump operators as dense matrices on ``width`` qubits."""
    pad = np.eye(2 ** (width - model.n_qubits))
    drift, drive = (
        np.kron(pad, SparsePauliOp.from_list(terms).to_matrix())
        for terms in (model.drift, *model.drives)
    )
    jumps = [
        np.sqrt(model.damping_rate)
        * reduce(np.kron, [np.eye(2 ** (width - q - 1)), LOWER, np.eye(2**q)])
        for q in range(model.n_qubits)
    ]
    return drift, drive, jumps


def pair_channel(model):
    """The memory step on a Pauli vector, as one 16 × 16 product per pair."""
    n, memory = model.n_qubits, model.memory
    if memory is None:
        return lambda vector: vector
    swap = partial_swap_matrix(memory.swap_angle)
    kraus = NAMED_CHANNELS[memory.channel](memory.strength)
    matrix = transfer_matrix(np.kron(k, np.eye(2)) @ swap for k in kraus)
    order = [axis for q in range(n) for axis in (q, n + q)]

    def apply(vector):
        paired = vector.reshape([4] * 2 * n).transpose(order)
        for _ in range(n):
            paired = paired.reshape(16, -1).T @ matrix.T
        return paired.reshape([4] * 2 * n).transpose(np.argsort(order)).ravel()

    return apply


def stream(model, labels, propagators):
    """Apply real Pauli-basis propagators in turn."""
    state, pairs = ground_state(model.n_state_qubits), pair_channel(model)
    indices, rows = [pauli_index(label) for label in labels], []
    for propagator in propagators:
        state = pairs((state.reshape(-1, len(propagator)) @ propagator.T).ravel())
        rows.append(state[indices])
    return np.array(rows)


def numpy_expm(model, labels):
    """One real matrix exponential per input, on the reservoir qubits alone."""

    def prepare():
        drift, drive, jumps = operators(model, model.n_qubits)
        basis = to_density_matrix(np.eye(4**model.n_qubits))
        lost = sum(j.T @ j for j in jumps) / 2
        damping = sum(j @ basis @ j.T for j in jumps) - lost @ basis - basis @ lost
        fixed = to_pauli_vector(damping - 1j * (drift @ basis - basis @ drift)).T * model.dt
        driven = to_pauli_vector(-1j * (drive @ basis - basis @ drive)).T * model.dt
        return lambda inputs: stream(model, labels, (expm(fixed + s * driven) for s in inputs))

    # At 7 qubits one matrix takes 2 GB, and the exponential needs about ten of them.
    return {"": prepare} if model.n_qubits <= 6 else {}


def qutip(model, labels):
    import qutip as qt

    def prepare(method, matrix_form, tolerance):
        drift, drive, jumps = operators(model, model.n_state_qubits)
        drift, drive, *jumps = (qt.Qobj(m).to("csr") for m in (drift, drive, *jumps))
        hamiltonian = qt.QobjEvo([drift, [drive, lambda t, s: s]], args={"s": 0.0})
        options = {"method": method, "matrix_form": matrix_form, "normalize_output": False}
        options |= {"atol": tolerance, "rtol": tolerance, "store_final_state": True}
        solver = qt.MESolver(hamiltonian, jumps, options=options | {"store_states": False})
        pairs, indices = pair_channel(model), [pauli_index(label) for label in labels]

        def run(inputs):
            rho, rows = qt.fock_dm(2**model.n_state_qubits, 0).to("dense"), []
            for s in inputs:
                rho = solver.run(rho, [0, model.dt], args={"s": s}).final_state
                vector = pairs(to_pauli_vector(rho.full()))
                if model.memory:
                    rho = qt.Qobj(to_density_matrix(vector), isherm=True)
                rows.append(vector[indices])
            return np.array(rows)

        return run

    options = product(["adams", "dop853", "vern7", "vern9"], [True, False], [1e-8, 1e-9, 1e-10])
    return {
        f"{method}, {'matrix form, ' * form}tolerance {tolerance:g}": partial(
            prepare, method, form, tolerance
        )
        for method, form, tolerance in options
    }


def dynamiqs(model, labels):
    import dynamiqs as dq
    import jax

    dq.set_precision("double")
    dq.set_progress_meter(False)
    n = model.n_qubits
    drift, drive, jumps = operators(model, n)
    drift, drive, *jumps = (dq.asqarray(m, layout=dq.dia) for m in (drift, drive, *jumps))
    times = np.array([0, model.dt])

    def batched_propagators():
        # Superoperators act on matrices stacked by column.
        basis = to_density_matrix(np.eye(4**n)).swapaxes(1, 2).reshape(4**n, -1)

        @jax.jit
        def batch(inputs):
            result = dq.mepropagator(drift + inputs[:, None, None] * drive, jumps, times)
            return (basis.conj() @ result.final_propagator.to_jax() @ basis.T).real * 2**n

        def propagators(inputs, size=4**5 // 4**n):
            for start in range(0, len(inputs), size):
                part = inputs[start : start + size]
                yield from np.asarray(batch(np.resize(part, size)))[: len(part)]

        return lambda inputs: stream(model, labels, propagators(inputs))

    def scanned_solver(method):
        observables = np.array([Pauli(label).to_matrix().conj().ravel() for label in labels])

        def step(rho, s):
            result = dq.mesolve(drift + s * drive, jumps, rho, times, method=method)
            rho = result.final_state.to_jax()
            return rho, (observables @ rho.ravel()).real

        scan = jax.jit(lambda rho, inputs: jax.lax.scan(step, rho, inputs))
        size = 64 if n < 5 else 1

        def run(inputs):
            rho, rows = dq.fock_dm(2**n, 0).to_jax(), []
            for start in range(0, len(inputs), size):
                rho, features = scan(rho, np.resize(inputs[start : start + size], size))
                rows.append(features)
            return np.vstack(rows)[: len(inputs)]

        return run

    variants = {"propagators batched over inputs": batched_propagators} if n <= 4 else {}
    if model.memory is None:
        for kind in (dq.method.Tsit5, dq.method.Dopri8):
            method = kind(rtol=1e-10, atol=1e-10)
            variants[f"mesolve, {kind.__name__}"] = partial(scanned_solver, method)
    return variants


SIMULATORS = {
    "exact": partial(ours, qrc.ExactBackend()),
    "fused": partial(ours, qrc.FusedBackend(4)),
    "QuTiP": qutip,
    "dynamiqs": dynamiqs,
    "NumPy expm": numpy_expm,
    "Aer, resets": partial(ours, qrc.DensityMatrixBackend(4)),
    "Aer, Kraus": partial(ours, qrc.DensityMatrixBackend(4, channels="kraus")),
}
