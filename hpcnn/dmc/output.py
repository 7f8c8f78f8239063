"""The layout of a DMC job's HDF5 file, which is both its checkpoint and its result."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpcnn.analysis.wavefunction import Snapshot
from hpcnn.dmc.guide import Guide
from hpcnn.dmc.plan import Preparation, Stage, Standing
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.settings import DmcInput
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule
from hpcnn.results import write_record
from hpcnn.storage.files import File, Format, reading
from hpcnn.storage.parts import Parts

OUTPUT = Format("hpcnn.dmc", 2, "the output of an hpcnn DMC job")
# Without a guide the local energy is the potential, and there are no rejected or straying moves to store.
REFERENCE, LOCAL_ENERGY, POPULATION, OUTSIDE, REJECTED, STRAYED = TRACES = range(6)
_TRACE_NAMES = {
    False: ("reference_energy", "mean_potential", "population", "outside_share"),
    True: ("reference_energy", "local_energy", "population", "outside_share", "rejected_share", "strayed_share"),
}
_TRACE_UNITS = {REFERENCE: "hartree", LOCAL_ENERGY: "hartree", POPULATION: "walkers"}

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
    last_snapshot: int = -1  # the step of the latest
    snapshot_end: int = -1  # and that at which its descendants are counted
    preparation: Preparation | None = None
    stages: tuple[Stage, ...] = ()  # of a job with a target
    fingerprint: np.ndarray | None = None  # of its modes

    def holds_work(self) -> bool:
        return bool(self.result.steps_done or (self.preparation and not self.result.failure))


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
    file.annotate("restart", {name: getattr(header, name) for name in ("parts", "last_snapshot", "snapshot_end")})
    if header.fingerprint is not None:
        file.write("restart/fingerprint", header.fingerprint)
    if header.stages:
        file.write("stages", np.array(header.stages, np.float64))
    if header.preparation:
        file.annotate("preparation", {"json": msgspec.json.encode(header.preparation.standing).decode()})
        file.write("preparation/walkers", header.preparation.walkers, "bohr")
        for field in dataclasses.fields(Guide) if header.preparation.guide else ():
            file.write(f"guide/{field.name}", np.asarray(getattr(header.preparation.guide, field.name)))


def read_header(path: Path) -> Header:
    with reading(path, OUTPUT) as file:
        restart = file.attributes("restart")
        typed = msgspec.json.decode(file.attributes("input")["resolved"], type=DmcInput)
        last, snapshots = restart["last_snapshot"], typed.dmc.snapshots
        stages = file.read("stages").tolist() if "stages" in file else []
        return Header(
            input=typed,
            system=read_system(file),
            result=msgspec.convert(file.attributes("results"), DmcResult),
            parts=restart["parts"],
            last_snapshot=last,
            # Version 1 did not store it.
            snapshot_end=restart.get(
                "snapshot_end", last + snapshots.descendant_steps if snapshots and last >= 0 else -1
            ),
            preparation=_read_preparation(file) if "preparation" in file else None,
            stages=tuple(Stage(int(settled), int(stop), time_step) for settled, stop, time_step in stages),
            fingerprint=file.read("restart/fingerprint") if "restart/fingerprint" in file else None,
        )


def _read_preparation(file: File) -> Preparation:
    standing = msgspec.json.decode(file.attributes("preparation")["json"], type=Standing)
    stored = {name: file.read(f"guide/{name}") for name in file.children("guide")}
    fields: dict[str, Any] = {name: value if value.shape else value.item() for name, value in stored.items()}
    return Preparation(standing, file.read("preparation/walkers"), Guide(**fields) if fields else None)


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


def write_traces(file: File, traces: np.ndarray, start: int, stop: int, guided: bool) -> None:
    """Steps start + 1 to `stop` of (quantity, run, step)."""
    file.annotate("trace", {"steps_before": start})
    for index, name in enumerate(_TRACE_NAMES[guided]):
        file.write(f"trace/{name}", traces[index, :, start:stop], _TRACE_UNITS.get(index, ""))


def read_traces(path: Path, parts: Parts, traces: np.ndarray) -> int:
    """Fill `traces` from the side files and the output. Returns how many steps the side files hold."""

    def read(file: File) -> int:
        start = file.attributes("trace")["steps_before"]
        for trace, name in zip(traces, _TRACE_NAMES["trace/local_energy" in file], strict=False):
            block = file.read(f"trace/{name}")
            trace[:, start : start + block.shape[1]] = block
        return start

    for part in parts:
        if "trace" in part:
            read(part)
    with reading(path, OUTPUT) as file:
        return read(file)
