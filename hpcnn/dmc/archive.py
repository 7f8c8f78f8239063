"""Moves a job's state between the ranks and its files. Rank 0 alone writes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from hpcnn.dmc import output
from hpcnn.dmc.course import Course
from hpcnn.dmc.output import OUTPUT, Header, WalkerBlock
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.dmc.population import Population
from hpcnn.dmc.propagator import Propagator
from hpcnn.dmc.request import Request
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.system import System
from hpcnn.kernels.arrays import on_host
from hpcnn.runtime.ranks import Ranks
from hpcnn.storage.files import File, reading, writing
from hpcnn.storage.parts import Parts

# A checkpoint moves its traces to a side file once they are this long, summed over runs.
TRACE_BLOCK_STEPS = 2**16


class Archive:
    """All methods are collective. Only rank 0's `traces`, shaped (quantity, run, step), have any steps."""

    def __init__(self, request: Request, system: System, course: Course, ranks: Ranks) -> None:
        self._request, self._system, self._course, self._ranks = request, system, course, ranks
        self._path, self._settings, earlier = request.output, course.settings, request.earlier
        self._parts = Parts(self._path, earlier.parts if earlier else [])
        self._archived_steps = 0
        self._snapshot_counts = np.zeros(0, np.int64)
        self.last_snapshot, self.snapshot_end = (earlier.last_snapshot, earlier.snapshot_end) if earlier else (-1, -1)
        self.traces = np.zeros((len(output.TRACES), self._settings.runs, self._settings.steps * ranks.is_root))

    def replan(self) -> None:
        """For a job with a target, which may now be longer."""
        self._settings = self._course.settings
        more = self._settings.steps * self._ranks.is_root - self.traces.shape[2]
        self.traces = np.pad(self.traces, [(0, 0), (0, 0), (0, more)])

    def restore(self, propagator: Propagator, runs: range) -> list[Population]:
        references = self._ranks.on_root(self._restore_history)

        def read() -> list[Population]:
            with reading(self._path, OUTPUT) as file:
                bounds = output.run_bounds(file.read("walkers/counts"))
                populations = [propagator.allocate(run, int(bounds[run + 1] - bounds[run])) for run in runs]
                for population in populations:
                    population.reference = references[population.run]
                    self._read_shard(file, population, bounds[population.run] + population.first)
                return populations

        return self._ranks.on_each(read)

    def save(self, result: DmcResult, populations: list[Population]) -> None:
        """Replace the output file. A complete result takes in the side files."""
        counts = self._counts(populations)

        def write(blocks: Iterator[WalkerBlock]) -> None:
            done, guided = result.steps_done, result.guide != "none"
            if result.complete:
                self._parts.verify()
            elif (done - self._archived_steps) * self._settings.runs >= TRACE_BLOCK_STEPS:
                with self._parts.add() as part:
                    output.write_traces(part, self.traces, self._archived_steps, done, guided)
                self._archived_steps = done
            header = self._header(result)
            with writing(self._path, OUTPUT) as file:
                output.write_walkers(file, "walkers", counts, blocks)
                output.write_traces(file, self.traces, 0 if result.complete else self._archived_steps, done, guided)
                if result.complete:
                    for part in self._parts:
                        file.merge(part, "snapshots")
                    header = replace(header, parts=[])
                output.write_header(file, header, self._request.text)
            self._parts.checksums = header.parts
            self._parts.remove_unlisted()

        self._ranks.funnel(self._blocks(populations, "coordinates", "weights", "ancestors"), write)

    def open_snapshot(self, step: int, end: int, populations: list[Population]) -> None:
        self.last_snapshot, self.snapshot_end, self._snapshot_counts = step, end, self._counts(populations)
        for population in populations:
            population.become_ancestors()

        def write(blocks: Iterator[WalkerBlock]) -> None:
            with self._parts.add() as part:
                output.write_walkers(part, f"snapshots/{step}", self._snapshot_counts, blocks)

        self._ranks.funnel(self._blocks(populations, "coordinates", "weights"), write)

    def close_snapshot(self, populations: list[Population]) -> None:
        def write(blocks: Iterator[tuple[int, np.ndarray, np.ndarray]]) -> None:
            bounds = output.run_bounds(self._snapshot_counts)
            sums = np.zeros(bounds[-1], np.int64)
            for run, ancestors, weights in blocks:
                sums[bounds[run] + ancestors] += weights
            with self._parts.add() as part:
                part.write(f"snapshots/{self.last_snapshot}/descendant_weights", (sums / FIXED_ONE).astype(np.float32))

        self._ranks.funnel(((one.run, *block) for one in populations for block in one.descendant_weights()), write)

    def count_snapshots(self) -> int:
        """Those that are closed, and lie after equilibration."""

        def count() -> int:
            closed = (
                step
                for part in self._parts
                for step in part.children("snapshots")
                if f"snapshots/{step}/descendant_weights" in part
            )
            return sum(int(step) >= self._settings.equilibration for step in closed)

        return self._ranks.on_root(count)

    def _header(self, result: DmcResult) -> Header:
        course, typed = self._course, structs.replace(self._request.input, dmc=self._settings)
        state = course.preparation, tuple(course.stages) if course.target else (), course.fingerprint
        return Header(typed, self._system, result, self._parts.checksums, self.last_snapshot, self.snapshot_end, *state)

    def _restore_history(self) -> list[float]:
        """Returns each run's latest reference energy."""
        assert self._request.earlier
        self._parts.verify()
        self._archived_steps = output.read_traces(self._path, self._parts, self.traces)
        with reading(self._path, OUTPUT) as file:
            if "snapshots" in file:  # a finished job, now to be extended
                with self._parts.add() as part:
                    part.merge(file, "snapshots")
        for part in self._parts:
            if (counts := f"snapshots/{self.last_snapshot}/counts") in part:
                self._snapshot_counts = part.read(counts)
        return self.traces[output.REFERENCE, :, self._request.earlier.result.steps_done - 1].tolist()

    def _read_shard(self, file: File, population: Population, start: int) -> None:
        for block in population.blocks():
            rows = slice(start + block.start, start + block.stop)
            population.coordinates[block] = file.read("walkers/coordinates", rows)[:, self._system.order]
            population.ancestors[block] = file.read("walkers/ancestors", rows)
            if population.continuous:
                population.weights[block] = file.read("walkers/weights", rows)

    def _counts(self, populations: list[Population]) -> np.ndarray:
        counts = np.zeros(self._settings.runs, np.int64)
        for totals in self._ranks.gather({one.run: one.total for one in populations}):
            counts[list(totals)] = list(totals.values())
        return counts

    def _blocks(self, populations: list[Population], *names: str) -> Iterable[WalkerBlock]:
        file_order = np.argsort(self._system.order)
        for population in populations:
            for block in population.blocks():
                arrays = {name: on_host(getattr(population, name)[block]) for name in names}
                arrays["coordinates"] = arrays["coordinates"][:, file_order]
                arrays["coordinates"][..., self._system.molecule.dimensions :] = 0  # a model's unused directions
                yield WalkerBlock(population.run, population.first + block.start, arrays)
