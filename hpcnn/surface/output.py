"""What a surface job reports, and the HDF5 file that is its checkpoint."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hpcnn.dmc.output import read_system, write_system
from hpcnn.dmc.system import System
from hpcnn.inputs import expand_home
from hpcnn.potentials.descriptors import Descriptor
from hpcnn.potentials.model import read_descriptor, write_descriptor
from hpcnn.results import MoleculeResult, write_record
from hpcnn.storage.files import Format, reading, writing
from hpcnn.surface.claim import Claim
from hpcnn.surface.samples import Samples, no_samples
from hpcnn.surface.settings import SurfaceInput

OUTPUT = Format("hpcnn.surface", 1, "the output of an hpcnn surface job")
_SETS = ("sampled", "hunted", "validation", "test", "source_holes")
_UNITS = {"geometries": "bohr", "energies": "hartree"}


class SurfaceResult(MoleculeResult, frozen=True, kw_only=True):
    """The errors are None until the job is complete."""

    complete: bool = False
    ground_state_mae_cm1: float | None = None  # for a data file, on the lower half of the test set
    test_mae_cm1: float | None = None
    training_mae_cm1: float | None = None
    mean_jump_cm1: float | None = None
    largest_jump_cm1: float | None = None
    outside_error_cm1: float | None = None
    holes_mended: int = 0
    holes_left: int = 0
    source_holes: int = 0
    failure: str | None = None

    model: str
    layers: tuple[int, ...] = ()
    equivalent_labellings: int | None = None
    from_data: bool
    sampled_points: int = 0
    device: str = "cpu"
    steps: int
    steps_done: int = 0
    seed: int

    def rows(self) -> dict[str, str]:
        rows = super().rows()
        rows["Training"] = (
            f"{self.sampled_points:,} points, step {self.steps_done:,} of {self.steps:,}, seed {self.seed}, "
            f"on the {self.device.upper()}"
        )
        if self.failure:
            return rows | {"FAILED": self.failure}
        if not self.complete:
            return rows | {"Unfinished": "running, or to be resumed with the same command"}
        rows["Network"] = "-".join(map(str, self.layers))
        if self.equivalent_labellings:
            rows["Network"] += f", the same for {self.equivalent_labellings:,} labellings of the atoms"
        rows["Discontinuity"] = "none"
        if self.largest_jump_cm1:
            rows["Discontinuity"] = f"{self.mean_jump_cm1:.2f} cm-1 on average, at most {self.largest_jump_cm1:.1f}"
        low, whole = ("at the lower energies", "at all") if self.from_data else ("in the ground state", "mass-scaled")
        return rows | {
            "Holes": f"{self.holes_mended:,} points mended, {self.holes_left:,} found in the last search",
            "Mean error": f"{self.ground_state_mae_cm1:.2f} cm-1 {low}, {self.test_mae_cm1:.2f} {whole} "
            f"({self.training_mae_cm1:.2f} on the training set)",
            "Model": self.model,
        }


class Stages(NamedTuple):
    """How far the job has come, besides its steps."""

    runs_done: int = 0
    searched_at: int = 0  # the step of the latest search for holes


@dataclass
class Work:
    input: SurfaceInput
    system: System
    result: SurfaceResult
    sampled: Samples
    hunted: Samples
    validation: Samples
    test: Samples
    source_holes: Samples
    claim: Claim = field(default_factory=Claim)
    assumed_unit: str | None = None  # of the source's energies, if nobody stated it; not stored
    stages: Stages = field(default_factory=Stages)
    descriptor: Descriptor | None = None
    trainer: dict[str, np.ndarray] = field(default_factory=dict)
    errors: dict[str, np.ndarray] = field(default_factory=dict)  # by set: network less source, in hartree

    @staticmethod
    def empty(typed: SurfaceInput, system: System, result: SurfaceResult) -> "Work":
        nothing = no_samples(len(system.order))
        return Work(typed, system, result, nothing, nothing, nothing, nothing, nothing)

    def without_samples(self) -> "Work":
        """What the ranks that only evaluate the source need to know."""
        return replace(Work.empty(self.input, self.system, self.result), stages=self.stages)


def source_hole_path(output: Path) -> Path:
    return output.with_name(output.name + ".holes.xyz")


def write_work(path: Path, work: Work, input_text: str) -> None:
    result = work.result
    if not expand_home(work.input.output.model or "").is_absolute():  # the model then moves with the output
        result = msgspec.structs.replace(result, model=os.path.relpath(result.model, path.resolve().parent))
    with writing(path, OUTPUT) as file:
        write_record(file, work.input, input_text, result)
        file.annotate("claim", asdict(work.claim))
        write_system(file, work.system)
        file.annotate("restart", work.stages._asdict())
        for name in _SETS:
            for array, unit in _UNITS.items():
                file.write(f"{name}/{array}", getattr(getattr(work, name), array), unit)
        file.write("elements", np.array(work.system.elements(), "S"))
        for name, errors in work.errors.items():
            file.write(f"errors/{name}", errors, "hartree")
        if work.descriptor:
            write_descriptor(file, work.descriptor)
        for name, value in work.trainer.items():
            file.write(f"trainer/{name}", value)


def read_result(path: Path) -> SurfaceResult:
    with reading(path, OUTPUT) as file:
        result = msgspec.convert(file.attributes("results"), SurfaceResult)
    return msgspec.structs.replace(result, model=os.path.normpath(path.resolve().parent / result.model))


def read_work(path: Path) -> Work:
    with reading(path, OUTPUT) as file:
        sets: dict[str, Any] = {name: Samples(*(file.read(f"{name}/{array}") for array in _UNITS)) for name in _SETS}
        keys = [f"{layer}/{name}" for layer in file.children("trainer") for name in file.children(f"trainer/{layer}")]
        return Work(
            input=msgspec.json.decode(file.attributes("input")["resolved"], type=SurfaceInput),
            system=read_system(file),
            result=read_result(path),
            **sets,
            claim=Claim(**file.attributes("claim")),
            stages=Stages(**file.attributes("restart")),
            descriptor=read_descriptor(file) if "descriptor" in file else None,
            trainer={key: file.read(f"trainer/{key}") for key in keys},
            errors={name: file.read(f"errors/{name}") for name in file.children("errors")},
        )
