"""Memory for CPU kernels: arrays stored coordinate by coordinate, seen WIDTH walkers at a time.

A tile indexes like one walker's column of such an array, but each element is a vector of lanes.
Nothing is bounds-checked: `allocate` pads every row, so that a last, partial tile stays inside.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hpcnn.kernels.compiler import Column, Table
from hpcnn.kernels.lanes import WIDTH, Lanes, broadcast, call_llvm, instruction, vector_type

_CACHE_LINE = 64


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a cache line."""
    itemsize = np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE // itemsize, dtype)
    start = -memory.ctypes.data % _CACHE_LINE // itemsize
    return memory[start : start + size]


def allocate(rows: int, walkers: int) -> np.ndarray:
    """Float32 zeros of shape (rows, at least walkers + WIDTH)."""
    # An odd number of cache lines keeps the rows from competing for one cache set.
    columns = ((walkers + WIDTH) // 16 + 1 | 1) * 16
    return aligned_zeros(rows * columns, np.float32).reshape(rows, columns)


def allocate_scratch(rows: int, dtype: Any = np.float32) -> np.ndarray:
    """Room for one tile, and for a read that starts in the middle of its last row."""
    return aligned_zeros((rows + 1) * WIDTH, dtype)


class Tile(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"tile_{dtype}")


@register_model(Tile)
class _TileModel(models.StructModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, [("first", types.CPointer(tile.dtype)), ("stride", types.intp)])


@instruction(lambda array, start: Tile(array.dtype))
def tile(context: Any, builder: Any, signature: Any, value: Any, start: Any) -> Column:
    """tile(array, start): WIDTH columns of a C-ordered matrix, or of a flat scratch array."""
    array = context.make_array(signature.args[0])(context, builder, value)
    result = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    result.first = builder.gep(array.data, [start])
    is_matrix = signature.args[0].ndim == 2
    result.stride = builder.extract_value(array.shape, 1) if is_matrix else cgutils.intp_t(WIDTH)
    return result._getvalue()


@instruction(lambda array: types.CPointer(array.dtype))
def table(context: Any, builder: Any, signature: Any, value: Any) -> Table:
    """A flat array as a bare pointer, which spares the check for negative indices."""
    return context.make_array(signature.args[0])(context, builder, value).data


def _row_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    source = cgutils.create_struct_proxy(kind)(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    address = builder.gep(source.first, [builder.mul(row, source.stride)])
    return builder.bitcast(address, vector_type(kind.dtype).as_pointer())


@instruction(lambda source, row: types.none)
def prefetch(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """prefetch(tile, row): start to load that row into the cache. It may lie beyond the array."""
    address = builder.bitcast(_row_address(context, builder, signature, values), cgutils.voidptr_t)
    for offset in range(0, 4 * WIDTH, _CACHE_LINE):
        line = builder.gep(address, [cgutils.intp_t(offset)])
        # For reading, into every level, as data.
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, *map(cgutils.int32_t, (0, 3, 1)))
    return context.get_dummy_value()


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda source, row: Lanes(source.dtype) if isinstance(source, Tile) else None


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    return lambda target, row, value: types.none if isinstance(target, Tile) else None


@lower_builtin(operator.getitem, Tile, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _row_address(context, builder, signature, values)
    return builder.load(address, align=4, typ=vector_type(signature.args[0].dtype))


@lower_builtin(operator.setitem, Tile, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    lanes = broadcast(context, builder, values[2], signature.args[2], Lanes(signature.args[0].dtype))
    builder.store(lanes, _row_address(context, builder, signature, values), align=4)
    return context.get_dummy_value()
