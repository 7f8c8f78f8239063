"""Counter-based random numbers: Philox4x32-10 (Salmon et al., SC11) and the Box-Muller transform.

The key is the 64-bit seed. The counter is (walker, block, step, run), so a walker's numbers do
not depend on which rank holds it, and no two steps, runs or seeds share any.
"""

import numpy as np

from hpcnn.kernels.compiler import Value, physics
from hpcnn.kernels.maths import cos_sin, log, multiply_words, sqrt, to_float

# (low half of the seed, high half of the seed, step, run)
type Stream = tuple[int, int, int, int]


@physics
def philox(walker: Value, block: int, stream: Stream) -> tuple[Value, Value, Value, Value]:
    """Four random 32-bit words."""
    key0, key1, step, run = stream
    zero = walker ^ walker
    a, b, c, d = walker, zero ^ np.uint32(block), zero ^ np.uint32(step), zero ^ np.uint32(run)
    for _ in range(10):
        high0, low0 = multiply_words(a, 0xD2511F53)
        high1, low1 = multiply_words(c, 0xCD9E8D57)
        a, b, c, d = high1 ^ b ^ np.uint32(key0), low1, high0 ^ d ^ np.uint32(key1), low0
        key0, key1 = (key0 + 0x9E3779B9) & 0xFFFFFFFF, (key1 + 0xBB67AE85) & 0xFFFFFFFF
    return a, b, c, d


@physics
def uniform(word: Value) -> Value:
    """A multiple of 2^-24 in [0, 1), from a word's top bits."""
    return to_float(word >> np.uint32(8)) * np.float32(2.0**-24)


@physics
def normal_pair(word: Value, angle_bits: Value) -> tuple[Value, Value]:
    """Two standard normal deviates, from a word's top 24 bits and the low 16 of `angle_bits`.

    Forty bits a pair let one Philox block move two atoms. The deviates reach 5.9, and their
    variance is 1 to within 10^-7.
    """
    radius = sqrt(np.float32(-2.0) * log(uniform(word) + np.float32(2.0**-25)))
    turns = to_float(angle_bits & np.uint32(0xFFFF)) * np.float32(2.0**-16) + np.float32(2.0**-17 - 0.5)
    cosine, sine = cos_sin(turns)
    return radius * cosine, radius * sine


@physics
def spare_bits(first: Value, second: Value) -> Value:
    """Sixteen bits from the bytes that `uniform` ignores in two words."""
    return (first << np.uint32(8)) | (second & np.uint32(0xFF))
