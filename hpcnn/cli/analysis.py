"""The commands that read results, or need only a molecule and a potential."""

import argparse
import re
from pathlib import Path

import hpcnn
from hpcnn.cli.console import Commands, only_the_result_on_stdout, print_result
from hpcnn.errors import InputError

_INPUT = "TOML input file, with [molecule] and [potential] tables"


def declare(commands: Commands) -> None:
    show = commands.add("show", _show, "print a job's results or progress")
    show.add_argument("file", type=Path, help="HDF5 output file, or PyVibDMC's NAME_sim_info.hdf5")
    report = commands.add("report", _report, "write a job's results and plots as one HTML page", json=False)
    report.add_argument("file", type=Path, help="HDF5 output file")
    report.add_argument("--output", type=Path, metavar="PAGE", help="the page (default: the file's name, with .html)")
    difference = commands.add("difference", _difference, "find an isotope shift or a dissociation energy from DMC runs")
    add = difference.add_argument
    add(
        "terms",
        nargs="+",
        metavar="TERM",
        help="as in: 2 h2o.h5 - dimer.h5. Two bare files give the first less the second",
    )
    add("--common-zero", action="store_true", help="vouch that different potentials measure from one zero")
    add("--zpe-only", action="store_true", help="leave out the energies of the minima")
    harmonic = commands.add("harmonic", _harmonic, "find the harmonic frequencies, normal modes and zero-point energy")
    harmonic.add_argument("input", type=Path, help=_INPUT)
    levels = commands.add("levels", _levels, "find and assign the lowest J = 0 levels of a triatomic, variationally")
    levels.add_argument("input", type=Path, help=_INPUT)
    levels.add_argument("--count", type=int, default=10, metavar="N", help="the ground state included (default: 10)")


def _show(options: argparse.Namespace) -> None:
    print_result(hpcnn.read_result(options.file), options.json)


def _report(options: argparse.Namespace) -> None:
    print(f"Wrote {hpcnn.write_report(options.file, options.output)}")


def _difference(options: argparse.Namespace) -> None:
    found = hpcnn.difference(*_terms(options.terms), common_zero=options.common_zero, zpe_only=options.zpe_only)
    print_result(found, options.json)


def _terms(words: list[str]) -> list[tuple[float, str]]:
    """Each file follows a sign, a number, or both. Only the first may have no sign."""
    terms, before = [], []
    for word in words:
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)?", word):
            before.append(word)
        else:
            terms.append((before, word))
            before = []
    if not before and [prefix for prefix, _ in terms] == [[], []]:
        return [(1, terms[0][1]), (-1, terms[1][1])]
    signs = ["[-+]?"] + ["[-+]"] * len(terms)
    found = [
        re.fullmatch(rf"({sign}) ?([\d.]*)", " ".join(prefix)) for sign, (prefix, _) in zip(signs, terms, strict=False)
    ]
    if before or not all(found):
        raise InputError(f"{' '.join(words)!r} is not a sum. Write it with spaces, as in: 2 h2o.h5 - dimer.h5")
    return [(float(match[1] + (match[2] or "1")), file) for match, (_, file) in zip(found, terms, strict=True) if match]


def _harmonic(options: argparse.Namespace) -> None:
    with only_the_result_on_stdout(options.json):
        result = hpcnn.harmonic(options.input)
    print_result(result, options.json)


def _levels(options: argparse.Namespace) -> None:
    with only_the_result_on_stdout(options.json):
        result = hpcnn.levels(options.input, count=options.count)
    print_result(result, options.json)
