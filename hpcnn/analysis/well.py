"""How far a triatomic's well reaches along each coordinate, and what else lies on a grid that covers it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hpcnn.analysis.harmonic import Energies
from hpcnn.analysis.valence import Triatomic
from hpcnn.errors import InputError
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE

_CUT_POINTS = 1000  # on each side of the minimum
_SHORTEST_BOND, _LONGEST_STRETCH_BOHR = 0.3, 8.0  # the first as a share of the length at the minimum
_TRIAL_ENERGIES = np.geomspace(1e-6, 10, 300)
_BATCH = 2**15  # a user's function may need much memory for each geometry


class Cut(NamedTuple):
    """The surface along a bond length or the angle. Row 0 runs down from the minimum, and row 1 up."""

    points: np.ndarray
    energies: np.ndarray
    inverse_mass: float

    def ladder(self, size: int) -> np.ndarray:
        """Semiclassical levels of this well alone. At a linear minimum they are the even ones, as J = 0 needs."""
        walls = np.maximum.accumulate(self.energies, axis=1)
        phases = [self._action(energy - walls).sum() for energy in _TRIAL_ENERGIES]
        return np.interp(np.pi * (np.arange(size) + 0.5), phases, _TRIAL_ENERGIES)

    def limits(self, energy: float, decay: float) -> np.ndarray:
        """Where a wave function of this energy has fallen by exp(-decay), or else the ends of the cut."""
        inside = (np.cumsum(self._action(self.energies - energy), axis=1) < decay).sum(axis=1)
        return self.points[[0, 1], np.minimum(inside, _CUT_POINTS - 1)]

    def _action(self, excess: np.ndarray) -> np.ndarray:
        return np.sqrt(2 * np.maximum(excess, 0) / self.inverse_mass) * abs(self.points[:, 1:2] - self.points[:, :1])


def cuts(molecule: Triatomic, energies: Energies) -> list[Cut]:
    found = []
    for axis, inverse_mass in enumerate(molecule.inverse_masses()):
        coordinates = list(molecule.minimum)
        start = coordinates[axis]
        if axis < 2:
            ends = [_SHORTEST_BOND * start, start + _LONGEST_STRETCH_BOHR]
            coordinates[axis] = points = np.linspace(start, ends, _CUT_POINTS, axis=1)
        else:
            points = np.linspace(np.arccos(start), [0, np.pi], _CUT_POINTS, axis=1)
            coordinates[axis] = np.cos(points)
        values = evaluate(energies, molecule.cartesian(*coordinates))
        found.append(Cut(points, np.clip(np.nan_to_num(values), 0, _TRIAL_ENERGIES[-1]), inverse_mass))
    return found


def nearest_point(molecule: Triatomic, points: list[np.ndarray]) -> tuple[int, ...]:
    return tuple(int(np.argmin(abs(along - start))) for along, start in zip(points, molecule.minimum, strict=True))


def tabulate(
    molecule: Triatomic, energies: Energies, points: list[np.ndarray], floor: float, wall: float
) -> tuple[np.ndarray, list[str]]:
    """The surface on the product of `points`, and notes on it. What lies behind barriers above `wall` is filled in.

    An energy below `floor`, or NaN, that no such barrier shuts off is an error.
    """
    values = evaluate(energies, molecule.cartesian(*np.ix_(*points)))
    ranked = np.where(np.isnan(values), -np.inf, values)
    basins, _ = ndimage.label(ranked < wall, np.ones((3, 3, 3)))
    start = nearest_point(molecule, points)
    home = basins == basins[start]

    def lowest(region: np.ndarray) -> str:
        ties = np.argwhere(region & (ranked == ranked[region].min()))
        index = tuple(ties[np.linalg.norm(ties - start, axis=1).argmin()])
        first, second, cosine = (along[i] for along, i in zip(points, index, strict=True))
        return (
            f"{'NaN' if np.isnan(values[index]) else f'{values[index] * CM1_PER_HARTREE:,.0f} cm-1'} at bond lengths "
            f"of {first * ANGSTROM_PER_BOHR:.3f} and {second * ANGSTROM_PER_BOHR:.3f} angstrom and an angle of "
            f"{np.degrees(np.arccos(cosine)):.1f} degrees"
        )

    if (ranked[home] < floor).any():
        raise InputError(
            f"The surface has a hole, or a deeper minimum, within reach of these levels: it gives {lowest(home)}. "
            "Mend the surface there, start from that geometry if it is a true minimum, or ask for fewer levels."
        )
    elsewhere, notes = ~home & (ranked < wall / 2), []
    if elsewhere.any():
        notes.append(
            f"The surface has {'a hole' if (ranked < floor).any() else 'another well'}: it gives {lowest(elsewhere)}. "
            f"That lies behind a barrier of more than {wall * CM1_PER_HARTREE:,.0f} cm-1, and was left out."
        )
    return np.where(home, ranked, np.maximum(ranked, wall)), notes


def evaluate(energies: Energies, geometries: np.ndarray) -> np.ndarray:
    flat = geometries.reshape(-1, 3, 3)
    # Far corners may overflow; what comes of that is judged by its value.
    with np.errstate(all="ignore"):
        values = [energies(flat[start : start + _BATCH]) for start in range(0, len(flat), _BATCH)]
    return np.concatenate(values).reshape(geometries.shape[:-2])
