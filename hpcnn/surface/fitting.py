"""The stages of a fit. All ranks evaluate the source; rank 0 alone holds the data and trains."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpcnn.dmc.system import check_energy_unit, unit_remark
from hpcnn.draft import Draft
from hpcnn.errors import InputError, Interrupted, JobError
from hpcnn.molecule import save_geometries
from hpcnn.potentials.model import write_model
from hpcnn.potentials.network import network_potential
from hpcnn.runtime.devices import survey
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks
from hpcnn.runtime.signals import stop_request
from hpcnn.surface import holes
from hpcnn.surface.assessment import assess
from hpcnn.surface.output import SurfaceResult, Work, source_hole_path, write_work
from hpcnn.surface.samples import Samples
from hpcnn.surface.symmetry import choose_descriptor
from hpcnn.surface.teachers import DataTeacher, Findings, Frame, SurfaceTeacher
from hpcnn.units import CM1_PER_HARTREE

# Searches for holes come at these shares of the steps. The steps past 1 are taken only while holes remain.
_SEARCHES = (0.15, 0.35, 0.6, 1.0, 1.03, 1.06, 1.09, 1.12)
_MENDING_RATE = 0.05  # of the learning rate
_STEPS_BETWEEN_MEETINGS = 20
_FEWEST_VALIDATION_POINTS = 200


class Fitting:
    """Every method is collective unless it says otherwise. Only rank 0's `work` has any samples."""

    def __init__(
        self, work: Work, teacher: SurfaceTeacher | DataTeacher, draft: Draft, ranks: Ranks, progress: Progress
    ) -> None:
        assert work.input.surface
        self._work, self._teacher, self._draft, self._ranks, self._progress = work, teacher, draft, ranks, progress
        self._settings, self._system = work.input.surface, work.system
        self._trainer: Any = None
        self._saved_at, self._has_saved = time.monotonic(), False

    def run(self) -> SurfaceResult:
        try:
            return self._fit()
        except JobError as error:
            # Before the first checkpoint, the output may still hold an earlier job.
            if self._has_saved and not isinstance(error, Interrupted):
                self._record(complete=False, failure=str(error))
                with suppress(JobError):
                    self._save()
            raise

    def _fit(self) -> SurfaceResult:
        work, steps = self._work, self._settings.steps
        self._record(complete=False, failure=None, steps=steps)
        if isinstance(self._teacher, SurfaceTeacher):
            self._sample(self._teacher)
        work.result = self._ranks.on_root(self._start_training)
        # The paper's recipe mends nothing, but its holes are still counted.
        searches = [steps] if self._settings.preset == "paper" else [math.ceil(share * steps) for share in _SEARCHES]
        for until in [step for step in searches if step > work.stages.searched_at] or [work.result.steps_done]:
            self._train(until)
            frame = self._ranks.on_root(lambda: self._teacher.frame(self._trainer.model()))
            findings = self._search(frame)
            if until >= searches[-1] or (until >= steps and not findings.holes):
                break
            self._mend(findings)
        return self._ranks.on_root(lambda: self._finish(frame, findings))

    def _sample(self, teacher: SurfaceTeacher) -> None:
        work, runs = self._work, len(teacher.schedules)
        for run in range(work.stages.runs_done, runs):
            status = f"sampling run {run + 1} of {runs}"
            with self._progress.counting(0, teacher.schedules[run].steps):
                samples, validation, flaws = teacher.harvest(run, self._pause(status))
            self._note_source_holes(flaws)
            if teacher.schedules[run].validation and len(validation) < _FEWEST_VALIDATION_POINTS:
                raise InputError(f"Sampling ended before it had covered the ground state. {self._source_hole_note()}")
            if self._ranks.is_root:
                work.validation += validation
                work.sampled, work.test = (
                    (work.sampled + samples, work.test) if run < runs - 1 else (work.sampled, samples)
                )
            work.stages = work.stages._replace(runs_done=run + 1)

    def _pause(self, status: str) -> Callable[[int], None]:
        def pause(step: int) -> None:
            self._progress.update(step, status)
            self._meet()

        return pause

    def _start_training(self) -> SurfaceResult:
        """On rank 0, which alone pays for importing PyTorch."""
        from hpcnn.surface.training import Trainer, training_device

        work, minimum = self._work, self._system.minimum[self._system.order]
        self._note_source_holes(work.source_holes[:0])
        if not len(work.test) or len(work.sampled) < _FEWEST_VALIDATION_POINTS:
            raise InputError(f"Sampling ended before it had covered the ground state. {self._source_hole_note()}")
        # A resumed fit keeps its descriptor, which another processor might round to another choice of labelling.
        if not work.descriptor:
            work.descriptor, labellings = choose_descriptor(
                self._settings, self._system.elements(), minimum, work.sampled, self._teacher.energies
            )
            self._record(layers=(work.descriptor.size, *self._settings.hidden, 1), equivalent_labellings=labellings)
        self._trainer = Trainer(work.descriptor, work.sampled, self._settings, alone=self._ranks.size == 1)
        self._trainer.add(work.hunted, trusted=bool(self._teacher.energies))
        self._trainer.restore(work.trainer)
        self._record(device=training_device(self._settings.device), sampled_points=len(work.sampled))
        self._progress.say(f"Training on {len(work.sampled):,} points, on the {work.result.device.upper()}")
        if self._settings.device == "auto" and work.result.device == "cpu" and survey().cards:
            self._progress.say("There is a GPU, but PyTorch cannot use it. Install a CUDA build of PyTorch.")
        self._save()
        return work.result

    def _train(self, until: int) -> None:
        steps, start = self._settings.steps, self._work.stages.searched_at
        with self._progress.counting(self._work.result.steps_done, max(steps, until)):
            while (done := self._work.result.steps_done) < until:
                stop = min(until, done + _STEPS_BETWEEN_MEETINGS)
                if self._trainer:
                    for step in range(done, stop):
                        share = 1 - step / steps if step < steps else _MENDING_RATE * (until - step) / (until - start)
                        outputs = self._trainer.step(step + 1, share)
                    self._progress.update(stop, f"mean error {self._trainer.mean_error(outputs):.2f} cm-1")
                self._record(steps_done=stop)
                self._meet()

    def _search(self, frame: Frame) -> Findings:
        network, done = network_potential(frame.model, "the network"), self._work.result.steps_done
        candidates = holes.candidates(network, frame.system, self._settings, done, self._ranks)
        findings = self._teacher.examine(candidates, network, frame)
        self._note_source_holes(findings.source_holes)
        self._progress.say(f"Searched {len(candidates):,} geometries for holes: {findings.holes:,} lie in one")
        return findings

    def _mend(self, findings: Findings) -> None:
        work = self._work
        if self._trainer:
            self._trainer.add(findings.lessons, trusted=bool(self._teacher.energies))
            work.hunted += findings.lessons
        self._record(holes_mended=work.result.holes_mended + findings.mended)
        work.stages = work.stages._replace(searched_at=work.result.steps_done)

    def _finish(self, frame: Frame, findings: Findings) -> SurfaceResult:
        """On rank 0: test the network, then write the model and the result."""
        work, path = self._work, Path(self._work.result.model)
        if work.assumed_unit:  # data have force constants only through a finished network
            system = frame.system
            check_energy_unit(system.molecule, system.force_constants, system.potential, work.assumed_unit)
            self._progress.say(unit_remark(system, work.assumed_unit))
        figures = assess(self._trainer.model(), work, findings.known) | {"holes_left": findings.holes}
        provenance = figures | {
            "job": work.claim.job,
            "source": Path(self._system.potential).name,
            "citation": self._settings.citation or self._system.citation,
            "settings": msgspec.json.encode(self._settings).decode(),
        }
        work.claim.check(path)
        write_model(path, replace(frame.model, provenance=provenance))
        work.claim = replace(work.claim, discarded="")
        notes = [frame.note, self._source_hole_note() if work.result.source_holes else ""]
        if figures["holes_left"]:
            remedy = "Add data at higher energies" if work.result.from_data else "Raise surface.steps"
            notes.append(
                "The network still has holes. A DMC run stops in one that goes below the minimum, but a shallower one "
                "may lower its energy unnoticed." + f" {remedy} to mend them." * (self._settings.preset != "paper")
            )
        self._record(complete=True, notes=tuple(filter(None, notes)), **figures)
        self._save()
        return work.result

    def _meet(self) -> None:
        """Checkpoint if that is due, and stop if any rank was asked to."""
        signal = next(filter(None, self._ranks.allgather(stop_request())), None)
        interval = self._work.input.output.checkpoint_seconds
        self._ranks.on_root(lambda: self._save() if signal or time.monotonic() - self._saved_at >= interval else None)
        if signal:
            raise Interrupted(
                f"Stopped by {signal}, and saved to {self._draft.output}. Run the same command to resume."
            )

    def _note_source_holes(self, flaws: Samples) -> None:
        found = self._work.source_holes = self._work.source_holes + flaws
        self._record(source_holes=len(found))
        if len(found) and self._ranks.is_root:
            in_file_order = found.geometries[:, np.argsort(self._system.order)]
            path = source_hole_path(self._draft.output)
            save_geometries(path, self._system.molecule.symbols, in_file_order, found.energies)

    def _source_hole_note(self) -> str:
        energies = self._work.source_holes.energies * CM1_PER_HARTREE
        finite = energies[np.isfinite(energies)]
        fault = f"has a hole or a deeper minimum, down to {finite.min():,.0f} cm-1" if len(finite) else "returned NaN"
        name = source_hole_path(self._draft.output).name
        return f"The source {fault}. The geometries are in {name}, and were kept out of the fit."

    def _record(self, **fields: Any) -> None:
        self._work.result = msgspec.structs.replace(self._work.result, **fields)

    def _save(self) -> None:
        """On rank 0."""
        if self._trainer:
            self._work.trainer = self._trainer.state()
        write_work(self._draft.output, self._work, self._draft.text)
        self._saved_at, self._has_saved = time.monotonic(), True
