"""What all commands share: how they are declared, and how they print results and errors."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from hpcnn.errors import Interrupted, JobError

if TYPE_CHECKING:
    from hpcnn.bootstrap.listing import Listing
    from hpcnn.results import Result


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        self, name: str, command: Any, summary: str, more: str = "", *, json: bool = True
    ) -> argparse.ArgumentParser:
        parser = self._choices.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.{more}")
        parser.set_defaults(command=command)
        if json:
            parser.add_argument("--json", action="store_true", help="print the result as JSON, alone on stdout")
        return parser


@contextmanager
def only_the_result_on_stdout(wanted: bool) -> Iterator[None]:
    """Send the log, and whatever a user's potential prints from Python, C or Fortran, to standard error."""
    if not wanted:
        yield
        return
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):
        if stdout is sys.__stdout__:
            # For good, since compiled code flushes its buffers only at exit.
            stdout = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
        yield
    sys.stdout = stdout


def print_result(result: "Result | Listing", as_json: bool) -> None:
    try:
        print(result.to_json() if as_json else result, flush=True)
    except OSError as error:
        sys.stdout = None  # or Python would try to flush it again at exit
        raise JobError(f"Could not print the result: {error.strerror}.") from error


def complain(error: JobError) -> int:
    print(f"hpcnn: {'' if isinstance(error, Interrupted) else 'error: '}{error}", file=sys.stderr, flush=True)
    return error.exit_status
