"""One walker's time step: diffusion, then weighting and branching (Anderson, 1975)."""

import numpy as np

from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import LOG2_E, exp2, round_to_integer, where
from hpcnn.kernels.philox import Stream, normal_pair, philox, spare_bits, uniform

# Sums over walkers are integers in units of 1/FIXED_ONE, so their order does not matter.
FIXED_BITS = 24
FIXED_ONE = 2**FIXED_BITS
# A weight that grows this much in one step is an explosion. Refusing it keeps the sums in range.
LARGEST_GROWTH = 64.0
_LARGEST_EXCESS = 40.0
_SMALLEST_WEIGHT = 2.0**-40
_LARGEST_SQUARE = 2.0**26


@physics
def diffuse(old: Column, new: Column, widths: Table, atoms: int, walker: Value, stream: Stream) -> Value:
    """Displace each atom by normal deviates of its width, and return a spare uniform deviate.

    A Philox block moves two atoms. The spare comes from the last block, which moves one or none.
    """
    for block in range(atoms // 2):
        a, b, c, d = philox(walker, block, stream)
        x1, y1 = normal_pair(a, d)
        z1, x2 = normal_pair(b, d >> np.uint32(16))
        y2, z2 = normal_pair(c, spare_bits(a, b))
        _move(old, new, 2 * block, widths, x1, y1, z1)
        _move(old, new, 2 * block + 1, widths, x2, y2, z2)
    a, b, c, d = philox(walker, atoms // 2, stream)
    if atoms % 2:
        x1, y1 = normal_pair(a, d)
        z1, _ = normal_pair(b, d >> np.uint32(16))
        _move(old, new, atoms - 1, widths, x1, y1, z1)
    return uniform(c)


@physics
def _move(old: Column, new: Column, atom: int, widths: Table, x: Value, y: Value, z: Value) -> None:
    new[3 * atom] = old[3 * atom] + x * widths[atom]
    new[3 * atom + 1] = old[3 * atom + 1] + y * widths[atom]
    new[3 * atom + 2] = old[3 * atom + 2] + z * widths[atom]


@physics
def excess_and_growth(energy: Value, reference: Value, time_step: Value) -> tuple[Value, Value]:
    """(V - V_ref) dtau, and the factor exp(-(V - V_ref) dtau) on the walker's weight."""
    excess = (energy - reference) * time_step
    excess = where(excess > np.float32(_LARGEST_EXCESS), np.float32(_LARGEST_EXCESS), excess)
    return excess, exp2(excess * np.float32(-LOG2_E))


@physics
def bounded(excess: Value) -> Value:
    """Within the range that the sums allow."""
    excess = where(excess > np.float32(_LARGEST_EXCESS), np.float32(_LARGEST_EXCESS), excess)
    return where(excess < np.float32(-_LARGEST_EXCESS), np.float32(-_LARGEST_EXCESS), excess)


@physics
def is_sound(energy: Value, growth: Value, floor: Value) -> Value:
    """False for NaN, infinity, a hole in the surface, or an explosion."""
    return (energy >= floor) & (energy < np.float32(np.inf)) & (growth < np.float32(LARGEST_GROWTH))


@physics
def fixed(value: Value) -> Value:
    return round_to_integer(value * np.float32(FIXED_ONE))


@physics
def copies_of(growth: Value, chance: Value) -> Value:
    """floor(growth + chance), added as integers: a float32 sum would round up too often."""
    return (fixed(growth) + fixed(chance)) >> FIXED_BITS


@physics
def reweighted(weight: Value, growth: Value) -> Value:
    weight = weight * growth
    return where(weight < np.float32(_SMALLEST_WEIGHT), np.float32(0.0), weight)


@physics
def fixed_square(weight: Value) -> Value:
    """The squared weight, which only decides when to resample, and so may be capped."""
    square = weight * weight
    return fixed(where(square > np.float32(_LARGEST_SQUARE), np.float32(_LARGEST_SQUARE), square))
