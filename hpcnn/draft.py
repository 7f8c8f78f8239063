"""What all jobs on a molecule do with their input: read it, find the output, and compare with earlier work."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpcnn import inputs
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule, load_molecule

Source = str | Path | Mapping[str, Any]


def given_function(source: Source) -> Callable[..., Any] | None:
    """From Python, potential.python may be the function itself."""
    table = source.get("potential") if isinstance(source, Mapping) else None
    function = table.get("python") if isinstance(table, Mapping) else None
    return function if callable(function) else None


def read_source(source: Source, job: str) -> tuple[Mapping[str, Any], str, Path]:
    """The tables, their text and their file. A dictionary counts as a file named for the job, in the working folder."""
    if isinstance(source, Mapping):
        return source, "", Path.cwd() / f"{job}.toml"
    text = inputs.read_text(path := Path(source), "input file")
    return inputs.parse_toml(text, path), text, path


def read_earlier[T](output: Path, read: Callable[[Path], T], overwrite: bool) -> T | None:
    """What the output file holds, unless that is to be discarded."""
    try:
        return read(output) if output.exists() and not overwrite else None
    except InputError as error:
        raise InputError(f"{error} Choose another output.file, or replace it with --overwrite.") from error


class Draft:
    """The input as typed. The table named `job` is left unchecked, since stored values may complete it."""

    def __init__(self, source: Source, schema: Any, job: str, *, writes: bool = True) -> None:
        if isinstance(source, Mapping) and (function := given_function(source)):
            name = getattr(function, "__name__", type(function).__name__)
            source = {**source, "potential": {**source["potential"], "python": name}}
        given, self.text, path = read_source(source, job)
        self.folder, self.stem, taken = path.parent, path.stem, [path]
        self._job = job
        self.tables = inputs.normalise(given, schema)
        self.table = self.tables.pop(job, {})
        if not isinstance(self.table, dict):
            raise InputError(f"{job} must be a table, headed [{job}].")
        self.typed = inputs.convert(self.tables, schema)
        self.molecule = load_molecule(self.typed.molecule, self.folder)
        if self.molecule.is_model and (job != "dmc" or not writes):
            raise InputError("A model problem, given by molecule.coordinates_bohr, suits only the DMC job.")
        potential = self.typed.potential
        names = [self.typed.molecule.geometry, potential.model, potential.library, *_scripts(given)]
        names += [str(self.table.get(key, "")) for key in ("start", "guide_from")]
        taken += [self.folder / inputs.expand_home(name) for name in names if name]
        taken += [path for pattern in potential.data_patterns() for path in inputs.matching(pattern, self.folder)]
        self._taken = [path.resolve() for path in taken]
        if writes:
            self.output = self.claim("file", ".h5")

    def claim(self, key: str, suffix: str) -> Path:
        """The path in that key of [output], or else the input's name with the suffix."""
        path = self.folder / inputs.expand_home(getattr(self.typed.output, key) or self.stem + suffix)
        return self.reserve(path, key)

    def reserve(self, path: Path, key: str = "file") -> Path:
        """Refuse to write where the job reads, or would read when it resumes."""
        for pattern in map(Path, self.typed.potential.data_patterns()):
            folders = [folder.resolve() for folder in inputs.matching(pattern.parent, self.folder)]
            if fnmatch(path.name, pattern.name) and path.parent.resolve() in folders:
                raise InputError(
                    f"potential.data = {str(pattern)!r} matches {path}, which the job writes. "
                    f"Narrow potential.data, or change output.{key}."
                )
        if path.is_dir() or path.resolve() in self._taken:
            raise InputError(f"The output, {path}, is a folder or one of the job's inputs. Change output.{key}.")
        self._taken.append(path.resolve())
        return path.resolve() if path.is_symlink() else path

    def earlier[T](self, read: Callable[[Path], T], overwrite: bool) -> T | None:
        return read_earlier(self.output, read, overwrite)

    def differences(self, molecule: Molecule, stored: Any, resolved: Any, adjustable: tuple[str, ...]) -> Iterator[str]:
        """How the `resolved` input differs from the `stored` one, which was for `molecule`."""
        yield from _molecule_differences(molecule, self.molecule)
        old, new = (msgspec.to_builtins(getattr(one, self._job)) for one in (stored, resolved))
        for key in new:
            if key not in adjustable and old[key] != new[key]:
                yield differ(f"{self._job}.{key}", old[key], new[key])
        # Probing the surface near its minimum cannot see all that these may change.
        old, new = (one.potential.arguments for one in (stored, resolved))
        if stored.potential.python and resolved.potential.python and inputs.as_json(old) != inputs.as_json(new):
            yield differ("potential.arguments", old, new)


def _scripts(table: Mapping[str, Any]) -> Iterator[str]:
    """The file of every "file.py:function" in the input."""
    for value in table.values():
        if isinstance(value, Mapping):
            yield from _scripts(value)
        elif isinstance(value, str):
            yield value.rpartition(":")[0]


def _molecule_differences(old: Molecule, new: Molecule) -> Iterator[str]:
    if old.dimensions != new.dimensions:
        yield differ("the number of dimensions", old.dimensions, new.dimensions)
    elif old.elements != new.elements or not np.allclose(old.masses_amu, new.masses_amu, rtol=1e-7, atol=0):
        if old.symbols != new.symbols:
            yield differ("the molecule", " ".join(old.symbols), " ".join(new.symbols))
        else:
            yield differ("the list of masses", old.masses_amu.round(6).tolist(), new.masses_amu.round(6).tolist())
    elif not np.allclose(old.geometry, new.geometry, rtol=0, atol=1e-4):
        yield "the geometry has changed"


def refuse_differences(output: Path, differences: Iterable[str]) -> None:
    if listed := "; ".join(differences):
        raise InputError(
            f"{output} comes from different physics: {listed}. "
            "Choose another output.file, or discard it with --overwrite."
        )


def refuse_fewer_steps(output: Path, table: str, done: int, wanted: int) -> None:
    if wanted < done:
        raise InputError(
            f"{output} already holds {done} steps, more than {table}.steps = {wanted}. "
            f"Raise {table}.steps, choose another output.file, or discard it with --overwrite."
        )


def differ(what: str, old: Any, new: Any) -> str:
    old, new = ("not set" if value is None else value for value in (old, new))
    return f"{what} is {old} in the file and {new} in the input"
