"""From a name such as O-H, 2-1-3 or O..H@1 to the atoms that it stands for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from hpcnn.analysis import coordinates
from hpcnn.analysis.bonds import bonds
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule

_KINDS = {
    2: ("distance", "angstrom", coordinates.distances),
    3: ("angle", "degree", coordinates.angles),
    4: ("dihedral", "degree", coordinates.dihedrals),
}
_MOST_CHAINS = 100_000
_FORMS = "Write a distance as O-H or 1-2, an angle as H-O-H, a dihedral as H-O-O-H, or your own as file.py:function."


@dataclass(frozen=True)
class Coordinate:
    """Equivalent distances, angles or dihedrals. Calling it maps (n, atoms, 3) in bohr to (n, k) in its unit."""

    name: str
    chains: np.ndarray  # (members, 2 to 4) atoms, counted from 0
    ranks: range | None = None  # only these of each walker's values, from the smallest in size
    bonds: frozenset[tuple[int, int]] = frozenset()  # the pairs that were chosen for being bonded

    @property
    def kind(self) -> str:
        return _KINDS[self.chains.shape[1]][0]

    @property
    def unit(self) -> str:
        return _KINDS[self.chains.shape[1]][1]

    @property
    def members(self) -> list[str]:
        """A name for each of the k values."""
        if self.ranks:
            return [f"{self.name.partition('@')[0]}@{rank + 1}" for rank in self.ranks]
        return ["-".join(map(str, chain)) for chain in self.chains + 1]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = _KINDS[self.chains.shape[1]][2](x, self.chains)
        if not self.ranks:
            return values
        wanted = slice(self.ranks.start, self.ranks.stop)
        if self.kind == "dihedral":
            return np.take_along_axis(values, np.argsort(abs(values), axis=1)[:, wanted], axis=1)
        return np.sort(values, axis=1)[:, wanted]

    def pairing(self, other: "Coordinate") -> np.ndarray:
        """(pairs, 2): which values belong together on a map. They are those that share the most atoms.

        So a bond goes with its own angle, and with the other bond of its own molecule, but never with itself.
        """
        different = np.array(self.members)[:, None] != np.array(other.members)
        if not different.any():
            raise InputError(f"{self.name} and {other.name} are one and the same, so there is no map to make.")
        if self.ranks or other.ranks:
            return np.argwhere(different)
        shared = (self.chains[:, None, :, None] == other.chains[:, None, :]).sum(axis=(2, 3))
        return np.argwhere(different & (shared == shared[different].max()))


class Atoms:
    """A molecule's atoms by number and by isotope, and the bonds of its geometry."""

    def __init__(self, molecule: Molecule) -> None:
        self._molecule = molecule
        symbols, masses = np.array(molecule.symbols), molecule.masses_amu
        # With the mass where masses_amu has given one symbol several.
        self._isotopes = [
            f"{symbol}({mass:g})" if np.ptp(masses[symbols == symbol]) else str(symbol)
            for symbol, mass in zip(symbols, masses, strict=True)
        ]

    @cached_property
    def _bonded(self) -> np.ndarray:
        if "X" in self._molecule.elements:  # a particle of a model problem
            return np.zeros((len(self._isotopes),) * 2, dtype=bool)
        return bonds(self._molecule.elements, self._molecule.geometry)

    def usual_names(self) -> list[str]:
        """Every kind of bond, of other distance and of bonded angle."""
        pairs = list(combinations(range(len(self._isotopes)), 2))
        groups = [self._name(pair, "-") for pair in pairs if self._bonded[pair]]
        groups += [self._name(pair, "..") for pair in pairs if not self._bonded[pair]]
        for centre in range(len(self._isotopes) if pairs else 0):
            ends = combinations(np.flatnonzero(self._bonded[centre]).tolist(), 2)
            groups += [self._name((first, centre, last), "-") for first, last in ends]
        return list(dict.fromkeys(groups))

    def coordinate(self, name: str) -> Coordinate:
        listed, at, ranks = re.sub(r"\s", "", name).replace("\N{EN DASH}", "-").partition("@")
        chains: dict[tuple[int, ...], None] = {}
        relied_on: set[tuple[int, int]] = set()
        for one in listed.split(","):
            # A chain and its reverse have one value.
            chains |= {min(chain, chain[::-1]): None for chain in self._chains(one, name, relied_on)}
        if len(set(map(len, chains))) > 1:
            raise InputError(f"{name!r} mixes distances, angles or dihedrals, which have no common average.")
        wanted = _ranks(ranks, len(chains), name) if at else None
        return Coordinate(listed + at + ranks, np.array(list(chains)), wanted, frozenset(relied_on))

    def _chains(self, text: str, name: str, relied_on: set[tuple[int, int]]) -> Iterator[tuple[int, ...]]:
        parts = re.split(r"(-|\.{2,3})", text)
        if len(parts) // 2 + 1 not in _KINDS or "" in parts:
            raise InputError(f"{name!r} is not a coordinate. {_FORMS}")
        places = [self._matching(word, name) for word in parts[::2]]
        chains: list[tuple[int, ...]] = [(int(atom),) for atom in np.flatnonzero(places[0])]
        for link, before, after in zip(parts[1::2], places, places[1:], strict=False):
            allowed = before[:, None] & after
            if link != "-":
                allowed &= ~self._bonded
            elif (allowed & self._bonded).any() and allowed.sum() > 1:
                allowed &= self._bonded
                relied_on |= {(min(pair), max(pair)) for pair in np.argwhere(allowed).tolist()}
            following = [np.flatnonzero(row).tolist() for row in allowed]
            chains = [(*chain, atom) for chain in chains for atom in following[chain[-1]] if atom not in chain]
            if len(chains) > _MOST_CHAINS:
                raise InputError(f"{name!r} stands for more than {_MOST_CHAINS:,} sets of atoms. Number some of them.")
        if not chains:
            raise InputError(
                f"No different atoms are joined as in {text!r}. The molecule has {', '.join(self.usual_names())}."
            )
        yield from chains

    def _matching(self, word: str, name: str) -> np.ndarray:
        count = len(self._isotopes)
        if word.isdecimal():
            if not 1 <= int(word) <= count:
                raise InputError(f"{name!r} names atom {word}, but the atoms are numbered from 1 to {count}.")
            return np.arange(count) == int(word) - 1
        labels = zip(self._isotopes, self._molecule.symbols, strict=True)
        found = np.array([word.lower() in (isotope.lower(), symbol.lower()) for isotope, symbol in labels])
        if not found.any():
            raise InputError(f"{name!r} names {word}, but the atoms are {', '.join(dict.fromkeys(self._isotopes))}.")
        return found

    def _name(self, chain: tuple[int, ...], link: str) -> str:
        """The same for a chain and its reverse: isotopes come in the order of the geometry file."""
        order = [self._isotopes.index(self._isotopes[atom]) for atom in chain]
        return link.join(self._isotopes[atom] for atom in min(order, order[::-1]))


def _ranks(text: str, count: int, name: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last <= count:
        raise InputError(f"In {name!r}, @ needs a rank from 1 to {count}, or a range of them, as in @1 or @1-{count}.")
    return range(first - 1, last)
