"""Turns the scheduler's signals into a request to checkpoint and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcnn.runtime.ranks import Ranks

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_received: list[str] = []
_relays: list[Callable[[], int]] = []


def _note(number: int, frame: FrameType | None) -> None:
    _received.append(signal.Signals(number).name)
    if _received.count("SIGINT") > 1:
        raise KeyboardInterrupt


@contextmanager
def stop_requests() -> Iterator[None]:
    """Within this block the signals are only noted. A second Ctrl-C still stops at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.signal(number, _note) for number in _SIGNALS}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def shared_stop_requests(ranks: "Ranks") -> Iterator[None]:
    """Collective. Within this block a signal to one rank reaches all, even those that it never meets."""
    with ranks.watching(lambda: signal.Signals[_received[0]] if _received else 0) as relay:
        _relays.append(relay)
        try:
            yield
        finally:
            _relays.pop()


def stop_request() -> str | None:
    """The name of the first signal that this process received or heard of, if any."""
    heard = [signal.Signals(number).name for relay in _relays if (number := relay())]
    return next(iter(_received + heard), None)
