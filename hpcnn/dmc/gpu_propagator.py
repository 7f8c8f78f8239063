"""Advances all the runs of a group together, on this rank's GPU."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcnn.dmc import gpu_step
from hpcnn.dmc.breakdown import Breakdown, runaway, unsound
from hpcnn.dmc.feedback import COUNT, FAULTS, TALLY_SIZE, WEIGHT
from hpcnn.dmc.gpu_move import move_kernel
from hpcnn.dmc.gpu_step import CROWDED, FIRST, LOCAL, RUN, RUNAWAY, RUNNING, STATUS, STEP, TOTAL, WORK
from hpcnn.dmc.modes import Modifiers
from hpcnn.dmc.output import TRACES
from hpcnn.dmc.population import Population, even_out
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError, JobError
from hpcnn.kernels.gpu import DeviceArray, Gpu, Launch
from hpcnn.kernels.warp import THREADS
from hpcnn.potentials import on_gpu
from hpcnn.potentials.base import CompiledPotential, Potential
from hpcnn.potentials.plugin import PlugInPotential
from hpcnn.runtime.ranks import Ranks

_TRACE_STEPS, _GRAPH_STEPS = 1024, 8
_DEVICE_BATCH_VALUES = 2**23  # coordinates in a call to a CuPy potential


def with_headroom(count: int) -> int:
    """A multiple of 32, so that every row starts where a warp's loads do."""
    return (count + count // 16 + 95) // 32 * 32


class GpuPropagator(Propagator):
    """A step is the kernels that move the walkers, then `total`, `decide` and `branch`."""

    def __init__(
        self,
        system: System,
        potential: Potential,
        settings: DmcSettings,
        group: Ranks,
        gpu: Gpu,
        modifiers: Modifiers = (),
    ) -> None:
        super().__init__(system, potential, settings, group, modifiers)
        self._gpu, (self._form, self._tables) = gpu, on_gpu.prepare(potential, gpu)
        self._fused = isinstance(potential, CompiledPotential)
        self._needs_host = not self._fused or bool(modifiers)
        self._device_energies = self._cupy_function(system.probe_geometries[:, system.order])
        self._populations: list[Population] = []
        self._error: InputError | None = None

    def bytes_needed(self, walkers: int) -> int:
        """For one run's shard: two matrices, the shares, the energies and the traces."""
        return with_headroom(walkers) * (8 * self.rows + 20) + 8 * _TRACE_STEPS * len(TRACES)

    def advance(self, populations: list[Population], done: int, until: int) -> dict[int, np.ndarray]:
        if not populations:
            return {}
        pieces = [self._advance(start, min(until, start + _TRACE_STEPS)) for start in range(done, until, _TRACE_STEPS)]
        for one, known, reference in zip(populations, self._known, self._references.get().tolist(), strict=True):
            (one.count, one.first, one.total), one.reference = known[[LOCAL, FIRST, TOTAL]].tolist(), reference
        return dict(zip(self._known[:, RUN].tolist(), np.concatenate(pieces, axis=1), strict=True))

    def load(self, populations: list[Population], done: int) -> None:
        if not populations:
            return
        gpu, runs, self._populations = self._gpu, len(populations), list(populations)
        self._known = np.zeros((runs, gpu_step.STATE_SIZE), np.int64)  # the host's copy of the state
        self._known[:, [RUN, LOCAL, FIRST, TOTAL, STEP]] = [
            (one.run, one.count, one.first, one.total, done) for one in populations
        ]
        references = np.array([one.reference for one in populations], np.float64)
        self._references, self._rounded_references = gpu.upload(references), gpu.upload(references.astype(np.float32))
        self._state, self._control = gpu.upload(self._known), gpu.zeros(gpu_step.CONTROL_SIZE, np.int64)
        self._widths_by_run = gpu.zeros((runs, self._atoms), np.float32)
        self._tallies = gpu.zeros((self.group.size, runs, TALLY_SIZE), np.int64)
        self._counts = gpu.zeros((runs, self.group.size), np.int64)
        self._traces = gpu.zeros((runs, _TRACE_STEPS, len(TRACES)), np.float64)
        self._make_room(max(self.group.allgather(max(one.count for one in populations))))
        for launch in self._launches:  # which loads them before a graph records them; no step is due yet
            gpu.launch(launch)

    def _make_room(self, largest: int) -> None:
        """All ranks have the same capacity, so that they agree on when a shard has outgrown it."""
        self.group.on_each(lambda: self._allocate(with_headroom(largest)))

    def _allocate(self, capacity: int) -> None:
        gpu, runs = self._gpu, len(self._populations)
        self._launches: list[Launch] = []
        self._graphs: dict[tuple[int, int | None, int], Callable[[], None]] = {}
        # Their memory serves the new matrix.
        self._moved: DeviceArray = None
        self._tried: DeviceArray = None
        self._walkers = gpu.zeros((runs, self.rows, capacity), np.float32)
        for one, matrix, count in zip(self._populations, self._walkers, self._known[:, LOCAL].tolist(), strict=True):
            for row in range(self.rows):
                matrix[row, :count] = gpu.upload(one.matrix[row, :count])
            one.matrix, one.arrays = matrix, gpu.cupy
        self._moved = self._tried = gpu.zeros(self._walkers.shape, np.float32)
        self._energies = gpu.zeros((runs, capacity), np.float32)
        self._launches = self._step_launches(runs, capacity)

    def _step_launches(self, runs: int, capacity: int) -> list[Launch]:
        gpu, settings, rank = self._gpu, self.settings, self.group.rank
        blocks = min(math.ceil(capacity / THREADS), math.ceil(gpu_step.MOST_BLOCKS / runs))
        clusters = math.ceil(blocks / THREADS)
        shares, block_shares = gpu.zeros((runs, capacity), np.int64), gpu.zeros((runs, blocks), np.int64)
        sums, offsets = gpu.zeros((runs, TALLY_SIZE, clusters), np.int64), gpu.zeros((runs, clusters), np.int64)
        matrices, state = (self._walkers, self._moved, shares, block_shares), (self._state, self._control)
        records = self._references, self._rounded_references, self._traces
        rules = rank, capacity, settings.walkers, self.time_step, self.continuous
        share_field, branch = WEIGHT if self.continuous else COUNT, gpu_step.branch_kernel(self.rows, self.continuous)
        return [
            *self._move_launches((blocks, runs), matrices, sums),
            Launch(
                gpu_step.total, (TALLY_SIZE, runs), THREADS, (sums, offsets, self._tallies[rank], *state, share_field)
            ),
            Launch(gpu_step.decide, (runs,), 1, (self._tallies, self._counts, *state, *records, *rules)),
            Launch(branch, (blocks, runs), THREADS, (*matrices, offsets, self._state)),
        ]

    def _move_launches(
        self, grid: tuple[int, int], matrices: tuple[DeviceArray, ...], sums: DeviceArray
    ) -> list[Launch]:
        self._extra = self._gpu.zeros(self._energies.shape if self._modifiers else (1, 1), np.float32)
        arguments = *matrices, self._energies, self._extra, sums, *self._step_rules(), *self._tables
        return [Launch(move_kernel(self._form, self.continuous, bool(self._modifiers)), grid, THREADS, arguments)]

    def _step_rules(self) -> tuple[Any, ...]:
        limits = np.float32(self.time_step), np.float32(self.system.floor_hartree)
        return self._state, self._control, self._rounded_references, self._widths_by_run, *limits

    def _launch(self, first: int = 0, last: int | None = None, repeats: int = 1) -> None:
        """A slice of a step's kernels."""
        if (key := (first, last, repeats)) not in self._graphs:
            self._graphs[key] = self._gpu.record(self._launches[first:last] * repeats)
        self._graphs[key]()

    def _advance(self, done: int, until: int) -> np.ndarray:
        """At most _TRACE_STEPS steps. Returns (runs, steps, traces)."""
        self._control.set(np.array([*self._key, done, until, True], np.int64))
        work, ramping = self._known[:, WORK].sum(), self._masses_change(done, until)
        self._set_widths()
        while (left := until - self._known[:, STEP].min()) > 0:
            if not self._needs_host and self.group.size == 1 and not ramping:
                for _ in range(left // _GRAPH_STEPS):
                    self._launch(repeats=_GRAPH_STEPS)
                for _ in range(left % _GRAPH_STEPS):
                    self._launch()
            else:
                self._attended_step(until)
            self._known = self._state.get()
            self._attend(done)
            if ramping:
                self._set_widths()
        self.walker_steps += int(self._known[:, WORK].sum() - work)
        return self._traces.get()[:, : until - done]

    def _set_widths(self) -> None:
        steps, place = np.unique(self._known[:, STEP], return_inverse=True)
        self._widths_by_run.set(np.array([self._widths(step + 1) for step in steps.tolist()])[place])

    def _attended_step(self, until: int) -> None:
        """The host takes part, to call a potential or to pass the tallies between ranks."""
        if self._needs_host:
            self._ask_host(until)
        self._launch(0, -2)
        if self.group.size > 1:
            tallies = np.empty(self._tallies.shape, np.int64)
            self.group.allgather_into(self._tallies[self.group.rank].get(), tallies)
            self._tallies.set(tallies)
        self._launch(-2)

    def _attend(self, done: int) -> None:
        """Deal with the runs that stopped, and with uneven shards."""
        status = self._known[:, STATUS]
        if len(broken := np.flatnonzero((status != RUNNING) & (status != CROWDED))):
            raise self._breakdown(int(broken[self._known[broken, STEP].argmin()]), done)
        if (status == CROWDED).any():
            try:
                self._make_room(int(self._counts.get().max()))
            except JobError as error:
                raise Breakdown(int(self._known[0, STEP]) + 1, int(self._known[0, RUN]), str(error)) from error
            status[:] = RUNNING
            self._state.set(self._known)
        elif self.group.size > 1:
            for index, counts in enumerate(self._counts.get()):
                if self._is_uneven(counts):
                    self._rebalance(index, counts)

    def _rebalance(self, index: int, counts: np.ndarray) -> None:
        """Only the walkers that change rank pass through the host."""
        walkers, spare = self._walkers[index], self._moved[index]
        first, count = even_out(walkers, spare, counts, self.group, self._gpu.cupy)
        walkers[:, :count] = spare[:, :count]
        self._known[index, [FIRST, LOCAL]] = first, count
        self._state.set(self._known)
        self._counts[index].set(np.array(self.group.allgather(count), np.int64))

    def _proposals(self, index: int, size: int) -> Iterator[tuple[slice, DeviceArray]]:
        """A run's moved walkers, in batches shaped (n, atoms, 3)."""
        count = int(self._known[index, LOCAL])
        for start in range(0, count, size):
            span = slice(start, min(start + size, count))
            rows = self._tried[index, : 3 * self._atoms, span]
            yield span, rows.T.astype(np.float64, order="C").reshape(-1, self._atoms, 3)

    def _ask_host(self, until: int) -> None:
        self._locate()
        for index in np.flatnonzero(self._known[:, STEP] < until).tolist():
            try:
                self._tabulate(index)
            except InputError as error:
                self._error = error
                self._spoil(index)

    def _locate(self) -> None:
        """Only to learn where the walkers go."""
        self._launch(0, -2)

    def _spoil(self, index: int) -> None:
        """A NaN stops every rank."""
        (self._extra if self._fused else self._energies)[index] = np.nan

    def _tabulate(self, index: int) -> None:
        energies, rows = self._device_energies or self._host_energies, 3 * self._atoms
        for span, geometries in () if self._fused else self._proposals(index, _DEVICE_BATCH_VALUES // rows):
            self._energies[index, span] = energies(geometries)
        if self._modifiers and (count := int(self._known[index, LOCAL])):
            old, new = (matrix[index, :rows, :count].get() for matrix in (self._walkers, self._moved))
            extra = self._extra_energies(old, new, int(self._known[index, STEP]) + 1)
            self._extra[index, :count] = self._gpu.upload(extra)

    def _host_energies(self, geometries: DeviceArray) -> DeviceArray:
        batches = np.array_split(geometries.get(), math.ceil(len(geometries) / self._batch))
        return self._gpu.upload(np.concatenate([self.potential.energies(batch) for batch in batches]))

    def _cupy_function(self, probes: np.ndarray) -> Callable[[DeviceArray], DeviceArray] | None:
        """A Python potential gets CuPy arrays if, tried on them, it returns its own energies in one."""
        potential = self.potential
        if not isinstance(potential, PlugInPotential) or potential.settings.python is None:
            return None
        try:
            energies = potential.call(self._gpu.upload(probes))
        except InputError:
            return None
        fits = isinstance(energies, self._gpu.cupy.ndarray) and self.system.recognises(energies.get())
        return potential.call if fits else None

    def _breakdown(self, index: int, done: int) -> Breakdown:
        run, total, step, status = self._known[index, [RUN, TOTAL, STEP, STATUS]].tolist()
        if status == RUNAWAY:
            size = float(self._traces.get()[index, step - done, 2])
            return runaway(step + 1, run, size, total, self.settings.walkers)
        if self._error or not self._tallies.get()[self.group.rank, index, FAULTS]:
            return Breakdown(step + 1, run, str(self._error or ""))
        batches = ((x.get(), self._energies[index, span].get()) for span, x in self._proposals(index, self._batch))
        return unsound(step + 1, run, batches, self.system, self.potential.name)
