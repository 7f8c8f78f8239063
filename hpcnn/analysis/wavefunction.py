"""Averages and projections of the squared wave function, from descendant-weighted snapshots."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcnn.analysis.reblocking import choose_blocks, variance_of_mean
from hpcnn.errors import InputError

FEWEST_SNAPSHOTS = 8
_BLOCK_WALKERS = 1024  # a cluster has thousands of distances for each walker

Quantity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    """One run's walkers at one step."""

    run: int
    step: int
    coordinates: np.ndarray  # (n, atoms, 3) in bohr, atoms in the order of the geometry file
    weights: np.ndarray  # with these the walkers sample psi
    descendant_weights: np.ndarray  # with these, psi squared


class Estimate(NamedTuple):
    value: float
    error: float


class Projection(NamedTuple):
    edges: np.ndarray  # (bins + 1,)
    density: np.ndarray  # probability for each unit of the quantity
    error: np.ndarray  # one standard error of each bin
    outside: float  # the probability that no bin holds


def expectation(snapshots: Iterable[Snapshot], quantity: Quantity) -> Estimate:
    """The mean of `quantity`, which maps (n, atoms, 3) in bohr to (n,), with its standard error."""

    def mean(snapshot: Snapshot) -> float:
        blocks = _samples(snapshot.coordinates, snapshot.descendant_weights, quantity)
        return sum(values.mean(axis=1) @ shares for values, shares in blocks)

    (value,), (error,) = _average(snapshots, mean)
    return Estimate(float(value), float(error))


def projection(snapshots: Iterable[Snapshot], quantity: Quantity, bins: int | ArrayLike) -> Projection:
    """The distribution of `quantity`, which maps (n, atoms, 3) in bohr to (n,), or to (n, k) to average k of them.

    `bins` is their edges, or a number of equal bins, which then span the values in the first snapshot.
    """
    edges = _given_edges(bins)

    def histogram(snapshot: Snapshot) -> ArrayLike:
        nonlocal edges
        if not len(edges):
            # Psi reaches farther than its square, so its walkers cover the tails of later snapshots too.
            blocks = _samples(snapshot.coordinates, snapshot.weights, quantity)
            ends = [(values.min(), values.max()) for values, _ in blocks]
            edges = np.histogram_bin_edges(ends, bins)
        return sum(
            np.histogram(values, edges, weights=np.broadcast_to(shares[:, None] / values.shape[1], values.shape))[0]
            for values, shares in _samples(snapshot.coordinates, snapshot.descendant_weights, quantity)
        )

    shares, errors = _average(snapshots, histogram)
    return Projection(edges, shares / np.diff(edges), errors / np.diff(edges), max(0.0, 1 - float(shares.sum())))


def _given_edges(bins: int | ArrayLike) -> np.ndarray:
    """Empty if `bins` is a number."""
    if isinstance(bins, int | np.integer) and bins > 0:
        return np.zeros(0)
    edges = np.asarray(bins, dtype=np.float64)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise InputError("bins must be a positive whole number, or at least two finite edges in rising order.")
    return edges


def _samples(
    coordinates: np.ndarray, weights: np.ndarray, quantity: Quantity
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of the walkers that have weight: their values (n, k), and their shares of the total weight (n,)."""
    shares = weights / weights.sum(dtype=np.float64)
    counted = np.flatnonzero(shares)
    for block in np.split(counted, range(_BLOCK_WALKERS, len(counted), _BLOCK_WALKERS)):
        values = np.asarray(quantity(coordinates[block].astype(np.float64)), dtype=np.float64)
        if values.shape[:1] != block.shape or not values.size:
            raise InputError(f"The quantity must return a value for each of {len(block)} walkers, not {values.shape}.")
        if not np.isfinite(values).all():
            raise InputError("The quantity returned NaN or infinity.")
        yield values.reshape(len(block), -1), shares[block]


def _average(snapshots: Iterable[Snapshot], measure: Callable[[Snapshot], ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
    """The mean over snapshots of each number that `measure` gives, and its standard error."""
    runs = defaultdict(list)
    for snapshot in snapshots:
        runs[snapshot.run].append(np.atleast_1d(measure(snapshot)))
    if (count := sum(map(len, runs.values()))) < FEWEST_SNAPSHOTS:
        raise InputError(
            f"An error bar needs at least {FEWEST_SNAPSHOTS} snapshots, and there are {count}. "
            "Raise dmc.steps or, if the input has no [dmc.snapshots] table, start a new job with one."
        )
    series = np.moveaxis(np.array(list(runs.values())), 2, 0)
    return series.mean(axis=(1, 2)), np.array([variance_of_mean(one, choose_blocks(one)).error for one in series])
