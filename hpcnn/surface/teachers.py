"""What a network learns from: a surface that can be asked for any energy, or a fixed set of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcnn.analysis import harmonic
from hpcnn.dmc.population import even_split
from hpcnn.dmc.system import System, check_energy_unit
from hpcnn.potentials.base import Potential
from hpcnn.potentials.model import Model
from hpcnn.potentials.network import network_potential
from hpcnn.runtime.ranks import Ranks
from hpcnn.surface import sampling
from hpcnn.surface.samples import Samples, joined
from hpcnn.surface.settings import SurfaceSettings
from hpcnn.units import CM1_PER_HARTREE

# In zero-point energies: walkers do not get above the first, and an error below the second is no hole.
_REACHABLE, _SHALLOW = 3.0, 0.05
_AT_MINIMUM = 20 / CM1_PER_HARTREE


class Findings(NamedTuple):
    points: Samples  # what the network should give there
    predicted: np.ndarray
    is_hole: np.ndarray
    source_holes: Samples


class Frame(NamedTuple):
    """A model whose energies are measured from the minimum, and its molecule."""

    model: Model
    system: System
    shift: float = 0.0  # the minimum, on the scale of the samples
    note: str = ""


class SurfaceTeacher:
    """Every method but `frame` is collective: the ranks share the source's evaluations."""

    def __init__(self, source: Potential, system: System, settings: SurfaceSettings, ranks: Ranks) -> None:
        self._source, self._system = replace(source, zero_hartree=system.zero_hartree), system
        self._seed, self._ranks = settings.seed, ranks
        self.energies: harmonic.Energies | None = self._source.energies
        self.schedules = sampling.plan(settings, system.modes()).runs

    def harvest(self, run: int, pause: Callable[[int], None]) -> sampling.Harvest:
        return sampling.sample(self._system, self._source, self.schedules[run], self._seed, run, self._ranks, pause)

    def frame(self, model: Model) -> Frame:
        return Frame(replace(model, zero_hartree=self._system.zero_hartree), self._system)

    def examine(self, candidates: np.ndarray, network: Potential, frame: Frame) -> Findings:
        ranks, zpe, floor = self._ranks, self._system.modes().sum() / 2, self._system.floor_hartree
        start, stop = even_split(len(candidates), ranks.size)[ranks.rank : ranks.rank + 2]
        points = joined(ranks.allgather(ranks.on_each(lambda: sampling.labelled(self._source, candidates[start:stop]))))
        true, predicted = points.energies, network.energies(points.geometries)
        # Where the source lies far below the network, it may be on its way into a hole of its own.
        trusted = np.isfinite(true) & (true >= floor) & (true > 0.75 * predicted - _SHALLOW * zpe)
        is_hole = (predicted < _REACHABLE * zpe) & (true - predicted > np.maximum(true / 3, _SHALLOW * zpe))
        return Findings(points[trusted], predicted[trusted], is_hole[trusted], points[true < floor])


class DataTeacher:
    """`system` knows only the lowest point of the data, so the network has to stand in for the source."""

    energies = None
    schedules: tuple[sampling.Schedule, ...] = ()

    def __init__(self, system: System, unit_is_assumed: bool) -> None:
        self._system, self._unit_is_assumed = system, unit_is_assumed

    def frame(self, model: Model) -> Frame:
        network, system = network_potential(model, self._system.potential), self._system

        def energies(geometries: np.ndarray) -> np.ndarray:
            return network.energies(geometries[:, system.order])

        minimum = harmonic.relax(energies, system.minimum)
        lowest, bottom = energies(np.stack([system.minimum, minimum]))
        # Near the lowest point, whose energy is zero, the network's own error cancels in the difference.
        shift, note = bottom - lowest, ""
        if lowest - bottom > _AT_MINIMUM:
            shift = bottom
            note = (
                "The data do not reach the minimum, so energies are measured from the network's own, and a zero-point "
                "energy carries the network's error there. Add the optimised geometry to the data to avoid that."
            )
        system = replace(system, minimum=minimum, force_constants=harmonic.hessian(energies, minimum))
        if self._unit_is_assumed:
            check_energy_unit(system.modes(), system.force_constants, system.potential)
        return Frame(replace(model.lowered(shift), zero_hartree=system.zero_hartree + shift), system, shift, note)

    def examine(self, candidates: np.ndarray, network: Potential, frame: Frame) -> Findings:
        """Only an energy below the minimum is known to be wrong. It is raised out of the walkers' reach."""
        predicted, zpe = network.energies(candidates), frame.system.modes().sum() / 2
        sunken = predicted < -_SHALLOW * zpe
        points = Samples(candidates[sunken].astype(np.float32), np.full(sunken.sum(), _REACHABLE * zpe + frame.shift))
        return Findings(points, predicted[sunken] + frame.shift, np.ones(len(points), bool), points[:0])
