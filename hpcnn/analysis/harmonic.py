"""The nearest minimum of a surface, its normal modes, and the biases of DMC that they predict."""

from collections.abc import Callable

import numpy as np

from hpcnn.units import CM1_PER_HARTREE

Energies = Callable[[np.ndarray], np.ndarray]

# Steps in bohr, long enough to rise above the rounding of a float32 surface.
_GRADIENT_STEP, _HESSIAN_STEP = 0.001, 0.02
# The minimiser's first move is one such unit, too short to jump over a barrier into a hole.
_SEARCH_UNIT = 0.05
# Finite differences cannot tell softer modes from free motion. Their error grows with the stiffest mode.
_SOFTEST_FREQUENCY, _SOFTEST_SHARE = 2 / CM1_PER_HARTREE, 0.008


def relax(energies: Energies, geometry: np.ndarray) -> np.ndarray:
    """The local minimum below `geometry` (atoms, 3), by BFGS on central differences."""
    from scipy.optimize import minimize  # a slow import, which most runs do not need

    steps = _GRADIENT_STEP * np.eye(geometry.size).reshape(-1, *geometry.shape)
    stencil = np.concatenate([np.zeros((1, *geometry.shape)), steps, -steps])

    def place(shift: np.ndarray) -> np.ndarray:
        return geometry + _SEARCH_UNIT * shift.reshape(geometry.shape)

    def energy_and_gradient(shift: np.ndarray) -> tuple[float, np.ndarray]:
        values = energies(place(shift) + stencil) * CM1_PER_HARTREE
        forward, backward = values[1:].reshape(2, -1)
        return values[0], (forward - backward) * _SEARCH_UNIT / (2 * _GRADIENT_STEP)

    # The nudge takes a symmetric structure off its saddle point.
    nudge = 0.2 * np.random.default_rng(0).standard_normal(geometry.size)
    with np.errstate(all="ignore"):
        found = minimize(energy_and_gradient, nudge, jac=True, method="BFGS", options={"gtol": 1e-3, "maxiter": 2000})
    candidates = np.stack([geometry, place(found.x)])
    return candidates[np.nanargmin(energies(candidates))]


def hessian(energies: Energies, geometry: np.ndarray, may_be_free: bool = True) -> np.ndarray:
    """(3 atoms, 3 atoms), without overall translation and rotation if `may_be_free` and the surface ignores them."""
    size = geometry.size
    steps = _HESSIAN_STEP * np.eye(size).reshape(size, *geometry.shape)
    result = np.zeros((size, size))
    for row in range(size):
        # Halved on the diagonal, where the two steps add up.
        scale = np.where(np.arange(row, size) == row, 0.5, 1.0)
        along, across = ((steps[row] + sign * steps[row:]) * scale[:, None, None] for sign in (1, -1))
        values = energies(geometry + np.concatenate([along, -along, across, -across])).reshape(4, -1)
        result[row, row:] = result[row:, row] = (values[0] + values[1] - values[2] - values[3]) / scale**2
    result /= 4 * _HESSIAN_STEP**2
    if not (may_be_free and _ignores_rigid_motion(energies, geometry)):
        return result
    translations = [np.broadcast_to(axis, geometry.shape) for axis in np.eye(3)]
    rotations = [np.cross(axis, geometry - geometry.mean(axis=0)) for axis in np.eye(3)]
    rigid = np.reshape(translations + rotations, (6, size))
    internal = np.eye(size) - np.linalg.pinv(rigid, rcond=1e-3) @ rigid
    return internal @ result @ internal


def _ignores_rigid_motion(energies: Energies, geometry: np.ndarray) -> bool:
    rotation, _ = np.linalg.qr(np.eye(3) + 0.1 * np.array([[0, 1, -2], [-1, 0, 1.5], [2, -1.5, 0]]))
    moved = geometry @ (rotation * np.sign(np.diag(rotation))) + [0.2, -0.15, 0.1]
    before, after = energies(np.stack([geometry, moved]))
    return abs(after - before) < 1 / CM1_PER_HARTREE


def frequencies(force_constants: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The real vibrational frequencies in hartree, rising, for masses in atomic units."""
    return _normal_modes(force_constants, masses)[0]


def _normal_modes(force_constants: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies, and the Cartesian moves (modes, atoms, 3) for a unit of each mass-weighted coordinate."""
    scale = np.repeat(masses, 3) ** -0.5
    squares, vectors = np.linalg.eigh(force_constants * np.outer(scale, scale))
    real = squares > max(_SOFTEST_FREQUENCY**2, _SOFTEST_SHARE**2 * squares[-1])
    return np.sqrt(squares[real]), (vectors.T[real] * scale).reshape(real.sum(), len(masses), 3)


def vibrations(force_constants: np.ndarray, masses: np.ndarray, farthest: float) -> np.ndarray:
    """(modes, atoms, 3): each mode's width in the ground state, shortened to move no atom beyond `farthest`."""
    modes, moves = _normal_modes(force_constants, masses)
    moves /= np.sqrt(modes)[:, None, None]
    return moves / np.maximum(1, np.linalg.norm(moves, axis=2, keepdims=True).max(axis=1, keepdims=True) / farthest)


def time_step_bias(modes: np.ndarray, time_step: float) -> float:
    """The shift of the zero-point energy in unguided DMC; exact for harmonic modes."""
    return float(np.sum(np.arcsinh(modes * time_step / 2) / time_step - modes / 2))


def start_up_bias(modes: np.ndarray, start: float, duration: float) -> float:
    """How much too low the energy is, on average from time `start`, after all walkers began at the minimum.

    Each mode's energy rises as (omega / 2) tanh(omega t).
    """
    before, after = (np.log1p(np.exp(-2 * modes * time)) for time in (start, start + duration))
    return float(np.sum(before - after) / (2 * duration))


def correlation_time(modes: np.ndarray) -> float:
    """Twice the integrated correlation time of the mean potential, whose modes relax at 2 omega."""
    return float(modes.sum() / (modes**2).sum()) if len(modes) else 0.0
