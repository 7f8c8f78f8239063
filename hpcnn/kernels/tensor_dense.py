"""Dense Swish layers on tensor cores, as accurate as FP32.

Weights and activations are each split into two float16 numbers, and three of the four products are summed.
A warp takes 16 walkers at a time. One layer's results land in the threads that need them as the next one's
inputs, so activations never leave the registers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.kernels.dense import scaled
from hpcnn.kernels.maths import LOG2_E
from hpcnn.kernels.ptx import load_four, multiply_tiles, over_one_plus_exp2, rolled, split
from hpcnn.kernels.warp import THREADS, on_device

OLDEST_CAPABILITY = (8, 0)
_TILE = 16
_STRIDE = THREADS + 4  # keeps the memory banks apart
_LARGEST_WEIGHT = 2.0**14


def is_in_range(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], reach: np.ndarray) -> bool:
    """Whether float16 is sure to hold the activations, for inputs of at most these magnitudes."""
    for weight, bias in zip(weights[:-2], biases[:-2], strict=True):
        reach = np.abs(weight) @ reach + np.abs(bias)
        if reach.max() * LOG2_E > np.finfo(np.float16).max:
            return False
    return True


def pack(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> np.ndarray:
    """A flat table, in which a warp finds each 16 outputs' biases and scale, then their weights.

    Every piece has four 32-bit words for each thread. The last layer's weights stand in the place of biases.
    """
    weights, biases = scaled(weights, biases)
    width, pieces = _tiles(max(map(len, biases))) * _TILE, []
    for depth, (weight, bias) in enumerate(zip(weights[:-1], biases[:-1], strict=True)):
        # A power of two lifts the small halves of the weights clear of float16's subnormal numbers.
        scale = 2.0 ** np.floor(np.log2(_LARGEST_WEIGHT / (np.abs(weight).max() or 1.0)))
        matrix = np.zeros((width, width if depth else _tiles(weight.shape[1]) * _TILE))
        matrix[: len(bias), : weight.shape[1]] = weight * scale
        high = matrix.astype(np.float16)
        halves = np.stack([high, (matrix - high).astype(np.float16)])
        # To (16 outputs, 16 inputs, 8 outputs, output, thread of four, high or low, 8 inputs, 2 inputs).
        halves = halves.reshape(2, width // _TILE, 2, 8, -1, 2, 4, 2).transpose(1, 4, 2, 3, 6, 0, 5, 7)
        words = np.ascontiguousarray(halves).reshape(width // _TILE, -1).view(np.float32)
        scales = np.full(4 * THREADS, 1 / scale, np.float32)
        pieces += [scales, np.hstack([_by_thread(bias, width), words]).ravel()]
    return np.concatenate([*pieces, _by_thread(weights[-1][0], width).ravel(), biases[-1].astype(np.float32)])


def _tiles(count: int) -> int:
    return -(-count // _TILE)


def _by_thread(values: np.ndarray, width: int) -> np.ndarray:
    """(tiles, 4 THREADS). Thread t of every four has a tile's columns 2t, 2t + 1, 2t + 8 and 2t + 9."""
    columns = np.pad(values, (0, width - len(values))).reshape(-1, 2, 4, 2).swapaxes(1, 2)
    return np.tile(columns.reshape(-1, _TILE), THREADS // 4).astype(np.float32)


@functools.cache
def dense_layers(features: int, hidden_layers: int, width: int) -> Callable[..., Any]:
    """A function of (inputs, table) that every thread calls, and that returns its own walker's output."""
    depth, tiles, padded = _tiles(features), _tiles(width), _tiles(features) * _TILE
    first_layer, later_layer, most = _layer(depth, width), _layer(tiles, width), max(depth, tiles)

    @on_device
    def evaluate(inputs: Any, table: Any) -> Any:
        staged = cuda.shared.array((padded, _STRIDE), np.float32)
        outputs = cuda.shared.array((4, THREADS), np.float32)
        values = cuda.local.array((most, 8), np.float32)
        thread = np.uintp(cuda.threadIdx.x)
        group, member = thread >> np.uintp(2), thread & np.uintp(3)
        cuda.syncwarp()
        for feature in range(padded):
            staged[feature, thread] = inputs[feature] if feature < features else np.float32(0.0)
        cuda.syncwarp()
        for first in range(0, rolled(THREADS), _TILE):
            for tile in range(depth):
                for n in range(8):
                    row = np.uintp(tile * _TILE + n // 4 * 8 + n % 2) + member + member
                    values[tile, n] = staged[row, np.uintp(first + n // 2 % 2 * 8) + group]
            at = first_layer(values, table, 4 * np.intp(thread))
            for _ in range(rolled(hidden_layers - 1)):
                at = later_layer(values, table, at)
            upper = lower = np.float32(0.0)
            for tile in range(tiles):
                weights = load_four(table, at + tile * 4 * THREADS)
                for n in range(4):
                    upper += values[tile, n // 2 * 4 + n % 2] * weights[n]
                    lower += values[tile, n // 2 * 4 + n % 2 + 2] * weights[n]
            outputs[member, np.uintp(first) + group], outputs[member, np.uintp(first + 8) + group] = upper, lower
        cuda.syncwarp()
        return (outputs[0, thread] + outputs[1, thread]) + (outputs[2, thread] + outputs[3, thread]) + table[-1]

    return evaluate


def _layer(depth: int, width: int) -> Callable[..., Any]:
    """Replaces `depth` tiles of values by the layer's outputs, and returns where the next layer's table starts.

    A thread's eight values of a tile are two columns of walker g, the same of walker g + 8, then both 8 columns on.
    """
    tiles = _tiles(width)

    @on_device
    def layer(values: Any, table: Any, at: int) -> int:
        high, low = cuda.local.array((depth, 4), np.float32), cuda.local.array((depth, 4), np.float32)
        for tile in range(depth):
            for n in range(4):
                high[tile, n], low[tile, n] = split(values[tile, 2 * n], values[tile, 2 * n + 1])
        scale, zero = load_four(table, at)[0], np.float32(0.0)
        for tile in range(tiles):
            start = at + (1 + tile * (1 + 2 * depth)) * 4 * THREADS
            biases = load_four(table, start)
            for half in range(2):
                # Tensor cores truncate their sums, so the small terms are kept apart from the large.
                large = small = (zero, zero, zero, zero)
                for k in range(depth if tile * _TILE + half * 8 < width else 0):
                    weights = load_four(table, start + (1 + 2 * k + half) * 4 * THREADS)
                    large = multiply_tiles(_row(high, k), weights[:2], large)
                    small = multiply_tiles(_row(low, k), weights[:2], small)
                    small = multiply_tiles(_row(high, k), weights[2:], small)
                for n in range(4):
                    total = (large[n] + small[n]) * scale + biases[2 * half + n % 2]
                    values[tile, 4 * half + n] = over_one_plus_exp2(total)
        return at + (1 + tiles * (1 + 2 * depth)) * 4 * THREADS

    return layer


@on_device
def _row(words: Any, row: int) -> tuple[Any, ...]:
    return words[row, 0], words[row, 1], words[row, 2], words[row, 3]
