"""Reads PyVibDMC's NAME_sim_info.hdf5 and wfns/NAME_wfn_STEPts.hdf5. Its checkpoints are pickles, and are left shut."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import periodictable

from hpcnn.analysis import reblocking
from hpcnn.analysis.wavefunction import Snapshot
from hpcnn.dmc.result import with_error
from hpcnn.errors import InputError
from hpcnn.results import MoleculeResult
from hpcnn.storage.files import reading_foreign
from hpcnn.units import CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

_ENDING = "_sim_info.hdf5"
_FEWEST_STEPS, _INDEPENDENT_SAMPLES = 16, 50


class PyVibDmcResult(MoleculeResult, frozen=True, kw_only=True):
    """Energies are measured from the potential's own zero, which the file does not relate to its minimum."""

    masses_amu: tuple[float, ...]
    walkers: int  # the mean population
    steps: int
    steps_done: int
    equilibration: int
    time_step: float  # the mean effective one, if the run was guided
    snapshots: int
    complete: bool
    converged: bool = False
    zpe_cm1: float | None = None
    zpe_error_cm1: float | None = None
    population_bias_cm1: float | None = None  # not removed

    def rows(self) -> dict[str, str]:
        rows = super().rows() | {
            "Simulation": f"PyVibDMC, about {self.walkers:,} walkers, time step {self.time_step:.3g} a.u.",
            "Steps": f"{self.steps_done:,} of {self.steps:,}, the first {self.equilibration:,} for equilibration",
            "Snapshots": str(self.snapshots),
        }
        if self.zpe_cm1 is None:
            return rows | {"Zero-point energy": "none"}
        value = f"{with_error(self.zpe_cm1, self.zpe_error_cm1)} cm-1 above the potential's zero"
        return rows | {
            "Population bias": f"{self.population_bias_cm1:+.2f} cm-1 (estimated, not removed)",
            "Zero-point energy": value + ("" if self.converged else "  NOT CONVERGED"),
        }


def recognises(path: Path) -> bool:
    with reading_foreign(path, "the output of an hpcnn job") as file:
        if "desc_wts" in file:
            raise InputError(f"{path} is one snapshot from PyVibDMC. Name its run's NAME{_ENDING} instead.")
        return "vref_vs_tau" in file


