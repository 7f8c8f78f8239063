"""What a running job tells its user: a bar on a terminal, occasional lines in a batch log."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
_FIRST_LINE_SECONDS, _LONGEST_SILENCE_SECONDS = 5.0, 600.0


class Progress:
    """Silent without a stream, as on every rank but the first."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._bar: Any = None

    def say(self, line: str) -> None:
        if self._stream:
            with suppress(OSError):  # a full or closed log is no reason to lose the job
                print(line, file=self._stream, flush=True)

    @contextmanager
    def counting(self, done: int, total: int) -> Iterator[None]:
        """Within this block, `update` reports on the steps from `done` to `total`."""
        self._first, self._total = done, total
        self._started = time.monotonic()
        self._next_line = _FIRST_LINE_SECONDS
        if self._stream and _reaches_terminal(self._stream):
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=12),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(file=self._stream, force_terminal=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=total, completed=done)
        with self._bar or nullcontext():
            yield

    def update(self, done: int, status: str, count: str = "") -> None:
        """`count` says how far the job is, where that is not a number of steps."""
        elapsed = time.monotonic() - self._started
        left = timedelta(seconds=round(elapsed * (self._total - done) / (done - self._first)))
        line = "  ".join(filter(None, [count or f"step {done:,} of {self._total:,}", status, f"{left} left"]))
        if self._bar:
            self._bar.update(self._task, completed=done, description=line, refresh=True)
        elif elapsed >= self._next_line:
            self.say(line)
            self._next_line = elapsed + min(max(elapsed / 4, _FIRST_LINE_SECONDS), _LONGEST_SILENCE_SECONDS)


def _reaches_terminal(stream: TextIO) -> bool:
    """A launcher stands between a rank and the screen, so its output is the one that counts."""
    try:
        process = os.getppid()
        for _ in range(2 if stream.fileno() in (1, 2) else 0):
            folder = Path("/proc", str(process))
            if (folder / "comm").read_text().startswith(_LAUNCHERS):
                return os.readlink(folder / "fd" / str(stream.fileno())).startswith(("/dev/pts/", "/dev/tty"))
            process = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        pass
    return stream.isatty()
