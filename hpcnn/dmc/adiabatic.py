"""Adiabatic DMC: <W> is the slope of the energy as lambda W is slowly added to V (Lee, Herbert and McCoy, 1999)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from hpcnn.analysis import reblocking
from hpcnn.dmc.coordinate import LinearCoordinate
from hpcnn.dmc.estimate import BIAS_ACCURACY
from hpcnn.dmc.mode_settings import AdiabaticSettings
from hpcnn.dmc.system import System
from hpcnn.user_code import WalkerFunction

_BLOCKS = 32  # in each run
_DEGREES = range(3, 10)
_SIGNIFICANT = 3.0  # standard errors
_RELAXATIONS_A_BLOCK = 5
_OFF_CENTRE = 0.5  # of half the range of lambda


@dataclass(frozen=True)
class Adiabatic:
    settings: AdiabaticSettings
    coordinate: Callable[[np.ndarray], np.ndarray]
    equilibration: int

    def extra_energy(self, old: np.ndarray, new: np.ndarray, step: int, time_step: float) -> np.ndarray:
        """lambda W, to be added to the potential, for walkers (n, atoms, 3) in the potential's order."""
        values = self.coordinate(new)
        energies = values * self.settings.strength(max(0, step - self.equilibration))
        for _ in range(1, self.settings.power):  # products round alike everywhere in an array; pow need not
            energies *= values
        return energies


def load_adiabatic(settings: AdiabaticSettings, system: System, folder: Path, equilibration: int) -> Adiabatic:
    coordinate = (
        WalkerFunction(settings.python, folder, "dmc.adiabatic.python", system.molecule.dimensions)
        if settings.python is not None
        else LinearCoordinate(settings.coordinate or "", system, "dmc.adiabatic.coordinate")
    )
    coordinate.values(system.probe_geometries[:, system.order])  # to find faults before the job starts
    return Adiabatic(settings, coordinate.values, equilibration)


class _Fit(NamedTuple):
    """A Legendre series in the position along the ramp, which runs from -1 to 1."""

    coefficients: np.ndarray
    covariance: np.ndarray
    noise: reblocking.Variance  # of one block of one run

    def derivative(self, order: int, position: float) -> tuple[float, float]:
        """With its standard error."""
        row = legendre.legval(position, legendre.legder(np.eye(len(self.coefficients)), order))
        variance = self.noise._replace(value=float(row @ self.covariance @ row))
        return float(row @ self.coefficients), variance.error

    def needs_its_last_terms(self) -> bool:
        return bool((self.coefficients**2 > _SIGNIFICANT**2 * np.diag(self.covariance))[-2:].any())


def estimate_adiabatic(
    reference: np.ndarray, settings: AdiabaticSettings, time_step: float, relaxation_time: float = 0.0
) -> dict[str, Any]:
    """`zpe` (hartree) and `expectation`, with `_error`s and `notes`, from V_ref (runs, steps after equilibration).

    `relaxation_time` is a lower limit from elsewhere, since branching noise hides slow motion in V_ref.
    Too few steps for a fit give NaN.
    """
    steps = reference.shape[1]
    if steps < _BLOCKS:
        nothing = dict.fromkeys(("zpe", "zpe_error", "expectation", "expectation_error"), math.nan)
        return nothing | {"notes": (f"Adiabatic DMC needs at least {_BLOCKS} steps after equilibration.",)}
    first, last = settings.strength(1), settings.strength(steps)
    half_range = (last - first) / 2
    zero = -(first + last) / (2 * half_range)
    fit, is_polynomial = _best_fit(reference)
    energy, energy_error = fit.derivative(0, zero)
    slope, slope_error = fit.derivative(1, zero)
    block_time = time_step * steps / _BLOCKS
    population_bias = fit.noise.value * block_time / 2  # as in estimate.py

    residuals = reference - legendre.legval(np.linspace(-1, 1, steps), fit.coefficients)
    measured = reblocking.choose_blocks(residuals).inefficiency * time_step / 2
    # No gap is wider than twice the zero-point energy.
    relaxation = max(measured, relaxation_time, 0.5 / energy if energy > 0 else 0.0)
    # Walkers trail the ramp. First-order perturbation theory in its rate gives this size, but not the sign.
    lag = math.sqrt(abs(fit.derivative(2, zero)[0]) * relaxation / 2) * 2 / (steps * time_step)

    notes = []
    if abs(zero) > _OFF_CENTRE:
        notes.append(
            f"Lambda ran from {first:.3g} to {last:.3g}, but 0 must lie in the middle half of its range. "
            f"Set dmc.adiabatic.initial_lambda to {-settings.lambda_change * steps / 2:.3g}."
        )
    if not is_polynomial:
        notes.append("The energy is not a smooth function of lambda. Narrow its range, or equilibrate for longer.")
    if lag > slope_error or block_time < _RELAXATIONS_A_BLOCK * relaxation:
        notes.append("The ramp is too fast for the walkers. Take more steps, with a smaller lambda_change.")
    return {
        "zpe": energy - population_bias,
        "zpe_error": math.hypot(energy_error, lag, BIAS_ACCURACY * population_bias),
        "expectation": slope / half_range,
        "expectation_error": slope_error / abs(half_range),
        "notes": tuple(notes),
    }


def _best_fit(reference: np.ndarray) -> tuple[_Fit, bool]:
    """The lowest degree whose last two terms are lost in the noise, and whether there is one.

    They stay in the fit: a term too small to detect can still move the slope by several errors.
    """
    for degree in _DEGREES:
        if not (fit := _fit(reference, degree)).needs_its_last_terms():
            return fit, True
    return fit, False


def _fit(reference: np.ndarray, degree: int) -> _Fit:
    """Least squares on the means of blocks, which are long enough to be independent."""
    runs, steps = reference.shape
    edges = np.arange(_BLOCKS + 1) * steps // _BLOCKS
    means = np.add.reduceat(reference, edges[:-1], axis=1) / np.diff(edges)
    # Each polynomial's mean over each block, so that curvature within a block does no harm.
    bounds = (2 * edges - steps) / (steps - 1)
    design = (np.diff(legendre.legval(bounds, legendre.legint(np.eye(degree + 1)))) / np.diff(bounds)).T
    inverse = np.linalg.inv(design.T @ design)
    coefficients = inverse @ design.T @ means.mean(axis=0)
    freedom = means.size - degree - 1
    noise = reblocking.Variance(float(((means - design @ coefficients) ** 2).sum()) / freedom, freedom)
    return _Fit(coefficients, inverse * noise.value / runs, noise)
