"""The file of a bootstrap job, which is its checkpoint and, once it is complete, the model."""

from dataclasses import fields
from pathlib import Path

import msgspec
import numpy as np

from hpcnn.bootstrap.ensemble import Ensemble, Learner
from hpcnn.bootstrap.network import Network
from hpcnn.bootstrap.process import Process
from hpcnn.bootstrap.result import EnsembleResult, summarise
from hpcnn.bootstrap.rows import Rows
from hpcnn.bootstrap.settings import BootstrapInput
from hpcnn.errors import InputError
from hpcnn.results import write_input
from hpcnn.storage.files import File, Format, reading, writing

OUTPUT = Format("hpcnn.ensemble", 1, "a bootstrap ensemble")
_IN_THE_TABLE = ("x", "y")  # a process's training rows are not stored twice


def write_ensemble(path: Path, ensemble: Ensemble) -> EnsembleResult:
    result = summarise(ensemble)
    with writing(path, OUTPUT) as file:
        write_input(file, ensemble.input, ensemble.text)
        file.annotate("results", {"json": result.to_json()})
        for field in fields(Rows):
            values = getattr(ensemble.rows, field.name)
            if isinstance(values, list):
                file.write_texts(f"table/{field.name}", values)
            else:
                file.write(f"table/{field.name}", values, compress=True)
        for name in ("folds", "validation", "comparison"):
            file.write(name, getattr(ensemble, name))
        for field in fields(ensemble.learner) if ensemble.learner else ():
            if field.name not in _IN_THE_TABLE:
                file.write(f"learner/{field.name}", getattr(ensemble.learner, field.name))
        numbers = sorted(ensemble.replicas)
        file.write("replicas/numbers", np.array(numbers, np.int64))
        file.write("replicas/weights", np.array([ensemble.replicas[number] for number in numbers]), compress=True)
    return result


def read_result(path: Path) -> EnsembleResult:
    with reading(path, OUTPUT) as file:
        return _result(file)


def _result(file: File) -> EnsembleResult:
    return msgspec.json.decode(file.attributes("results")["json"], type=EnsembleResult)


def read_ensemble(path: Path) -> Ensemble:
    with reading(path, OUTPUT) as file:
        stored = file.attributes("input")
        rows = Rows(**{field.name: file.read_any(f"table/{field.name}") for field in fields(Rows)})
        ensemble = Ensemble(
            msgspec.json.decode(stored["resolved"], type=BootstrapInput),
            stored["text"],
            rows,
            folds=file.read("folds"),
            validation=file.read("validation"),
            comparison=file.read("comparison"),
            replicas=dict(zip(file.read("replicas/numbers").tolist(), file.read("replicas/weights"), strict=True)),
            device=_result(file).device,
        )
        if "learner" in file:
            ensemble.learner = _learner(file, ensemble)
    return ensemble


def _learner(file: File, ensemble: Ensemble) -> Learner:
    arrays = {name: np.asarray(file.read(f"learner/{name}")) for name in file.children("learner")}
    if ensemble.input.bootstrap.preset == "paper":
        return Network(**arrays)
    x, y = ensemble.examples(ensemble.training)
    return Process(x, y, **arrays)


def read_finished(path: Path) -> Ensemble:
    if not (ensemble := read_ensemble(path)).complete:
        raise InputError(f"{path} is unfinished. Run its bootstrap job again to complete it.")
    return ensemble
