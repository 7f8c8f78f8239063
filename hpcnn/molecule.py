"""Atoms, isotopes and XYZ files, and the particles of model problems."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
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
# A model problem's particles have one of these for an element, so that every file which lists atoms records it.
_PARTICLES = {"1-D particle": 1, "2-D particle": 2, "3-D particle": 3}
_LARGEST_TRAJECTORY_MEGABYTES = 200

Mass = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
Position = list[Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]]
type _Lines = list[tuple[int, str]]  # each with its number in the file


class MoleculeSettings(Settings, frozen=True):
    geometry: str | None = None
    masses_amu: list[Mass] | None = None
    isotopologues: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1000)] | None = None
    # These describe a model problem.
    coordinates_bohr: list[Position] | None = None
    masses_au: list[Mass] | None = None

    def __post_init__(self) -> None:
        if self.coordinates_bohr is not None:
            self._check_model(self.coordinates_bohr)
        elif self.geometry is None:
            raise ValueError("the input needs molecule.geometry, or coordinates_bohr for a model problem.")
        elif self.masses_au is not None:
            raise ValueError("masses_au applies only to a model problem. Give masses_amu.")
        if self.masses_amu and self.isotopologues:
            raise ValueError("give masses_amu or isotopologues, not both.")

    def _check_model(self, rows: list[Position]) -> None:
        if self.geometry is not None or self.isotopologues:
            raise ValueError("a model problem, given by coordinates_bohr, has no geometry file or isotopologues.")
        if len(rows) > MOST_ATOMS or {len(row) for row in rows} not in ({1}, {2}, {3}):
            raise ValueError(
                f"coordinates_bohr must list 1 to {MOST_ATOMS} particles, all with the same one, two or three "
                "coordinates, such as [[0.0]]."
            )
        if (self.masses_amu is None) == (self.masses_au is None):
            raise ValueError("a model problem needs exactly one of masses_amu and masses_au.")
        if len(masses := self.masses_amu or self.masses_au or []) != len(rows):
            raise ValueError(f"there are {len(masses)} masses for the {len(rows)} particles in coordinates_bohr.")


@dataclass(frozen=True)
class Molecule:
    symbols: tuple[str, ...]  # such as H, D and 18O
    elements: tuple[str, ...]
    masses_amu: np.ndarray
    geometry: np.ndarray  # (atoms, 3), bohr

    @property
    def is_model(self) -> bool:
        return is_model(self.elements)

    @property
    def dimensions(self) -> int:
        return dimensions_of(self.elements)


def is_model(elements: Sequence[str]) -> bool:
    """Whether these are the particles of a model problem, which have no chemistry and no free rotation."""
    return elements[0] in _PARTICLES


def dimensions_of(elements: Sequence[str]) -> int:
    """How many of x, y and z matter. Walkers diffuse freely along the others, which adds nothing to the energy."""
    return _PARTICLES.get(elements[0], 3)


def in_three_dimensions(x: np.ndarray) -> np.ndarray:
    """Pad the last axis with zeros."""
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) if x.shape[-1] < 3 else x


def atomic_numbers(elements: Sequence[str]) -> np.ndarray:
    return np.array([periodictable.elements.symbol(element).number for element in elements], dtype=float)


@functools.cache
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
    if settings.geometry is None:
        return _model(settings)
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


def _model(settings: MoleculeSettings) -> Molecule:
    positions = np.array(settings.coordinates_bohr)
    count, dimensions = positions.shape
    masses = np.array(settings.masses_amu or np.array(settings.masses_au) / ELECTRON_MASSES_PER_AMU)
    return Molecule(("X",) * count, (list(_PARTICLES)[dimensions - 1],) * count, masses, in_three_dimensions(positions))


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
    return _structure(_numbered_lines(read_text(path, "geometry")), path)


def read_frames(path: Path) -> list[tuple[Molecule, str]]:
    """Every structure in an XYZ file, with its comment line."""
    lines = _numbered_lines(read_text(path, "XYZ file", _LARGEST_TRAJECTORY_MEGABYTES))
    frames, start = [], 0
    while start < len(lines):
        if not lines[start][1]:
            start += 1
            continue
        count = _count(lines[start][1])
        frame = lines[start : None if count is None else start + count + 2]
        frames.append((_structure(frame, path), frame[1][1] if count else ""))
        start += len(frame)
    return frames


def _numbered_lines(text: str) -> _Lines:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    return list(dropwhile(lambda line: not line[1], lines))


def _count(line: str) -> int | None:
    return int(count[1]) if (count := re.fullmatch(r"(\d+)[,;\s]*", line)) else None


def _structure(lines: _Lines, path: Path) -> Molecule:
    promised, comment = None, ""
    if len(lines) > 1 and (promised := _count(lines[0][1])) is not None:
        comment, lines = lines[1][1], lines[2:]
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
