"""A list of isotopologues as one job. Each is a DMC job with its own file, and the output tabulates them."""

import hashlib
import math
from copy import copy
from itertools import groupby
from pathlib import Path

import msgspec

from hpcnn import inputs
from hpcnn.dmc import output
from hpcnn.dmc.request import Request, resolve
from hpcnn.dmc.result import DmcResult, with_error
from hpcnn.dmc.settings import DmcInput
from hpcnn.draft import Draft, refuse_differences
from hpcnn.errors import InputError, JobError
from hpcnn.molecule import substituted
from hpcnn.results import Result, write_record
from hpcnn.storage.files import Format, reading, writing

OUTPUT = Format("hpcnn.isotopologues", 1, "the output of an hpcnn job on a list of isotopologues")


class IsotopologueResult(Result, frozen=True, kw_only=True):
    """The three lists run in parallel. An isotopologue that has not started has None for its result."""

    complete: bool = False
    converged: bool = False
    seed: int
    names: tuple[str, ...]
    files: tuple[str, ...]  # relative to the output's folder
    isotopologues: tuple[DmcResult | None, ...] = ()

    def details(self) -> list[str]:
        width, first = max(map(len, ("Isotopologue", *self.names))) + 2, self.isotopologues[0]
        lines = ["", f"{'Isotopologue':<{width}}{'ZPE, cm-1':>20}{'Less the first':>20}{'Time-step bias':>16}"]
        for name, one in zip(self.names, self.isotopologues, strict=True):
            if one is None or one.zpe_cm1 is None:
                state = f"step {one.steps_done:,} of {one.steps:,}" if one else "not started"
                lines.append(f"{name:<{width}}{'FAILED' if one and one.failure else state:>20}")
                continue
            shift = ""
            if first and one is not first and first.zpe_cm1 and first.zpe_error_cm1 and one.zpe_error_cm1:
                shift = with_error(one.zpe_cm1 - first.zpe_cm1, math.hypot(one.zpe_error_cm1, first.zpe_error_cm1))
            lines.append(
                f"{name:<{width}}{with_error(one.zpe_cm1, one.zpe_error_cm1):>20}{shift:>20}"
                f"{one.time_step_bias_cm1:+16.2f}{'' if one.converged else '  NOT CONVERGED'}"
            )
        return lines


def resolve_list(draft: Draft, overwrite: bool) -> tuple[list[Request], IsotopologueResult]:
    """The jobs, once all of them are known to be compatible with any earlier work, and their empty table."""
    earlier = draft.earlier(_read_index, overwrite)
    given = inputs.convert(draft.tables | {"dmc": {"seed": draft.table.get("seed", 0)}}, DmcInput).dmc.seed
    seed = given if "seed" in draft.table else earlier.seed if earlier else inputs.random_seed()
    if earlier and earlier.seed != seed:
        refuse_differences(draft.output, [f"dmc.seed is {earlier.seed} in the file and {seed} in the input"])
    requests: dict[str, Request] = {}
    for labels in draft.typed.molecule.isotopologues:
        member = copy(draft)
        member.molecule = substituted(draft.molecule, labels)
        if (name := _name(member.molecule.symbols)) in requests:
            raise InputError(f"molecule.isotopologues has {name} twice.")
        member.output = draft.output.with_name(f"{draft.output.stem}-{name}{draft.output.suffix}")
        # By name, so that the errors are independent and the list can be reordered or added to.
        member.table = draft.table | {"seed": int(hashlib.sha256(f"{seed} {name}".encode()).hexdigest()[:12], 16)}
        requests[name] = resolve(member, overwrite)
    files = tuple(request.output.name for request in requests.values())
    index = IsotopologueResult(
        atoms=draft.molecule.symbols, potential="", seed=seed, names=tuple(requests), files=files
    )
    return list(requests.values()), index


def write_index(draft: Draft, requests: list[Request], index: IsotopologueResult) -> None:
    """Also removes the files that --overwrite discards, which the table would otherwise show as new."""
    with writing(draft.output, OUTPUT) as file:
        write_record(file, requests[0].input, draft.text, index)
    try:
        for request in requests:
            if not request.earlier:
                request.output.unlink(missing_ok=True)
    except OSError as error:
        raise JobError(f"Could not remove {error.filename}: {error.strerror}.") from error


def read_result(path: Path) -> IsotopologueResult:
    """Read from the members' own files, so it is never behind them."""
    index = _read_index(path)
    files = [path.with_name(name) for name in index.files]
    results = tuple(output.read_result(file) if file.exists() else None for file in files)
    remarks: dict[str, list[str]] = {}
    for name, one in zip(index.names, results, strict=True):
        for note in filter(None, (one.failure, *one.notes) if one else ()):
            remarks.setdefault(note, []).append(name)
    return msgspec.structs.replace(
        index,
        isotopologues=results,
        complete=all(one and one.complete for one in results),
        converged=all(one and one.converged for one in results),
        notes=tuple(f"{', '.join(names)}: {note}" for note, names in remarks.items()),
    )


def _read_index(path: Path) -> IsotopologueResult:
    with reading(path, OUTPUT) as file:
        return msgspec.convert(file.attributes("results"), IsotopologueResult)


def _name(symbols: tuple[str, ...]) -> str:
    """A formula that keeps the order of the atoms, such as CH3DH. An isotope's number follows an underscore."""
    runs = [(symbol, len(list(run))) for symbol, run in groupby(symbols)]
    return "".join(f"{'_' * symbol[0].isdigit()}{symbol}{count if count > 1 else ''}" for symbol, count in runs).lstrip(
        "_"
    )
