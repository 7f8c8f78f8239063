"""A user's trial function, and its derivatives."""

from pathlib import Path

import numpy as np

from hpcnn.dmc.mode_settings import TrialSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.molecule import in_three_dimensions
from hpcnn.user_code import WalkerFunction

_STEP_BOHR = 1e-3
_COARSE_STEP_BOHR = 1e-2  # sees past the kinks of a function that is interpolated from a table
_TOLERANCE = 0.02
_PROBES = 64


class Trial:
    def __init__(self, settings: TrialSettings, system: System, folder: Path) -> None:
        self._system, self._dimensions = system, system.molecule.dimensions
        self._function = WalkerFunction(settings.python, folder, "dmc.trial.python", self._dimensions)
        # A copy, or a function that keeps notes in it would change the stored input.
        self._arguments = () if settings.arguments is None else (dict(settings.arguments),)
        self._derivatives = None
        if settings.derivatives is not None:
            self._derivatives = WalkerFunction(settings.derivatives, folder, "dmc.trial.derivatives", self._dimensions)
        self._derivative_arguments = self._arguments if self._derivatives and self._derivatives.accepts(2) else ()

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """psi (n,), then dpsi/dx / psi and d2psi/dx2 / psi, shaped like the walkers (n, atoms, 3).

        Atoms are in the potential's order. Where psi is 0, both derivatives are given as 0.
        """
        psi = self._psi(x)
        if self._derivatives and len(x):
            gradient, curvature = self._given(self._derivatives, x, psi)
        else:
            gradient, curvature = self._differences(x, psi, _STEP_BOHR)
        return psi, in_three_dimensions(gradient), in_three_dimensions(curvature)

    def check(self) -> None:
        """Near the minimum. Wrong derivatives would give a wrong energy, with no other sign."""
        x = self._system.probe_geometries[-_PROBES:, self._system.order]
        psi, name = self._psi(x), self._function.name
        if not psi.any():
            raise InputError(f"{name} is zero all around the minimum. It gets bohr, and atoms as the potential does.")
        if self._derivatives:
            self._check_derivatives(self._derivatives, x[psi != 0], psi[psi != 0])
        elif np.ptp(psi) and (psi.astype(np.float32) == psi).all():
            raise InputError(
                f"{name} returns single precision, too coarse for finite differences. Use float64, or give "
                "dmc.trial.derivatives."
            )

    def _psi(self, x: np.ndarray) -> np.ndarray:
        return self._function.values(x, *self._arguments)

    def _given(self, function: WalkerFunction, x: np.ndarray, psi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        returned, shape = function.call(x, *self._derivative_arguments), (*x.shape[:2], self._dimensions)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError(
                f"{function.name} must return two arrays of shape {shape}: the first and second derivatives, "
                "each divided by psi."
            )
        first, second = (function.shaped(array, shape) for array in returned)
        if not psi.all():
            first, second = (np.where(psi[:, None, None] != 0, array, 0.0) for array in (first, second))
        return function.finite(first), function.finite(second)

    def _differences(self, x: np.ndarray, psi: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        gradient, curvature = np.empty((2, *x.shape[:2], self._dimensions))
        divisor, moved = np.where(psi != 0, psi, np.inf), np.array(x, np.float64)
        for atom, axis in np.ndindex(gradient.shape[1:]):
            moved[:, atom, axis] = x[:, atom, axis] + step
            forward = self._psi(moved)
            moved[:, atom, axis] = x[:, atom, axis] - step
            backward = self._psi(moved)
            moved[:, atom, axis] = x[:, atom, axis]
            gradient[:, atom, axis] = (forward - backward) / divisor / (2 * step)
            curvature[:, atom, axis] = (forward + backward - 2 * psi) / divisor / step**2
        return gradient, curvature

    def _check_derivatives(self, function: WalkerFunction, x: np.ndarray, psi: np.ndarray) -> None:
        estimates = zip(*(self._differences(x, psi, step) for step in (_STEP_BOHR, _COARSE_STEP_BOHR)), strict=True)
        for order, given, found in zip(("first", "second"), self._given(function, x, psi), estimates, strict=True):
            # Medians, because both grow without bound near a node.
            errors = np.median(np.abs(given - np.array(found)), axis=1).min(axis=0)
            size = np.median(np.abs(found[1]), axis=0).max()
            if errors.max() > _TOLERANCE * size + 1e-6:
                atom, axis = np.unravel_index(errors.argmax(), errors.shape)
                walker = np.argsort(np.abs(given - found[1])[:, atom, axis])[len(x) // 2]
                raise InputError(
                    f"The {order} derivatives from {function.name} do not match {self._function.name}. For "
                    f"x[:, {atom}, {axis}] near the minimum it gives {given[walker, atom, axis]:.4g}, and finite "
                    f"differences give {found[1][walker, atom, axis]:.4g}. Both derivatives must be divided by psi."
                )


def load_trial(settings: TrialSettings, system: System, folder: Path) -> Trial:
    trial = Trial(settings, system, folder)
    trial.check()
    return trial
