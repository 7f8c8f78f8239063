"""The stepping loop. Groups of ranks advance their runs alone, and all meet ten times a second."""

import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hpcnn.dmc.archive import Archive
from hpcnn.dmc.breakdown import Breakdown, explain, failure_path
from hpcnn.dmc.course import Course
from hpcnn.dmc.output import REFERENCE
from hpcnn.dmc.population import Population
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.request import Request
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.settings import Snapshots
from hpcnn.errors import InputError, Interrupted, JobError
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
        course: Course,
        propagator: Propagator,
        runs: range,
        devices: Assignment,
        ranks: Ranks,
        progress: Progress,
    ) -> None:
        self._request, self._course, self._devices = request, course, devices
        self._propagator, self._ranks, self._progress = propagator, ranks, progress
        self._system, settings = propagator.system, course.settings
        self._archive = Archive(request, self._system, course, ranks)
        self._populations: list[Population]
        if request.earlier and request.earlier.result.steps_done:
            self._populations = self._archive.restore(propagator, runs)
            before = request.earlier.result
            self._step, self._snapshots = before.steps_done, before.snapshots
            if settings.equilibration != before.equilibration:
                self._snapshots = self._archive.count_snapshots()
            self._walker_steps, self._seconds = before.walker_steps, before.propagation_seconds
        else:
            self._populations = ranks.on_each(lambda: [course.start(propagator, run) for run in runs])
            self._step, self._snapshots, self._walker_steps, self._seconds = 0, 0, 0, 0.0
        self._descent = request.earlier.result.descendant_time if request.earlier else None
        self._first_step = self._step
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()
        self._counted_from = settings.equilibration
        self._production_sum = self._archive.traces[REFERENCE, :, self._counted_from : self._step].sum()

    def run(self) -> DmcResult:
        # An earlier file stays as it is until there is new work to save.
        if not self._step and not self._request.discards_work:
            self._checkpoint()
        course, archive = self._course, self._archive
        self._propagate()
        while course.target and self._replan():
            self._propagate()
        outside_error = self._propagator.potential.outside_error_hartree
        energy = self._ranks.on_root(lambda: course.estimate(archive.traces, outside_error))
        result = self._ranks.broadcast(self._result(**energy))
        try:
            archive.save(result, self._populations)
        except JobError:
            # Taking in the side files needs room for them twice. A plain checkpoint may still fit.
            with suppress(JobError):
                self._checkpoint()
            raise
        if self._ranks.is_root:
            with suppress(OSError):
                failure_path(self._request.output).unlink()
        if result.failure:
            raise InputError(result.failure)
        return result

    def _replan(self) -> bool:
        """Whether the target needs more steps."""
        course, archive, equilibration = self._course, self._archive, self._course.settings.equilibration
        try:
            course.settings, course.stages = self._ranks.on_root(lambda: course.next_plan(archive.traces))
        except InputError as error:
            if self._step > self._first_step:
                self._checkpoint()
            self._fail(str(error))
        archive.replan()
        if course.settings.equilibration != equilibration:
            self._snapshots = archive.count_snapshots()
        return self._step < course.settings.steps

    def _propagate(self) -> None:
        with self._progress.counting(self._step, self._course.settings.steps):
            for stage in (one for one in self._course.stages if one.stop > self._step):
                self._propagator.time_step = stage.time_step
                self._ranks.on_each(lambda: self._propagator.load(self._populations, self._step))
                self._propagate_to(stage.stop)

    def _propagate_to(self, stop: int) -> None:
        stride, archive, settings, snapshots = 1, self._archive, self._course.settings, self._course.snapshots()
        while self._step < stop:
            if snapshots and self._step == self._next_snapshot(snapshots):
                self._descent = min(self._descent or np.inf, self._time_ahead(snapshots.descendant_steps))
                archive.open_snapshot(self._step, self._step + snapshots.descendant_steps, self._populations)
            events = (self._step + stride, self._next_snapshot(snapshots), archive.snapshot_end, stop)
            until = min(step for step in events if step > self._step)
            started = time.monotonic()
            reports = self._ranks.gather(self._advance(until))
            orders = self._ranks.on_root(lambda: self._meet(reports, until, stride, started))  # noqa: B023
            if orders.failure:
                self._fail(orders.failure)
            self._step, stride = until, orders.stride
            if self._step == archive.snapshot_end:
                archive.close_snapshot(self._populations)
                self._snapshots += archive.last_snapshot >= settings.equilibration
            if orders.checkpoint and (self._step < settings.steps or self._course.target):
                self._checkpoint()
                if orders.signal:
                    raise Interrupted(
                        f"Stopped by {orders.signal} at step {self._step:,} of {settings.steps:,}, and saved "
                        f"to {self._request.output}. Run the same command to resume."
                    )

    def _time_ahead(self, steps: int) -> float:
        """The imaginary time that the next steps take, at the least."""
        return steps * min(stage.time_step for stage in self._course.stages if stage.stop > self._step)

    def _next_snapshot(self, snapshots: Snapshots | None) -> int:
        """After equilibration, at multiples of `every`, so that changing it does not move them; or -1."""
        if not snapshots:
            return -1
        earliest = max(self._step, self._archive.snapshot_end, self._course.settings.equilibration)
        return earliest + -earliest % snapshots.every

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
            first = min(breakdowns, key=lambda one: (one.step, one.run))
            place = f"at step {first.step:,}" + f" of run {first.run}" * (self._course.settings.runs > 1)
            hint = " A negative lambda can also unbind the molecule." * bool(self._course.settings.adiabatic)
            return Orders(stride, False, None, explain(first, place, self._system, self._request.output) + hint)
        for report in reports:
            self._walker_steps += report.walker_steps
            for run, trace in report.traces.items():
                self._archive.traces[:, run, self._step : until] = trace.T
        self._production_sum += self._archive.traces[REFERENCE, :, max(self._step, self._counted_from) : until].sum()
        running = self._running_zpe(until)
        self._progress.update(until, "equilibrating" if running is None else f"ZPE {running:.1f} cm-1")
        now = time.monotonic()
        self._seconds += now - started
        stride = max(1, min(4 * stride, int((until - self._step) * _MEETING_SECONDS / (now - started))))
        signal = next((report.signal for report in reports if report.signal), None)
        due = now - self._saved_at >= self._request.input.output.checkpoint_seconds
        return Orders(stride, due or bool(signal), signal, None)

    def _fail(self, message: str) -> NoReturn:
        if self._saved_step == 0:
            self._step = self._snapshots = 0
            self._archive = Archive(self._request, self._system, self._course, self._ranks)
            self._archive.save(self._result(failure=message), [])
        elif self._saved_step:
            self._ranks.on_root(lambda: amend(self._request.output, "results", {"failure": message}))
        raise InputError(message)

    def _checkpoint(self) -> None:
        self._archive.save(self._result(), self._populations if self._step else [])
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _running_zpe(self, step: int) -> float | None:
        samples = (step - self._counted_from) * self._course.settings.runs
        return float(self._production_sum / samples * CM1_PER_HARTREE) if samples > 0 else None

    def _result(self, **outcome: Any) -> DmcResult:
        return self._course.result(
            self._devices,
            self._ranks.size,
            **(outcome or {"running_zpe_cm1": self._running_zpe(self._step)}),
            steps_done=self._step,
            snapshots=self._snapshots,
            descendant_time=self._descent,
            walker_steps=self._walker_steps,
            propagation_seconds=self._seconds,
        )
