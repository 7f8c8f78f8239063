"""Names the cause when a step fails."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcnn.dmc.system import System
from hpcnn.molecule import save_geometries
from hpcnn.units import CM1_PER_HARTREE

_SAVED_GEOMETRIES = 100
_ADVICE = "Check the potential and its units, or use a shorter time step or more walkers."


@dataclass
class Breakdown(Exception):
    """Raised by all ranks of a group at once. Only those that saw the cause have a message."""

    step: int
    run: int
    message: str
    geometries: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 3)))  # in the potential's order
    energies: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_runaway: bool = False  # the population's fault, and not the potential's

    def __reduce__(self) -> tuple[type, tuple]:
        return Breakdown, (self.step, self.run, self.message, self.geometries, self.energies, self.is_runaway)


def runaway(step: int, run: int, size: float, before: int, target: int) -> Breakdown:
    fate = "exploded" if size > target else "died"
    message = f"The population {fate}: {size:,.0f} walkers, from {before:,}. {_ADVICE}"
    return Breakdown(step, run, message, is_runaway=True)


def unsound(
    step: int, run: int, batches: Iterable[tuple[np.ndarray, np.ndarray]], system: System, name: str
) -> Breakdown:
    """`batches` are the step's geometries and energies, among which some walker was not sound."""
    for geometries, energies in batches:
        hole = (
            f"A walker fell {-energies.min() * CM1_PER_HARTREE:,.0f} cm-1 below the minimum of {name}. "
            "Either the surface has a hole there, in which the population would explode, or that is a deeper "
            "minimum, from which the run should start."
        )
        for wrong, message in (
            (np.isnan(energies), f"The potential {name} returned NaN."),
            (np.isinf(energies), f"The potential {name} returned infinity."),
            (energies < system.floor_hartree, hole),
        ):
            if wrong.any():
                saved = np.flatnonzero(wrong)[:_SAVED_GEOMETRIES]
                return Breakdown(step, run, message, geometries[saved], energies[saved])
    message = f"The population exploded: a walker's weight grew 64-fold in one step. {_ADVICE}"
    return Breakdown(step, run, message, is_runaway=True)


def explain(breakdown: Breakdown, place: str, system: System, output: Path) -> str:
    """The message for a breakdown, after saving the geometries at fault."""
    message, path = f"Stopped {place}, with no zero-point energy. {breakdown.message}", failure_path(output)
    if len(breakdown.energies):
        geometries = breakdown.geometries[:, np.argsort(system.order)]
        if save_geometries(path, system.molecule.symbols, geometries, breakdown.energies):
            message += f" The geometries are in {path}."
    return message


def failure_path(output: Path) -> Path:
    return output.with_name(output.name + ".failure.xyz")
