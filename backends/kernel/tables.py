"""Laying out a step's operations as the tables that ``passes.take_steps`` reads."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.kernel import passes
from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.couplings import ConditionalRotation
from qrc_circuits.backends.kernel.hilbert import Conjugation, FoldedReadouts, Signs
from qrc_circuits.backends.kernel.loops import Entry, Row, SparseMaps
from qrc_circuits.backends.kernel.maps import BlockMap, in_strips
from qrc_circuits.backends.kernel.parts import Generator, LocalMap, Readout
from qrc_circuits.backends.kernel.passes import Map, Pass, Term
from qrc_circuits.backends.kernel.planning import Operation, Product, Summed, count_qubits
from qrc_circuits.backends.kernel.simd import BLOCK, COPIES
from qrc_circuits.backends.kernel.weights import Source, Weights
from qrc_circuits.checks import Integers
from qrc_circuits.physics.stages import Mix

_Local: TypeAlias = LocalMap | ConditionalRotation | Signs

_TILE_QUBITS = 7  # whose 128 kB stay in the second cache
_SMALL_TILE_QUBITS = 6
_EXPANSION_TILE_QUBITS = 5  # whose three vectors stay in the first cache


class _Table:
    """Rows that will lie end to end. Its length is the position of the next one."""

    def __init__(self) -> None:
        self._parts: list[ArrayLike] = [np.empty(0, np.int64)]
        self.length = 0

    def add(self, rows: Any) -> int:
        """Append ``rows``, and return the position of the first."""
        self._parts.append(np.ravel(rows))
        self.length += len(rows)
        return self.length - len(rows)

    def joined(self, kind: type) -> Any:
        """One flat array of that type."""
        return np.concatenate(self._parts, dtype=kind)

    def records(self, fields: Sequence[str], kind: type = np.int64) -> Any:
        """One array of records, whose fields are integers."""
        return self.joined(kind).view([(name, kind) for name in fields])


class TableWriter:
    """Lays out one step on a state of ``n_qubits`` qubits, which is at least two.

    The arguments are those of ``Routine``.

    Attributes
    ----------
    tables, weights
        What the compiled loop reads, and the function from inputs to its weights.
    n_features
        How many features a step gives.
    n_patterns, n_summed, n_scratch
        The room, in doubles, for the patterns that vary, for one summed matrix and for a thread.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        n_qubits: int,
        n_inputs: int,
        indices: Integers,
        mixing: Mix | None,
    ) -> None:
        self._n_qubits, self._n_indices = n_qubits, len(indices)
        self._passes, self._maps, self._rows, self._entries = _Table(), _Table(), _Table(), _Table()
        self._terms, self._data, self._numbers = _Table(), _Table(), _Table()
        self._numbers.add(indices)
        # Slices repeat the same few objects, each of which is laid out once.
        self._layouts: dict[BlockMap, Map] = {}
        self._offsets: dict[object, int] = {}
        self._when = passes.ALWAYS
        self.weights = Weights(n_inputs)
        self.n_features = self.n_patterns = self.n_summed = self.n_scratch = 0

        if mixing and mixing.delay > 1:
            self._pass(passes.MIX, range(_TILE_QUBITS), data=self._store(mixing, [mixing.weight]))
        self._write(operations)
        if mixing:
            self._pass(passes.CLOSE)
        self.tables = passes.Tables(
            self._passes.records(Pass._fields),
            self._maps.records(Map._fields),
            SparseMaps(
                self._rows.records(Row._fields, np.int32),
                self._entries.records(Entry._fields, np.int32),
            ),
            self._terms.records(Term._fields),
            aligned_copy(self._data.joined(float)),
            self._numbers.joined(np.int64),
        )

    def _write(self, operations: Sequence[Operation]) -> None:
        self._fill(operations)
        for are_local, group in groupby(operations, key=lambda own: isinstance(own, _Local)):
            neighbours: list[Any] = list(group)
            if are_local:
                for tile, maps in _tiles(neighbours, self._n_qubits):
                    self._write_maps(tile, maps)
            else:
                for operation in neighbours:
                    self._write_one(operation)

    def _write_one(self, operation: Operation) -> None:
        n = len(operation.qubits)
        match operation:
            case Generator(blocks=blocks, expansion=expansion):
                tile = range(max(n, _EXPANSION_TILE_QUBITS))
                self._pass(
                    passes.EXPONENTIAL,
                    tile,
                    scratch=2 * 4 ** len(tile),
                    first=self._maps.add([self._layout(blocks, varies=True)]),
                    data=self._store(operation, expansion),
                    amount=len(expansion),
                    column=self.weights.columns(operation).stop - 1,
                )
            case Product(matrix=matrix):
                self._write_product(n, self._store(operation, in_strips(matrix.T)))
            case Summed(direct=direct):
                self.n_summed = 16 ** count_qubits(direct)
                self._pass(passes.SUM)
                self._when = passes.IF_SUMMED
                self._write_product(n, -1)
                self._when = passes.IF_DIRECT
                self._write(direct)
                self._when = passes.ALWAYS
            case Conjugation(kraus=kraus):
                self._pass(
                    passes.KRAUS,
                    operation.qubits,
                    scratch=(2 + 2 * len(kraus)) * 4**n,
                    first=self._numbers.add(operation.places),
                    end=self._numbers.length,
                    data=self._store(operation, operation.factors),
                    amount=len(kraus),
                )
            case FoldedReadouts(n_features=amount, matrix=matrix):
                self._pass(
                    passes.READ_THROUGH,
                    scratch=matrix.shape[1],
                    data=self._store(operation, in_strips(matrix)),
                    amount=amount,
                    width=len(matrix),
                    column=self.n_features,
                )
                self.n_features += amount
            case Readout():
                self._pass(passes.READ, end=self._n_indices, column=self.n_features)
                self.n_features += self._n_indices

    def _write_product(self, n_qubits: int, data: int) -> None:
        # A tile has at least a quarter as many entries as the matrix, to be worth loading it.
        tile = range(max(_SMALL_TILE_QUBITS, 2 * n_qubits - 1))
        self._pass(passes.PRODUCT, tile, scratch=4 ** len(tile), data=data, width=4**n_qubits)

    def _write_maps(self, tile: Sequence[int], maps: Sequence[_Local]) -> None:
        records = [self._record(one) for one in maps]
        most_rows = max(record.end - record.first for record in records)
        first, scratch = self._maps.add(records), most_rows * COPIES * BLOCK
        self._pass(passes.MAPS, tile, scratch=scratch, first=first, end=self._maps.length)

    def _record(self, one: _Local) -> Map:
        if isinstance(one, ConditionalRotation):
            data, width = self._store(one, one.data), 4 ** len(one.angles)
            return Map(passes.ROTATION, False, 4**one.target, data=data, width=width)
        return self._layout(one.blocks, varies=bool(_source(one)))

    def _fill(self, operations: Sequence[Any]) -> None:
        """Compute the patterns that depend on the input, once for all of these operations."""
        first = self._terms.length
        for operation in dict.fromkeys(operations):
            if source := _source(operation):
                blocks = operation.blocks
                numbers, own_weights = blocks.terms.T
                patterns = self._layout(blocks, varies=True).data + BLOCK * numbers
                # Every map has weight 0 in column 0, and its others in its source's columns.
                first_column = self.weights.columns(source).start
                columns = np.where(own_weights > 0, first_column + own_weights - 1, 0)
                data = self._store(blocks, blocks.values) + BLOCK * np.arange(len(numbers))
                is_first = np.diff(numbers, prepend=-1)
                self._terms.add(np.column_stack([patterns, columns, data, is_first]))
        if self._terms.length > first:
            self._pass(passes.FILL, first=first, end=self._terms.length)

    def _layout(self, blocks: BlockMap, varies: bool) -> Map:
        """Give a map its rows, and its patterns a place."""
        if blocks not in self._layouts:
            if varies:
                offset = self.n_patterns
                self.n_patterns += BLOCK * (int(blocks.terms[-1, 0]) + 1)
            else:
                offset = self._store(blocks, blocks.values)
            entries = blocks.entries.astype(np.int32)
            entries[:, 1] = offset + BLOCK * entries[:, 1]
            ends = self._entries.add(entries) + np.cumsum(blocks.counts)
            first = self._rows.add(np.column_stack([blocks.targets, ends - blocks.counts, ends]))
            kind = passes.SPARSE if len(ends) else passes.QUARTETS
            self._layouts[blocks] = Map(kind, varies, blocks.bits, first, self._rows.length, offset)
        return self._layouts[blocks]

    def _store(self, owner: object, values: ArrayLike) -> int:
        """Put numbers among the data, once for each ``owner``, and return their offset."""
        if owner not in self._offsets:
            self._offsets[owner] = self._data.add(np.ravel(values))
            self._data.add(np.zeros(-self._data.length % BLOCK))  # up to a block's boundary
        return self._offsets[owner]

    def _pass(
        self, kind: int, tile: Sequence[int] | None = None, scratch: int = 0, **fields: int
    ) -> None:
        """Add a pass, each of whose tiles spans the qubits ``tile``, or else the whole state."""
        outside = [q for q in range(self._n_qubits) if tile and q not in tile]
        frozen = sum(3 * 4**qubit for qubit in outside)
        self._passes.add([Pass(kind, self._when, frozen, 4 ** len(outside), **fields)])
        self.n_scratch = max(self.n_scratch, scratch)


