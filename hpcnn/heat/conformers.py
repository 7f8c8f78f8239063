"""From a SMILES to the few conformers that a force field finds lowest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdForceFieldHelpers, rdMolTransforms
from scipy import optimize
from scipy.spatial.distance import pdist, squareform

from hpcnn.errors import InputError

_ROTOR = Chem.MolFromSmarts("[!D1;!$(*#*);!$([CH3]);!$(C(F)(F)F)]-&!@[!D1;!$(*#*);!$([CH3]);!$(C(F)(F)F)]")
_WINDOW_KCAL_MOL, _SAME_KCAL_MOL, _KEPT = 3.0, 0.01, 3

Conformer = tuple[float, np.ndarray]  # kcal/mol, and (atoms, 3) angstrom


def with_hydrogens(smiles: str) -> Chem.Mol:
    return Chem.AddHs(Chem.MolFromSmiles(smiles))


def candidates(smiles: str) -> list[np.ndarray]:
    """Geometries in angstrom. Where the SMILES leaves the stereochemistry open, so does the search."""
    molecule = with_hydrogens(smiles)
    rotors, starts = molecule.GetSubstructMatches(_ROTOR), _embedded(molecule)
    if (relax := _relaxer(molecule)) is None:
        is_crowded = any(atom.GetDegree() > 4 for atom in molecule.GetAtoms())
        return [_spread_out(molecule, start) if is_crowded else start for start in starts[: 2 * _KEPT]]
    found = [relax(start) for start in starts]
    # Random starts rarely find the straight chain of a long molecule, but turning one bond at a time does.
    best, energy = min(found, key=_energy), np.inf
    while best[0] < energy - _SAME_KCAL_MOL:
        energy = best[0]
        for rotor in rotors:
            found += [relax(turned) for turned in _turns(molecule, best[1], *rotor)]
            best = min(found, key=_energy)
    distinct = [best]
    for one in sorted(found, key=_energy):
        if distinct[-1][0] + _SAME_KCAL_MOL < one[0] < best[0] + _WINDOW_KCAL_MOL:
            distinct.append(one)
    return [geometry for _, geometry in distinct[:_KEPT]]


def _energy(conformer: Conformer) -> float:
    return conformer[0]


def _embedded(molecule: Chem.Mol) -> list[np.ndarray]:
    floppy = sum(bond.IsInRing() and not bond.GetIsAromatic() for bond in molecule.GetBonds())
    open_centres = sum(one.specified == Chem.StereoSpecified.Unspecified for one in Chem.FindPotentialStereo(molecule))
    count = 6 + len(molecule.GetSubstructMatches(_ROTOR)) + 2 * floppy + 6 * open_centres
    options: Any = rdDistGeom.ETKDGv3()
    options.randomSeed, options.useSmallRingTorsions = 1, True
    for options.useRandomCoords in (False, True):
        if rdDistGeom.EmbedMultipleConfs(molecule, count, options):
            return [conformer.GetPositions() for conformer in molecule.GetConformers()]
    raise InputError("RDKit cannot build a structure for it. Give one as an XYZ file")


def _spread_out(molecule: Chem.Mol, start: np.ndarray) -> np.ndarray:
    """RDKit piles up the neighbours of an atom that has five or six. Here they repel each other."""
    bonded = squareform(Chem.GetAdjacencyMatrix(molecule)) > 0
    lengths = pdist(start)[bonded]

    def strain(flat: np.ndarray) -> float:
        distances = pdist(flat.reshape(-1, 3))
        return 100 * np.square(distances[bonded] - lengths).sum() + (1 / distances[~bonded]).sum()

    return optimize.minimize(strain, start.ravel()).x.reshape(-1, 3)


def _relaxer(molecule: Chem.Mol) -> Callable[[np.ndarray], Conformer] | None:
    """None where the force field has no parameters, and for small radicals, which it takes for other molecules."""
    typed = Chem.Mol(molecule)  # typing changes the aromaticity
    properties = rdForceFieldHelpers.MMFFGetMoleculeProperties(typed)
    if properties is None or (any(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()) and _is_small(typed)):
        return None
    field: Any = rdForceFieldHelpers.MMFFGetMoleculeForceField(typed, properties)

    def relax(geometry: np.ndarray) -> Conformer:
        conformer = typed.GetConformer()
        for atom, position in enumerate(geometry.tolist()):
            conformer.SetAtomPosition(atom, position)
        field.Initialize()
        field.Minimize(maxIts=1000, forceTol=1e-3)
        return field.CalcEnergy(), conformer.GetPositions()

    return relax


def _is_small(molecule: Chem.Mol) -> bool:
    return len(molecule.GetSubstructMatches(_ROTOR)) < 2


def _turns(molecule: Chem.Mol, geometry: np.ndarray, second: int, third: int) -> list[np.ndarray]:
    first, fourth = (
        next(atom.GetIdx() for atom in molecule.GetAtomWithIdx(own).GetNeighbors() if atom.GetIdx() != other)
        for own, other in ((second, third), (third, second))
    )
    conformer, turned = molecule.GetConformer(), []
    conformer.SetPositions(geometry)
    angle = rdMolTransforms.GetDihedralDeg(conformer, first, second, third, fourth)
    for turn in (120, 240):
        rdMolTransforms.SetDihedralDeg(conformer, first, second, third, fourth, angle + turn)
        turned.append(conformer.GetPositions())
    return turned
