"""Files of geometries and energies: HDF5, NPZ and extended XYZ."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcnn.dmc.system import System, atom_order
from hpcnn.errors import InputError
from hpcnn.inputs import expand_home, matching
from hpcnn.molecule import Molecule, identify
from hpcnn.potentials.settings import PotentialSettings
from hpcnn.storage.files import reading_foreign
from hpcnn.surface.samples import Samples
from hpcnn.surface.settings import MOST_POINTS
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE, ENERGY_UNITS_PER_HARTREE, LENGTH_UNITS_PER_BOHR

# As hpcnn, PyVibDMC, ASE and the MD17 sets name them.
_GEOMETRY_NAMES = ("coordinates", "coords", "geometries", "positions", "r", "sampled/geometries")
_ENERGY_NAMES = ("energies", "pots", "energy", "e", "sampled/energies")
_ELEMENT_NAMES = ("elements", "symbols", "atomic_numbers", "z")
_POINTS_A_MODE = 100
# The median energy above the lowest, for each vibration: from a cold trajectory to far beyond a broken bond.
_PLAUSIBLE_CM1 = (2.0, 15_000.0)


class Table(NamedTuple):
    """One file as it is stored. Where it does not say, the elements and units are None."""

    geometries: np.ndarray
    energies: np.ndarray
    elements: tuple[str, ...] | None = None
    length_unit: str | None = None
    energy_unit: str | None = None
    usual_energy_unit: str = "hartree"  # by the convention of its format


class Dataset(NamedTuple):
    system: System  # its minimum and zero are those of the lowest point
    samples: Samples
    holes: Samples
    assumed_unit: str | None  # of the energies, if neither the input nor the file states it


def read_dataset(settings: PotentialSettings, folder: Path, molecule: Molecule) -> Dataset:
    listed = tuple(identify(atom)[1] for atom in settings.atoms) if settings.atoms else None
    name, geometries, energies, elements = ", ".join(settings.data_patterns()), [], [], None
    assumed = None
    for path in data_files(settings, folder):
        table = _read(path)
        own = table.elements or listed or molecule.elements
        if own != (elements := elements or listed or own):
            raise InputError(f"{path} lists the atoms as {' '.join(own)}, not as {' '.join(elements)}.")
        x, v = _checked(table, path, len(own))
        length = _unit(path, "length", settings.length_unit, table.length_unit, LENGTH_UNITS_PER_BOHR)
        energy = _unit(path, "energy", settings.energy_unit, table.energy_unit, ENERGY_UNITS_PER_HARTREE)
        if not energy:
            assumed = energy = table.usual_energy_unit
        geometries.append(x / LENGTH_UNITS_PER_BOHR[length or "bohr"])
        energies.append(v / ENERGY_UNITS_PER_HARTREE[energy])
        if sum(map(len, energies)) > MOST_POINTS:
            raise InputError(f"{name} holds more than the limit of {MOST_POINTS:,} geometries.")
    assert elements
    order = atom_order(molecule, elements, name)
    x, v = np.concatenate(geometries), np.concatenate(energies)
    x = (x - x.mean(axis=1, keepdims=True)).astype(np.float32)
    modes = max(1, 3 * len(elements) - 6)
    distinct = np.sort(np.unique(np.column_stack([v, np.linalg.norm(x[:, 0], axis=1)]), axis=0, return_index=True)[1])
    x, v = x[distinct], v[distinct]  # walkers are often copies, which would leak into the test set
    if len(v) < _POINTS_A_MODE * modes:
        raise InputError(
            f"{name} holds {len(v):,} distinct geometries. A fit for {len(elements)} atoms needs at least "
            f"{_POINTS_A_MODE * modes:,}, and a good one a hundred times that."
        )
    low, median = np.quantile(v, [0.02, 0.5])
    if median == low:
        raise InputError(f"Half the energies in {name} are the same, so there is no well to fit.")
    if assumed:
        _check_spread((median - low) * CM1_PER_HARTREE / modes, name)
    # The bottom of a harmonic well lies less than sqrt(modes / 8) such spreads below its thermal samples.
    in_hole = v < low - max(2, np.sqrt(modes / 2)) * (median - low)
    lowest = np.flatnonzero(~in_hole)[v[~in_hole].argmin()]
    points, in_file_order = Samples(x, v - v[lowest]), x[:, np.argsort(order)]
    _check_distances(in_file_order[np.argsort(v)[in_hole.sum() :][:50]], molecule, elements, name)
    system = System(
        molecule=molecule,
        order=order,
        potential=name,
        citation="",
        zero_hartree=float(v[lowest]),
        floor_hartree=0.0,
        minimum=in_file_order[lowest].astype(np.float64),
        force_constants=np.zeros((3 * len(elements),) * 2),
        probe_geometries=in_file_order[:0],
        probe_energies=v[:0],
    )
    return Dataset(system, points[~in_hole], points[in_hole], assumed)


def data_files(settings: PotentialSettings, folder: Path) -> list[Path]:
    paths = []
    for pattern in settings.data_patterns():
        if not (found := matching(pattern, folder)):
            raise InputError(f"There is no file {folder / expand_home(pattern)}, which potential.data names.")
        paths += found
    return paths


def _read(path: Path) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):
        with reading_foreign(path, "an HDF5 file") as file:
            names = file.children("/") + [f"sampled/{name}" for name in file.children("sampled")]
            return _from_arrays(path, names, file.read, lambda name: file.attributes(name).get("unit"))
    if suffix not in (".npz", ".xyz", ".extxyz"):
        raise InputError(f"The name of the data file {path} must end in .h5, .hdf5, .npz, .xyz or .extxyz.")
    try:
        if suffix != ".npz":
            return _from_extended_xyz(path)
        with np.load(path, allow_pickle=False) as arrays:
            return _from_arrays(path, arrays.files, arrays.__getitem__, lambda name: None)
    except (OSError, ValueError, KeyError, IndexError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the data in {path}: {type(error).__name__}: {error}") from error


def _from_arrays(
    path: Path, names: list[str], read: Callable[[str], np.ndarray], unit: Callable[[str], str | None]
) -> Table:
    def find(choices: Sequence[str]) -> str | None:
        return next((name for choice in choices for name in names if name.lower() == choice), None)

    x, v, atoms = find(_GEOMETRY_NAMES), find(_ENERGY_NAMES), find(_ELEMENT_NAMES)
    if not x or not v:
        raise InputError(f"{path} needs the arrays 'coordinates' and 'energies', and has {', '.join(names) or 'none'}.")
    elements = (
        tuple(identify(label)[1] for label in np.array(read(atoms).tolist()).astype(str).ravel()) if atoms else None
    )
    return Table(read(x), read(v), elements, unit(x), unit(v))


def _from_extended_xyz(path: Path) -> Table:
    from ase.io.extxyz import read_extxyz  # ase.io.read would wait for the other ranks

    geometries, energies, elements = [], [], None
    with path.open(encoding="utf-8-sig") as text:
        for number, frame in enumerate(read_extxyz(text, slice(None)), 1):
            labels = {key.lower(): value for key, value in (frame.info | getattr(frame.calc, "results", {})).items()}
            if "energy" not in labels:
                raise InputError(f"Frame {number} of {path} has no energy=... in its comment line.")
            if tuple(frame.symbols) != (elements := elements or tuple(frame.symbols)):
                raise InputError(f"Frame {number} of {path} has other atoms than the first, or another order.")
            geometries.append(frame.positions)
            energies.append(labels["energy"])
    return Table(np.array(geometries), np.array(energies), elements, "angstrom", None, "ev")


def _checked(table: Table, path: Path, atoms: int) -> tuple[np.ndarray, np.ndarray]:
    x, v = np.asarray(table.geometries), np.asarray(table.energies)
    if x.dtype.kind not in "fiu" or v.dtype.kind not in "fiu":
        raise InputError(f"The coordinates and energies in {path} must be real numbers, not {x.dtype} and {v.dtype}.")
    if x.shape[1:] not in ((atoms, 3), (3 * atoms,)) or v.shape not in ((len(x),), (len(x), 1)):
        raise InputError(
            f"{path} has coordinates of shape {x.shape} and energies of shape {v.shape}. For {atoms} atoms they must "
            f"be (n, {atoms}, 3) and (n,)."
        )
    if v.dtype.itemsize < 8 and v.dtype.kind == "f" and len(v) > 1 and np.spacing(np.abs(v).min()) > 1e-4 * v.std():
        raise InputError(f"The energies in {path} are {v.dtype}, too coarse for their size. Save them as float64.")
    x, v = x.reshape(-1, atoms, 3).astype(np.float64), v.ravel().astype(np.float64)
    if len(wrong := np.flatnonzero(~np.isfinite(v + x.sum(axis=(1, 2))))):
        raise InputError(
            f"{path} has NaN or infinity in {len(wrong):,} of its {len(v):,} geometries, first in no. {wrong[0] + 1}."
        )
    return x, v


def _unit(path: Path, kind: str, stated: str | None, stored: str | None, sizes: dict[str, float]) -> str | None:
    """The unit that the input or the file states, if either does."""
    if stored and (stored := str(stored).lower()) != (stated or stored):
        raise InputError(f"{path} gives its {kind} in {stored}, but potential.{kind}_unit is {stated}.")
    if stored and stored not in sizes:
        raise InputError(f"{path} gives its {kind} in {stored!r}; hpcnn knows {', '.join(sizes)}.")
    return stated or stored


def _check_spread(cm1_a_mode: float, name: str) -> None:
    if not _PLAUSIBLE_CM1[0] < cm1_a_mode < _PLAUSIBLE_CM1[1]:
        raise InputError(
            f"The energies in {name} spread over {cm1_a_mode:,.3g} cm-1 for each vibration, where a molecule's spread "
            "over hundreds. They seem to be in another unit: set potential.energy_unit."
        )


def _check_distances(lowest: np.ndarray, molecule: Molecule, elements: tuple[str, ...], name: str) -> None:
    """The lowest points should resemble the geometry, in the closest approach of each two elements."""
    first, second = np.triu_indices(len(elements), 1)
    kinds = np.array(
        ["-".join(sorted((molecule.elements[i], molecule.elements[j]))) for i, j in zip(first, second, strict=True)]
    )
    both = np.concatenate([molecule.geometry[None], lowest])
    distances = np.linalg.norm(both[:, first] - both[:, second], axis=2) * ANGSTROM_PER_BOHR
    for kind in sorted(set(kinds), key=lambda kind: distances[0, kinds == kind].min()):
        given, *found = distances[:, kinds == kind].min(axis=1)
        if not 0.7 < np.median(found) / given < 1.4:
            raise InputError(
                f"The shortest {kind} distance is {np.median(found):.2f} angstrom in {name} and {given:.2f} in the "
                f"geometry. Check potential.length_unit, and that the data list the atoms as {' '.join(elements)} "
                "(potential.atoms sets this)."
            )
