"""The short runs before a guided job, or one with a target: they fit and check the guide, and measure the noise.

They go in rounds, on the CPUs of all ranks. Rank 0 digests each round, and the job can stop and resume between any two.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from hpcnn.analysis import reblocking
from hpcnn.analysis.bonds import bonds
from hpcnn.dmc import guide_fit, time_scales
from hpcnn.dmc.breakdown import Breakdown, explain
from hpcnn.dmc.cpu_guided import GuidedCpuPropagator
from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.framework import same_framework
from hpcnn.dmc.guide_choice import anchored_axes, blank_guide
from hpcnn.dmc.guide_fit import Sample
from hpcnn.dmc.guided_physics import ENERGY
from hpcnn.dmc.modes import Modes, prepared_walkers, starting_walkers
from hpcnn.dmc.output import LOCAL_ENERGY, REFERENCE, REJECTED, read_header
from hpcnn.dmc.plan import Pilot, Preparation, Standing
from hpcnn.dmc.population import Population
from hpcnn.dmc.request import Request
from hpcnn.dmc.start import combed
from hpcnn.dmc.system import System
from hpcnn.dmc.wells import other_wells
from hpcnn.errors import InputError, Interrupted
from hpcnn.inputs import expand_home
from hpcnn.potentials.base import Potential
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks
from hpcnn.runtime.signals import stop_request
from hpcnn.units import CM1_PER_HARTREE

_WALKERS, _BORROWING_WALKERS = 2048, 512
_FIRST_RUN = 2**30  # a round's random numbers are those of a run that no job has
_STRIDE = 5  # steps between looks at the signals
_MOST_REJECTED = 0.5
_WIDEST_SPREAD = 0.8  # of the potential's, which is the local energy without a guide
_HIGHEST_SIGMAS, _HIGHEST_SHARE = 5.0, 0.01


class Round(NamedTuple):
    guided: bool
    time_steps: float  # its time step, in the job's unit
    settling: int
    samples: int
    spacing: int  # steps between samples
    share: float = 0.0  # of a Newton step, to take after it


_UNGUIDED = Round(False, 1, 500, 10, 50)
_CHECK = Round(True, 2, 50, 8, 50)
_FRESH = [_UNGUIDED, *(Round(True, 2, 0, 6, 25, share) for share in (1, 1, 1, 1, 0.5, 0.5, 0.3, 0.3)), _CHECK]
_BORROWED = [*(Round(True, 2, 20, 16, 10, share) for share in (1, 0.7, 0.5, 0.3)), _CHECK]
_TRIAL = [_CHECK._replace(settling=500)]


class Preparer:
    def __init__(self, request: Request, system: System, potential: Potential, modes: Modes, ranks: Ranks) -> None:
        self._request, self._system, self._potential, self._modes, self._ranks = (
            request,
            system,
            potential,
            modes,
            ranks,
        )
        given = request.input.dmc
        walkers = _BORROWING_WALKERS if given.guide_from else _WALKERS
        self._settings = structs.replace(given, walkers=walkers, weighting="continuous")
        self._rounds = {"none": [], "trial": _TRIAL, "auto": _BORROWED if given.guide_from else _FRESH}[given.guide]
        self._masses = system.masses(given, 0)

    def run(self, progress: Progress, save: Callable[[Preparation], None]) -> Preparation:
        earlier, ranks = self._request.earlier, self._ranks
        state = earlier.preparation if earlier and earlier.preparation else ranks.on_root(self._first)
        saved_at = time.monotonic()
        if not state.standing.finished:
            progress.say("Fitting the guide" if self._settings.guide == "auto" else "Making a pilot run")
        while not state.standing.finished:
            try:
                state = self._next(state)
            except Interrupted as signal:
                if state.standing.rounds:
                    save(state)
                raise Interrupted(
                    f"Stopped by {signal} before the first step. Run the same command to resume."
                ) from None
            if ranks.broadcast(time.monotonic() - saved_at >= self._request.input.output.checkpoint_seconds):
                save(state)
                saved_at = time.monotonic()
        progress.say(state.standing.note or _summary(state))
        return state

    def _first(self) -> Preparation:
        settings, system = self._settings, self._system
        standing = Standing(time_scales.natural_time_step(system, self._potential), guided=settings.guide != "none")
        walkers = starting_walkers(settings, system, self._request.folder, self._modes.node)(0, 0, settings.walkers)
        if settings.start.lower() == "minimum" and not settings.node:
            wells = other_wells(system, self._potential, anchored_axes(system, self._potential))
            for index, move in enumerate(wells, 1):
                walkers[index :: len(wells) + 1] += move
        state = Preparation(standing, walkers[:, np.argsort(system.order)].astype(np.float32))
        if not settings.guide_from:
            return state
        lender = _lender(self._request.folder / expand_home(settings.guide_from), system)
        inherits = settings.start.lower() == "minimum"  # which saves an equilibration
        return replace(state, guide=lender.guide, walkers=lender.walkers if inherits else state.walkers)

    def _next(self, state: Preparation) -> Preparation:
        standing, started = state.standing, time.monotonic()
        plan = self._rounds[standing.rounds] if standing.guided else _UNGUIDED
        try:
            outcome = self._sample(state, plan)
        except Breakdown as breakdown:
            if not breakdown.is_runaway or not plan.guided or self._modes.trial:
                message = partial(explain, breakdown, "in the pilot run", self._system, self._request.output)
                raise InputError(self._ranks.on_root(message)) from None
            return self._ranks.on_root(lambda: self._give_up(state, "its walkers' population ran away"))

        def digest() -> Preparation:
            new = self._digest(state, plan, *outcome)
            return _with(new, rounds=standing.rounds + 1, seconds=standing.seconds + time.monotonic() - started)

        return self._ranks.on_root(digest)

    def _sample(self, state: Preparation, plan: Round) -> tuple[np.ndarray, list[Sample]]:
        """The traces after settling and, on rank 0, the samples."""
        common = self._system, self._potential, self._settings, self._ranks
        if plan.guided and (guide := self._modes.trial or state.guide):
            propagator: CpuPropagator = GuidedCpuPropagator(*common, guide)
        else:
            propagator = CpuPropagator(*common, self._modes.modifiers)
        propagator.time_step = plan.time_steps * state.standing.time_step
        first = prepared_walkers(state, self._system, self._settings)
        population = self._ranks.on_each(lambda: propagator.start(_FIRST_RUN + state.standing.rounds, first))
        if plan.guided:
            self._ranks.on_each(lambda: propagator.load([population], 0))
            energies = np.concatenate(self._ranks.allgather(_local_energies(population)))
            population.reference = float(np.median(energies))
        traces, samples = [], []
        for done in range(0, plan.settling + plan.samples * plan.spacing, _STRIDE):
            outcome: Any = None
            try:
                traces.append(propagator.advance([population], done, done + _STRIDE)[population.run])
            except Breakdown as breakdown:
                outcome = breakdown
            news = self._ranks.allgather((outcome, stop_request()))
            if outcome:
                raise min((one for one, _ in news if one.message), key=lambda one: one.is_runaway)
            if signal := next((signal for _, signal in news if signal), None):
                raise Interrupted(signal)
            if done >= plan.settling and (done + _STRIDE - plan.settling) % plan.spacing == 0:
                samples += self._gathered(population, plan.guided)
        return np.concatenate(traces)[plan.settling :].T, samples

    def _gathered(self, population: Population, guided: bool) -> list[Sample]:
        energies = _local_energies(population) if guided else np.zeros(population.count)
        shards = self._ranks.gather((population.coordinates.copy(), population.weights.astype(float), energies))
        if not shards:
            return []
        coordinates, weights, energies = map(np.concatenate, zip(*shards, strict=True))
        return [Sample(coordinates, weights, energies - np.average(energies, weights=weights))]

    def _digest(self, state: Preparation, plan: Round, traces: np.ndarray, samples: list[Sample]) -> Preparation:
        order, last, standing = self._system.order, samples[-1], state.standing
        sample = Sample(*map(np.concatenate, zip(*samples, strict=True)))
        pilot = self._measure(traces, sample, plan, plan.time_steps * standing.time_step)
        walkers = combed(last.coordinates, last.weights, self._settings.seed, len(last.weights))(
            0, 0, len(last.weights)
        )
        state = replace(_with(state, latest=pilot), walkers=walkers[:, np.argsort(order)].astype(np.float32))
        if standing.guided and not plan.guided:
            blank = blank_guide(self._system, self._potential, sample.coordinates[:, np.argsort(order)])
            if not blank.terms:
                return self._give_up(state, "it has no terms that suit this potential")
            guide = guide_fit.match_density(blank, sample, order, self._masses)
            return replace(_with(state, unguided=pilot), guide=guide)
        if not state.guide:
            return _with(state, finished=True)
        if plan.share:
            return replace(state, guide=guide_fit.lower_energy(state.guide, sample, order, self._masses, plan.share))
        fault = _fault(pilot, standing.unguided, self._system)
        return self._give_up(state, fault) if fault else _with(state, finished=True)

    def _measure(self, traces: np.ndarray, sample: Sample, plan: Round, time_step: float) -> Pilot:
        slow = time_scales.correlation_time(self._system)
        series = traces[None, LOCAL_ENERGY if plan.guided else REFERENCE]
        blocking = reblocking.choose_blocks(traces[None, LOCAL_ENERGY])
        variance = reblocking.variance_of_mean(series, blocking)
        return Pilot(
            energy=float(series.mean()),
            error=variance.error,
            noise=variance.value * self._settings.walkers * series.size * time_step,
            correlation_time=max(slow, blocking.inefficiency * time_step),
            spread=float(np.sqrt(np.average(sample.energies**2, weights=sample.weights))),
            rejected_share=float(traces[REJECTED].mean()),
        )

    def _give_up(self, state: Preparation, cause: str) -> Preparation:
        note = f"The guide was not used, because {cause}."
        if self._settings.constraint:
            raise InputError(f"{note} dmc.constraint needs a guide: remove it, or give a [dmc.trial] function.")
        return replace(_with(state, guided=False, note=f"{note} The job runs unguided."), guide=None)


def _fault(pilot: Pilot, unguided: Pilot | None, system: System) -> str | None:
    """What is wrong with a guide, judged by DMC with it."""
    modes = system.modes()
    potential_spread = max(np.sqrt((modes**2).sum() / 2), pilot.energy * np.sqrt(2 / max(1, len(modes))))
    if not pilot.rejected_share < _MOST_REJECTED:
        return f"{pilot.rejected_share:.0%} of its moves were rejected"
    if not pilot.spread < _WIDEST_SPREAD * potential_spread:
        return f"its local energy varies by {pilot.spread * CM1_PER_HARTREE:,.0f} cm-1, much as the potential does"
    if unguided:
        excess = pilot.energy - unguided.energy
        if excess > _HIGHEST_SIGMAS * np.hypot(pilot.error, unguided.error) + _HIGHEST_SHARE * unguided.energy:
            return f"it kept the energy {excess * CM1_PER_HARTREE:,.0f} cm-1 above that of unguided walkers"
    return None


def _summary(state: Preparation) -> str:
    pilot = state.pilot
    guide = f"; the local energy varies by {pilot.spread * CM1_PER_HARTREE:.3g} cm-1" * state.standing.guided
    return f"A pilot run gave about {pilot.energy * CM1_PER_HARTREE:.0f} cm-1{guide}"


def _with(state: Preparation, **changes: Any) -> Preparation:
    return replace(state, standing=structs.replace(state.standing, **changes))


def _local_energies(population: Population) -> np.ndarray:
    return population.matrix[6 * population.atoms + ENERGY, : population.count].astype(float)


def _lender(path: Path, system: System) -> Preparation:
    header = read_header(path)
    state, theirs = header.preparation, header.system.molecule
    own_bonds, their_bonds = (bonds(one.molecule.elements, one.minimum) for one in (system, header.system))
    if not state or not state.guide or not state.standing.finished:
        raise InputError(f'dmc.guide_from names {path}, which holds no guide. It must be a job with guide = "auto".')
    if theirs.elements != system.molecule.elements or not np.array_equal(own_bonds, their_bonds):
        raise InputError(
            f"The guide in {path} is for {' '.join(theirs.symbols)}. dmc.guide_from needs the same elements, in the "
            "same order and with the same bonds."
        )
    if not same_framework(system, header.system.minimum):
        raise InputError(f"The guide in {path} is for another isomer, or for its atoms in another order.")
    return state
