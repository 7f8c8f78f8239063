"""A job with a target error: chooses its walkers and time steps, and goes on in rounds until the target is met."""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from hpcnn.analysis import reblocking
from hpcnn.dmc import estimate, time_scales
from hpcnn.dmc.extrapolation import BiasModel, allocate
from hpcnn.dmc.output import LOCAL_ENERGY, REFERENCE
from hpcnn.dmc.plan import Preparation, Stage, counted_steps
from hpcnn.dmc.settings import MOST_STEPS, DmcSettings, Snapshots
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.units import CM1_PER_HARTREE

_LADDER = 2.0 ** np.arange(1, -7, -1)  # the time steps on offer, in the job's unit
# A round aims below the target, so that the job seldom stops only because an error bar came out small.
_AIM, _FIRST_ROUND, _LEAST_EXTENSION, _MOST_GROWTH = 0.95, 0.3, 0.05, 2.0
_SMALLEST_SHARE = 0.03  # of the steps; a time step with fewer is not worth settling at
# In correlation times: for a time step's own error bar, and for the one that matters most.
_SHORTEST, _USUAL = 40, 250
_EQUILIBRATIONS, _USUAL_STEPS = 10, 5000  # the whole job is at least this long, if it has the work for that
_FEWEST_STEPS = 1000  # at one time step; fewer would miss the local energy's rare, large values
_SETTLING = 30  # units of time step, after each change
_FEWEST_WALKERS, _ENOUGH_WALKERS, _MOST_WALKERS = 256, 1024, 2**20
_SNAPSHOTS, _FEWEST_SNAPSHOTS, _SNAPSHOT_BYTES = 20, 12, 2e8
_LONGEST_DESCENT = 12000.0


class Rung(NamedTuple):
    """All that was measured at one time step."""

    time_step: float
    steps: int
    mean: estimate.Mean


