"""The course of a job, whether its input gives its size or a target: its first walkers, its stages and its result."""

from typing import Any

import numpy as np

from hpcnn.dmc.estimate import checked, estimate_energy
from hpcnn.dmc.modes import Modes, prepared_walkers, starting_walkers
from hpcnn.dmc.plan import Preparation, Stage
from hpcnn.dmc.population import Population
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.request import Request
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.settings import DmcSettings, Snapshots
from hpcnn.dmc.start import FirstWalkers
from hpcnn.dmc.system import System
from hpcnn.dmc.target import Target
from hpcnn.runtime.devices import Assignment
from hpcnn.units import CM1_PER_HARTREE


class Course:
    """With a target, `settings` and `stages` grow from round to round."""

    def __init__(self, request: Request, system: System, modes: Modes, preparation: Preparation | None) -> None:
        self._system, self._modes, self._folder, self.preparation = system, modes, request.folder, preparation
        self.settings = settings = request.input.dmc
        self.stages = [Stage(settings.equilibration, settings.steps, settings.time_step)]
        self.guide = (modes.trial or preparation.guide) if preparation else None
        self.fingerprint = modes.fingerprint
        self.target: Target | None = None
        self._first: FirstWalkers | None = None
        if settings.target_error_cm1 and preparation and preparation.standing.finished:
            self.target = Target(system, settings, preparation)
            self.stages = list(request.earlier.stages) if request.earlier and request.earlier.result.steps_done else []

    def first_plan(self) -> tuple[DmcSettings, list[Stage]]:
        return (
            self.target.first_plan(self.settings) if self.target and not self.stages else (self.settings, self.stages)
        )

    def next_plan(self, traces: np.ndarray) -> tuple[DmcSettings, list[Stage]]:
        assert self.target
        return self.target.next_plan(self.settings, self.stages, traces)

    def snapshots(self) -> Snapshots | None:
        return self.settings.snapshots or (self.target.snapshots(self.settings, self.stages) if self.target else None)

    def start(self, propagator: Propagator, run: int) -> Population:
        settings, system = self.settings, self._system
        if self.preparation:
            population = propagator.start(run, prepared_walkers(self.preparation, system, settings))
            population.reference = self.preparation.pilot.energy
            return population
        if settings.start.lower() != "minimum" or settings.node:
            self._first = self._first or starting_walkers(settings, system, self._folder, self._modes.node)
        return propagator.start(run, self._first)

    def estimate(self, traces: np.ndarray, outside_error: float) -> dict[str, Any]:
        """The fields of DmcResult that come from the traces, which are (output.TRACES, runs, steps)."""
        if self.target:
            fields = self.target.estimate(self.stages, traces)
        else:
            fields = estimate_energy(traces, self._system, self.settings, self.preparation)
        return checked(fields, traces[:, :, self.settings.equilibration :], self._system, self.settings, outside_error)

    def result(self, devices: Assignment, ranks: int, **fields: Any) -> DmcResult:
        settings, standing = self.settings, self.preparation.standing if self.preparation else None
        copied = ("walkers", "runs", "steps", "equilibration", "time_step", "weighting", "seed", "target_error_cm1")
        notes = (*fields.pop("notes", ()), *filter(None, [standing.note if standing else "", devices.note]))
        if standing and standing.guided:
            fields["guide"] = settings.guide
            if standing.finished and standing.latest:
                fields["local_energy_spread_cm1"] = standing.latest.spread * CM1_PER_HARTREE
        return DmcResult(
            notes=notes,
            **{name: getattr(settings, name) for name in copied},
            **fields,
            constrained=settings.constraint is not None,
            fixed_node=self._modes.has_node,
            preparation_seconds=standing.seconds if standing else 0.0,
            atoms=self._system.molecule.symbols,
            potential=self._system.potential,
            device=devices.kind,
            ranks=ranks,
        )
