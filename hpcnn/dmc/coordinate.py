"""Sums of distances and Cartesian coordinates, such as "r(1,2) - r(1,3)", for many walkers at once."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.kernels.compiler import Column, Table, Value, kernel, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.maths import for_each, sqrt
from hpcnn.kernels.tiles import allocate_scratch, table, tile

_TERM = re.compile(r"([+-])(?:((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)\*?)?(?:r\((\d+),(\d+)\)|([xyz])\((\d+)\))")
_TINY = np.float32(1e-30)  # keeps coincident atoms from giving NaN


class LinearCoordinate:
    def __init__(self, text: str, system: System, key: str) -> None:
        terms = list(_terms(text, system, key))
        # Only the atoms that it names are read, and they are numbered afresh.
        atoms = sorted({atom for _, named, _ in terms for atom in named})
        self.places = np.argsort(system.order)[atoms]  # in the potential's order
        slopes, pairs, factors = np.zeros((len(atoms), 3)), [], []
        for factor, named, axis in terms:
            if axis is None:
                pairs += [3 * atoms.index(atom) for atom in named]
                factors.append(factor)
            else:
                slopes[atoms.index(named[0]), axis] += factor
        inverse_masses = np.repeat(1 / system.rest_masses()[self.places], 3)
        self._numbers = np.concatenate([slopes.ravel(), inverse_masses, factors]).astype(np.float32)
        self._scratch = allocate_scratch(2 * slopes.size)
        self._kernel = _measure_kernel(tuple(self.places.tolist()), system.molecule.dimensions, tuple(pairs))

    def measure(self, x: np.ndarray) -> np.ndarray:
        """For (n, atoms, 3) in the potential's order, two float32 rows: q, and G = sum of (dq/dx)^2 / mass."""
        count = len(x)
        if count < WIDTH or x.dtype != np.float32 or x.strides[0] != x.itemsize:
            padded = np.zeros((*x.shape[1:], max(count, WIDTH)), np.float32).transpose(2, 0, 1)
            padded[:count] = x
            x = padded
        result = np.empty((2, len(x)), np.float32)
        self._kernel(x[:, 0, 0], x.strides[1] // 4, x.strides[2] // 4, self._numbers, self._scratch, result)
        return result[:, :count]

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.measure(x)[0]


def _terms(text: str, system: System, key: str) -> Iterator[tuple[float, list[int], int | None]]:
    """Each term's factor, its atoms in the geometry's order from 0, and its axis unless it is a distance."""
    tidy = "".join(text.lower().replace("\N{MINUS SIGN}", "-").split())
    tidy = tidy if tidy.startswith(("+", "-")) else f"+{tidy}"
    if _TERM.sub("", tidy):
        raise InputError(
            f'{key} must be a sum of distances, such as "r(1,2) - 0.5 r(1,3)", or of x(1), y(1) and z(1), with '
            f"no constant; not {text!r}."
        )
    molecule = system.molecule
    for sign, factor, first, second, letter, only in _TERM.findall(tidy):
        named = [int(number) - 1 for number in (first, second, only) if number]
        if len(set(named)) < len(named) or not all(0 <= atom < len(system.order) for atom in named):
            raise InputError(
                f"In {key} = {text!r}, atoms are numbered from 1 to {len(system.order)}, and a distance needs two."
            )
        axis = "xyz".index(letter) if letter else None
        if axis is not None and axis >= molecule.dimensions:
            raise InputError(f"{key} = {text!r} uses {letter}, but the model is {molecule.dimensions}-dimensional.")
        if axis is not None and not molecule.is_model:
            raise InputError(f"{key} = {text!r} uses {letter}, which suits only a model problem: a molecule drifts.")
        yield float(sign + (factor or "1")), named, axis


@physics
def _value_and_metric(x: Column, layout: Table, numbers: Table, gradient: Column) -> tuple[Value, Value]:
    rows, pairs = layout[0], layout[1]
    value, metric = for_each(x[0], 0.0), for_each(x[0], 0.0)
    for row in range(rows):
        value = value + x[row] * numbers[row]
        gradient[row] = for_each(value, numbers[row])
    for pair in range(pairs):
        a, b, factor = layout[2 + 2 * pair], layout[3 + 2 * pair], numbers[2 * rows + pair]
        dx, dy, dz = x[a] - x[b], x[a + 1] - x[b + 1], x[a + 2] - x[b + 2]
        length = sqrt(dx * dx + dy * dy + dz * dz + _TINY)
        value, pull = value + length * factor, factor / length
        _pull(gradient, a, b, dx * pull)
        _pull(gradient, a + 1, b + 1, dy * pull)
        _pull(gradient, a + 2, b + 2, dz * pull)
    for row in range(rows):
        metric = metric + gradient[row] * gradient[row] * numbers[rows + row]
    return value, metric


@physics
def _pull(gradient: Column, first: int, second: int, amount: Value) -> None:
    gradient[first] = gradient[first] + amount
    gradient[second] = gradient[second] - amount


@functools.cache
def _measure_kernel(places: tuple[int, ...], dimensions: int, pairs: tuple[int, ...]) -> Callable[..., Any]:
    """With the atoms compiled in, the loops unroll."""
    atoms, rows = len(places), 3 * len(places)
    layout = np.array([rows, len(pairs) // 2, *pairs], np.int32)

    def measure(
        first_row: np.ndarray,
        atom_stride: int,
        axis_stride: int,
        numbers: np.ndarray,
        scratch: np.ndarray,
        result: np.ndarray,
    ) -> None:
        """The other rows of coordinates lie at these strides from the first, and are read where they are."""
        x, gradient = tile(scratch, 0), tile(scratch, rows * WIDTH)
        for next_start in range(0, len(first_row), WIDTH):
            start = min(next_start, len(first_row) - WIDTH)  # the last tile overlaps, as there is no padding
            for atom in range(atoms):
                for axis in range(dimensions):
                    x[3 * atom + axis] = tile(first_row, start + places[atom] * atom_stride + axis * axis_stride)[0]
            target = tile(result, start)
            target[0], target[1] = _value_and_metric(x, layout, table(numbers), gradient)

    return kernel(measure, repr((places, dimensions, pairs)))
