"""Descriptors: one feature for each pair of atoms, in the order (0, 1), (0, 2), ... (1, 2), ..."""

from dataclasses import dataclass

import numpy as np

from hpcnn.kernels.compiler import Column, Table, kernel, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.maths import LOG2_E, exp2, for_each, sqrt, where
from hpcnn.kernels.tiles import allocate_scratch, table, tile
from hpcnn.molecule import atomic_numbers
from hpcnn.potentials.base import gather_tile
from hpcnn.potentials.geometry import squared_distance

DESCRIPTORS = ("exponential", "coulomb", "sorted-coulomb")

# The head of the integer table. The two lengths tell a caller where tables of its own can follow.
INTEGERS, FLOATS, _ATOMS, _EXPONENTIAL, _SORTED, _EXCHANGES, _HEAD = range(7)


@dataclass(frozen=True)
class Stage:
    """A choice among exchanges of atoms: the one that scores highest is made, if it scores above zero."""

    permutations: np.ndarray  # (exchanges, pairs): where each feature then comes from
    scores: np.ndarray  # (exchanges, pairs): times the features


@dataclass(frozen=True)
class Descriptor:
    name: str
    elements: tuple[str, ...]
    stages: tuple[Stage, ...] = ()  # these take all equivalent labellings of a geometry to the same one

    @property
    def size(self) -> int:
        return len(self.elements) * (len(self.elements) - 1) // 2

    @property
    def work_rows(self) -> int:
        return max(6 * len(self.elements), self.size)

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The integers and floats for `describe`."""
        charges = atomic_numbers(self.elements)
        diagonal = 0.5 * charges**2.4
        floats = np.concatenate([charges, diagonal**2, *(stage.scores.ravel() for stage in self.stages)])
        exchanges = [(n == 0, *sources) for stage in self.stages for n, sources in enumerate(stage.permutations)]
        body = [number for exchange in exchanges for number in exchange]
        flags = self.name == "exponential", self.name == "sorted-coulomb"
        head = _HEAD + len(body), len(floats), len(charges), *flags, len(exchanges)
        return np.array([*head, *body], np.int32), floats.astype(np.float32)

    def features(self, geometries: np.ndarray) -> np.ndarray:
        """(n, atoms, 3) in bohr to float32 (n, pairs), by the same code that DMC runs."""
        result, work = np.empty((len(geometries), self.size), np.float32), multiple_of_three(self.size)
        scratch = allocate_scratch(3 * len(self.elements) + work + self.work_rows)
        _features(np.ascontiguousarray(geometries, dtype=np.float64), *self.tables(), scratch, work, result)
        return result


def multiple_of_three(least: int) -> int:
    return -(-least // 3) * 3


@physics
def describe(x: Column, layout: Table, numbers: Table, rows: Column, work: int) -> None:
    """Write the features to the top of `rows`, using the work rows from `work` on.

    `work` is a multiple of 3, so that an ordered copy of the walker there can be indexed by atom.
    """
    atoms, exponential = layout[_ATOMS], layout[_EXPONENTIAL]
    first, charge = work // 3, work + 3 * atoms
    _order_atoms(x, atoms, layout[_SORTED], numbers, rows, work)
    pairs = atoms * (atoms - 1) // 2
    for i in range(atoms):
        for j in range(i + 1, atoms):
            distance = sqrt(squared_distance(rows, first + i, first + j))
            pair = i * (2 * atoms - i - 3) // 2 + j - 1
            rows[pair] = distance if exponential else rows[charge + i] * rows[charge + j] / distance
    for pair in range(pairs if exponential else 0):
        rows[pair] = exp2(rows[pair] * np.float32(-LOG2_E / 2))
    _relabel(rows, pairs, layout, numbers, 2 * atoms, work)


@physics
def _relabel(rows: Column, pairs: int, layout: Table, numbers: Table, scores: int, work: int) -> None:
    """Go through the stages. An exchange is listed as 1 if it opens a stage, then its permutation."""
    best = for_each(rows[0], 0.0)
    for exchange in range(layout[_EXCHANGES]):
        at = _HEAD + exchange * (1 + pairs)
        if layout[at]:
            best = for_each(best, 0.0)
            for pair in range(pairs):
                rows[work + pair] = rows[pair]
        score = for_each(best, 0.0)
        for pair in range(pairs):
            score += rows[work + pair] * numbers[scores + exchange * pairs + pair]
        for pair in range(pairs):
            rows[pair] = where(score > best, rows[work + layout[at + 1 + pair]], rows[pair])
        best = where(score > best, score, best)


@physics
def _order_atoms(x: Column, atoms: int, sort: int, charges: Table, rows: Column, work: int) -> None:
    """Copy the coordinates, then the charges, to `work`: as they are, or sorted."""
    charge = work + 3 * atoms
    if sort:
        _rank_atoms(x, atoms, charges, rows, charge + atoms)
    for place in range(atoms):
        px, py, pz = x[3 * place], x[3 * place + 1], x[3 * place + 2]
        z = for_each(px, charges[place])
        for atom in range(atoms if sort else 0):
            here = rows[charge + atoms + atom] == np.float32(place)
            px, py = where(here, x[3 * atom], px), where(here, x[3 * atom + 1], py)
            pz, z = where(here, x[3 * atom + 2], pz), where(here, charges[atom], z)
        rows[work + 3 * place], rows[work + 3 * place + 1], rows[work + 3 * place + 2] = px, py, pz
        rows[charge + place] = z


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


@kernel
def _features(
    geometries: np.ndarray, layout: np.ndarray, numbers: np.ndarray, scratch: np.ndarray, work: int, result: np.ndarray
) -> None:
    top = 3 * geometries.shape[1] * WIDTH
    for start in range(0, len(geometries), WIDTH):
        count = gather_tile(geometries, start, scratch)
        describe(tile(scratch, 0), table(layout), table(numbers), tile(scratch, top), work)
        for walker in range(count):
            for feature in range(result.shape[1]):
                result[start + walker, feature] = scratch[top + feature * WIDTH + walker]
