"""Training geometries from mass-scaled DMC, as in DiRisio et al. (2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcnn.dmc.breakdown import Breakdown
from hpcnn.dmc.cpu_propagator import CpuPropagator
from hpcnn.dmc.settings import DmcSettings, MassRamp
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.potentials.base import Potential
from hpcnn.runtime.ranks import Ranks
from hpcnn.surface.samples import Samples, joined, no_samples
from hpcnn.surface.settings import SurfaceSettings

# In atomic units of time. Between samples a proton moves about as far as its bond vibrates.
_RUN_TIME, _SAMPLE_TIME, _LONGEST_STEP = 12800.0, 48.0, 8.0
_FALLING_TIME = 300.0  # walkers slide into a hole within this
_FREE_STEPS = 1.5  # more than test points get, so that they lie among the training points
_POINTS_A_RUN, _MOST_RUNS = 150_000, 8
_FEWEST_WALKERS, _SEARCH_WALKERS = 50, 300


class Schedule(NamedTuple):
    """In the second half of the steps, the masses fall to `lightest` times their value."""

    walkers: int
    steps: int
    time_step: float
    every: int  # steps between samples
    lightest: float
    validation: range = range(0)  # further steps, whose walkers are set aside as the ground state
    # Branching leaves the walkers narrower than the wave function. Half a step of free diffusion undoes that.
    free_steps: float = 0.0
    may_break_down: bool = False  # on a half-trained network, that only ends the run early


class Plan(NamedTuple):
    runs: list[Schedule]  # the last gives the test set
    search: Schedule


class Harvest(NamedTuple):
    samples: Samples
    validation: Samples
    flaws: Samples  # where the surface had a hole or gave NaN


def plan(settings: SurfaceSettings, modes: np.ndarray) -> Plan:
    """`modes` are the harmonic frequencies in hartree."""
    samples = round(_RUN_TIME / _SAMPLE_TIME)

    def schedule(walkers: int, lightest: float) -> Schedule:
        # A step's weights spread more for larger molecules and lighter atoms. Branching must be able to follow.
        time_step = min(_LONGEST_STEP, float(np.sqrt(1.25 * min(lightest, 0.1) / (np.sum(modes**2) + 1e-12))))
        every = round(_SAMPLE_TIME / time_step)
        return Schedule(walkers, every * samples, time_step, every, lightest)

    search = schedule(_SEARCH_WALKERS, settings.lightest / 2)._replace(may_break_down=True)
    if settings.preset == "paper":
        walkers = max(_FEWEST_WALKERS, settings.points // 80)
        training = Schedule(walkers, 8000, 1.0, 100, settings.lightest, range(3150, 4000, 200))
        test = training._replace(walkers=max(_FEWEST_WALKERS, walkers // 20), validation=range(0))
        return Plan([training, test], search)
    # Several small runs wander to more places than one large one, and a hole ends only one of them.
    runs = min(max(settings.points // _POINTS_A_RUN, 1), _MOST_RUNS)
    walkers = max(_FEWEST_WALKERS, settings.points // (runs * samples))
    training = schedule(walkers, settings.lightest)._replace(free_steps=_FREE_STEPS)
    validation = range(samples // 6 * training.every + 1, training.steps // 2, training.every)
    return Plan(
        [training] * runs + [training._replace(walkers=min(walkers, 300), validation=validation, free_steps=0.5)],
        search,
    )


def labelled(potential: Potential, geometries: np.ndarray) -> Samples:
    geometries = geometries.astype(np.float32)
    return Samples(geometries, potential.energies(geometries))


def sample(
    system: System,
    potential: Potential,
    schedule: Schedule,
    seed: int,
    run: int,
    ranks: Ranks,
    pause: Callable[[int], None] = lambda step: None,
) -> Harvest:
    """One run, on all ranks. `pause` is called between samples.

    A flaw ends the run early, and the samples from just before it are dropped.
    """
    ramp = MassRamp(start=schedule.steps // 2, stop=schedule.steps, final_factor=schedule.lightest)
    settings = DmcSettings(walkers=schedule.walkers, time_step=schedule.time_step, seed=seed, mass_ramp=ramp)
    propagator = CpuPropagator(system, potential, settings, ranks)
    population = propagator.start(run)
    taken: dict[int, Samples] = {}
    flaws = nothing = no_samples(len(system.order))
    # The first step covers the bottom of the well, which later walkers rarely visit.
    for step in sorted({1, *range(schedule.every, schedule.steps + 1, schedule.every), *schedule.validation}):
        breakdown = None
        try:
            propagator.advance([population], max(taken, default=0), step)
        except Breakdown as error:
            breakdown = error
        if breakdowns := [one for one in ranks.allgather(breakdown) if one and one.message]:
            first = min(breakdowns, key=lambda one: not len(one.energies))
            if not len(first.energies) and schedule.may_break_down:
                break
            if not len(first.energies):
                raise InputError(f"Sampling stopped. {first.message}")
            flaws += Samples(first.geometries[:1].astype(np.float32), first.energies[:1].astype(np.float64))
            safe = first.step - _FALLING_TIME / schedule.time_step
            taken = {when: samples for when, samples in taken.items() if when < safe}
            break
        widths = np.sqrt(schedule.free_steps * schedule.time_step / system.masses(settings, step)[system.order])
        moves = np.random.default_rng([seed, run, step]).standard_normal((population.total, len(widths), 3))
        own = population.coordinates + moves[population.first :][: population.count] * widths[:, None]
        points = joined(ranks.allgather(ranks.on_each(lambda: labelled(potential, own))))  # noqa: B023
        sound = np.isfinite(points.energies) & (points.energies >= system.floor_hartree)
        taken[step], flaws = points[sound], flaws + points[~sound][:1]
        pause(step)
    return Harvest(
        joined([nothing, *(samples for when, samples in taken.items() if when not in schedule.validation)]),
        joined([nothing, *(samples for when, samples in taken.items() if when in schedule.validation)]),
        flaws,
    )
