"""Turns what the user gave into a list of molecules. A bad one becomes an entry that says what is wrong."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from rdkit import Chem, rdBase

from hpcnn.bootstrap.rows import reported_in
from hpcnn.errors import InputError
from hpcnn.heat import species as checks
from hpcnn.heat.record import Species
from hpcnn.inputs import expand_home, read_text
from hpcnn.molecule import read_xyz
from hpcnn.tables import read_table
from hpcnn.units import ANGSTROM_PER_BOHR

if TYPE_CHECKING:
    from hpcnn.heat.logs import Step

_TABLES, _STRUCTURES, _LOGS = (".csv", ".tsv", ".txt"), (".sdf", ".mol"), (".log", ".out")
_LARGEST_SDF_MEGABYTES = 100


@dataclass(frozen=True)
class Entry:
    name: str
    species: Species | None = None
    failure: str = ""
    reported: tuple[float, ...] = ()  # measurements to judge
    logged_hartree: float | None = None  # at the paper's level, as are the frequencies
    logged_cm1: tuple[float, ...] | None = None


def read_entries(given: Iterable[str | Path], multiplicity: int | None, recompute: bool) -> list[Entry]:
    """Each of `given` is a SMILES or a file. Logs at one structure make one entry."""
    entries: list[Entry] = []
    logs: dict[int, list[Step]] = {}
    for item in given:
        path = expand_home(item)
        if (suffix := path.suffix.lower()) in _TABLES:
            entries += _table(path, multiplicity)
        elif suffix in _STRUCTURES:
            entries += _sdf(path, multiplicity)
        elif suffix == ".xyz":
            entries.append(_entry(str(item), partial(_xyz, path, multiplicity)))
        elif suffix in _LOGS:
            _add_log(path, entries, logs)
        elif isinstance(item, Path) or re.fullmatch(r"\.[a-z][a-z0-9]{1,4}", path.suffix):
            known = ", ".join((*_TABLES, ".xyz", *_STRUCTURES, *_LOGS))
            entries.append(Entry(str(item), failure=f"it is neither a SMILES nor a file that ends in {known}"))
        else:
            entries.append(_entry(item, partial(checks.from_smiles, item.strip(), multiplicity)))
    for place, steps in logs.items():
        try:
            entries[place] = _from_steps(entries[place].name, steps, multiplicity, recompute)
        except InputError as error:
            entries[place] = replace(entries[place], failure=str(error))
    return entries


def _entry(name: str, make: Callable[[], Species]) -> Entry:
    try:
        return Entry(name, make())
    except InputError as error:
        return Entry(name, failure=str(error).rstrip("."))


def _table(path: Path, multiplicity: int | None) -> Iterator[Entry]:
    table = read_table(path, ["smiles", "name", "multiplicity", "charge", "reported*"])
    reported = reported_in(table, filter(re.compile(r"reported[_ ]?\d*").fullmatch, table.columns))
    blank = [""] * len(table.places)
    others = (table.texts(name) if table.matching(name) else blank for name in ("name", "charge", "multiplicity"))
    for smiles, name, charge, spin, values, place in zip(
        table.texts("smiles"), *others, reported, table.places, strict=True
    ):
        entry = _entry(name or smiles or place, partial(_row, smiles, charge, spin, multiplicity))
        failure = entry.failure and f"{entry.failure} ({path}, {place.partition(' (')[0]})"
        yield replace(entry, failure=failure, reported=tuple(values[np.isfinite(values)].tolist()))


def _row(smiles: str, charge: str, spin: str, multiplicity: int | None) -> Species:
    checks.check_charge(_whole("charge", charge or "0"))
    return checks.from_smiles(smiles, _whole("multiplicity", spin) if spin else multiplicity)


def _whole(what: str, text: str) -> int:
    if not (number := re.fullmatch(r"([-+]?\d{1,9})([.,]0*)?", text)):
        raise InputError(f"its {what} is {text[:50]!r}, not a whole number")
    return int(number[1])


def _xyz(path: Path, multiplicity: int | None) -> Species:
    """The comment line may name the charge and the multiplicity, or be just those two numbers."""
    molecule, text = read_xyz(path), read_text(path, "geometry")
    checks.check_isotopes(molecule.symbols != molecule.elements)
    text = re.sub(r"(?m)^ *([-+]?\d)[ ,\t]+([1-9]) *$", r"charge=\1 mult=\2", text)
    charge, spin = (
        re.search(rf"(?i)(?<![a-z]){key}[ \t]*[=:]?[ \t]*[\"']?([-+]?\d{{1,9}})", text)
        for key in ("charge", "mult(?:iplicity)?")
    )
    checks.check_charge(int(charge[1]) if charge else 0)
    angstrom = molecule.geometry * ANGSTROM_PER_BOHR
    return checks.from_structure(molecule.elements, angstrom, int(spin[1]) if spin else multiplicity)


def _sdf(path: Path, multiplicity: int | None) -> list[Entry]:
    stream = io.BytesIO(read_text(path, "structure file", _LARGEST_SDF_MEGABYTES).encode())
    with rdBase.BlockLogs():
        entries = [
            _entry((one and one.GetProp("_Name").strip()) or f"{path}, record {n}", partial(_drawn, one, multiplicity))
            for n, one in enumerate(Chem.ForwardSDMolSupplier(stream, removeHs=False), 1)
        ]
    return entries or [Entry(str(path), failure="it holds no molecule")]


def _drawn(molecule: Chem.Mol | None, multiplicity: int | None) -> Species:
    """A flat drawing, or a structure without its hydrogens, gives only the bonds."""
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError("RDKit cannot read it as a molecule")
    checks.check_graph(molecule)
    conformer = molecule.GetConformer()
    if not conformer.Is3D() or any(atom.GetTotalNumHs() for atom in molecule.GetAtoms()):
        return checks.from_smiles(Chem.MolToSmiles(molecule), multiplicity)
    elements = [atom.GetSymbol() for atom in molecule.GetAtoms()]
    return checks.from_structure(elements, conformer.GetPositions(), multiplicity)


def _add_log(path: Path, entries: list[Entry], logs: dict[int, list["Step"]]) -> None:
    from hpcnn.heat.logs import read_log  # cclib is slow to load

    try:
        steps = read_log(path)
    except InputError as error:
        entries.append(Entry(str(path), failure=str(error).rstrip(".")))
        return
    for place, others in logs.items():
        if others[-1].shares_structure(steps[-1]) and {one.level for one in others} != {one.level for one in steps}:
            others += steps
            entries[place] = Entry(f"{entries[place].name} + {path}")
            return
    logs[len(entries)] = steps
    entries.append(Entry(str(path)))


def _from_steps(name: str, steps: list["Step"], multiplicity: int | None, recompute: bool) -> Entry:
    from hpcnn.heat.logs import PAPER_LEVELS

    last, remedy = steps[-1], "Use --recompute to take only its structure"
    if recompute:
        return Entry(name, checks.from_structure(last.elements, last.angstrom, multiplicity or last.multiplicity))
    if multiplicity not in (None, last.multiplicity):
        raise InputError(f"its multiplicity is {last.multiplicity}, not {multiplicity}. {remedy}")
    species = checks.from_structure(last.elements, last.angstrom, last.multiplicity)
    usable = [step for step in steps if step.level in PAPER_LEVELS]
    frequencies = [step.frequencies_cm1 for step in usable if step.frequencies_cm1]
    energies = [None, *(step.hartree for step in usable if step.level == PAPER_LEVELS[1])]
    if not (frequencies and energies[-1]) and len(usable) < len(steps):
        levels = " and ".join(dict.fromkeys(step.level for step in steps if step.level not in PAPER_LEVELS))
        raise InputError(f"it is at {levels}, but the paper's level is {PAPER_LEVELS[1]}//{PAPER_LEVELS[0]}. {remedy}")
    if not frequencies:
        raise InputError(f"it has no frequencies. Give the log of its {PAPER_LEVELS[0]} frequencies too. {remedy}")
    if (lowest := min(frequencies[-1])) < 0:
        raise InputError(f"it is not a minimum, but has an imaginary frequency of {-lowest:.0f}i cm-1. {remedy}")
    if len(frequencies[-1]) - 3 * len(last.elements) not in (-5, -6):
        raise InputError(f"it has {len(frequencies[-1])} frequencies for {len(last.elements)} atoms. {remedy}")
    species = msgspec.structs.replace(species, level="fixed")
    return Entry(name, species, logged_hartree=energies[-1], logged_cm1=frequencies[-1])
