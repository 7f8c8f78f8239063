"""A list of isotopologues as one job. Each is a DMC job with its own file, and the output tabulates them."""

import hashlib
import math
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from hpcnn import inputs
from hpcnn.dmc import output
from hpcnn.dmc.request import Request, resolve, stored_table
from hpcnn.dmc.result import DmcResult, with_error
from hpcnn.dmc.settings import DmcInput
from hpcnn.draft import Draft, refuse_differences
from hpcnn.errors import InputError
from hpcnn.molecule import substituted
from hpcnn.results import MoleculeResult, write_record
from hpcnn.storage.files import Format, reading, writing

OUTPUT = Format("hpcnn.isotopologues", 1, "the output of an hpcnn job on a list of isotopologues")


class IsotopologueResult(MoleculeResult, frozen=True, kw_only=True):
    """The four lists run in parallel. An isotopologue that has not started has None for its result."""

    complete: bool = False
    converged: bool = False
    seed: int
    names: tuple[str, ...]
    files: tuple[str, ...]  # relative to the output's folder
    isotopologues: tuple[DmcResult | None, ...] = ()
    failures: tuple[str | None, ...] = ()

    def details(self) -> list[str]:
        width, first = max(map(len, ("Isotopologue", *self.names))) + 2, self.isotopologues[0]
        lines = ["", f"{'Isotopologue':<{width}}{'ZPE, cm-1':>20}{'Less the first':>20}{'Time-step bias':>16}"]
        for name, one, failure in zip(self.names, self.isotopologues, self.failures, strict=True):
            if failure or one is None or one.zpe_cm1 is None:
                state = f"step {one.steps_done:,} of {one.steps:,}" if one else "not started"
                lines.append(f"{name:<{width}}{'FAILED' if failure else state:>20}")
                continue
            shift, bias = "", "removed" if one.time_steps else f"{one.time_step_bias_cm1:+.2f}"
            if first and one is not first and first.zpe_cm1 and first.zpe_error_cm1 and one.zpe_error_cm1:
                shift = with_error(one.zpe_cm1 - first.zpe_cm1, math.hypot(one.zpe_error_cm1, first.zpe_error_cm1))
            lines.append(
                f"{name:<{width}}{with_error(one.zpe_cm1, one.zpe_error_cm1):>20}{shift:>20}"
                f"{bias:>16}{'' if one.converged else '  NOT CONVERGED'}"
            )
        return lines


class Index(NamedTuple):
    """What the list's own file holds. The dictionaries are by name."""

    input: DmcInput  # of the first member
    table: IsotopologueResult  # without the members' results
    superseded: dict[str, str]  # the fingerprints of files that --overwrite discarded, which stay until replaced
    failures: dict[str, str]  # a member's file lacks a failure that came before its first checkpoint

    def is_superseded(self, name: str, file: Path) -> bool:
        return name in self.superseded and self.superseded[name] == _fingerprint(file)


def resolve_list(draft: Draft, overwrite: bool) -> tuple[list[Request], Index]:
    """The jobs, once all of them are known to be compatible with any earlier work, and their index."""
    earlier = draft.earlier(_read_index, overwrite)
    members = read_result(draft.output).isotopologues if earlier else ()
    has_work = any(one and (one.steps_done or (one.preparation_seconds and not one.failure)) for one in members)
    dmc = stored_table(earlier.input) | draft.table if earlier and has_work else draft.table
    given = inputs.convert(draft.tables | {"dmc": {"seed": draft.table.get("seed", 0)}}, DmcInput).dmc.seed
    seed = given if "seed" in draft.table else earlier.table.seed if earlier else inputs.random_seed()
    if earlier and earlier.table.seed != seed:
        refuse_differences(draft.output, [f"dmc.seed is {earlier.table.seed} in the file and {seed} in the input"])
    requests: dict[str, Request] = {}
    for labels in draft.typed.molecule.isotopologues:
        member = copy(draft)
        member.molecule = substituted(draft.molecule, labels)
        if (name := _name(member.molecule.symbols)) in requests:
            raise InputError(f"molecule.isotopologues has {name} twice.")
        member.output = draft.output.with_name(f"{draft.output.stem}-{name}{draft.output.suffix}")
        draft.reserve(member.output)
        # By name, so that the errors are independent and the list can be reordered or added to.
        member.table = dmc | {"seed": int(hashlib.sha256(f"{seed} {name}".encode()).hexdigest()[:12], 16)}
        requests[name] = resolve(member, overwrite or bool(earlier and earlier.is_superseded(name, member.output)))
    listed = list(requests.values())
    files = tuple(request.output.name for request in listed)
    table = IsotopologueResult(
        atoms=draft.molecule.symbols, potential="", seed=seed, names=tuple(requests), files=files
    )
    superseded = {name: _fingerprint(request.output) for name, request in requests.items() if request.discards_work}
    return listed, Index(listed[0].input, table, superseded, {})


def write_index(draft: Draft, index: Index) -> None:
    with writing(draft.output, OUTPUT) as file:
        write_record(file, index.input, draft.text, index.table)
        file.annotate("superseded", index.superseded)
        file.annotate("failures", index.failures)


def read_result(path: Path) -> IsotopologueResult:
    """Read from the members' own files, so it is never behind them."""
    index, results, failures = _read_index(path), [], []
    remarks: dict[str, list[str]] = {}
    for name, file in zip(index.table.names, map(path.with_name, index.table.files), strict=True):
        one = output.read_result(file) if file.exists() and not index.is_superseded(name, file) else None
        results.append(one)
        failures.append(index.failures.get(name, one.failure if one else None))
        for note in filter(None, (failures[-1], *(one.notes if one else ()))):
            remarks.setdefault(note, []).append(name)
    return msgspec.structs.replace(
        index.table,
        isotopologues=tuple(results),
        failures=tuple(failures),
        complete=not any(failures) and all(one and one.complete for one in results),
        converged=not any(failures) and all(one and one.converged for one in results),
        notes=tuple(f"{', '.join(names)}: {note}" for note, names in remarks.items()),
    )


def _read_index(path: Path) -> Index:
    with reading(path, OUTPUT) as file:
        return Index(
            msgspec.json.decode(file.attributes("input")["resolved"], type=DmcInput),
            msgspec.convert(file.attributes("results"), IsotopologueResult),
            file.attributes("superseded"),
            file.attributes("failures"),
        )


def _fingerprint(member: Path) -> str:
    """A result includes its wall time, so it differs even from one with the same input and seed."""
    try:
        return hashlib.sha256(output.read_result(member).to_json().encode()).hexdigest()
    except InputError:
        return "unreadable"


def _name(symbols: tuple[str, ...]) -> str:
    """A formula that keeps the order of the atoms, such as CH3DH. An isotope's number follows an underscore."""
    runs = [(symbol, len(list(run))) for symbol, run in groupby(symbols)]
    return "".join(f"{'_' * symbol[0].isdigit()}{symbol}{count if count > 1 else ''}" for symbol, count in runs).lstrip(
        "_"
    )
