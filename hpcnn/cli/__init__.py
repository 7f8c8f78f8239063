"""The `hpcnn` command. Its modules import nothing slow until a command runs, so that --help answers at once."""

import argparse
import io
import sys
from collections.abc import Sequence

import hpcnn
from hpcnn.cli import analysis, jobs, wave
from hpcnn.cli.console import Commands, complain
from hpcnn.errors import JobError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name must not lose a result in an ASCII locale
    try:
        return options.command(options) or 0
    except JobError as error:
        return complain(error)
    except KeyboardInterrupt:
        return complain(JobError("Interrupted. What was saved before is unchanged."))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hpcnn", description=hpcnn.__doc__)
    parser.add_argument("--version", action="version", version=f"hpcnn {hpcnn.__version__}")
    commands = Commands(parser)
    for module in (jobs, analysis, wave):
        module.declare(commands)
    return parser
