"""Averages over the squared wave function, from descendant-weighted snapshots."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcnn.analysis.reblocking import choose_blocks, variance_of_mean
from hpcnn.errors import InputError

_FEWEST_SNAPSHOTS = 8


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


def expectation(snapshots: Iterable[Snapshot], quantity: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """The mean of `quantity`, which maps (n, atoms, 3) in bohr to (n,), with its standard error."""
    means = defaultdict(list)
    for snapshot in snapshots:
        values = quantity(snapshot.coordinates.astype(np.float64))
        means[snapshot.run].append(np.average(values, weights=snapshot.descendant_weights))
    series = np.array(list(means.values()))
    if series.size < _FEWEST_SNAPSHOTS:
        raise InputError(
            f"An error bar needs at least {_FEWEST_SNAPSHOTS} snapshots, and there are {series.size}. "
            "Add a [dmc.snapshots] table to the input, or raise dmc.steps."
        )
    return Estimate(float(series.mean()), variance_of_mean(series, choose_blocks(series)).error)
