"""The `hpcnn` command."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from hpcnn import __version__
from hpcnn.errors import Interrupted, JobError
from hpcnn.runtime.signals import stop_requests

if TYPE_CHECKING:
    from hpcnn.dmc.result import DmcResult
    from hpcnn.spectrum.result import LevelsResult


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except JobError as error:
        return _report(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hpcnn", description="Diffusion Monte Carlo on neural-network potentials.")
    parser.add_argument("--version", action="version", version=f"hpcnn {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    dmc = commands.add_parser(
        "dmc",
        help="compute a zero-point energy",
        description="Run diffusion Monte Carlo, alone or under mpiexec, mpirun or srun. The same command "
        "resumes an unfinished job, and extends a finished one if its steps were raised.",
        epilog="Exit status: 0 done, 2 bad input, 75 checkpointed and to be run again, 1 anything else.",
    )
    dmc.add_argument("input", type=Path, help="TOML input file")
    dmc.add_argument("--overwrite", action="store_true", help="discard the results in the output file and start again")
    dmc.set_defaults(command=_dmc)
    show = commands.add_parser("show", help="print a job's results or progress")
    show.add_argument("file", type=Path, help="HDF5 output file")
    show.set_defaults(command=_show)
    report = commands.add_parser("report", help="write a job's results, traces and wave function as an HTML page")
    report.add_argument("file", type=Path, help="HDF5 output file")
    report.add_argument("--output", type=Path, metavar="PAGE", help="the page (default: the file's name, with .html)")
    report.set_defaults(command=_write_report)
    levels = commands.add_parser(
        "levels",
        help="compute the vibrational levels of a triatomic",
        description="Find and assign the lowest J = 0 levels of a triatomic, variationally.",
    )
    levels.add_argument("input", type=Path, help="TOML input file, with [molecule] and [potential] tables")
    levels.add_argument(
        "--count", type=int, default=10, metavar="N", help="how many, the ground state included (default: %(default)s)"
    )
    levels.set_defaults(command=_levels)
    for command in (dmc, show, levels):
        command.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else on stdout")
    return parser


def _dmc(options: argparse.Namespace) -> int:
    with stop_requests():
        from hpcnn.dmc.job import run_dmc
        from hpcnn.runtime.ranks import world

        ranks = world()
        status = 0
        try:
            result = run_dmc(options.input, overwrite=options.overwrite, log=sys.stderr if options.json else sys.stdout)
            if ranks.is_root:
                _print(result, options.json)
        except JobError as error:
            status = _report(error) if ranks.is_root else error.exit_status
        # A launcher may kill the other ranks once one exits with an error, so rank 0 speaks first.
        ranks.broadcast(None)
        return status


def _show(options: argparse.Namespace) -> int:
    from hpcnn.dmc.output import read_result

    _print(read_result(options.file), options.json)
    return 0


def _write_report(options: argparse.Namespace) -> int:
    from hpcnn.report.dmc import write_report

    print(f"Wrote {write_report(options.file, options.output)}")
    return 0


def _levels(options: argparse.Namespace) -> int:
    from hpcnn.spectrum.job import levels

    # A user's potential may print, which must not spoil the JSON.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        result = levels(options.input, count=options.count)
    _print(result, options.json)
    return 0


def _print(result: "DmcResult | LevelsResult", as_json: bool) -> None:
    print(result.to_json() if as_json else result, flush=True)


def _report(error: JobError) -> int:
    print(f"hpcnn: {'' if isinstance(error, Interrupted) else 'error: '}{error}", file=sys.stderr, flush=True)
    return error.exit_status
