"""The default learner: a Gaussian process with heavy-tailed noise, whose variances maximise the evidence.

Its kernel is a sum: a constant, a linear term for each family of features, and Gaussians in the distance over all
of them. So it weighs the families by itself, and is no more nonlinear than the training rows demand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from hpcnn.kernels.arrays import on_host

_SQUARED_WIDTHS = (0.25, 1.0, 4.0, 16.0)  # where the rows' mean squared distance from their centre is 1
_FREEDOM = 4.0  # of the noise's Student t, under which one wrong measurement does little harm
_ROUNDS, _NOISE_ROUNDS = 30, 4
_MOST_TUNING_ROWS, _LEAST_VARIANCE, _OFFSET_VARIANCE = 1000, 1e-8, 1.0
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Process:
    x: np.ndarray
    y: np.ndarray
    families: np.ndarray  # of the columns
    noisy: np.ndarray  # the columns whose size may add to the noise
    variances: np.ndarray  # of the kernels, for y scaled to a spread of 1
    noise_variances: np.ndarray
    inflation: np.ndarray  # of each training row's noise

    @classmethod
    def train(
        cls, x: np.ndarray, y: np.ndarray, families: np.ndarray, noisy: np.ndarray, random: np.random.Generator
    ) -> "Process":
        space, scaled = _Space(x, families, noisy), (y - y.mean()) / _spread(y)
        tuning = np.sort(random.permutation(len(y))[:_MOST_TUNING_ROWS])
        variances, noise_variances, inflation = _maximise_evidence(space, x[tuning], scaled[tuning])
        if len(tuning) < len(y):
            prior, inflation = space.covariance(x, x, variances), np.ones(len(y))
            noise = noise_variances @ space.noises(x)
            for _ in range(_NOISE_ROUNDS):
                inflation = _inflation(_inverse(prior + np.diag(noise * inflation)), scaled, noise, inflation)
        return cls(x, y, families, noisy, variances, noise_variances, inflation)

    @cached_property
    def _space(self) -> "_Space":
        return _Space(self.x, self.families, self.noisy)

    @cached_property
    def _prior(self) -> np.ndarray:
        return self._space.covariance(self.x, self.x, self.variances)

    @cached_property
    def _noise(self) -> np.ndarray:
        return self.noise_variances @ self._space.noises(self.x) * self.inflation

    def replicas(
        self, x: np.ndarray, y: np.ndarray, samples: np.ndarray, randoms: Sequence[Any], xp: Any
    ) -> np.ndarray:
        """Each training row's coefficient. A row that is drawn twice has half the noise."""
        prior, noise, deviations = map(xp.asarray, (self._prior, self._noise, y - y.mean()))
        coefficients = xp.zeros(samples.shape)
        for own, sample in zip(coefficients, samples, strict=True):
            rows, counts = map(xp.asarray, np.unique(sample, return_counts=True))
            own[rows] = xp.linalg.solve(prior[rows][:, rows] + xp.diag(noise[rows] / counts), deviations[rows])
        return on_host(coefficients)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their standard deviations before any calibration."""
        root = np.linalg.cholesky(self._prior + np.diag(self._noise))
        whitened, values, variances = linalg.solve_triangular(root, self.y - self.y.mean(), lower=True), [], []
        for part, cross in self._cross(x):
            cross = linalg.solve_triangular(root, cross, lower=True)
            values.append(self.y.mean() + whitened @ cross)
            own = self._space.covariance(part, part, self.variances).diagonal()
            noise = self.noise_variances @ self._space.noises(part)
            variances.append(np.maximum(own - (cross * cross).sum(axis=0), 0) + noise)
        return np.concatenate(values), _spread(self.y) * np.sqrt(np.concatenate(variances))

    def predict_replicas(self, replicas: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.y.mean() + np.hstack([replicas @ cross for _, cross in self._cross(x)])

    def _cross(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in np.split(x, range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE)):
            yield part, self._space.covariance(self.x, part, self.variances)


class _Space:
    """Centres the features, and scales each family as a whole, so that counts within one stay comparable."""

    def __init__(self, x: np.ndarray, families: np.ndarray, noisy: np.ndarray) -> None:
        self._noisy, self._typical = noisy, np.abs(x[:, noisy]).mean(axis=0)
        self._typical[self._typical == 0] = np.inf
        self._centre, self._families = x.mean(axis=0), [families == one for one in np.unique(families)]
        self._scale = np.sqrt(np.bincount(families, np.where(np.ptp(x, axis=0) > 0, x.var(axis=0), 0)))[families]
        self._scale[self._scale == 0] = np.inf

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return (x - self._centre) / self._scale

    def _remoteness(self, x: np.ndarray) -> np.ndarray:
        return np.square(self._scaled(x)).sum(axis=1) / len(self._families)

    def kernels(self, x: np.ndarray, other: np.ndarray) -> Iterator[np.ndarray]:
        left, right = self._scaled(x), self._scaled(other)
        distances = self._remoteness(x)[:, None] + self._remoteness(other)
        for columns in self._families:
            yield (products := left[:, columns] @ right[:, columns].T)
            distances -= 2 / len(self._families) * products
        for width in _SQUARED_WIDTHS:
            yield np.exp(-np.minimum(distances / (2 * width), 100))

    def covariance(self, x: np.ndarray, other: np.ndarray, variances: np.ndarray) -> np.ndarray:
        terms = (variance * kernel for variance, kernel in zip(variances, self.kernels(x, other), strict=True))
        return sum(terms, np.array(_OFFSET_VARIANCE))

    def noises(self, x: np.ndarray) -> np.ndarray:
        """One kind is the same for all rows, one grows away from the centre, and one with each noisy column."""
        return np.array([np.ones(len(x)), self._remoteness(x), *(np.abs(x[:, self._noisy]) / self._typical).T])


def _spread(y: np.ndarray) -> float:
    return float(y.std()) or 1.0


def _inverse(matrix: np.ndarray) -> np.ndarray:
    lower = linalg.lapack.dpotri(np.linalg.cholesky(matrix), lower=True)[0]
    return lower + np.tril(lower, -1).T


def _maximise_evidence(space: _Space, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """MacKay's fixed point: each variance is scaled by the fit that it gives, over the freedom that it uses."""
    kernels, noises = np.array([one.ravel() for one in space.kernels(x, x)]), space.noises(x)
    variances, noise_variances = np.full(len(kernels), 1 / len(kernels)), np.full(len(noises), 0.05 / len(noises))
    inflation = np.ones(len(y))
    for _ in range(_ROUNDS):
        noise = noise_variances @ noises
        inverse = _inverse(_OFFSET_VARIANCE + (variances @ kernels).reshape(len(y), -1) + np.diag(noise * inflation))
        pull = inverse @ y
        variances = _rescaled(variances, kernels, np.outer(pull, pull).ravel(), inverse.ravel())
        noise_variances = _rescaled(noise_variances, noises * inflation, pull * pull, inverse.diagonal())
        inflation = _inflation(inverse, y, noise, inflation)
    return variances, noise_variances, inflation


def _rescaled(variances: np.ndarray, terms: np.ndarray, fit: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    factors = np.clip(terms @ fit / np.maximum(terms @ freedom, 1e-100), 0.1, 10)
    return np.clip(variances * factors, _LEAST_VARIANCE, 1e3)


def _inflation(inverse: np.ndarray, y: np.ndarray, noise: np.ndarray, inflation: np.ndarray) -> np.ndarray:
    """One variational update for Student's t."""
    own = noise * inflation
    squared_residuals = np.square(own * (inverse @ y)) + own - own * own * inverse.diagonal()
    return (_FREEDOM + squared_residuals / noise) / (_FREEDOM + 1)
