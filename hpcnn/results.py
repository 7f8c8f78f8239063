"""What every job's result has in common, and the record of how it was made."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import msgspec

from hpcnn import __version__
from hpcnn.inputs import Settings, as_json
from hpcnn.runtime.ranks import mpi_version
from hpcnn.storage.files import File


class Result(msgspec.Struct, frozen=True, kw_only=True):
    notes: tuple[str, ...] = ()

    def rows(self) -> dict[str, str]:
        """The lines of the printed table. Each job adds its own."""
        return {}

    def details(self) -> list[str]:
        """Lines to print below the table."""
        return []

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()

    def __str__(self) -> str:
        return "\n".join([*(f"{name:<18} {text}" for name, text in self.rows().items()), *self.details(), *self.notes])


class MoleculeResult(Result, frozen=True, kw_only=True):
    atoms: tuple[str, ...]
    potential: str

    def rows(self) -> dict[str, str]:
        return {"Molecule": f"{' '.join(self.atoms)} on {self.potential}"}


def columns(table: Sequence[Sequence[str]], text: Sequence[int] = (0,)) -> list[str]:
    """The lines of a table. The columns numbered in `text` are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = [str.ljust if number in text else str.rjust for number in range(len(widths))]
    return ["  ".join(sides[n](cell, widths[n]) for n, cell in enumerate(row)).rstrip() for row in table]


def write_input(file: File, typed: Settings, text: str) -> None:
    """The input and the software, as every job's output holds them."""
    packages = {name: version(name) for name in ("numpy", "numba", "h5py")}
    versions = {"hpcnn": __version__, "python": platform.python_version(), "mpi": mpi_version(), **packages}
    file.annotate("input", {"text": text, "resolved": as_json(typed)})
    file.annotate("versions", versions)


def write_record(file: File, typed: Settings, text: str, result: Result) -> None:
    write_input(file, typed, text)
    file.annotate("results", msgspec.to_builtins(result))
