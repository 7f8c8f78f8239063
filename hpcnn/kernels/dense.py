"""Dense Swish layers, blocked so that six outputs accumulate in registers."""

from collections.abc import Sequence

import numpy as np

from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import LOG2_E, for_each, over_one_plus_exp2

BLOCK = 6


def scaled(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The layers for activations that are carried times -log2(e), which saves a multiplication in each Swish."""
    return [weights[0] * -LOG2_E, *weights[1:-1], weights[-1] / -LOG2_E], [
        *(bias * -LOG2_E for bias in biases[:-1]),
        biases[-1],
    ]


def pack(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> tuple[list[int], np.ndarray]:
    """The padded layer sizes and the flat table for `evaluate`; weights are (outputs, inputs)."""
    weights, biases = scaled(weights, biases)
    sizes, pieces = [weights[0].shape[1]], []
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        padded = np.zeros((-(-len(bias) // BLOCK) * BLOCK, 1 + sizes[-1]))
        padded[: len(bias), 0], padded[: len(bias), 1 : 1 + weight.shape[1]] = bias, weight
        pieces.append(padded.reshape(-1, BLOCK, padded.shape[1]).transpose(0, 2, 1).ravel())
        sizes.append(len(padded))
    return sizes, np.concatenate([*pieces, biases[-1], np.pad(weights[-1][0], (0, sizes[-1] - weights[-1].shape[1]))])


@physics
def _layer(rows: Column, source: int, inputs: int, target: int, outputs: int, numbers: Table, at: int) -> int:
    like = rows[source]
    for block in range(target, target + outputs, BLOCK):
        a, b, c = for_each(like, numbers[at]), for_each(like, numbers[at + 1]), for_each(like, numbers[at + 2])
        d, e, f = for_each(like, numbers[at + 3]), for_each(like, numbers[at + 4]), for_each(like, numbers[at + 5])
        at += BLOCK
        for row in range(source, source + inputs):
            x = rows[row]
            a, b, c = a + x * numbers[at], b + x * numbers[at + 1], c + x * numbers[at + 2]
            d, e, f = d + x * numbers[at + 3], e + x * numbers[at + 4], f + x * numbers[at + 5]
            at += BLOCK
        rows[block], rows[block + 1], rows[block + 2] = a, b, c
        rows[block + 3], rows[block + 4], rows[block + 5] = d, e, f
    for row in range(target, target + outputs):
        rows[row] = over_one_plus_exp2(rows[row])
    return at


@physics
def evaluate(rows: Column, widest: int, layout: Table, sizes_at: int, layers: int, numbers: Table, at: int) -> Value:
    """The network's output for the inputs at the top of `rows`, which holds 2 * widest rows.

    The sizes from `pack` start at layout[sizes_at], and its table at numbers[at].
    """
    source = 0
    for size in range(sizes_at, sizes_at + layers):
        at = _layer(rows, source, layout[size], widest - source, layout[size + 1], numbers, at)
        source = widest - source
    even, odd = for_each(rows[0], numbers[at]), for_each(rows[0], 0.0)
    for row in range(0, layout[sizes_at + layers], 2):
        even += rows[source + row] * numbers[at + 1 + row]
        odd += rows[source + row + 1] * numbers[at + 2 + row]
    return even + odd
