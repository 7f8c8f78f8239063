"""A molecule's distances and bonded angles, grouped by the isotopes that they join."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from hpcnn.analysis.bonds import bonds
from hpcnn.molecule import Molecule
from hpcnn.units import ANGSTROM_PER_BOHR


def pairs(molecule: Molecule) -> dict[str, np.ndarray]:
    return _by_isotopes(molecule, combinations(range(len(molecule.symbols)), 2))


def bonded_triples(molecule: Molecule, geometry: np.ndarray) -> dict[str, np.ndarray]:
    """An end, the centre and the other end, for each two bonds that meet in `geometry`."""
    bonded = bonds(molecule.elements, geometry)
    triples = (
        (a, centre, b) for centre, row in enumerate(bonded) for a, b in combinations(np.flatnonzero(row).tolist(), 2)
    )
    return _by_isotopes(molecule, triples)


def distances(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) in bohr and (k, 2) to (n, k) in angstrom."""
    return np.linalg.norm(x[:, atoms[:, 0]] - x[:, atoms[:, 1]], axis=2) * ANGSTROM_PER_BOHR


def angles(x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) and (k, 3) to (n, k) in degrees."""
    first, second = (x[:, atoms[:, end]] - x[:, atoms[:, 1]] for end in (0, 2))
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second), axis=2), (first * second).sum(axis=2)))


def _by_isotopes(molecule: Molecule, chains: Iterable[tuple[int, ...]]) -> dict[str, np.ndarray]:
    names = _isotope_names(molecule)
    groups = defaultdict(list)
    for chain in chains:
        # A chain and its reverse are of one kind.
        ordered = min(chain, chain[::-1], key=lambda atoms: [names.index(names[atom]) for atom in atoms])
        groups["\N{EN DASH}".join(names[atom] for atom in ordered)].append(ordered)
    return {name: np.array(members) for name, members in groups.items()}


def _isotope_names(molecule: Molecule) -> list[str]:
    """The symbols, with the mass where masses_amu has given one symbol several."""
    symbols, masses = np.array(molecule.symbols), molecule.masses_amu
    return [
        f"{symbol}({mass:g})" if np.ptp(masses[symbols == symbol]) else str(symbol)
        for symbol, mass in zip(symbols, masses, strict=True)
    ]
