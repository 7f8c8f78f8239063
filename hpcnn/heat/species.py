"""Checks that a SMILES or a structure is a molecule that hpcnn can treat. Messages follow the molecule's name."""

from collections.abc import Sequence

import numpy as np
from rdkit import Chem, rdBase
from scipy.sparse import csgraph

from hpcnn.analysis.bonds import bonds
from hpcnn.errors import InputError
from hpcnn.heat.record import ELEMENTS, Species, basis_functions
from hpcnn.molecule import atomic_numbers
from hpcnn.units import ANGSTROM_PER_BOHR

MOST_FUNCTIONS = 2000
_LONGEST_SMILES = 2000
_LONGEST_BOND, _SHORTEST_BOND = 1.45, 0.6  # times the summed covalent radii
_VALENCE_ORBITALS = 4


def from_smiles(smiles: str, multiplicity: int | None) -> Species:
    if not smiles or len(smiles) > _LONGEST_SMILES:
        raise InputError(f"its SMILES is {f'over {_LONGEST_SMILES} characters long' if smiles else 'empty'}")
    with rdBase.BlockLogs():
        # RDKit would stop reading at a space or a foreign letter, and return the part before it.
        is_plain = smiles.isascii() and smiles.isprintable() and " " not in smiles
        parsed = Chem.MolFromSmiles(smiles, sanitize=False) if is_plain else None
        if parsed is None:
            raise InputError(f"{smiles!r} is not a valid SMILES")
        for problem in Chem.DetectChemistryProblems(parsed):
            raise InputError(f"{smiles!r} is not a valid SMILES: {problem.Message().strip().rstrip('.')}")
        check_graph(molecule := Chem.MolFromSmiles(smiles))
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
        canonical = Chem.CanonSmiles(Chem.MolToSmiles(molecule))
        elements = tuple(atom.GetSymbol() for atom in Chem.AddHs(Chem.MolFromSmiles(canonical)).GetAtoms())
    _check_atoms(elements, multiplicity)
    return Species(smiles=canonical, elements=elements, multiplicity=multiplicity)


def check_graph(molecule: Chem.Mol) -> None:
    check_charge(Chem.GetFormalCharge(molecule))
    if len(Chem.GetMolFrags(molecule)) > 1:
        raise InputError("it is a salt or a mixture, not one molecule")
    check_isotopes(any(atom.GetIsotope() for atom in molecule.GetAtoms()))


def check_charge(charge: float) -> None:
    if charge:
        raise InputError(f"it is an ion, of charge {charge:+g}, and only neutral molecules are supported")


def check_isotopes(labelled: bool) -> None:
    if labelled:
        raise InputError("it has isotope labels, and only natural abundances are supported")


def from_structure(elements: Sequence[str], angstrom: np.ndarray, multiplicity: int | None) -> Species:
    _check_atoms(elements, multiplicity)
    geometry = angstrom / ANGSTROM_PER_BOHR
    for first, second in np.argwhere(bonds(elements, geometry, _SHORTEST_BOND)) + 1:
        raise InputError(f"its atoms {first} and {second} nearly coincide. Coordinates must be in angstrom")
    if (pieces := csgraph.connected_components(bonds(elements, geometry, _LONGEST_BOND))[0]) > 1:
        raise InputError(f"it is in {pieces} pieces, not one molecule. Coordinates must be in angstrom")
    return Species(elements=tuple(elements), angstrom=tuple(map(tuple, angstrom.tolist())), multiplicity=multiplicity)


def _check_atoms(elements: Sequence[str], multiplicity: int | None) -> None:
    if foreign := sorted(set(elements) - set(ELEMENTS)):
        raise InputError(f"it has {', '.join(foreign)}, and only {', '.join(ELEMENTS)} are supported")
    if len(elements) < 2:
        raise InputError("it is one atom, whose heat of formation is an input to the method")
    if (functions := basis_functions(elements)) > MOST_FUNCTIONS:
        raise InputError(f"it needs {functions:,} basis functions, and the limit is {MOST_FUNCTIONS:,}")
    numbers = atomic_numbers(elements).astype(int)
    valence, orbitals = np.where(numbers > 2, (numbers - 2) % 8, 1), np.where(numbers > 2, _VALENCE_ORBITALS, 1)
    most = min(valence.sum(), 2 * orbitals.sum() - valence.sum()) + 1
    if multiplicity is not None and multiplicity not in range(1 + numbers.sum() % 2, most + 1, 2):
        raise InputError(f"a multiplicity of {multiplicity} is impossible with its {numbers.sum()} electrons")
