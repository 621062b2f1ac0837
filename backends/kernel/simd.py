"""A block of sixteen doubles as one value in Numba code.

Sixteen neighbours in a Pauli vector differ only on qubits 0 and 1. Numba does not vectorise
loops that short, so these intrinsics hand LLVM a vector type, which it maps to whatever
registers the processor has. None of them checks bounds.

Each function ``_name`` below becomes the intrinsic ``name`` in the last lines. Numba calls it with
the types of the arguments, and gets back a signature and a function that writes the LLVM code.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, models, register_model

BLOCK = 16


def _cpu_features() -> str:
    """What Numba compiles for: ``NUMBA_CPU_FEATURES``, or else this processor."""
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some ARM systems.
        return ""


AVX512 = "+avx512f" in _cpu_features()
"""Whether there are 32 registers of eight doubles. Otherwise, 16 of four are assumed."""

COPIES = 4 if AVX512 else 2
"""Blocks that share each entry of a map. Their sums and sources just fit in the registers."""

_VECTOR = ir.VectorType(ir.DoubleType(), BLOCK)
_WIDTH = 8 if AVX512 else 4  # of a register
_INDEX = ir.IntType(32)


class _Block(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Block")


_BLOCK = _Block()
register_model(_Block)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _addresses(context: Any, builder: Any, kind: Any, args: Any, count: int) -> list[Any]:
    """Where ``count`` values lie, given an array, a first offset and a stride."""
    first = _address(context, builder, kind, args[0], args[1])
    return [builder.gep(first, [builder.mul(args[2], args[2].type(k))]) for k in range(count)]


def _read(builder: Any, address: Any, width: int = BLOCK) -> Any:
    kind = ir.VectorType(ir.DoubleType(), width)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=8)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=8)


def _shuffle(builder: Any, vector: Any, order: Sequence[int], second: Any = None) -> Any:
    constant = ir.Constant(ir.VectorType(_INDEX, len(order)), list(order))
    return builder.shuffle_vector(vector, second or vector, constant)


def _unpack(builder: Any, values: Any) -> list[Any]:
    return [builder.extract_value(values, k) for k in range(len(values.type))]


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, first, [0] * BLOCK)


def _read_one(builder: Any, address: Any) -> Any:
    return _spread(builder, builder.load(address))


def _load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen entries of a contiguous array that start at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _address(context, builder, array, *args))

    return _BLOCK(array, types.intp), generate


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """The inverse of ``load``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _write(builder, _address(context, builder, array, *args[:2]), args[2])
        return context.get_dummy_value()

    return types.none(array, types.intp, _BLOCK), generate


def _splat(_: Any, number: Any) -> Any:
    """A number in every place of a block."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, args[0])

    return _BLOCK(types.float64), generate


def _zeros(_: Any, count: Any) -> Any:
    """A tuple of ``count`` blocks that are zero. Here and below, ``count`` is a constant."""
    result = types.UniTuple(_BLOCK, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, [ir.Constant(_VECTOR, None)] * len(result))

    return result(count), generate


def _each(fetch: Callable[[Any, Any], Any]) -> Any:
    """The intrinsic that gives a tuple of ``count`` blocks, from addresses ``stride`` apart."""

    def each(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
        result = types.UniTuple(_BLOCK, count.literal_value)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            addresses = _addresses(context, builder, array, args, len(result))
            return context.make_tuple(builder, result, [fetch(builder, at) for at in addresses])

        return result(array, types.intp, types.intp, count), generate

    return each


def _store_each(_: Any, array: Any, offset: Any, stride: Any, values: Any) -> Any:
    """The inverse of ``load_each``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, array, args, len(values))
        for address, vector in zip(addresses, _unpack(builder, args[3]), strict=True):
            _write(builder, address, vector)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, values), generate


def _multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    kind = ir.FunctionType(addend.type, [addend.type] * 3)
    name = f"llvm.fmuladd.v{addend.type.count}f64"
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, [first, second, addend])


