"""Run a repetition code through the twin's noise, and set it beside a real device's data.

    python scripts/repetition_code.py [DRAWS]

The data are 393,216 shots on a chain of 13 qubits of ibm_fez, taken on 16 November 2026
(doi:10.5281/zenodo.24293756). A code of distance d uses the middle 2d − 1 qubits, with data qubits
at both ends and in every second place. A round writes the parity of each two neighbouring data
qubits on the helper between them, measures the helpers and, but for the last round, resets them.
Measuring the data qubits then gives a last set of parities. The *detector rate* is the mean chance
that a parity differs from the one before it, starting from 0.

The circuit is translated, scheduled and given its noise by the code that does so for a stream, and
the rates are exact. They are averaged over DRAWS miscalibrations, as the device's own is unknown.
"""

import sys
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Measure, Parameter, Reset
from qiskit.circuit.library import CZGate, RZGate, SXGate, XGate
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target

import qrc_circuits as qrc
from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.chip import compiling_for
from qrc_circuits.backends.device.noise import confusion, noisy_step
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.physics.walker import walk

# That day's calibration: lifetimes in µs, and errors in thousandths.
T1 = [154.7, 121.5, 175.5, 45.7, 78.9, 95.9, 183.4, 149.3, 127.9, 140.6, 164.9, 85.3, 190.5]
T2 = [92.9, 89.8, 45.2, 52.3, 18.17, 113.3, 168.6, 168.3, 52.6, 52.2, 129.9, 30.4, 176.8]
READOUT = [5.37, 8.30, 6.35, 5.37, 10.74, 6.35, 12.70, 14.65, 23.93, 4.88, 5.37, 3.91, 3.42]
CZ = [2.567, 2.470, 2.736, 2.641, 1.632, 2.012, 1.843, 1.919, 2.181, 2.686, 2.157, 2.229]
PULSE = 0.3  # which the source does not list; it is usual on that chip

DISTANCES = (3, 5, 7)
MEASURED = {
    ("Z", 7): (0.062, 0.066, 0.077),
    ("X", 7): (0.127, 0.128, 0.126),
    ("Z", 1): (0.058, 0.058, 0.059),
}
"""For each basis and number of rounds, the device's detector rate at each distance."""

SETTINGS = {
    "Calibration alone": Assumptions(0.0, 0.0, 0.0),
    "Without miscalibration": Assumptions().known,
    "The default twin": Assumptions(),
    "If noisier": Assumptions().tripled,
}


@cache
def chain() -> Device:
    """The 13 qubits, as they were calibrated."""
    lifetimes = [QubitProperties(1e-6 * t1, 1e-6 * t2) for t1, t2 in zip(T1, T2, strict=True)]
    target = Target(num_qubits=len(T1), dt=4e-9, qubit_properties=lifetimes)
    for instruction, nanoseconds, errors in [
        (RZGate(Parameter("angle")), 0, [0] * len(T1)),
        (SXGate(), 24, [PULSE] * len(T1)),
        (XGate(), 24, [PULSE] * len(T1)),
        (CZGate(), 68, CZ),
        (Measure(), 1660, READOUT),
        (Reset(), 1684, [0] * len(T1)),
    ]:
        listed = {}
        for first, error in enumerate(errors):
            qubits = tuple(range(first, first + instruction.num_qubits))
            entry = InstructionProperties(1e-9 * nanoseconds, 1e-3 * error)
            listed[qubits] = listed[qubits[::-1]] = entry
        target.add_instruction(instruction, listed)
    return Device(SimpleNamespace(name="a chain of ibm_fez", target=target))


@cache
def code(basis: str, rounds: int, distance: int, start: int) -> Patch:
    """The whole experiment as one step. Its bits are each round's parities, and then the data."""
    data, helpers = range(distance), range(distance, 2 * distance - 1)
    circuit = QuantumCircuit(2 * distance - 1, rounds * len(helpers) + distance)
    bits = iter(circuit.clbits)
    circuit.reset(data)  # as IBM does before each shot; the helpers get theirs from the chip
    if start:
        circuit.x(data)
    if basis == "X":
        circuit.h(data)
    for number in range(rounds):
        if number:
            circuit.reset(helpers)
        circuit.barrier()
        if basis == "X":
            circuit.h(data)
        circuit.cx(data[:-1], helpers)
        circuit.cx(data[1:], helpers)
        if basis == "X":
            circuit.h(data)
        circuit.barrier()
        circuit.measure(helpers, [next(bits) for _ in helpers])
    circuit.barrier()
    if basis == "X":
        circuit.h(data)
    circuit.measure(data, list(bits))
    used = range(7 - distance, 6 + distance)
    with compiling_for(chain(), quick=False) as chip:
        return chip.patch(circuit, distance, (*used[::2], *used[1::2]), decoupling=False)


def detector_rate(
    basis: str, rounds: int, distance: int, start: int, assumed: Assumptions
) -> float:
    """The twin's rate when every data qubit starts in state ``start`` of the basis."""
    patch, n_helpers = code(basis, rounds, distance, start), distance - 1
    model = qrc.ising_model(np.zeros((distance, distance)), 1.0, 1.0, 0.0)  # for its size alone
    measured = {op.bits[0]: op.qubits[0] for op in walk(patch.step) if op.bits}
    recorded = {bit: confusion(patch.readout_errors[measured[bit]]) for bit in sorted(measured)}
    step = Step(model, noisy_step(patch, model, chain(), assumed), recorded)
    detectors = []
    for helper in range(n_helpers):
        *each_round, last = range(helper, (rounds + 1) * n_helpers, n_helpers)
        parities = [[], *([bit] for bit in each_round), [last, last + 1]]
        detectors += [before + after for before, after in pairwise(parities)]
    signs = np.ones((len(detectors), 1, len(recorded), 2))
    for number, own in enumerate(detectors):
        signs[number, 0, own, 1] = -1
    means = DenseEngine(step, []).outcome_means(np.zeros((1, 1)), np.array([1]), signs)
    return float(np.mean(1 - means) / 2)


def mean_rate(basis: str, rounds: int, distance: int, assumed: Assumptions, draws: int) -> float:
    """The mean over an even number of miscalibrations, which start from each state in turn."""
    each = range(draws if assumed.miscalibration else 2)
    rates = [detector_rate(basis, rounds, distance, n % 2, replace(assumed, draw=n)) for n in each]
    return float(np.mean(rates))


def main(draws: int) -> None:
    """Print the table of docs/streaming.md."""

    def show(name: str, rates: np.ndarray) -> None:
        cells = [" / ".join(f"{rate:.3f}" for rate in own) for own in rates]
        error = np.abs(rates / list(MEASURED.values()) - 1)[:2].mean()
        print(f"| {name} | {' | '.join(cells)} | {error:.1%} |", flush=True)

    titles = [f"{basis}, {rounds} round(s)" for basis, rounds in MEASURED]
    print(f"| Distances 3 / 5 / 7 | {' | '.join(titles)} | Mean error at 7 rounds |")
    show("The device", np.array(list(MEASURED.values())))
    for name, assumed in SETTINGS.items():
        cells = product(MEASURED, DISTANCES)
        rates = [mean_rate(*own, distance, assumed, draws) for own, distance in cells]
        show(name, np.reshape(rates, (len(MEASURED), -1)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8)
