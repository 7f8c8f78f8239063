"""Checks an installation: MPI, the ranks' devices, the packages, and one step on each device."""

import os
import platform
from functools import partial
from importlib import metadata

import numpy as np

from hpcnn import __version__
from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.self_test import Factory, find_fault
from hpcnn.dmc.system import prepare_system
from hpcnn.kernels.compiler import cache_folder
from hpcnn.kernels.lanes import WIDTH
from hpcnn.molecule import Molecule
from hpcnn.potentials.catalogue import load_potential
from hpcnn.runtime import devices
from hpcnn.runtime.ranks import Ranks, mpi_version

_PACKAGES = ("numpy", "scipy", "numba", "h5py", "mpi4py", "torch", "numba-cuda", "cupy-cuda12x", "cupy-cuda13x", "cupy")
_LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpirun",
    "HYDI_CONTROL_FD": "MPICH's mpiexec",
    "SLURM_STEP_ID": "srun",
    "PMI_SIZE": "mpiexec",
}
_WATER = Molecule(
    tuple("OHH"), tuple("OHH"), np.array([16.0, 1.0, 1.0]), np.array([[0, 0, 0], [1.43, 1.11, 0], [-1.43, 1.11, 0]])
)
_TRIALS = (("ps-h2o", "discrete"), ("nn-ps-h2o", "continuous"))


def examine(ranks: Ranks) -> tuple[list[str], bool]:
    """Collective. Returns the report's lines, and whether all is well."""
    surveys = ranks.allgather(devices.with_libraries(devices.survey()))
    assignment = devices.plan("auto", False, surveys)
    faults = ranks.allgather(_self_test(assignment.devices[ranks.rank]))
    launcher = next((name for variable, name in _LAUNCHERS.items() if variable in os.environ), "none")
    drivers = sorted({one.driver for one in surveys if one.driver})
    rows = [
        ("hpcnn", f"{__version__}, on Python {platform.python_version()}"),
        ("Packages", ", ".join(filter(None, map(_version, _PACKAGES)))),
        ("MPI", f"{mpi_version()}, {ranks.size} rank{'s' * (ranks.size > 1)}"),
        ("Launcher", launcher),
        ("CPU kernels", f"{WIDTH} walkers at a time, cached in {cache_folder() or 'no folder: set HPCNN_CACHE'}"),
        ("GPU driver", f"CUDA {', '.join(drivers)}" if drivers else "none"),
    ]
    for rank, (device, fault) in enumerate(zip(assignment.devices, faults, strict=True)):
        rows.append((f"Rank {rank}", f"{device}; self-test {f'FAILED: {fault}' if fault else 'passed'}"))
    lines = [f"{name:<18} {text}" for name, text in rows]
    return [*lines, *filter(None, [assignment.note])], not assignment.note and not any(faults)


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return ""


def _self_test(device: devices.Device) -> str | None:
    try:
        make: Factory = CpuPropagator
        if device.gpu is not None:
            from hpcnn.dmc.gpu_propagator import GpuPropagator
            from hpcnn.kernels.gpu import Gpu

            make = partial(GpuPropagator, gpu=Gpu(device.gpu))
        for name, weighting in _TRIALS:
            potential, system = prepare_system(_WATER, load_potential(name))
            if fault := find_fault(make, system, potential, weighting):
                return f"on {name}, {fault}"
    except Exception as error:  # a diagnosis is wanted, whatever has broken
        return f"{type(error).__name__}: {error}"
    return None
