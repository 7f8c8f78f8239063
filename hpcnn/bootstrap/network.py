"""The paper's network: one tanh layer, trained by Levenberg-Marquardt with Bayesian regularisation.

The method is Foresee and Hagan's (1997), with the starting values and limits of MATLAB's `trainbr`. Networks are
trained side by side, on NumPy's arrays or CuPy's. A row of weights holds each hidden neuron's inputs and bias,
then the output's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcnn.kernels.arrays import on_host

_MOST_EPOCHS, _FIRST_DAMPING, _MOST_DAMPING = 1000, 0.005, 1e10
_SETTLED = 1e-6  # the objective's relative fall in each of the last few epochs
_SETTLED_EPOCHS = 3


@dataclass(frozen=True)
class Network:
    low: np.ndarray  # of each input, and last of the output
    high: np.ndarray
    weights: np.ndarray
    covariance: np.ndarray  # of the weights, in Laplace's approximation
    noise: np.ndarray  # the variance of the scaled output

    @classmethod
    def train(cls, x: np.ndarray, y: np.ndarray, hidden: int, random: np.random.Generator) -> "Network":
        both = np.column_stack([x, y])
        low, high = both.min(axis=0), both.max(axis=0)
        inputs, outputs = _scaled(both, low, high)
        start = _nguyen_widrow(x.shape[1], hidden, random)[None]
        (weights,), (alpha,), (beta,) = fit(start, inputs[None], outputs[None], np)
        slopes = _jacobian(weights[None], inputs[None], np)[0]
        covariance = np.linalg.inv(beta * slopes @ slopes.T + alpha * np.eye(len(weights))) / 2
        return cls(low, high, weights, covariance, np.array(0.5 / beta))

    def replicas(
        self, x: np.ndarray, y: np.ndarray, samples: np.ndarray, randoms: Sequence[np.random.Generator], xp: Any
    ) -> np.ndarray:
        """The weights that each row of `samples` gives, each from a start of its own."""
        inputs, outputs = _scaled(np.column_stack([x, y]), self.low, self.high)
        starts = np.array([_nguyen_widrow(x.shape[1], _hidden(self.weights, inputs), random) for random in randoms])
        inputs = np.ascontiguousarray(inputs[:, samples].swapaxes(0, 1))
        return on_host(fit(xp.asarray(starts), xp.asarray(inputs), xp.asarray(outputs[samples]), xp)[0])

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their standard deviations before any calibration."""
        slopes = _jacobian(self.weights[None], self._inputs(x)[None], np)[0]
        variance = self.noise + np.einsum("pn,pn->n", slopes, self.covariance @ slopes)
        return self.predict_replicas(self.weights[None], x)[0], np.sqrt(variance) * (self.high - self.low)[-1] / 2

    def predict_replicas(self, replicas: np.ndarray, x: np.ndarray) -> np.ndarray:
        inputs = self._inputs(x)[None]
        outputs = np.array([_forward(weights[None], inputs, np)[0][0] for weights in replicas])
        return self.low[-1] + (outputs + 1) / 2 * (self.high - self.low)[-1]

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        return _scaled(np.column_stack([x, np.zeros(len(x))]), self.low, self.high)[0]


