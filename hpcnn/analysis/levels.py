"""Variational J = 0 levels of a triatomic, in ever larger bases until two agree, and their quantum numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hpcnn.analysis import harmonic, valence, well
from hpcnn.analysis.harmonic import Energies
from hpcnn.analysis.valence import Axis, Triatomic
from hpcnn.errors import InputError
from hpcnn.units import CM1_PER_HARTREE

_SOFTEST_MODE = 30 / CM1_PER_HARTREE
TOLERANCE = 0.01 / CM1_PER_HARTREE
# Well above a half, so that neither partner in a resonance passes, and no label passes twice.
SOUND_WEIGHT = 2 / 3

# Quanta in each coordinate beyond those of the highest level, for each basis in turn.
_MARGINS = (4, 7, 10, 14, 18, 23)
_LARGEST_BASIS = 5000  # 200 MB, and some ten seconds
_SHALLOWEST_WELL = 10 / CM1_PER_HARTREE


class Spectrum(NamedTuple):
    molecule: Triatomic
    energies: np.ndarray  # rising, in hartree
    errors: np.ndarray  # the change since the basis before, in the level or in its height above the lowest
    quanta: np.ndarray  # (levels, 3): symmetric, bend, antisymmetric for ABA; otherwise first bond, bend, second bond
    weights: np.ndarray  # the share of each level that its quanta describe
    basis_sizes: tuple[int, int]  # the last two
    notes: list[str]
    outside_shares: np.ndarray  # of each level's probability
    mean_geometries: np.ndarray  # (levels, 3): the two bond lengths and the angle


class _Solution(NamedTuple):
    energies: np.ndarray
    states: np.ndarray  # (levels, first bond, second bond, angle)
    one_well: np.ndarray  # whether each product's indices count the quanta of the starting well
    size: int
    axes: list[Axis]


def solve(
    energies: Energies,
    minimum: np.ndarray,
    masses: np.ndarray,
    count: int,
    floor: float,
    outside: Energies | None = None,
) -> Spectrum:
    """The lowest `count` levels of the well at `minimum` (3, 3), where `energies` is zero. All in atomic units.

    An energy below `floor` is a hole. `outside` marks the geometries at which the surface is not to be trusted.
    """
    _check_well(energies, minimum, masses)
    molecule = valence.describe(minimum, masses)
    cuts = well.cuts(molecule, energies)
    ladders = np.array([cut.ladder(count + 1) for cut in cuts])
    # One level more than is wanted, since coupling may bring it down, and the ground state alone sets no scale.
    top = np.partition(sum(np.ix_(*ladders)), count, axis=None)[count]
    highest = ladders[:, 0] + top - ladders[:, 0].sum()
    needed = (ladders[:, 1:] < 1.01 * highest[:, None]).sum(axis=1)
    solutions: list[_Solution] = []
    for margin in _MARGINS:
        kept = _products(needed + margin)
        if len(solutions) > 1 and kept.sum() > _LARGEST_BASIS:
            break
        # The range, the quadrature and the ceiling grow with the basis, so that the change tests them all.
        primitives = _primitives(molecule, cuts, highest, kept.shape, margin)
        potential, notes = well.tabulate(molecule, energies, [axis.points for axis in primitives], floor, 2 * top)
        potential = np.minimum(potential, (4 + margin / 2) * top)
        solutions.append(_diagonalise(molecule, primitives, potential, kept, count))
        if len(solutions) > 1 and _changes(*solutions[-2:]).max() < TOLERANCE:
            break
    before, last = solutions[-2:]
    quanta, weights = _assign(molecule, last)
    shares, sizes = _shares(molecule, last, outside) if outside else np.zeros(count), (before.size, last.size)
    changes, means = _changes(before, last), _mean_geometries(last)
    return Spectrum(molecule, last.energies, changes, quanta, weights, sizes, notes, shares, means)


def _shares(molecule: Triatomic, solution: _Solution, region: Energies) -> np.ndarray:
    """Each level's probability of being where `region` is true."""
    marked = well.evaluate(region, molecule.cartesian(*np.ix_(*(axis.points for axis in solution.axes))))
    return np.array([one[marked].sum() for one in _probabilities(solution)])


def _mean_geometries(solution: _Solution) -> np.ndarray:
    first, second, cosine = np.ix_(*(axis.points for axis in solution.axes))
    coordinates = (first, second, np.arccos(cosine))
    return np.array([[np.sum(one * values) for values in coordinates] for one in _probabilities(solution)])


def _probabilities(solution: _Solution) -> Iterator[np.ndarray]:
    """Of each level in turn, at the points of the grid."""
    functions = [axis.values for axis in solution.axes]
    return (np.einsum("ijk,ai,bj,ck->abc", state, *functions, optimize=True) ** 2 for state in solution.states)


