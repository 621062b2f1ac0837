"""A step as a few dense matrices, and many runs of such steps as batched products in CuPy.

One run cannot keep a GPU busy. So ``run_together`` runs many functions, such as a sweep's tasks, in
``Lockstep``: each stops where its kernel would take dense steps, and those go to the GPU as one
batch. A kernel learns of that from the thread that it is called on, and only in
``GpuRoutes.step_for``. Thus any task is batched, whichever backends it builds for itself.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from qrc_circuits.backends.kernel.lockstep import Lockstep, current_lockstep
from qrc_circuits.backends.kernel.parts import LocalMap, Readout
from qrc_circuits.backends.kernel.planning import Product, Summed
from qrc_circuits.backends.kernel.routine import Routine, check_trace
from qrc_circuits.backends.kernel.series import ChebyshevSeries
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers

_Result = TypeVar("_Result")
_GpuArray: TypeAlias = Any

_FEWEST_QUBITS = 8
"""A smaller state steps on a processor in less time than it takes to start a product on a GPU."""

_JOINED_QUBITS = 4  # Moving the state costs more than a product of this width.
_SUMMED_ENTRIES = 2**24  # of the matrices that are summed ahead of their steps


def load_cupy() -> Any:
    """CuPy, once it is known to see a GPU."""
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"No GPU can be used ({error}). It needs an NVIDIA driver and CuPy, which "
            'pip install ".[gpu]" brings. Leave out gpu to run on the processor.'
        ) from error
    return cupy


def run_together(functions: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Call the functions, with the dense steps that they simulate batched on the GPU."""
    return Lockstep(_serve).run(functions)


class GpuRoutes:
    """A routine's steps in the form that a GPU takes, one for each of its series."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._steps: dict[ChebyshevSeries, DenseStep | None] = {}

    def step_for(self, inputs: Floats) -> "DenseStep | None":
        """The step for these inputs, if this thread is in ``run_together`` and a GPU would gain."""
        routine = self._routine
        if not current_lockstep() or routine.n_qubits < _FEWEST_QUBITS or routine.ring > 1:
            return None
        routes, used = routine.routes(inputs)
        if not routes.all():
            return None
        widest = used[max(used)]
        if widest not in self._steps:
            self._steps[widest] = _dense_step(routine, widest)
        return self._steps[widest]


def _dense_step(routine: Routine, series: ChebyshevSeries) -> "DenseStep | None":
    """Join neighbouring maps. There is no such step if the input also enters elsewhere."""
    joined: list[LocalMap | Readout | Summed] = []
    for own in routine.operations:
        if isinstance(own, Product):
            own = LocalMap(own.qubits, own.matrix[None])
        last = joined[-1] if joined else None
        if isinstance(own, Readout | Summed):
            joined.append(own)
        elif not isinstance(own, LocalMap) or own.weights:
            return None
        elif isinstance(last, LocalMap) and len({*last.qubits, *own.qubits}) <= _JOINED_QUBITS:
            joined[-1] = last.then(own)
        else:
            joined.append(own)
    return DenseStep(joined, series, routine.n_qubits, routine.indices)


@dataclass(frozen=True, eq=False)
class DenseStep:
    """Fixed maps and readouts, and one matrix summed from ``series``, on ``n_qubits`` qubits."""

    operations: Sequence[LocalMap | Readout | Summed]
    series: ChebyshevSeries
    n_qubits: int
    indices: Integers

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """As ``Kernel.advance``. It returns when the batch that these runs join is done."""
        own_inputs = np.split(inputs, np.cumsum(lengths)[:-1])
        runs = [Run(self, state, own) for (state,), own in zip(histories, own_inputs, strict=True)]
        entries, ends = zip(*cast(Lockstep, current_lockstep()).ask(runs), strict=True)
        states = np.array(ends)
        check_trace(np.abs(states[:, 0] - 1).max())
        states[:, 0] = 1
        return np.vstack(entries), states[:, None]

    @cached_property
    def layout(self) -> tuple[object, ...]:
        """What steps must have in common to be taken side by side."""
        return *((type(own), own.qubits) for own in self.operations), self.indices.tobytes()

    @cached_property
    def arrays(self) -> list[_GpuArray]:
        """On the GPU: a map's right-hand factor, the series' terms, or the entries to read."""
        cupy, arrays = load_cupy(), []
        for own in self.operations:
            if isinstance(own, Summed):  # from strips to (term, row · column)
                width, count = 4 ** len(own.qubits), len(self.series.orders)
                strips = cupy.asarray(self.series.terms).reshape(-1, width, count, BLOCK)
                arrays.append(strips.transpose(2, 1, 0, 3).reshape(count, -1))
            elif isinstance(own, LocalMap):
                arrays.append(cupy.asarray(own.matrices[0].T.copy()))
            else:
                arrays.append(cupy.asarray(self.indices))
        return arrays


@dataclass(frozen=True, eq=False)
class Run:
    """A request to drive ``state`` with ``inputs``. The answer is what was read, and the end."""

    step: DenseStep
    state: Floats
    inputs: Floats


def _serve(requests: list[list[Run]]) -> list[list[tuple[Floats, Floats]]]:
    """Answer each function's runs, with one batch for each layout of a step."""
    alike = defaultdict(list)
    for runs in requests:
        for run in runs:
            alike[run.step.layout, run.step.n_qubits].append(run)
    answers: dict[Run, tuple[Floats, Floats]] = {}
    for runs in alike.values():
        runs.sort(key=lambda run: -len(run.inputs))
        try:
            answers.update(zip(runs, _take_steps(runs), strict=True))
        except MemoryError as error:
            raise MemoryError(f"The GPU is full ({error}). Run fewer jobs at once.") from error
    return [[answers[run] for run in runs] for runs in requests]


