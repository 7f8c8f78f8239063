"""The GPU's first kernel of a step: diffusion, energy and weight. It is specialised to a molecule and its surface."""

import functools
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, OUTSIDE, SQUARES, WEIGHT
from hpcnn.dmc.gpu_step import FIRST, LOCAL, block_span, contribute, is_active, random_stream
from hpcnn.dmc.physics import copies_of, diffuse, excess_and_growth, fixed, fixed_square, is_sound, reweighted
from hpcnn.kernels.gpu import gpu_kernel
from hpcnn.kernels.ptx import rolled, unroll_loops
from hpcnn.kernels.warp import THREADS
from hpcnn.potentials.base import tabulated
from hpcnn.potentials.on_gpu import Form, energy_function


@functools.cache
def move_kernel(form: Form, continuous: bool, is_modified: bool) -> Any:
    atoms, has_region, fits, is_given = form.atoms, form.has_region, form.fits_registers, form.surface is tabulated
    size, energy_of = 3 * atoms, energy_function(form)

    def move(
        walkers: Any,
        moved: Any,
        shares: Any,
        block_shares: Any,
        energies: Any,
        extra: Any,
        cluster_sums: Any,
        state: Any,
        control: Any,
        references: Any,
        widths: Any,
        time_step: Any,
        floor: Any,
        numbers: Any,
        layers: Any,
    ) -> None:
        """A walker's share is what branching divides up: its copies, or its weight in fixed point."""
        run, block, thread = np.uintp(cuda.blockIdx.y), np.uintp(cuda.blockIdx.x), cuda.threadIdx.x
        if not is_active(state[run], control):
            return
        count, stream = state[run, LOCAL], random_stream(state[run], control)
        x = cuda.local.array(size, np.float32)
        hidden = 0 if fits else rolled(0)
        born = weights = excesses = squares = strays = 0
        start, stop = block_span(count)
        for tile in range(start, stop, THREADS):
            # Threads past the end repeat the last walker, since a network needs them all.
            live, index = tile + thread < count, np.uintp(min(tile + thread, count - 1))
            old, new, walker = (
                walkers[run, :, index],
                moved[run, :, index],
                np.uint32(state[run, FIRST] + np.intp(index)),
            )
            ancestor, weight = old[size], old[size + 1] if continuous else np.float32(1.0)
            chance = diffuse(old, x, widths[run], atoms + hidden, walker, stream)
            if live:
                for row in range(size + hidden):
                    new[row] = x[row]
                new[size] = ancestor
            given = energies[run, index] if is_given and live else np.float32(0.0)
            energy, outside = energy_of(x, given, numbers, layers)
            modified = energy + extra[run, index] if is_modified else energy
            excess, growth = excess_and_growth(modified, references[run], time_step)
            if not live:
                continue
            energies[run, index] = energy
            if not is_sound(energy, growth, floor):
                cuda.atomic.add(cluster_sums, (run, FAULTS, 0), 1)
                continue
            if continuous:
                new[size + 1] = weight = reweighted(weight, growth)
                shares[run, index] = fixed(weight)
                born += 1
                squares += fixed_square(weight)
            else:
                weight = growth
                shares[run, index] = copies = copies_of(growth, chance)
                born += copies
            weights += fixed(weight)
            excesses += fixed(weight * excess)
            if has_region:
                strays += fixed(weight * outside)
        sums = cluster_sums[run, :, block // np.uintp(THREADS)]
        born, weights = contribute(sums, COUNT, born), contribute(sums, WEIGHT, weights)
        contribute(sums, EXCESS, excesses)
        if continuous:
            contribute(sums, SQUARES, squares)
        if has_region:
            contribute(sums, OUTSIDE, strays)
        if thread == 0:
            block_shares[run, block] = weights if continuous else born
        unroll_loops()

    return gpu_kernel(move, f"{form} {continuous} {is_modified}", **form.launch_options())
