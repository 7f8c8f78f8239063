"""A CUDA kernel made of the per-walker physics, compiled without a driver."""

import importlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
from numba import cuda, float32, int32, int64, types, uint32

from hpcnn.dmc import physics


def compile_step(module):
    surface = importlib.import_module(f"hpcnn.potentials.{module}").energy

    def step(walkers, stream, widths, reference, time_step, layout, numbers, sums):
        walker = cuda.grid(1)
        moved, scratch = cuda.local.array(18, np.float32), cuda.local.array(276, np.float32)
        chance = physics.diffuse(walkers[:, walker], moved, widths, len(widths), np.uint32(walker), stream)
        energy = surface(moved, layout, numbers, scratch)
        excess, growth = physics.excess_and_growth(energy, reference, time_step)
        weight = physics.reweighted(walkers[18, walker], growth)
        sums[0, walker] = physics.copies_of(growth, chance)
        sums[1, walker] = physics.fixed(weight * excess)
        sums[2, walker] = physics.fixed_square(weight)
        sums[3, walker] = physics.is_sound(energy, growth, reference)

    floats = float32[::1]
    signature = (
        float32[:, ::1],
        types.UniTuple(uint32, 4),
        floats,
        float32,
        float32,
        int32[::1],
        floats,
        int64[:, ::1],
    )
    device = SimpleNamespace(compute_capability=(8, 0))
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return cuda.compile_ptx(step, signature, cc=(8, 0))[0]
