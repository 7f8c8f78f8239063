"""Divides the rows, and the training into tasks. Each task draws its random numbers from the seed and its identity."""

import itertools
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hpcnn.bootstrap import selection
from hpcnn.bootstrap.ensemble import CONFLICT, TEST, Ensemble, Learner
from hpcnn.bootstrap.network import Network
from hpcnn.bootstrap.process import Process
from hpcnn.bootstrap.rows import Rows, distinct, families
from hpcnn.bootstrap.settings import FEWEST_ROWS, MOST_ROWS, MOST_WEIGHTS, BootstrapInput
from hpcnn.errors import InputError

WHOLE, FOLDS, COMPARISON, REPLICAS, _SPLIT, _FOLDING = range(6)
RANDOM_SPLITS = 10  # beside Kennard-Stone's, in the comparison of sizes
_CPU_BATCH, _GPU_BATCH = 4, 300
_GPU_BATCH_VALUES = 2**27


class Task(NamedTuple):
    kind: int
    first: int = 0
    second: int = 0


def _random(settings: BootstrapInput, *identity: int) -> np.random.Generator:
    return np.random.default_rng([settings.bootstrap.seed, *identity])


def start(settings: BootstrapInput, text: str, rows: Rows) -> Ensemble:
    options, folds = settings.bootstrap, np.full(len(rows.names), CONFLICT)
    usable = _usable(rows)
    _check_size(settings, rows, len(usable))
    folds[usable] = TEST
    training = usable if options.split == "none" else usable[_split(settings, rows, options.split == "random")]
    firsts, twins = distinct(rows.inputs()[training])
    folds[training] = (_random(settings, _FOLDING).permutation(len(firsts)) % options.folds)[twins]
    validation = np.full((options.folds, len(folds), 2), np.nan)
    comparison = np.full((options.compare_hidden_up_to, 1 + RANDOM_SPLITS, 2), np.nan)
    return Ensemble(settings, text, rows, folds, validation, comparison)


def _usable(rows: Rows) -> np.ndarray:
    return np.flatnonzero(np.isnan(rows.reported).all(axis=1))


def _training_count(settings: BootstrapInput, rows: int) -> int:
    return rows - math.ceil(rows * settings.bootstrap.test_share - 1e-9)


def _check_size(settings: BootstrapInput, rows: Rows, usable: int) -> None:
    options = settings.bootstrap
    if usable > MOST_ROWS[options.preset]:
        raise InputError(
            f"The table has {usable:,} rows; the {options.preset} preset takes {MOST_ROWS[options.preset]:,}."
        )
    count = len(distinct(rows.inputs()[_usable(rows)])[0])
    if options.split != "none" or options.compare_hidden_up_to:
        count = _training_count(settings, count)
    if count < FEWEST_ROWS:
        raise InputError(f"There are {count} distinct rows to train on. Calibrated intervals need {FEWEST_ROWS}.")
    target, baseline = rows.target[_usable(rows)], rows.baseline[_usable(rows)]
    if min(np.ptp(target), np.ptp(target - baseline)) <= 1e-12 * np.abs(target).max():
        raise InputError(f"{settings.table.target}, or its difference from the baseline, is the same in every row.")
    if options.preset != "paper" and options.compare_hidden_up_to:
        raise InputError('bootstrap.compare_hidden_up_to needs preset = "paper"; the default learner has no neurons.')
    weights = max(options.hidden, options.compare_hidden_up_to) * (len(rows.columns) + 2) + 1
    if options.preset == "paper" and weights > MOST_WEIGHTS:
        raise InputError(
            f"The network would have {weights:,} weights; the limit is {MOST_WEIGHTS:,}. Use fewer features."
        )


def _split(settings: BootstrapInput, rows: Rows, random_split: int) -> np.ndarray:
    """Which of the usable rows to train on. Split 0 is Kennard-Stone's. Repeats stay together, as in the folds."""
    usable = _usable(rows)
    firsts, twins = distinct(rows.inputs()[usable])
    count = _training_count(settings, len(firsts))
    if random_split:
        return (_random(settings, _SPLIT, int(random_split)).permutation(len(firsts)) < count)[twins]
    starts = twins[selection.boundary(rows, settings.table.boundary, usable)]
    points = selection.standardised(rows.features[usable[firsts]])
    return selection.kennard_stone(points, np.unique(starts), count)[twins]


