"""The first walkers of a run: at the minimum, from the harmonic ground state, or from a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from hpcnn.analysis import harmonic
from hpcnn.analysis.bonds import bonds
from hpcnn.dmc.stored_walkers import read_walkers
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.inputs import expand_home
from hpcnn.units import ELECTRON_MASSES_PER_AMU

# (run, first, count) -> (count, atoms, 3) in bohr, in the potential's order
type FirstWalkers = Callable[[int, int, int], np.ndarray]

_BLOCK = 1024  # walkers that share a random stream, whichever ranks hold them
_BOND_SWEEPS = 3


def first_walkers(start: str, system: System, folder: Path, seed: int, walkers: int) -> FirstWalkers:
    """`start` is dmc.start. A walker depends on the seed, its run and its place in the run alone."""
    if start.lower() == "minimum":
        return lambda run, first, count: np.repeat(system.minimum[None, system.order], count, axis=0)
    if start.lower() == "harmonic":
        masses = system.molecule.masses_amu * ELECTRON_MASSES_PER_AMU
        moves = harmonic.vibrations(system.force_constants, masses, system.harmonic_reach())
        return partial(_harmonic, system, moves, seed)
    if not (path := folder / expand_home(start)).is_file():
        raise InputError(f'dmc.start must be "minimum", "harmonic" or a file, and there is no file {path}.')
    return combed(*read_walkers(path, system, walkers), seed, walkers)


def combed(coordinates: np.ndarray, weights: np.ndarray, seed: int, walkers: int) -> FirstWalkers:
    return partial(_combed, coordinates, np.cumsum(weights, dtype=np.float64), seed, walkers)


def _combed(
    coordinates: np.ndarray, totals: np.ndarray, seed: int, walkers: int, run: int, first: int, count: int
) -> np.ndarray:
    """Evenly spaced teeth pick each stored walker in proportion to its weight."""
    teeth = (np.arange(first, first + count) + 1 - np.random.default_rng([seed, run]).random()) / walkers
    return coordinates[np.searchsorted(totals, teeth * totals[-1])].astype(np.float64)


def _harmonic(system: System, moves: np.ndarray, seed: int, run: int, first: int, count: int) -> np.ndarray:
    """Samples of psi, not of its square, since that is what unguided walkers follow."""
    result = np.empty((count, *system.minimum.shape))
    for block in range(first // _BLOCK, -(-(first + count) // _BLOCK)):
        amplitudes = np.random.default_rng([seed, run, block]).standard_normal((_BLOCK, len(moves)))
        x = _along_arcs(system, np.einsum("wm,mad->wad", amplitudes, moves))
        start, stop = max(first, block * _BLOCK), min(first + count, (block + 1) * _BLOCK)
        result[start - first : stop - first] = x[start - block * _BLOCK : stop - block * _BLOCK, system.order]
    return result


def _along_arcs(system: System, shifts: np.ndarray) -> np.ndarray:
    """The minimum plus `shifts`, with each bond given the length that it has to first order in them.

    Soft modes turn bonds, and a straight line in place of the arc would stretch them.
    """
    minimum, masses = system.minimum, system.molecule.masses_amu
    x, targets = minimum + shifts, []
    for a, b in np.argwhere(np.triu(bonds(system.molecule.elements, minimum))):
        bond = minimum[a] - minimum[b]
        targets.append((a, b, ((x[:, a] - x[:, b]) * bond).sum(axis=1) / np.linalg.norm(bond)))
    for a, b, target in targets * _BOND_SWEEPS:
        bond = x[:, a] - x[:, b]
        correction = bond * (target / np.linalg.norm(bond, axis=1) - 1)[:, None] / (masses[a] + masses[b])
        x[:, a] += correction * masses[b]
        x[:, b] -= correction * masses[a]
    return x
