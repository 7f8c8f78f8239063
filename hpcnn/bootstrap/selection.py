"""Where rows lie in the space of standardised features, and which to train on (Sun et al., Eqs. 2, 3 and 6)."""

import numpy as np
from scipy.spatial.distance import cdist

from hpcnn.bootstrap.rows import Rows

_MOST_TIES = 4  # or a column of ones and zeros would fill the training set in the order of the file


def standardised(features: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    reference = features if reference is None else reference
    spread = reference.std(axis=0, ddof=1)
    return (features - reference.mean(axis=0)) / np.where(spread > 0, spread, 1)


def boundary(rows: Rows, patterns: tuple[str, ...] | None, among: np.ndarray) -> np.ndarray:
    """The positions in `among` of the rows with a feature at its largest, or the target at either extreme."""
    values = np.column_stack([rows.features[:, rows.selected(patterns)], rows.target, -rows.target])[among]
    largest = (values == values.max(axis=0)) & (np.ptp(values, axis=0) > 0)
    return np.flatnonzero((largest & (largest.cumsum(axis=0) <= _MOST_TIES)).any(axis=1))


def kennard_stone(points: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` points: the `starts`, then again and again the one farthest from all that are chosen."""
    nearest = np.full(len(points), np.inf)
    for step in range(count):
        latest = starts[step] if step < len(starts) else nearest.argmax()
        nearest = np.minimum(nearest, cdist(points[[latest]], points)[0])
        nearest[latest] = -1
    return nearest < 0


def density(points: np.ndarray, training: np.ndarray) -> np.ndarray:
    """The sum of reciprocal distances, each taken as at least 1."""
    return np.array([(1 / np.maximum(cdist([point], training), 1)).sum() for point in points])
