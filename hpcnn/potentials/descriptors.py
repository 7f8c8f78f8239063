"""Descriptors: one feature for each pair of atoms, in the order (0, 1), (0, 2), ... (1, 2), ..."""

import numpy as np

from hpcnn.kernels.compiler import Column, Table, physics
from hpcnn.kernels.maths import LOG2_E, exp2, for_each, sqrt, where
from hpcnn.potentials.geometry import squared_distance

# name: (features are exp(-r / 2 bohr), not Zi Zj / r; atoms are sorted first)
DESCRIPTORS = {
    "coulomb": (False, False),
    "sorted-coulomb": (False, True),
    "exponential": (True, False),
    "sorted-exponential": (True, True),
}
ROWS_PER_ATOM = 6


@physics
def describe(x: Column, layout: Table, charges: Table, rows: Column, work: int) -> None:
    """Write the features to the top of `rows`, using ROWS_PER_ATOM * atoms rows from `work` on.

    `layout` starts with the number of atoms and the two flags of DESCRIPTORS. `work` is a
    multiple of 3, so that the ordered copy of the walker can be indexed by atom.
    """
    atoms, exponential = layout[0], layout[1]
    first, charge = work // 3, work + 3 * atoms
    if layout[2]:
        _rank_atoms(x, atoms, charges, rows, charge + atoms)
    for place in range(atoms):
        px, py, pz = x[3 * place], x[3 * place + 1], x[3 * place + 2]
        z = for_each(px, charges[place])
        for atom in range(atoms if layout[2] else 0):
            here = rows[charge + atoms + atom] == np.float32(place)
            px, py = where(here, x[3 * atom], px), where(here, x[3 * atom + 1], py)
            pz, z = where(here, x[3 * atom + 2], pz), where(here, charges[atom], z)
        rows[work + 3 * place], rows[work + 3 * place + 1], rows[work + 3 * place + 2] = px, py, pz
        rows[charge + place] = z
    feature = 0
    for i in range(atoms):
        for j in range(i + 1, atoms):
            distance = sqrt(squared_distance(rows, first + i, first + j))
            rows[feature] = distance if exponential else rows[charge + i] * rows[charge + j] / distance
            feature += 1
    for row in range(feature if exponential else 0):
        rows[row] = exp2(rows[row] * np.float32(-LOG2_E / 2))


@physics
def _rank_atoms(x: Column, atoms: int, charges: Table, rows: Column, rank: int) -> None:
    """Write each atom's place from row `rank` on, by falling norm of its row of the Coulomb matrix.

    The matrix is Eq. 3 of DiRisio et al. (2021). Counting, unlike swapping, needs no masked stores.
    """
    norm = rank + atoms
    for atom in range(atoms):
        rows[norm + atom] = for_each(x[0], charges[atoms + atom])
    for i in range(atoms):
        own = rows[norm + i]
        for j in range(i + 1, atoms):
            product = charges[i] * charges[j]
            square = product * product / squared_distance(x, i, j)
            own += square
            rows[norm + j] = rows[norm + j] + square
        rows[norm + i] = own
    for i in range(atoms):
        own, place = rows[norm + i], for_each(x[0], 0.0)
        for j in range(i):
            place = where(rows[norm + j] >= own, place + np.float32(1.0), place)
        for j in range(i + 1, atoms):
            place = where(rows[norm + j] > own, place + np.float32(1.0), place)
        rows[rank + i] = place


def charge_table(atomic_numbers: np.ndarray) -> np.ndarray:
    """The nuclear charges, then the squared diagonal of the Coulomb matrix."""
    return np.concatenate([atomic_numbers, (0.5 * atomic_numbers**2.4) ** 2])
