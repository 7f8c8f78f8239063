"""Finds wells besides the one that a job starts in, which a guide fitted to that one alone would shut off."""

import numpy as np

from hpcnn.dmc.system import System
from hpcnn.potentials.base import Potential

_SCAN = np.geomspace(0.02, 30, 160)  # bohr
# In harmonic zero-point energies: where a scan turns back, and the highest well that could hold the ground state.
_CEILING, _HIGHEST_WELL = 40.0, 2.0
# A proton has changed partners when its distances to the new one and the old are these multiples of its bond.
_ARRIVED, _LEFT = 1.15, 1.25


def other_wells(system: System, potential: Potential, axes: np.ndarray) -> np.ndarray:
    """Moves (wells, atoms, 3) from the minimum, in the potential's order, each along one coordinate on those axes."""
    minimum, zpe, found = system.minimum[system.order], system.modes().sum() / 2, []
    for coordinate in np.flatnonzero(np.tile(axes, len(minimum))):
        for direction in np.outer([1, -1], np.eye(minimum.size)[coordinate]).reshape(2, *minimum.shape):
            energies = [0.0]
            while len(energies) <= len(_SCAN) and abs(energies[-1]) <= _CEILING * zpe:
                energies.append(potential.energies((minimum + _SCAN[len(energies) - 1] * direction)[None]).item())
            middle, barrier = np.array(energies[1:-1]), np.maximum.accumulate(energies[:-2])
            dips = (middle < energies[:-2]) & (middle <= energies[2:]) & (middle < barrier - zpe / 10)
            found += [_SCAN[at] * direction for at in np.flatnonzero(dips & (middle < _HIGHEST_WELL * zpe))]
    return np.reshape(found, (-1, *minimum.shape))


def with_transfers(bonded: np.ndarray, system: System, walkers: np.ndarray) -> np.ndarray:
    """Adds a bond wherever one of the walkers, in the order of the geometry file, has moved a proton."""
    light, result = np.array(system.molecule.elements) == "H", bonded.copy()
    for proton, partner in np.argwhere(bonded & light[:, None] & ~light):
        length = np.linalg.norm(system.minimum[proton] - system.minimum[partner])
        distances = np.linalg.norm(walkers - walkers[:, proton, None], axis=2) / length
        arrivals = ~light & (distances[distances[:, partner] > _LEFT] < _ARRIVED).any(axis=0)
        result[proton, arrivals] = result[arrivals, proton] = True
    return result