def _scaled(both: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's Eq. 4. Returns the inputs as (features + 1, rows), ending in ones, and the outputs."""
    scaled = (2 * both - low - high) / np.where(high > low, high - low, np.inf)
    return np.vstack([scaled.T[:-1], np.ones(len(both))]), scaled[:, -1]


def _nguyen_widrow(features: int, hidden: int, random: np.random.Generator) -> np.ndarray:
    length, directions = 0.7 * hidden ** (1 / features), random.uniform(-1, 1, (hidden, features))
    directions *= length / np.linalg.norm(directions, axis=1, keepdims=True)
    biases = length * np.linspace(-1, 1, hidden) * np.sign(directions[:, 0]) * (hidden > 1)
    return np.concatenate([np.column_stack([directions, biases]).ravel(), random.uniform(-1, 1, hidden + 1)])


def _hidden(weights: Any, inputs: Any) -> int:
    return (weights.shape[-1] - 1) // (inputs.shape[-2] + 1)


def _forward(weights: Any, inputs: Any, xp: Any) -> tuple[Any, Any]:
    """Eq. 5, for (networks, weights) and (networks, features + 1, rows). Also returns the hidden activations."""
    hidden = _hidden(weights, inputs)
    activations = xp.tanh(weights[:, : -hidden - 1].reshape(len(weights), hidden, -1) @ inputs)
    return (weights[:, None, -hidden - 1 : -1] @ activations)[:, 0] + weights[:, -1:], activations


def _jacobian(weights: Any, inputs: Any, xp: Any, activations: Any = None) -> Any:
    """(networks, weights, rows)."""
    activations = _forward(weights, inputs, xp)[1] if activations is None else activations
    (hidden, rows), width = activations.shape[1:], inputs.shape[1]
    slopes = xp.empty((*weights.shape, rows))
    gains = weights[:, -hidden - 1 : -1, None] * (1 - activations * activations)
    for neuron in range(hidden):
        xp.multiply(gains[:, neuron, None], inputs, out=slopes[:, neuron * width : (neuron + 1) * width])
    slopes[:, -hidden - 1 : -1], slopes[:, -1] = activations, 1
    return slopes


def fit(weights: Any, inputs: Any, targets: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Minimise beta x squared errors + alpha x squared weights, and return the weights, alpha and beta."""
    (count, size), rows = weights.shape, targets.shape[1]
    final, identity = (weights.copy(), xp.empty(count), xp.empty(count)), xp.eye(size)
    active, damping, calm = xp.arange(count), xp.full(count, _FIRST_DAMPING), xp.zeros(count)
    weights, (outputs, activations) = weights.copy(), _forward(weights, inputs, xp)
    errors, effective, alpha, beta = outputs - targets, xp.full(count, float(min(size, rows - 1))), None, None
    for epoch in range(_MOST_EPOCHS + 1):
        slopes = _jacobian(weights, inputs, xp, activations)
        curvature, gradient = slopes @ slopes.swapaxes(1, 2), (slopes @ errors[:, :, None])[:, :, 0]
        if alpha is not None:
            inverse = xp.linalg.inv(curvature + (alpha / beta)[:, None, None] * identity)
            effective = xp.clip(size - alpha / beta * xp.trace(inverse, axis1=1, axis2=2), 1e-3, rows - 1)
        misfit, norm = _squares(errors), _squares(weights)
        alpha = effective / (2 * norm + 1e-12)
        beta = (rows - effective) / (2 * misfit + 1e-10 * rows)  # finite even for a perfect fit
        before = beta * misfit + alpha * norm
        gradient = beta[:, None] * gradient + alpha[:, None] * weights
        after, trying = before.copy(), xp.arange(len(active) if epoch < _MOST_EPOCHS else 0)
        while len(trying):
            matrix = beta[trying, None, None] * curvature[trying] + (alpha + damping)[trying, None, None] * identity
            trial = weights[trying] - xp.linalg.solve(matrix, gradient[trying, :, None])[:, :, 0]
            outputs, hidden = _forward(trial, inputs[trying], xp)
            missed = outputs - targets[trying]
            objective = beta[trying] * _squares(missed) + alpha[trying] * _squares(trial)
            better = objective < before[trying]
            taken = trying[better]
            weights[taken], errors[taken], activations[taken] = trial[better], missed[better], hidden[better]
            after[taken] = objective[better]
            damping[trying] = xp.maximum(damping[trying] * xp.where(better, 0.1, 10.0), 1e-20)
            trying = trying[~better & (damping[trying] <= _MOST_DAMPING)]
        for result, values in zip(final, (weights, alpha, beta), strict=True):
            result[active] = values
        calm = xp.where(after > before * (1 - _SETTLED), calm + 1, 0)
        if not (going := (calm < _SETTLED_EPOCHS) & (damping <= _MOST_DAMPING)).all():
            state = active, weights, inputs, targets, errors, activations, alpha, beta, damping, calm
            active, weights, inputs, targets, errors, activations, alpha, beta, damping, calm = (
                one[going] for one in state
            )
            if not len(active):
                break
    return final


def _squares(values: Any) -> Any:
    return (values * values).sum(axis=1)
