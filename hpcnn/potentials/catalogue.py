"""Finds a potential by its name, its model file or its [potential] table."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcnn.analysis.harmonic import relax
from hpcnn.errors import InputError
from hpcnn.inputs import expand_home, suggestion
from hpcnn.molecule import Molecule, read_xyz
from hpcnn.potentials import partridge_schwenke, qtip4pf
from hpcnn.potentials.base import DATA, Potential
from hpcnn.potentials.model import read_model
from hpcnn.potentials.network import network_potential
from hpcnn.potentials.plugin import load_plug_in
from hpcnn.potentials.settings import PotentialSettings

_ANALYTIC = {"ps-h2o": partridge_schwenke.load, "qtip4pf": qtip4pf.load}


def load_potential(name_or_path: str | Path, geometry: str | Path | None = None) -> Potential:
    """A built-in potential, such as "ps-h2o" or "nn-ps-h2o", or the network in a model file.

    One that serves many molecules, as "qtip4pf" does, takes its atoms from the XYZ file `geometry`,
    and its zero from the minimum nearest to it. The others have no use for it.
    """
    path = Path(name_or_path)
    if str(name_or_path).lower() not in built_in_names() and (path.suffix or path.exists()):
        return _network(path, path.name)
    potential = _built_in(str(name_or_path))
    if geometry is None or potential.knows_minimum:
        return potential
    return _from_nearest_minimum(potential, read_xyz(expand_home(geometry)))


def built_in_names() -> list[str]:
    return [*_ANALYTIC, *sorted(path.stem for path in DATA.glob("*.h5"))]


def load_for(
    molecule: Molecule, settings: PotentialSettings, folder: Path, function: Callable[..., Any] | None = None
) -> Potential:
    """A plug-in that does not list its atoms takes the molecule's. `function` spares its import."""
    if settings.data is not None:
        raise InputError("potential.data has energies at fixed points only. Fit a network with `hpcnn surface` first.")
    if molecule.is_model and (settings.python is None or settings.atoms):
        raise InputError("A model problem needs potential.python, and has no use for potential.atoms.")
    if settings.name is not None:
        return _built_in(settings.name).for_molecule(molecule)
    if settings.model is not None:
        return _network(folder / expand_home(settings.model), settings.model)
    return load_plug_in(settings, folder, molecule.elements, function)


def _built_in(typed: str) -> Potential:
    name = typed.lower()
    if name not in built_in_names():
        raise InputError(f"There is no built-in potential {typed!r}. {suggestion(name, built_in_names())}")
    return _ANALYTIC[name]() if name in _ANALYTIC else _network(DATA / f"{name}.h5", name)


def _from_nearest_minimum(potential: Potential, molecule: Molecule) -> Potential:
    potential = potential.for_molecule(molecule)
    minimum = relax(potential.energies, molecule.geometry)
    return replace(potential, zero_hartree=potential.energies(minimum[None]).item())


def _network(path: Path, name: str) -> Potential:
    return network_potential(read_model(path), name)
