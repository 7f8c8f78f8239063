"""What every potential offers, and how one written as per-walker physics is evaluated."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcnn.errors import InputError
from hpcnn.kernels.compiler import Column, Table, Value, kernel, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.tiles import allocate_scratch, table, tile
from hpcnn.molecule import Molecule

DATA = Path(__file__).parents[1] / "data"

# (one walker's coordinates in bohr, integer table, float table, scratch rows) -> hartree
Surface = Callable[[Column, Table, Table, Column], Value]


@dataclass(frozen=True, kw_only=True, eq=False)
class Potential(ABC):
    name: str
    elements: tuple[str, ...]
    zero_hartree: float  # the source surface's own value at its minimum
    citation: str = ""
    fitting_error_hartree: float = 0.0  # mean absolute error on ground-state walkers
    # The plausible error beyond the training region. Where it is set, the surface leaves 1 in its
    # first scratch row for a walker out there, and otherwise 0.
    outside_error_hartree: float = 0.0
    knows_minimum: bool = True  # if not, a job finds it and replaces `zero_hartree`, which shifts the energies

    @property
    def unit_is_assumed(self) -> bool:
        """Whether the energies are taken as hartree only because nobody named their unit."""
        return False

    def for_molecule(self, molecule: Molecule) -> "Potential":
        """A surface that serves many molecules takes its atoms from this one."""
        return self

    def energies(self, coordinates: ArrayLike) -> np.ndarray:
        """(n, atoms, 3) in bohr, atoms ordered as `elements`, to (n,) in hartree above the minimum."""
        geometries = np.ascontiguousarray(coordinates, dtype=np.float64)
        self._check_shape(geometries.shape)
        return self._evaluate(geometries) if len(geometries) else np.zeros(0)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (len(self.elements), 3):
            raise InputError(
                f"{self.name} takes coordinates of shape (n, {len(self.elements)}, 3), for "
                f"{' '.join(self.elements)}, not {shape}."
            )

    @abstractmethod
    def _evaluate(self, geometries: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class CompiledPotential(Potential):
    """A surface that DMC fuses into its step. `energies` works in the precision of `numbers`."""

    surface: Surface
    layout: np.ndarray
    numbers: np.ndarray
    scratch_rows: int = 1

    def _evaluate(self, geometries: np.ndarray) -> np.ndarray:
        result = np.empty(len(geometries))
        scratch = allocate_scratch(3 * len(self.elements) + self.scratch_rows, self.numbers.dtype)
        _energy_kernel(self.surface)(geometries, self.layout, self.numbers, scratch, result)
        return result


@physics
def tabulated(x: Column, layout: Table, numbers: Table, scratch: Column) -> Value:
    """Stands for a potential that was evaluated outside the kernel, and whose energy is in the first scratch row."""
    return scratch[0]


def surface_name(surface: Surface) -> str:
    return surface.__module__.rpartition(".")[2]


@physics
def gather_tile(geometries: np.ndarray, start: int, scratch: np.ndarray) -> int:
    """Transpose up to WIDTH geometries into the top of `scratch`, and return how many.

    Moving the first atom to the origin beforehand keeps float32 accurate wherever the molecule is.
    """
    count = min(WIDTH, len(geometries) - start)
    target = table(scratch)
    for walker in range(count):
        geometry = geometries[np.uintp(start + walker)]
        for atom in range(len(geometry)):
            for axis in range(3):
                target[(3 * atom + axis) * WIDTH + walker] = geometry[atom, axis] - geometry[0, axis]
    return count


@functools.cache
def _energy_kernel(surface: Surface) -> Callable[..., Any]:
    def energies(
        geometries: np.ndarray, layout: np.ndarray, numbers: np.ndarray, scratch: np.ndarray, result: np.ndarray
    ) -> None:
        x, spare = tile(scratch, 0), tile(scratch, 3 * geometries.shape[1] * WIDTH)
        for start in range(0, len(geometries), WIDTH):
            count = gather_tile(geometries, start, scratch)
            spare[0] = surface(x, table(layout), table(numbers), spare)
            for walker in range(count):
                result[start + walker] = scratch[3 * geometries.shape[1] * WIDTH + walker]

    return kernel(energies, surface_name(surface))
