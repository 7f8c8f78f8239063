"""The files that sample one wave function, and what limits their snapshots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from hpcnn import outputs
from hpcnn.analysis.coordinates import distances
from hpcnn.analysis.wavefunction import FEWEST_SNAPSHOTS, Snapshot
from hpcnn.dmc.output import Header, read_header
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule, identify
from hpcnn.units import CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

# In units of the slowest mode's 1 / omega. After two, the bias of a descendant weight has fallen to exp(-2).
_SHORTEST_DESCENT, _SHORTEST_SPAN = 2.0, 10.0
_TYPICAL_AMONG = 1000
_SAME_ANGSTROM, _SAME_CM1 = 0.005, 1.0  # how closely two searches find one minimum
_FEWEST_ANCESTORS = 50  # an average is biased by about its width over their number


@dataclass(frozen=True)
class Run:
    """One file. PyVibDMC's have no header, and so no seed, potential or minimum."""

    path: Path
    result: Any
    header: Header | None

    @classmethod
    def read(cls, path: str | Path) -> "Run":
        if outputs.dmc_format(path := Path(path)) == outputs.PYVIBDMC:
            return cls(path, outputs.read_result(path), None)
        return cls(path, (header := read_header(path)).result, header)

    @property
    def elements(self) -> tuple[str, ...]:
        if self.header:
            return self.header.system.molecule.elements
        return tuple(symbol if symbol == "X" else identify(symbol)[1] for symbol in self.result.atoms)

    @property
    def masses_amu(self) -> np.ndarray:
        """After any ramp."""
        if not self.header:
            return np.array(self.result.masses_amu)
        return self.header.system.masses(self.header.input.dmc, self.result.steps) / ELECTRON_MASSES_PER_AMU

    @property
    def randomness(self) -> Any:
        """Equal for runs that drew the same random numbers. Without a seed, only a copy can be recognised."""
        return self.result.seed if self.header else self.result.to_json()

    def differs_in_surface(self, other: "Run") -> bool:
        """One name can stand for two surfaces. That shows if the runs have the same structure at their minima."""
        if not (self.header and other.header) or sorted(self.elements) != sorted(other.elements):
            return False
        first, second = self.header.system, other.header.system
        gap = second.zero_hartree - first.zero_hartree
        if np.array_equal(first.probe_geometries, second.probe_geometries):
            return not first.recognises(second.probe_energies + gap)
        shapes = np.sort(_all_distances(np.stack([first.minimum, second.minimum])), axis=1)
        return bool(np.ptp(shapes, axis=0).max() < _SAME_ANGSTROM and abs(gap) * CM1_PER_HARTREE > _SAME_CM1)


def read_runs(paths: Sequence[str | Path]) -> list[Run]:
    """Independent runs of one molecule on one surface."""
    if not (runs := [Run.read(path) for path in paths]):
        raise InputError("Name at least one DMC output file.")
    for first, second in combinations(runs, 2):
        both = f"{first.path} and {second.path}"
        if first.elements != second.elements or not np.allclose(first.masses_amu, second.masses_amu, rtol=1e-5):
            raise InputError(f"{both} differ in their atoms or masses, so they do not sample one wave function.")
        if first.result.potential != second.result.potential or first.differs_in_surface(second):
            raise InputError(f"{both} are on different potentials, so they do not sample one wave function.")
        if first.randomness == second.randomness:
            raise InputError(f"{both} are one run, or have one seed, so they are not independent. Leave one out.")
    return runs


def pooled_snapshots(runs: Sequence[Run]) -> Iterator[Snapshot]:
    """Runs are numbered on from one file to the next."""
    before = 0
    for run in runs:
        for snapshot in outputs.read_snapshots(run.path):
            yield replace(snapshot, run=before + snapshot.run)
        before += run.result.runs if run.header else 1


class Reading:
    """One pass over the snapshots, which keeps the last, and the effective number of walkers in each."""

    last: Snapshot

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self.ancestors: list[float] = []

    def __iter__(self) -> Iterator[Snapshot]:
        for snapshot in pooled_snapshots(self._runs):
            self.last, weights = snapshot, snapshot.descendant_weights.astype(np.float64)
            self.ancestors.append(float(weights.sum() ** 2 / (weights @ weights)))
            yield snapshot
        if (count := len(self.ancestors)) < FEWEST_SNAPSHOTS and not self._runs[0].header:
            raise InputError(
                f"An error bar needs at least {FEWEST_SNAPSHOTS} snapshots, and there are {count}. "
                "Name several runs together."
            )

    def cautions(self) -> list[str]:
        if (typical := np.median(self.ancestors)) >= _FEWEST_ANCESTORS:
            return []
        return [
            f"About {typical:.0f} walkers carry the whole descendant weight of a snapshot, which biases the result. "
            "Use a guide, more walkers or a lower target."
        ]


def molecule_of(run: Run) -> Molecule:
    """At its minimum or, if that is not recorded, at the walker whose distances are the nearest to their means."""
    if run.header:
        geometry = run.header.system.minimum
    else:
        first = next(outputs.read_snapshots(run.path))
        walkers = first.coordinates[first.descendant_weights > 0]
        walkers = walkers[:: -(-len(walkers) // _TYPICAL_AMONG)]
        lengths = _all_distances(walkers)
        geometry = walkers[((lengths - lengths.mean(axis=0)) ** 2).sum(axis=1).argmin()]
    return Molecule(tuple(run.result.atoms), run.elements, run.masses_amu, geometry)


def _all_distances(x: np.ndarray) -> np.ndarray:
    return distances(x, np.argwhere(np.tri(x.shape[1])))


def cautions(runs: Sequence[Run]) -> list[str]:
    """What the error bars do not show."""
    notes = []
    for run in runs:
        if run.result.zpe_cm1 is None:
            notes.append(f"{run.path} has no zero-point energy, so its snapshots may mix several wave functions.")
        elif not run.result.converged:
            notes.append(f"{run.path} is not converged; hpcnn show says why.")
        notes += _too_brief(run.header, len(runs)) if run.header else []
    return list(dict.fromkeys(notes))


def _too_brief(header: Header, files: int) -> Iterator[str]:
    result, settings = header.result, header.input.dmc.snapshots
    modes = header.system.frequencies(header.input.dmc, result.steps)
    descent = result.descendant_time or (settings.descendant_steps * result.time_step if settings else None)
    if not descent or not len(modes):
        return
    slowest, period = f"the slowest vibration ({modes[0] * CM1_PER_HARTREE:.0f} cm-1)", 1 / modes[0]
    if descent < _SHORTEST_DESCENT * period:
        steps = np.ceil(_SHORTEST_DESCENT * period / min(result.time_steps or [result.time_step]))
        yield (
            f"Descendants were followed too briefly for {slowest}, so slow motions are biased. They need "
            f"dmc.snapshots.descendant_steps = {steps:.0f} or more."
        )
    span = sum((stage.stop - stage.settled) * stage.time_step for stage in header.stages)
    span = span or result.snapshots * (settings.every if settings else 0) * result.time_step
    if files * result.runs * max(span / period, 1) < _SHORTEST_SPAN:
        yield f"The snapshots span too short a time for {slowest}, so slow motions have too small an error bar."
