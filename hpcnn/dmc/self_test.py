"""Checks a device on one step of the molecule at hand, before any result depends on it."""

from collections.abc import Callable

import msgspec
import numpy as np

from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.guided_physics import ENERGY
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
_TIME_STEP = 0.1
_TOLERANCE_CM1 = 0.5
_AGREEING = 0.97  # rounding may tip a few walkers' Metropolis tests


def find_fault(make: Factory, system: System, potential: Potential, weighting: str) -> str | None:
    """What is wrong with the device that `make` steps on, if anything.

    Its moves and branching are compared with the CPU's, and its mean energy with the potential's own, in float64.
    """
    (tested, trace), (expected, _) = (_step(one, system, potential, weighting) for one in (make, CpuPropagator))
    parents, first, copies = np.unique(tested.ancestors, return_index=True, return_counts=True)
    # Rounding may tip one walker's branching.
    if (
        not np.array_equal(parents, np.arange(expected.ancestors.max() + 1))
        or np.abs(copies - np.bincount(expected.ancestors)).sum() > 1
    ):
        return "its walkers branched differently from the CPU's"
    moved = tested.coordinates[first]
    if not np.allclose(moved, expected.coordinates[np.searchsorted(expected.ancestors, parents)], rtol=1e-6, atol=2e-6):
        return "its walkers moved differently from the CPU's"
    energies = potential.energies(moved)
    gap = (trace[1] - np.average(energies, weights=np.exp(-energies * _TIME_STEP))) * CM1_PER_HARTREE
    return None if abs(gap) < _TOLERANCE_CM1 else f"its mean energy is wrong by {gap:.3g} cm-1"


def find_guided_fault(make: Factory, on_cpu: Factory, system: System, potential: Potential) -> str | None:
    """The same for a guided step, whose local energies are compared with the CPU's."""
    tested, expected = (_step(one, system, potential, "continuous")[0] for one in (make, on_cpu))
    if np.isclose(tested.coordinates, expected.coordinates, rtol=1e-5, atol=1e-5).all(axis=(1, 2)).mean() < _AGREEING:
        return "its walkers moved differently from the CPU's"
    ours, theirs = (one.matrix[6 * one.atoms + ENERGY, : one.count] * CM1_PER_HARTREE for one in (tested, expected))
    gap = np.median(np.abs(ours - theirs))
    return None if gap < _TOLERANCE_CM1 else f"its local energies are wrong by {gap:.3g} cm-1"


def _step(make: Factory, system: System, potential: Potential, weighting: str) -> tuple[Population, np.ndarray]:
    usable = np.flatnonzero(system.probe_energies > system.floor_hartree)
    chosen = usable[np.argsort(system.probe_energies[usable])[:WALKERS]]
    settings = {"walkers": len(chosen), "time_step": _TIME_STEP, "seed": 2**40 + 7, "weighting": weighting}
    propagator = make(system, potential, msgspec.convert(settings, DmcSettings), Ranks())
    population = propagator.allocate(3, len(chosen))
    population.coordinates[:] = system.probe_geometries[chosen][:, system.order]
    population.reference = float(np.median(system.probe_energies[chosen])) + np.log(_GROWTH) / _TIME_STEP
    population.become_ancestors()
    propagator.load([population], 4)
    trace = propagator.advance([population], 4, 5)[3][0]
    population.matrix = on_host(population.matrix)
    return population, trace
