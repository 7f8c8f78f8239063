"""An ensemble, finished or in the making, and what it predicts."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hpcnn.bootstrap.network import Network
from hpcnn.bootstrap.process import Process
from hpcnn.bootstrap.rows import Rows, families, picked
from hpcnn.bootstrap.settings import BootstrapInput

Learner = Network | Process
# A training row has the number of its fold instead.
TEST, CONFLICT = -1, -2
_USUAL_SHARE = 0.98  # of the training rows have an error bar within the domain's limit


class Factors(NamedTuple):
    """From a learner's own standard deviation to the calibrated one, and to the intervals' half-widths."""

    error: float
    within68: float
    within95: float


def calibrate(errors: np.ndarray, scales: np.ndarray) -> Factors:
    """The conformal quantiles of errors that were made out of sample."""
    ratios = np.sort(np.abs(errors) / scales)
    low, high = (ratios[min(len(ratios), math.ceil(share * (len(ratios) + 1))) - 1] for share in (0.68, 0.95))
    return Factors(float(np.sqrt(np.mean(ratios**2))), float(low), float(high))


class Predictions(NamedTuple):
    value: np.ndarray
    widths: np.ndarray  # (rows, 3), in the order of Factors
    spread: np.ndarray  # among the replicas
    outside: list[list[str]]  # why each row is beyond the training domain


@dataclass
class Ensemble:
    input: BootstrapInput
    text: str
    rows: Rows
    folds: np.ndarray
    # [k, row] is the value and standard deviation from a fit that saw neither fold k nor the row's own.
    validation: np.ndarray
    # [hidden - 1, split] is the training and test MAD. The first split is Kennard-Stone's, the rest are random.
    comparison: np.ndarray
    learner: Learner | None = None  # fitted to all the training rows
    replicas: dict[int, np.ndarray] = field(default_factory=dict)
    device: str = "cpu"

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.folds >= 0)

    @property
    def complete(self) -> bool:
        fitted = np.isfinite(self.validation[:, self.training]).all() and np.isfinite(self.comparison).all()
        return bool(fitted and self.learner and all(n in self.replicas for n in range(self.input.bootstrap.replicas)))

    def offset(self, baseline: np.ndarray) -> np.ndarray:
        """What the learner's output is added to. The paper's network takes the baseline as an input instead."""
        name = (self.input.table.baseline or "").lower()
        return 0 * baseline if self.input.bootstrap.preset == "paper" and name in self.rows.columns else baseline

    def examples(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.features[rows], (self.rows.target - self.offset(self.rows.baseline))[rows]

    def _own_fold(self) -> np.ndarray:
        return self.validation[self.folds[self.training], self.training].T

    def factors(self) -> Factors:
        value, scale = self._own_fold()
        return calibrate(value - self.rows.target[self.training], scale)

    def predict(self, columns: list[str], features: np.ndarray, baseline: np.ndarray) -> Predictions:
        """`columns` starts with the training table's. Any more were zero there, and only widen the error bars."""
        assert self.learner
        learner, known = self.learner, len(self.rows.columns)
        x, padding = features[:, :known], ((0, 0), (0, len(columns) - known))
        if isinstance(learner, Process):
            groups = families(columns, self.input.table.features)
            learner, x = replace(learner, x=np.pad(learner.x, padding), families=groups), features
        value, scale = learner.predict(x)
        replicas = np.array([self.replicas[number] for number in range(self.input.bootstrap.replicas)])
        seen = np.pad(self.rows.features[self.training], padding)
        outside = out_of_range(columns, features, seen.min(axis=0), seen.max(axis=0), self.input.table.domain)
        for row in np.flatnonzero(scale > np.quantile(self._own_fold()[1], _USUAL_SHARE)):
            outside[row].append(f"it is less like the training rows than {_USUAL_SHARE:.0%} of them are like the rest")
        spread = learner.predict_replicas(replicas, x).std(axis=0, ddof=1)
        return Predictions(value + self.offset(baseline), np.outer(scale, self.factors()), spread, outside)

    def fitted(self) -> Predictions:
        return self.predict(self.rows.columns, self.rows.features, self.rows.baseline)

    def out_of_sample(self, fitted: Predictions) -> Predictions:
        """For every row, from a fit that never saw it, with intervals calibrated without its fold."""
        value, widths = fitted.value.copy(), fitted.widths.copy()
        for fold, (values, scales) in enumerate(self.validation.swapaxes(1, 2)):
            own, rest = self.folds == fold, (self.folds != fold) & (self.folds >= 0)
            factors = calibrate((values - self.rows.target)[rest], scales[rest])
            value[own], widths[own] = values[own], np.outer(scales[own], factors)
        return fitted._replace(value=value, widths=widths)


def out_of_range(
    columns: list[str], features: np.ndarray, low: np.ndarray, high: np.ndarray, patterns: tuple[str, ...] | None
) -> list[list[str]]:
    reasons: list[list[str]] = [[] for _ in features]
    for row, column in np.argwhere(((features < low) | (features > high)) & picked(columns, patterns)):
        seen = f"{low[column]:g} to {high[column]:g}" if low[column] < high[column] else f"only {low[column]:g}"
        reasons[row].append(f"{columns[column]} is {features[row, column]:g}, and the training rows have {seen}")
    return reasons


def verdict(measurement: float, value: float, widths: np.ndarray) -> str:
    """Whether a prediction supports a measurement, by its 68% and 95% intervals."""
    gap = abs(measurement - value)
    return "supported" if gap <= widths[1] else "possible" if gap <= widths[2] else "doubtful"
