"""A step as a few dense matrices, and many runs of such steps as batched products in CuPy.

One run cannot keep a GPU busy. So ``run_together`` runs many functions, such as a sweep's tasks, as
coroutines: each stops where its kernel would take dense steps, and those go to the GPU as one
batch. A kernel asks, in ``GpuRoutes.step_for``, whether it is called from such a coroutine. Thus
any task is batched, whichever backends it builds for itself.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from greenlet import getcurrent, greenlet

from qrc_circuits.backends.kernel.parts import LocalMap, Readout
from qrc_circuits.backends.kernel.planning import Product, Summed
from qrc_circuits.backends.kernel.routine import Routine, check_trace
from qrc_circuits.backends.kernel.series import APART, ChebyshevSeries
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import split_runs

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


class _Task(greenlet):  # type: ignore[misc]
    """A function that hands its runs to ``run_together``, and waits there for the answers."""


def run_together(functions: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Call the functions, with the dense steps that they simulate batched on the GPU.

    They take turns on this thread, so none may simulate while it holds a lock that another needs.
    """
    # What each last handed back: its runs, or its result once it has ended.
    latest = {task: task.switch() for task in map(_Task, functions)}
    while waiting := [task for task in latest if not task.dead]:
        try:
            answers = _serve([run for task in waiting for run in latest[task]])
        except Exception as error:  # which a sweep's tasks record in their rows
            latest |= {task: task.throw(error) for task in waiting}
        else:
            latest |= {task: task.switch(answers) for task in waiting}
    return list(latest.values())


class GpuRoutes:
    """A routine's steps in the form that a GPU takes, one for each of its series."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._steps: dict[ChebyshevSeries, DenseStep | None] = {}

    def step_for(self, inputs: Floats) -> "DenseStep | None":
        """The step for these inputs, if ``run_together`` has called us and a GPU would gain."""
        routine = self._routine
        if not isinstance(getcurrent(), _Task) or routine.n_qubits < _FEWEST_QUBITS:
            return None
        routes, used = routine.routes(inputs)
        if APART in routes or not used:
            return None
        widest = used[max(used)]
        if widest not in self._steps:
            self._steps[widest] = _dense_step(routine, widest)
        return self._steps[widest]


def _dense_step(routine: Routine, series: ChebyshevSeries) -> "DenseStep | None":
    """Join neighbouring maps. There is no such step if it mixes, or takes the input twice."""
    if routine.mixing and routine.mixing.delay > 1:
        return None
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
        own_inputs = split_runs(inputs, lengths)
        runs = [Run(self, state, own) for (state,), own in zip(histories, own_inputs, strict=True)]
        answers = cast(greenlet, getcurrent().parent).switch(runs)
        entries, ends = zip(*map(answers.pop, runs), strict=True)
        states = np.array(ends)
        check_trace(np.abs(states[:, 0] - 1).max())
        states[:, 0] = 1
        return np.vstack(entries), states[:, None]

    @cached_property
    def layout(self) -> tuple[object, ...]:
        """What steps must have in common to be taken side by side."""
        operations = ((type(own), own.qubits) for own in self.operations)
        return *operations, self.n_qubits, self.indices.tobytes()

    @cached_property
    def factors(self) -> dict[int, _GpuArray]:
        """On the GPU: the right-hand factor of each fixed map, by its position in the step."""
        return {
            at: load_cupy().asarray(own.matrices[0].T.copy())
            for at, own in enumerate(self.operations)
            if isinstance(own, LocalMap)
        }

    @cached_property
    def terms(self) -> _GpuArray:
        """On the GPU: the terms of the series, out of their strips, as (term, row · column)."""
        count = self.series.orders.shape[1]
        width = math.isqrt(len(self.series.terms) // count)
        strips = load_cupy().asarray(self.series.terms).reshape(-1, width, count, BLOCK)
        return strips.transpose(2, 1, 0, 3).reshape(count, -1)


@dataclass(frozen=True, eq=False)
class Run:
    """A request to drive ``state`` with ``inputs``. The answer is what was read, and the end."""

    step: DenseStep
    state: Floats
    inputs: Floats


def _serve(requests: Sequence[Run]) -> dict[Run, tuple[Floats, Floats]]:
    """Answer the runs, with one batch for each layout of a step."""
    alike = defaultdict(list)
    for run in sorted(requests, key=lambda run: -len(run.inputs)):
        alike[run.step.layout].append(run)
    try:
        return dict(chain(*map(_take_steps, alike.values())))
    except MemoryError as error:
        raise MemoryError(f"The GPU is full ({error}). Run fewer jobs at once.") from error


def _take_steps(runs: Sequence[Run]) -> Iterator[tuple[Run, tuple[Floats, Floats]]]:
    """Take runs whose steps are alike side by side. The longest come first.

    Time is cut into stretches in which no run ends, and whose summed matrices fit in memory.
    """
    cupy, step, lengths = load_cupy(), runs[0].step, [len(run.inputs) for run in runs]
    bases = [cupy.asarray(run.step.series.basis(run.inputs)) for run in runs]
    fixed = {at: cupy.stack([run.step.factors[at] for run in runs]) for at in step.factors}
    states, indices = (
        cupy.asarray(np.array([run.state for run in runs])),
        cupy.asarray(step.indices),
    )
    n_reads = len(step.operations) - len(fixed) - 1
    reads = cupy.empty((lengths[0] * n_reads, len(runs), len(indices)))
    ahead, rows = max(1, _SUMMED_ENTRIES // (len(runs) * step.terms.shape[1])), iter(reads)
    for first, end in pairwise(sorted({*lengths, *range(0, lengths[0], ahead)})):
        going = sum(length > first for length in lengths)
        summed = [bases[k][first:end] @ runs[k].step.terms for k in range(going)]
        vectors = states[:going]
        for matrices in cupy.stack(summed, axis=1):
            for at, own in enumerate(step.operations):
                if isinstance(own, Readout):
                    vectors = vectors.reshape(going, -1)
                    next(rows)[:going] = vectors.take(indices, axis=1)
                else:
                    factors = fixed.get(at, matrices)[:going]
                    vectors = _multiplied(cupy, vectors, step.n_qubits, own.qubits, factors)
        states[:going] = vectors.reshape(going, -1)
    entries = cupy.asnumpy(reads.swapaxes(0, 1).reshape(len(runs), lengths[0], -1))
    for run, read, state in zip(runs, entries, cupy.asnumpy(states), strict=True):
        yield run, (read[: len(run.inputs)], state)


def _multiplied(
    cupy: Any, vectors: _GpuArray, n_qubits: int, qubits: Sequence[int], factors: _GpuArray
) -> _GpuArray:
    """Each vector times its factor on ``qubits``, as a view with an axis for each qubit.

    The entries are thus moved only once for each product.
    """
    count, width = len(factors), 4 ** len(qubits)
    axes, last = [-1 - qubit for qubit in qubits], [-1 - k for k in range(len(qubits))]
    moved = cupy.moveaxis(vectors.reshape(count, *[4] * n_qubits), axes, last)
    product = moved.reshape(count, -1, width) @ factors.reshape(count, width, width)
    return cupy.moveaxis(product.reshape(moved.shape), last, axes)
