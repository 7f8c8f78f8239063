"""What the wave-function tools report, as Python, JSON and text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpcnn.dmc.result import with_error
from hpcnn.results import MoleculeResult, columns
from hpcnn.tables import check_destination, write_table
from hpcnn.wave.export import refuse_to_replace

_MEMBERS_SHOWN = 6


class WaveResult(MoleculeResult, frozen=True, kw_only=True):
    snapshots: int

    def rows(self) -> dict[str, str]:
        return super().rows() | {"Snapshots": f"{self.snapshots:,}"}


class Average(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    unit: str
    members: tuple[str, ...]  # the equivalent values that were averaged
    value: float
    error: float
    width: float  # the standard deviation over psi squared
    width_error: float
    at_reference: float | None


class Averages(WaveResult, frozen=True, kw_only=True):
    averages: tuple[Average, ...]

    def details(self) -> list[str]:
        table = [
            (
                one.name,
                with_error(one.value, one.error),
                with_error(one.width, one.width_error),
                "" if one.at_reference is None else f"{one.at_reference:.6g}",
                one.unit,
                "" if one.members == (one.name,) else _listed(one.members),
            )
            for one in self.averages
        ]
        return ["", *columns([("Quantity", "Mean", "Width", "Reference", "Unit", "Over"), *table], text=(0, 4, 5))]


class Axis(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    unit: str
    members: tuple[str, ...]
    edges: list[float]

    @property
    def centres(self) -> np.ndarray:
        return np.add(self.edges[1:], self.edges[:-1]) / 2

    @property
    def label(self) -> str:
        return self.name + f" ({self.unit})" * bool(self.unit)


class Distribution(WaveResult, frozen=True, kw_only=True):
    """`density` and `error` are nested lists, with one level for each axis."""

    axes: tuple[Axis, ...]
    density: list[Any]  # probability for each unit of the axes
    error: list[Any]
    outside: float  # the probability that no bin holds

    def rows(self) -> dict[str, str]:
        over = {f"Axis {n}": f"{axis.name}, over {_listed(axis.members)}" for n, axis in enumerate(self.axes, 1)}
        return super().rows() | over | {"Outside the bins": f"{self.outside:.2%}"}

    def details(self) -> list[str]:
        heading = [*(axis.label for axis in self.axes), "Density", "Error"]
        table = [[*(f"{x:.5g}" for x in numbers), f"{error:.2g}"] for *numbers, error in self._bins()]
        return ["", *columns([heading, *table], text=())]

    def write_csv(self, path: str | Path, *, overwrite: bool = False) -> None:
        """A row for each bin: its centre on each axis, its density and its error."""
        check_csv(Path(path), overwrite)
        first, *others = (axis.label for axis in self.axes)
        names = [first, *(f"other {label}" if label == first else label for label in others), "density", "error"]
        write_table(Path(path), (dict(zip(names, row, strict=True)) for row in self._bins()))

    def _bins(self) -> Iterator[list[float]]:
        centres = np.meshgrid(*(axis.centres for axis in self.axes), indexing="ij")
        yield from np.column_stack([np.ravel(one) for one in (*centres, self.density, self.error)]).tolist()


class Constant(msgspec.Struct, frozen=True, kw_only=True):
    axis: str
    reference_cm1: float
    effective_cm1: float | None  # None if the walkers do not keep to the reference structure
    effective_error_cm1: float | None
    rigid_cm1: float
    rigid_error_cm1: float


class RotationalConstants(WaveResult, frozen=True, kw_only=True):
    constants: tuple[Constant, ...]
    rearranged_share: float  # of the probability: an atom is nearer to another's place than to its own

    def details(self) -> list[str]:
        table = [
            (
                one.axis,
                f"{one.reference_cm1:.6g}",
                "none" if one.effective_cm1 is None else with_error(one.effective_cm1, one.effective_error_cm1),
                with_error(one.rigid_cm1, one.rigid_error_cm1),
            )
            for one in self.constants
        ]
        return ["", *columns([("cm-1", "Reference", "Effective", "Rigid"), *table])]


def check_csv(path: Path, overwrite: bool) -> None:
    check_destination(path, [])
    refuse_to_replace(path, overwrite)


def _listed(members: tuple[str, ...]) -> str:
    more = f" and {len(members) - _MEMBERS_SHOWN:,} more" * (len(members) > _MEMBERS_SHOWN)
    return ", ".join(members[:_MEMBERS_SHOWN]) + more
