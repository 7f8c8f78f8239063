"""Opens the output of any job."""

from importlib import import_module
from pathlib import Path
from typing import Any

from hpcnn.errors import InputError
from hpcnn.storage.files import format_name

# By format: the module that reads the file, and the one that reports on it.
_JOBS = {
    "hpcnn.dmc": ("dmc.output", "report.dmc"),
    "hpcnn.isotopologues": ("dmc.isotopologues", "report.isotopologues"),
    "hpcnn.surface": ("surface.output", "report.surface"),
    "hpcnn.ensemble": ("bootstrap.output", "report.ensemble"),
}


def read_result(path: str | Path) -> Any:
    """The result, or the progress, in an output file."""
    return import_module(f"hpcnn.{_job(Path(path))[0]}").read_result(Path(path))


def write_report(path: str | Path, page: str | Path | None = None) -> Path:
    """Write one HTML page about an output file, and return where it went."""
    from hpcnn.report.page import page_path

    module = import_module(f"hpcnn.{_job(Path(path))[1]}")
    target = page_path(Path(path), Path(page) if page else None)
    module.compose(Path(path)).write(target)
    return target


def _job(path: Path) -> tuple[str, str]:
    if (name := format_name(path)) not in _JOBS:
        hint = " It is a model: show the output of the surface job that made it." * (name == "hpcnn.model")
        raise InputError(f"{path} is not the output of an hpcnn job.{hint}")
    return _JOBS[name]
