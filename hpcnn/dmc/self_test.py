"""Checks a device on one step of the molecule at hand, before any result depends on it."""

from collections.abc import Callable

import msgspec
import numpy as np

from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.population import Population
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.kernels.arrays import on_host
from hpcnn.potentials.base import Potential
from hpcnn.runtime.ranks import Ranks
from hpcnn.units import CM1_PER_HARTREE

Factory = Callable[[System, Potential, DmcSettings, Ranks], Propagator]
WALKERS = 200
_GROWTH = 1.4  # for a walker of median energy, so that many branch
_TOLERANCE_CM1 = 0.5


def find_fault(make: Factory, system: System, potential: Potential, weighting: str) -> str | None:
    """What is wrong with the device that `make` steps on, if anything.

    Its moves and branching are compared with the CPU's, and its mean energy with the potential's own, in float64.
    """
    usable = np.flatnonzero(system.probe_energies > system.floor_hartree)
    chosen = usable[np.argsort(system.probe_energies[usable])[:WALKERS]]
    settings = msgspec.convert(
        {"walkers": len(chosen), "time_step": 0.1, "seed": 2**40 + 7, "weighting": weighting}, DmcSettings
    )
    reference = float(np.median(system.probe_energies[chosen])) + np.log(_GROWTH) / settings.time_step

    def step(propagator: Propagator) -> tuple[Population, np.ndarray]:
        population = propagator.allocate(3, len(chosen))
        population.coordinates[:], population.reference = system.probe_geometries[chosen][:, system.order], reference
        population.become_ancestors()
        propagator.load([population], 4)
        trace = propagator.advance([population], 4, 5)[3][0]
        population.matrix = on_host(population.matrix)
        return population, trace

    (tested, trace), (expected, _) = (step(one(system, potential, settings, Ranks())) for one in (make, CpuPropagator))
    parents, first, copies = np.unique(tested.ancestors, return_index=True, return_counts=True)
    # Rounding may tip one walker's branching.
    if (
        not np.array_equal(parents, np.arange(len(chosen)))
        or np.abs(copies - np.bincount(expected.ancestors)).sum() > 1
    ):
        return "its walkers branched differently from the CPU's"
    moved = tested.coordinates[first]
    if not np.allclose(moved, expected.coordinates[np.searchsorted(expected.ancestors, parents)], rtol=1e-6, atol=2e-6):
        return "its walkers moved differently from the CPU's"
    energies = potential.energies(moved)
    gap = (trace[1] - np.average(energies, weights=np.exp(-energies * settings.time_step))) * CM1_PER_HARTREE
    return None if abs(gap) < _TOLERANCE_CM1 else f"its mean energy is wrong by {gap:.3g} cm-1"
