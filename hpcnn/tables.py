"""Reads tables as people and spreadsheets save them, and writes them so that text stays text."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from hpcnn.errors import InputError
from hpcnn.inputs import expand_home, read_text, suggestion
from hpcnn.storage.files import replacing

_LARGEST_MEGABYTES, _TITLE_LINES = 100, 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Table:
    """Columns by their names in lower case. Each holds the cells of a file, or ready numbers."""

    def __init__(self, source: str, columns: Mapping[str, Any], places: Sequence[str], separator: str = ",") -> None:
        self.source, self.columns, self.places, self._separator = source, dict(columns), list(places), separator

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.columns if matches(name, pattern)]

    def require(self, pattern: str) -> list[str]:
        if not (names := self.matching(pattern)):
            hint = suggestion(pattern.lower(), list(self.columns)[:100])
            raise InputError(f"{self.source} has no column {pattern!r}. {hint}")
        return names

    def texts(self, name: str) -> list[str]:
        return [str(cell) for cell in self.columns[self.require(name)[0]]]

    def is_numeric(self, name: str) -> bool:
        return all(_NUMBER.fullmatch(cell) for cell in self.texts(name) if cell)

    def numbers(self, name: str, *, blanks: bool = False) -> np.ndarray:
        """An empty cell is NaN if `blanks` are allowed."""
        cells = self.columns[self.require(name)[0]]
        if isinstance(cells, np.ndarray):
            return cells
        cells = [cell.replace("\N{MINUS SIGN}", "-") for cell in cells]
        values = [float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan for cell in cells]
        for row in np.flatnonzero(~np.isfinite(values)):
            if cells[row] or not blanks:
                found = f"{cells[row][:50]!r}, which is not a number" if cells[row] else "empty"
                raise InputError(f"{self.source}, {self.places[row]}: {name} is {found}.")
        self._check_marks(name, cells)
        return np.array(values)

    def _check_marks(self, name: str, cells: list[str]) -> None:
        """A comma is the decimal mark, unless it, or a point, could be marking thousands."""
        commas, points = ([row for row, cell in enumerate(cells) if mark in cell] for mark in ",.")
        doubtful = [row for row in commas + points if _PERHAPS_THOUSANDS.fullmatch(cells[row])]
        if commas and points:
            suspects = doubtful
        elif self._separator == ";" and points:
            others = itertools.chain.from_iterable(self.columns.values())
            suspects = (
                points if doubtful == points and any("," in one and _NUMBER.fullmatch(one) for one in others) else []
            )
        else:
            suspects = commas if doubtful == commas and self._separator != ";" else []
        if suspects:
            raise InputError(
                f"{self.source}, {self.places[suspects[0]]}: in {name}, {cells[suspects[0]]!r} could hold a decimal "
                "mark or a thousands mark. Save the numbers with decimal points and no thousands marks."
            )


def matches(name: str, pattern: str) -> bool:
    """Only * is special, since brackets often hold a column's unit."""
    return name == pattern.lower() or (
        "*" in pattern and fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", pattern.lower()))
    )


def read_table(path: Path, expected: Sequence[str], label: str = "name") -> Table:
    """The header is the line, and the separator the one, that give the most of the `expected` names or patterns."""
    text = read_text(path, "table", _LARGEST_MEGABYTES)

    def merit(choice: tuple[str, int, list[str]]) -> tuple[int, int]:
        names = [cell.lower() for cell in choice[2] if cell]
        return sum(any(matches(name, pattern) for name in names) for pattern in expected), len(names)

    try:
        starts = [(mark, *row) for mark in ",;\t" for row in itertools.islice(_rows(text, mark), _TITLE_LINES)]
        if not starts:
            raise InputError(f"{path} is empty.")
        separator, top, header = max(starts, key=merit)
        rows = [(number, cells) for number, cells in _rows(text, separator, strict=True) if number > top]
    except csv.Error as error:
        raise InputError(f"{path} is not a table, or has a stray quotation mark: {error}.") from None
    while not header[-1]:
        del header[-1]
    positions: dict[str, int] = {}
    for position, name in enumerate(header):
        is_repeat = name and positions.setdefault(name.lower(), position) != position
        if is_repeat and any(matches(name.lower(), pattern) for pattern in expected):
            raise InputError(f"{path} has two columns named {name!r}.")
    if not rows:
        raise InputError(f"{path} has no rows below its header.")
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: more cells than columns. A name with {separator!r} in it needs quotes."
            )
        cells += [""] * (len(header) - len(cells))
    columns = {name: [cells[position] for _, cells in rows] for name, position in positions.items()}
    names = columns.get(label.lower(), [""] * len(rows))
    places = [f"line {number}" + f" ({name})" * bool(name) for (number, _), name in zip(rows, names, strict=True)]
    return Table(str(path), columns, places, separator)


def _rows(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    start = 1
    for cells in reader:
        swallowed = (line for cell in cells for line in cell.split("\n")[1:])
        if strict and any(line.count(separator) >= len(cells) - 1 for line in swallowed if line):
            raise csv.Error(f"a cell that starts on line {start} runs on over other rows")
        if any(cells := [cell.strip() for cell in cells]):
            yield start, cells
        start = reader.line_num + 1


def write_table(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""

    def shown(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            if not number:
                writer.writerow(map(shown, row))
            writer.writerow(map(shown, row.values()))


def check_destination(path: Path | None, inputs: Iterable[str | Path]) -> None:
    if path is None:
        return
    if (
        path.suffix.lower() != ".csv"
        or path.is_dir()
        or path.resolve() in {Path(os.path.realpath(expand_home(one))) for one in inputs}
    ):
        raise InputError(f"The output must be a file of its own, whose name ends in .csv, not {path}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the output.")
