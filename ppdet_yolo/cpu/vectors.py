"""The float32 vector that the kernels are written in.

Channel counts are short and vary, so LLVM's own vectoriser does poorly on these loops. LLVM lowers
the vector type to whatever the processor has. It may not fuse or reorder operations: it would do so
differently in newly compiled and in cached code, and a resumed run would not be bit-identical.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from ppdet_yolo.cpu.jit import FEATURES, helper

LANES = 16 if "+avx512f" in FEATURES else 8
HAS_BFLOAT16 = "+avx512bf16" in FEATURES
Vector = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_SUFFIX = f"v{LANES}f32"


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_vector = _VectorType()


def _broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(blank, scalar, _INT(0))
    return builder.shuffle_vector(first, blank, _INTS(None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an operation on vectors. Scalars are broadcast."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            arg
            if kind == _vector
            else _broadcast(builder, context.cast(builder, arg, kind, types.float32))
            for arg, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return _vector(*kinds), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, a: a, value)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, else `otherwise`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, a: _call(builder, f"llvm.floor.{_SUFFIX}", _FLOATS, a), value)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _lanewise(lambda builder, a: _call(builder, f"llvm.sqrt.{_SUFFIX}", _FLOATS, a), value)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where there is one."""
    name = f"llvm.fmuladd.{_SUFFIX}"
    return _lanewise(lambda builder, *args: _call(builder, name, _FLOATS, *args), a, b, c)


@intrinsic
def paired(_: Any, a: Any, b: Any) -> Any:
    """Both rounded to bfloat16, and side by side in each lane."""

    def emit(builder: Any, *both: Any) -> Any:
        half, sixteen = _INTS([0x8000] * LANES), _INTS([16] * LANES)
        low, high = (
            builder.lshr(builder.add(builder.bitcast(x, _INTS), half), sixteen) for x in both
        )
        return builder.bitcast(builder.or_(low, builder.shl(high, sixteen)), _FLOATS)

    return _lanewise(emit, a, b)


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_Bfloat16(), 2 * LANES)


@intrinsic
def fma_pairs(_: Any, a: Any, b: Any, c: Any) -> Any:
    """c plus both products of the `paired` a and b. It needs HAS_BFLOAT16."""

    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        halves = (builder.bitcast(x, _HALVES) for x in (a, b))
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, c, *halves)

    return _lanewise(emit, a, b, c)


@intrinsic
def two_to_the(_: Any, whole_number: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        exponent = builder.add(builder.fptosi(a, _INTS), _INTS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTS([23] * LANES)), _FLOATS)

    return _lanewise(emit, whole_number)


@intrinsic
def exponent(_: Any, positive: Any) -> Any:
    """The whole part of the base-2 logarithm."""

    def emit(builder: Any, a: Any) -> Any:
        biased = builder.lshr(builder.bitcast(a, _INTS), _INTS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTS([127] * LANES)), _FLOATS)

    return _lanewise(emit, positive)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, half = args[0], LANES // 2
        while half:
            order = _INTS([lane ^ half for lane in range(LANES)])
            sums, half = builder.fadd(sums, builder.shuffle_vector(sums, sums, order)), half // 2
        return builder.extract_element(sums, _INT(0))

    return types.float32(_vector), generate


def _define_operator(instruction: str, *spellings: Any) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b)

    compute = intrinsic(lambda _, a, b: _lanewise(emit, a, b))
    for spelling in spellings:
        overload(spelling)(lambda a, b: (lambda a, b: compute(a, b)) if _vector in (a, b) else None)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """The pointer to array[offset], whether all lanes are wanted, and the mask if not."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.as_pointer())
    count = _broadcast(builder, builder.trunc(args[2], _INT))
    mask = builder.icmp_signed("<", _INTS(list(range(LANES))), count)
    return pointer, builder.icmp_signed(">=", args[2], args[2].type(LANES)), mask


@intrinsic
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to a vector of the `count` floats at a flat offset. Lanes past `count` are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, whole, mask = _address(context, builder, signature, args)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(builder.load(pointer, align=4), result)
            with some_lanes:
                name = f"llvm.masked.load.{_SUFFIX}.p0"
                some = _call(builder, name, _FLOATS, pointer, _INT(4), mask, _FLOATS(None))
                builder.store(some, result)
        return builder.load(result)

    return _vector(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write the first `count` lanes, or all if that is more, at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, whole, mask = _address(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(args[3], pointer, align=4)
            with some_lanes:
                name = f"llvm.masked.store.{_SUFFIX}.p0"
                _call(builder, name, ir.VoidType(), args[3], pointer, _INT(4), mask)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, _vector), generate


@intrinsic
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """The float at a flat offset, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return _broadcast(builder, builder.load(builder.gep(data, [args[1]])))

    return _vector(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line at a flat offset, which may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        to_read, into_l2, as_data = _INT(0), _INT(2), _INT(1)
        pointer = builder.gep(data, [args[1]])
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, into_l2, as_data)
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@helper
def add_to(array: Any, offset: int, count: int, value: Vector) -> None:
    store(array, offset, count, load(array, offset, count) + value)


@helper
def clear(array: Any, offset: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(array, offset + i, count - i, splat(0))
