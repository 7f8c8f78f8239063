"""Distances, angles and dihedrals of many walkers, in the units that chemists quote."""

from itertools import pairwise

import numpy as np

from hpcnn.units import ANGSTROM_PER_BOHR


def distances(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) in bohr and (k, 2) to (n, k) in angstrom."""
    (link,) = _links(x, atoms)
    return (np.sqrt(_dot(link, link)) * ANGSTROM_PER_BOHR).T


def angles(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) and (k, 3) to (n, k) in degrees, at the middle atom."""
    first, second = _links(x, atoms)
    cosines = -_dot(first, second) / np.sqrt(_dot(first, first) * _dot(second, second))
    return np.degrees(np.arccos(np.clip(cosines, -1, 1))).T


def dihedrals(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) and (k, 4) to (n, k) from -180 to 180 degrees, with IUPAC's sign: clockwise is positive."""
    first, axis, last = _links(x, atoms)
    normal, squared = np.cross(axis, last, axis=0), _dot(axis, axis)
    cosines = _dot(first, axis) * _dot(axis, last) - _dot(first, last) * squared
    return np.degrees(np.arctan2(np.sqrt(squared) * _dot(first, normal), cosines)).T


def _links(x: np.ndarray, atoms: np.ndarray) -> list[np.ndarray]:
    """The vectors (3, k, n) from each atom of the chains to the next. With walkers last, NumPy's loops are long."""
    positions = np.ascontiguousarray(x.T)
    ends = [positions.take(column, axis=1) for column in atoms.T]
    return [np.subtract(after, before, out=before) for before, after in pairwise(ends)]


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ikn,ikn->kn", first, second)
