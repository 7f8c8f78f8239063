"""Averages and projections of the squared wave function, from descendant-weighted snapshots."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcnn.analysis.short_series import standard_error
from hpcnn.errors import InputError

FEWEST_SNAPSHOTS = 8
_MOST_BINS = 100_000
# A cluster has thousands of distances for each walker, so blocks are sized to keep their values in the cache.
_BLOCK_VALUES, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2**15, 256, 4096

Quantity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    """One run's walkers at one step."""

    run: int
    step: int
    coordinates: np.ndarray  # (n, atoms, 3) in bohr, atoms in the order of the geometry file
    weights: np.ndarray  # with these the walkers sample psi, times the guide if there is one
    descendant_weights: np.ndarray  # with these, psi squared


class Estimate(NamedTuple):
    value: float
    error: float


class Projection(NamedTuple):
    edges: np.ndarray  # (bins + 1,)
    density: np.ndarray  # probability for each unit of the quantity
    error: np.ndarray  # one standard error of each bin
    outside: float  # the probability that no bin holds


class Series:
    """What `measure` gives for each snapshot. One snapshot is in memory at a time."""

    def __init__(self, snapshots: Iterable[Snapshot], measure: Callable[[Snapshot], ArrayLike]) -> None:
        runs = defaultdict(list)
        for snapshot in snapshots:
            runs[snapshot.run].append(np.atleast_1d(measure(snapshot)))
        rows = [row for run in runs.values() for row in run]
        if len(rows) < FEWEST_SNAPSHOTS:
            raise InputError(
                f"An error bar needs at least {FEWEST_SNAPSHOTS} snapshots, and there are {len(rows)}. "
                "Raise dmc.steps or, if the input has no [dmc.snapshots] table, start a new job with one."
            )
        if len({row.shape for row in rows}) > 1:
            raise InputError("The quantity must return the same number of values for every walker.")
        self.values = np.array(rows)  # (snapshots, ...), run after run
        # Runs of unequal length are joined end to end, which only spreads a few blocks over two of them.
        self._runs = len(runs) if len(set(map(len, runs.values()))) == 1 else 1

    def estimate(self, values: np.ndarray) -> Estimate:
        """The mean and standard error of (snapshots,), in the order of `self.values`."""
        return Estimate(float(values.mean()), standard_error(values.reshape(self._runs, -1)))


def expectation(snapshots: Iterable[Snapshot], quantity: Quantity) -> Estimate:
    """The mean of `quantity`, which maps (n, atoms, 3) in bohr to (n,), with its standard error."""
    series = Series(snapshots, lambda snapshot: moments(snapshot, quantity)[0].mean())
    return series.estimate(series.values[:, 0])


def moments(snapshot: Snapshot, quantity: Quantity) -> np.ndarray:
    """(2, k): the mean and the variance over psi squared of each of the quantity's k values."""
    origin, sums = None, 0.0
    for (values,), shares in _samples(snapshot.coordinates, snapshot.descendant_weights, [quantity]):
        # Measured from one walker, or an offset such as a total energy would cancel the variance away.
        origin = values[0] if origin is None else origin
        offsets = values - origin
        sums = sums + np.array([shares @ offsets, shares @ offsets**2])
    mean, square = np.asarray(sums)
    return np.array([origin + mean, np.maximum(square - mean**2, 0)])


def mean_and_width(series: Series, means: np.ndarray, variances: np.ndarray) -> tuple[Estimate, Estimate]:
    """From the `moments` (snapshots, k) of equivalent values. The width is their standard deviation over psi^2."""
    variance, error = series.estimate((variances + (means - means.mean()) ** 2).mean(axis=1))
    width = math.sqrt(variance)
    return series.estimate(means.mean(axis=1)), Estimate(width, error / (2 * width) if width else 0.0)


def projection(snapshots: Iterable[Snapshot], quantity: Quantity, bins: int | ArrayLike) -> Projection:
    """The distribution of `quantity`, which maps (n, atoms, 3) in bohr to (n,), or to (n, k) to average k of them.

    `bins` is their edges, or a number of equal bins, which then span the values in the first snapshot.
    """
    (edges,), density, error, outside = joint_projection(snapshots, [quantity], [bins])
    return Projection(edges, density, error, outside)


