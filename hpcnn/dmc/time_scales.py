"""The imaginary times on which a system moves, from its minimum alone. All are in atomic units."""

from typing import TYPE_CHECKING

import numpy as np

from hpcnn.dmc.system import System

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential

_PHASE = 0.18  # of the fastest vibration in a step, which makes water's step 10
_CUBED_PHASES = 0.08  # summed over modes; its square root sets the share of rejected moves
_SHORTEST, _LONGEST = 0.01, 10000.0
_SLOWEST = 20000.0  # a mode that seems slower is nearly free, or held by its anharmonicity


def natural_time_step(system: System, potential: "Potential") -> float:
    modes = system.modes()
    if system.molecule.is_model or not len(modes):
        modes = np.append(modes, _confinement(system, potential))
    step = min(_PHASE / modes.max(), (_CUBED_PHASES / (modes**3).sum()) ** (1 / 3))
    return float(f"{np.clip(step, _SHORTEST, _LONGEST):.2g}")


def slowest_time(system: System) -> float:
    """1 / omega of the softest mode, or 0 if there is none."""
    modes = system.modes()
    return min(1 / float(modes[0]), _SLOWEST) if len(modes) else 0.0


def correlation_time(system: System) -> float:
    """A floor for that of the energy, which short runs underestimate. Water and its clusters show about this."""
    return slowest_time(system) / 5


def least_inefficiency(system: System, time_step: float) -> float:
    """A floor for reblocking, in steps for each independent one."""
    return max(1.0, correlation_time(system) / 2 / time_step)


def _confinement(system: System, potential: "Potential") -> float:
    """The frequency of a well that need not be harmonic: 1 / (m d^2), where V(d) first reaches half of that."""
    minimum, masses = system.minimum[system.order], np.repeat(system.rest_masses(), 3)
    moves = np.eye(minimum.size).reshape(-1, *minimum.shape)
    for distance in np.geomspace(0.001, 100, 60):
        energies = potential.energies(minimum + distance * np.concatenate([moves, -moves])).reshape(2, -1).mean(axis=0)
        frequencies = 1 / (masses * distance**2)
        if (reached := energies >= frequencies / 2).any():
            return float(frequencies[reached].max())
    return _PHASE / _LONGEST
