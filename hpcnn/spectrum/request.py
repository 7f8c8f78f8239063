"""The molecule and the potential in any job's input."""

from typing import TYPE_CHECKING, Any

from hpcnn.analysis.harmonic import Energies
from hpcnn.dmc.system import System, prepare_system
from hpcnn.draft import Draft, Source, given_function
from hpcnn.errors import InputError
from hpcnn.inputs import Settings
from hpcnn.molecule import MoleculeSettings
from hpcnn.potentials.settings import PotentialSettings

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential


class SpectrumInput(Settings, frozen=True):
    """The input of any job will do, so their tables are let through."""

    molecule: MoleculeSettings
    potential: PotentialSettings
    dmc: Any = None
    surface: Any = None
    output: Any = None


def read_input(source: Source) -> Draft:
    draft = Draft(source, SpectrumInput, "dmc", writes=False)
    if draft.typed.molecule.isotopologues:
        raise InputError("Levels and modes are found for one molecule at a time. Leave molecule.isotopologues out.")
    return draft


def load_surface(draft: Draft, source: Source) -> tuple["Potential", System, Energies]:
    """The energies are above the minimum, and take the atoms in the order of the geometry file."""
    from hpcnn.potentials.catalogue import load_for  # brings in Numba

    potential = load_for(draft.molecule, draft.typed.potential, draft.folder, given_function(source))
    zeroed, system = prepare_system(draft.molecule, potential)
    return potential, system, lambda x: zeroed.energies(x[:, system.order])
