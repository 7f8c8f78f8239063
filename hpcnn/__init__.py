"""Diffusion Monte Carlo on neural-network potentials, and heats of formation with error bars."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcnn.analysis.wavefunction import expectation, projection
    from hpcnn.bootstrap.application import predict_table
    from hpcnn.bootstrap.job import train_ensemble
    from hpcnn.differences import difference
    from hpcnn.dmc.job import run_dmc
    from hpcnn.errors import InputError, Interrupted, JobError
    from hpcnn.heat.job import predict_heats
    from hpcnn.outputs import read_result, read_snapshots, write_report
    from hpcnn.potentials.catalogue import load_potential
    from hpcnn.potentials.keras import import_keras
    from hpcnn.spectrum.harmonic import harmonic
    from hpcnn.spectrum.job import levels
    from hpcnn.surface.job import fit_surface
    from hpcnn.wave.function import WaveFunction

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Interrupted",
    "JobError",
    "WaveFunction",
    "difference",
    "expectation",
    "fit_surface",
    "harmonic",
    "import_keras",
    "levels",
    "load_potential",
    "predict_heats",
    "predict_table",
    "projection",
    "read_result",
    "read_snapshots",
    "run_dmc",
    "train_ensemble",
    "write_report",
]

# Imported on first use, so that a job can catch signals, and --help can answer, before Numba loads.
_MODULES = {
    "InputError": "errors",
    "Interrupted": "errors",
    "JobError": "errors",
    "WaveFunction": "wave.function",
    "difference": "differences",
    "expectation": "analysis.wavefunction",
    "fit_surface": "surface.job",
    "harmonic": "spectrum.harmonic",
    "import_keras": "potentials.keras",
    "levels": "spectrum.job",
    "load_potential": "potentials.catalogue",
    "predict_heats": "heat.job",
    "predict_table": "bootstrap.application",
    "projection": "analysis.wavefunction",
    "read_result": "outputs",
    "read_snapshots": "outputs",
    "run_dmc": "dmc.job",
    "train_ensemble": "bootstrap.job",
    "write_report": "outputs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hpcnn' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hpcnn.{_MODULES[name]}"), name)
