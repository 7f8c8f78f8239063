"""Which ranks carry which runs, and whether they fit in memory."""

import math
import os
import socket
from typing import NamedTuple

from hpcnn.dmc.settings import DmcSettings
from hpcnn.errors import InputError
from hpcnn.runtime.ranks import Ranks

# Below this many walkers, a step's collective costs about as much as the shard's own work.
_SMALLEST_SHARD = {"cpu": 1000, "gpu": 500_000}


class Placement(NamedTuple):
    groups: int
    group: int  # a dedicated coordinator is alone in group number `groups`, with no runs
    runs: range


def count_groups(tasks: int, walkers: int, workers: int, device: str) -> int:
    """Independent tasks need no messages between them, so ranks split into groups whenever that leaves none idle."""
    groups = math.gcd(tasks, workers)
    return min(tasks, workers) if walkers * groups < _SMALLEST_SHARD[device] * workers else groups


def place(settings: DmcSettings, rank: int, size: int, coordinator: bool, device: str) -> Placement:
    coordinators = int(coordinator)
    workers = size - coordinators
    groups = count_groups(settings.runs, settings.walkers, workers, device)
    if rank < coordinators:
        return Placement(groups, groups, range(0))
    group = (rank - coordinators) * groups // workers
    return Placement(groups, group, range(group, settings.runs, groups))


def check_memory(settings: DmcSettings, rows: int, placement: Placement, group: Ranks, ranks: Ranks) -> None:
    """Refuse a job that some node cannot hold, before the system kills it."""
    matrices = len(placement.runs) + bool(placement.runs)
    needed = matrices * settings.walkers / group.size * (rows + 1) * 4 * 1.05
    if ranks.is_root:
        needed += settings.runs * (72 * settings.steps + (16 * settings.walkers if settings.snapshots else 0))
    host = socket.gethostname()
    on_node = sum(share for name, share in ranks.allgather((host, needed)) if name == host)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def check() -> None:
        if on_node > installed:
            raise InputError(
                f"This job needs {on_node / 1e9:.0f} GB of memory on a node that has {installed / 1e9:.0f} GB. "
                "Lower dmc.walkers or dmc.runs, or use more nodes."
            )

    ranks.on_each(check)
