"""One walker's guiding function: ln psi, its gradient, and its Laplacian weighted by inverse masses.

`guide.py` writes the two tables, and docs/guiding.md gives the terms. The integers are a header and then one record
for each term, which ends with the place of the term's floats. The floats begin with the atoms' inverse masses.
"""

import numpy as np

from hpcnn.dmc.guide import ANGLES, BONDS, COORDINATES, DEGREE, HEADER, PAIRS, STEPS
from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import for_each, sqrt
from hpcnn.potentials.geometry import squared_distance

# The work rows hold three numbers for each step that serves triples, then 1/r, x, x' and x'' of each bond.
_BOND_ROWS, _FIRST_BOND = 4, 3 * STEPS // 2
_ONE, _TWO = np.float32(1.0), np.float32(2.0)

type Triple = tuple[Value, Value, Value]


def work_rows(layout: np.ndarray) -> int:
    return _FIRST_BOND + _BOND_ROWS * int(layout[BONDS])


@physics
def evaluate(x: Column, gradient: Column, work: Column, layout: Table, numbers: Table) -> tuple[Value, Value]:
    """Returns ln psi and its Laplacian, and adds its gradient to `gradient`."""
    value = laplacian = for_each(x[0], 0.0)
    degree, record = layout[DEGREE], HEADER
    for _ in range(layout[COORDINATES]):
        atom, row = layout[record], 3 * layout[record] + layout[record + 1]
        own, first, second, _, _, _ = _confined(x[row], numbers, layout[record + 2], degree)
        gradient[row] = gradient[row] + first
        value, laplacian, record = value + own, laplacian + second * numbers[atom], record + 3
    for bond in range(layout[BONDS]):
        i, j, row = layout[record], layout[record + 1], _FIRST_BOND + _BOND_ROWS * bond
        length = sqrt(squared_distance(x, i, j))
        work[row] = inverse = _ONE / length
        own, first, second, work[row + 1], work[row + 2], work[row + 3] = _confined(
            length, numbers, layout[record + 2], degree
        )
        laplacian += _stretch(x, gradient, numbers, i, j, inverse, first, second)
        value, record = value + own, record + 3
    for _ in range(layout[ANGLES]):
        own, curvature = _angle(x, gradient, work, layout, record, numbers)
        value, laplacian, record = value + own, laplacian + curvature, record + 6
    for _ in range(layout[PAIRS]):
        own, curvature = _pair(x, gradient, work, layout, record, numbers)
        value, laplacian, record = value + own, laplacian + curvature, record + 4 + 4 * layout[record + 2]
    return value, laplacian


@physics
def _confined(r: Value, numbers: Table, at: int, degree: int) -> tuple[Value, Value, Value, Value, Value, Value]:
    """A hyperbola in y plus a polynomial in x = y / sqrt(1 + y^2); then x. Each comes with two derivatives in r."""
    scale, depth = numbers[at + 1], numbers[at + 2]
    y = (r - numbers[at]) * scale
    root = sqrt(y * y + _ONE)
    inverse = _ONE / root
    x, dx = y * inverse, inverse * inverse * inverse * scale
    ddx = dx * x * inverse * (scale * np.float32(-3.0))
    p, dp, half_ddp = _polynomial(x, numbers, at + 3, degree)
    first, second = dp * dx + x * (depth * scale), half_ddp * _TWO * dx * dx + dp * ddx + dx * (depth * scale)
    return p + (root - _ONE) * depth, first, second, x, dx, ddx


@physics
def _polynomial(x: Value, numbers: Table, at: int, degree: int) -> Triple:
    """The value, the derivative and half the second derivative. The highest power's coefficient comes first."""
    first = second = for_each(x, 0.0)
    value = for_each(x, numbers[at])
    for power in range(1, degree + 1):
        value, first, second = value * x + numbers[at + power], first * x + value, second * x + first
    return value, first, second


@physics
def _direction(x: Column, start: int, end: int, scale: Value) -> Triple:
    return (
        (x[3 * end] - x[3 * start]) * scale,
        (x[3 * end + 1] - x[3 * start + 1]) * scale,
        (x[3 * end + 2] - x[3 * start + 2]) * scale,
    )


