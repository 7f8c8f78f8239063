"""All the chemistry for one molecule: its lowest conformer and spin state, frequencies, energies and bond orders."""

from typing import NamedTuple

import msgspec
import numpy as np
from rdkit import Chem, rdBase

from hpcnn.analysis.bonds import bonds
from hpcnn.errors import InputError
from hpcnn.heat import conformers, dft, structure
from hpcnn.heat.record import Record, Species
from hpcnn.molecule import atomic_numbers
from hpcnn.units import ANGSTROM_PER_BOHR

_SMALL_GAP = 0.035  # hartree, in GFN2-xTB
_LOW_VALENCE = {"C": 2.7, "N": 1.8}  # as in carbenes and nitrenes
_BROKEN, _FORMED = 1.45, 1.12  # times the summed covalent radii
_SMALLEST_ORDER = 0.01


class _Minimum(NamedTuple):
    geometry: np.ndarray
    frequencies: np.ndarray
    xtb_hartree: float
    gap_hartree: float


def calculate(species: Species) -> Record:
    """Raises an InputError whose text can follow the molecule's name."""
    with rdBase.BlockLogs():
        starts = conformers.candidates(species.smiles) if species.smiles else [np.array(species.angstrom)]
    starts = [start / ANGSTROM_PER_BOHR for start in starts]
    least = 1 + int(atomic_numbers(species.elements).sum()) % 2
    multiplicity = species.multiplicity or least
    found = _lowest_minimum(species, starts, multiplicity)
    record = _record(species, found, multiplicity)
    if multiplicity == least and not _may_have_more_spin(species, record, found.gap_hartree):
        return record
    other = multiplicity + (2 if multiplicity == least else -2)
    try:
        found = _lowest_minimum(species, starts, other)
    except InputError:  # with that spin, it is no longer this molecule
        return record
    if (rival := _record(species, found, other)).b3lyp_hartree[-1] >= record.b3lyp_hartree[-1]:
        return record
    return msgspec.structs.replace(record, is_excited=True) if species.multiplicity else rival


def _may_have_more_spin(species: Species, record: Record, gap_hartree: float) -> bool:
    unpaired = sum(atom.GetNumRadicalElectrons() for atom in Chem.MolFromSmiles(species.smiles).GetAtoms())
    valences = zip(record.elements, record.order_matrix().sum(axis=0), strict=True)
    is_deficient = any(valence < _LOW_VALENCE.get(element, 0) for element, valence in valences)
    return unpaired > record.multiplicity or is_deficient or (record.multiplicity == 1 and gap_hartree < _SMALL_GAP)


def _lowest_minimum(species: Species, starts: list[np.ndarray], multiplicity: int) -> _Minimum:
    elements, xtb = species.elements, structure.Xtb(species.elements, starts[0], multiplicity)
    if species.level == "fixed":
        return _Minimum(starts[0], np.empty(0), xtb.slope(starts[0])[0], xtb.gap_hartree())
    relaxed, problems = [], []
    for start in starts:
        try:
            relaxed.append(structure.relax(xtb, elements, start, structure.ROUGH))
        except InputError as error:
            problems.append(error)
    for _, start in sorted(relaxed, key=lambda one: one[0]):
        try:
            geometry, frequencies = structure.minimum(xtb, elements, start)
            if species.level == "b3lyp":
                geometry, frequencies = structure.minimum(dft.Surface(elements, multiplicity), elements, geometry)
            _check_identity(species, geometry)
            return _Minimum(geometry, frequencies, xtb.slope(geometry)[0], xtb.gap_hartree())
        except InputError as error:
            problems.append(error)
    raise problems[0]


def _check_identity(species: Species, geometry: np.ndarray) -> None:
    elements = species.elements
    if species.smiles:
        asked = conformers.with_hydrogens(species.smiles)
        wanted = Chem.GetAdjacencyMatrix(asked) > 0
    else:
        wanted = bonds(elements, np.array(species.angstrom) / ANGSTROM_PER_BOHR)
    broken, formed = wanted & ~bonds(elements, geometry, _BROKEN), bonds(elements, geometry, _FORMED) & ~wanted
    for changed, verb in ((broken, "broke"), (formed, "formed")):
        for first, second in np.argwhere(changed):
            raise InputError(
                f"it became another molecule as it relaxed: a {elements[first]}-{elements[second]} bond {verb}"
            )
    if species.smiles:
        found, conformer = Chem.Mol(asked), Chem.Conformer(len(elements))
        conformer.SetPositions(geometry * ANGSTROM_PER_BOHR)
        found.AddConformer(conformer)
        Chem.AssignStereochemistryFrom3D(found)
        if not Chem.RemoveHs(found).HasSubstructMatch(Chem.RemoveHs(asked), useChirality=True):
            raise InputError("it became another stereoisomer as it relaxed")


def _record(species: Species, found: _Minimum, multiplicity: int) -> Record:
    energies, orders, charges = dft.electrons(species.elements, found.geometry, multiplicity)
    pairs = np.argwhere(np.triu(orders) > _SMALLEST_ORDER).tolist()
    return Record(
        elements=species.elements,
        multiplicity=multiplicity,
        level=species.level,
        angstrom=tuple(map(tuple, (found.geometry * ANGSTROM_PER_BOHR).round(4).tolist())),
        frequencies_cm1=tuple(found.frequencies.round(1).tolist()),
        xtb_hartree=round(found.xtb_hartree, 6),
        b3lyp_hartree=tuple(round(energy, 6) for energy in energies),
        bond_orders=tuple((first, second, round(float(orders[first, second]), 3)) for first, second in pairs),
        charges=tuple(charges.round(3).tolist()),
    )
