"""GPU instructions that numba-cuda does not offer. Only the device layer uses them, never the physics."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, libdevice, types
from numba.cuda.extending import intrinsic, overload

from hpcnn.kernels.maths import round_to_integer

_WORD = ir.IntType(32)

_SWISH = "{.reg .f32 t; ex2.approx.ftz.f32 t, $1; add.f32 t, t, 1.0; rcp.approx.ftz.f32 t, t; mul.f32 $0, t, $1;}"
_SPLIT = """{.reg .f16 a, b; .reg .f32 x, y; .reg .b32 high, low;
cvt.rn.f16x2.f32 high, $3, $2; mov.b32 {a, b}, high; cvt.f32.f16 x, a; cvt.f32.f16 y, b;
sub.f32 x, $2, x; sub.f32 y, $3, y; cvt.rn.f16x2.f32 low, y, x; mov.b32 $0, high; mov.b32 $1, low;}"""
_MULTIPLY = """{.reg .b32 a, b, c, d, e, f;
mov.b32 a, $4; mov.b32 b, $5; mov.b32 c, $6; mov.b32 d, $7; mov.b32 e, $8; mov.b32 f, $9;
mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {$0, $1, $2, $3}, {a, b, c, d}, {e, f}, {$10, $11, $12, $13};}"""


@overload(round_to_integer, target="cuda", strict=False)
def _round_to_integer(x: Any) -> Callable[..., Any]:
    """Python's own `round` would go through float64."""
    return lambda x: libdevice.llrintf(x)


def constant(table: Sequence[int]) -> Callable[[int], Any]:
    """A function from an index to the int32 table from there on. The compiler can read it, to unroll loops."""

    @intrinsic
    def address(_: Any, start: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            contents = ir.Constant(ir.ArrayType(_WORD, len(table)), list(table))
            return builder.gep(cgutils.global_constant(builder, "table", contents), [_WORD(0), *values])

        return types.CPointer(types.int32)(types.int32), emit

    return address


@intrinsic
def unroll_loops(_: Any) -> Any:
    """As a kernel's last line: unroll every loop of known length, in it and in all that it calls.

    Only then can a walker's arrays live in registers. numba-cuda has no pragma for this.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for module in (builder.module, *context.active_code_library.modules):
            for function in module.functions if module else ():
                _mark_loops(function)
        return context.get_dummy_value()

    return types.none(), emit


def _mark_loops(function: ir.Function) -> None:
    """Search depth first for the jumps that lead back to the head of a loop."""
    module, seen, marks = function.module, set(), {}

    def visit(block: ir.Block, path: frozenset[ir.Block]) -> None:
        seen.add(block)
        for target in block.terminator.operands if block.terminator else ():
            if target in path:
                if target not in marks:
                    mark = marks[target] = ir.MDValue(module, [], name=str(len(module.metadata)))
                    mark.operands = mark, module.add_metadata(["llvm.loop.unroll.full"])
                block.terminator.set_metadata("llvm.loop", marks[target])
            elif isinstance(target, ir.Block) and target not in seen:
                visit(target, path | {target})

    if function.blocks:
        visit(function.blocks[0], frozenset())


@intrinsic
def rolled(_: Any, count: Any) -> Any:
    """Hides a loop's length from `unroll_loops`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(_WORD, [_WORD]), "mov.b32 $0, $1;", "=r,r", values, side_effect=False)

    return types.int32(types.int32), emit


def _four(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), 4).as_pointer())


@intrinsic
def load_four(_: Any, array: Any, at: Any) -> Any:
    """Elements of a flat array in one access. `at` is a multiple of 4."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(_four(context, builder, array, *values), align=16)
        return cgutils.pack_array(builder, [builder.extract_element(vector, _WORD(n)) for n in range(4)])

    return types.UniTuple(array.dtype, 4)(array, types.intp), emit


@intrinsic
def store_four(_: Any, array: Any, at: Any, elements: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _four(context, builder, array, *values[:2])
        vector = address.type.pointee(ir.Undefined)
        for n, element in enumerate(cgutils.unpack_tuple(builder, values[2])):
            vector = builder.insert_element(vector, element, _WORD(n))
        builder.store(vector, address, align=16)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.UniTuple(array.dtype, 4)), emit


def _assembly(text: str, signature: Any, *, whole_warp: bool = False) -> Any:
    """What an intrinsic returns for inline PTX. Its operands are the results, then the arguments, tuples flattened."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            operand
            for value in values
            for operand in (cgutils.unpack_tuple(builder, value) if isinstance(value.type, ir.ArrayType) else [value])
        ]
        returned = context.get_value_type(signature.return_type)
        several = isinstance(returned, ir.ArrayType)
        results, kinds = list(returned.elements) if several else [returned], [operand.type for operand in operands]
        constraints = ",".join(["=f"] * len(results) + ["f"] * len(kinds))
        function = ir.FunctionType(ir.LiteralStructType(results) if several else returned, kinds)
        # A side effect keeps the compiler from moving it to where some threads have branched away.
        value = builder.asm(function, text, constraints, operands, side_effect=whole_warp)
        return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, value, len(results))) if several else value

    return signature, emit


@intrinsic
def over_one_plus_exp2(_: Any, x: Any) -> Any:
    """As in `maths`, by the special function unit, which is good to about 3 parts in 10^7."""
    return _assembly(_SWISH, types.float32(types.float32))


@intrinsic
def split(_: Any, first: Any, second: Any) -> Any:
    """Two floats rounded to float16 in one word, and their rounding errors in another. Words pass as float32."""
    return _assembly(_SPLIT, types.UniTuple(types.float32, 2)(types.float32, types.float32))


@intrinsic
def multiply_tiles(_: Any, left: Any, right: Any, sums: Any) -> Any:
    """Sums (16 x 8) plus left (16 x 16) times right (16 x 8), on a tensor core, as the PTX manual spreads them."""
    floats = types.UniTuple(types.float32, 4)
    signature = floats(types.UniTuple(types.float32, 4), types.UniTuple(types.float32, 2), floats)
    return _assembly(_MULTIPLY, signature, whole_warp=True)