class Target:
    """Energies are in hartree."""

    def __init__(self, system: System, settings: DmcSettings, preparation: Preparation) -> None:
        assert settings.target_error_cm1
        self._system, self._pilot, self._guided = system, preparation.pilot, preparation.standing.guided
        self._unit, self._error = preparation.standing.time_step, settings.target_error_cm1 / CM1_PER_HARTREE
        self._time_steps, self._runs = _LADDER * self._unit, settings.runs
        self.model = bias_model(system, settings, preparation)

    def first_plan(self, settings: DmcSettings) -> tuple[DmcSettings, list[Stage]]:
        pilot, time_steps = self._pilot, self._time_steps
        work = self._allocate(self.model, pilot.noise / time_steps, np.zeros(len(_LADDER))) / self._runs
        settling = max(4 * pilot.correlation_time, 2 * time_scales.slowest_time(self._system), _SETTLING * self._unit)
        longest = time_steps[work > 0][0]
        # As many walkers as leave the run long enough, and no fewer than keep the population bias small.
        independent = work.max() * time_steps[work.argmax()] / pilot.correlation_time
        walkers = min(
            max(independent / _USUAL, min(independent / _SHORTEST / 2, _ENOUGH_WALKERS)),
            work.sum() / max(_USUAL_STEPS, _EQUILIBRATIONS * settling / longest),
        )
        bearable = min(2 * self._error, estimate.LARGEST_POPULATION_BIAS * abs(pilot.energy) / 4)
        walkers = min(max(walkers, pilot.noise / 2 / bearable, _FEWEST_WALKERS), _MOST_WALKERS)
        settings = structs.replace(settings, walkers=int(walkers) // 64 * 64, time_step=self._unit)
        stages = self._appended([], _FIRST_ROUND * work / settings.walkers, pilot.correlation_time, settling)
        steps = max(stages[-1].stop, math.ceil(work.sum() / settings.walkers))
        self._check_length(steps)
        return _covering(settings, stages), stages

    def next_plan(
        self, settings: DmcSettings, stages: list[Stage], traces: np.ndarray
    ) -> tuple[DmcSettings, list[Stage]]:
        """With more stages, unless the target is met."""
        stages = self._without_drift(stages, traces)
        rungs = self._rungs(stages, traces)
        model, weights, errors = self._combine(rungs)
        correlation = np.average([one.mean.inefficiency * one.time_step for one in rungs], weights=_durations(rungs))
        shortest = _SHORTEST * correlation / self._runs
        done = np.array([sum(one.steps for one in rungs if one.time_step == step) for step in self._time_steps])
        more = np.where(done > 0, np.maximum(0, shortest / self._time_steps - done), 0)
        if math.hypot(*errors) > self._error:
            rates = {one.time_step: one.mean.error**2 * one.steps * one.time_step for one in rungs}
            usual = np.average(list(rates.values()), weights=_durations(rungs))
            noise = np.array([rates.get(step, usual) / step for step in self._time_steps])
            bias = abs(weights @ [one.mean.population_bias for one in rungs])
            more = np.maximum(more, self._allocate(model, noise, done, estimate.BIAS_ACCURACY * bias) - done)
            more = np.where(more >= 1, more, 0)
            more[more.argmax() if more.any() else done.argmax()] += max(0, _LEAST_EXTENSION * done.sum() - more.sum())
            # Error bars are rough at first, so the job looks again before it grows by much.
            more *= min(1.0, _MOST_GROWTH * done.sum() / more.sum())
        longest = int((done > 0).argmax())
        if model is not self.model and sum(one.time_step == rungs[0].time_step for one in stages) == 1:
            # The longest step ran first, so a slow relaxation would look like its bias. A second visit tells.
            more[longest] = max(more[longest], done[longest])
        stages = self._appended(stages, more, correlation, _SETTLING * self._unit)
        self._check_length(stages[-1].stop)
        return _covering(settings, stages), stages

    def estimate(self, stages: list[Stage], traces: np.ndarray) -> dict[str, Any]:
        """The fields of DmcResult that give the energy and its budget of errors."""
        rungs = self._rungs(stages, traces)
        _, weights, errors = self._combine(rungs)
        energies = np.array([one.mean.value for one in rungs])
        hartree = {
            "zpe": weights @ energies,
            "zpe_error": math.hypot(*errors),
            "time_step_bias": energies[-1] - weights @ energies,
            "population_bias": weights @ [one.mean.population_bias for one in rungs],
            "harmonic_zpe": self._system.modes().sum() / 2,
            **dict(zip(("statistical_error", "time_step_error", "population_error"), errors, strict=True)),
        }
        notes = estimate.population_notes(hartree["population_bias"], hartree["zpe"])
        return {f"{name}_cm1": float(value * CM1_PER_HARTREE) for name, value in hartree.items()} | {
            "time_steps": tuple(one.time_step for one in rungs),
            "energies_cm1": tuple((energies * CM1_PER_HARTREE).tolist()),
            "energy_errors_cm1": tuple(one.mean.error * CM1_PER_HARTREE for one in rungs),
            "converged": not notes,
            "notes": notes,
        }

    def snapshots(self, settings: DmcSettings, stages: list[Stage]) -> Snapshots:
        """For the latest round. They thin out as the job grows, so a lower target does not fill the disk."""
        size = settings.walkers * settings.runs * (12 * len(self._system.order) + 8)
        count = int(np.clip(_SNAPSHOT_BYTES / size, _FEWEST_SNAPSHOTS, _SNAPSHOTS))
        steps = stages[-1].stop - _first_counted(stages)
        descent = max(min(4 * time_scales.slowest_time(self._system), _LONGEST_DESCENT), 50 * self._unit)
        shortest = min(stage.time_step for stage in stages)
        followed = min(steps // _FEWEST_SNAPSHOTS, math.ceil(descent / shortest))
        return Snapshots(every=max(followed, steps // count), descendant_steps=followed)

    def _rungs(self, stages: list[Stage], traces: np.ndarray) -> list[Rung]:
        rungs = []
        for time_step, counted in counted_steps(stages).items():
            local = traces[LOCAL_ENERGY][:, counted]
            series = local if self._guided else traces[REFERENCE][:, counted]
            least = time_scales.least_inefficiency(self._system, time_step)
            rungs.append(Rung(time_step, len(counted), estimate.mean_energy(series, local, time_step, least)))
        return rungs

    def _combine(self, rungs: list[Rung]) -> tuple[BiasModel, np.ndarray, tuple[float, float, float]]:
        """The model, the rungs' weights, and the errors from statistics, the time step and the population."""
        times = np.array([one.time_step for one in rungs]) / self._unit
        variances = np.array([one.mean.error**2 for one in rungs]) + estimate.ROUNDING**2
        model = self.model.widened(times, np.array([one.mean.value for one in rungs]), variances)
        weights, statistical, time_step = model.measuring(self._error).combine(times, variances)
        population = abs(weights @ [one.mean.population_error for one in rungs])
        return model, weights, (statistical, time_step, float(population))

    def _allocate(self, model: BiasModel, noise: np.ndarray, done: np.ndarray, other_error: float = 0.0) -> np.ndarray:
        if other_error > 0.8 * self._error:
            raise InputError(
                f"The population bias is known to only {other_error * CM1_PER_HARTREE:.2g} cm-1 with the walkers that "
                "this job has, which rules out its dmc.target_error_cm1. Raise that, or start a new job."
            )
        goal = math.sqrt((_AIM * self._error) ** 2 - other_error**2)
        noise, offered = noise + estimate.ROUNDING**2, np.ones(len(noise), bool)
        while True:
            steps = np.zeros(len(noise))
            steps[offered] = allocate(
                model.measuring(self._error), _LADDER[offered], noise[offered], done[offered], goal
            )
            # The longest step is cheap, and shows the bias best.
            slight = offered & (done == 0) & (steps < _SMALLEST_SHARE * steps.sum()) & (_LADDER[0] > _LADDER)
            if not slight.any():
                return steps
            # Neighbours can stand in for each other, so only one of those that matter goes at a time.
            offered &= ~slight | (steps > max(_SMALLEST_SHARE / 10 * steps.sum(), steps[slight].min()))

    def _appended(self, stages: list[Stage], more: np.ndarray, correlation: float, settling: float) -> list[Stage]:
        """A time step that is new gets enough steps for its own error bar. `settling` precedes the first."""
        stages, known = list(stages), counted_steps(stages)
        for time_step, steps in zip(self._time_steps[more > 0].tolist(), more[more > 0], strict=True):
            if time_step not in known:
                steps = max(steps, _SHORTEST * correlation / self._runs / time_step, _FEWEST_STEPS)
            continues = stages and stages[-1].time_step == time_step
            settled = (stages[-1].stop if stages else 0) + (0 if continues else math.ceil(settling / time_step))
            stages.append(Stage(settled, settled + math.ceil(steps), time_step))
            settling = _SETTLING * self._unit
        return stages

    def _without_drift(self, stages: list[Stage], traces: np.ndarray) -> list[Stage]:
        """If the energy was still on the move at any time step, all that came before counts as equilibration."""
        cut = 0
        for time_step, counted in counted_steps(stages).items():
            local, least = traces[LOCAL_ENERGY][:, counted], time_scales.correlation_time(self._system) / time_step
            if not estimate.is_exact(local) and (drift := reblocking.drifting_samples(local, max(1.0, least))):
                cut = max(cut, int(counted[min(2 * drift, len(counted) // 2)]))
        # A stage's last few steps are of no use alone, unless they are the job's.
        return [
            one._replace(settled=one.stop if one.stop < cut + _FEWEST_STEPS and one != stages[-1] else cut)
            if one.settled < cut
            else one
            for one in stages
        ]

    def _check_length(self, steps: int) -> None:
        if steps * self._runs > MOST_STEPS:
            raise InputError(
                f"dmc.target_error_cm1 = {self._error * CM1_PER_HARTREE:g} would take {steps * self._runs:.1e} steps, "
                f"above the limit of {MOST_STEPS:.0e}. Raise it."
            )


def bias_model(system: System, settings: DmcSettings, preparation: Preparation) -> BiasModel:
    """docs/guiding.md has the measurements behind these sizes."""
    unit, pilot = preparation.standing.time_step, preparation.pilot
    if preparation.standing.guided:
        sizes = pilot.spread**2 * unit * np.array([0.5, 0.06, 0.04])
        # A very good guide's bias comes from rare, large local energies, which its variance understates.
        sizes[2] = np.hypot(sizes[2], 5e-4 * pilot.spread)
        return BiasModel(np.array([1, 1.5, 2]), sizes + estimate.ROUNDING)
    bias = abs(estimate.unguided_time_step_bias(system.modes(), pilot.energy, unit, settings)) + estimate.ROUNDING
    if settings.node:
        return BiasModel(np.array([2, 1, 4]), bias * np.array([1.5, 0.05, 0.01]))
    return BiasModel(np.array([2, 4]), bias * np.array([1.5, 0.01]))


def _durations(rungs: list[Rung]) -> list[float]:
    return [one.steps * one.time_step for one in rungs]


def _first_counted(stages: list[Stage]) -> int:
    return next(one.settled for one in stages if one.settled < one.stop)


def _covering(settings: DmcSettings, stages: list[Stage]) -> DmcSettings:
    return structs.replace(settings, steps=stages[-1].stop, equilibration=_first_counted(stages))
