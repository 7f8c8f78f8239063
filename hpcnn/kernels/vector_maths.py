"""Elementary functions on float32 lanes, good to about one part in 10^7.

A call into the C library would go lane by lane. The polynomials are minimax fits.
"""

import numpy as np

from hpcnn.kernels.compiler import Value, physics
from hpcnn.kernels.lanes import convert, reinterpret, select

# Adding these leaves a rounded integer in the low bits; the first adds float32's exponent bias too.
_ROUND_TO_EXPONENT = 1.5 * 2.0**23 + 127
_ROUND_TO_INT64 = 1.5 * 2.0**52
_ROUND_TO_EXPONENT_BITS = int(np.float32(_ROUND_TO_EXPONENT).view(np.int32))
_ROUND_TO_INT64_BITS = int(np.float64(_ROUND_TO_INT64).view(np.int64))
_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))


@physics
def exp2(x: Value) -> Value:
    # This range keeps products of the result clear of slow subnormal numbers.
    x = select(x < -64.0, -64.0, x)
    x = select(x > 64.0, 64.0, x)
    rounded = x + _ROUND_TO_EXPONENT
    f = x - (rounded - _ROUND_TO_EXPONENT)
    series = (((0.00132647291 * f + 0.00967151264) * f + 0.0555073374) * f + 0.240222421) * f + 0.693146978
    return (series * f + 1.0) * reinterpret(reinterpret(rounded, np.int32) << 23, np.float32)


@physics
def over_one_plus_exp2(x: Value) -> Value:
    """The fractional power is a ratio of quadratics, which shares the one division."""
    rounded = x + _ROUND_TO_EXPONENT
    f = x - (rounded - _ROUND_TO_EXPONENT)
    above, below = (f + 8.67783884) * f + 25.0391067, (f - 8.67783884) * f + 25.0391067
    exponent = reinterpret(rounded, np.int32)
    exponent = select(exponent < _ROUND_TO_EXPONENT_BITS - 64, _ROUND_TO_EXPONENT_BITS - 64, exponent)
    exponent = select(exponent > _ROUND_TO_EXPONENT_BITS + 32, _ROUND_TO_EXPONENT_BITS + 32, exponent)
    return x * below / (above * reinterpret(exponent << 23, np.float32) + below)


@physics
def log(x: Value) -> Value:
    """For positive, normal x."""
    bits = reinterpret(x, np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = reinterpret(bits - (exponent << 23), np.float32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    return convert(exponent, np.float32) * 0.693147181 + s * (((2 / 7 * z + 2 / 5) * z + 2 / 3) * z + 2.0)


@physics
def round_to_integer(x: Value) -> Value:
    # Before AVX-512 there is no vector conversion to 64-bit integers.
    return reinterpret(convert(x, np.float64) + _ROUND_TO_INT64, np.int64) - _ROUND_TO_INT64_BITS
