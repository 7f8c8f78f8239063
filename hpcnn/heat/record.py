"""A molecule as it was asked for, and all that is computed for it. Neither needs a chemistry package."""

from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np

ELEMENTS = ("H", "C", "N", "O", "F", "S", "Cl")
BASIS_SETS = ("6-311+G(d,p)", "6-311+G(3df,2p)")
RECIPE_VERSION = 1  # names the cache; raise it with any change to what a record would hold
Level = Literal["xtb", "b3lyp", "fixed"]  # of a geometry and its frequencies; a log's are fixed
Points = tuple[tuple[float, float, float], ...]


def basis_functions(elements: Iterable[str]) -> int:
    """In the large basis."""
    return sum({"H": 9, "S": 47, "Cl": 47}.get(element, 39) for element in elements)


class Species(msgspec.Struct, frozen=True, kw_only=True):
    """Either a SMILES, or a structure."""

    smiles: str = ""  # canonical
    elements: tuple[str, ...]
    angstrom: Points = ()
    multiplicity: int | None = None
    level: Level = "xtb"


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    elements: tuple[str, ...]
    multiplicity: int
    level: Level
    angstrom: Points
    frequencies_cm1: tuple[float, ...]  # harmonic, and not scaled
    xtb_hartree: float
    b3lyp_hartree: tuple[float, ...]  # in each of BASIS_SETS
    bond_orders: tuple[tuple[int, int, float], ...]  # of the pairs of atoms that have one to speak of
    charges: tuple[float, ...]
    is_excited: bool = False  # its multiplicity was stated, and another lies lower

    def order_matrix(self) -> np.ndarray:
        matrix = np.zeros((len(self.elements),) * 2)
        for first, second, order in self.bond_orders:
            matrix[first, second] = matrix[second, first] = order
        return matrix
