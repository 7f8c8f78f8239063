"""One run's walkers: an ordered list, of which each rank of a group holds a contiguous shard."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcnn.dmc.physics import FIXED_ONE, fixed
from hpcnn.kernels.arrays import on_host
from hpcnn.kernels.compiler import kernel
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.tiles import allocate
from hpcnn.runtime.ranks import Ranks

# Walkers go to the disk in blocks of about this many coordinates.
_BLOCK_VALUES = 2**20


def even_split(total: int, parts: int) -> np.ndarray:
    """The parts + 1 boundaries of shards that differ by at most one."""
    return np.arange(parts + 1) * total // parts


def with_room(rows: int, count: int) -> np.ndarray:
    """A matrix for `count` walkers and the usual fluctuation in their number."""
    return allocate(rows, count + count // 32 + 64)


class Population:
    """The columns of `matrix` are walkers; its rows are 3 atoms coordinates, the ancestor and, last, any weight.

    Once a GPU has advanced the population, `matrix` and its views are CuPy arrays, and `arrays` is that module.
    """

    def __init__(self, run: int, atoms: int, rows: int, total: int, group: Ranks) -> None:
        self.run, self.atoms, self.total, self.group = run, atoms, total, group
        self.continuous = rows > 3 * atoms + 1
        self.first, last = even_split(total, group.size)[group.rank : group.rank + 2].tolist()
        self.count = last - self.first
        self.matrix = with_room(rows, self.count)
        self.arrays: Any = np
        self.reference = 0.0  # hartree
        self.matrix[3 * atoms + 1 :, : self.count] = 1.0

    @property
    def coordinates(self) -> np.ndarray:
        """A view of shape (count, atoms, 3), in the potential's order of atoms."""
        return self.matrix[: 3 * self.atoms].reshape(self.atoms, 3, -1)[:, :, : self.count].transpose(2, 0, 1)

    @property
    def ancestors(self) -> np.ndarray:
        """Each walker's ancestor, by its index in the latest snapshot. Branching keeps these sorted."""
        return self.matrix[3 * self.atoms, : self.count].view(np.int32)

    @property
    def weights(self) -> np.ndarray:
        return self.matrix[-1, : self.count] if self.continuous else np.broadcast_to(np.float32(1), self.count)

    def blocks(self) -> Iterator[slice]:
        size = _BLOCK_VALUES // (3 * self.atoms)
        return (slice(start, min(start + size, self.count)) for start in range(0, self.count, size))

    def become_ancestors(self) -> None:
        self.ancestors[:] = self.arrays.arange(self.first, self.first + self.count, dtype=np.int32)

    def descendant_weights(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of (distinct ancestors, their descendants' summed weights in fixed point)."""
        for block in self.blocks():
            ancestors = self.ancestors[block]
            # On the host, because compute-sanitizer finds races in CuPy's own search.
            lasts = self.arrays.asarray(np.flatnonzero(on_host(self.arrays.diff(ancestors, append=-1) != 0)))
            if self.continuous:
                running = self.arrays.rint(self.weights[block] * FIXED_ONE).astype(np.int64).cumsum()[lasts]
            else:
                running = (lasts + 1) * FIXED_ONE
            yield on_host(ancestors[lasts]), np.diff(on_host(running), prepend=0)

    def rebalance(self, counts: np.ndarray, spare: np.ndarray) -> np.ndarray:
        """Even out shards of the given sizes, keeping the order. Takes a spare matrix and returns one."""
        target = at_least(spare, -(-self.total // self.group.size))
        self.first, self.count = even_out(self.matrix, target, counts, self.group, np)
        spare, self.matrix = self.matrix, target
        return spare

    def comb(self, shard_weights: np.ndarray, chance: int, spare: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Resample to equal weights with one comb across all shards, given their fixed-point weights.

        Tooth k of N lies at (offset + k W) / N, with the offset set by the 32-bit `chance`. In integers,
        each walker gets the floor or the ceiling of its expected copies. Returns the new shard sizes
        and a spare matrix.
        """
        rank, teeth = self.group.rank, self.total
        below = [0, *np.cumsum(shard_weights).tolist()]
        weight = below[-1]
        offset = weight * chance >> 32
        bounds = [-((offset - share * teeth) // weight) for share in below]
        parents = np.empty(bounds[rank + 1] - bounds[rank], np.int32)
        tooth, remainder = divmod(offset + bounds[rank] * weight, teeth)
        _find_parents(self.matrix[-1], tooth - below[rank], remainder, weight, teeth, parents)
        self.first, self.count = bounds[rank], len(parents)
        target = at_least(spare, self.count)
        _take(self.matrix, parents, target)
        target[-1, : self.count] = weight / teeth / FIXED_ONE
        spare, self.matrix = self.matrix, target
        return np.diff(bounds), spare


def even_out(source: Any, target: Any, counts: np.ndarray, group: Ranks, arrays: Any) -> tuple[int, int]:
    """Fill `target` with this rank's even share of shards of the given sizes. Returns its first walker and count."""
    rank, old = group.rank, np.append(0, np.cumsum(counts))
    new = even_split(old[-1], group.size)
    leaving = {peer: source[:, span] for peer, span in _overlaps(old[rank], old[rank + 1], new)}
    arriving = {peer: target[:, span] for peer, span in _overlaps(new[rank], new[rank + 1], old)}
    if rank in leaving:
        arriving.pop(rank)[:] = leaving.pop(rank)
    received = {peer: np.empty(place.shape, np.float32) for peer, place in arriving.items()}
    group.exchange({peer: np.ascontiguousarray(on_host(block)) for peer, block in leaving.items()}, received)
    for peer, place in arriving.items():
        place[:] = arrays.asarray(received[peer])
    return int(new[rank]), int(new[rank + 1] - new[rank])


def compile_comb() -> None:
    matrix, parents = allocate(1, 0), np.empty(0, np.int32)
    _find_parents(matrix[0], 0, 0, 1, 1, parents)
    _take(matrix, parents, matrix)


def at_least(matrix: np.ndarray, count: int) -> np.ndarray:
    return matrix if count <= matrix.shape[1] - WIDTH else with_room(len(matrix), count)


def _overlaps(start: int, stop: int, bounds: np.ndarray) -> Iterator[tuple[int, slice]]:
    """The shards that share walkers with [start, stop), and which, counted from `start`."""
    low, high = np.maximum(bounds[:-1], start), np.minimum(bounds[1:], stop)
    for peer in np.flatnonzero(low < high).tolist():
        yield peer, slice(int(low[peer] - start), int(high[peer] - start))


@kernel
def _find_parents(
    weights: np.ndarray, tooth: int, remainder: int, weight: int, teeth: int, parents: np.ndarray
) -> None:
    spacing, spacing_remainder = weight // teeth, weight % teeth
    parent, covered = -1, 0
    for child in range(len(parents)):
        while covered <= tooth:
            parent += 1
            covered += fixed(weights[parent])
        parents[child] = parent
        remainder += spacing_remainder
        carry = remainder >= teeth
        tooth += spacing + carry
        remainder -= teeth * carry


@kernel
def _take(source: np.ndarray, parents: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(source) - 1):
        old, new = source[row], target[row]
        for child in range(len(parents)):
            new[child] = old[np.uintp(parents[child])]
