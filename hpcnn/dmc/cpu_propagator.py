"""Advances a group's runs in turn: the kernel on each shard, one small collective, then the feedback."""

from collections.abc import Iterator

import numpy as np

from hpcnn.dmc import feedback
from hpcnn.dmc.breakdown import Breakdown, runaway, unsound
from hpcnn.dmc.cpu_step import move_only, propose, step_kernel
from hpcnn.dmc.feedback import COUNT, FAULTS, TALLY_SIZE, WEIGHT
from hpcnn.dmc.modes import Modifiers
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.dmc.population import Population, compile_comb, with_room
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.philox import Stream
from hpcnn.kernels.tiles import allocate, allocate_scratch
from hpcnn.potentials.base import CompiledPotential, Potential, tabulated
from hpcnn.runtime.ranks import Ranks


class CpuPropagator(Propagator):
    """Holds what the runs of one group share: the kernel, its tables and a spare matrix."""

    def __init__(
        self, system: System, potential: Potential, settings: DmcSettings, group: Ranks, modifiers: Modifiers = ()
    ) -> None:
        super().__init__(system, potential, settings, group, modifiers)
        self._extra, self._moved = np.zeros(0, np.float32), allocate(3 * self._atoms, self._batch * bool(modifiers))
        self._fused = isinstance(potential, CompiledPotential)
        if isinstance(potential, CompiledPotential):
            surface, scratch_rows = potential.surface, potential.scratch_rows
            self._layout, self._numbers = potential.layout, potential.numbers.astype(np.float32)
        else:
            surface, scratch_rows = tabulated, 1
            self._layout, self._numbers = np.zeros(0, np.int32), np.zeros(0, np.float32)
        self._kernel = step_kernel(surface, self.continuous, potential.outside_error_hartree > 0)
        self._scratch = allocate_scratch(self.rows + scratch_rows)
        self._spare = with_room(self.rows, 0)
        self._tally = np.zeros(TALLY_SIZE, np.int64)
        self._tallies = np.zeros((group.size, TALLY_SIZE), np.int64)
        self._most_walkers = feedback.most_walkers(settings.walkers)
        self._error: InputError | None = None

    def compile(self) -> None:
        """Run the kernels on no walkers, so that compilation stays out of the timings."""
        empty, stream, widths = self.allocate(0, 0), (0, 0, 0, 0), self._widths(1)
        self._move(empty, stream, widths)
        if not self._fused:
            propose(empty.matrix, 0, 0, stream, widths, self._scratch, np.empty((0, 0)))
        if self.continuous:
            compile_comb()

    def advance(self, populations: list[Population], done: int, until: int) -> dict[int, np.ndarray]:
        traces, ramping = {}, self._masses_change(done, until)
        for population in populations:
            trace, widths = [], self._widths(done + 1)
            for step in range(done + 1, until + 1):
                widths = self._widths(step) if ramping else widths
                trace.append(self._step(population, (*self._key, step, population.run), widths))
            traces[population.run] = np.array(trace)
        return traces

    def _step(self, population: Population, stream: Stream, widths: np.ndarray) -> tuple[float, ...]:
        target, time_step, alone = self.settings.walkers, self.time_step, self.group.size == 1
        self._move(population, stream, widths)
        self.group.allgather_into(self._tally, self._tallies)
        sums = self._tally if alone else self._tallies.sum(axis=0)
        count, weight, excess, squares, outside, faults, rejected, strayed = sums.tolist()
        size = weight / FIXED_ONE if self.continuous else count
        if faults:
            raise self._breakdown(population, stream, widths)
        if not feedback.is_healthy(size, weight, target):
            raise runaway(stream[2], population.run, size, population.total, target)
        self.walker_steps += population.total
        population.matrix, self._spare = self._spare, population.matrix
        population.total = count
        population.reference, mean_potential = feedback.next_energies(
            population.reference, weight, excess, size, target, time_step
        )
        counts = self._tallies[:, COUNT]
        if self.continuous and feedback.needs_comb(weight, squares, target):
            chance = int(feedback.comb_chance(stream))
            counts, self._spare = population.comb(self._tallies[:, WEIGHT], chance, self._spare)
        if alone:
            population.count = count
        elif self._is_uneven(counts):
            self._spare = population.rebalance(counts, self._spare)
        else:
            population.first, population.count = int(counts[: self.group.rank].sum()), int(counts[self.group.rank])
        return population.reference, mean_potential, size, outside / weight, rejected / weight, strayed / weight

    def _move(self, population: Population, stream: Stream, widths: np.ndarray) -> None:
        """Step this rank's shard into the spare matrix, and fill the tally."""
        try:
            numbers = self._numbers if self._fused else self._tabulate(population, stream, widths)
            if self._modifiers:
                self._modify(population, stream, widths)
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
                self.time_step,
                self.system.floor_hartree,
                self._layout,
                numbers,
                self._extra,
                self._scratch,
                self._spare,
                self._tally,
            )
            # If the births did not fit, repeat the step with more room, unless it is an explosion anyway.
            needed = self._tally.item(COUNT)
            if needed <= self._spare.shape[1] - WIDTH or needed >= self._most_walkers:
                return

    def _proposals(
        self, population: Population, stream: Stream, widths: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Where this step moves the walkers, in batches."""
        for start in range(0, population.count, self._batch):
            geometries = np.empty((min(self._batch, population.count - start), 3 * self._atoms))
            propose(population.matrix, start, population.first, stream, widths, self._scratch, geometries)
            yield slice(start, start + len(geometries)), geometries.reshape(-1, self._atoms, 3)

    def _tabulate(self, population: Population, stream: Stream, widths: np.ndarray) -> np.ndarray:
        self._numbers = np.zeros(population.count + WIDTH, np.float32)
        for span, geometries in self._proposals(population, stream, widths):
            self._numbers[span] = self.potential.energies(geometries)
        return self._numbers

    def _modify(self, population: Population, stream: Stream, widths: np.ndarray) -> None:
        self._extra, rows = np.zeros(population.count + WIDTH, np.float32), 3 * self._atoms
        for start in range(0, population.count, self._batch):
            span = slice(start, min(start + self._batch, population.count))
            move_only(population.matrix, start, span.stop - start, population.first, stream, widths, self._moved)
            old, new = population.matrix[:rows, span], self._moved[:, : span.stop - start]
            self._extra[span] = self._extra_energies(old, new, stream[2])

    def _energies_again(self, span: slice, geometries: np.ndarray) -> np.ndarray:
        return self.potential.energies(geometries) if self._fused else self._numbers[span]

    def _breakdown(self, population: Population, stream: Stream, widths: np.ndarray) -> Breakdown:
        """The step's source is untouched, so the walkers at fault can be drawn again."""
        if self._error or not self._tally[FAULTS]:
            return Breakdown(stream[2], population.run, str(self._error or ""))
        batches = ((x, self._energies_again(span, x)) for span, x in self._proposals(population, stream, widths))
        return unsound(stream[2], population.run, batches, self.system, self.potential.name)
