"""Time the tensor network against a careful quimb script of the same error, and as it widens.

    pip install quimb
    python scripts/benchmark_wide.py

A step is RX(2s) on each qubit, RXX of up to 1.2 on each coupling, RZ, and damping of 0.25. The
features are the "neighbours". An error is the RMS difference from a bond of 24 over the RMS spread,
on the second half of the run. Times are the best of three runs on one thread, without the set-up.
"""

import time
import tracemalloc

import numpy as np
import quimb.tensor as qtn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate, RXXGate, RZGate
from threadpoolctl import threadpool_limits

import qrc_circuits as qrc
from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.physics.channels import damping_kraus
from qrc_circuits.physics.pauli_basis import transfer_matrix

DAMPING = 0.25
INPUTS = np.random.default_rng(1).random(24)
SCALE = np.array([1, 0.5, 0.5, 0.5])
SHARED = [(100, "chain", 4), (100, "chain", 8), (100, "chain", 16), (156, "heavy-hex", 8)]


def draw(n, graph):
    couplings = qrc.random_couplings(n, graph=graph, scale=1.2, seed=0)
    return np.triu(couplings), np.random.default_rng(0).uniform(0.5, 1.5, n)


def ours(couplings, fields, bond):
    n, circuit = len(fields), QuantumCircuit(len(fields))
    circuit.rx(2 * Parameter("s"), range(n))
    for a, b in np.argwhere(couplings).tolist():
        circuit.rxx(couplings[a, b], a, b)
    for qubit, field in enumerate(fields):
        circuit.rz(field, qubit)
    stages = [qrc.Gates(circuit), qrc.Channel("damping", range(n), strength=DAMPING)]
    model = qrc.ReservoirModel.from_stages(n, stages)
    runner = qrc.TensorNetworkBackend(bond=bond).compile(model, "neighbours")
    return lambda inputs: runner.run(inputs).features


def with_quimb(couplings, fields, bond, method):
    """A real MPS of the Pauli vector, with X, Y and Z scaled by a half, as ours is.

    It sweeps back and forth, which keeps it near canonical form without further passes. Each fixed
    map on one qubit is folded into a gate, and the features are read in plain NumPy.
    """

    def scaled(*kraus):
        scale = SCALE if len(kraus[0]) == 2 else np.kron(SCALE, SCALE)
        return scale[:, None] * transfer_matrix(kraus) / scale

    n, damp = len(fields), scaled(*damping_kraus(DAMPING))
    closing = [damp @ scaled(RZGate(field).to_matrix()) for field in fields]
    sweeps = []
    for absorb, order in (("right", range(n - 1)), ("left", range(n - 2, -1, -1))):
        gates = []
        for a in order:
            done = [a + (absorb == "left")] if a != order[-1] else [a, a + 1]
            after = np.kron(*(closing[q] if q in done else np.eye(4) for q in (a, a + 1)))
            gates.append((after @ scaled(RXXGate(couplings[a, a + 1]).to_matrix()), (a, a + 1)))
        sweeps.append((absorb, gates))

    def read(state):
        state.permute_arrays("lrp")
        first, *middle, last = (array / SCALE for array in state.arrays)
        arrays, lefts, rights = [first[None], *middle, last[:, None]], [np.ones(1)], [np.ones(1)]
        for left, right in zip(arrays[:-1], arrays[:0:-1], strict=True):
            lefts.append(lefts[-1] @ left[..., 0])
            rights.insert(0, right[..., 0] @ rights[0])
        opened = [np.tensordot(v, a, 1) for v, a in zip(lefts, arrays, strict=True)]
        ones = np.array([v @ a for v, a in zip(rights, opened, strict=True)])
        twos = [opened[a].T @ (rights[a + 1] @ arrays[a + 1]) for a in range(n - 1)]
        return np.r_[ones[:, 1:].ravel(), np.array(twos)[:, 1:, 1:].ravel()] / ones[0, 0]

    def run(inputs):
        state, rows = qtn.MPS_product_state([SCALE * [1.0, 0, 0, 1]] * n), []
        for step, value in enumerate(inputs):
            turn = scaled(RXGate(2 * value).to_matrix())
            for site, tensor in enumerate(state):
                axis = tensor.inds.index(state.site_ind(site))
                tensor.modify(data=(tensor.data.swapaxes(axis, -1) @ turn.T).swapaxes(axis, -1))
            absorb, gates = sweeps[step % 2]
            for gate, where in gates:
                options = {"max_bond": bond, "cutoff": 0.0, "absorb": absorb, "method": method}
                state.gate_split_(gate, where, **options)
            rows.append(read(state))
        return np.array(rows)

    return run


def timed(run, inputs=INPUTS, clock=time.process_time):
    """The features, and the milliseconds of one step."""
    times = []
    for _ in range(3):
        start = clock()
        features = run(inputs)
        times.append(1e3 * (clock() - start) / len(inputs))
    return features, min(times)


def against_quimb():
    chain, curves = draw(100, "chain"), {}
    reference = ours(*chain, 24)(INPUTS)
    for name in ("ours", "svd", "svd:eig"):
        curves[name] = []
        for bond in (4, 6, 8, 12) if name == "ours" else (4, 8, 14):
            run = ours(*chain, bond) if name == "ours" else with_quimb(*chain, bond, name)
            features, milliseconds = timed(run)
            curves[name].append((Deviation.between(features, reference).relative, milliseconds))
            print(f"Chain of 100, {name}, bond {bond}: {curves[name][-1][0]:.4f}", end="")
            print(f" in {milliseconds:.1f} ms")
    for error in (0.03, 0.01, 0.003):
        mine, *theirs = (
            np.exp(np.interp(np.log(error), *np.log(sorted(curve)).T)) for curve in curves.values()
        )
        print(f"At an error of {error}: {min(theirs) / mine:.1f} times as fast as quimb")


def as_it_grows():
    for n, graph in [(50, "chain"), (100, "chain"), (200, "chain"), (156, "heavy-hex")]:
        couplings, fields = draw(n, graph)
        for bond in (4, 8, 12):
            run = ours(couplings, fields, bond)
            each = [timed(run, np.tile(INPUTS, k))[1] / np.count_nonzero(couplings) for k in (1, 2)]
            tracemalloc.start()
            run(INPUTS)
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"{graph} of {n}, bond {bond}: {1e3 * each[0]:.0f} µs a coupling over 24 steps and "
                f"{1e3 * each[1]:.0f} over 48, in {megabytes:.1f} MB"
            )


def on_two_threads():
    for n, graph, bond in SHARED:
        run, times = ours(*draw(n, graph), bond), []
        for threads in (1, 2):
            with threadpool_limits(threads):
                times.append(timed(run, np.tile(INPUTS, 4), time.perf_counter)[1])
        print(
            f"{graph} of {n}, bond {bond}: {times[0] / times[1]:.2f} times as fast on two threads"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        against_quimb()
        as_it_grows()
    on_two_threads()
