"""Reads walkers from hpcnn's, PyVibDMC's, NumPy's and XYZ files, and checks that they are of this molecule."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcnn.dmc.output import OUTPUT
from hpcnn.dmc.system import System, atom_order
from hpcnn.errors import InputError
from hpcnn.molecule import in_three_dimensions, read_frames
from hpcnn.storage.files import reading, reading_foreign
from hpcnn.units import ANGSTROM_PER_BOHR

_ENOUGH = 100_000  # a file with many more walkers than this, and than are wanted, is thinned as it is read
_CHECKED = 200
_TOLERANCE = 1.35  # on the typical shortest distance between two elements


class _Stored(NamedTuple):
    coordinates: np.ndarray  # bohr
    weights: np.ndarray | None = None
    elements: tuple[str, ...] | None = None  # if the file does not say, they are in the potential's order


def read_walkers(path: Path, system: System, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates (n, atoms, 3) in bohr and the potential's order, and their weights."""
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"\x89HDF":
        stored = _from_hdf5(path, wanted)
    elif signature == b"\x93NUM":
        stored = _from_numpy(path, wanted)
    elif path.suffix.lower() in (".xyz", ".extxyz"):
        stored = _from_xyz(path)
    else:
        raise InputError(
            f"dmc.start names {path}, which is not an hpcnn output, a PyVibDMC wave function, a .npy array or a .xyz."
        )
    x = _checked_array(path, _in_order(path, stored, system), system)
    weights = np.ones(len(x)) if stored.weights is None else stored.weights
    if weights.shape != (len(x),) or not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise InputError(f"{path} must have one weight for each walker, none negative or NaN, and not all zero.")
    if len(system.order) > 1 and not system.molecule.is_model:
        _check_distances(path, x[:: -(-len(x) // _CHECKED)], system, labelled=stored.elements is not None)
    return x, weights


def _thinned(stored: int, wanted: int) -> slice:
    return slice(None, None, max(1, stored // max(_ENOUGH, 4 * wanted)))


def _from_hdf5(path: Path, wanted: int) -> _Stored:
    with reading_foreign(path, "a file of walkers") as file:
        if "coords" in file:
            # Its descendant weights would give the square of the wave function.
            return _Stored(file.read("coords"), file.read("parent_wts") if "parent_wts" in file else None)
        if "vref_vs_tau" in file:
            raise InputError(f"{path} holds no walkers. PyVibDMC keeps them in the folder wfns.")
    with reading(path, OUTPUT) as file:
        if "walkers/coordinates" not in file:
            raise InputError(f"{path} holds no walkers yet.")
        rows = _thinned(int(file.read("walkers/counts").sum()), wanted)
        elements = tuple(file.attributes("system")["elements"])
        return _Stored(file.read("walkers/coordinates", rows), file.read("walkers/weights", rows), elements)


def _from_numpy(path: Path, wanted: int) -> _Stored:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is not a plain array of numbers: {error}") from error
    return _Stored(np.array(array[_thinned(len(array), wanted)] if array.ndim == 3 else array))


def _from_xyz(path: Path) -> _Stored:
    frames = read_frames(path)
    if not frames:
        raise InputError(f"{path} is empty.")
    elements = frames[0][0].elements
    for number, (frame, _) in enumerate(frames, 1):
        if frame.elements != elements:
            raise InputError(f"Structure {number} in {path} does not have the atoms of the first, in their order.")
    found = [re.search(r"\bweight=([+-]?\d+\.?\d*(?:[eE][+-]?\d+)?)", comment) for _, comment in frames]
    weights = np.array([float(match[1]) for match in found if match]) if any(found) else None
    return _Stored(np.array([frame.geometry for frame, _ in frames]), weights, elements)


def _in_order(path: Path, stored: _Stored, system: System) -> np.ndarray:
    if stored.elements is None:
        return stored.coordinates
    if Counter(stored.elements) != Counter(system.elements()):
        raise InputError(
            f"{path} has the atoms {' '.join(stored.elements)}, but this job has {' '.join(system.molecule.elements)}."
        )
    order = atom_order(replace(system.molecule, elements=stored.elements), system.elements(), system.potential)
    return stored.coordinates[:, order, : system.molecule.dimensions]


def _checked_array(path: Path, x: np.ndarray, system: System) -> np.ndarray:
    atoms, dimensions = len(system.order), system.molecule.dimensions
    if x.shape[1:] != (atoms, dimensions) or not len(x) or x.dtype.kind not in "fiu":
        raise InputError(
            f"{path} holds {x.dtype.name} of shape {x.shape}; dmc.start needs real numbers of shape "
            f"(walkers, {atoms}, {dimensions})."
        )
    if not np.isfinite(x).all():
        raise InputError(f"{path} has coordinates that are NaN or infinite.")
    return in_three_dimensions(x)


def _check_distances(path: Path, x: np.ndarray, system: System, labelled: bool) -> None:
    """Catch a wrong unit or order. A file that names its atoms may hold another isomer, so only its scale is judged."""
    kinds = np.array(system.elements())
    kinds = np.full_like(kinds, "") if labelled else kinds
    expected = _shortest_distances(system.minimum[None, system.order], kinds)

    def fits(walkers: np.ndarray) -> bool:
        ratios = _shortest_distances(walkers, kinds) / expected
        return bool(ratios.min() > 1 / _TOLERANCE and ratios.max() < _TOLERANCE)

    if fits(x):
        return
    if fits(x / ANGSTROM_PER_BOHR):
        cause = "They seem to be in angstrom, and must be in bohr."
    elif fits(x * ANGSTROM_PER_BOHR):
        cause = "They are 1.89 times too large: an XYZ file must be in angstrom, and any other in bohr."
    else:
        cause = f"Check their unit, and that their atoms are in the order {' '.join(system.elements())}."
    raise InputError(f"The walkers in {path} have distances far from those at the minimum. {cause}")


def _shortest_distances(x: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For each pair of kinds of atom, the median over walkers. Exchanging like atoms does not change it."""
    first, second = np.triu_indices(len(kinds), 1)
    distances = np.linalg.norm(x[:, first] - x[:, second], axis=2)
    pairs = np.array([" ".join(sorted(pair)) for pair in zip(kinds[first], kinds[second], strict=True)])
    return np.array([np.median(distances[:, pairs == pair].min(axis=1)) for pair in np.unique(pairs)])
