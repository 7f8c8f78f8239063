"""Finds geometries at which a network may have a hole. Light walkers and minimisation both go wherever it is low."""

from dataclasses import replace

import numpy as np

from hpcnn.dmc.system import System
from hpcnn.potentials.base import Potential
from hpcnn.runtime.ranks import Ranks
from hpcnn.surface import sampling
from hpcnn.surface.settings import SurfaceSettings

_DESCENTS, _DESCENT_STEPS, _KEEP_EVERY = 600, 60, 6
_KICK, _FIRST_STRIDE, _LAST_STRIDE, _GRADIENT_STEP = 0.25, 0.2, 0.01, 0.005  # bohr
_FIRST_RUN = 2**20  # keeps the random numbers apart from those of the sampling runs
_MOST_WALKERS = 20_000


def candidates(network: Potential, system: System, settings: SurfaceSettings, step: int, ranks: Ranks) -> np.ndarray:
    """Collective. `step` makes each search differ from the last."""
    modes = system.modes()
    lenient = replace(system, floor_hartree=-0.05 * modes.sum())
    schedule = sampling.plan(settings, modes).search
    walkers, _, flaws = sampling.sample(lenient, network, schedule, settings.seed, _FIRST_RUN + step, ranks)
    lighter = walkers[len(walkers) // 3 :].thinned(min(_MOST_WALKERS, settings.points // 10))
    starts = np.concatenate([lighter.geometries, flaws.geometries])
    return np.concatenate([starts, _descend(network, starts, np.random.default_rng([settings.seed, step]))])


def _descend(network: Potential, starts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Kick some of the geometries, follow the network downhill from there, and return points on the way."""
    x = generator.choice(starts, _DESCENTS) + _KICK * generator.standard_normal((_DESCENTS, *starts.shape[1:]))
    steps = _GRADIENT_STEP * np.eye(x[0].size).reshape(-1, *x.shape[1:])
    path = [x]
    for number, stride in enumerate(np.geomspace(_FIRST_STRIDE, _LAST_STRIDE, _DESCENT_STEPS), 1):
        shifted = network.energies((x[:, None] + steps).reshape(-1, *x.shape[1:])).reshape(len(x), -1)
        slope = shifted - network.energies(x)[:, None]
        x = x - stride * (slope / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-30)).reshape(x.shape)
        if number % _KEEP_EVERY == 0:
            path.append(x)
    return np.concatenate(path)
