"""Makes the propagator for a rank's device, once that device has been checked."""

import math
from functools import partial

from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.self_test import Factory, find_fault
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError, JobError
from hpcnn.potentials.base import Potential
from hpcnn.runtime.devices import Device
from hpcnn.runtime.ranks import Ranks

_USABLE_MEMORY = 0.9


def make_propagator(
    system: System, potential: Potential, settings: DmcSettings, group: Ranks, runs: int, device: Device, sharers: int
) -> Propagator:
    """With its kernels compiled. This rank carries shards of `runs` runs, and `sharers` ranks have its device."""
    if device.gpu is None:
        propagator = CpuPropagator(system, potential, settings, group)
        if runs:
            propagator.compile()
        return propagator
    from hpcnn.dmc.gpu_propagator import GpuPropagator, bytes_needed
    from hpcnn.kernels.gpu import Gpu

    gpu, atoms = Gpu(device.gpu), len(system.order)
    available = _USABLE_MEMORY * gpu.free_bytes()
    if sharers * runs * bytes_needed(atoms, math.ceil(settings.walkers / group.size)) > available:
        whole = settings.runs * bytes_needed(atoms, settings.walkers)
        raise InputError(
            f"This job needs {whole / 1e9:.3g} GB of GPU memory, and a card has {available / 1e9:.3g} GB to spare. "
            f"Use at least {max(2, math.ceil(whole / available))} such GPUs, or lower dmc.walkers or dmc.runs."
        )
    make: Factory = partial(GpuPropagator, gpu=gpu)
    if fault := find_fault(make, system, potential, settings.weighting):
        raise JobError(f'The GPU on {device.host} failed its self-test: {fault}. Use device = "cpu", and report this.')
    return make(system, potential, settings, group)