def joint_projection(
    snapshots: Iterable[Snapshot],
    quantities: Sequence[Quantity],
    bins: Sequence[int | ArrayLike],
    columns: np.ndarray | None = None,
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, float]:
    """As `projection`, with an axis for each quantity.

    Each row of `columns` names one value of each quantity to count together. By default all combinations count.
    """
    edges = [_given_edges(one) for one in bins]
    if (count := math.prod(np.size(one) - 1 or np.asarray(one).item() for one in bins)) > _MOST_BINS:
        raise InputError(f"That makes {count:,} bins, and the limit is {_MOST_BINS:,}.")

    def histogram(snapshot: Snapshot) -> np.ndarray:
        for axis, quantity in enumerate(quantities):
            if not len(edges[axis]):
                # Walkers without descendants reach the farthest, so they cover the tails of later snapshots too.
                blocks = _samples(snapshot.coordinates, np.ones(len(snapshot.coordinates)), [quantity])
                ends = [(values.min(), values.max()) for (values,), _ in blocks]
                edges[axis] = np.histogram_bin_edges(ends, bins[axis])
        return _histogram(snapshot, quantities, edges, columns)

    series = Series(snapshots, histogram)
    estimates = [series.estimate(one) for one in series.values.reshape(len(series.values), -1).T]
    sizes = math.prod(np.ix_(*map(np.diff, edges)))
    shares, errors = np.transpose(estimates).reshape(2, *np.shape(sizes))
    return edges, shares / sizes, errors / sizes, max(0.0, 1 - float(shares.sum()))


def _histogram(
    snapshot: Snapshot, quantities: Sequence[Quantity], edges: list[np.ndarray], columns: np.ndarray | None
) -> np.ndarray:
    """The probability of each bin. NumPy's weighted histograms sort or search, which takes several times as long."""
    shape = [len(one) + 1 for one in edges]  # with a bin for what lies beyond each end
    total = np.zeros(math.prod(shape))
    for values, shares in _samples(snapshot.coordinates, snapshot.descendant_weights, quantities):
        places = [_bin_numbers(*axis) for axis in zip(values, edges, strict=True)]
        if len(places) > 1:
            columns = np.argwhere(np.ones([one.shape[1] for one in values])) if columns is None else columns
            places = [one[:, picked] for one, picked in zip(places, columns.T, strict=True)]
        flat = sum(one * math.prod(shape[axis + 1 :]) for axis, one in enumerate(places))
        count = np.shape(flat)[1]
        total += np.bincount(np.ravel(flat, "F"), np.tile(shares / count, count), len(total))
    return total.reshape(shape)[(slice(1, -1),) * len(shape)]


def _bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Counted from 1. A bin holds its lower edge, and the last one its upper edge too."""
    count, width = len(edges) - 1, (edges[-1] - edges[0]) / (len(edges) - 1)
    if np.ptp(np.diff(edges)) < 1e-9 * width:
        # The allowance keeps a value that lies on an edge, such as a count, from being rounded into the bin below.
        numbers = np.clip((values - edges[0]) / width + (1 + 1e-9), 0, count + 1).astype(np.intp)
    else:
        numbers = np.searchsorted(edges, values, side="right")
    numbers[values == edges[-1]] = count
    return numbers


def _given_edges(bins: int | ArrayLike) -> np.ndarray:
    """Empty if `bins` is a number."""
    if isinstance(bins, int | np.integer) and bins > 0:
        return np.zeros(0)
    edges = np.asarray(bins, dtype=np.float64)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise InputError("bins must be a positive whole number, or at least two finite edges in rising order.")
    return edges


def _samples(
    coordinates: np.ndarray, weights: np.ndarray, quantities: Sequence[Quantity]
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Blocks of the walkers that have weight: each quantity's values (n, k), and their shares of the weight (n,)."""
    shares = weights / weights.sum(dtype=np.float64)
    counted, size, widths = np.flatnonzero(shares), _SMALLEST_BLOCK, None
    while len(counted):
        block, counted = counted[:size], counted[size:]
        walkers = coordinates.take(block, axis=0)
        values = [evaluate(quantity, walkers) for quantity in quantities]
        if (widths := widths or [one.shape[1] for one in values]) != [one.shape[1] for one in values]:
            raise InputError("The quantity must return the same number of values for every walker.")
        yield values, shares[block]
        per_walker = max(math.prod(widths), 2 * coordinates.shape[1])
        size = min(max(_BLOCK_VALUES // per_walker, _SMALLEST_BLOCK), _LARGEST_BLOCK)


def evaluate(quantity: Quantity, walkers: np.ndarray) -> np.ndarray:
    """(n, k), checked. The quantity is handed a copy, which it is free to change."""
    returned = quantity(walkers.astype(np.float64))
    try:
        values = np.asarray(returned)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "fiub":
        raise InputError(f"The quantity must return an array of real numbers, not {type(returned).__name__}.")
    if values.shape[:1] != walkers.shape[:1] or not values.size:
        raise InputError(f"The quantity must return a value for each of {len(walkers)} walkers, not {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError("The quantity returned NaN or infinity.")
    return values.astype(np.float64, copy=False).reshape(len(walkers), -1)
