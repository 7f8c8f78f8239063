"""The shipped database: measured heats of formation, and the record that hpcnn computed for each molecule."""

import csv
import functools
import gzip
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from hpcnn.heat import descriptors
from hpcnn.heat.record import Record
from hpcnn.tables import Table, matches, read_table

FOLDER = Path(__file__).parents[1] / "data" / "heats"
EXPERIMENT, RECORDS, LEFT_OUT = (FOLDER / name for name in ("experiment.csv", "records.jsonl.gz", "left_out.csv"))


def experiment() -> Table:
    return read_table(EXPERIMENT, ["name", "smiles"])


@functools.cache
def records() -> dict[str, Record]:
    """By the molecules' SMILES."""
    decoder = msgspec.json.Decoder(tuple[str, Record])
    return dict(decoder.decode_lines(gzip.decompress(RECORDS.read_bytes())))


def write(outcomes: Iterable[tuple[str, str, Record | str]]) -> None:
    """Takes each molecule's name and SMILES, with its record or the reason why it has none."""
    rows = list(outcomes)
    lines = msgspec.json.Encoder().encode_lines([row[1:] for row in rows if isinstance(row[2], Record)])
    RECORDS.write_bytes(gzip.compress(lines, mtime=0))
    with LEFT_OUT.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("name", "smiles", "reason"), *(row for row in rows if isinstance(row[2], str))])
    records.cache_clear()


def table(wanted: Sequence[str] = ()) -> Table:
    """The molecules that have a record. The many columns of fragments are added only if some are `wanted`."""
    measured = experiment()
    rows = [row for row, smiles in enumerate(measured.texts("smiles")) if smiles in records()]
    columns = {name: [cells[row] for row in rows] for name, cells in measured.columns.items()}
    found = [records()[smiles] for smiles in columns["smiles"]]
    numbers = as_columns([descriptors.simple(record) for record in found])
    if not all(any(matches(name, pattern) for name in numbers) for pattern in wanted):
        numbers |= dict(sorted(as_columns([descriptors.fragments(record) for record in found]).items()))
    species = {"species": [descriptors.kind(record) for record in found]}
    return Table("The table of heats", columns | species | numbers, columns["name"])


def as_columns(rows: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """What a row leaves out is zero."""
    columns = {name: np.zeros(len(rows)) for name in dict.fromkeys(name for row in rows for name in row)}
    for number, row in enumerate(rows):
        for name, value in row.items():
            columns[name][number] = value
    return columns


def identify(record: Record) -> str | None:
    """The name of the same molecule in the database. Among stereoisomers, it is the one nearest in energy."""
    formula, measured = (record.multiplicity, *sorted(record.elements)), experiment()

    def bonding(one: Record) -> object:
        return descriptors.constitution(one.elements, descriptors.linked(one))

    matching = [
        (abs(other.b3lyp_hartree[-1] - record.b3lyp_hartree[-1]), name)
        for name, smiles in zip(measured.texts("name"), measured.texts("smiles"), strict=True)
        if (other := records().get(smiles))
        and (other.multiplicity, *sorted(other.elements)) == formula
        and bonding(other) == bonding(record)
    ]
    return min(matching)[1] if matching else None
