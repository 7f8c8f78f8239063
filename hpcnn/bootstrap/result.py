"""How well an ensemble does on rows that it has not seen."""

import msgspec
import numpy as np

from hpcnn.bootstrap.ensemble import CONFLICT, TEST, Ensemble, Predictions, verdict
from hpcnn.results import Result


class Score(msgspec.Struct, frozen=True):
    """In the unit of the target."""

    rows: int
    baseline_mad: float
    baseline_rms: float
    mad: float
    rms: float
    largest: float
    largest_name: str
    coverage68: float
    coverage95: float


class EnsembleResult(Result, frozen=True, kw_only=True):
    complete: bool
    preset: str
    target: str
    features: int
    training_rows: int
    replicas: int
    replicas_done: int
    seed: int
    device: str
    training_mad: float | None = None
    cross_validation: Score | None = None  # on the training rows
    test: Score | None = None
    mean_spread: float | None = None  # among the replicas, on the test rows
    spread_overlap: float | None = None  # the share of those rows where it meets the target's own error bar

    def rows(self) -> dict[str, str]:
        lines = {
            "Ensemble": f"{self.target} from {self.features:,} features and {self.training_rows:,} rows",
            "Replicas": f"{self.replicas_done} of {self.replicas}, {self.preset} preset, seed {self.seed}",
        }
        if not self.complete:
            return lines | {"Status": "unfinished"}
        lines["Training"] = f"MAD {self.training_mad:.3g}"
        for name, one in (("Cross-validation", self.cross_validation), ("Test", self.test)):
            if one:
                lines[name] = (
                    f"MAD {one.mad:.3g} (baseline {one.baseline_mad:.3g}), RMS {one.rms:.3g} on {one.rows:,} rows; "
                    f"the 68% and 95% intervals hold {one.coverage68:.1%} and {one.coverage95:.1%}"
                )
        if self.test:
            lines["Bootstrap spread"] = f"mean {self.mean_spread:.3g}; meets {self.spread_overlap:.0%} of the test rows"
        return lines


def score(ensemble: Ensemble, predicted: Predictions, members: np.ndarray) -> Score | None:
    rows = ensemble.rows
    if not len(chosen := np.flatnonzero(members & np.isfinite(rows.target))):
        return None
    raw, errors = (np.abs(values - rows.target)[chosen] for values in (rows.baseline, predicted.value))
    sizes = raw.mean(), np.sqrt(np.mean(raw**2)), errors.mean(), np.sqrt(np.mean(errors**2)), errors.max()
    baseline_mad, baseline_rms, mad, rms, largest = map(float, sizes)
    within68, within95 = (errors[:, None] <= predicted.widths[chosen, 1:]).mean(axis=0).tolist()
    worst = rows.names[chosen[errors.argmax()]]
    return Score(len(chosen), baseline_mad, baseline_rms, mad, rms, largest, worst, within68, within95)


def summarise(ensemble: Ensemble) -> EnsembleResult:
    options, rows = ensemble.input.bootstrap, ensemble.rows
    result = EnsembleResult(
        complete=ensemble.complete,
        preset=options.preset,
        target=ensemble.input.table.target,
        features=len(rows.columns),
        training_rows=len(ensemble.training),
        replicas=options.replicas,
        replicas_done=sum(number < options.replicas for number in ensemble.replicas),
        seed=options.seed,
        device=ensemble.device,
    )
    if not result.complete:
        return result
    fitted, test = ensemble.fitted(), ensemble.folds == TEST
    unseen, errors = ensemble.out_of_sample(fitted), np.abs(fitted.value - rows.target)
    meets = errors <= fitted.spread + np.nan_to_num(rows.uncertainty)
    return msgspec.structs.replace(
        result,
        training_mad=float(errors[ensemble.training].mean()),
        cross_validation=score(ensemble, unseen, ensemble.folds >= 0),
        test=score(ensemble, unseen, test),
        mean_spread=float(fitted.spread[test].mean()) if test.any() else None,
        spread_overlap=float(meets[test].mean()) if test.any() else None,
    )


def conflicts(ensemble: Ensemble, predicted: Predictions) -> list[tuple[int, list[tuple[float, str]]]]:
    """Each row that has reported values, with the verdict on each."""
    found = []
    for row in np.flatnonzero(ensemble.folds == CONFLICT).tolist():
        values = ensemble.rows.reported[row]
        judged = [
            (one, verdict(one, predicted.value[row], predicted.widths[row])) for one in values if np.isfinite(one)
        ]
        found.append((row, judged))
    return found
