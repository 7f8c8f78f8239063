"""The stepping loop. Groups of ranks advance their runs alone, and all meet ten times a second."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hpcnn.dmc.archive import Archive
from hpcnn.dmc.breakdown import Breakdown
from hpcnn.dmc.estimate import estimate_energy
from hpcnn.dmc.population import Population
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.request import Request
from hpcnn.dmc.result import DmcResult
from hpcnn.errors import InputError, Interrupted, JobError
from hpcnn.molecule import save_geometries
from hpcnn.runtime.devices import Assignment
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks
from hpcnn.runtime.signals import stop_request
from hpcnn.storage.files import amend
from hpcnn.units import CM1_PER_HARTREE

# Open MPI kills its ranks a quarter of a second after SIGTERM.
_MEETING_SECONDS = 0.1


class Report(NamedTuple):
    """What a rank brings to a meeting. A group's first rank speaks for its runs."""

    traces: dict[int, np.ndarray]
    walker_steps: int
    breakdown: Breakdown | None
    signal: str | None


class Orders(NamedTuple):
    stride: int
    checkpoint: bool
    signal: str | None
    failure: str | None


class Simulation:
    def __init__(
        self,
        request: Request,
        propagator: Propagator,
        runs: range,
        devices: Assignment,
        ranks: Ranks,
        progress: Progress,
    ) -> None:
        self._devices = devices
        self._request, self._propagator, self._ranks, self._progress = request, propagator, ranks, progress
        self._settings, self._system = request.input.dmc, propagator.system
        self._archive = Archive(request, self._system, ranks)
        self._populations: list[Population]
        if request.earlier:
            self._populations = self._archive.restore(propagator, runs)
            before = request.earlier.result
            self._step, self._snapshots = before.steps_done, before.snapshots
            if self._settings.snapshots:  # a longer equilibration sets the first ones aside
                every, last = self._settings.snapshots.every, self._archive.last_snapshot
                kept = len(range(last, self._settings.equilibration - 1, -every)) - (self._window_end() > self._step)
                self._snapshots = min(self._snapshots, max(0, kept))
            self._walker_steps, self._seconds = before.walker_steps, before.propagation_seconds
        else:
            self._populations = [propagator.start(run) for run in runs]
            self._step, self._snapshots, self._walker_steps, self._seconds = 0, 0, 0, 0.0
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()
        self._production_sum = self._archive.traces[0, :, self._settings.equilibration : self._step].sum()

    def run(self) -> DmcResult:
        self._ranks.on_each(lambda: self._propagator.load(self._populations, self._step))
        # An earlier file stays as it is until there is new work to save.
        if not self._request.earlier and not self._request.discards_work:
            self._checkpoint()
        with self._progress.counting(self._step, self._settings.steps):
            self._propagate()
        traces, outside_error = self._archive.traces, self._propagator.potential.outside_error_hartree
        energy = self._ranks.on_root(lambda: estimate_energy(traces, self._system, self._settings, outside_error))
        result = self._ranks.broadcast(self._result(**energy))
        try:
            self._archive.save(result, self._populations)
        except JobError:
            # Taking in the side files needs room for them twice. A plain checkpoint may still fit.
            with suppress(JobError):
                self._checkpoint()
            raise
        if self._ranks.is_root:
            with suppress(OSError):
                self._failure_path().unlink()
        if result.failure:
            raise InputError(result.failure)
        return result

    def _propagate(self) -> None:
        stride = 1
        while self._step < self._settings.steps:
            if self._step == self._next_snapshot():
                self._archive.open_snapshot(self._step, self._populations)
            events = (self._step + stride, self._next_snapshot(), self._window_end(), self._settings.steps)
            until = min(step for step in events if step > self._step)
            started = time.monotonic()
            reports = self._ranks.gather(self._advance(until))
            orders = self._ranks.on_root(lambda: self._meet(reports, until, stride, started))  # noqa: B023
            if orders.failure:
                self._fail(orders.failure)
            self._step, stride = until, orders.stride
            if self._step == self._window_end():
                self._archive.close_snapshot(self._populations)
                self._snapshots += self._archive.last_snapshot >= self._settings.equilibration
            if orders.checkpoint and self._step < self._settings.steps:
                self._checkpoint()
                if orders.signal:
                    raise Interrupted(
                        f"Stopped by {orders.signal} at step {self._step:,} of {self._settings.steps:,}, and saved "
                        f"to {self._request.output}. Run the same command to resume."
                    )

    def _next_snapshot(self) -> int:
        """After equilibration, at multiples of `every`, so that changing it does not move them; or -1."""
        if not self._settings.snapshots:
            return -1
        earliest = max(self._step, self._window_end(), self._settings.equilibration)
        return earliest + -earliest % self._settings.snapshots.every

    def _window_end(self) -> int:
        snapshots, last = self._settings.snapshots, self._archive.last_snapshot
        return last + snapshots.descendant_steps if snapshots and last >= 0 else -1

    def _advance(self, until: int) -> Report:
        propagator = self._propagator
        propagator.walker_steps = 0
        try:
            traces = propagator.advance(self._populations, self._step, until)
        except Breakdown as breakdown:
            return Report({}, 0, breakdown, None)
        if propagator.group.is_root:
            return Report(traces, propagator.walker_steps, None, stop_request())
        return Report({}, 0, None, stop_request())

    def _meet(self, reports: list[Report], until: int, stride: int, started: float) -> Orders:
        """Rank 0 records the steps up to `until`, and decides what all do next."""
        if breakdowns := [report.breakdown for report in reports if report.breakdown and report.breakdown.message]:
            return Orders(stride, False, None, self._explain(min(breakdowns, key=lambda one: (one.step, one.run))))
        for report in reports:
            self._walker_steps += report.walker_steps
            for run, trace in report.traces.items():
                self._archive.traces[:, run, self._step : until] = trace.T
        self._production_sum += self._archive.traces[0, :, max(self._step, self._settings.equilibration) : until].sum()
        running = self._running_zpe(until)
        self._progress.update(until, "equilibrating" if running is None else f"ZPE {running:.1f} cm-1")
        now = time.monotonic()
        self._seconds += now - started
        stride = max(1, min(4 * stride, int((until - self._step) * _MEETING_SECONDS / (now - started))))
        signal = next((report.signal for report in reports if report.signal), None)
        due = now - self._saved_at >= self._request.input.output.checkpoint_seconds
        return Orders(stride, due or bool(signal), signal, None)

    def _explain(self, breakdown: Breakdown) -> str:
        """The message for a breakdown, after saving the geometries at fault."""
        place = f"step {breakdown.step:,}" + f" of run {breakdown.run}" * (self._settings.runs > 1)
        message = f"Stopped at {place}, with no zero-point energy. {breakdown.message}"
        path = self._failure_path()
        if len(breakdown.energies):
            geometries = breakdown.geometries[:, np.argsort(self._system.order)]
            if save_geometries(path, self._system.molecule.symbols, geometries, breakdown.energies):
                message += f" The geometries are in {path}."
        return message

    def _failure_path(self) -> Path:
        return self._request.output.with_name(self._request.output.name + ".failure.xyz")

    def _fail(self, message: str) -> NoReturn:
        if self._saved_step == 0:
            self._step = self._snapshots = 0
            self._archive = Archive(self._request, self._system, self._ranks)
            self._archive.save(self._result(failure=message), [])
        elif self._saved_step:
            self._ranks.on_root(lambda: amend(self._request.output, "results", {"failure": message}))
        raise InputError(message)

    def _checkpoint(self) -> None:
        self._archive.save(self._result(), self._populations if self._step else [])
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _running_zpe(self, step: int) -> float | None:
        samples = (step - self._settings.equilibration) * self._settings.runs
        return float(self._production_sum / samples * CM1_PER_HARTREE) if samples > 0 else None

    def _result(self, **outcome: Any) -> DmcResult:
        copied = ("walkers", "runs", "steps", "equilibration", "time_step", "weighting", "seed")
        notes = (*outcome.pop("notes", ()), *filter(None, [self._devices.note]))
        return DmcResult(
            notes=notes,
            **{name: getattr(self._settings, name) for name in copied},
            **(outcome or {"running_zpe_cm1": self._running_zpe(self._step)}),
            atoms=self._system.molecule.symbols,
            potential=self._system.potential,
            steps_done=self._step,
            snapshots=self._snapshots,
            walker_steps=self._walker_steps,
            propagation_seconds=self._seconds,
            device=self._devices.kind,
            ranks=self._ranks.size,
        )
