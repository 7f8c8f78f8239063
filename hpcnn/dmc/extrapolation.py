"""Takes energies at several time steps to a step of zero, and decides where more steps would help most.

The bias is a sum of powers of the time step, whose coefficients are known only roughly beforehand. The best linear
estimate then trades noise against the bias that it cannot rule out, and its error bar holds both.
"""

from typing import NamedTuple

import numpy as np

_ITERATIONS = 60
_EFFORTS = 1e-3, 1e6  # 1 is the work of one time step with no bias
_MOST_DOUBLINGS, _DOUBLING_COST = 10, 1.0
_MEASURED = 10.0


class BiasModel(NamedTuple):
    """The bias at t units of time step is the sum of c t^power, where each c has a standard deviation of `size`."""

    powers: np.ndarray
    sizes: np.ndarray

    def covariance(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left[:, None] ** self.powers * self.sizes**2) @ (right[:, None] ** self.powers).T

    def widened(self, times: np.ndarray, energies: np.ndarray, variances: np.ndarray) -> "BiasModel":
        """With its sizes doubled as often as these energies make likely."""

        def surprise(doublings: int) -> float:
            """Minus twice the logarithm of the restricted likelihood, and of the prior."""
            model = self._replace(sizes=self.sizes * 2**doublings)
            matrix = model.covariance(times, times) + np.diag(variances)
            residuals = energies - model.combine(times, variances).weights @ energies
            inverse, (_, volume) = np.linalg.inv(matrix), np.linalg.slogdet(matrix)
            return residuals @ inverse @ residuals + volume + np.log(inverse.sum()) + _DOUBLING_COST * doublings

        best = min(range(_MOST_DOUBLINGS + 1), key=surprise)
        return self._replace(sizes=self.sizes * 2**best) if best else self

    def measuring(self, error: float) -> "BiasModel":
        """With the first term far beyond that error, so that it is always measured, and never just assumed small."""
        return self._replace(sizes=np.append(np.hypot(self.sizes[0], _MEASURED * error), self.sizes[1:]))

    def combine(self, times: np.ndarray, variances: np.ndarray) -> "Combination":
        weights = self._solve(times, variances, np.ones(len(times)))
        weights /= weights.sum()
        bias = weights @ times[:, None] ** self.powers * self.sizes
        return Combination(weights, float(np.sqrt(weights**2 @ variances)), float(np.sqrt(bias @ bias)))

    def curve(self, times: np.ndarray, energies: np.ndarray, variances: np.ndarray, at: np.ndarray) -> np.ndarray:
        """The most likely energy at other time steps."""
        zero = self.combine(times, variances).weights @ energies
        return zero + self.covariance(at, times) @ self._solve(times, variances, energies - zero)

    def _solve(self, times: np.ndarray, variances: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.covariance(times, times) + np.diag(variances), right)


class Combination(NamedTuple):
    weights: np.ndarray  # of the energies; they sum to 1
    statistical_error: float
    time_step_error: float


def allocate(model: BiasModel, times: np.ndarray, noise: np.ndarray, done: np.ndarray, goal: float) -> np.ndarray:
    """The fewest steps at each of the `times`, `done` included, for an error of `goal`. One step has variance `noise`.

    Steps are best shared in proportion to each energy's weight times its noise. The weights depend on the shares in
    turn, so the two are iterated, inside a search for the total.
    """

    def shared(effort: float) -> tuple[np.ndarray, float]:
        weights = np.ones(len(times))
        for _ in range(_ITERATIONS):
            steps = np.maximum(done, effort * np.sqrt(noise * noise.min()) / goal**2 * (np.abs(weights) + 1e-9))
            weights, statistical, time_step = model.combine(times, noise / steps)
        return steps, float(np.hypot(statistical, time_step))

    low, high = _EFFORTS
    while high > 1.005 * low:
        middle = np.sqrt(low * high)
        low, high = (middle, high) if shared(middle)[1] > goal else (low, middle)
    return shared(high)[0]
