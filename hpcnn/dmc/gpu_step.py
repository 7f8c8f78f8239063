"""The GPU's kernels that follow the move: total the shard, decide, and branch.

A step's state lives on the device, so that many steps can be launched without a word to the host. Arrays
have the run as their first axis. A run that is finished or has stopped makes every kernel return at once.
Sums pass from blocks of THREADS walkers at a time, to clusters of THREADS blocks, to the run's tally.
"""

import functools
from typing import Any

import numpy as np
from numba import cuda

from hpcnn.dmc import feedback
from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, OUTSIDE, REJECTED, SQUARES, STRAYED, WEIGHT
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.kernels import warp
from hpcnn.kernels.gpu import gpu_kernel
from hpcnn.kernels.warp import THREADS, on_device

# A run's state. This shard holds LOCAL of its TOTAL walkers, from FIRST on, after STEP steps and WORK walker-steps.
RUN, LOCAL, FIRST, TOTAL, STEP, WORK, STATUS = range(7)
# Orders for `branch`: how many walkers moved, the share that lies before them, and the share that makes one copy.
_MOVED, _BEFORE, _SPACING = range(7, 10)
STATE_SIZE = 10
# With any status but the first, the step was not taken.
RUNNING, CROWDED, FAULTY, RUNAWAY = range(4)
# What all runs share. A trace's first row is for the step after TRACE_START.
KEY_LOW, KEY_HIGH, TRACE_START, UNTIL, MOVING = range(5)
CONTROL_SIZE = 5

_CLUSTERS_A_THREAD = 16
MOST_BLOCKS = _CLUSTERS_A_THREAD * THREADS**2


@on_device
def is_active(state: Any, control: Any) -> bool:
    return state[STATUS] == RUNNING and state[STEP] < control[UNTIL]


@on_device
def random_stream(state: Any, control: Any) -> tuple[int, int, int, int]:
    return control[KEY_LOW], control[KEY_HIGH], state[STEP] + 1, state[RUN]


