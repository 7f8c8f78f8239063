"""The primitives that physics may use, besides arithmetic, comparisons and indexing.

Each is written for scalars, which is what plain Python and CUDA run, and names the version that
takes its place on the CPU's lanes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from hpcnn.kernels import lanes, vector_maths
from hpcnn.kernels.compiler import INLINED, Column, Value, physics

LOG2_E = math.log2(math.e)
# Minimax fits in turns squared, highest power first.
_COSINE = tuple(map(np.float32, (6.52961414, -25.9683161, 60.1678325, -85.4501656, 64.939119, -19.7392045)))
_SINE = tuple(map(np.float32, (-12.2712679, 41.2053986, -76.5801014, 81.596184, -41.3414214, 6.28318282)))


def _on_lanes[Function: Callable[..., Any]](
    vector: Callable[..., Any], double: Callable[..., Any] | None = None, target: str = "generic"
) -> Callable[[Function], Function]:
    """Compile the decorated function for scalars, and `vector` (or, in float64, `double`) for lanes."""

    def register(scalar: Function) -> Function:
        @overload(scalar, jit_options=INLINED, strict=False, target=target)
        def choose(*kinds: Any) -> Callable[..., Any]:
            if not isinstance(kinds[0], lanes.Lanes):
                return scalar
            return double if double and kinds[0].dtype == types.float64 else vector

        return scalar

    return register


@_on_lanes(lambda condition, chosen, other: lanes.select(condition, chosen, other))
def where(condition: Value, chosen: Value, other: Value) -> Value:
    return chosen if condition else other


@_on_lanes(lambda x: lanes.square_root(x))
def sqrt(x: Value) -> Value:
    return math.sqrt(x)


@_on_lanes(vector_maths.exp2, double=lambda x: lanes.library_exp2(x))
def exp2(x: Value) -> Value:
    return math.exp2(x)


@_on_lanes(vector_maths.over_one_plus_exp2)
def over_one_plus_exp2(x: Value) -> Value:
    """x / (1 + 2^x): Swish, but for a scale on its input and output."""
    return x / (np.float32(1.0) + math.exp2(x))


@_on_lanes(vector_maths.log)
def log(x: Value) -> Value:
    return math.log(x)


@physics
def cos_sin(turns: Value) -> tuple[Value, Value]:
    """The cosine and sine of 2 pi turns, for turns between -1/2 and 1/2. CUDA's own would bring in float64."""
    z = turns * turns
    cosine, sine = z * _COSINE[0] + _COSINE[1], z * _SINE[0] + _SINE[1]
    for term in range(2, 6):
        cosine, sine = cosine * z + _COSINE[term], sine * z + _SINE[term]
    return cosine * z + np.float32(1.0), sine * turns


@_on_lanes(lambda like, value: lanes.fill(value, np.float32))
def for_each(like: Value, value: float) -> Value:
    """A float32 that all walkers share, in the form of `like`, to start a running sum."""
    return np.float32(value)


@_on_lanes(lambda word: lanes.convert(word, np.float32))
def to_float(word: Value) -> Value:
    """An integer below 2^31 as a float32."""
    return np.float32(np.int32(word))


@_on_lanes(vector_maths.round_to_integer, target="cpu")  # the GPU's is in `ptx`
def round_to_integer(x: Value) -> Value:
    """The nearest 64-bit integer, for magnitudes below 2^51."""
    return round(x)


@_on_lanes(lambda word, factor: lanes.multiply_words(word, factor))
def multiply_words(word: Value, factor: int) -> tuple[Value, Value]:
    """The high and low halves of the product of two unsigned 32-bit words."""
    product = np.uint64(np.uint32(word)) * np.uint64(factor)
    return np.uint32(product >> np.uint64(32)), np.uint32(product & np.uint64(0xFFFFFFFF))


def precision(column: Column) -> Any:
    """The float type of a column. Constants wrapped in it never promote a CUDA kernel to float64."""
    return column.dtype.type


@overload(precision, jit_options=INLINED, strict=False)
def _precision(column: Any) -> Callable[..., Any]:
    kind = column.dtype
    return lambda column: kind
