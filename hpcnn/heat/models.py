"""The models that turn records into predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpcnn.bootstrap.ensemble import Ensemble, Predictions, calibrate, out_of_range
from hpcnn.bootstrap.output import read_finished
from hpcnn.bootstrap.rows import matrix_of, picked
from hpcnn.errors import InputError
from hpcnn.heat import database, descriptors, published
from hpcnn.heat.descriptors import PAPER_COLUMNS
from hpcnn.heat.record import Record
from hpcnn.inputs import expand_home, suggestion

SHIPPED = ("default", "paper", "published")


class Published:
    """It has no replicas. Its intervals come from its errors on those of hpcnn's molecules that are in its ranges."""

    learnt_on_xtb = False

    def predict(self, records: Sequence[Record], held_out: Sequence[bool]) -> Predictions:
        table = database.table()
        known, measured = matrix_of(table, list(PAPER_COLUMNS)), table.numbers("heat_kcal_mol", blanks=True)
        errors = (published.heats(known) - measured)[[not reasons for reasons in self._outside(known)]]
        errors = errors[np.isfinite(errors)]
        features = np.array([[one[name] for name in PAPER_COLUMNS] for one in map(descriptors.simple, records)])
        widths = np.tile(calibrate(errors, np.ones(len(errors))), (len(records), 1))
        return Predictions(published.heats(features), widths, np.full(len(records), np.nan), self._outside(features))

    def _outside(self, features: np.ndarray) -> list[list[str]]:
        columns = list(PAPER_COLUMNS)
        return out_of_range(columns, features, published.LOW[:-1], published.HIGH[:-1], None)


class Trained:
    learnt_on_xtb = True

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble

    def predict(self, records: Sequence[Record], held_out: Sequence[bool]) -> Predictions:
        """A molecule that is `held_out` gets the correction of a fit that never saw it."""
        ensemble, settings = self._ensemble, self._ensemble.input.table
        found = database.as_columns([descriptors.simple(one) | descriptors.fragments(one) for one in records])
        used = np.array(list(found))[picked(list(found), settings.features)].tolist()
        columns, zero = list(dict.fromkeys([*ensemble.rows.columns, *used])), np.zeros(len(records))
        baseline = found[settings.baseline.lower()] if settings.baseline else zero
        predicted = ensemble.predict(columns, np.column_stack([found.get(name, zero) for name in columns]), baseline)
        twins = {row: database.identify(records[row]) for row in np.flatnonzero(held_out).tolist()}
        if twins := {row: name for row, name in twins.items() if name in ensemble.rows.names}:
            fitted = ensemble.fitted()
            unseen = ensemble.out_of_sample(fitted)
            for row, name in twins.items():
                twin = ensemble.rows.names.index(str(name))
                predicted.value[row] += unseen.value[twin] - fitted.value[twin]
                predicted.widths[row] = unseen.widths[twin]
        return predicted


def load_model(name: str | Path) -> Published | Trained:
    if (shipped := str(name).lower()) == "published":
        return Published()
    path = database.FOLDER / f"{shipped}.h5" if shipped in SHIPPED else expand_home(name)
    if not path.exists():
        raise InputError(f"There is no model or file {str(name)!r}. {suggestion(shipped, list(SHIPPED))}")
    ensemble = read_finished(path)
    if not ensemble.input.table.builtin or ensemble.input.table.target.lower() != "heat_kcal_mol":
        raise InputError(f"{path} was not trained on hpcnn's table of heats. `hpcnn predict` applies it to a table.")
    return Trained(ensemble)
