"""The distances between heavy atoms, by which walkers are seen, or made, to stay in the structure they started in."""

from itertools import combinations

import numpy as np

from hpcnn.dmc.settings import STRAYING_ANGSTROM, Constraint
from hpcnn.dmc.system import System
from hpcnn.units import ANGSTROM_PER_BOHR


def framework_tables(system: System, constraint: Constraint | None) -> tuple[np.ndarray, np.ndarray]:
    """As `guided_physics.judge` reads them."""
    heavy = [atom for atom, element in enumerate(system.elements()) if element != "H"]
    pairs, minimum = list(combinations(heavy, 2)), system.minimum[system.order]
    radius = (constraint.radius_angstrom if constraint else STRAYING_ANGSTROM) / ANGSTROM_PER_BOHR
    lengths = [np.linalg.norm(minimum[i] - minimum[k]) for i, k in pairs]
    return np.array([len(pairs), *np.ravel(pairs)], np.int32), np.array([len(pairs) * radius**2, *lengths], np.float32)
