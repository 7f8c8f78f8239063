"""Shows a list of predictions as text, as JSON or as a CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hpcnn.tables import write_table


class Listing:
    title = ""
    headings: tuple[str, ...] = ("Name", "Value", "Error", "68% interval", "95% interval")

    def __init__(self, predictions: Sequence[Any]) -> None:
        self._predictions = predictions

    def cells(self, one: Any) -> Sequence[str]:
        intervals = (f"{low:.5g} to {high:.5g}" for low, high in (one.interval68, one.interval95))
        return one.name, f"{one.value:.6g}", f"{one.error:.2g}", *intervals

    def _lines(self) -> Iterator[str]:
        table = [self.headings, *map(self.cells, self._predictions)]
        first, *widths = (min(60, max(map(len, column))) for column in zip(*table, strict=True))
        for (name, *cells), one in zip(table, [None, *self._predictions], strict=True):
            yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            if one and one.outside:
                yield f"  Outside the training domain, so the intervals may not hold: {'; '.join(one.outside)}."
            if one and one.reported:
                yield f"  Reported values: {', '.join(f'{each.value:g} is {each.verdict}' for each in one.reported)}."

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
            row[name] = "; ".join(f"{one.verdict} {one.value:g}" for one in value)
        else:
            row[name] = "; ".join(value) if isinstance(value, tuple) else value
    return row