@physics
def _stretch(
    x: Column, gradient: Column, masses: Table, i: int, j: int, inverse: Value, first: Value, second: Value
) -> Value:
    """For a function of one distance, given its derivatives: adds its gradient, and returns its Laplacian."""
    pull = first * inverse
    for axis in range(3):
        along = (x[3 * j + axis] - x[3 * i + axis]) * pull
        gradient[3 * j + axis] = gradient[3 * j + axis] + along
        gradient[3 * i + axis] = gradient[3 * i + axis] - along
    return (pull * _TWO + second) * (masses[i] + masses[j])


@physics
def _bend(
    gradient: Column, masses: Table, atoms: tuple[int, int, int], shape: tuple, first: Triple, second: tuple
) -> Value:
    """The same for a function T(r1, r2, c) of two distances from one atom and the cosine between them.

    `shape` is the two directions, 1/r1, 1/r2 and c. `first` is T_1, T_2, T_c, and `second` is T_11, T_22, T_cc, T_12,
    T_1c, T_2c.
    """
    centre, j, k = atoms
    (ux, uy, uz), (vx, vy, vz), inverse1, inverse2, c = shape
    t1, t2, tc = first
    t11, t22, tcc, t12, t1c, t2c = second
    across1, across2 = tc * inverse1, tc * inverse2
    along1, along2 = t1 - c * across1, t2 - c * across2
    _push(gradient, centre, j, k, 0, along1 * ux + across1 * vx, along2 * vx + across2 * ux)
    _push(gradient, centre, j, k, 1, along1 * uy + across1 * vy, along2 * vy + across2 * uy)
    _push(gradient, centre, j, k, 2, along1 * uz + across1 * vz, along2 * vz + across2 * uz)
    sine2 = _ONE - c * c
    curved = tcc * sine2
    own1 = (curved * inverse1 + along1 * _TWO) * inverse1 + t11
    own2 = (curved * inverse2 + along2 * _TWO) * inverse2 + t22
    shared = (
        c * t12 + sine2 * (t1c * inverse2 + t2c * inverse1) + ((_TWO - sine2) * tc - c * curved) * inverse1 * inverse2
    )
    return own1 * masses[j] + own2 * masses[k] + (shared * _TWO + own1 + own2) * masses[centre]


@physics
def _push(gradient: Column, centre: int, j: int, k: int, axis: int, on_j: Value, on_k: Value) -> None:
    gradient[3 * j + axis] = gradient[3 * j + axis] + on_j
    gradient[3 * k + axis] = gradient[3 * k + axis] + on_k
    gradient[3 * centre + axis] = gradient[3 * centre + axis] - on_j - on_k


@physics
def _shape(x: Column, atoms: tuple[int, int, int], inverse1: Value, inverse2: Value) -> tuple:
    u, v = _direction(x, atoms[0], atoms[1], inverse1), _direction(x, atoms[0], atoms[2], inverse2)
    return u, v, inverse1, inverse2, u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@physics
def _angle(
    x: Column, gradient: Column, work: Column, layout: Table, record: int, numbers: Table
) -> tuple[Value, Value]:
    """A polynomial in both bonds' x and the cosine. The record is the centre, the ends, their bonds and the place."""
    atoms, at = (layout[record], layout[record + 1], layout[record + 2]), layout[record + 5] + 0
    one, other = _FIRST_BOND + _BOND_ROWS * layout[record + 3], _FIRST_BOND + _BOND_ROWS * layout[record + 4]
    shape = _shape(x, atoms, work[one], work[other])
    x1, x2, c = work[one + 1], work[other + 1], shape[4]
    zero = for_each(c, 0.0)
    # Horner's rule, three deep. A doubled letter is half of that second derivative.
    t = t1 = t2 = tc = t11 = t22 = tcc = t12 = t1c = t2c = zero
    for rest in range(layout[DEGREE] + 1):
        q = q2 = qc = q22 = qcc = q2c = zero
        for degree in range(rest + 1):
            p, pc, pcc = _polynomial(c, numbers, at, degree)
            q, q2, qc, q22, qcc, q2c = (
                q * x2 + p,
                q2 * x2 + q,
                qc * x2 + pc,
                q22 * x2 + q2,
                qcc * x2 + pcc,
                q2c * x2 + qc,
            )
            at += degree + 1
        t11, t12, t1c = t11 * x1 + t1, t12 * x1 + t2, t1c * x1 + tc
        t, t1, t2, tc = t * x1 + q, t1 * x1 + t, t2 * x1 + q2, tc * x1 + qc
        t22, tcc, t2c = t22 * x1 + q22, tcc * x1 + qcc, t2c * x1 + q2c
    d1, d2 = work[one + 2], work[other + 2]
    t11, t22 = t11 * _TWO * d1 * d1 + t1 * work[one + 3], t22 * _TWO * d2 * d2 + t2 * work[other + 3]
    second = t11, t22, tcc * _TWO, t12 * d1 * d2, t1c * d1, t2c * d2
    return t, _bend(gradient, numbers, atoms, shape, (t1 * d1, t2 * d2, tc), second)


