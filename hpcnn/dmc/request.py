"""Turns what the user typed, and what an earlier job left, into one job to run."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpcnn import inputs
from hpcnn.dmc.output import Header, read_header
from hpcnn.dmc.settings import DmcInput
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule, load_molecule
from hpcnn.units import CM1_PER_HARTREE

Source = str | Path | Mapping[str, Any]

# Where a job runs is chosen afresh each time; how long it runs, and which steps count, may change.
_PLACEMENT = ("device", "dedicated_coordinator")
_ADJUSTABLE = ("steps", "equilibration", *_PLACEMENT)


@dataclass(frozen=True)
class Request:
    input: DmcInput
    text: str
    folder: Path  # relative paths start here
    output: Path
    molecule: Molecule
    earlier: Header | None  # the work to continue

    def is_already_done(self) -> bool:
        if not self.earlier or not self.earlier.result.complete:
            return False
        done, wanted = self.earlier.result, self.input.dmc
        return (done.steps, done.equilibration) == (wanted.steps, wanted.equilibration)


def given_function(source: Source) -> Callable[..., Any] | None:
    """From Python, potential.python may be the function itself."""
    table = source.get("potential") if isinstance(source, Mapping) else None
    function = table.get("python") if isinstance(table, Mapping) else None
    return function if callable(function) else None


class Draft:
    """The input as typed, checked as far as it can be without looking at the output file."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, Mapping):
            self._text, self._folder, default = "", Path.cwd(), "dmc.h5"
            if function := given_function(source):
                name = getattr(function, "__name__", type(function).__name__)
                source = {**source, "potential": {**source["potential"], "python": name}}
            given, read = source, []
        else:
            path = Path(source)
            self._text, self._folder, default = inputs.read_text(path, "input file"), path.parent, f"{path.stem}.h5"
            given, read = inputs.parse_toml(self._text, path), [path]
        self._tables = inputs.normalise(given, DmcInput)
        # [dmc] is checked once the stored values have been filled in.
        typed = inputs.convert({**self._tables, "dmc": {}}, DmcInput)
        self._molecule = load_molecule(typed.molecule, self._folder)
        self.output = self._folder / Path(typed.output.file or default).expanduser()
        script = (typed.potential.python or "").rpartition(":")[0]
        named = (typed.molecule.geometry, typed.potential.model, typed.potential.library, script)
        read += [self._folder / Path(name).expanduser() for name in named if name]
        if self.output.is_dir() or self.output.resolve() in [path.resolve() for path in read]:
            raise InputError(f"The output, {self.output}, is a folder or one of the job's inputs. Change output.file.")
        if self.output.is_symlink():
            self.output = self.output.resolve()

    def resolve(self, overwrite: bool) -> Request:
        earlier = None
        if self.output.exists() and not overwrite:
            try:
                earlier = read_header(self.output)
            except InputError as error:
                raise InputError(f"{error} Choose another output.file, or replace it with --overwrite.") from error
        if earlier and not earlier.result.steps_done:
            earlier = None  # it holds no work to lose
        dmc = self._tables.get("dmc", {})
        if earlier and isinstance(dmc, dict):
            stored = msgspec.to_builtins(earlier.input.dmc)
            dmc = {key: value for key, value in stored.items() if key not in _PLACEMENT} | dmc
        typed = inputs.convert({**self._tables, "dmc": dmc}, DmcInput)
        settings = msgspec.structs.replace(
            typed.dmc,
            seed=typed.dmc.seed if "seed" in dmc else secrets.randbits(48),
            equilibration=typed.dmc.equilibration if "equilibration" in dmc else typed.dmc.steps // 5,
        )
        typed = msgspec.structs.replace(typed, dmc=settings)
        request = Request(typed, self._text, self._folder, self.output, self._molecule, earlier)
        if earlier:
            _refuse(request, list(_differences(request, earlier)))
            if settings.steps < earlier.result.steps_done:
                raise InputError(
                    f"{self.output} already holds {earlier.result.steps_done} steps, more than dmc.steps = "
                    f"{settings.steps}. Raise dmc.steps, choose another output.file, or discard it with --overwrite."
                )
        return request


def check_same_surface(request: Request, stored: System, name: str, energies: np.ndarray) -> None:
    """`energies` are the new potential's at the stored probe geometries."""
    if not np.allclose(energies, stored.probe_energies, rtol=1e-6, atol=0.02 / CM1_PER_HARTREE, equal_nan=True):
        gap = np.abs(energies - stored.probe_energies).max() * CM1_PER_HARTREE
        renamed = f"{stored.potential} in the file and {name} in the input" if name != stored.potential else "changed"
        _refuse(request, [f"the potential is {renamed} (energies differ by up to {gap:.3g} cm-1)"])


def _differences(request: Request, earlier: Header) -> Iterator[str]:
    def differ(what: str, old: Any, new: Any) -> str:
        return f"{what} is {old} in the file and {new} in the input"

    old, new = earlier.system.molecule, request.molecule
    if old.elements != new.elements or not np.allclose(old.masses_amu, new.masses_amu, rtol=1e-7, atol=0):
        if old.symbols != new.symbols:
            yield differ("the molecule", " ".join(old.symbols), " ".join(new.symbols))
        else:
            yield differ("the list of masses", old.masses_amu.round(6).tolist(), new.masses_amu.round(6).tolist())
    elif not np.allclose(old.geometry, new.geometry, rtol=0, atol=1e-4):
        yield "the geometry has changed"
    stored, given = (msgspec.to_builtins(one.dmc) for one in (earlier.input, request.input))
    for key in given:
        if key not in _ADJUSTABLE and stored[key] != given[key]:
            yield differ(f"dmc.{key}", "not set" if stored[key] is None else stored[key], given[key])


def _refuse(request: Request, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{request.output} comes from different physics: {'; '.join(differences)}. "
            "Choose another output.file, or discard it with --overwrite."
        )
