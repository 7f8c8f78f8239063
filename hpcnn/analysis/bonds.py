"""Which atoms are bonded."""

from collections.abc import Sequence

import numpy as np
import periodictable

from hpcnn.molecule import is_model
from hpcnn.units import ANGSTROM_PER_BOHR

_LONGEST_BOND = 1.25  # times the summed covalent radii
_UNLISTED_RADIUS_ANGSTROM = 1.7  # the table ends at curium


def bonds(elements: Sequence[str], geometry: np.ndarray, longest: float = _LONGEST_BOND) -> np.ndarray:
    """A symmetric boolean matrix, for a geometry (atoms, 3) in bohr."""
    if is_model(elements):
        return np.zeros((len(elements), len(elements)), bool)
    listed = [periodictable.elements.symbol(element).covalent_radius for element in elements]
    radii = np.array([radius or _UNLISTED_RADIUS_ANGSTROM for radius in listed])
    distances = np.linalg.norm(geometry[:, None] - geometry, axis=2) * ANGSTROM_PER_BOHR
    return (distances < longest * (radii[:, None] + radii)) & ~np.eye(len(radii), dtype=bool)