@physics
def _pair(x: Column, gradient: Column, work: Column, layout: Table, record: int, numbers: Table) -> tuple[Value, Value]:
    """Steps s = 1 / (1 + (r / r_n)^8). The record is two atoms, a count of triples, the place, and those triples."""
    i, k, at = layout[record], layout[record + 1], layout[record + 3]
    square = squared_distance(x, i, k)
    inverse, eighth = _ONE / sqrt(square), (square * square) * (square * square)
    value = first = second = for_each(square, 0.0)
    for step in range(STEPS):
        s = _ONE / (eighth * numbers[at + step] + _ONE)
        ds = (s * s - s) * (inverse * np.float32(8.0))
        dds = ds * (s * np.float32(16.0) - np.float32(9.0)) * inverse
        weight = numbers[at + STEPS + step]
        value, first, second = value + s * weight, first + ds * weight, second + dds * weight
        if step % 2:
            work[step // 2 * 3], work[step // 2 * 3 + 1], work[step // 2 * 3 + 2] = s, ds, dds
    laplacian = _stretch(x, gradient, numbers, i, k, inverse, first, second)
    for triple in range(record + 4, record + 4 + 4 * layout[record + 2], 4):
        centre = layout[triple]
        atoms = centre, layout[triple + 1], np.int32(i + k - centre)
        own, curvature = _triple(x, gradient, work, atoms, layout[triple + 2], inverse, numbers, layout[triple + 3])
        value, laplacian = value + own, laplacian + curvature
    return value, laplacian


@physics
def _mixed(work: Column, numbers: Table, at: int) -> Triple:
    """A weighted sum of the steps, and its two derivatives."""
    value, first, second = work[0] * numbers[at], work[1] * numbers[at], work[2] * numbers[at]
    for step in range(1, STEPS // 2):
        weight, row = numbers[at + step], 3 * step
        value, first, second = (
            value + work[row] * weight,
            first + work[row + 1] * weight,
            second + work[row + 2] * weight,
        )
    return value, first, second


@physics
def _triple(
    x: Column, gradient: Column, work: Column, atoms: tuple, bond: int, inverse: Value, numbers: Table, at: int
) -> tuple[Value, Value]:
    """A bond and a third atom: steps in the third's distance from the centre, times c, c^2, c^3, x and x c."""
    row, size = _FIRST_BOND + _BOND_ROWS * bond, STEPS // 2
    shape = _shape(x, atoms, work[row], inverse)
    c, y, dy = shape[4], work[row + 1], work[row + 2]
    # Horner's rule in c again.
    t, t2, t22 = _mixed(work, numbers, at + 2 * size)
    a, a2, a22 = _mixed(work, numbers, at + size)
    tc, t2c, tcc = t, t2, t
    t, t2, t22 = t * c + a, t2 * c + a2, t22 * c + a22
    a, a2, a22 = _mixed(work, numbers, at)
    tyc, ty2c, ty22c = _mixed(work, numbers, at + 4 * size)
    tc, t2c = tc * c + t, t2c * c + t2
    tcc = tcc * c + tc
    t, t2, t22 = t * c + a + tyc * y, t2 * c + a2 + ty2c * y, t22 * c + a22 + ty22c * y
    a, a2, a22 = _mixed(work, numbers, at + 3 * size)
    tc, t2c, ty = tc * c + t, t2c * c + t2, tyc * c + a
    second = ty * work[row + 3], t22 * c + a22 * y, tcc * _TWO, (ty2c * c + a2) * dy, tyc * dy, t2c
    return t * c + a * y, _bend(gradient, numbers, atoms, shape, (ty * dy, t2 * c + a2 * y, tc), second)
