"""Laying out a step's operations as the tables that ``passes.take_steps`` reads."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.kernel import passes
from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.couplings import ConditionalRotation
from qrc_circuits.backends.kernel.hilbert import Conjugation, FoldedReadouts, Signs
from qrc_circuits.backends.kernel.loops import Entry, Row
from qrc_circuits.backends.kernel.maps import BlockMap, in_strips
from qrc_circuits.backends.kernel.parts import Generator, LocalMap, Readout
from qrc_circuits.backends.kernel.passes import Map, Pass
from qrc_circuits.backends.kernel.planning import Operation, Product, Summed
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
        self.parts: list[ArrayLike] = [np.empty(0, np.int64)]
        self.length = 0

    def add(self, rows: Any) -> int:
        """Append ``rows``, and return the position of the first."""
        self.parts.append(np.ravel(rows))
        self.length += len(rows)
        return self.length - len(rows)

    def records(self, fields: Sequence[str], kind: type = np.int64) -> Any:
        """One array of records, whose fields are integers."""
        return np.concatenate(self.parts, dtype=kind).view([(name, kind) for name in fields])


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
        self._data, self._numbers = _Table(), _Table()
        self._numbers.add(indices)
        # Slices repeat the same few objects, each of which is laid out once.
        self._records: dict[object, Map] = {}
        self._offsets: dict[object, int] = {}
        self.weights = Weights(dict.fromkeys(map(_source, operations)), n_inputs)
        self.n_features = self.n_patterns = self.n_summed = self.n_scratch = 0

        if mixing and mixing.delay > 1:
            self._pass(passes.MIX, range(_TILE_QUBITS), data=self._store(mixing, [mixing.weight]))
        for are_local, group in groupby(operations, key=lambda own: isinstance(own, _Local)):
            if are_local:
                for tile, maps in _tiles(cast(list[_Local], list(group)), n_qubits):
                    self._write_maps(tile, maps)
            else:
                for operation in group:
                    self._write_one(operation)
        if mixing:
            self._pass(passes.CLOSE)
        self.tables = passes.Tables(
            self._passes.records(Pass._fields),
            self._maps.records(Map._fields),
            self._rows.records(Row._fields, np.int32),
            self._entries.records(Entry._fields, np.int32),
            aligned_copy(np.concatenate(self._data.parts)),
            np.concatenate(self._numbers.parts),
        )

    def _write_one(self, operation: Operation) -> None:
        n = len(operation.qubits)
        match operation:
            case Generator(expansion=expansion):
                tile = range(max(n, _EXPANSION_TILE_QUBITS))
                self._pass(
                    passes.EXPONENTIAL,
                    tile,
                    scratch=2 * 4 ** len(tile),
                    first=self._maps.add([self._record(operation)]),
                    data=self._store(operation, expansion),
                    amount=len(expansion),
                    column=self.weights.columns[operation] - 1,
                )
            case Product(matrix=matrix):
                self._write_product(n, self._store(operation, in_strips(matrix.T)))
            case Summed():
                self.n_summed = 16**n
                self._pass(passes.SUM, amount=self.n_summed)
                self._write_product(n, -1)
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
                width, columns = matrix.shape
                self._pass(
                    passes.READ_THROUGH,
                    scratch=columns,
                    end=columns,
                    data=self._store(operation, in_strips(matrix)),
                    amount=amount,
                    width=width,
                    column=self.n_features,
                )
                self.n_features += amount
            case Readout():
                self._pass(passes.READ, amount=self._n_indices, column=self.n_features)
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

    def _record(self, one: _Local | Generator) -> Map:
        if isinstance(one, ConditionalRotation):
            data, width = self._store(one, one.data), 4 ** len(one.angles)
            return Map(passes.ROTATION, False, 4**one.target, data=data, width=width)
        if one not in self._records:
            self._records[one] = self._lay_out(one.blocks, _source(one))
        return self._records[one]

    def _lay_out(self, blocks: BlockMap, source: Source | None) -> Map:
        """Give a map its rows, and its patterns a place. If they vary, a pass computes them."""
        offset = data = self._store(blocks, blocks.values.ravel())
        if source:
            offset, (count, n_weights, _) = self.n_patterns, blocks.values.shape
            self.n_patterns += BLOCK * count
            self._pass(
                passes.FILL,
                first=offset,
                end=self.n_patterns,
                data=data,
                amount=n_weights,
                column=self.weights.columns[source],
            )
        if blocks.entries is None:
            return Map(passes.QUARTETS, bool(source), blocks.bits, data=offset)
        targets = np.arange(0, blocks.bits + 1, BLOCK)
        targets = targets[targets & ~blocks.bits == 0]
        start = self._entries.add(blocks.entries[:, 1:].astype(np.int32))
        firsts, ends = start + blocks.entries[:, 0].searchsorted([targets, targets + 1])
        first = self._rows.add(np.column_stack([targets, firsts, ends]))
        return Map(passes.SPARSE, bool(source), blocks.bits, first, self._rows.length, offset)

    def _store(self, owner: object, values: ArrayLike) -> int:
        """Put a row of numbers among the data, once for each ``owner``, and return its offset."""
        if owner not in self._offsets:
            self._offsets[owner] = self._data.add(values)
            self._data.add(np.zeros(-self._data.length % BLOCK))  # up to a block's boundary
        return self._offsets[owner]

    def _pass(
        self, kind: int, tile: Sequence[int] | None = None, scratch: int = 0, **fields: int
    ) -> None:
        """Add a pass, each of whose tiles spans the qubits ``tile``, or else the whole state."""
        outside = [q for q in range(self._n_qubits) if tile and q not in tile]
        frozen = sum(3 * 4**qubit for qubit in outside)
        self._passes.add([Pass(kind, frozen, 4 ** len(outside), **fields)])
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
        spare = [qubit for qubit in range(n_qubits) if qubit not in tile]  # which save calls
        yield [*tile, *spare][: max(_SMALL_TILE_QUBITS, len(tile))], group


def _commute(first: _Local, second: _Local) -> bool:
    if isinstance(first, ConditionalRotation) and isinstance(second, ConditionalRotation):
        return first.layer is second.layer or set(first.qubits).isdisjoint(second.qubits)
    return set(first.qubits).isdisjoint(second.qubits)
