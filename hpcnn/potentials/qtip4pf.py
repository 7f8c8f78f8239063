"""The q-TIP4P/F water model of Habershon, Markland and Manolopoulos, J. Chem. Phys. 131, 024501 (2009)."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import ArrayLike

from hpcnn.errors import InputError
from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import precision, sqrt
from hpcnn.molecule import Molecule
from hpcnn.potentials.base import CompiledPotential
from hpcnn.potentials.geometry import squared_distance
from hpcnn.units import ANGSTROM_PER_BOHR, ENERGY_UNITS_PER_HARTREE

_ANGSTROM = 1 / ANGSTROM_PER_BOHR
_KCAL = 1 / ENERGY_UNITS_PER_HARTREE["kcal/mol"]

_HYDROGEN_CHARGE = 1.1128 / 2  # the M site carries minus twice this
_HYDROGEN_SHARE = (1 - 0.73612) / 2  # of the M site's position
_EPSILON, _SIGMA = 0.1852 * _KCAL, 3.1589 * _ANGSTROM
_DEPTH, _RANGE, _BOND = 116.09 * _KCAL, 2.287 / _ANGSTROM, 0.9419 * _ANGSTROM
_STIFFNESS, _ANGLE = 87.85 * _KCAL, math.radians(107.4)
_COSINE, _SINE = math.cos(_ANGLE), math.sin(_ANGLE)
_BEND_TERMS = 15  # good to 1e-11 hartree at every angle

# The scratch column holds these sites of each water in turn.
_O, _H1, _H2, _M = range(4)
_SITES = 4


@physics
def energy(x: Column, layout: Table, numbers: Table, scratch: Column) -> Value:
    """`layout` holds the number of waters, then the atoms O, H, H of each; `numbers` the zero, then `_bend_series`."""
    real = precision(x)
    monomers = coulomb = lennard_jones = x[0] - x[0]
    for water in range(layout[0]):
        own = _SITES * water
        _place_sites(x, layout[3 * water + 1], layout[3 * water + 2], layout[3 * water + 3], scratch, own)
        monomers += _monomer(scratch, own, numbers)
        for earlier in range(water):
            other = _SITES * earlier
            coulomb += (
                _electric_potential(scratch, own + _H1, other)
                + _electric_potential(scratch, own + _H2, other)
                - real(2.0) * _electric_potential(scratch, own + _M, other)
            )
            square = real(_SIGMA**2) / squared_distance(scratch, own + _O, other + _O)
            sixth = square * square * square
            lennard_jones += sixth * (sixth - real(1.0))
    return real(_HYDROGEN_CHARGE**2) * coulomb + real(4 * _EPSILON) * lennard_jones - numbers[0] + monomers


@physics
def _place_sites(x: Column, oxygen: int, first: int, second: int, sites: Column, water: int) -> None:
    share = precision(x)(_HYDROGEN_SHARE)
    for axis in range(3):
        o, h1, h2 = x[3 * oxygen + axis], x[3 * first + axis], x[3 * second + axis]
        sites[3 * (water + _O) + axis] = o
        sites[3 * (water + _H1) + axis] = h1
        sites[3 * (water + _H2) + axis] = h2
        sites[3 * (water + _M) + axis] = o + share * ((h1 - o) + (h2 - o))


@physics
def _bond(sites: Column, water: int, hydrogen: int) -> tuple[Value, Value, Value]:
    start, end = 3 * (water + _O), 3 * (water + hydrogen)
    return sites[end] - sites[start], sites[end + 1] - sites[start + 1], sites[end + 2] - sites[start + 2]


@physics
def _monomer(sites: Column, water: int, numbers: Table) -> Value:
    real = precision(sites)
    ax, ay, az = _bond(sites, water, _H1)
    bx, by, bz = _bond(sites, water, _H2)
    r1, r2 = sqrt(ax * ax + ay * ay + az * az), sqrt(bx * bx + by * by + bz * bz)
    # A sine taken from the cosine would lose half its digits in a nearly linear molecule.
    cx, cy, cz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    dot, cross = ax * bx + ay * by + az * bz, sqrt(cx * cx + cy * cy + cz * cz)
    versine = real(1.0) - (real(_COSINE) * dot + real(_SINE) * cross) / (r1 * r2)
    bend = versine * numbers[1]
    for term in range(2, _BEND_TERMS + 1):
        bend = (bend + numbers[term]) * versine
    return real(_DEPTH) * (_stretch(r1, real) + _stretch(r2, real)) + bend


@physics
def _stretch(length: Value, real: type) -> Value:
    y = (length - real(_BOND)) * real(_RANGE)
    return y * y * ((y * real(7 / 12) - real(1.0)) * y + real(1.0))


@physics
def _electric_potential(sites: Column, site: int, water: int) -> Value:
    """Of one water at a site of another, in hydrogen charges. Its three terms share one slow division."""
    r1, r2 = sqrt(squared_distance(sites, site, water + _H1)), sqrt(squared_distance(sites, site, water + _H2))
    rm = sqrt(squared_distance(sites, site, water + _M))
    return ((rm - r1) * r2 + (rm - r2) * r1) / (r1 * r2 * rm)


def _bend_series() -> np.ndarray:
    """The bend's energy in powers of 1 - cos(angle - _ANGLE), from the highest to the first. It spares an arccos."""
    fit = Chebyshev.interpolate(lambda y: np.arccos(1 - y) ** 2 / y, _BEND_TERMS - 1, domain=[0, 1 - _COSINE])
    return (fit * (_STIFFNESS / 2)).convert(kind=Polynomial).coef[::-1]


