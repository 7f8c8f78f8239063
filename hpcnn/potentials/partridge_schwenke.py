"""The mass-independent H2O surface of Partridge and Schwenke, J. Chem. Phys. 106, 4618 (1997)."""

import math

import numpy as np

from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import LOG2_E, exp2, precision, sqrt
from hpcnn.potentials.base import DATA, CompiledPotential
from hpcnn.potentials.geometry import squared_distance

# The surface was fitted with these conversion factors, so they are part of it.
_ANGSTROM = 1 / 0.529177249
_CM1 = 4.556335e-6

_SCALE = 0.999677885
_BOND = 0.958649 * _ANGSTROM
_COSINE = math.cos(math.radians(104.3475))
_MORSE_DEPTH = _SCALE * 42290.92019288289 * _CM1
_MORSE_RANGE = 2.587949757553683 / _ANGSTROM * LOG2_E
_MORSE_BOND = 0.9519607159623009 * _ANGSTROM
_REPULSION = _SCALE * 16.94879431193463 * _CM1
_REPULSION_RANGE = 12.66426998162947 / _ANGSTROM * LOG2_E
_DAMPING = 2 * (_BOND / _ANGSTROM) ** 2 * LOG2_E
_LOWEST_ENERGY = -1.910936e-6
_STRETCH_DEGREE, _TOTAL_DEGREE = 8, 14


@physics
def energy(x: Column, layout: Table, numbers: Table, scratch: Column) -> Value:
    """Hartree above the minimum, for O, H, H in bohr. `numbers` comes from `_horner_table`."""
    real = precision(x)
    square1, square2, square_hh = squared_distance(x, 0, 1), squared_distance(x, 0, 2), squared_distance(x, 1, 2)
    r1, r2 = sqrt(square1), sqrt(square2)
    bend = (square1 + square2 - square_hh) / (real(2.0) * r1 * r2) - real(_COSINE)
    stretch1, stretch2 = r1 * real(1 / _BOND) - real(1.0), r2 * real(1 / _BOND) - real(1.0)
    morse1 = exp2((real(_MORSE_BOND) - r1) * real(_MORSE_RANGE)) - real(1.0)
    morse2 = exp2((real(_MORSE_BOND) - r2) * real(_MORSE_RANGE)) - real(1.0)
    repulsion = exp2((real(_ANGSTROM) - sqrt(square_hh)) * real(_REPULSION_RANGE))
    damping = exp2((stretch1 * stretch1 + stretch2 * stretch2) * real(-_DAMPING))
    two_body = real(_MORSE_DEPTH) * (morse1 * morse1 + morse2 * morse2) + real(_REPULSION) * repulsion
    return (
        two_body
        + numbers[0]
        + damping * _polynomial(stretch1 + stretch2, stretch1 * stretch2, bend, layout[0], numbers)
    )


@physics
def _polynomial(total: Value, product: Value, bend: Value, degree: int, numbers: Table) -> Value:
    """Nested Horner sums in the stretches' product, their total and the bend.

    Even and odd powers of the bend are summed apart, to keep the multipliers busy. `degree` is
    not a constant because LLVM, once it unrolls these loops, spills every coefficient.
    """
    at = 1
    square = bend * bend
    result = zero = bend - bend
    for product_power in range(degree // 2, -1, -1):
        in_total = zero
        for total_power in range(degree - 2 * product_power, -1, -1):
            odd, even = square * numbers[at] + numbers[at + 2], square * numbers[at + 1] + numbers[at + 3]
            at += 4
            for _ in range((_TOTAL_DEGREE - total_power - 2 * product_power) // 2 - 1):
                odd, even = odd * square + numbers[at], even * square + numbers[at + 1]
                at += 2
            in_total = in_total * total + (odd * bend + even)
        result = result * product + in_total
    return result


def _horner_table() -> np.ndarray:
    """The constant term, then the coefficients in the order that `_polynomial` reads them."""
    # power_sums[n][a] is the coefficient of (x + y)^a (xy)^((n - a)/2) in x^n + y^n.
    size = _STRETCH_DEGREE + 1
    power_sums = [2 * np.eye(size)[0], np.eye(size)[1]]
    while len(power_sums) < size:
        power_sums.append(np.roll(power_sums[-1], 1) - power_sums[-2])
    published = np.loadtxt(DATA / "partridge_schwenke.txt")
    coefficients = np.zeros((size, size, _TOTAL_DEGREE + 2))
    for (i, j, k), value in zip(published[1:, :3].astype(int), published[1:, 3] * _CM1, strict=True):
        for total_power in range(i - j, -1, -2):
            coefficients[(i + j - total_power) // 2, total_power, k] += value * power_sums[i - j][total_power]
    # The wells' depths nearly cancel the first coefficient; they are summed here, in float64.
    table = [2 * published[0, 3] * _CM1 - 2 * _MORSE_DEPTH - _LOWEST_ENERGY]
    for product_power in range(_STRETCH_DEGREE // 2, -1, -1):
        for total_power in range(_STRETCH_DEGREE - 2 * product_power, -1, -1):
            highest = (_TOTAL_DEGREE - total_power - 2 * product_power) | 1
            table.extend(coefficients[product_power, total_power, highest::-1])
    return np.array(table)


def load() -> CompiledPotential:
    return CompiledPotential(
        name="ps-h2o",
        elements=("O", "H", "H"),
        zero_hartree=_LOWEST_ENERGY,
        citation="H. Partridge and D. W. Schwenke, J. Chem. Phys. 106, 4618 (1997)",
        surface=energy,
        layout=np.array([_STRETCH_DEGREE], np.int32),
        numbers=_horner_table(),
    )