def read_result(path: Path) -> PyVibDmcResult:
    with reading_foreign(path, "a result of PyVibDMC") as file:
        trace, population = file.read("vref_vs_tau"), file.read("pop_vs_tau")
        numbers, masses = (np.ravel(file.read(name)) for name in ("atomic_nums", "atomic_masses"))
    if trace.ndim != 2 or trace.shape[1] != 2 or population.shape != trace.shape:
        raise InputError(f"{path} is damaged: vref_vs_tau and pop_vs_tau must both have a time and a value each step.")
    # A run that broke down leaves the rest of its arrays at zero.
    done = int(np.cumprod((population[:, 1] > 0) & np.isfinite(trace[:, 1])).sum())
    stored = _snapshot_files(path)
    # A quarter is what PyVibDMC leaves out of the energy that it prints. Its first snapshot is at equil_steps.
    start = max(len(trace) // 4, min(stored, default=0))
    time_step = float(np.ptp(trace[:done, 0])) / (done - 1) if done > 1 else 0.0
    fields: dict[str, Any] = {"equilibration": start}
    if done < len(trace):
        fields["notes"] = ("The run stopped early, so there is no zero-point energy.",)
    elif path.with_name(f"{_run_name(path)}_lambda.npy").exists():
        fields["notes"] = ("This is an adiabatic run, whose energy changes with its perturbation.",)
    elif done - start < _FEWEST_STEPS or time_step <= 0:
        fields["notes"] = ("The run is too short for an error bar.",)
    else:
        fields = _estimate(trace[:, 1], population[:, 1], time_step, start)
    return PyVibDmcResult(
        atoms=_symbols(numbers, len(masses)),
        potential="an unrecorded potential",
        masses_amu=tuple((masses / ELECTRON_MASSES_PER_AMU).tolist()),
        walkers=round(population[:done, 1].mean()) if done else 0,
        steps=len(trace),
        steps_done=done,
        time_step=time_step,
        snapshots=len(stored),
        complete=done == len(trace),
        **fields,
    )


def _estimate(reference: np.ndarray, population: np.ndarray, time_step: float, start: int) -> dict[str, Any]:
    # Without the feedback on the population, whose fast noise would hide slow correlations from the choice of block.
    potential = (reference + population / (2 * time_step * population.mean()))[None]
    if drift := reblocking.drifting_samples(potential[:, start:]):
        start += min(2 * drift, (len(reference) - start) // 2)
    blocking = reblocking.choose_blocks(potential[:, start:])
    settled = reference[None, start:]
    variance, notes = reblocking.variance_of_mean(settled, blocking), []
    if reblocking.drifting_samples(potential[:, start:]):
        notes.append("The energy was still drifting, so the walkers had not equilibrated.")
    if settled.size < _INDEPENDENT_SAMPLES * blocking.inefficiency:
        notes.append("The run is too short for a sound error bar.")
    return {
        "equilibration": start,
        "zpe_cm1": float(settled.mean()) * CM1_PER_HARTREE,
        "zpe_error_cm1": variance.error * CM1_PER_HARTREE,
        "population_bias_cm1": variance.value * settled.size * time_step / 2 * CM1_PER_HARTREE,
        "converged": not notes,
        "notes": tuple(notes),
    }


def read_snapshots(path: Path) -> Iterator[Snapshot]:
    """By step, one in memory at a time."""
    result, stored = read_result(path), _snapshot_files(path)
    if not result.complete:
        raise InputError(f"The run in {path} stopped early, so its snapshots cannot be trusted.")
    if not stored:
        raise InputError(f"There are no snapshots {path.parent / 'wfns' / _run_name(path)}_wfn_*ts.hdf5.")
    for step, name in sorted(stored.items()):
        with reading_foreign(name, "a wave function from PyVibDMC") as file:
            x, descendants = file.read("coords"), file.read("desc_wts")
            weights = file.read("parent_wts") if "parent_wts" in file else np.ones(len(x))
        if x.ndim != 3 or x.shape[1] != len(result.atoms) or descendants.shape != x.shape[:1]:
            raise InputError(f"{name} does not hold a weight and {len(result.atoms)} atoms for each walker.")
        if not (np.isfinite(x).all() and descendants.min(initial=0) >= 0 and 0 < descendants.sum() < np.inf):
            raise InputError(f"{name} is damaged: it has NaN, negative weights or no weight at all.")
        # A model problem has fewer than three dimensions.
        yield Snapshot(0, step, np.pad(x, [(0, 0), (0, 0), (0, max(0, 3 - x.shape[2]))]), weights, descendants)


def _run_name(path: Path) -> str:
    return path.name.removesuffix(_ENDING)


def _snapshot_files(path: Path) -> dict[int, Path]:
    pattern = re.compile(re.escape(_run_name(path)) + r"_wfn_(\d+)ts\.hdf5")
    matches = ((pattern.fullmatch(file.name), file) for file in (path.parent / "wfns").glob("*"))
    return {int(match[1]): file for match, file in matches if match}


def _symbols(numbers: np.ndarray, count: int) -> tuple[str, ...]:
    """PyVibDMC counts H, D and T as 1, 2 and 3, and the rest as Z + 2. X is a particle that is only a mass."""
    known = dict(enumerate(["H", "D", "T", *(one.symbol for one in periodictable.elements if one.number > 1)], 1))
    return tuple(known.get(number, "X") for number in numbers.tolist()) if len(numbers) == count else ("X",) * count
