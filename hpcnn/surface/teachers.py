"""What a network learns from: a surface that can be asked for any energy, or a fixed set of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hpcnn.analysis import harmonic
from hpcnn.dmc.population import even_split
from hpcnn.dmc.system import System, deepest_dip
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
_HOLE_COPIES = 10
_DATA_FOR_A_MADE_UP_POINT = 100  # in one search


class Findings(NamedTuple):
    known: Samples  # the candidates whose true energy is known
    lessons: Samples  # to join the training set
    holes: int  # how many candidates lie in one
    mended: int  # how many of those the lessons correct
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
        lessons = points[np.repeat(np.arange(len(points)), trusted * np.where(is_hole, _HOLE_COPIES, 1))]
        holes = int(is_hole[trusted].sum())
        return Findings(points[trusted], lessons, holes, holes, points[true < floor])


class DataTeacher:
    """`system` knows only the lowest point of the data, so the network has to stand in for the source.

    Only rank 0 has any `data`, and only it needs the lessons.
    """

    energies = None
    schedules: tuple[sampling.Schedule, ...] = ()

    def __init__(self, system: System, data: Samples) -> None:
        self._system, self._data = system, data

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
        return Frame(replace(model.lowered(shift), zero_hartree=system.zero_hartree + shift), system, shift, note)

    def examine(self, candidates: np.ndarray, network: Potential, frame: Frame) -> Findings:
        """Only an energy below the minimum is known to be wrong. It is raised out of the walkers' reach."""
        modes, minimum = frame.system.modes(), frame.system.minimum[None, frame.system.order]
        sunken = candidates[network.energies(candidates) < network.energies(minimum) - deepest_dip(network, modes)]
        chosen = sunken[self._far_from_well(sunken, frame)] if len(sunken) and len(self._data) else sunken[:0]
        raised = Samples(chosen.astype(np.float32), np.full(len(chosen), _REACHABLE * modes.sum() / 2 + frame.shift))
        lessons = raised.thinned(max(1, len(self._data) // _DATA_FOR_A_MADE_UP_POINT))
        return Findings(raised[:0], lessons, len(sunken), len(lessons), raised[:0])

    def _far_from_well(self, geometries: np.ndarray, frame: Frame) -> np.ndarray:
        """Farther from all low data than it takes to climb the zero-point energy. Nearer, the truth may be low too."""
        heights, zpe = self._data.energies - frame.shift, frame.system.modes().sum() / 2
        is_low = heights <= max(zpe, np.quantile(heights, 0.1))
        low, asked = map(frame.model.descriptor.features, (self._data[is_low].thinned(20_000).geometries, geometries))
        widths = low.std(axis=0) + 1e-12
        reach = np.sqrt(len(widths) * zpe / np.abs(heights[is_low]).mean())
        return KDTree(low / widths).query(asked / widths)[0] > reach
