"""A triatomic's J = 0 Hamiltonian in valence coordinates: two bond lengths and the cosine of their angle.

The volume element is dr1 dr2 dcos, and the wave function is multiplied by r1 r2. The kinetic energy is the
exact form (1/2) sum G_ij dpsi/dq_i dpsi/dq_j with Wilson's G matrix, which is regular at linear geometries.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

_SAME_LENGTH_BOHR = 0.01
_LINEAR_COSINE = np.cos(np.radians(179))


class Triatomic(NamedTuple):
    atoms: tuple[int, int, int]  # an end, the centre and the other end
    masses: np.ndarray  # in that order
    minimum: np.ndarray  # r1, r2 and the cosine
    symmetric: bool  # ABA

    @property
    def linear(self) -> bool:
        return bool(self.minimum[2] < _LINEAR_COSINE)

    def cartesian(self, first: np.ndarray, second: np.ndarray, cosine: np.ndarray) -> np.ndarray:
        """Broadcasts the coordinates to (..., 3, 3), with the atoms back in their given order."""
        geometries = np.zeros((*np.broadcast(first, second, cosine).shape, 3, 3))
        geometries[..., self.atoms[0], 0] = first
        geometries[..., self.atoms[2], 0] = second * cosine
        geometries[..., self.atoms[2], 1] = second * np.sqrt(1 - cosine**2)
        return geometries

    def inverse_masses(self) -> np.ndarray:
        """G at the minimum for each bond and for the angle."""
        bonds, (first, second, cosine) = 1 / self.masses[::2] + 1 / self.masses[1], self.minimum
        angle = bonds[0] / first**2 + bonds[1] / second**2 - 2 * cosine / (self.masses[1] * first * second)
        return np.append(bonds, angle)


class Axis(NamedTuple):
    """Orthonormal functions of one coordinate, as (points, functions), times the root of the quadrature weight."""

    points: np.ndarray
    values: np.ndarray
    slopes: np.ndarray


def describe(minimum: np.ndarray, masses: np.ndarray) -> Triatomic:
    """The centre is the atom between two equal bonds to equal masses, or else the one at the widest angle."""

    def about(centre: int) -> Triatomic:
        first, second = (atom for atom in range(3) if atom != centre)
        bonds = minimum[[first, second]] - minimum[centre]
        lengths = np.linalg.norm(bonds, axis=1)
        cosine = np.clip(bonds[0] @ bonds[1] / lengths.prod(), -1, 1)
        symmetric = bool(np.isclose(masses[first], masses[second]) and np.ptp(lengths) < _SAME_LENGTH_BOHR)
        coordinates = np.append([lengths.mean()] * 2 if symmetric else lengths, cosine)
        return Triatomic((first, centre, second), masses[[first, centre, second]], coordinates, symmetric)

    return min(map(about, range(3)), key=lambda one: (not one.symmetric, one.minimum[2]))


def polynomials(low: float, high: float, size: int) -> Axis:
    """Legendre polynomials on their Gauss points. They need not vanish at an end, such as a linear geometry."""
    nodes, weights = legendre.leggauss(size)
    coefficients, half = np.diag(np.sqrt(np.arange(size) + 0.5)), (high - low) / 2
    values, slopes = (
        legendre.legval(nodes, series).T * np.sqrt(weights)[:, None]
        for series in (coefficients, legendre.legder(coefficients) / half)
    )
    return Axis(low + half * (nodes + 1), values, slopes)


def contract(axis: Axis, inverse_mass: np.ndarray | float, potential: np.ndarray, size: int) -> tuple[np.ndarray, Axis]:
    """The lowest levels and eigenfunctions of one coordinate, with an oscillator's signs: <n|q|n + 1> > 0."""
    kinetic = _integral(axis.slopes, inverse_mass / 2, axis.slopes)
    energies, vectors = np.linalg.eigh(kinetic + _integral(axis.values, potential, axis.values))
    values = axis.values @ vectors[:, :size]
    steps = np.diag(_integral(values, axis.points, values), 1)
    signs = np.cumprod(np.append(1, np.where(steps < 0, -1, 1)))
    return energies[:size], Axis(axis.points, values * signs, axis.slopes @ vectors[:, :size] * signs)


def hamiltonian(molecule: Triatomic, axes: list[Axis], potential: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The matrix between the products of the axes' functions for which `kept` is true, in C order.

    Every term is a matrix over the bonds times one over the angle; the potential has a term for each angle.
    """
    first, second, angle = (axis.values for axis in axes)
    on_first, on_second, on_angle = _kinetic_terms(molecule, axes)
    on_angle = np.concatenate([on_angle, angle[:, :, None] * angle[:, None, :]])
    pairs = np.nonzero(kept.any(axis=2))
    rows = []
    for i in range(len(kept)):
        half_done = np.tensordot(first[:, i, None] * first, potential, (0, 0))
        for j in np.flatnonzero(kept[i].any(axis=1)):
            kinetic = (on_first[:, i, pairs[0]] * on_second[:, j, pairs[1]]).T
            on_bonds = np.hstack([kinetic, ((second[:, j, None] * second).T @ half_done)[pairs]])
            block = np.tensordot(on_bonds, on_angle[:, kept[i, j]], 1)
            rows.append(block.transpose(1, 0, 2)[:, kept[pairs]])
    return np.concatenate(rows)


def _kinetic_terms(molecule: Triatomic, axes: list[Axis]) -> list[np.ndarray]:
    """For each axis, its factor in every term: (terms, functions, functions)."""
    (r1, f1, s1), (r2, f2, s2), (x, f3, s3) = axes
    # The factor r in the wave function turns d/dr into d/dr - 1/r.
    s1, s2 = s1 - f1 / r1[:, None], s2 - f2 / r2[:, None]
    (g1, g2, _), centre, sine2 = molecule.inverse_masses(), 1 / molecule.masses[1], 1 - x**2
    one1, one2, one3 = (np.eye(axis.values.shape[1]) for axis in axes)
    over_r1, over_r2, bend = _integral(f1, 1 / r1, f1), _integral(f2, 1 / r2, f2), _integral(s3, sine2, s3)
    diagonal = [
        (g1 * s1.T @ s1, one2, one3),
        (one1, g2 * s2.T @ s2, one3),
        (_integral(f1, g1 / r1**2, f1), one2, bend),
        (one1, _integral(f2, g2 / r2**2, f2), bend),
        (over_r1, over_r2, _integral(s3, -2 * centre * x * sine2, s3)),
    ]
    coupling = [
        (s1.T @ f1, f2.T @ s2, _integral(f3, centre * x, f3)),
        (s1.T @ f1, over_r2, _integral(f3, centre * sine2, s3)),
        (over_r1, s2.T @ f2, _integral(f3, centre * sine2, s3)),
    ]
    terms = diagonal + coupling + [(a.T, b.T, c.T) for a, b, c in coupling]
    on_first, on_second, on_angle = map(np.array, zip(*terms, strict=True))
    return [on_first / 2, on_second, on_angle]


def _integral(left: np.ndarray, function: np.ndarray | float, right: np.ndarray) -> np.ndarray:
    return (left.T * function) @ right
