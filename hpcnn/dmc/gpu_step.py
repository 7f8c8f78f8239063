"""The GPU's kernels that follow the move: total the shard, decide, and branch.

A step's state lives on the device, so that many steps can be launched without a word to the host. Arrays
have the run as their first axis. A run that is finished or has stopped makes every kernel return at once.
"""

from typing import Any

import numpy as np
from numba import cuda

from hpcnn.dmc import feedback
from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, OUTSIDE, SQUARES, TALLY_SIZE, WEIGHT
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.kernels.gpu import THREADS, on_device

# A run's state. This shard holds LOCAL of its TOTAL walkers, from FIRST on, after STEP steps and WORK walker-steps.
RUN, LOCAL, FIRST, TOTAL, STEP, WORK, STATUS = range(7)
# Orders for `branch`: how many walkers moved, the share that lies before them, and the share that makes one copy.
_MOVED, _BEFORE, _SPACING = range(7, 10)
STATE_SIZE = 10
# With any status but the first, the step was not taken.
RUNNING, CROWDED, FAULTY, RUNAWAY = range(4)
# What all runs share. A trace's first row is for the step after TRACE_START.
KEY_LOW, KEY_HIGH, TRACE_START, UNTIL = range(4)


@on_device
def is_active(state: Any, control: Any) -> bool:
    return state[STATUS] == RUNNING and state[STEP] < control[UNTIL]


@on_device
def random_stream(state: Any, control: Any) -> tuple[int, int, int, int]:
    return control[KEY_LOW], control[KEY_HIGH], state[STEP] + 1, state[RUN]


@on_device
def block_span(count: int) -> tuple[int, int]:
    """The consecutive walkers that this block takes, THREADS at a time."""
    size = (count + cuda.gridDim.x * THREADS - 1) // (cuda.gridDim.x * THREADS) * THREADS
    return cuda.blockIdx.x * size, min(count, (cuda.blockIdx.x + 1) * size)


def total(block_sums: Any, offsets: Any, tally: Any, state: Any, control: Any, share_field: int) -> None:
    """One block for each run adds up the blocks' sums, and scans their shares into `offsets`."""
    run, thread, blocks = cuda.blockIdx.x, cuda.threadIdx.x, block_sums.shape[2]
    sums = cuda.shared.array((TALLY_SIZE, THREADS), np.int64)
    if not is_active(state[run], control):
        return
    size = (blocks + THREADS - 1) // THREADS
    start, stop = thread * size, min(blocks, (thread + 1) * size)
    for field in range(TALLY_SIZE):
        own = 0
        for block in range(start, stop):
            own += block_sums[run, field, block]
        sums[field, thread] = own
    cuda.syncthreads()
    before = _sum(sums[share_field], thread)
    for block in range(start, stop):
        offsets[run, block] = before
        before += block_sums[run, share_field, block]
    if thread < TALLY_SIZE:
        tally[run, thread] = _sum(sums[thread], THREADS)


@on_device
def _sum(values: Any, count: int) -> int:
    result = 0
    for index in range(count):
        result += values[index]
    return result


@on_device
def _copies_before(share: int, spacing: int, most: int) -> int:
    return min(most, share if spacing == 1 else share // spacing)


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
    field, spacing, start = COUNT, 1, 0
    if combing:
        field, spacing = WEIGHT, max(2, weight // count)
        start = spacing * (np.int64(feedback.comb_chance(random_stream(own, control))) >> 8) >> 24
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
    own[_MOVED], own[_BEFORE] = own[LOCAL], start + _sum(fields[:, field], rank)
    own[_SPACING] = 0 if continuous and not combing else spacing
    own[WORK] += own[TOTAL]
    own[LOCAL], own[FIRST], own[TOTAL] = counts[run, rank], _sum(counts[run], rank), _sum(counts[run], ranks)
    own[STEP] += 1


def branch(walkers: Any, moved: Any, shares: Any, offsets: Any, state: Any, continuous: bool) -> None:
    """Copy the moved walkers back, in order, each as often as its share covers a multiple of the spacing."""
    run, thread, rows = cuda.blockIdx.y, cuda.threadIdx.x, walkers.shape[1]
    tile_shares = cuda.shared.array(THREADS, np.int64)
    own = state[run]
    count, spacing, first, most = own[_MOVED], own[_SPACING], own[FIRST], own[TOTAL]
    start, stop = block_span(count)
    before = own[_BEFORE] + offsets[run, cuda.blockIdx.x]
    for tile in range(start, stop, THREADS):
        index = tile + thread
        low, high = index, min(index + 1, count)
        if spacing:
            tile_shares[thread] = share = shares[run, index] if index < count else 0
            cuda.syncthreads()
            earlier = before
            for other in range(THREADS):
                if other == thread:
                    earlier = before
                before += tile_shares[other]
            cuda.syncthreads()
            low, high = (
                _copies_before(earlier, spacing, most) - first,
                _copies_before(earlier + share, spacing, most) - first,
            )
        for copy in range(low, high):
            for row in range(rows):
                walkers[run, row, copy] = moved[run, row, index]
            if continuous and spacing:
                walkers[run, rows - 1, copy] = np.float32(spacing) * np.float32(1 / FIXED_ONE)
