"""Finds a minimum, and its harmonic frequencies, on a surface that has gradients. Geometries are in bohr."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import periodictable
from scipy import linalg, optimize
from tblite.exceptions import TBLiteRuntimeError
from tblite.interface import Calculator

from hpcnn.analysis.bonds import bonds
from hpcnn.errors import InputError
from hpcnn.units import CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

ROUGH, TIGHT = 1.5e-3, 2e-4  # gradients, in coordinates that make the curvature about 1
_IMAGINARY_CM1 = 30.0  # anything smaller is within the error of the Hessian
_STEP_BOHR, _MOST_PUSHES, _PUSH_BOHR = 0.002, 5, 0.4


class Surface(Protocol):
    def slope(self, geometry: np.ndarray) -> tuple[float, np.ndarray]: ...

    def hessian(self, geometry: np.ndarray) -> np.ndarray: ...


class Xtb:
    """GFN2-xTB."""

    def __init__(self, elements: Sequence[str], geometry: np.ndarray, multiplicity: int) -> None:
        numbers = np.array([periodictable.elements.symbol(element).number for element in elements])
        self._calculator = Calculator("GFN2-xTB", numbers, geometry, uhf=multiplicity - 1)
        self._calculator.set("verbosity", 0)
        self._calculator.set("accuracy", 0.3)
        self._result: Any = None

    def slope(self, geometry: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            self._calculator.update(geometry)
            self._result = self._calculator.singlepoint(self._result)
        except TBLiteRuntimeError as error:
            self._result = None
            raise InputError(f"GFN2-xTB failed on it: {error}") from error
        return float(self._result.get("energy")), self._result.get("gradient")

    def hessian(self, geometry: np.ndarray) -> np.ndarray:
        steps = _STEP_BOHR * np.eye(geometry.size).reshape(-1, *geometry.shape)
        rows = np.array([(self.slope(geometry + step)[1] - self.slope(geometry - step)[1]).ravel() for step in steps])
        return (rows + rows.T) / (4 * _STEP_BOHR)

    def gap_hartree(self) -> float:
        """Between the frontier orbitals of the last closed-shell calculation."""
        filled = round(self._result.get("orbital-occupations").sum() / 2)
        return float(np.ptp(self._result.get("orbital-energies")[filled - 1 : filled + 1]))


def relax(surface: Surface, elements: Sequence[str], start: np.ndarray, tolerance: float) -> tuple[float, np.ndarray]:
    """The energy and geometry of the nearest stationary point."""
    stiffness, axes = np.linalg.eigh(_model_hessian(elements, start))
    axes /= np.sqrt(stiffness)

    def scaled(step: np.ndarray) -> tuple[float, np.ndarray]:
        energy, gradient = surface.slope(start + (axes @ step).reshape(-1, 3))
        return energy, gradient.ravel() @ axes

    found = optimize.minimize(scaled, np.zeros(start.size), jac=True, method="BFGS", options={"gtol": tolerance})
    if np.abs(found.jac).max() > 10 * tolerance:
        raise InputError("its geometry did not converge")
    return found.fun, start + (axes @ found.x).reshape(-1, 3)


def _model_hessian(elements: Sequence[str], geometry: np.ndarray) -> np.ndarray:
    """Springs between atoms one, two and three bonds apart. They cut the number of steps severalfold."""
    linked = bonds(elements, geometry)
    springs = np.select([linked, linked @ linked, linked @ linked @ linked], [0.3, 0.05, 0.003])
    vectors = geometry[:, None] - geometry
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True) + np.eye(len(geometry))[:, :, None]
    blocks = -np.einsum("ij,ija,ijb->iajb", springs, vectors, vectors)
    np.einsum("iaib->iab", blocks)[...] = -blocks.sum(axis=2)
    return blocks.reshape(geometry.size, -1) + 0.006 * np.eye(geometry.size)


def minimum(surface: Surface, elements: Sequence[str], start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The geometry and its frequencies in cm-1. A saddle point is left along its most unstable mode."""
    for _ in range(_MOST_PUSHES):
        geometry = relax(surface, elements, start, TIGHT)[1]
        frequencies, modes = vibrations(elements, geometry, surface.hessian(geometry))
        if frequencies[0] > -_IMAGINARY_CM1:
            return geometry, np.abs(frequencies)
        start = geometry + _PUSH_BOHR * modes[0] / np.linalg.norm(modes[0])
    raise InputError(f"it has no minimum nearby: an imaginary frequency of {-frequencies[0]:.0f}i cm-1 remains")


def vibrations(elements: Sequence[str], geometry: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising frequencies in cm-1, imaginary ones as negative, and their displacements."""
    masses = np.array([periodictable.elements.symbol(element).mass for element in elements]) * ELECTRON_MASSES_PER_AMU
    roots, centred = np.repeat(np.sqrt(masses), 3), geometry - np.average(geometry, axis=0, weights=masses)
    turns = [np.cross(axis, centred).ravel() / np.abs(centred).max() for axis in np.eye(3)]
    # A molecule within a degree or so of straight has no third rotation.
    inner = linalg.null_space(np.vstack([np.tile(np.eye(3), len(masses)), turns]) * roots, rcond=4e-3) / roots[:, None]
    squares, modes = np.linalg.eigh(inner.T @ hessian @ inner)
    return np.sign(squares) * np.sqrt(np.abs(squares)) * CM1_PER_HARTREE, (inner @ modes).T.reshape(-1, *geometry.shape)
