"""The automatic guiding function: which terms a molecule gets, and how they become the kernels' tables.

ln psi is linear in its parameters, which like atoms share. Atoms are in the order of the geometry file.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

DEGREE, COORDINATES, BONDS, ANGLES, PAIRS, HEADER = range(6)  # the layout begins with these counts
STEPS = 8  # smooth steps in a pair's distance; every second one also serves its triples
_TRIPLE_FACTORS = 5  # c, c^2, c^3, x and x c
_WIDTH = 6.0  # standard deviations of a bond, for a unit of y
_ZOOM = 4.0  # two peaks are each far narrower than their standard deviation
_REACH = 2.5  # the last step's distance over the first's
_CLOSEST_PERCENT = 1
_CROWDED = 5  # bonds


class Term(NamedTuple):
    """The members of a term share its parameters. `kinds` tells it from others of its shape."""

    shape: str  # coordinate, bond, angle, pair or triple
    kinds: tuple[int, ...]


class Tables(NamedTuple):
    layout: np.ndarray
    numbers: np.ndarray
    owners: np.ndarray  # the parameter that each number is, or -1


@dataclass(frozen=True, eq=False)
class Guide:
    """These arrays are stored in the output, and the order of `terms` gives them their meaning."""

    isotopes: np.ndarray  # a number for each atom
    sites: np.ndarray  # another, which tells apart the atoms whose distances need terms of their own
    bonded: np.ndarray  # (atoms, atoms)
    near: np.ndarray  # the same shape: pairs that have triples
    anchored: np.ndarray  # for each axis, whether the potential changes when the molecule moves along it
    by_distances: bool
    degree: int
    scales: np.ndarray  # (terms, 2): a mean and a width, or a pair's first step
    parameters: np.ndarray

    @cached_property
    def terms(self) -> dict[Term, list[tuple[int, ...]]]:
        """Each term's members. A member lists atoms, with the centre of an angle first."""
        terms: dict[Term, list[tuple[int, ...]]] = defaultdict(list)
        atoms = range(len(self.isotopes))
        bonded, isotopes, places = self.bonded, self.isotopes.tolist(), surroundings(self.isotopes, self.bonded)
        for atom in atoms:
            for axis in np.flatnonzero(self.anchored).tolist():
                terms[Term("coordinate", (atom, axis))].append((atom, axis))
        for i, k in combinations(atoms, 2) if self.by_distances else ():
            if bonded[i, k]:
                terms[Term("bond", tuple(sorted((places[i], places[k]))))].append((i, k))
            for centre in np.flatnonzero(bonded[i] & bonded[k]).tolist():
                member = centre, *sorted((i, k), key=places.__getitem__)
                terms[Term("angle", tuple(places[atom] for atom in member))].append(member)
            shared = bonded[i] & bonded[k]
            # An angle's polynomial serves for its ends, unless the centre is crowded enough for them to meet.
            if not bonded[i, k] and (bonded[shared].sum(axis=1) >= _CROWDED).all():
                terms[Term("pair", (int(shared.any()), *sorted(self.sites[[i, k]].tolist())))].append((i, k))
                for centre, third in permutations((i, k)) if self.near[i, k] and not shared.any() else ():
                    for end in np.flatnonzero(bonded[centre]).tolist():
                        member = centre, end, third
                        terms[Term("triple", tuple(isotopes[atom] for atom in member))].append(member)
        return dict(sorted(terms.items()))

    @cached_property
    def slots(self) -> dict[Term, np.ndarray]:
        """For each coefficient that a term's kernel reads, its parameter, or -1 if it is zero."""
        slots, count = {}, 0
        for term in self.terms:
            own = _own_slots(term, self.degree)
            slots[term], count = np.where(own < 0, -1, own + count), count + own.max() + 1
        return slots

    def scaled_to(self, walkers: np.ndarray) -> "Guide":
        """With its variables set by a sample (n, atoms, 3) of the wave function, and its parameters at zero."""
        scales = np.zeros((len(self.terms), 2))
        for scale, (term, members) in zip(scales, self.terms.items(), strict=True):
            if term.shape == "coordinate":
                values = walkers[:, members[0][0], members[0][1]]
            elif term.shape in ("bond", "pair"):
                values = np.array([np.linalg.norm(walkers[:, i] - walkers[:, k], axis=1) for i, k in members])
            else:
                continue
            if term.shape == "pair":
                scale[0] = np.percentile(values.min(axis=0), _CLOSEST_PERCENT)
            else:
                scale[:] = values.mean(), values.std() / (_ZOOM if _has_two_peaks(values) else 1)
        return replace(self, scales=scales, parameters=np.zeros(max(one.max() for one in self.slots.values()) + 1))

    def tables(self, order: np.ndarray, masses: np.ndarray, only: Term | None = None) -> Tables:
        """For atoms in the given order. With `only`, all that is not needed for that term is left out or zero."""
        numbers, owners, places = (1 / masses[order]).tolist(), [-1] * len(order), {}
        for (term, slots), (first, spread) in zip(self.slots.items(), self.scales, strict=True):
            fixed = []
            if term.shape in ("coordinate", "bond"):
                fixed = [first, 1 / (_WIDTH * spread), 0.0 if only else -(_WIDTH**2)]
            elif term.shape == "pair":
                fixed = (np.geomspace(first, _REACH * first, STEPS) ** -8).tolist()
            places[term] = len(numbers)
            numbers += [*fixed, *np.where((slots < 0) | bool(only), 0.0, self.parameters[slots])]
            owners += [*[-1] * len(fixed), *slots]
        layout = self._layout(np.argsort(order).tolist(), places, only)
        return Tables(np.array(layout, np.int32), np.array(numbers, np.float32), np.array(owners))

    def _layout(self, rows: list[int], places: dict[Term, int], only: Term | None) -> list[int]:
        def listed(shape: str, always: bool = False) -> list[tuple[Term, tuple[int, ...]]]:
            chosen = (term for term in self.terms if term.shape == shape and (always or only in (None, term)))
            return [(term, member) for term in chosen for member in self.terms[term]]

        bond = {frozenset(member): number for number, (_, member) in enumerate(listed("bond", always=True))}
        triples: dict[frozenset[int], list[int]] = defaultdict(list)
        for term, (i, j, k) in listed("triple"):
            triples[frozenset((i, k))] += [rows[i], rows[j], bond[frozenset((i, j))], places[term]]
        records = {
            COORDINATES: [[rows[atom], axis, places[term]] for term, (atom, axis) in listed("coordinate")],
            BONDS: [[rows[i], rows[j], places[term]] for term, (i, j) in listed("bond", always=True)],
            ANGLES: [
                [rows[i], rows[j], rows[k], bond[frozenset((i, j))], bond[frozenset((i, k))], places[term]]
                for term, (i, j, k) in listed("angle")
            ],
            PAIRS: [
                [rows[i], rows[k], len(own) // 4, places[term], *own]
                for term, (i, k) in listed("pair", always=True)
                if (own := triples[frozenset((i, k))]) or only in (None, term)
            ],
        }
        header = {DEGREE: self.degree} | {field: len(own) for field, own in records.items()}
        return [*map(header.__getitem__, range(HEADER)), *(n for own in records.values() for one in own for n in one)]


def _has_two_peaks(values: np.ndarray) -> bool:
    """By Sarle's coefficient, which is 1/3 for a Gaussian and 1 for two spikes."""
    scores = (values - values.mean()) / values.std()
    return bool(np.mean(scores**3) ** 2 + 1 > 0.6 * np.mean(scores**4))


def surroundings(isotopes: np.ndarray, bonded: np.ndarray) -> list[int]:
    """A number for each atom, shared by those whose surroundings agree to three bonds away."""
    places = isotopes.tolist()
    for _ in range(3):
        seen = [(own, *sorted(np.array(places)[row].tolist())) for own, row in zip(places, bonded, strict=True)]
        places = [sorted(set(seen)).index(one) for one in seen]
    return places


def _own_slots(term: Term, degree: int) -> np.ndarray:
    if term.shape in ("pair", "triple"):
        return np.arange(STEPS if term.shape == "pair" else _TRIPLE_FACTORS * STEPS // 2)
    if term.shape != "angle":
        return np.append(np.arange(degree), -1)
    falling = range(degree, -1, -1)
    powers = [(a, b, e) for a in falling for b in falling for e in falling if a + b + e <= degree]
    if term.kinds[1] == term.kinds[2]:
        powers = [(max(a, b), min(a, b), e) for a, b, e in powers]
    # A function of one bond alone belongs to that bond.
    free = sorted({(a, b, e) for a, b, e in powers if e or (a and b)})
    return np.array([free.index(one) if one in free else -1 for one in powers])
