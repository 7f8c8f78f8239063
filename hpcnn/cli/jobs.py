"""The commands that run jobs, most of them on many ranks."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hpcnn
from hpcnn.cli.console import Commands, complain, only_the_result_on_stdout, print_result
from hpcnn.errors import InputError, JobError
from hpcnn.runtime.signals import stop_requests

if TYPE_CHECKING:
    from hpcnn.results import Result

_RESUMING = (
    " It runs alone or under mpiexec, mpirun or srun. The same command resumes an unfinished job, and extends a "
    "finished one if its steps or replicas were raised."
)


def declare(commands: Commands) -> None:
    for name, function, summary in (
        ("dmc", "run_dmc", "compute a zero-point energy by diffusion Monte Carlo"),
        ("surface", "fit_surface", "fit a network to a potential, and test it"),
        ("bootstrap", "train_ensemble", "train a bootstrap ensemble on a table"),
    ):
        job = commands.add(name, _job, summary, _RESUMING)
        job.epilog = "Exit status: 0 done, 2 bad input, 75 checkpointed and to be run again, 1 anything else."
        job.add_argument("input", type=Path, help="TOML input file")
        job.add_argument("--overwrite", action="store_true", help="discard the earlier results and start again")
        job.set_defaults(function=function)
    applied = commands.add("predict", _predict, "apply a bootstrap ensemble to a new table")
    applied.add_argument("ensemble", type=Path, help="the output of a bootstrap job")
    applied.add_argument("table", type=Path, help="CSV with its feature and baseline columns")
    applied.add_argument("--output", type=Path, metavar="FILE", help="also write the predictions as a CSV")
    _add_heat(commands.add("heat", None, "heats of formation, with error bars", json=False))
    keras = commands.add("import", _import, "convert a Keras .h5 network into an hpcnn model", json=False)
    keras.add_argument("keras", type=Path, help="the Keras file")
    keras.add_argument("model", type=Path, help="the model file to write")
    keras.add_argument("--geometry", type=Path, required=True, help="XYZ of the minimum, atoms in the network's order")
    keras.add_argument("--descriptor", type=str.lower, required=True, help="coulomb or sorted-coulomb")
    keras.add_argument("--transform", type=str.lower, required=True, help="cm-1, hartree, shifted-log or log10")
    keras.add_argument("--citation", default="", help="the reference to store with it")
    commands.add(
        "doctor", _doctor, "check MPI, the packages and each rank's device", " Run it as you would a job.", json=False
    )


def _add_heat(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "predict gas-phase heats of formation at 298.15 K, alone or under a launcher"
    predict = commands.add_parser("predict", help=summary, description=f"P{summary[1:]}.")
    predict.set_defaults(command=_heats)
    add = predict.add_argument
    add("molecules", nargs="+", metavar="INPUT", help="a SMILES, or a .csv, .xyz, .sdf, .mol, .log or .out file")
    add("--model", default="default", help="default, paper, published, or an ensemble's file")
    add("--multiplicity", type=int, metavar="N", help="2S + 1 (default: that of the lowest state)")
    add("--geometry", type=str.lower, choices=["xtb", "b3lyp"], default="xtb", help="b3lyp is the paper's, and slow")
    add("--recompute", action="store_true", help="take only the structure from a log")
    add("--reported", type=float, nargs="+", default=(), metavar="KCAL_MOL", help="measurements of it to judge")
    add("--output", type=Path, metavar="FILE", help="also write the results as a CSV")
    add("--json", action="store_true", help="print the results as JSON, alone on stdout")


def _on_all_ranks(work: Callable[[], Any], finish: Callable[[Any], int | None], as_json: bool) -> int:
    """Rank 0 alone finishes, and reports an error."""
    with stop_requests():
        from hpcnn.runtime.ranks import world

        ranks = world()
        status = 0
        try:
            with only_the_result_on_stdout(as_json):
                result = work()
            if ranks.is_root:
                status = finish(result) or 0
        except JobError as error:
            status = complain(error) if ranks.is_root else error.exit_status
        # A launcher may kill the other ranks once one exits with an error, so rank 0 speaks first.
        ranks.broadcast(None)
        return status


def _job(options: argparse.Namespace) -> int:
    def work() -> "Result":
        return getattr(hpcnn, options.function)(options.input, overwrite=options.overwrite, log=sys.stdout)

    return _on_all_ranks(work, lambda result: print_result(result, options.json), options.json)


def _heats(options: argparse.Namespace) -> int:
    def work() -> Any:
        from hpcnn.runtime.ranks import world
        from hpcnn.tables import check_destination

        world().on_root(lambda: check_destination(options.output, options.molecules))
        keys = {name: getattr(options, name) for name in ("model", "multiplicity", "geometry", "recompute", "reported")}
        return hpcnn.predict_heats(options.molecules, log=sys.stderr, **keys)

    def finish(heats: Any) -> int:
        from hpcnn.heat.result import Heats

        statuses = [complain(InputError(f"{one.name[:200]}: {one.failure}.")) for one in heats if one.failure]
        if any_succeeded := len(statuses) < len(heats):
            Heats(heats).write(options.output)
        if any_succeeded or options.json:
            print_result(Heats(heats), options.json)
        return max(statuses, default=0)

    return _on_all_ranks(work, finish, options.json)


def _predict(options: argparse.Namespace) -> None:
    from hpcnn.bootstrap.listing import Listing
    from hpcnn.tables import check_destination

    check_destination(options.output, [options.table])
    predictions = Listing(hpcnn.predict_table(options.ensemble, options.table))
    predictions.write(options.output)
    print_result(predictions, options.json)


def _doctor(options: argparse.Namespace) -> int:
    from hpcnn.doctor import examine
    from hpcnn.runtime.ranks import world

    lines, healthy = examine(ranks := world())
    if ranks.is_root:
        print(*lines, sep="\n", flush=True)
    ranks.broadcast(None)
    return 0 if healthy else 1


def _import(options: argparse.Namespace) -> None:
    keys = {name: getattr(options, name) for name in ("geometry", "descriptor", "transform", "citation")}
    hpcnn.import_keras(options.keras, options.model, **keys)
    print(
        f"Wrote {options.model}. Keras files do not record a training region, so DMC cannot check that it stays in it, "
        "and notices only holes that go well below the minimum."
    )
