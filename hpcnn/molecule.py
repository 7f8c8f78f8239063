"""Atoms, isotopes and XYZ files."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import periodictable

from hpcnn.errors import InputError
from hpcnn.inputs import Settings, expand_home, read_text
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

MOST_ATOMS = 150
_HYDROGEN_ISOTOPES = {"D": "2H", "T": "3H"}


class MoleculeSettings(Settings, frozen=True):
    geometry: str
    masses_amu: list[Annotated[float, msgspec.Meta(gt=0, le=1e30)]] | None = None
    isotopologues: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1000)] | None = None

    def __post_init__(self) -> None:
        if self.masses_amu and self.isotopologues:
            raise ValueError("give masses_amu or isotopologues, not both.")


@dataclass(frozen=True)
class Molecule:
    symbols: tuple[str, ...]  # such as H, D and 18O
    elements: tuple[str, ...]
    masses_amu: np.ndarray
    geometry: np.ndarray  # (atoms, 3), bohr


def atomic_numbers(elements: Sequence[str]) -> np.ndarray:
    return np.array([periodictable.elements.symbol(element).number for element in elements], dtype=float)


def identify(label: str) -> tuple[str, str, float]:
    """The tidied symbol, element and mass (amu) of "o", "8", "18O" or "D".

    A bare element is its most abundant isotope.
    """
    match = re.fullmatch(r"(\d*)([A-Za-z]*)", _HYDROGEN_ISOTOPES.get(label.upper(), label))
    if not match:
        raise InputError(
            f"{label!r} could be a numbered atom or an isotope. Write the element alone, or with its mass "
            "number first, as in 18O."
        )
    number, name = match[1], match[2].capitalize()
    try:
        element = periodictable.elements.symbol(name) if name else periodictable.elements[int(number)]
        if name and number:
            isotope = element[int(number)]
        else:
            isotope = max(element, key=lambda one: (one.abundance, -abs(one.mass - element.mass)))
        if element.number == 0 or name in _HYDROGEN_ISOTOPES:
            raise KeyError(label)
    except (KeyError, ValueError, TypeError):
        raise InputError(f"{label!r} is not a known element or isotope.") from None
    symbol = number + name if name else element.symbol
    return {"2H": "D", "3H": "T"}.get(symbol, symbol), element.symbol, isotope.mass


def load_molecule(settings: MoleculeSettings, folder: Path) -> Molecule:
    molecule = read_xyz(folder / expand_home(settings.geometry))
    if settings.masses_amu is not None:
        if len(settings.masses_amu) != len(molecule.symbols):
            raise InputError(
                f"molecule.masses_amu has {len(settings.masses_amu)} masses for {len(molecule.symbols)} atoms."
            )
        molecule = replace(molecule, masses_amu=np.array(settings.masses_amu))
    for element, mass in zip(molecule.elements, molecule.masses_amu, strict=True):
        usual = identify(element)[2]
        if not 0.01 < mass / usual < 100:
            hint = f" In electron masses it would be {mass / ELECTRON_MASSES_PER_AMU:.4g} amu." if mass > usual else ""
            raise InputError(f"A mass of {mass:g} for {element} ({usual:.4f} amu) is not in amu.{hint}")
    return molecule


def substituted(molecule: Molecule, labels: str) -> Molecule:
    """The isotopologue with these atoms, such as "O H D", in the molecule's order."""
    words = re.split(r"[\s,;]+", labels.strip())
    if len(words) == len(molecule.elements):
        symbols, elements, masses = zip(*map(identify, words), strict=True)
        if elements == molecule.elements:
            return replace(molecule, symbols=symbols, masses_amu=np.array(masses))
    raise InputError(
        f"The isotopologue {labels!r} must name an isotope for each atom, in the order of the geometry and with "
        f"spaces between: {' '.join(molecule.symbols)!r} is one."
    )


def read_xyz(path: Path) -> Molecule:
    """One structure, in angstrom. The count and comment lines may be left out, and extended XYZ is read."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path, "geometry").split("\n"), 1)]
    while lines and not lines[0][1]:
        del lines[0]
    promised, comment = None, ""
    if len(lines) > 1 and (count := re.fullmatch(r"(\d+)[,;\s]*", lines[0][1])):
        promised, comment, lines = int(count[1]), lines[1][1], lines[2:]
    rows = [(number, fields) for number, line in lines if (fields := _split(line))]
    if promised is not None and len(rows) != promised:
        raise InputError(
            f"{path} starts with a count of {promised} atoms, but {len(rows)} lines follow its comment line. "
            "It must hold the count, one comment line, and the atoms of one structure."
        )
    if not 0 < len(rows) <= MOST_ATOMS:
        raise InputError(f"{path} has {len(rows)} atoms; hpcnn takes 1 to {MOST_ATOMS}.")
    columns = _columns(comment)
    atoms = []
    for number, fields in rows:
        try:
            atoms.append(_atom(fields, columns))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    symbols, elements, masses, positions = zip(*atoms, strict=True)
    return Molecule(symbols, elements, np.array(masses), np.array(positions) / ANGSTROM_PER_BOHR)


def save_geometries(path: Path, symbols: Sequence[str], geometries: np.ndarray, energies: np.ndarray) -> bool:
    """Write evidence of a fault, and say whether that worked. It must not hide the fault behind another."""
    frames = zip(geometries, energies * CM1_PER_HARTREE, strict=True)
    try:
        path.write_text("".join(format_xyz(symbols, x, f"energy_cm1={energy:.1f}") for x, energy in frames))
    except OSError:
        return False
    return True


def format_xyz(symbols: Sequence[str], geometry: np.ndarray, comment: str) -> str:
    rows = (
        f"{symbol:<4}{x:16.8f}{y:16.8f}{z:16.8f}\n"
        for symbol, (x, y, z) in zip(symbols, geometry * ANGSTROM_PER_BOHR, strict=True)
    )
    return f"{len(symbols)}\n{comment}\n{''.join(rows)}"


def _split(line: str) -> list[str]:
    """Commas separate fields only where spaces and semicolons do not; elsewhere they are decimal marks."""
    fields = line.replace(";", " ").split()
    if len(fields) < 4 or fields[0].endswith(","):
        return line.replace(";", " ").replace(",", " ").split()
    return [field.replace(",", ".") for field in fields]


def _columns(comment: str) -> dict[str, int]:
    """Where each quantity starts on an atom's line."""
    columns = {"species": 0, "pos": 1}
    if properties := re.search(r"Properties=(\S+)", comment, re.IGNORECASE):
        start = 0
        for name, width in re.findall(r"(\w+):\w:(\d+)", properties[1]):
            columns[name.lower()] = start
            start += int(width)
    return columns


def _atom(fields: list[str], columns: dict[str, int]) -> tuple[str, str, float, list[float]]:
    try:
        numbers = [fields[columns["pos"] + axis] for axis in range(3)]
        position = [float(number.lower().replace("d", "e")) for number in numbers]  # Fortran writes 1.0D-3
        symbol, element, mass = identify(fields[columns["species"]])
        mass = float(fields[columns["masses"]]) if "masses" in columns else mass
        if not all(map(math.isfinite, position)):
            raise ValueError(position)
    except (IndexError, ValueError):
        raise InputError(f"expected an element and three coordinates, not {' '.join(fields)!r}.") from None
    return symbol, element, mass, position
