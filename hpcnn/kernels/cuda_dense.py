"""Dense Swish layers in FP32, for a warp of walkers whose activations stay in shared memory.

One walker to a thread would load a weight for every multiplication. Here each thread takes an eighth of
a layer's outputs for eight walkers, and holds their sums in registers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.kernels.dense import scaled
from hpcnn.kernels.ptx import load_four, over_one_plus_exp2, rolled, store_four
from hpcnn.kernels.warp import THREADS, on_device

WIDEST = 128  # a thread has 255 registers, and half of them are for the sums
_PARTS = 8


def pack(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> np.ndarray:
    """A flat table. Each layer has its biases, then a row for each input; the last has one row of weights."""
    weights, biases = scaled(weights, biases)
    width = max(map(len, biases))
    pieces = []
    for depth, (weight, bias) in enumerate(zip(weights[:-1], biases[:-1], strict=True)):
        rows = np.zeros((1 + (width if depth else weight.shape[1]), _row_length(width)))
        rows[0, : len(bias)], rows[1 : 1 + weight.shape[1], : len(bias)] = bias, weight.T
        # Part p has the outputs p, p + 8 and so on, and loads four of them at once.
        pieces.append(rows.reshape(len(rows), -1, 4, _PARTS).swapaxes(2, 3).ravel())
    last = np.pad(weights[-1][0], (0, width - weights[-1].shape[1]))
    return np.concatenate([*pieces, last, biases[-1]], dtype=np.float32)


def _row_length(width: int) -> int:
    return -(-width // (4 * _PARTS)) * 4 * _PARTS


@functools.cache
def dense_layers(features: int, hidden_layers: int, width: int) -> Callable[..., Any]:
    """A function of (inputs, table) that every thread calls, and that returns its own walker's output."""
    outputs, length = -(-width // _PARTS), _row_length(width)
    size, half = max(features, outputs * _PARTS) * THREADS, THREADS // 2

    @on_device
    def evaluate(inputs: Any, table: Any) -> Any:
        rows = cuda.shared.array(size, np.float32, alignment=16)
        sums = cuda.local.array((outputs, 8), np.float32)
        thread = cuda.threadIdx.x
        column, part = 4 * (thread & 3), thread >> 2
        cuda.syncwarp()
        for feature in range(features):
            rows[feature * THREADS + thread] = inputs[feature]
        at = 4 * part
        for layer in range(rolled(hidden_layers)):
            for output in range(outputs):
                bias = load_four(table, at + output // 4 * 4 * _PARTS)[output % 4]
                for walker in range(8):
                    sums[output, walker] = bias
            at += length
            cuda.syncwarp()
            for row in range(width if layer else features):
                x = load_four(rows, row * THREADS + column) + load_four(rows, row * THREADS + column + half)
                for output in range(outputs):
                    weight = load_four(table, at + output // 4 * 4 * _PARTS)[output % 4]
                    for walker in range(8):
                        sums[output, walker] += weight * x[walker]
                at += length
            cuda.syncwarp()
            for output in range(outputs):
                place = (output * _PARTS + part) * THREADS + column
                store_four(rows, place, _activated(sums[output], 0))
                store_four(rows, place + half, _activated(sums[output], 4))
        cuda.syncwarp()
        at = len(table) - 1 - width
        result = table[at + width]
        for row in range(width):
            result += rows[row * THREADS + thread] * table[np.uintp(at + row)]
        return result

    return evaluate


@on_device
def _activated(sums: Any, first: int) -> tuple[Any, ...]:
    return (
        over_one_plus_exp2(sums[first]),
        over_one_plus_exp2(sums[first + 1]),
        over_one_plus_exp2(sums[first + 2]),
        over_one_plus_exp2(sums[first + 3]),
    )
