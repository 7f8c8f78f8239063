"""The CPU's guided step. Each pass takes a batch of walkers, which stays in the cache until the next."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcnn.dmc import feedback, guided_physics
from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.framework import framework_tables
from hpcnn.dmc.guide import Guide
from hpcnn.dmc.guide_physics import work_rows
from hpcnn.dmc.guided_physics import KINETIC, LOG, OUTSIDE, POTENTIAL, SIGN, WEIGHT
from hpcnn.dmc.physics import fixed, fixed_square
from hpcnn.dmc.population import Population, at_least, compile_comb
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.dmc.trial import Trial
from hpcnn.errors import InputError
from hpcnn.kernels.compiler import kernel
from hpcnn.kernels.lanes import WIDTH, fill, lane_numbers, mask_bits, select, sum_integers
from hpcnn.kernels.philox import Stream
from hpcnn.kernels.tiles import allocate, allocate_scratch, table, tile
from hpcnn.potentials.base import CompiledPotential, Potential, Surface, surface_name
from hpcnn.runtime.ranks import Ranks

_BATCH_VALUES = 2**15


class GuidedCpuPropagator(CpuPropagator):
    def __init__(
        self, system: System, potential: Potential, settings: DmcSettings, group: Ranks, guide: Guide | Trial
    ) -> None:
        super().__init__(system, potential, settings, group)
        self._guide, self.rows = guide, 6 * self._atoms + WEIGHT + 1
        self._masses = system.masses(settings, 0)
        self._framework = framework_tables(system, settings.constraint)
        self._spare = allocate(self.rows, 0)
        if isinstance(guide, Guide):
            self._guide_tables = guide.tables(system.order, self._masses)[:2]
            self._guide_scratch = guide_scratch(self._atoms, self._guide_tables[0])
        if isinstance(potential, CompiledPotential):
            self._energies = _energy_kernel(potential.surface, potential.outside_error_hartree > 0)
        self._batch = max(1, (_BATCH_VALUES if self._fused else 2 * _BATCH_VALUES) // (3 * self._atoms * WIDTH)) * WIDTH
        self._proposal = proposal_matrix(self._atoms, self._batch)

    def compile(self) -> None:
        self._passes(self.allocate(0, 0), 0, 0, (0, 0, 0, 0), self._widths(1), True)
        compile_comb()

    def load(self, populations: list[Population], done: int) -> None:
        for population in populations:
            self._move(population, (0, 0, 0, 0), self._widths(done + 1), moving=False)
            population.matrix, self._spare = self._spare, population.matrix
        if self._error:
            raise self._error

    def _move(self, population: Population, stream: Stream, widths: np.ndarray, moving: bool = True) -> None:
        self._tally[:], self._spare = 0, at_least(self._spare, population.count)
        try:
            for start in range(0, population.count, self._batch):
                self._passes(population, start, min(self._batch, population.count - start), stream, widths, moving)
        except InputError as error:
            self._error, self._tally[feedback.FAULTS] = error, 1

    def _passes(
        self, population: Population, start: int, count: int, stream: Stream, widths: np.ndarray, moving: bool
    ) -> None:
        proposal, atoms = self._proposal, self._atoms
        _propose(population.matrix, start, count, population.first, stream, widths, moving, proposal)
        if isinstance(self._guide, Guide):
            apply_guide(proposal, count, atoms, *self._guide_tables, self._guide_scratch)
        elif count:
            rows = trial_rows(self._guide, self._geometries(count), self._masses[self.system.order])
            proposal[3 * atoms + 1 : 6 * atoms + SIGN + 1, :count] = rows
        if self._fused:
            self._energies(proposal, count, atoms, self._layout, self._numbers, self._scratch)
        elif count:
            proposal[6 * atoms + POTENTIAL, :count] = self.potential.energies(self._geometries(count))
        limits: Any = (
            np.float32(population.reference),
            np.float32(self.time_step),
            np.float32(self.system.floor_hartree),
        )
        rules: Any = *self._framework, self.settings.constraint is not None, moving, self._spare, self._tally
        _settle(population.matrix, start, count, proposal, widths, *limits, *rules)

    def _geometries(self, count: int) -> np.ndarray:
        return self._proposal[: 3 * self._atoms, :count].T.astype(np.float64, order="C").reshape(count, self._atoms, 3)

    def _proposals(
        self, population: Population, stream: Stream, widths: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, population.count, self._batch):
            count = min(self._batch, population.count - start)
            _propose(population.matrix, start, count, population.first, stream, widths, True, self._proposal)
            yield slice(start, start + count), self._geometries(count)

    def _energies_again(self, span: slice, geometries: np.ndarray) -> np.ndarray:
        return self.potential.energies(geometries)


def trial_rows(trial: Trial, geometries: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """A proposal's rows from its gradient to its sign, by a user's function."""
    psi, gradient, curvature = trial.evaluate(geometries)
    rows = np.empty((gradient[0].size + SIGN, len(psi)), np.float32)
    rows[:-SIGN], last = gradient.reshape(len(psi), -1).T, rows[-SIGN - 1 :]
    with np.errstate(divide="ignore"):
        last[LOG], last[SIGN] = np.log(np.abs(psi)), np.sign(psi)
    last[KINETIC] = -0.5 * (curvature.sum(axis=2) / masses).sum(axis=1)
    return rows


def proposal_matrix(atoms: int, count: int) -> np.ndarray:
    return allocate(6 * atoms + OUTSIDE + 1, count)


def guide_scratch(atoms: int, layout: np.ndarray) -> np.ndarray:
    return allocate_scratch(6 * atoms + work_rows(layout))


@kernel
def _propose(
    source: np.ndarray,
    start: int,
    count: int,
    first_walker: int,
    stream: Stream,
    widths: np.ndarray,
    moving: bool,
    proposal: np.ndarray,
) -> None:
    for done in range(0, count, WIDTH):
        old, walkers = tile(source, start + done), lane_numbers() + (first_walker + start + done)
        guided_physics.propose(old, tile(proposal, done), table(widths), len(widths), walkers, stream, moving)


@kernel
def apply_guide(
    proposal: np.ndarray, count: int, atoms: int, layout: np.ndarray, numbers: np.ndarray, scratch: np.ndarray
) -> None:
    x, gradient, work = tile(scratch, 0), tile(scratch, 3 * atoms * WIDTH), tile(scratch, 6 * atoms * WIDTH)
    for done in range(0, count, WIDTH):
        guided_physics.apply_guide(tile(proposal, done), atoms, x, gradient, work, table(layout), table(numbers))


@functools.cache
def _energy_kernel(surface: Surface, has_region: bool) -> Callable[..., Any]:
    def proposed_energies(
        proposal: np.ndarray, count: int, atoms: int, layout: np.ndarray, numbers: np.ndarray, scratch: np.ndarray
    ) -> None:
        for done in range(0, count, WIDTH):
            x, spare = tile(proposal, done), tile(scratch, 0)
            x[6 * atoms + POTENTIAL] = surface(x, table(layout), table(numbers), spare)
            if has_region:
                x[6 * atoms + OUTSIDE] = spare[0]

    return kernel(proposed_energies, f"{surface_name(surface)}_{has_region}")


@kernel
def _settle(
    source: np.ndarray,
    start: int,
    count: int,
    proposal: np.ndarray,
    widths: np.ndarray,
    reference: float,
    time_step: float,
    floor: float,
    pairs: np.ndarray,
    lengths: np.ndarray,
    constrained: bool,
    moving: bool,
    target: np.ndarray,
    tally: np.ndarray,
) -> None:
    atoms, limits = len(widths), (reference, time_step, floor)
    weights = excesses = squares = outside = rejected = strayed = fill(0, np.int64)
    for done in range(0, count, WIDTH):
        old, tried, live = tile(source, start + done), tile(proposal, done), min(WIDTH, count - done)
        accepted, strays = guided_physics.judge(
            old, tried, table(widths), atoms, table(pairs), table(lengths), constrained, moving
        )
        weight, excess, sound = guided_physics.settle(
            old, tried, tile(target, start + done), atoms, accepted, limits, moving
        )
        counted = sound & (lane_numbers() < live)
        tally[feedback.FAULTS] += mask_bits(counted) != (1 << live) - 1
        weight = select(counted, weight, 0.0)
        whole = fixed(weight)
        weights, squares = weights + whole, squares + fixed_square(weight)
        excesses += fixed(select(counted, weight * excess, 0.0))
        outside += select(accepted & (tried[6 * atoms + OUTSIDE] > 0.0), whole, 0)
        rejected, strayed = rejected + select(accepted, 0, whole), strayed + select(strays, whole, 0)
    tally[feedback.COUNT] += count
    tally[feedback.WEIGHT] += sum_integers(weights)
    tally[feedback.EXCESS] += sum_integers(excesses)
    tally[feedback.SQUARES] += sum_integers(squares)
    tally[feedback.OUTSIDE] += sum_integers(outside)
    tally[feedback.REJECTED] += sum_integers(rejected)
    tally[feedback.STRAYED] += sum_integers(strayed)
