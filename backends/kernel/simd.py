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


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen entries of a contiguous array that start at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _LANES(array, types.intp), generate


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """The inverse of ``load``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), generate


def _splat(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), args[0], _INDEX(0))
        return _shuffle(builder, first, [0] * LANES)

    return _LANES(types.float64), generate


def _fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first · second + addend, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _LANES(_LANES, _LANES, _LANES), generate


def _exchange(_: Any, values: Any, mask: Any) -> Any:
    """Move lane j to lane j XOR mask, in each of a tuple of values."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Shuffles need constant orders, so each mask has its own branch.
        given = cgutils.unpack_tuple(builder, args[0])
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

    return values(values, types.intp), generate


load, store, splat, fma, exchange = map(intrinsic, (_load, _store, _splat, _fma, _exchange))