def _source(operation: Operation) -> Source | None:
    """What gives an operation its weights, if it depends on the input."""
    return operation if isinstance(operation, Generator) else getattr(operation, "weights", None)


def _tiles(maps: list[_Local], n_qubits: int) -> Iterator[tuple[list[int], list[_Local]]]:
    """Group maps so that each group changes only a few qubits, and yield those with the group.

    A map that does not fit is skipped, and later ones may overtake it if they commute with it.
    """
    waiting = maps[::-1]
    while waiting:
        tile, group, skipped = {0, 1}, list[_Local](), list[_Local]()
        while waiting and len(skipped) <= 2 * n_qubits:
            one = waiting.pop()
            changed = [one.target] if isinstance(one, ConditionalRotation) else one.qubits
            wider = tile.union(changed)
            # A long group gains more from the first cache than from one more map.
            most = _SMALL_TILE_QUBITS if len(group) > 2 * _TILE_QUBITS else _TILE_QUBITS
            fits = not group or wider == tile or len(wider) <= most
            if fits and all(_commute(one, other) for other in skipped):
                tile = wider
                group.append(one)
            else:
                skipped.append(one)
        waiting += skipped[::-1]
        # Spare qubits save calls, and one beyond a map's own lets blocks share its entries.
        spare = [qubit for qubit in range(n_qubits) if qubit not in tile]
        widest = max(len({0, 1, *one.qubits}) for one in group)
        wanted = max(_SMALL_TILE_QUBITS, min(widest + 1, _TILE_QUBITS))
        yield [*tile, *spare[: max(0, wanted - len(tile))]], group


def _commute(first: _Local, second: _Local) -> bool:
    if isinstance(first, ConditionalRotation) and isinstance(second, ConditionalRotation):
        return first.layer is second.layer or set(first.qubits).isdisjoint(second.qubits)
    return set(first.qubits).isdisjoint(second.qubits)