@dataclass(frozen=True, kw_only=True, eq=False)
class WaterCluster(CompiledPotential):
    """With `zero_hartree` at 0, energies are measured from separate monomers at rest.

    Until `for_molecule` gives it elements, it takes any number of waters, as O H H O H H ...
    """

    def __post_init__(self) -> None:
        # The kernels see only the tables, so a replaced zero has to be copied into them.
        numbers = self.numbers.copy()
        numbers[0] = self.zero_hartree
        object.__setattr__(self, "numbers", numbers)

    def for_molecule(self, molecule: Molecule) -> "WaterCluster":
        return self._for_waters(molecule.elements, _find_waters(molecule))

    def energies(self, coordinates: ArrayLike) -> np.ndarray:
        if self.elements:
            return super().energies(coordinates)
        shape = np.shape(coordinates)
        if len(shape) != 3 or not shape[1] or shape[1] % 3:
            raise InputError(f"{self.name} takes coordinates of shape (n, 3 waters, 3), for O H H ..., not {shape}.")
        waters = np.arange(shape[1]).reshape(-1, 3)
        return self._for_waters(("O", "H", "H") * len(waters), waters).energies(coordinates)

    def _for_waters(self, elements: tuple[str, ...], waters: np.ndarray) -> "WaterCluster":
        layout = np.array([len(waters), *waters.flat], np.int32)
        return replace(self, elements=elements, layout=layout, scratch_rows=3 * _SITES * len(waters))


def _find_waters(molecule: Molecule) -> np.ndarray:
    """(waters, 3): the atoms O, H, H of each. A hydrogen belongs to the nearest oxygen."""
    oxygens, hydrogens = (np.flatnonzero(np.array(molecule.elements) == element) for element in "OH")
    if not len(molecule.elements) == 3 * len(oxygens) == 1.5 * len(hydrogens):
        raise InputError(
            f"The potential qtip4pf takes whole water molecules, but the geometry has {' '.join(molecule.symbols)}."
        )
    owners = np.linalg.norm(molecule.geometry[hydrogens, None] - molecule.geometry[oxygens], axis=2).argmin(axis=1)
    counts = np.bincount(owners, minlength=len(oxygens))
    if counts.max() > 2:
        raise InputError(
            f"The potential qtip4pf cannot tell the geometry's water molecules apart: atom "
            f"{oxygens[counts.argmax()] + 1} is the nearest oxygen to {counts.max()} hydrogens. Move each hydrogen "
            "closer to its own oxygen than to any other."
        )
    return np.column_stack([oxygens, hydrogens[np.argsort(owners, kind="stable")].reshape(-1, 2)])


def load() -> WaterCluster:
    return WaterCluster(
        name="qtip4pf",
        elements=(),
        zero_hartree=0.0,
        knows_minimum=False,
        citation="S. Habershon, T. E. Markland and D. E. Manolopoulos, J. Chem. Phys. 131, 024501 (2009)",
        surface=energy,
        layout=np.zeros(1, np.int32),
        numbers=np.append(0.0, _bend_series()),
    )
