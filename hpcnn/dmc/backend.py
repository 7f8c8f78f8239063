"""Makes the propagator for a rank's device, once that device has been checked."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.guide import Guide
from hpcnn.dmc.modes import Modifiers
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.self_test import find_fault, find_guided_fault
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.dmc.trial import Trial
from hpcnn.errors import InputError, JobError
from hpcnn.potentials.base import Potential
from hpcnn.runtime.devices import Device
from hpcnn.runtime.ranks import Ranks

if TYPE_CHECKING:
    from hpcnn.dmc.gpu_propagator import GpuPropagator
    from hpcnn.kernels.gpu import Gpu

_USABLE_MEMORY = 0.9


def make_propagator(
    system: System,
    potential: Potential,
    settings: DmcSettings,
    modifiers: Modifiers,
    guide: Guide | Trial | None,
    group: Ranks,
    runs: int,
    device: Device,
    sharers: int,
) -> Propagator:
    """With its kernels compiled. This rank carries shards of `runs` runs, and `sharers` ranks have its device."""
    if device.gpu is None:
        propagator = _cpu(modifiers, guide)(system, potential, settings, group)
        if runs:
            propagator.compile()
        return propagator
    from hpcnn.kernels.gpu import Gpu

    gpu = Gpu(device.gpu)
    available, make = _USABLE_MEMORY * gpu.free_bytes(), _gpu(gpu, modifiers, guide)
    on_card = make(system, potential, settings, group)
    if sharers * runs * on_card.bytes_needed(math.ceil(settings.walkers / group.size)) > available:
        whole = settings.runs * on_card.bytes_needed(settings.walkers)
        raise InputError(
            f"This job needs {whole / 1e9:.3g} GB of GPU memory, and a card has {available / 1e9:.3g} GB to spare. "
            f"Use at least {max(2, math.ceil(whole / available))} such GPUs, or lower dmc.walkers or dmc.runs."
        )
    if guide is None:
        fault = find_fault(_gpu(gpu, (), None), system, potential, settings.weighting)
    else:
        fault = find_guided_fault(make, _cpu((), guide), system, potential)
    if fault:
        raise JobError(f'The GPU on {device.host} failed its self-test: {fault}. Use device = "cpu", and report this.')
    return on_card


def _gpu(gpu: "Gpu", modifiers: Modifiers, guide: Guide | Trial | None) -> Callable[..., "GpuPropagator"]:
    from hpcnn.dmc.gpu_guided import GuidedGpuPropagator
    from hpcnn.dmc.gpu_propagator import GpuPropagator

    if guide is None:
        return partial(GpuPropagator, gpu=gpu, modifiers=modifiers)
    return partial(GuidedGpuPropagator, gpu=gpu, guide=guide)


def _cpu(modifiers: Modifiers, guide: Guide | Trial | None) -> Callable[..., CpuPropagator]:
    if guide is None:
        return partial(CpuPropagator, modifiers=modifiers)
    from hpcnn.dmc.cpu_guided import GuidedCpuPropagator

    return partial(GuidedCpuPropagator, guide=guide)
