"""Runs hpcnn through its command line, as users do."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import hpcnn

INPUTS = Path(__file__).parents[1] / "inputs"


def command(folder, potential, geometry=INPUTS / "h2o.xyz", ranks=1, **dmc):
    """Write an input, and return the command that runs it. `potential` is its table, or a built-in's name."""
    tables = {
        "molecule": {"geometry": str(geometry)},
        "potential": {"name": potential} if isinstance(potential, str) else potential,
        "dmc": {"seed": 1, **dmc},
    }
    lines = [f"{table}.{key} = {json.dumps(value)}" for table, keys in tables.items() for key, value in keys.items()]
    path = Path(folder, "job.toml")
    path.write_text("\n".join(lines))
    return [*launcher(ranks), sys.executable, "-m", "hpcnn.dmc", str(path), "--overwrite", "--json"]


def launcher(ranks):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    return [mpiexec, "-n", str(ranks)] if ranks > 1 else []


def run(*arguments, **keys):
    done = subprocess.run(command(*arguments, **keys), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |" + f"\n{'|---' * len(cells)}|" * header, flush=True)


def dispatch(description, commands):
    """Run the function that the command line names. `commands` maps each function to its options' settings."""
    parser = argparse.ArgumentParser(description=description)
    subparsers = parser.add_subparsers(required=True)
    for function, arguments in commands.items():
        subparser = subparsers.add_parser(function.__name__, help=function.__doc__)
        subparser.set_defaults(command=function)
        for name, settings in arguments.items():
            subparser.add_argument(name, **settings)
    options = parser.parse_args()
    try:
        options.command(options)
    except hpcnn.JobError as error:
        sys.exit(str(error))