@on_device
def block_span(count: int) -> tuple[int, int]:
    """The consecutive walkers that this block takes, THREADS at a time."""
    at_once = np.uint32(cuda.gridDim.x * THREADS)
    size = np.intp(np.uint32(count + at_once - 1) // at_once) * THREADS
    return cuda.blockIdx.x * size, min(count, (cuda.blockIdx.x + 1) * size)


@on_device
def contribute(sums: Any, field: int, value: int) -> int:
    """Add the block's total to its cluster's, and return it. They are integers, so the order does not matter."""
    value = warp.total(value)
    if cuda.threadIdx.x == 0:
        cuda.atomic.add(sums, field, value)
    return value


@gpu_kernel
def total(cluster_sums: Any, offsets: Any, tally: Any, state: Any, control: Any, share_field: int) -> None:
    """One block for each field and run adds up the clusters' sums and clears them. Shares are scanned to `offsets`."""
    field, run, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
    if not is_active(state[run], control):
        return
    sums = cluster_sums[run, field]
    own = cuda.local.array(_CLUSTERS_A_THREAD, np.int64)
    first, subtotal = thread * _CLUSTERS_A_THREAD, 0
    for n in range(_CLUSTERS_A_THREAD):
        own[n] = sums[first + n] if first + n < len(sums) else 0
        subtotal += own[n]
    before, whole = warp.scan(subtotal)
    for n in range(_CLUSTERS_A_THREAD):
        if first + n < len(sums):
            sums[first + n] = 0
            if field == share_field:
                offsets[run, first + n] = before
        before += own[n]
    if thread == 0:
        tally[run, field] = whole


@on_device
def _sum(values: Any, count: int) -> int:
    result = 0
    for index in range(count):
        result += values[index]
    return result


@on_device
def _copies_before(share: int, spacing: int, most: int) -> int:
    return min(most, share if spacing == 1 else share // spacing)


@gpu_kernel
def decide(
    tallies: Any,
    counts: Any,
    state: Any,
    control: Any,
    references: Any,
    rounded_references: Any,
    traces: Any,
    rank: int,
    capacity: int,
    target: int,
    time_step: float,
    continuous: bool,
) -> None:
    """One thread for each run. Every rank reaches the same decision from all ranks' `tallies`."""
    run, ranks = cuda.blockIdx.x, len(tallies)
    own, fields = state[run], tallies[:, run]
    own[_MOVED] = 0
    if not is_active(own, control):
        return
    count, weight = _sum(fields[:, COUNT], ranks), _sum(fields[:, WEIGHT], ranks)
    size = weight / FIXED_ONE if continuous else float(count)
    trace = traces[run, own[STEP] - control[TRACE_START]]
    trace[2] = size
    if _sum(fields[:, FAULTS], ranks):
        own[STATUS] = FAULTY
        return
    if not feedback.is_healthy(size, weight, target):
        own[STATUS] = RUNAWAY
        return
    combing = continuous and feedback.needs_comb(weight, _sum(fields[:, SQUARES], ranks), target)
    field, spacing, start = COUNT, 1, np.int64(0)
    if combing:
        field, spacing = WEIGHT, max(2, weight // count)
        start = spacing - 1 - (spacing * (np.int64(feedback.comb_chance(random_stream(own, control))) >> 8) >> 24)
    share, crowded = start, False
    for other in range(ranks):
        before = _copies_before(share, spacing, count)
        share += fields[other, field]
        counts[run, other] = _copies_before(share, spacing, count) - before
        crowded |= counts[run, other] > capacity
    if crowded:
        own[STATUS] = CROWDED
        return
    references[run], trace[1] = feedback.next_energies(
        references[run], weight, _sum(fields[:, EXCESS], ranks), size, target, time_step
    )
    rounded_references[run] = trace[0] = references[run]
    trace[3] = _sum(fields[:, OUTSIDE], ranks) / weight
    trace[4], trace[5] = _sum(fields[:, REJECTED], ranks) / weight, _sum(fields[:, STRAYED], ranks) / weight
    own[_MOVED], own[_BEFORE] = own[LOCAL], start + _sum(fields[:, field], rank)
    own[_SPACING] = 0 if continuous and not combing else spacing
    own[WORK] += own[TOTAL]
    own[LOCAL], own[FIRST], own[TOTAL] = counts[run, rank], _sum(counts[run], rank), _sum(counts[run], ranks)
    own[STEP] += 1


@functools.cache
def branch_kernel(rows: int, continuous: bool) -> Any:
    def branch(walkers: Any, moved: Any, shares: Any, block_shares: Any, offsets: Any, state: Any) -> None:
        """Copy the moved walkers back, in order, each as often as its share covers a multiple of the spacing."""
        run, block, thread = np.uintp(cuda.blockIdx.y), cuda.blockIdx.x, cuda.threadIdx.x
        own, walker = state[run], cuda.local.array(rows, np.float32)
        count, spacing, first, most = own[_MOVED], own[_SPACING], own[FIRST], own[TOTAL]
        start, stop = block_span(count)
        if start >= stop:
            return
        place = block % THREADS
        before = own[_BEFORE] + offsets[run, block // THREADS]
        before += warp.total(block_shares[run, block - place + thread] if thread < place else 0)
        for tile in range(start, stop, THREADS):
            index, share = tile + thread, 0
            low, high = index, min(index + 1, count)
            if index < count:
                share = shares[run, np.uintp(index)]
                for row in range(rows):
                    walker[row] = moved[run, row, np.uintp(index)]
            if spacing:
                earlier, whole = warp.scan(share)
                low = _copies_before(before + earlier, spacing if continuous else 1, most) - first
                high = _copies_before(before + earlier + share, spacing if continuous else 1, most) - first
                before += whole
                if continuous:
                    walker[rows - 1] = np.float32(spacing) * np.float32(1 / FIXED_ONE)
            for copy in range(low, high):
                for row in range(rows):
                    walkers[run, row, np.uintp(copy)] = walker[row]

    return gpu_kernel(branch, f"{rows}_{continuous}")
