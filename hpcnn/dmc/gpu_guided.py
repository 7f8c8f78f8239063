"""The GPU's guided step: one kernel for each pass of `guided_physics`, specialised to the molecule."""

import functools
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.dmc import feedback, guided_physics
from hpcnn.dmc.cpu_guided import trial_rows
from hpcnn.dmc.framework import framework_tables
from hpcnn.dmc.gpu_propagator import GpuPropagator, with_headroom
from hpcnn.dmc.gpu_step import FIRST, LOCAL, MOVING, block_span, contribute, is_active, random_stream
from hpcnn.dmc.guide import Guide
from hpcnn.dmc.guide_physics import work_rows
from hpcnn.dmc.guided_physics import OUTSIDE, POTENTIAL, SIGN, WEIGHT
from hpcnn.dmc.physics import fixed, fixed_square
from hpcnn.dmc.population import Population
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.dmc.trial import Trial
from hpcnn.kernels.gpu import DeviceArray, Gpu, Launch, gpu_kernel
from hpcnn.kernels.ptx import constant, rolled, unroll_loops
from hpcnn.kernels.warp import THREADS
from hpcnn.potentials.base import Potential
from hpcnn.potentials.on_gpu import Form, energy_function
from hpcnn.runtime.ranks import Ranks

_UNROLLED_ATOMS = 6  # a larger molecule's guide would not fit in registers


class GuidedGpuPropagator(GpuPropagator):
    def __init__(
        self, system: System, potential: Potential, settings: DmcSettings, group: Ranks, gpu: Gpu, guide: Guide | Trial
    ) -> None:
        super().__init__(system, potential, settings, group, gpu)
        self._guide, self.rows = guide, 6 * self._atoms + WEIGHT + 1
        self._needs_host |= not isinstance(guide, Guide)
        self._framework = [gpu.upload(one) for one in framework_tables(system, settings.constraint)]

    def bytes_needed(self, walkers: int) -> int:
        return super().bytes_needed(walkers) + with_headroom(walkers) * 4 * (self.rows + 1)

    def load(self, populations: list[Population], done: int) -> None:
        super().load(populations, done)
        if not populations:
            return
        self._control.set(np.array([*self._key, done, done + 1, False], np.int64))
        self._set_widths()
        if self._needs_host:
            self._ask_host(done + 1)
        if self._error:
            raise self._error
        self._launch(0, -2)
        self._walkers[:] = self._moved

    def _move_launches(
        self, grid: tuple[int, int], matrices: tuple[DeviceArray, ...], sums: DeviceArray
    ) -> list[Launch]:
        gpu, atoms, state = self._gpu, self._atoms, (self._state, self._control)
        self._tried = gpu.zeros((grid[1], 6 * atoms + OUTSIDE + 1, self._walkers.shape[2]), np.float32)
        self._energies = self._tried[:, 6 * atoms + POTENTIAL]
        passes: list[tuple[Any, tuple[Any, ...]]] = [
            (_propose_kernel(atoms), (self._walkers, self._tried, *state, self._widths_by_run))
        ]
        if isinstance(self._guide, Guide):
            layout, numbers, _ = self._guide.tables(self.system.order, self.system.masses(self.settings, 0))
            passes.append((_guide_kernel(atoms, tuple(layout.tolist())), (self._tried, *state, gpu.upload(numbers))))
        if self._fused:
            passes.append((_energy_kernel(self._form), (self._tried, *state, *self._tables)))
        rules = *self._step_rules(), *self._framework, self.settings.constraint is not None
        passes.append((_settle_kernel(atoms), (*matrices, self._tried, sums, *rules)))
        return [Launch(kernel, grid, THREADS, arguments) for kernel, arguments in passes]

    def _locate(self) -> None:
        self._launch(0, 1)

    def _spoil(self, index: int) -> None:
        self._walkers[index, -1] = np.nan

    def _tabulate(self, index: int) -> None:
        super()._tabulate(index)
        for span, geometries in () if isinstance(self._guide, Guide) else self._proposals(index, self._batch):
            assert isinstance(self._guide, Trial)
            rows = trial_rows(self._guide, geometries.get(), self.system.rest_masses())
            self._tried[index, 3 * self._atoms + 1 : 6 * self._atoms + SIGN + 1, span] = self._gpu.upload(rows)


@functools.cache
def _propose_kernel(atoms: int) -> Any:
    fits = atoms <= _UNROLLED_ATOMS

    def propose(walkers: Any, tried: Any, state: Any, control: Any, widths: Any) -> None:
        run, hidden = np.uintp(cuda.blockIdx.y), 0 if fits else rolled(0)
        if not is_active(state[run], control):
            return
        start, stop = block_span(state[run, LOCAL])
        for place in range(start + cuda.threadIdx.x, stop, THREADS):
            old, new = walkers[run, :, np.uintp(place)], tried[run, :, np.uintp(place)]
            walker, stream = np.uint32(state[run, FIRST] + place), random_stream(state[run], control)
            guided_physics.propose(old, new, widths[run], atoms + hidden, walker, stream, control[MOVING] > 0)
        unroll_loops()

    return gpu_kernel(propose, str(atoms))


