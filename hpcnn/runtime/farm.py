"""Hands independent tasks to whichever rank is free."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from threadpoolctl import threadpool_limits

from hpcnn.errors import JobError
from hpcnn.runtime.ranks import Ranks
from hpcnn.runtime.signals import stop_request

_POLLING_SECONDS = 0.003


def farm[Task, Outcome](
    ranks: Ranks,
    tasks: Iterable[Task],
    work: Callable[[Task], Outcome],
    collect: Callable[[Task, Outcome], None],
    *,
    dedicated: bool = False,
    on_stop: Callable[[], None] = lambda: None,
) -> str | None:
    """Collective. Rank 0's `tasks` go out in order, and it alone calls `collect`. Each gets one BLAS thread.

    A signal to any rank stops the handing out, and rank 0 calls `on_stop` at once. Tasks under way are still
    collected, and if any are left, all ranks get the signal's name. A JobError likewise ends the farm on all ranks.
    """
    if not ranks.is_root:
        _serve(lambda: ranks.receive(0), lambda reply: ranks.send(reply, 0), work)
    return ranks.on_root(lambda: _direct(ranks, deque(tasks), work, collect, dedicated and ranks.size > 1, on_stop))


def _serve(receive: Callable[[], Any], send: Callable[[Any], None], work: Callable[[Any], Any]) -> None:
    with threadpool_limits(1):
        for (task,) in iter(receive, None):
            try:
                send((work(task), stop_request()))
            except JobError as error:
                send((error, None))


def _direct(
    ranks: Ranks,
    waiting: deque[Any],
    work: Callable[[Any], Any],
    collect: Callable[[Any, Any], None],
    dedicated: bool,
    on_stop: Callable[[], None],
) -> str | None:
    own = _OwnWorker(work)
    idle, busy = list(range(dedicated, ranks.size)), {}
    failure, signal, is_cut_short = None, None, False
    while True:
        while idle and waiting:
            busy[rank := idle.pop()] = task = waiting.popleft()
            ranks.send((task,), rank) if rank else own.inbox.put((task,))
        if not busy:
            break
        heard = None
        try:
            if (sender := 0 if not own.outbox.empty() else ranks.sender()) is None:
                time.sleep(_POLLING_SECONDS)
            else:
                outcome, heard = ranks.receive(sender) if sender else own.outbox.get()
                task = busy.pop(sender)
                idle.append(sender)
                if isinstance(outcome, BaseException):
                    raise outcome
                collect(task, outcome)
            if not signal and (signal := heard or stop_request()):
                is_cut_short = bool(waiting)
                waiting.clear()
                on_stop()
        except JobError as error:
            failure = failure or error
            waiting.clear()
    own.finish()
    for rank in range(1, ranks.size):
        ranks.send(None, rank)
    if failure:
        raise failure
    return signal if is_cut_short else None


class _OwnWorker:
    """Rank 0 works in a second thread, so that no other rank waits for it to finish a task."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[Any], Any]) -> None:
        try:
            _serve(self.inbox.get, self.outbox.put, work)
        except BaseException as error:  # for the main thread to raise
            self.outbox.put((error, None))

    def finish(self) -> None:
        self.inbox.put(None)
        self._thread.join()