def _fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first · second + addend, place by place. With a tuple of addends, a factor may be one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if addend == _BLOCK:
            return _multiply_add(builder, *args)
        columns = [
            [value] * len(addend) if given == _BLOCK else _unpack(builder, value)
            for given, value in zip(signature.args, args, strict=True)
        ]
        rows = list(zip(*columns, strict=True))
        # One register's worth of every result at a time. Whole blocks overflow the registers of
        # AVX2, which makes a dense product three times as slow.
        parts = [
            [_multiply_add(builder, *(_shuffle(builder, v, places) for v in row)) for row in rows]
            for places in (range(k, k + _WIDTH) for k in range(0, BLOCK, _WIDTH))
        ]
        results = [_join(builder, own) for own in zip(*parts, strict=True)]
        return context.make_tuple(builder, addend, results)

    return addend(first, second, addend), generate


def _join(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    low, high = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, low, range(2 * low.type.count), high)


def _mix_quartet(_: Any, array: Any, offset: Any, above: Any, patterns: Any, step: Any) -> Any:
    """Block i = Σ_d pattern (4 i + d) · (block i XOR d, exchanged by d · ``step``), in place.

    Block i is at ``offset`` XOR i · ``above``, and ``step`` is a constant. Registers that mix with
    each other are loaded, summed and stored together, so that none has to wait on the stack.
    """
    masks = [d * step.literal_value for d in range(4)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        strides = [builder.mul(args[2], args[2].type(i)) for i in range(4)]
        blocks = [
            _address(context, builder, array, args[0], builder.xor(args[1], stride))
            for stride in strides
        ]
        for first in range(0, BLOCK, _WIDTH):
            starts = [first ^ (mask - mask % _WIDTH) for mask in masks]
            places = [builder.gep(at, [_INDEX(k)]) for at, k in zip(blocks, starts, strict=True)]
            old = [_read(builder, at, _WIDTH) for at in places]
            for i in range(4):
                total = ir.Constant(old[0].type, None)
                for d, mask in enumerate(masks):
                    entry = _INDEX((4 * i + d) * BLOCK + starts[i])
                    at = _address(context, builder, patterns, args[3], entry)
                    order = [j ^ (mask % _WIDTH) for j in range(_WIDTH)]
                    source = _shuffle(builder, old[i ^ d], order)
                    total = _multiply_add(builder, _read(builder, at, _WIDTH), source, total)
                _write(builder, places[i], total)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, patterns, step), generate


def _exchange(_: Any, values: Any, mask: Any) -> Any:
    """Move place j to j XOR mask, in each of a tuple of blocks."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = _unpack(builder, args[0])
        # Shuffles need constant orders, so each mask has its own branch. LLVM drops the others
        # where the mask is a constant.
        start, done = builder.block, builder.append_basic_block()
        switch = builder.switch(args[1], done)
        builder.position_at_end(done)
        result = builder.phi(args[0].type)
        result.add_incoming(args[0], start)
        for bits in range(1, BLOCK):
            case, order = builder.append_basic_block(), [j ^ bits for j in range(BLOCK)]
            switch.add_case(bits, case)
            with builder.goto_block(case):
                moved = [_shuffle(builder, value, order) for value in given]
                result.add_incoming(context.make_tuple(builder, values, moved), case)
                builder.branch(done)
        return result

    return values(values, types.intp), generate


load, store, splat, fma = map(intrinsic, (_load, _store, _splat, _fma))
store_each, exchange = map(intrinsic, (_store_each, _exchange))
# ``splat_each`` reads single entries, and puts each in every place of a block.
# These four are given constants, which Numba must hand over as such.
zeros, load_each, splat_each, mix_quartet = map(
    intrinsic(prefer_literal=True), (_zeros, _each(_read), _each(_read_one), _mix_quartet)
)
