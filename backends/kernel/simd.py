"""Sixteen doubles as one value in Numba code.

Sixteen neighbours in a Pauli vector differ only on qubits 0 and 1. Numba does not vectorise
loops that short, so these intrinsics hand LLVM a vector type, which it maps to whatever
registers the processor has. None of them checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

LANES = 16

AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
"""Whether Numba compiles for 32 registers of eight doubles. Its cache has the same key, so loops
that were compiled with one value are never loaded with the other."""

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _addresses(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    """Where ``count`` values lie, given an array, a first offset and a stride."""
    first = _address(context, builder, signature.args[0], args[0], args[1])
    return [builder.gep(first, [builder.mul(args[2], args[2].type(k))]) for k in range(count)]


def _read(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=8)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, first, [0] * LANES)


def _load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen entries of a contiguous array that start at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _address(context, builder, array, *args))

    return _LANES(array, types.intp), generate


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """The inverse of ``load``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _write(builder, _address(context, builder, array, *args[:2]), args[2])
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), generate


def _splat(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, args[0])

    return _LANES(types.float64), generate


def _zeros(_: Any, count: Any) -> Any:
    """A tuple of ``count`` values that are zero. Here and below, ``count`` is a constant."""
    result = types.UniTuple(_LANES, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, [ir.Constant(_VECTOR, None)] * len(result))

    return result(count), generate


def _load_each(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """A tuple of ``count`` loads, ``stride`` entries apart."""
    result = types.UniTuple(_LANES, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, len(result))
        return context.make_tuple(builder, result, [_read(builder, at) for at in addresses])

    return result(array, types.intp, types.intp, count), generate


def _splat_each(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """A tuple of ``count`` single entries, ``stride`` apart, each in every lane."""
    result = types.UniTuple(_LANES, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = map(builder.load, _addresses(context, builder, signature, args, len(result)))
        return context.make_tuple(builder, result, [_spread(builder, x) for x in numbers])

    return result(array, types.intp, types.intp, count), generate


def _store_each(_: Any, array: Any, offset: Any, stride: Any, values: Any) -> Any:
    """The inverse of ``load_each``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, len(values))
        for address, vector in zip(addresses, cgutils.unpack_tuple(builder, args[3]), strict=True):
            _write(builder, address, vector)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, values), generate


def _fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first · second + addend, lane by lane. With a tuple of addends, either factor may be one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64")
        if addend == _LANES:
            return builder.call(function, args)
        columns = [
            [value] * len(addend) if given == _LANES else cgutils.unpack_tuple(builder, value)
            for given, value in zip(signature.args, args, strict=True)
        ]
        results = [builder.call(function, row) for row in zip(*columns, strict=True)]
        return context.make_tuple(builder, addend, results)

    return addend(first, second, addend), generate


def _exchange(_: Any, values: Any, mask: Any) -> Any:
    """Move lane j to lane j XOR mask, in each of a tuple of values."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = cgutils.unpack_tuple(builder, args[0])
        if isinstance(mask, types.IntegerLiteral):
            order = [j ^ mask.literal_value for j in range(LANES)]
            return context.make_tuple(builder, values, [_shuffle(builder, v, order) for v in given])
        # Shuffles need constant orders, so each mask has its own branch.
        start, done = builder.block, builder.append_basic_block()
        switch = builder.switch(args[1], done)
        builder.position_at_end(done)
        results = [builder.phi(_VECTOR) for _ in given]
        for value, result in zip(given, results, strict=True):
            result.add_incoming(value, start)
        for bits in range(1, LANES):
            case = builder.append_basic_block()
            switch.add_case(args[1].type(bits), case)
            builder.position_at_end(case)
            for value, result in zip(given, results, strict=True):
                result.add_incoming(
                    _shuffle(builder, value, [j ^ bits for j in range(LANES)]), case
                )
            builder.branch(done)
        builder.position_at_end(done)
        return context.make_tuple(builder, values, results)

    return values(values, mask if isinstance(mask, types.IntegerLiteral) else types.intp), generate


load, store, store_each, splat, fma = map(intrinsic, (_load, _store, _store_each, _splat, _fma))
zeros, load_each, splat_each, exchange = map(
    intrinsic(prefer_literal=True), (_zeros, _load_each, _splat_each, _exchange)
)
