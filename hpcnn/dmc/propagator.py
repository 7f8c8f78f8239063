"""Advances a population: the kernel on each shard, one small collective, then Eq. 4 of DiRisio et al."""

from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from hpcnn.dmc.cpu_step import COUNT, FAULTS, TALLY_SIZE, WEIGHT, propose, step_kernel, tabulated
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.dmc.population import Population, compile_comb, with_room
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.philox import Stream, philox
from hpcnn.kernels.tiles import allocate_scratch
from hpcnn.potentials.base import CompiledPotential, Potential
from hpcnn.runtime.ranks import Ranks
from hpcnn.units import CM1_PER_HARTREE

_ALPHA = 0.5  # the feedback of Eq. 4, times the time step
_RESAMPLE_BELOW = 0.8  # effective sample size, as a share of the walkers
_UNEVEN = 1.005  # the largest shard over the mean
# Feedback never lets a healthy population change by this factor, give or take this many walkers.
_RUNAWAY, _SLACK = 4, 16
_COMB_BLOCK = 2**32 - 1  # a Philox block that no atom uses
_BATCH_VALUES = 2**16  # coordinates in a call to a Python potential, so that its temporaries stay in cache
_SAVED_GEOMETRIES = 100


@dataclass
class Breakdown(Exception):
    """Raised by all ranks of a group at once. Only those that saw the cause have a message."""

    step: int
    run: int
    message: str
    geometries: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 3)))  # in the potential's order
    energies: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __reduce__(self) -> tuple[type, tuple]:
        return Breakdown, (self.step, self.run, self.message, self.geometries, self.energies)


