"""Training geometries from mass-scaled DMC, as in DiRisio et al. (2021)."""

import numpy as np

from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.settings import DmcSettings, MassRamp
from hpcnn.dmc.system import build_system
from hpcnn.molecule import Molecule
from hpcnn.potentials.base import Potential
from hpcnn.runtime.ranks import Ranks

_STEPS, _EVERY, _SETTLED = 8000, 100, 1000


def sample(
    molecule: Molecule, potential: Potential, walkers: int, seed: int, lightest: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """All the sampled geometries, and those from the ground state, as (n, atoms, 3) in the potential's order.

    In the second half of the run the masses fall to `lightest` times their value, which takes the
    walkers well beyond the region that the ground state visits.
    """
    ramp = MassRamp(start=_STEPS // 2, stop=_STEPS, final_factor=lightest)
    settings = DmcSettings(walkers=walkers, steps=_STEPS, seed=seed, mass_ramp=ramp)
    system = build_system(molecule, potential, find_zero=False, check_unit=False)
    propagator = Propagator(system, potential, settings, Ranks())
    population = propagator.start(0)
    geometries, done = {}, 0
    # The first steps cover the bottom of the well, which later walkers rarely visit.
    for step in (1, 10, *range(_EVERY, _STEPS + 1, _EVERY)):
        propagator.advance(population, done, step)
        geometries[step], done = population.coordinates.astype(np.float64), step
    ground_state = [block for step, block in geometries.items() if _SETTLED <= step <= ramp.start]
    return np.concatenate(list(geometries.values())), np.concatenate(ground_state)
