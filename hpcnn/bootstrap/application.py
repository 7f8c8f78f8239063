"""Applies a finished ensemble to a new table."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpcnn.bootstrap import rows
from hpcnn.bootstrap.ensemble import Predictions, verdict
from hpcnn.bootstrap.output import read_finished


class Measurement(msgspec.Struct, frozen=True):
    value: float
    verdict: str


class Prediction(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    value: float
    error: float  # one standard deviation
    interval68: tuple[float, float]
    interval95: tuple[float, float]
    spread: float | None  # among the replicas
    in_domain: bool
    outside: tuple[str, ...]  # the reasons
    reported: tuple[Measurement, ...]


def prediction(name: str, predicted: Predictions, row: int, reported: Any) -> Prediction:
    value, widths, spread = float(predicted.value[row]), predicted.widths[row], float(predicted.spread[row])
    error, within68, within95 = widths.tolist()
    return Prediction(
        name=name,
        value=value,
        error=error,
        interval68=(value - within68, value + within68),
        interval95=(value - within95, value + within95),
        spread=spread if np.isfinite(spread) else None,
        in_domain=not predicted.outside[row],
        outside=tuple(predicted.outside[row]),
        reported=tuple(Measurement(float(one), verdict(one, value, widths)) for one in reported if np.isfinite(one)),
    )


def predict_table(ensemble_file: str | Path, table_file: str | Path) -> list[Prediction]:
    """The table needs the ensemble's feature and baseline columns."""
    ensemble = read_finished(Path(ensemble_file))
    settings = ensemble.input.table
    table = rows.open_table(Path(table_file), settings)
    columns = list(dict.fromkeys([*ensemble.rows.columns, *rows.feature_columns(table, settings)]))
    predicted = ensemble.predict(columns, rows.matrix_of(table, columns), rows.baseline_of(table, settings))
    named = zip(rows.names_of(table, settings), rows.reported_in(table, settings.reported), strict=True)
    return [prediction(name, predicted, row, reported) for row, (name, reported) in enumerate(named)]
