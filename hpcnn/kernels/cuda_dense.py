"""Dense Swish layers for a block of walkers whose activations stay in shared memory.

One walker to a thread would load a weight for every multiplication. Here each thread takes an eighth of
a layer's outputs for eight walkers, and holds their sums in registers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.kernels.dense import scaled
from hpcnn.kernels.gpu import THREADS, on_device
from hpcnn.kernels.maths import over_one_plus_exp2

PARTS = 8
WIDEST = 128  # a thread has 255 registers, and half of them are for the sums


def pack(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
    """The width that layers are padded to, and a flat table: each layer has its biases, then a row for each input."""
    weights, biases = scaled(weights, biases)
    width = -(-max(max(weight.shape) for weight in weights) // PARTS) * PARTS
    table = np.zeros((len(weights), 1 + width, width), np.float32)
    for layer, weight, bias in zip(table, weights, biases, strict=True):
        layer[0, : len(bias)], layer[1 : 1 + weight.shape[1], : len(bias)] = bias, weight.T
    return width, table.ravel()


@functools.cache
def dense_layers(features: int, hidden_layers: int, width: int) -> Callable[..., Any]:
    """A function of (rows, table) that every thread of the block calls, and that returns its own walker's output.

    `rows` is in shared memory, with a column for each thread, and starts with the inputs.
    """
    outputs, groups, stride = width // PARTS, THREADS // PARTS, (1 + width) * width

    @on_device
    def evaluate(rows: Any, table: Any) -> Any:
        thread = np.uint32(cuda.threadIdx.x)
        # Neighbouring threads take neighbouring walkers and weights, which keeps memory banks apart.
        group, part = thread % np.uint32(groups), thread // np.uint32(groups)
        sums, inputs = cuda.local.array((outputs, PARTS), np.float32), cuda.local.array(PARTS, np.float32)
        for layer in range(hidden_layers):
            for output in range(outputs):
                bias = table[np.uint32(layer * stride + output * PARTS + part)]
                for walker in range(PARTS):
                    sums[output, walker] = bias
            cuda.syncthreads()
            for row in range(width if layer else features):
                for walker in range(PARTS):
                    inputs[walker] = rows[row, walker * groups + group]
                at = np.uint32(layer * stride + (1 + row) * width + part)
                for output in range(outputs):
                    weight = table[at + output * PARTS]
                    for walker in range(PARTS):
                        sums[output, walker] += weight * inputs[walker]
            cuda.syncthreads()
            for output in range(outputs):
                for walker in range(PARTS):
                    rows[output * PARTS + part, walker * groups + group] = sums[output, walker]
            for output in range(outputs):
                for walker in range(PARTS):
                    place = (output * PARTS + part, walker * groups + group)
                    rows[place] = over_one_plus_exp2(rows[place])
        cuda.syncthreads()
        result = table[hidden_layers * stride]
        for row in range(width):
            result += rows[row, thread] * table[hidden_layers * stride + (1 + row) * width]
        return result

    return evaluate
