"""A SIMD vector type for Numba on the CPU, with one walker in each lane.

Scalar physics that is handed lanes runs on WIDTH walkers at once. Every lane executes the same
instructions, so a walker's result does not depend on where it sits in memory. A scalar mixed
with lanes takes their type: nothing is promoted to 64 bits by accident.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hpcnn.kernels.compiler import Value, processor_features


def _width() -> int:
    """Two x86 registers, or four NEON ones: six such sums fit beside their operands in a dense layer."""
    return 32 if "+avx512f" in processor_features() else 16


WIDTH = _width()
_INDEX = ir.IntType(32)
# Reassociation would undo the rounding tricks in `vector_maths` and drop the NaN checks.
_CONTRACT = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes_{dtype}")


def vector_type(dtype: Any) -> ir.VectorType:
    if isinstance(dtype, types.Float):
        return ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), WIDTH)
    return ir.VectorType(ir.IntType(1 if dtype == types.boolean else dtype.bitwidth), WIDTH)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, vector_type(lanes.dtype))


def broadcast(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    """Emit `value`, of Numba type `source`, as `lanes`."""
    if source == lanes:
        return value
    scalar = context.cast(builder, value, source, lanes.dtype)
    vector = builder.insert_element(vector_type(lanes.dtype)(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, WIDTH)(None))


def _common_lanes(*operands: Any) -> Lanes | None:
    kinds = {operand for operand in operands if isinstance(operand, Lanes)}
    return kinds.pop() if len(kinds) == 1 else None


def _binary(functions: list[Callable[..., Any]], emit: Callable[..., Any], compares: bool = False) -> None:
    def typer(left: Any, right: Any) -> Lanes | None:
        lanes = _common_lanes(left, right)
        return Lanes(types.boolean) if lanes and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _common_lanes(*signature.args)
        assert lanes is not None
        left, right = (broadcast(context, builder, *pair, lanes) for pair in zip(values, signature.args, strict=True))
        return emit(builder, lanes.dtype, left, right)

    for function in functions:
        type_callable(function)(lambda _: typer)
        for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *operands)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, "f" + name)(left, right, flags=_CONTRACT)
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    return emit


def _shift_right(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return (builder.ashr if dtype.signed else builder.lshr)(left, right)


_binary([operator.add, operator.iadd], _arithmetic("add"))
_binary([operator.sub, operator.isub], _arithmetic("sub"))
_binary([operator.mul, operator.imul], _arithmetic("mul"))
_binary([operator.truediv], _arithmetic("div"))
_binary([operator.and_], lambda builder, _, left, right: builder.and_(left, right))
_binary([operator.or_], lambda builder, _, left, right: builder.or_(left, right))
_binary([operator.xor], lambda builder, _, left, right: builder.xor(left, right))
_binary([operator.lshift], lambda builder, _, left, right: builder.shl(left, right))
_binary([operator.rshift], _shift_right)
for _name, _symbol in {"lt": "<", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary([getattr(operator, _name)], _comparison(_symbol), compares=True)


def instruction(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn an LLVM emitter into a function that kernels call; `typer` gives its result type.

    The emitter receives (context, builder, signature, *values).
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        type_callable(emit)(lambda _: typer)
        lower_builtin(emit, types.VarArg(types.Any))(
            lambda context, builder, signature, values: emit(context, builder, signature, *values)
        )
        return emit

    return register


def call_llvm(builder: Any, name: str, result: ir.Type, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _suffix(dtype: Any) -> str:
    return f"v{WIDTH}{'f' if isinstance(dtype, types.Float) else 'i'}{dtype.bitwidth}"


@instruction(lambda value, kind: Lanes(kind.dtype))
def fill(context: Any, builder: Any, signature: Any, value: Any, _: Any) -> Value:
    """fill(value, np.float32): a scalar in every lane."""
    return broadcast(context, builder, value, signature.args[0], signature.return_type)


@instruction(lambda: Lanes(types.uint32))
def lane_numbers(*_: Any) -> Value:
    return vector_type(types.uint32)(list(range(WIDTH)))


@instruction(lambda lanes, index: lanes.dtype)
def lane(context: Any, builder: Any, signature: Any, lanes: Any, index: Any) -> Any:
    return builder.extract_element(lanes, index)


@instruction(lambda mask, chosen, other: _common_lanes(chosen, other))
def select(context: Any, builder: Any, signature: Any, mask: Any, *choices: Any) -> Value:
    pairs = zip(choices, signature.args[1:], strict=True)
    return builder.select(mask, *(broadcast(context, builder, *pair, signature.return_type) for pair in pairs))


@instruction(lambda mask: types.int64)
def mask_bits(context: Any, builder: Any, signature: Any, mask: Any) -> Any:
    """An integer whose bit k is lane k of a comparison."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64))


@instruction(lambda bits: bits)
def lowest_bit(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@instruction(lambda lanes: lanes.dtype)
def sum_integers(context: Any, builder: Any, signature: Any, lanes: Any) -> Any:
    name = f"llvm.vector.reduce.add.{_suffix(signature.return_type)}"
    return call_llvm(builder, name, lanes.type.element, lanes)


@instruction(lambda lanes, kind: Lanes(kind.dtype))
def reinterpret(context: Any, builder: Any, signature: Any, lanes: Any, _: Any) -> Value:
    """The same bits as another type of the same size."""
    return builder.bitcast(lanes, vector_type(signature.return_type.dtype))


@instruction(lambda lanes, kind: Lanes(kind.dtype))
def convert(context: Any, builder: Any, signature: Any, lanes: Any, _: Any) -> Value:
    """Integers (taken as signed) to floats, or floats to another precision."""
    source, target = signature.args[0].dtype, signature.return_type.dtype
    if isinstance(source, types.Integer):
        return builder.sitofp(lanes, vector_type(target))
    return (builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc)(lanes, vector_type(target))


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, lanes: Any) -> Value:
        return call_llvm(builder, f"llvm.{name}.{_suffix(signature.return_type.dtype)}", lanes.type, lanes)

    return instruction(lambda lanes: lanes)(emit)


square_root = _llvm_function("sqrt")
library_exp2 = _llvm_function("exp2")


@instruction(lambda words, factor: types.UniTuple(words, 2))
def multiply_words(context: Any, builder: Any, signature: Any, words: Any, factor: Any) -> tuple[Value, Value]:
    """The high and low halves of 32-bit products.

    Multiplying even and odd lanes as 64-bit pairs takes half the multiplications that LLVM's own
    widening does.
    """
    pairs = ir.VectorType(ir.IntType(64), WIDTH // 2)
    low_half = pairs([0xFFFFFFFF] * pairs.count)
    factors = builder.bitcast(broadcast(context, builder, factor, signature.args[1], signature.args[0]), pairs)
    packed = builder.bitcast(words, pairs)
    even, odd = (
        builder.bitcast(builder.mul(half, builder.and_(factors, low_half)), words.type)
        for half in (builder.and_(packed, low_half), builder.lshr(packed, pairs([32] * pairs.count)))
    )
    halves = [
        builder.shuffle_vector(even, odd, words.type([k - k % 2 + half + WIDTH * (k % 2) for k in range(WIDTH)]))
        for half in (1, 0)
    ]
    return context.make_tuple(builder, signature.return_type, halves)