def fits_to_do(ensemble: Ensemble) -> list[Task]:
    pairs = itertools.combinations_with_replacement(range(len(ensemble.validation)), 2)
    return [
        *[Task(WHOLE)] * (ensemble.learner is None),
        *(Task(COMPARISON, *place) for place in np.argwhere(np.isnan(ensemble.comparison[:, :, 0]))[::-1].tolist()),
        *(Task(FOLDS, k, j) for k, j in pairs if np.isnan(ensemble.validation[k, ensemble.folds == j]).any()),
    ]


def replicas_to_do(ensemble: Ensemble) -> list[Task]:
    """Batches are fixed by the replicas' numbers, whatever the ranks."""
    size, wanted = _CPU_BATCH, ensemble.input.bootstrap.replicas
    if ensemble.device == "gpu":
        values = len(ensemble.training) * (len(ensemble.rows.columns) + 2) * ensemble.input.bootstrap.hidden
        size = max(1, min(_GPU_BATCH, _GPU_BATCH_VALUES // values))
    batches = [range(first, min(first + size, wanted)) for first in range(0, wanted, size)]
    missing = ([number for number in batch if number not in ensemble.replicas] for batch in batches)
    return [Task(REPLICAS, numbers[0], numbers[-1] + 1) for numbers in missing if numbers]


class Trainer:
    """Does tasks on one rank. Only replicas go to a GPU: a single fit is too small for one."""

    def __init__(self, ensemble: Ensemble, gpu: int | None) -> None:
        self._ensemble, self._gpu = ensemble, gpu

    def __call__(self, task: Task) -> Any:
        ensemble = self._ensemble
        if task.kind == WHOLE:
            return self._fit(task, ensemble.training)
        if task.kind == FOLDS:
            held = np.isin(ensemble.folds, task[1:])
            return self._predict(self._fit(task, np.flatnonzero(~held & (ensemble.folds >= 0))), held)
        return self._compare(task) if task.kind == COMPARISON else self._replicas(range(*task[1:]))

    def _fit(self, task: Task, rows: np.ndarray, hidden: int = 0) -> Learner:
        settings, (x, y) = self._ensemble.input, self._ensemble.examples(rows)
        if settings.bootstrap.preset == "paper":
            return Network.train(x, y, hidden or settings.bootstrap.hidden, _random(settings, *task))
        return Process.train(x, y, *self._roles, _random(settings, *task))

    @cached_property
    def _roles(self) -> tuple[np.ndarray, np.ndarray]:
        rows, settings = self._ensemble.rows, self._ensemble.input.table
        return families(rows.columns, settings.features), np.flatnonzero(rows.selected(settings.noise))

    def _predict(self, learner: Learner, rows: np.ndarray) -> np.ndarray:
        value, scale = learner.predict(self._ensemble.rows.features[rows])
        return np.column_stack([value + self._ensemble.offset(self._ensemble.rows.baseline[rows]), scale])

    def _compare(self, task: Task) -> tuple[float, float]:
        rows = self._ensemble.rows
        usable, chosen = _usable(rows), _split(self._ensemble.input, rows, task.second)
        errors = np.abs(
            self._predict(self._fit(task, usable[chosen], task.first + 1), usable)[:, 0] - rows.target[usable]
        )
        return errors[chosen].mean(), errors[~chosen].mean()

    def _replicas(self, numbers: range) -> np.ndarray:
        ensemble, arrays = self._ensemble, np
        assert ensemble.learner
        if self._gpu is not None:
            import cupy

            cupy.cuda.Device(self._gpu).use()  # for this thread
            arrays = cupy
        x, y = ensemble.examples(ensemble.training)
        randoms = [_random(ensemble.input, REPLICAS, number) for number in numbers]
        samples = np.array([random.integers(len(y), size=len(y)) for random in randoms])
        return ensemble.learner.replicas(x, y, samples, randoms, arrays)


def enter(ensemble: Ensemble, task: Task, outcome: Any) -> None:
    if task.kind == WHOLE:
        ensemble.learner = outcome
    elif task.kind == FOLDS:
        held = np.flatnonzero(np.isin(ensemble.folds, task[1:]))
        ensemble.validation[task.first + task.second - ensemble.folds[held], held] = outcome  # under the other fold
    elif task.kind == COMPARISON:
        ensemble.comparison[task[1:]] = outcome
    else:
        ensemble.replicas.update(enumerate(outcome, task.first))
