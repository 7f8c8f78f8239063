"""The bootstrap job from input to ensemble: read, check, farm out the training, and save."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TextIO

import msgspec
import numpy as np

from hpcnn import __version__, inputs
from hpcnn.bootstrap import training
from hpcnn.bootstrap.ensemble import Ensemble
from hpcnn.bootstrap.output import read_ensemble, read_result, write_ensemble
from hpcnn.bootstrap.result import EnsembleResult
from hpcnn.bootstrap.rows import Rows, open_table, rows_of
from hpcnn.bootstrap.settings import BootstrapInput, TableSettings
from hpcnn.draft import Source, differ, read_earlier, read_source
from hpcnn.errors import InputError, Interrupted
from hpcnn.runtime.devices import assign_devices
from hpcnn.runtime.farm import farm
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import stop_requests
from hpcnn.storage.lock import sole_writer

_ADJUSTABLE = ("replicas", "device", "dedicated_coordinator")


def train_ensemble(
    source: Source, *, overwrite: bool = False, log: TextIO | None = None, ranks: Ranks | None = None
) -> EnsembleResult:
    """Train a bootstrap ensemble on a table, or resume. The arguments are those of `run_dmc`."""
    ranks = ranks or world()
    progress = Progress(log if ranks.is_root else None)
    with ranks.abort_on_crash(), stop_requests(), ExitStack() as held:
        output, ensemble, unchanged = ranks.on_root(lambda: _prepare(source, overwrite, held))
        if unchanged and ensemble.complete:
            progress.say(f"{output} is already complete. Raise bootstrap.replicas to add to it.")
            return ranks.on_root(lambda: read_result(output))
        options = ensemble.input.bootstrap
        devices = assign_devices(options.device, options.dedicated_coordinator, ranks)
        ensemble.device = devices.kind
        progress.say(
            f"hpcnn {__version__}: {options.replicas} replicas on {len(ensemble.training):,} rows, "
            f"{ranks.size} rank{'s' * (ranks.size > 1)}, seed {options.seed}"
        )
        for line in devices.lines():
            progress.say(line)
        own = devices.devices[ranks.rank]
        signal = _train(ensemble, output, own.gpu, devices.devices[0].coordinates_only, ranks, progress)
        result = ranks.on_root(lambda: write_ensemble(output, ensemble))
        if signal and not result.complete:
            raise Interrupted(f"Stopped by {signal}, with a checkpoint in {output}. The same command resumes.")
        return result


def _train(
    ensemble: Ensemble, output: Path, gpu: int | None, dedicated: bool, ranks: Ranks, progress: Progress
) -> str | None:
    stages = training.fits_to_do(ensemble), training.replicas_to_do(ensemble)
    trainer, done, saved = training.Trainer(ensemble, gpu), 0, time.monotonic()

    def save() -> None:
        nonlocal saved
        write_ensemble(output, ensemble)
        saved = time.monotonic()

    def collect(task: training.Task, outcome: Any) -> None:
        nonlocal done
        training.enter(ensemble, task, outcome)
        progress.update(done := done + 1, "replicas" if task.kind == training.REPLICAS else "cross-validation")
        if time.monotonic() - saved >= ensemble.input.output.checkpoint_seconds:
            save()

    with progress.counting(0, sum(map(len, stages))):
        for tasks in stages:
            if signal := farm(ranks, tasks, trainer, collect, dedicated=dedicated, on_stop=save):
                return signal
            ensemble.learner = ranks.broadcast(ensemble.learner)  # replicas share its scaling and variances
    return None


def _prepare(source: Source, overwrite: bool, held: ExitStack) -> tuple[Path, Ensemble, bool]:
    """Also says whether the output already holds this number of replicas."""
    given, text, path = read_source(source, "bootstrap")
    tables = inputs.normalise(given, BootstrapInput)
    typed = inputs.convert(tables, BootstrapInput)
    if bool(typed.table.file) == bool(typed.table.builtin):
        raise InputError('[table] needs either file, which names a CSV, or builtin = "heats".')
    output = path.parent / inputs.expand_home(typed.output.file or f"{path.stem}.h5")
    table_path = path.parent / inputs.expand_home(typed.table.file or "")
    if output.is_dir() or output.resolve() in (path.resolve(), table_path.resolve()):
        raise InputError(f"The output, {output}, is a folder or one of the job's inputs. Change output.file.")
    output = output.resolve() if output.is_symlink() else output
    held.enter_context(sole_writer(output))
    earlier = read_earlier(output, read_ensemble, overwrite)
    defaults = msgspec.to_builtins(earlier.input.bootstrap) if earlier else {"seed": inputs.random_seed()}
    settings = inputs.convert(tables | {"bootstrap": defaults | tables.get("bootstrap", {})}, BootstrapInput)
    rows = _rows(settings.table, table_path)
    if earlier is None:
        return output, training.start(settings, text, rows), False
    if listed := "; ".join(_differences(earlier, settings, rows)):
        raise InputError(
            f"{output} comes from another job: {listed}. Choose another output.file, or discard it with --overwrite."
        )
    unchanged = settings.bootstrap.replicas == earlier.input.bootstrap.replicas
    return output, replace(earlier, input=settings, text=text), unchanged


def _rows(settings: TableSettings, path: Path) -> Rows:
    if settings.builtin:
        from hpcnn.heat.database import table

        return rows_of(table(settings.features), settings)
    return rows_of(open_table(path, settings), settings)


def _differences(earlier: Ensemble, settings: BootstrapInput, rows: Rows) -> Iterator[str]:
    for table in ("table", "bootstrap"):
        old, new = (msgspec.to_builtins(getattr(one, table)) for one in (earlier.input, settings))
        for key in new:
            if key not in (*_ADJUSTABLE, "file") and str(old[key]).lower() != str(new[key]).lower():
                yield differ(f"{table}.{key}", old[key], new[key])
    if changed := [
        one.name for one in fields(Rows) if not _same(getattr(earlier.rows, one.name), getattr(rows, one.name))
    ]:
        yield f"the table has changed, in its {changed[0].replace('_', ' ')}"


def _same(old: Any, new: Any) -> bool:
    return old == new if isinstance(old, list) else np.array_equal(old, new, equal_nan=old.dtype.kind == "f")
