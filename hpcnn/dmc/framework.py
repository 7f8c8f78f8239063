"""The distances between heavy atoms, by which walkers are seen, or made, to stay in the structure they started in."""

from itertools import combinations

import numpy as np

from hpcnn.dmc.settings import STRAYING_ANGSTROM, Constraint
from hpcnn.dmc.system import System
from hpcnn.units import ANGSTROM_PER_BOHR


def framework_tables(system: System, constraint: Constraint | None) -> tuple[np.ndarray, np.ndarray]:
    """As `guided_physics.judge` reads them."""
    pairs, lengths = _framework(system, system.minimum)
    radius = (constraint.radius_angstrom if constraint else STRAYING_ANGSTROM) / ANGSTROM_PER_BOHR
    return np.array([len(pairs), *pairs.flat], np.int32), np.array([len(pairs) * radius**2, *lengths], np.float32)


def same_framework(system: System, geometry: np.ndarray) -> bool:
    """Whether a geometry, in the order of the geometry file, lies in the system's structure."""
    changes = _framework(system, geometry)[1] - _framework(system, system.minimum)[1]
    return bool(changes @ changes <= len(changes) * (STRAYING_ANGSTROM / ANGSTROM_PER_BOHR) ** 2)


def heavy_atoms(system: System) -> list[int]:
    """In the potential's order."""
    return [atom for atom, element in enumerate(system.elements()) if element != "H" and not system.molecule.is_model]


def _framework(system: System, geometry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs, x = np.array(list(combinations(heavy_atoms(system), 2)), int).reshape(-1, 2), geometry[system.order]
    return pairs, np.linalg.norm(x[pairs[:, 0]] - x[pairs[:, 1]], axis=1)
