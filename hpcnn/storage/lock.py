"""Keeps two jobs from writing one output file."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcnn.errors import InputError


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    """The system drops the lock if the job is killed. A file system without locks goes unguarded."""
    path = output.with_name(output.name + ".lock")
    try:
        file = path.open("a")
    except OSError as error:
        raise InputError(f"Cannot write the output file in {output.parent}: {error.strerror}.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another job is writing {output}. Wait for it, or choose another output.file.") from None
        except OSError:
            pass
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
