"""Advances all the runs of a group together, on this rank's GPU."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hpcnn.dmc import gpu_step
from hpcnn.dmc.breakdown import Breakdown, runaway, unsound
from hpcnn.dmc.feedback import COUNT, FAULTS, TALLY_SIZE, WEIGHT
from hpcnn.dmc.gpu_move import move_for
from hpcnn.dmc.gpu_step import CROWDED, FIRST, LOCAL, RUN, RUNAWAY, RUNNING, STATUS, STEP, TOTAL, WORK
from hpcnn.dmc.output import TRACES
from hpcnn.dmc.population import Population, even_out, with_room
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.kernels.gpu import THREADS, DeviceArray, Gpu
from hpcnn.potentials.base import CompiledPotential, Potential
from hpcnn.potentials.plugin import PlugInPotential
from hpcnn.runtime.ranks import Ranks

_MOST_BLOCKS = 8192  # enough to fill any card several times, and few enough for one block to scan
_TRACE_STEPS, _GRAPH_STEPS = 1024, 16
_DEVICE_BATCH_VALUES = 2**23  # coordinates in a call to a CuPy potential


def with_headroom(count: int) -> int:
    """A multiple of 32, so that every row starts where a warp's loads do."""
    return (count + count // 16 + 95) // 32 * 32


def bytes_needed(atoms: int, walkers: int) -> int:
    """Two matrices, the shares and the energies."""
    return with_headroom(walkers) * (8 * (3 * atoms + 2) + 12)


class GpuPropagator(Propagator):
    """Between `advance` and `fetch`, the walkers are on the device and the populations are out of date."""

    def __init__(self, system: System, potential: Potential, settings: DmcSettings, group: Ranks, gpu: Gpu) -> None:
        super().__init__(system, potential, settings, group)
        self._gpu, self._move_kernel = gpu, move_for(potential, self.continuous)
        self._fused = isinstance(potential, CompiledPotential)
        self._resident = False
        self._error: InputError | None = None
        with gpu.active():
            self._tables = [gpu.upload(table) for table in self._move_kernel.tables]
            self._device_energies = self._cupy_function()

    def advance(self, populations: list[Population], done: int, until: int) -> dict[int, np.ndarray]:
        with self._gpu.active():
            if not self._resident:
                self._upload(populations, done)
            pieces = [
                self._advance(start, min(until, start + _TRACE_STEPS)) for start in range(done, until, _TRACE_STEPS)
            ]
        return dict(zip(self._known[:, RUN].tolist(), np.concatenate(pieces, axis=1), strict=True))

    def fetch(self, populations: list[Population]) -> None:
        if not self._resident:
            return
        with self._gpu.active():
            for one, known, matrix, reference in zip(
                populations, self._known, self._walkers, self._references.get(), strict=True
            ):
                one.count, one.first, one.total = known[[LOCAL, FIRST, TOTAL]].tolist()
                one.matrix, one.reference = with_room(self._rows, one.count), float(reference)
                for row in range(self._rows if one.count else 0):
                    one.matrix[row, : one.count] = matrix[row, : one.count].get()
        self._resident = False

    def _upload(self, populations: list[Population], done: int) -> None:
        gpu, runs = self._gpu, len(populations)
        self._known = np.zeros((runs, gpu_step.STATE_SIZE), np.int64)  # the host's copy of the state
        self._known[:, [RUN, LOCAL, FIRST, TOTAL, STEP]] = [
            (one.run, one.count, one.first, one.total, done) for one in populations
        ]
        self._state, self._control = gpu.upload(self._known), gpu.zeros(4, np.int64)
        self._references = gpu.upload(np.array([one.reference for one in populations], np.float64))
        self._rounded_references = self._references.astype(np.float32)
        self._widths_by_run = gpu.zeros((runs, self._atoms), np.float32)
        self._tallies = gpu.zeros((self.group.size, runs, TALLY_SIZE), np.int64)
        self._counts = gpu.zeros((runs, self.group.size), np.int64)
        self._traces = gpu.zeros((runs, _TRACE_STEPS, len(TRACES)), np.float64)
        self._release()
        # The same on all ranks, so that they agree on when a shard is too large.
        largest = max(self.group.allgather(max(one.count for one in populations)))
        self._walkers = gpu.zeros((runs, self._rows, with_headroom(largest)), np.float32)
        for one, matrix in zip(populations, self._walkers, strict=True):
            for row in range(self._rows if one.count else 0):
                matrix[row, : one.count].set(one.matrix[row, : one.count])
        self._bind()
        self._resident = True

    def _release(self) -> None:
        """Make room for the next arrays. The launches hold on to those that they were bound to."""
        self._walkers: DeviceArray = None
        self._moved: DeviceArray = None
        self._energies: DeviceArray = None
        self._launches: list[Callable[[], None]] = []
        self._graph: Callable[[], None] | None = None

    def _bind(self) -> None:
        gpu, settings, (runs, _, capacity) = self._gpu, self.settings, self._walkers.shape
        blocks, rank = min(_MOST_BLOCKS, math.ceil(capacity / THREADS)), self.group.rank
        self._moved, self._energies = (
            gpu.zeros(self._walkers.shape, np.float32),
            gpu.zeros((runs, capacity), np.float32),
        )
        shares, offsets = gpu.zeros((runs, capacity), np.int64), gpu.zeros((runs, blocks), np.int64)
        block_sums, state = gpu.zeros((runs, TALLY_SIZE, blocks), np.int64), (self._state, self._control)
        matrices, grid = (self._walkers, self._moved, shares), (blocks, runs)
        physics = (
            self._rounded_references,
            self._widths_by_run,
            np.float32(settings.time_step),
            np.float32(self.system.floor_hartree),
        )
        share_field = WEIGHT if self.continuous else COUNT
        records = self._references, self._rounded_references, self._traces
        rules = rank, capacity, settings.walkers, settings.time_step, self.continuous
        self._launches = [
            gpu.bind(
                self._move_kernel.kernel,
                grid,
                THREADS,
                *matrices,
                self._energies,
                block_sums,
                *state,
                *physics,
                *self._tables,
            ),
            gpu.bind(gpu_step.total, (runs,), THREADS, block_sums, offsets, self._tallies[rank], *state, share_field),
            gpu.bind(gpu_step.decide, (runs,), 1, self._tallies, self._counts, *state, *records, *rules),
            gpu.bind(gpu_step.branch, grid, THREADS, *matrices, offsets, self._state, self.continuous),
        ]

    def _advance(self, done: int, until: int) -> np.ndarray:
        """At most _TRACE_STEPS steps. Returns (runs, steps, traces)."""
        self._control.set(np.array([*self._key, done, until], np.int64))
        work, ramping = self._known[:, WORK].sum(), self._masses_change(done, until)
        unattended = self._fused and self.group.size == 1 and not ramping
        self._set_widths()
        while (left := until - self._known[:, STEP].min()) > 0:
            if unattended and self._graph:
                for _ in range(math.ceil(left / _GRAPH_STEPS)):
                    self._graph()
            else:
                self._step(until)
                self._graph = self._gpu.record(self._launches * _GRAPH_STEPS) if unattended else self._graph
            self._known = self._state.get()
            self._attend(done)
            if ramping:
                self._set_widths()
        self.walker_steps += int(self._known[:, WORK].sum() - work)
        return self._traces[:, : until - done].get()

    def _set_widths(self) -> None:
        self._widths_by_run.set(np.array([self._widths(step + 1) for step in self._known[:, STEP].tolist()]))

    def _step(self, until: int) -> None:
        """One step in which the host takes part, to call a potential or to pass the tallies between ranks."""
        move, total, decide, branch = self._launches
        if not self._fused:
            move()  # only to learn where the walkers go
            self._tabulate(until)
        move()
        total()
        if self.group.size > 1:
            tallies = np.empty(self._tallies.shape, np.int64)
            self.group.allgather_into(self._tallies[self.group.rank].get(), tallies)
            self._tallies.set(tallies)
        decide()
        branch()

    def _attend(self, done: int) -> None:
        """Deal with the runs that stopped, and with uneven shards."""
        status = self._known[:, STATUS]
        if len(broken := np.flatnonzero((status != RUNNING) & (status != CROWDED))):
            raise self._breakdown(int(broken[self._known[broken, STEP].argmin()]), done)
        if (status == CROWDED).any():
            old = self._walkers
            self._release()
            self._walkers = self._gpu.zeros((*old.shape[:2], with_headroom(int(self._counts.get().max()))), np.float32)
            self._walkers[:, :, : old.shape[2]] = old
            del old
            self._bind()
            status[:] = RUNNING
            self._state.set(self._known)
        elif self.group.size > 1:
            for index, counts in enumerate(self._counts.get()):
                if self._is_uneven(counts):
                    self._rebalance(index, counts)

    def _rebalance(self, index: int, counts: np.ndarray) -> None:
        """Only the walkers that change rank pass through the host."""
        walkers, spare = self._walkers[index], self._moved[index]
        first, count = even_out(walkers, spare, counts, self.group, self._gpu.cupy.asnumpy, self._gpu.upload)
        walkers[:, :count] = spare[:, :count]
        self._known[index, [FIRST, LOCAL]] = first, count
        self._state.set(self._known)
        self._counts[index].set(np.array(self.group.allgather(count), np.int64))

    def _proposals(self, index: int, size: int) -> Iterator[tuple[slice, DeviceArray]]:
        """A run's moved walkers, in batches shaped (n, atoms, 3)."""
        count = int(self._known[index, LOCAL])
        for start in range(0, count, size):
            span = slice(start, min(start + size, count))
            yield span, self._moved[index, : 3 * self._atoms, span].T.reshape(-1, self._atoms, 3)

    def _tabulate(self, until: int) -> None:
        gpu, on_device = self._gpu, self._device_energies
        for index in np.flatnonzero(self._known[:, STEP] < until).tolist():
            size = _DEVICE_BATCH_VALUES // (3 * self._atoms) if on_device else self._batch
            for span, geometries in self._proposals(index, size):
                try:
                    self._energies[index, span] = (
                        on_device(geometries.astype(np.float64, order="C"))
                        if on_device
                        else gpu.upload(self.potential.energies(geometries.get()))
                    )
                except InputError as error:
                    self._error, self._energies[index, span] = error, np.nan  # which stops every rank

    def _cupy_function(self) -> Callable[[DeviceArray], DeviceArray] | None:
        """A Python potential gets CuPy arrays if, tried on them, it returns its own energies in one."""
        potential, system = self.potential, self.system
        if not isinstance(potential, PlugInPotential) or potential.settings.python is None:
            return None
        try:
            energies = potential.call(self._gpu.upload(system.probe_geometries[:, system.order]))
        except InputError:
            return None
        fits = isinstance(energies, self._gpu.cupy.ndarray) and system.recognises(energies.get())
        return potential.call if fits else None

    def _breakdown(self, index: int, done: int) -> Breakdown:
        run, total, step, status = self._known[index, [RUN, TOTAL, STEP, STATUS]].tolist()
        if status == RUNAWAY:
            return runaway(
                step + 1, run, float(self._traces[index, step - done].get()[2]), total, self.settings.walkers
            )
        if self._error or not self._tallies.get()[self.group.rank, index, FAULTS]:
            return Breakdown(step + 1, run, str(self._error or ""))
        batches = ((x.get(), self._energies[index, span].get()) for span, x in self._proposals(index, self._batch))
        return unsound(step + 1, run, batches, self.system, self.potential.name)