def _take_steps(runs: Sequence[Run]) -> list[tuple[Floats, Floats]]:
    """Take runs whose steps are alike side by side. The longest come first."""
    cupy, step = load_cupy(), runs[0].step
    lengths, kinds = np.array([len(run.inputs) for run in runs]), list(map(type, step.operations))
    n_steps, where = int(lengths[0]), kinds.index(Summed)
    width = 4 ** len(step.operations[where].qubits)
    ahead = min(n_steps, max(1, _SUMMED_ENTRIES // (len(runs) * width**2)))
    summed = cupy.empty((ahead, len(runs), width, width))
    bases = [cupy.asarray(run.step.series.basis(run.inputs)) for run in runs]
    # For each operation, all runs' matrices as (run, row, column). A readout has none.
    factors = [
        cupy.stack([run.step.arrays[k] for run in runs]) if kind is LocalMap else None
        for k, kind in enumerate(kinds)
    ]
    states = _States(cupy.stack([cupy.asarray(run.state) for run in runs]), step.n_qubits)
    reads = cupy.empty((n_steps, kinds.count(Readout), len(runs), len(step.indices)))
    ends: list[Floats] = []
    for t in range(n_steps):
        n_going, read = int((lengths > t).sum()), 0
        if t % ahead == 0:
            for k, run in enumerate(runs[:n_going]):
                matrices = bases[k][t : t + ahead] @ run.step.arrays[where]
                summed[: len(matrices), k] = matrices.reshape(-1, width, width)
        factors[where] = summed[t % ahead]
        for operation, factor, array in zip(step.operations, factors, step.arrays, strict=True):
            if factor is None:
                reads[t, read, :n_going] = states.vectors().take(array, axis=1)
                read += 1
            else:
                states.multiply(operation.qubits[::-1], factor[:n_going])
        if lengths[n_going - 1] == t + 1:  # The shortest runs are done.
            ends[:0] = cupy.asnumpy(states.drop_from(int((lengths > t + 1).sum())))
    entries = cupy.asnumpy(reads.swapaxes(1, 2).reshape(n_steps, len(runs), -1))
    return [(entries[:length, k], ends[k]) for k, length in enumerate(lengths)]


class _States:
    """A batch of Pauli vectors, whose qubits stay in the order that the last product needed."""

    def __init__(self, vectors: _GpuArray, n_qubits: int) -> None:
        self._array = vectors
        self._order = self._usual = tuple(reversed(range(n_qubits)))

    def multiply(self, qubits: tuple[int, ...], factors: _GpuArray) -> None:
        """Multiply each vector from the right by its factor on ``qubits``, the highest first."""
        self._arrange((*(q for q in self._order if q not in qubits), *qubits))
        self._array = self._array.reshape(len(factors), -1, 4 ** len(qubits)) @ factors

    def vectors(self) -> _GpuArray:
        """Shape (run, entry), in the usual order."""
        self._arrange(self._usual)
        self._array = self._array.reshape(len(self._array), -1)
        return self._array

    def drop_from(self, first: int) -> _GpuArray:
        """Take the vectors from ``first`` on out of the batch, and return them."""
        vectors = self.vectors()
        self._array = vectors[:first]
        return vectors[first:]

    def _arrange(self, order: tuple[int, ...]) -> None:
        if order != self._order:
            axes = [1 + self._order.index(qubit) for qubit in order]
            self._array = self._array.reshape(-1, *[4] * len(order)).transpose(0, *axes)
            self._order = order
