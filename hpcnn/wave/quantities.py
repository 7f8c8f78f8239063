"""What a user asks to have averaged or projected: a named coordinate, or a function of their own."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcnn.analysis.bonds import bonds
from hpcnn.analysis.wavefunction import Quantity, Snapshot, evaluate
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule
from hpcnn.user_code import import_function
from hpcnn.wave.naming import Atoms, Coordinate

# A bond has broken at this many times the summed covalent radii, far beyond any zero-point motion.
_BROKEN, _NOTICEABLE_SHARE, _WALKERS_CHECKED = 1.6, 0.01, 1000


@dataclass(frozen=True)
class Property:
    """A user's function. Its errors are theirs to mend, so they become messages."""

    name: str
    function: Quantity
    place: Callable[[np.ndarray], np.ndarray]
    members: list[str]
    unit: str = ""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        placed = self.place(x)
        try:
            return self.function(placed)
        except (Exception, SystemExit) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(last.filename).name}, line {last.lineno}"
            raise InputError(f"{self.name} raised {type(error).__name__}: {error} ({where})") from error


def resolve(
    wanted: str | Quantity, molecule: Molecule, place: Callable[[np.ndarray], np.ndarray]
) -> Coordinate | Property:
    """`place` moves the walkers before a user's function sees them."""
    if not isinstance(wanted, str):
        if not callable(wanted):
            raise InputError(f"A quantity is a name, such as 'O-H', or a function, not {wanted!r}.")
        name, function = getattr(wanted, "__name__", type(wanted).__name__), wanted
    elif ":" in wanted or wanted.endswith(".py"):
        name, function = wanted, import_function(wanted, Path.cwd(), "The quantity")
    else:
        return Atoms(molecule).coordinate(wanted)
    found = Property(name, function, place, [])
    # Five walkers, a number that cannot be mistaken for the three axes.
    trial = molecule.geometry + 0.01 * np.random.default_rng(0).standard_normal((5, *molecule.geometry.shape))
    count = evaluate(found, trial).shape[1]
    found.members.extend([name] if count == 1 else [f"{name}[{column}]" for column in range(count)])
    return found


def broken_bonds(quantities: list[Coordinate | Property], molecule: Molecule, snapshot: Snapshot) -> list[str]:
    """Names follow the bonds of one structure, which says little of a proton that has moved on."""
    names = [one.name for one in quantities if isinstance(one, Coordinate) and one.bonds]
    if not names:
        return []
    first, second = np.transpose([pair for one in quantities if isinstance(one, Coordinate) for pair in one.bonds])
    some = slice(None, None, -(-len(snapshot.coordinates) // _WALKERS_CHECKED))
    broken = [not bonds(molecule.elements, x, _BROKEN)[first, second].all() for x in snapshot.coordinates[some]]
    weights = snapshot.descendant_weights[some]
    if weights @ broken <= _NOTICEABLE_SHARE * weights.sum():
        return []
    return [
        f"{', '.join(names)}: a bond of the reference structure is broken in {weights @ broken / weights.sum():.0%} "
        "of the last snapshot. To follow the atoms, rank all the distances instead, as in O-H,O..H@1-4."
    ]
