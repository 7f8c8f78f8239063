"""Opens the output of any job."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcnn import pyvibdmc_files
from hpcnn.errors import InputError
from hpcnn.storage.files import format_name

if TYPE_CHECKING:
    from hpcnn.analysis.wavefunction import Snapshot

PYVIBDMC = "pyvibdmc"
# By format: the module that reads the file, and the one that reports on it.
_JOBS = {
    "hpcnn.dmc": ("dmc.output", "report.dmc"),
    "hpcnn.isotopologues": ("dmc.isotopologues", "report.isotopologues"),
    "hpcnn.surface": ("surface.output", "report.surface"),
    "hpcnn.ensemble": ("bootstrap.output", "report.ensemble"),
    PYVIBDMC: ("pyvibdmc_files", ""),
}


def read_result(path: str | Path) -> Any:
    """The result, or the progress, in an output file."""
    return import_module(f"hpcnn.{_JOBS[_format(Path(path))][0]}").read_result(Path(path))


def read_snapshots(path: str | Path) -> Iterator["Snapshot"]:
    """A finished DMC job's snapshots from after equilibration, by step and then by run, one in memory at a time."""
    return import_module(f"hpcnn.{_JOBS[dmc_format(Path(path))][0]}").read_snapshots(Path(path))


def write_report(path: str | Path, page: str | Path | None = None) -> Path:
    """Write one HTML page about an output file, and return where it went."""
    from hpcnn.report.page import page_path

    if not (module := _JOBS[_format(Path(path))][1]):
        raise InputError(f"There is no report on PyVibDMC's files, such as {path}. Use hpcnn show or hpcnn average.")
    target = page_path(Path(path), Path(page) if page else None)
    import_module(f"hpcnn.{module}").compose(Path(path)).write(target)
    return target


def dmc_format(path: Path) -> str:
    """Refuses all but one molecule's DMC, by hpcnn or by PyVibDMC."""
    name = _format(path)
    if name == "hpcnn.isotopologues":
        members = ", ".join(read_result(path).files)
        raise InputError(f"{path} is a list of isotopologues. Name one of its members: {members}.")
    if name not in ("hpcnn.dmc", PYVIBDMC):
        raise InputError(f"{path} is not the output of a DMC job.")
    return name


def _format(path: Path) -> str:
    if (name := format_name(path)) in _JOBS:
        return name
    if pyvibdmc_files.recognises(path):
        return PYVIBDMC
    hint = " It is a model: show the output of the surface job that made it." * (name == "hpcnn.model")
    raise InputError(f"{path} is not the output of an hpcnn job.{hint}")