class Propagator:
    """Holds what the runs of one group share: the kernel, its tables and a spare matrix."""

    def __init__(self, system: System, potential: Potential, settings: DmcSettings, group: Ranks) -> None:
        self.system, self.potential, self.settings, self.group = system, potential, settings, group
        self.continuous = settings.weighting == "continuous"
        self.walker_steps = 0  # of this group, since it was made
        rows = 3 * len(system.order) + 1 + self.continuous
        self._fused = isinstance(potential, CompiledPotential)
        if isinstance(potential, CompiledPotential):
            surface, scratch_rows = potential.surface, potential.scratch_rows
            self._layout, self._numbers = potential.layout, potential.numbers.astype(np.float32)
        else:
            surface, scratch_rows = tabulated, 1
            self._layout, self._numbers = np.zeros(0, np.int32), np.zeros(0, np.float32)
        self._kernel = step_kernel(surface, self.continuous, potential.outside_error_hartree > 0)
        self._scratch = allocate_scratch(rows + scratch_rows)
        self._spare = with_room(rows, 0)
        self._tally = np.zeros(TALLY_SIZE, np.int64)
        self._tallies = np.zeros((group.size, TALLY_SIZE), np.int64)
        self._key = (settings.seed & 0xFFFFFFFF, settings.seed >> 32)
        self._most_walkers = _RUNAWAY * (settings.walkers + _SLACK)
        self._error: InputError | None = None

    def compile(self) -> None:
        """Run the kernels on no walkers, so that compilation stays out of the timings."""
        empty, stream, widths = self.allocate(0, 0), (0, 0, 0, 0), self._widths(1)
        self._move(empty, stream, widths)
        if not self._fused:
            propose(empty.matrix, 0, 0, stream, widths, self._scratch, np.empty((0, 0)))
        if self.continuous:
            compile_comb()

    def allocate(self, run: int, total: int) -> Population:
        return Population(run, len(self.system.order), self.continuous, total, self.group)

    def start(self, run: int) -> Population:
        """All walkers at the minimum."""
        population = self.allocate(run, self.settings.walkers)
        population.coordinates[:] = self.system.minimum[self.system.order]
        return population

    def advance(self, population: Population, done: int, until: int) -> np.ndarray:
        """Take steps done + 1 to `until`. Returns a row of output.TRACES for each."""
        ramp, widths = self.settings.mass_ramp, self._widths(done + 1)
        trace = []
        for step in range(done + 1, until + 1):
            if ramp and ramp.start < step <= ramp.stop:
                widths = self._widths(step)
            trace.append(self._step(population, (*self._key, step, population.run), widths))
        return np.array(trace)

    def _widths(self, step: int) -> np.ndarray:
        masses = self.system.masses(self.settings, step)[self.system.order]
        return np.sqrt(self.settings.time_step / masses).astype(np.float32)

    def _step(self, population: Population, stream: Stream, widths: np.ndarray) -> tuple[float, ...]:
        target, time_step, alone = self.settings.walkers, self.settings.time_step, self.group.size == 1
        self._move(population, stream, widths)
        self.group.allgather_into(self._tally, self._tallies)
        count, weight, excess, squares, outside, faults = (self._tally if alone else self._tallies.sum(axis=0)).tolist()
        size = weight / FIXED_ONE if self.continuous else count
        if faults or not weight or not max(0, target / _RUNAWAY - _SLACK) < size < self._most_walkers:
            self._break_down(population, stream, widths, None if faults else size)
        self.walker_steps += population.total
        population.matrix, self._spare = self._spare, population.matrix
        population.total = count
        mean_potential = population.reference + excess / weight / time_step
        population.reference = mean_potential - _ALPHA / time_step * (size - target) / target
        counts = self._tallies[:, COUNT]
        if self.continuous and weight * weight < _RESAMPLE_BELOW * target * squares * FIXED_ONE:
            chance = int(philox(0, _COMB_BLOCK, stream)[0])
            counts, self._spare = population.comb(self._tallies[:, WEIGHT], chance, self._spare)
        if alone:
            population.count = count
        elif counts.max() > _UNEVEN * count / self.group.size + WIDTH:
            self._spare = population.rebalance(counts, self._spare)
        else:
            population.first, population.count = int(counts[: self.group.rank].sum()), int(counts[self.group.rank])
        return population.reference, mean_potential, size, outside / weight

    def _move(self, population: Population, stream: Stream, widths: np.ndarray) -> None:
        """Step this rank's shard into the spare matrix, and fill the tally."""
        try:
            numbers = self._numbers if self._fused else self._tabulate(population, stream, widths)
        except InputError as error:
            self._error, self._tally[FAULTS] = error, 1
            return
        needed = population.count
        while True:
            if needed > self._spare.shape[1] - WIDTH:
                self._spare = with_room(len(self._spare), needed)
            self._kernel(
                population.matrix,
                population.count,
                population.first,
                stream,
                widths,
                population.reference,
                self.settings.time_step,
                self.system.floor_hartree,
                self._layout,
                numbers,
                self._scratch,
                self._spare,
                self._tally,
            )
            # If the births did not fit, repeat the step with more room, unless it is an explosion anyway.
            needed = self._tally.item(COUNT)
            if needed <= self._spare.shape[1] - WIDTH or needed >= self._most_walkers:
                return

    def _proposals(self, population: Population, stream: Stream, widths: np.ndarray, start: int) -> np.ndarray:
        """Where this step moves a batch of walkers, from `start` on."""
        size = min(_BATCH_VALUES // (3 * population.atoms), population.count - start)
        geometries = np.empty((size, 3 * population.atoms))
        propose(population.matrix, start, population.first, stream, widths, self._scratch, geometries)
        return geometries.reshape(size, -1, 3)

    def _tabulate(self, population: Population, stream: Stream, widths: np.ndarray) -> np.ndarray:
        energies, start = np.zeros(population.count + WIDTH, np.float32), 0
        while start < population.count:
            batch = self.potential.energies(self._proposals(population, stream, widths, start))
            energies[start : start + len(batch)] = batch
            start += len(batch)
        self._numbers = energies
        return energies

    def _break_down(self, population: Population, stream: Stream, widths: np.ndarray, size: float | None) -> NoReturn:
        """Name the cause. The step's source is untouched, so the walkers at fault can be drawn again."""
        step, run, name = stream[2], population.run, self.potential.name
        advice = "Check the potential and its units, or use a shorter time step or more walkers."
        if size is not None:
            fate = "exploded" if size > self.settings.walkers else "died"
            raise Breakdown(
                step, run, f"The population {fate}: {size:,.0f} walkers, from {population.total:,}. {advice}"
            )
        if self._error or not self._tally[FAULTS]:
            raise Breakdown(step, run, str(self._error or ""))
        start = 0
        while start < population.count:
            geometries = self._proposals(population, stream, widths, start)
            energies = (
                self.potential.energies(geometries) if self._fused else self._numbers[start : start + len(geometries)]
            )
            start += len(geometries)
            for wrong, message in (
                (np.isnan(energies), f"The potential {name} returned NaN."),
                (np.isinf(energies), f"The potential {name} returned infinity."),
                (energies < self.system.floor_hartree, self._hole(energies)),
            ):
                if wrong.any():
                    saved = np.flatnonzero(wrong)[:_SAVED_GEOMETRIES]
                    raise Breakdown(step, run, message, geometries[saved], energies[saved])
        raise Breakdown(step, run, f"The population exploded: a walker's weight grew 64-fold in one step. {advice}")

    def _hole(self, energies: np.ndarray) -> str:
        return (
            f"A walker fell {-energies.min() * CM1_PER_HARTREE:,.0f} cm-1 below the minimum of {self.potential.name}. "
            "Either the surface has a hole there, in which the population would explode, or that is a deeper "
            "minimum, from which the run should start."
        )
