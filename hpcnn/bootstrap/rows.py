"""The columns of a table that a bootstrap job uses, as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcnn.bootstrap.settings import TableSettings
from hpcnn.errors import InputError
from hpcnn.tables import Table, matches, read_table

_MOST_GROUPS = 50
_SUMMARIES = ("total", "sum", "mean", "average")
_LARGEST = 1e100  # its square must be a number too


@dataclass(frozen=True)
class Rows:
    names: list[str]
    columns: list[str]
    features: np.ndarray  # (rows, columns)
    baseline: np.ndarray  # zero if there is none
    target: np.ndarray  # NaN is allowed only beside reported values
    uncertainty: np.ndarray  # NaN where unknown
    reported: np.ndarray  # (rows, measurements), with NaN for none
    group_names: list[str]
    groups: np.ndarray  # (rows, groups), true for a member

    def inputs(self) -> np.ndarray:
        return np.column_stack([self.features, self.baseline])

    def selected(self, patterns: tuple[str, ...] | None) -> np.ndarray:
        """Which feature columns the patterns pick. None picks all."""
        return picked(self.columns, patterns)


def distinct(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, in order, and each row's place among those."""
    places: dict[bytes, int] = {}
    twins = np.array([places.setdefault((row + 0.0).tobytes(), len(places)) for row in matrix], int)
    return np.unique(twins, return_index=True)[1], twins


def picked(columns: list[str], patterns: tuple[str, ...] | None) -> np.ndarray:
    return np.array([patterns is None or any(matches(name, one) for one in patterns) for name in columns])


def families(columns: list[str], patterns: tuple[str, ...]) -> np.ndarray:
    """For each column, the first entry of `features` that names it."""
    return np.array([next(n for n, pattern in enumerate(patterns) if matches(name, pattern)) for name in columns])


def open_table(path: Path, settings: TableSettings) -> Table:
    label = settings.name or "name"
    used = [*settings.features, settings.target, label, settings.baseline, settings.uncertainty]
    return read_table(path, [*filter(None, used), *settings.reported, *settings.groups], label)


def names_of(table: Table, settings: TableSettings) -> list[str]:
    names = table.texts(label) if table.matching(label := settings.name or "name") else table.places
    return [name or place for name, place in zip(names, table.places, strict=True)]


def feature_columns(table: Table, settings: TableSettings) -> list[str]:
    return list(dict.fromkeys(name for pattern in settings.features for name in table.require(pattern)))


def matrix_of(table: Table, columns: list[str], *, blanks: bool = False) -> np.ndarray:
    matrix = np.array([table.numbers(name, blanks=blanks) for name in columns]).reshape(-1, len(table.places)).T
    for row, column in np.argwhere(np.abs(matrix) > _LARGEST):
        raise InputError(f"{table.source}, {table.places[row]}: {columns[column]} is beyond the limit of {_LARGEST}.")
    return np.ascontiguousarray(matrix)


def baseline_of(table: Table, settings: TableSettings) -> np.ndarray:
    return matrix_of(table, [settings.baseline])[:, 0] if settings.baseline else np.zeros(len(table.places))


def reported_in(table: Table, patterns: Iterable[str]) -> np.ndarray:
    return matrix_of(table, [name for pattern in patterns for name in table.matching(pattern)], blanks=True)


def rows_of(table: Table, settings: TableSettings) -> Rows:
    columns = feature_columns(table, settings)
    for key in ("target", "baseline"):
        if (name := getattr(settings, key)) and len(table.require(name)) > 1:
            raise InputError(f"table.{key} must name one column, but {name!r} matches several.")
    if (target_name := table.require(settings.target)[0]) in [*columns, (settings.baseline or "").lower()]:
        raise InputError(
            f"The target, {target_name}, is also a feature or the baseline, so nothing would be predicted."
        )
    for key in ("domain", "boundary", "noise"):
        for pattern in getattr(settings, key) or ():
            if not picked(columns, (pattern,)).any():
                raise InputError(f"table.{key} has {pattern!r}, which is not among the features.")
    for pattern in filter(None, [settings.name, *settings.reported]):
        table.require(pattern)
    reported, target = reported_in(table, settings.reported), matrix_of(table, [target_name], blanks=True)[:, 0]
    kept = np.isfinite(target) | np.isfinite(reported).any(axis=1)
    if not kept.all() and not settings.builtin:
        raise InputError(f"{table.source}, {table.places[kept.argmin()]}: {target_name} is empty.")
    names = names_of(table, settings)
    if names[-1].lower() in _SUMMARIES:
        raise InputError(f"{table.source}, {table.places[-1]}: this looks like a summary of the other rows. Remove it.")
    features, baseline = matrix_of(table, columns), baseline_of(table, settings)
    # An exact copy is no second measurement, and would make the noise look like nothing.
    kept &= np.isin(np.arange(len(kept)), distinct(np.column_stack([features, baseline, target, reported]))[0])
    uncertainty = table.numbers(settings.uncertainty, blanks=True) if settings.uncertainty else np.nan * target
    groups = _groups(table, settings.groups)
    return Rows(
        names=[name for name, keep in zip(names, kept, strict=True) if keep],
        columns=columns,
        features=features[kept],
        baseline=baseline[kept],
        target=target[kept],
        uncertainty=uncertainty[kept],
        reported=reported[kept],
        group_names=list(groups),
        groups=np.array(list(groups.values()), bool).reshape(-1, len(kept)).T[kept],
    )


def _groups(table: Table, patterns: tuple[str, ...]) -> dict[str, np.ndarray]:
    """A column of text gives a group for each value; one of numbers gives the rows where it is not zero."""
    groups = {}
    for name in (name for pattern in patterns for name in table.require(pattern)):
        if table.is_numeric(name):
            groups[f"{name} not 0"] = np.nan_to_num(table.numbers(name, blanks=True)) != 0
            continue
        cells = np.array([cell.lower() for cell in table.texts(name)], object)
        if len(values := sorted(set(cells) - {""})) > _MOST_GROUPS:
            raise InputError(f"table.groups has {name!r}, with {len(values)} values; the limit is {_MOST_GROUPS}.")
        groups |= {f"{name}: {value}": cells == value for value in values}
    return groups
