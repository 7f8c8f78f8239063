"""Shows a list of predictions as text, as JSON or as a CSV."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hpcnn.tables import write_table


def rounded(value: float, error: float) -> str:
    """To the second digit of its error."""
    return f"{value:.{max(0, 1 - math.floor(math.log10(error or 1e-15)))}f}"


class Listing:
    title = ""
    headings: tuple[str, ...] = ("Name", "Value", "Error", "68% interval", "95% interval")

    def __init__(self, predictions: Sequence[Any]) -> None:
        self._predictions = predictions

    def cells(self, one: Any) -> Sequence[str]:
        intervals = (" to ".join(rounded(end, one.error) for end in ends) for ends in (one.interval68, one.interval95))
        return one.name, rounded(one.value, one.error), f"{one.error:.2g}", *intervals

    def _lines(self) -> Iterator[str]:
        table = [self.headings, *map(self.cells, self._predictions)]
        first, *widths = (min(60, max(map(len, column))) for column in zip(*table, strict=True))
        for (name, *cells), one in zip(table, [None, *self._predictions], strict=True):
            yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            if one and one.outside:
                yield f"  Outside the training domain, so the intervals may not hold: {'; '.join(one.outside)}."
            if one and one.reported:
                yield f"  Reported values: {', '.join(f'{each.value} is {each.verdict}' for each in one.reported)}."

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.title, *self._lines()]))

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self._predictions)).decode()

    def write(self, path: Path | None) -> None:
        if path:
            write_table(path, map(_flat, self._predictions))


def _flat(prediction: msgspec.Struct) -> dict[str, Any]:
    row = {}
    for name, value in msgspec.structs.asdict(prediction).items():
        if name.startswith("interval"):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif name == "reported":
            row[name] = "; ".join(f"{one.verdict} {one.value}" for one in value)
        else:
            row[name] = "; ".join(value) if isinstance(value, tuple) else value
    return row
