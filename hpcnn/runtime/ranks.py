"""The MPI ranks of a job, and the few ways in which they talk. One process needs no MPI."""

import functools
import itertools
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpcnn.errors import InputError, JobError

# SLURM_NTASKS is left out: it is also set for a plain `python` in a batch script.
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_POLLING_SECONDS = 0.01


class Ranks:
    """Every method but `send`, `receive` and `sender` is collective: all the ranks call it, in the same order."""

    def __init__(self, communicator: Any = None) -> None:
        self._mpi = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1
        self.is_root = self.rank == 0

    def broadcast[T](self, value: T) -> T:
        return self._mpi.bcast(value) if self.size > 1 else value

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        return (self._mpi.gather(value) or []) if self.size > 1 else [value]

    def allgather[T](self, value: T) -> list[T]:
        return self._mpi.allgather(value) if self.size > 1 else [value]

    def allgather_into(self, row: np.ndarray, rows: np.ndarray) -> None:
        if self.size > 1:
            self._mpi.Allgather(row, rows)
        else:
            rows[0] = row

    def send(self, value: Any, rank: int) -> None:
        self._mpi.send(value, dest=rank)

    def receive(self, rank: int) -> Any:
        return self._mpi.recv(source=rank)

    def sender(self) -> int | None:
        """A rank whose message is waiting, if any."""
        if self.size == 1:
            return None
        from mpi4py import MPI

        status = MPI.Status()
        return status.source if self._mpi.iprobe(status=status) else None

    def exchange(self, outgoing: Mapping[int, np.ndarray], incoming: Mapping[int, np.ndarray]) -> None:
        """Send and fill contiguous arrays, keyed by the other rank."""
        requests = [self._mpi.Irecv(array, peer) for peer, array in incoming.items()]
        requests += [self._mpi.Isend(array, peer) for peer, array in outgoing.items()]
        for request in requests:
            request.Wait()

    @contextmanager
    def split(self, group: int) -> Iterator["Ranks"]:
        """The ranks that gave the same number, with messages kept apart from everyone else's."""
        communicator = self._mpi.Split(group) if self.size > 1 else None
        try:
            yield Ranks(communicator)
        finally:
            if communicator:
                communicator.Free()

    @contextmanager
    def watching(self, own: Callable[[], int]) -> Iterator[Callable[[], int]]:
        """Yields a function that never waits, and gives the largest `own()` yet heard of from any rank.

        News travels as the ranks call it, each at its own pace. Those that leave the block relay it until all have.
        """
        if self.size == 1:
            yield own
            return
        from mpi4py import MPI

        communicator, request = self._mpi.Dup(), MPI.REQUEST_NULL
        sent, arriving, heard = np.tile([0, 1], (3, 1))  # each holds the value, and whether a rank is in the block

        def poll(inside: bool = True) -> int:
            nonlocal request
            if request.Test():
                heard[:], sent[:] = arriving, (own(), inside)
                if heard[1]:
                    request = communicator.Iallreduce(sent, arriving, MPI.MAX)
            return int(heard[0])

        yield poll
        while heard[1]:
            poll(inside=False)
            time.sleep(_POLLING_SECONDS)
        communicator.Free()

    def on_root[T](self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0. All ranks get its result, or raise its JobError."""
        outcome = self.broadcast(_attempt(work) if self.is_root else None)
        if isinstance(outcome, JobError):
            raise outcome
        return outcome  # type: ignore[return-value]

    def on_each[T](self, work: Callable[[], T]) -> T:
        """Do `work` on every rank. If any meets a JobError, all raise the first."""
        outcome = _attempt(work)
        for error in self.allgather(outcome if isinstance(outcome, JobError) else None):
            if error:
                raise outcome if isinstance(outcome, JobError) else error
        return outcome  # type: ignore[return-value]

    def funnel[Item, T](self, items: Iterable[Item], consume: Callable[[Iterator[Item]], T]) -> T:
        """Stream all ranks' items, in rank order and one at a time, into `consume` on rank 0."""

        def receive() -> T:
            others = (iter(functools.partial(self._mpi.recv, source=peer), None) for peer in range(1, self.size))
            remote = itertools.chain.from_iterable(others)
            try:
                return consume(itertools.chain(items, remote))
            finally:
                for _ in remote:  # or a failed write would leave the senders waiting
                    pass

        if not self.is_root:
            for item in itertools.chain(items, [None]):
                self._mpi.ssend(item, dest=0)
        return self.on_root(receive)

    @contextmanager
    def abort_on_crash(self) -> Iterator[None]:
        """End all ranks on an exception that the others do not know of, and would wait out for ever."""
        try:
            yield
        except JobError:
            raise
        except BaseException:
            if self.size > 1:
                traceback.print_exc()
                sys.stderr.flush()
                self._mpi.Abort(1)
            raise


def _attempt[T](work: Callable[[], T]) -> T | JobError:
    try:
        return work()
    except JobError as error:
        return error


@functools.cache
def world() -> Ranks:
    """All the job's ranks. Refuses a launcher that started its tasks as unconnected copies."""
    variable = max(_TASK_COUNTS, key=_task_count)
    tasks = _task_count(variable)
    try:
        with warnings.catch_warnings():
            if tasks > 1:  # the check below says the same, and stops the job
                warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if tasks > 1 or "PMIX_RANK" in os.environ:
            raise InputError(
                f"A launcher started this job, but mpi4py cannot load an MPI library ({str(error).splitlines()[0]}). "
                "Load your cluster's MPI module or, on a laptop, install hpcnn's `mpich` extra."
            ) from error
        return Ranks()
    if MPI.COMM_WORLD.size < tasks:
        raise InputError(
            f"The launcher started {tasks} tasks ({variable}), but MPI sees {MPI.COMM_WORLD.size}, so each task "
            f"would run the whole job as rank 0. mpi4py is using {MPI.get_vendor()[0]}: start the job with that "
            "library's own mpiexec, or with `srun --mpi=pmi2` for MPICH or `srun --mpi=pmix` for Open MPI."
        )
    return Ranks(MPI.COMM_WORLD)


def _task_count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 1


def mpi_version() -> str:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None:
        return "none"
    name, version = mpi.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"