@functools.cache
def _guide_kernel(atoms: int, layout: tuple[int, ...]) -> Any:
    size, rows, fits, layout_from = 3 * atoms, work_rows(np.array(layout)), atoms <= _UNROLLED_ATOMS, constant(layout)

    def guide(tried: Any, state: Any, control: Any, numbers: Any) -> None:
        run, hidden = np.uintp(cuda.blockIdx.y), 0 if fits else rolled(0)
        if not is_active(state[run], control):
            return
        x, gradient = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        work, (start, stop) = cuda.local.array(rows, np.float32), block_span(state[run, LOCAL])
        for place in range(start + cuda.threadIdx.x, stop, THREADS):
            proposal = tried[run, :, np.uintp(place)]
            guided_physics.apply_guide(proposal, atoms + hidden, x, gradient, work, layout_from(hidden), numbers)
        unroll_loops()

    return gpu_kernel(guide, f"{atoms} {layout}")


@functools.cache
def _energy_kernel(form: Form) -> Any:
    atoms, size, energy_of = form.atoms, 3 * form.atoms, energy_function(form)

    def energy(tried: Any, state: Any, control: Any, numbers: Any, layers: Any) -> None:
        run, thread = np.uintp(cuda.blockIdx.y), cuda.threadIdx.x
        if not is_active(state[run], control):
            return
        count, x = state[run, LOCAL], cuda.local.array(size, np.float32)
        start, stop = block_span(count)
        for tile in range(start, stop, THREADS):
            # Threads past the end repeat the last walker, since a network needs them all.
            proposal = tried[run, :, np.uintp(min(tile + thread, count - 1))]
            for row in range(size):
                x[row] = proposal[row]
            value, outside = energy_of(x, np.float32(0.0), numbers, layers)
            if tile + thread < count:
                proposal[6 * atoms + POTENTIAL], proposal[6 * atoms + OUTSIDE] = value, outside
        unroll_loops()

    return gpu_kernel(energy, str(form), **form.launch_options())


@functools.cache
def _settle_kernel(atoms: int) -> Any:
    fits = atoms <= _UNROLLED_ATOMS

    def settle(
        walkers: Any,
        moved: Any,
        shares: Any,
        block_shares: Any,
        tried: Any,
        cluster_sums: Any,
        state: Any,
        control: Any,
        references: Any,
        widths: Any,
        time_step: Any,
        floor: Any,
        pairs: Any,
        lengths: Any,
        confine: bool,
    ) -> None:
        run, block, hidden = np.uintp(cuda.blockIdx.y), np.uintp(cuda.blockIdx.x), 0 if fits else rolled(0)
        if not is_active(state[run], control):
            return
        moving, limits = control[MOVING] > 0, (references[run], time_step, floor)
        count = faults = weights = excesses = squares = outside = rejected = strayed = 0
        start, stop = block_span(state[run, LOCAL])
        for place in range(start + cuda.threadIdx.x, stop, THREADS):
            index = np.uintp(place)
            old, proposal, new = walkers[run, :, index], tried[run, :, index], moved[run, :, index]
            accepted, strays = guided_physics.judge(
                old, proposal, widths[run], atoms + hidden, pairs, lengths, confine, moving
            )
            weight, excess, sound = guided_physics.settle(old, proposal, new, atoms + hidden, accepted, limits, moving)
            if not (sound and weight >= np.float32(0.0)):
                faults += 1
                continue
            shares[run, index] = whole = fixed(weight)
            count, weights, squares = count + 1, weights + whole, squares + fixed_square(weight)
            excesses += fixed(weight * excess)
            outside += whole if accepted and proposal[6 * atoms + OUTSIDE] > np.float32(0.0) else 0
            rejected, strayed = rejected + (0 if accepted else whole), strayed + (whole if strays else 0)
        sums = cluster_sums[run, :, block // np.uintp(THREADS)]
        contribute(sums, feedback.COUNT, count)
        contribute(sums, feedback.FAULTS, faults)
        contribute(sums, feedback.EXCESS, excesses)
        contribute(sums, feedback.SQUARES, squares)
        contribute(sums, feedback.OUTSIDE, outside)
        contribute(sums, feedback.REJECTED, rejected)
        contribute(sums, feedback.STRAYED, strayed)
        weights = contribute(sums, feedback.WEIGHT, weights)
        if cuda.threadIdx.x == 0:
            block_shares[run, block] = weights
        unroll_loops()

    return gpu_kernel(settle, str(atoms))
