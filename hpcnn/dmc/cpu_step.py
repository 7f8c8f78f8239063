"""The CPU's launch loops: each takes a tile of walkers through a whole step while it is in L1.

Walkers are the columns of a float32 matrix: their coordinates, an ancestor's index and, with
continuous weighting, a weight. A step reads one matrix and writes another, so it can be repeated.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, OUTSIDE, SQUARES, WEIGHT
from hpcnn.dmc.physics import (
    copies_of,
    diffuse,
    excess_and_growth,
    fixed,
    fixed_square,
    is_sound,
    reweighted,
)
from hpcnn.kernels.compiler import Column, Value, kernel, physics
from hpcnn.kernels.lanes import WIDTH, fill, lane, lane_numbers, lowest_bit, mask_bits, select, sum_integers
from hpcnn.kernels.philox import Stream
from hpcnn.kernels.tiles import prefetch, table, tile
from hpcnn.potentials.base import Surface, surface_name, tabulated

_ALL_LANES = 2**WIDTH - 1
# Each row is a stream of its own, and there are more of them than some processors follow by themselves.
_PREFETCH_WALKERS = 256


@physics
def _copy_rows(source: Column, target: Column, rows: int) -> None:
    for row in range(rows):
        target[row] = source[row]


@physics
def _append_copies(scratch: np.ndarray, copies: Value, live: int, target: np.ndarray, filled: int) -> int:
    """Append each walker of a tile `copies` times, in order, and return the new count.

    Nearly all walkers have one copy, so whole stretches between births and deaths are stored at
    once; the next store overwrites what ran past the stretch. A full target is only counted.
    """
    rows, room = len(target), target.shape[1] - WIDTH
    events = (mask_bits(copies != 1) & ((1 << live) - 1)) | (1 << live)
    first = 0
    while True:
        event = lowest_bit(events)
        if filled <= room:
            _copy_rows(tile(scratch, first), tile(target, filled), rows)
        filled += event - first
        if event == live:
            return filled
        repeats = lane(copies, event)
        filled += min(repeats, 1)
        for _ in range(repeats - 1):
            if filled <= room:
                _copy_rows(tile(scratch, event), tile(target, filled), rows)
            filled += 1
        first, events = event + 1, events & (events - 1)


@functools.cache
def step_kernel(surface: Surface, continuous: bool, has_region: bool) -> Callable[..., Any]:
    given = surface is tabulated

    def step(
        source: np.ndarray,
        count: int,
        first_walker: int,
        stream: Stream,
        widths: np.ndarray,
        reference: float,
        time_step: float,
        floor: float,
        layout: np.ndarray,
        numbers: np.ndarray,
        extra: np.ndarray,
        scratch: np.ndarray,
        target: np.ndarray,
        tally: np.ndarray,
    ) -> None:
        atoms, rows = len(widths), len(source)
        moved, spare = tile(scratch, 0), tile(scratch, rows * WIDTH)
        weights = excesses = squares = outside = fill(0, np.int64)
        filled = faults = 0
        for start in range(0, count, WIDTH):
            old, live = tile(source, start), min(WIDTH, count - start)
            for row in range(rows):
                prefetch(tile(source, start + _PREFETCH_WALKERS), row)
                prefetch(tile(target, filled + _PREFETCH_WALKERS), row)
            chance = diffuse(old, moved, table(widths), atoms, lane_numbers() + (first_walker + start), stream)
            moved[3 * atoms] = old[3 * atoms]
            if given:
                spare[0] = tile(numbers, start)[0]
            energy = surface(moved, table(layout), table(numbers), spare)
            modified = energy + tile(extra, start)[0] if len(extra) else energy
            excess, growth = excess_and_growth(modified, reference, time_step)
            counted = is_sound(energy, growth, floor) & (lane_numbers() < live)
            if mask_bits(counted) != _ALL_LANES:
                faults += mask_bits(counted) != (1 << live) - 1
                excess, growth = select(counted, excess, 0.0), select(counted, growth, 0.0)
            if continuous:
                weight = reweighted(select(counted, old[rows - 1], 0.0), growth)
                moved[rows - 1] = weight
                _copy_rows(moved, tile(target, start), rows)
                filled += live
                squares += fixed_square(weight)
            else:
                # The mean potential weighs by `growth`, of which the copies are a noisy draw.
                weight = growth
                filled = _append_copies(scratch, copies_of(growth, chance), live, target, filled)
            weights += fixed(weight)
            excesses += fixed(weight * excess)
            if has_region:
                outside += fixed(weight * spare[0])
        tally[COUNT], tally[FAULTS] = filled, faults
        tally[WEIGHT], tally[EXCESS] = sum_integers(weights), sum_integers(excesses)
        tally[SQUARES], tally[OUTSIDE] = sum_integers(squares), sum_integers(outside)

    return kernel(step, f"{surface_name(surface)}_{continuous}_{has_region}")


@kernel
def propose(
    source: np.ndarray,
    start: int,
    first_walker: int,
    stream: Stream,
    widths: np.ndarray,
    scratch: np.ndarray,
    geometries: np.ndarray,
) -> None:
    """Fill `geometries` (n, 3 atoms) with where this step moves the walkers from `start` on."""
    moved = table(scratch)
    for done in range(0, len(geometries), WIDTH):
        walkers = lane_numbers() + (first_walker + start + done)
        diffuse(tile(source, start + done), tile(scratch, 0), table(widths), len(widths), walkers, stream)
        for walker in range(min(WIDTH, len(geometries) - done)):
            geometry = geometries[np.uintp(done + walker)]
            for coordinate in range(len(geometry)):
                geometry[coordinate] = moved[coordinate * WIDTH + walker]


@kernel
def move_only(
    source: np.ndarray, start: int, count: int, first_walker: int, stream: Stream, widths: np.ndarray, moved: np.ndarray
) -> None:
    """As `propose`, but into the columns of a matrix."""
    for done in range(0, count, WIDTH):
        walkers = lane_numbers() + (first_walker + start + done)
        diffuse(tile(source, start + done), tile(moved, done), table(widths), len(widths), walkers, stream)
