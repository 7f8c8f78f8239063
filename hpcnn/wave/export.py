"""Writes walkers as the frames of an extended XYZ file."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np

from hpcnn.analysis.wavefunction import Snapshot
from hpcnn.errors import InputError
from hpcnn.molecule import format_xyz
from hpcnn.storage.files import replacing


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    """Geometries and tables are inputs too, so the ending of a name cannot show that it is safe to write."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already. Choose another name, or replace it with --overwrite.")


def write_walkers(
    path: Path,
    symbols: Sequence[str],
    snapshots: Callable[[], Iterator[Snapshot]],
    place: Callable[[np.ndarray], np.ndarray],
    count: int | None,
    resample: bool,
    overwrite: bool,
) -> int:
    """Returns the number of frames. Their weights give psi squared, and sum to 1. `place` may move the walkers."""
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise InputError(f"The count of walkers must be a positive whole number, not {count!r}.")
    if path.suffix.lower() != ".xyz" or path.is_dir():
        raise InputError(f"The walkers need a file of their own, whose name ends in .xyz, not {path}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the walkers.")
    refuse_to_replace(path, overwrite)
    shares = [one.descendant_weights / one.descendant_weights.sum(dtype=np.float64) for one in snapshots()]
    if not shares:
        raise InputError("There are no snapshots. Start a new job with a [dmc.snapshots] table.")
    chosen, weights = _choose(np.concatenate(shares), count, resample)
    starts = np.cumsum([0, *map(len, shares)])
    bounds = np.searchsorted(chosen, starts)
    with replacing(path) as temporary, temporary.open("w") as file:
        for number, snapshot in enumerate(snapshots()):
            own = slice(bounds[number], bounds[number + 1])
            walkers = place(snapshot.coordinates[chosen[own] - starts[number]].astype(np.float64))
            for walker, weight in zip(walkers, weights[own], strict=True):
                file.write(format_xyz(symbols, walker, f"weight={weight:.8e} run={snapshot.run} step={snapshot.step}"))
    return len(chosen)


def _choose(shares: np.ndarray, count: int | None, resample: bool) -> tuple[np.ndarray, np.ndarray]:
    """Evenly through the list, so that every snapshot has its part and few of the walkers are relatives."""
    alive = np.flatnonzero(shares)
    size = count or len(alive)
    if resample:
        totals = np.cumsum(shares)
        return np.searchsorted(totals, (np.arange(size) + 0.5) * totals[-1] / size), np.full(size, 1 / size)
    size = min(size, len(alive))
    chosen = alive[np.arange(size) * len(alive) // size]
    return chosen, shares[chosen] / shares[chosen].sum()
