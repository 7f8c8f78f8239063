"""What advances the runs of one group of ranks, on any device."""

from abc import ABC, abstractmethod
from functools import reduce

import numpy as np

from hpcnn.dmc.modes import Modifiers
from hpcnn.dmc.population import Population
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.start import FirstWalkers
from hpcnn.dmc.system import System
from hpcnn.kernels.lanes import WIDTH
from hpcnn.potentials.base import Potential
from hpcnn.runtime.ranks import Ranks

_PROBED_WALKERS = 16
_UNEVEN = 1.005  # the largest shard over the mean
_BATCH_VALUES = 2**16  # coordinates in a call to a Python potential, so that its temporaries stay in cache


class Propagator(ABC):
    def __init__(
        self, system: System, potential: Potential, settings: DmcSettings, group: Ranks, modifiers: Modifiers = ()
    ) -> None:
        self.system, self.potential, self.settings, self.group = system, potential, settings, group
        self._modifiers = modifiers
        self.continuous = settings.weighting == "continuous"
        self.time_step = settings.time_step  # a change takes effect at the next `load`
        self.walker_steps = 0  # of this group, since it was last reset
        self._atoms = len(system.order)
        self.rows = 3 * self._atoms + 1 + self.continuous
        self._key = (settings.seed & 0xFFFFFFFF, settings.seed >> 32)
        self._batch = _BATCH_VALUES // (3 * self._atoms)

    def allocate(self, run: int, total: int) -> Population:
        return Population(run, self._atoms, self.rows, total, self.group)

    def start(self, run: int, first: FirstWalkers | None = None) -> Population:
        """From those walkers, with a typical potential as the reference energy, or else from the minimum."""
        population = self.allocate(run, self.settings.walkers)
        for block in population.blocks():
            span = population.first + block.start, block.stop - block.start
            population.coordinates[block] = first(run, *span) if first else self.system.minimum[self.system.order]
        if first:
            stride = -(-self.settings.walkers // _PROBED_WALKERS)
            probed = np.concatenate([first(run, walker, 1) for walker in range(0, self.settings.walkers, stride)])
            population.reference = float(np.nan_to_num(np.median(self.potential.energies(probed))))
        return population

    def load(self, populations: list[Population], done: int) -> None:  # noqa: B027
        """Take the populations to the device, after `done` steps. They stay there, for `advance`."""

    @abstractmethod
    def advance(self, populations: list[Population], done: int, until: int) -> dict[int, np.ndarray]:
        """Take steps done + 1 to `until`, or raise Breakdown. Returns, by run, a row of output.TRACES for each."""

    def _extra_energies(self, old: np.ndarray, new: np.ndarray, step: int) -> np.ndarray:
        """The modifiers' sum, for two matrices of coordinates (3 atoms, n) on the host."""
        before, after = (rows.reshape(self._atoms, 3, -1).transpose(2, 0, 1) for rows in (old, new))
        return reduce(np.add, (one.extra_energy(before, after, step, self.time_step) for one in self._modifiers))

    def _widths(self, step: int) -> np.ndarray:
        masses = self.system.masses(self.settings, step)[self.system.order]
        return np.sqrt(self.time_step / masses).astype(np.float32)

    def _masses_change(self, done: int, until: int) -> bool:
        """Between steps done + 1 and `until`."""
        ramp = self.settings.mass_ramp
        return bool(ramp and ramp.start < until and ramp.stop > done + 1)

    def _is_uneven(self, counts: np.ndarray) -> bool:
        return counts.max() > _UNEVEN * counts.sum() / self.group.size + WIDTH
