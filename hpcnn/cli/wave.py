"""The commands on the wave function."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hpcnn
from hpcnn.cli.console import Commands, only_the_result_on_stdout, print_result

if TYPE_CHECKING:
    from hpcnn.wave.function import WaveFunction

_QUANTITIES = (
    "bonds (O-H), other pairs (O..H), angles (H-O-H), dihedrals (H-O-O-H), atoms by number (1-2 or 1-2,1-3), "
    "each walker's smallest (O..H@1), or your own (file.py:function)"
)


def declare(commands: Commands) -> None:
    def add(name: str, command: Any, summary: str, *, json: bool = True) -> argparse.ArgumentParser:
        parser = commands.add(name, command, summary, json=json)
        parser.add_argument("file", help="a DMC output or PyVibDMC's NAME_sim_info.hdf5; or several, of one molecule")
        takes_quantities = name in ("average", "project")
        more = {"metavar": "QUANTITY", "help": _QUANTITIES} if takes_quantities else {"metavar": "file"}
        parser.add_argument("words", nargs="*", metavar=more["metavar"], help=more.get("help", "further runs"))
        parser.add_argument(
            "--reference", type=Path, metavar="XYZ", help="for bonds and the Eckart frame (default: the minimum)"
        )
        if name != "rotation":
            parser.add_argument("--eckart", action="store_true", help="first turn the walkers into the Eckart frame")
        if name in ("project", "walkers"):
            parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
        return parser

    average = add("average", _average, "average distances, angles or your own property over the wave function")
    average.add_argument("--each", action="store_true", help="list equivalent values one by one")
    project = add("project", _project, "project the wave function onto one quantity or two").add_argument
    project("--bins", type=int, nargs="+", default=40, metavar="N", help="for all axes, or for each (default: 40)")
    project("--limits", type=float, nargs="+", metavar="X", help="the low and high end of each axis")
    project("--output", type=Path, metavar="FILE", help="write the bins to this CSV")
    add("rotation", _rotation, "find the vibrationally averaged rotational constants")
    walkers = add("walkers", _walkers, "write walkers and their weights to an XYZ file", json=False).add_argument
    walkers("--output", type=Path, required=True, metavar="FILE", help="the XYZ file")
    walkers("--count", type=count_or_all, default=1000, metavar="N", help="a number, or all (default: 1000)")
    walkers("--resample", action="store_true", help="draw walkers of equal weight, for programs that read no weights")


def count_or_all(text: str) -> int | None:
    return None if text.lower() == "all" else int(text)


def _open(options: argparse.Namespace, takes_quantities: bool = False) -> tuple["WaveFunction", list[str]]:
    """The shell expands a pattern into several files, which then come before the quantities."""
    words = [options.file, *options.words]
    count = 1
    while count < len(words) and (words[count].lower().endswith((".h5", ".hdf5")) or not takes_quantities):
        count += 1
    return hpcnn.WaveFunction(*words[:count], reference=options.reference), words[count:]


def _average(options: argparse.Namespace) -> None:
    function, quantities = _open(options, takes_quantities=True)
    with only_the_result_on_stdout(options.json):
        result = function.average(*quantities, each=options.each, eckart=options.eckart)
    print_result(result, options.json)


def _project(options: argparse.Namespace) -> None:
    from hpcnn.wave.results import check_csv

    if options.output:
        check_csv(options.output, options.overwrite)
    function, quantities = _open(options, takes_quantities=True)
    with only_the_result_on_stdout(options.json):
        result = function.project(*quantities, bins=options.bins, limits=options.limits, eckart=options.eckart)
    if options.output:
        result.write_csv(options.output, overwrite=options.overwrite)
    if options.output and not options.json:
        print(*result.notes, f"Wrote {options.output}; {result.outside:.2%} lies outside its bins.", sep="\n")
    else:
        print_result(result, options.json)


def _rotation(options: argparse.Namespace) -> None:
    print_result(_open(options)[0].rotational_constants(), options.json)


def _walkers(options: argparse.Namespace) -> None:
    keys = {name: getattr(options, name) for name in ("count", "resample", "eckart", "overwrite")}
    function = _open(options)[0]
    count = function.write_xyz(options.output, **keys)
    print(*function.notes, f"Wrote {count:,} walkers to {options.output}", sep="\n")
