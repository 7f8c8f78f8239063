"""The layout of a DMC job's HDF5 file, which is both its checkpoint and its result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpcnn.analysis.wavefunction import Snapshot
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.settings import DmcInput
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule
from hpcnn.results import write_record
from hpcnn.storage.files import File, Format, reading
from hpcnn.storage.parts import Parts

OUTPUT = Format("hpcnn.dmc", 1, "the output of an hpcnn DMC job")
TRACES = {"reference_energy": "hartree", "mean_potential": "hartree", "population": "walkers", "outside_share": ""}

_SYSTEM_UNITS = {
    "order": "",
    "minimum": "bohr",
    "force_constants": "hartree/bohr^2",
    "probe_geometries": "bohr",
    "probe_energies": "hartree",
}
_SYSTEM_ATTRIBUTES = ("potential", "citation", "zero_hartree", "floor_hartree")


class WalkerBlock(NamedTuple):
    """Consecutive walkers of one run, with atoms in the order of the geometry file."""

    run: int
    first: int
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True)
class Header:
    """All that a file holds, except for its large arrays."""

    input: DmcInput
    system: System
    result: DmcResult
    parts: list[str]
    last_snapshot: int  # the step of the latest, or -1


def read_result(path: str | Path) -> DmcResult:
    """The result, or the progress, in an output file."""
    with reading(Path(path), OUTPUT) as file:
        return msgspec.convert(file.attributes("results"), DmcResult)


def read_snapshots(path: str | Path) -> Iterator[Snapshot]:
    """A finished job's snapshots from after equilibration, by step and then by run, one in memory at a time."""
    result = read_result(path)
    if not result.complete:
        raise InputError(f"The job in {path} has not finished, so its snapshots cannot be read yet.")
    with reading(Path(path), OUTPUT) as file:
        for step in sorted(map(int, file.children("snapshots"))):
            group = f"snapshots/{step}"
            if step >= result.equilibration and f"{group}/descendant_weights" in file:
                bounds = run_bounds(file.read(f"{group}/counts"))
                for run in range(result.runs):
                    names = ("coordinates", "weights", "descendant_weights")
                    arrays = (file.read(f"{group}/{name}", slice(bounds[run], bounds[run + 1])) for name in names)
                    yield Snapshot(run, step, *arrays)


def run_bounds(counts: np.ndarray) -> np.ndarray:
    """Where each run starts in an array that lists the walkers of all runs, and where the last ends."""
    return np.append(0, np.cumsum(counts))


def write_header(file: File, header: Header, input_text: str) -> None:
    write_record(file, header.input, input_text, header.result)
    write_system(file, header.system)
    file.annotate("restart", {"parts": header.parts, "last_snapshot": header.last_snapshot})


def read_header(path: Path) -> Header:
    with reading(path, OUTPUT) as file:
        restart = file.attributes("restart")
        return Header(
            input=msgspec.json.decode(file.attributes("input")["resolved"], type=DmcInput),
            system=read_system(file),
            result=msgspec.convert(file.attributes("results"), DmcResult),
            parts=restart["parts"],
            last_snapshot=restart["last_snapshot"],
        )


def write_system(file: File, system: System) -> None:
    molecule = system.molecule
    file.annotate("system", {"symbols": molecule.symbols, "elements": molecule.elements})
    file.annotate("system", {name: getattr(system, name) for name in _SYSTEM_ATTRIBUTES})
    file.write("system/masses", molecule.masses_amu, "amu")
    file.write("system/geometry", molecule.geometry, "bohr")
    for name, unit in _SYSTEM_UNITS.items():
        file.write(f"system/{name}", getattr(system, name), unit)


def read_system(file: File) -> System:
    stored = file.attributes("system")
    molecule = Molecule(
        tuple(stored["symbols"]), tuple(stored["elements"]), file.read("system/masses"), file.read("system/geometry")
    )
    fields: dict[str, Any] = {name: file.read(f"system/{name}") for name in _SYSTEM_UNITS}
    return System(molecule=molecule, **fields, **{name: stored[name] for name in _SYSTEM_ATTRIBUTES})


def write_walkers(file: File, group: str, counts: np.ndarray, blocks: Iterable[WalkerBlock]) -> None:
    """List the walkers of all runs, `counts` of each, one run after another."""
    file.write(f"{group}/counts", counts)
    bounds, datasets = run_bounds(counts), {}
    for run, first, arrays in blocks:
        for name, array in arrays.items():
            if name not in datasets:
                unit = "bohr" if name == "coordinates" else ""
                datasets[name] = file.reserve(f"{group}/{name}", (bounds[-1], *array.shape[1:]), array.dtype, unit)
            datasets[name][bounds[run] + first : bounds[run] + first + len(array)] = array


def write_traces(file: File, traces: np.ndarray, start: int, stop: int) -> None:
    """Steps start + 1 to `stop` of (quantity, run, step)."""
    file.annotate("trace", {"steps_before": start})
    for trace, (name, unit) in zip(traces, TRACES.items(), strict=True):
        file.write(f"trace/{name}", trace[:, start:stop], unit)


def read_traces(path: Path, parts: Parts, traces: np.ndarray) -> int:
    """Fill `traces` from the side files and the output. Returns how many steps the side files hold."""

    def read(file: File) -> int:
        start = file.attributes("trace")["steps_before"]
        for trace, name in zip(traces, TRACES, strict=True):
            block = file.read(f"trace/{name}")
            trace[:, start : start + block.shape[1]] = block
        return start

    for part in parts:
        if "trace" in part:
            read(part)
    with reading(path, OUTPUT) as file:
        return read(file)
