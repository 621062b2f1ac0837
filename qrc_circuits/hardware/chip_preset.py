"""The ``chip`` preset: one connected reservoir on a device's working couplers.

The qubits take two colours, such that neighbours differ. Those of the commoner colour are *ports*.
In each step a port starts in |0⟩, is turned by the input, exchanges part of its state with each
neighbour, is turned by the input again, and is measured. The other qubits are never measured or
reset, and keep the memory. The exchange is exp(−iθ (XX + YY) / 2), which lets fresh ports cool
those. With XX alone they would only heat up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import rustworkx as rx
from qiskit.circuit import ParameterVector, QuantumCircuit

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.placement import Placer
from qrc_circuits.backends.device.routing import largest_part
from qrc_circuits.hardware.request import Request
from qrc_circuits.physics.model import ReservoirModel, circuit_model

RANGES = {
    "tilt": (-0.8, 0.8),
    "tilt_weight": (2.0, 5.0),
    "exchange": (0.6, 1.0),
    "phase_weight": (-7.5, 7.5),
}
"""The radians from which each angle is drawn. ``scripts/tune_chip.py`` searches for them."""


def on_chip(request: Request) -> Request:
    """The request with the reservoir for its device's present calibration."""
    backend, n_inputs = request.backend, request.task.series.shape[1]
    couplers, rng = working_couplers(backend.device), np.random.default_rng(backend.seed)
    models = [chip_model(couplers, n_inputs, rng)]
    return replace(request, models=models, observables="outcomes", products=False)


def working_couplers(device: Device) -> list[tuple[int, int]]:
    """The couplers of the largest working part of a chip, whose qubits are renumbered from 0."""
    device.refresh()
    graph = largest_part(Placer(device, streams=True).graph)
    if not graph.num_edges() or not rx.is_bipartite(graph):
        raise ValueError(
            "The chip preset needs a device whose couplers form a pattern such as heavy-hex, and "
            f"{device.name} has none. Choose one such as fake_kingston, or another preset."
        )
    return list(graph.edge_list())


def chip_model(
    couplers: Sequence[tuple[int, int]], n_inputs: int, rng: np.random.Generator
) -> ReservoirModel:
    """A random reservoir on ``couplers``. The ports take the input channels in turn."""
    graph: rx.PyGraph[None, None] = rx.PyGraph()
    graph.extend_from_edge_list(list(couplers))
    colours = rx.two_color(graph) or {}
    commoner = np.bincount(list(colours.values())).argmax()
    ports = [qubit for qubit in sorted(colours) if colours[qubit] == commoner]
    channels = ParameterVector("s", n_inputs)
    inputs = dict(zip(ports, cycle(channels)))

    def draw(name: str) -> float:
        return rng.uniform(*RANGES[name])

    circuit = QuantumCircuit(len(colours), len(ports))
    for port, value in inputs.items():
        circuit.ry(draw("tilt") + draw("tilt_weight") * value, port)
    # Couplers of one layer share no qubit, so they act at the same time.
    layers = rx.graph_bipartite_edge_color(graph)
    for number in sorted(layers, key=lambda number: (layers[number], number)):
        angle = draw("exchange")
        circuit.rxx(angle, *couplers[number])
        circuit.ryy(angle, *couplers[number])
    for qubit in range(len(colours)):
        phase = rng.uniform(-math.pi, math.pi)
        circuit.rz(
            phase + draw("phase_weight") * inputs[qubit] if qubit in inputs else phase, qubit
        )
    circuit.sx(ports)  # which turns Y into Z
    circuit.measure(ports, range(len(ports)))
    circuit.reset(ports)
    return circuit_model(circuit, inputs=channels.params)
