"""The GPU's first kernel of a step: diffusion, energy and weight. It is specialised to a molecule and its surface."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, OUTSIDE, SQUARES, TALLY_SIZE, WEIGHT
from hpcnn.dmc.gpu_step import FIRST, LOCAL, block_span, is_active, random_stream
from hpcnn.dmc.physics import copies_of, diffuse, excess_and_growth, fixed, fixed_square, is_sound, reweighted
from hpcnn.kernels import cuda_dense
from hpcnn.kernels.gpu import THREADS, on_device
from hpcnn.potentials import network
from hpcnn.potentials.base import CompiledPotential, Potential, Surface, tabulated
from hpcnn.potentials.descriptors import multiple_of_three

_SHARED_ROWS = 160  # of the 48 kB that every GPU gives a block, less the tally's


class Move(NamedTuple):
    kernel: Callable[..., None]
    tables: tuple[np.ndarray, np.ndarray, np.ndarray]  # integers, floats, and dense layers


def move_for(potential: Potential, continuous: bool) -> Move:
    atoms, nothing = len(potential.elements), np.zeros(1, np.float32)
    if not isinstance(potential, CompiledPotential):
        return Move(
            _kernel(_each_alone(tabulated, atoms, 1, False), atoms, continuous),
            (np.zeros(1, np.int32), nothing, nothing),
        )
    walk, layers = (
        _each_alone(potential.surface, atoms, potential.scratch_rows, potential.outside_error_hartree > 0),
        nothing,
    )
    if isinstance(potential, network.NetworkPotential):
        model = potential.model
        width, table = cuda_dense.pack(model.weights, model.biases)
        work = multiple_of_three(model.descriptor.size)
        end = work + model.descriptor.work_rows
        if width <= cuda_dense.WIDEST and end + 3 * atoms <= _SHARED_ROWS:
            dense = cuda_dense.dense_layers(model.descriptor.size, len(model.weights) - 1, width)
            walk, layers = _as_a_block(dense, atoms, work, end, max(width, end + 3 * atoms)), table
    return Move(_kernel(walk, atoms, continuous), (potential.layout, potential.numbers.astype(np.float32), layers))


# Each of the next two moves a thread's walker from `old` to `new`, and returns its spare uniform deviate, its
# energy, and 1 if it is outside a training region. A thread that is not `live` writes nothing.


@functools.cache
def _each_alone(surface: Surface, atoms: int, scratch_rows: int, has_region: bool) -> Callable[..., Any]:
    size = 3 * atoms

    @on_device
    def walk(old: Any, new: Any, live: bool, given: Any, widths: Any, walker: Any, stream: Any, tables: Any) -> Any:
        x, scratch = cuda.local.array(size, np.float32), cuda.local.array(scratch_rows, np.float32)
        chance = diffuse(old, x, widths, atoms, walker, stream)
        _store(x, new, size, live)
        scratch[0] = given
        energy = surface(x, tables[0], tables[1], scratch)
        return chance, energy, scratch[0] if has_region else np.float32(0.0)

    return walk


@functools.cache
def _as_a_block(dense: Callable[..., Any], atoms: int, work: int, end: int, height: int) -> Callable[..., Any]:
    """A thread's column holds the features, the descriptor's rows from `work`, and the coordinates from `end`."""

    @on_device
    def walk(old: Any, new: Any, live: bool, given: Any, widths: Any, walker: Any, stream: Any, tables: Any) -> Any:
        rows = cuda.shared.array((height, THREADS), np.float32)
        x = rows[end:, cuda.threadIdx.x]
        chance = diffuse(old, x, widths, atoms, walker, stream)
        _store(x, new, 3 * atoms, live)
        outside = network.prepare_inputs(x, tables[0], tables[1], rows[:, cuda.threadIdx.x], work)
        return chance, network.to_energy(dense(rows, tables[2]), tables[0], tables[1]), outside

    return walk


@on_device
def _store(x: Any, new: Any, size: int, live: bool) -> None:
    if live:
        for row in range(size):
            new[row] = x[row]


@functools.cache
def _kernel(walk: Callable[..., Any], atoms: int, continuous: bool) -> Callable[..., None]:
    ancestor_row, weight_row = 3 * atoms, 3 * atoms + 1

    def move(
        walkers: Any,
        moved: Any,
        shares: Any,
        energies: Any,
        block_sums: Any,
        state: Any,
        control: Any,
        references: Any,
        widths: Any,
        time_step: Any,
        floor: Any,
        layout: Any,
        numbers: Any,
        layers: Any,
    ) -> None:
        """A walker's share is what branching divides up: its copies, or its weight in fixed point."""
        run, thread = cuda.blockIdx.y, cuda.threadIdx.x
        sums = cuda.shared.array((TALLY_SIZE, THREADS), np.int64)
        if not is_active(state[run], control):
            return
        for field in range(TALLY_SIZE):
            sums[field, thread] = 0
        count, stream = state[run, LOCAL], random_stream(state[run], control)
        start, stop = block_span(count)
        for tile in range(start, stop, THREADS):
            # Threads past the end repeat the last walker, since a network needs them all.
            live, index = tile + thread < count, min(tile + thread, count - 1)
            old, new, walker = walkers[run, :, index], moved[run, :, index], np.uint32(state[run, FIRST] + index)
            given = energies[run, index] if live else np.float32(0.0)
            chance, energy, outside = walk(
                old, new, live, given, widths[run], walker, stream, (layout, numbers, layers)
            )
            excess, weight = excess_and_growth(energy, references[run], time_step)
            if not live:
                continue
            energies[run, index], new[ancestor_row] = energy, old[ancestor_row]
            if not is_sound(energy, weight, floor):
                sums[FAULTS, thread] += 1
                continue
            if continuous:
                new[weight_row] = weight = reweighted(old[weight_row], weight)
                shares[run, index] = fixed(weight)
                sums[COUNT, thread] += 1
                sums[SQUARES, thread] += fixed_square(weight)
            else:
                shares[run, index] = copies = copies_of(weight, chance)
                sums[COUNT, thread] += copies
            sums[WEIGHT, thread] += fixed(weight)
            sums[EXCESS, thread] += fixed(weight * excess)
            sums[OUTSIDE, thread] += fixed(weight * outside)
        cuda.syncthreads()
        if thread < TALLY_SIZE:
            total = 0
            for other in range(THREADS):
                total += sums[thread, other]
            block_sums[run, thread, cuda.blockIdx.x] = total

    return move