def _check_well(energies: Energies, minimum: np.ndarray, masses: np.ndarray) -> None:
    modes = np.count_nonzero(harmonic.frequencies(harmonic.hessian(energies, minimum), masses) > _SOFTEST_MODE)
    if modes > 4:
        raise InputError("The energy changes when the molecule is moved or turned, so it has no J = 0 levels.")
    if modes < 3:
        raise InputError(
            f"The surface holds only {modes} of the three vibrations at the minimum nearest to the geometry; the "
            "others are free or too soft to find. Levels need a well in both bond lengths and in the angle."
        )


def _products(quanta: np.ndarray) -> np.ndarray:
    """Which products to keep: up to `quanta` in one coordinate alone, and fewer in combination."""
    first, second, third = np.ix_(*(np.arange(most + 1) / most for most in quanta))
    return first + second + third < 1 + 1e-9


def _primitives(
    molecule: Triatomic, cuts: list[well.Cut], highest: np.ndarray, sizes: tuple[int, ...], margin: int
) -> list[Axis]:
    limits = [cut.limits(energy, 4 + margin / 2) for cut, energy in zip(cuts, highest, strict=True)]
    for bond in range(2):
        # Above dissociation nothing decays. An end that keeps moving shows such levels to be unconverged.
        limits[bond][1] = min(limits[bond][1], molecule.minimum[bond] + 2 + margin / 6)
    limits[2] = np.cos(limits[2][::-1])
    return [valence.polynomials(low, high, 2 * size + 16) for (low, high), size in zip(limits, sizes, strict=True)]


def _diagonalise(
    molecule: Triatomic, primitives: list[Axis], potential: np.ndarray, kept: np.ndarray, count: int
) -> _Solution:
    axes, one_well = _contract(molecule, primitives, potential, kept.shape)
    matrix = valence.hamiltonian(molecule, axes, potential, kept)
    energies, vectors = linalg.eigh(matrix.T, subset_by_index=(0, count - 1), overwrite_a=True)
    states = np.zeros((count, *kept.shape))
    states[:, kept] = vectors.T
    return _Solution(energies, states, one_well, len(matrix), axes)


def _contract(
    molecule: Triatomic, primitives: list[Axis], potential: np.ndarray, sizes: tuple[int, ...]
) -> tuple[list[Axis], np.ndarray]:
    """Each coordinate's eigenfunctions in the mean field of the others' lowest, and which lie below any second well."""
    start = well.nearest_point(molecule, [axis.points for axis in primitives])
    densities = [np.eye(len(axis.points))[index] for axis, index in zip(primitives, start, strict=True)]
    first, second, angle = molecule.inverse_masses()
    inverse_masses = [first, second, angle * (1 - primitives[2].points ** 2)]
    for _ in range(3):
        axes, one_well = [], []
        for axis in range(3):
            others = densities[:axis] + densities[axis + 1 :]
            field = np.moveaxis(potential, axis, 0) @ others[1] @ others[0]
            levels, functions = valence.contract(primitives[axis], inverse_masses[axis], field, sizes[axis])
            axes.append(functions)
            one_well.append(levels < _second_well(field, start[axis]))
        densities = [axis.values[:, 0] ** 2 for axis in axes]
    return axes, one_well[0][:, None, None] & one_well[1][:, None] & one_well[2]


def _second_well(field: np.ndarray, start: int) -> float:
    """The lowest energy behind a barrier. Above it, a function's index no longer counts one well's quanta."""
    bottoms = []
    for side in (field[start:], field[start::-1]):
        rising = side[np.argmax(np.append(np.diff(side) > 0, True)) :]
        bottoms.append(rising[rising < np.maximum.accumulate(rising) - _SHALLOWEST_WELL].min(initial=np.inf))
    return min(bottoms)


def _changes(before: _Solution, after: _Solution) -> np.ndarray:
    change = after.energies - before.energies
    return np.maximum(abs(change), abs(change - change[0]))


def _assign(molecule: Triatomic, solution: _Solution) -> tuple[np.ndarray, np.ndarray]:
    """The quanta of each level's largest component, and its weight."""
    states = solution.states * solution.one_well
    shares = (_to_normal_modes(states) if molecule.symmetric else states).reshape(len(states), -1) ** 2
    first, second, bend = np.unravel_index(shares.argmax(axis=1), states.shape[1:])
    # A linear molecule's bend is degenerate, and only its even quanta have no angular momentum.
    return np.column_stack([first, bend * (2 if molecule.linear else 1), second]), shares.max(axis=1)


def _to_normal_modes(states: np.ndarray) -> np.ndarray:
    """From the quanta of two equal bonds to those of the symmetric and antisymmetric stretches.

    Among the states with one total, the eigenvalues of a1+ a2 + a2+ a1 are the differences of the new quanta.
    """
    result = np.zeros_like(states)
    for total in range(min(states.shape[1:3])):
        first = np.arange(total + 1)
        _, rotation = np.linalg.eigh(np.diag(np.sqrt(first[1:] * (total - first[:-1])), -1))
        result[:, first, total - first] = rotation.T @ states[:, first, total - first]
    return result
