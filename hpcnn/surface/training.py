"""Fits a small network to energies: Adam to find a basin, then Levenberg-Marquardt to reach its floor."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch

from hpcnn.potentials.model import LOG_SHIFT_CM1, Model
from hpcnn.potentials.network import features
from hpcnn.units import CM1_PER_HARTREE

# Errors count less, in proportion, above this energy.
_RELEVANT_CM1 = 15000.0
# Large weights would cancel each other, which float32 kernels and extrapolation both suffer from.
_WEIGHT_DECAY = 1e-12
_ADAM_BATCH, _JACOBIAN_BATCH = 256, 4096


class Network:
    """Swish layers whose parameters are one flat vector."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.shapes = [(outputs, inputs + 1) for inputs, outputs in pairwise(sizes)]

    def initial(self, generator: torch.Generator) -> torch.Tensor:
        layers = (
            torch.randn(shape, generator=generator, dtype=torch.float64) / shape[1] ** 0.5 for shape in self.shapes
        )
        return torch.cat([layer.ravel() for layer in layers])

    def layers(self, parameters: torch.Tensor) -> list[torch.Tensor]:
        """Each layer's weights, with its biases as the last column."""
        pieces = parameters.split([rows * columns for rows, columns in self.shapes])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def __call__(self, parameters: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        for depth, layer in enumerate(self.layers(parameters)):
            x = (torch.nn.functional.silu(x) if depth else x) @ layer[:, :-1].T + layer[:, -1]
        return x[..., 0]


def fit(
    elements: tuple[str, ...],
    geometries: np.ndarray,
    energies: np.ndarray,
    *,
    descriptor: str,
    hidden: Sequence[int],
    transform: str = "linear",
    adam_steps: int,
    newton_steps: int = 0,
    seed: int,
    report: Callable[[int, float], None] = lambda step, loss: None,
) -> Model:
    """Geometries in bohr, energies in hartree above the minimum. The caller fills in zero and provenance.

    A Levenberg-Marquardt step costs points * parameters^2, so it suits a few thousand parameters at most.
    """
    described, cm1 = features(descriptor, elements, geometries), energies * CM1_PER_HARTREE
    centre = described.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(described.T)))
    whitening = axes / np.sqrt(variances)
    linear = transform == "linear"
    outputs = cm1 if linear else np.log(cm1 + LOG_SHIFT_CM1)
    importance = 1 / (1 + (cm1 / _RELEVANT_CM1) ** 2) if linear else np.ones_like(cm1)
    x, y, scale = map(
        torch.from_numpy, ((described - centre) @ whitening, (outputs - outputs.mean()) / outputs.std(), importance)
    )

    generator = torch.Generator().manual_seed(seed)
    network = Network([x.shape[1], *hidden, 1])
    parameters = _adam(network, network.initial(generator), (x, y, scale), adam_steps, generator)
    parameters = _levenberg_marquardt(network, parameters, (x, y, scale), newton_steps, report)

    layers = [layer.numpy() for layer in network.layers(parameters)]
    weights, biases = [layer[:, :-1] for layer in layers], [layer[:, -1] for layer in layers]
    weights[0] = weights[0] @ whitening.T
    weights[-1], biases[-1] = weights[-1] * outputs.std(), biases[-1] * outputs.std() + outputs.mean()
    return Model(
        elements=elements,
        descriptor=descriptor,
        transform=transform,
        centre=centre,
        weights=tuple(weights),
        biases=tuple(biases),
        zero_hartree=0.0,
        provenance={},
    )


def _adam(
    network: Network, parameters: torch.Tensor, data: tuple[torch.Tensor, ...], steps: int, generator: torch.Generator
) -> torch.Tensor:
    parameters.requires_grad_()
    optimiser = torch.optim.Adam([parameters])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(data[0]), (_ADAM_BATCH,), generator=generator)
        x, y, scale = (array[batch] for array in data)
        optimiser.zero_grad()
        ((network(parameters, x) - y) * scale).square().mean().backward()
        optimiser.step()
        schedule.step()
    return parameters.detach()


def _levenberg_marquardt(
    network: Network,
    parameters: torch.Tensor,
    data: tuple[torch.Tensor, ...],
    steps: int,
    report: Callable[[int, float], None],
) -> torch.Tensor:
    x, y, scale = data
    gradients = torch.func.vmap(torch.func.grad_and_value(network), in_dims=(None, 0))

    def loss_of(trial: torch.Tensor) -> float:
        return float(((network(trial, x) - y) * scale).square().mean() + _WEIGHT_DECAY * trial.square().sum())

    loss, damping = loss_of(parameters), 1e-3
    for step in range(steps):
        identity = torch.eye(len(parameters), dtype=torch.float64)
        curvature, slope = _WEIGHT_DECAY * identity, _WEIGHT_DECAY * parameters
        for inputs, wanted, scales in zip(*(array.split(_JACOBIAN_BATCH) for array in data), strict=True):
            jacobian, values = gradients(parameters, inputs)
            jacobian *= scales[:, None]
            curvature += jacobian.T @ jacobian / len(x)
            slope += jacobian.T @ ((values - wanted) * scales) / len(x)
        while (
            trial_loss := loss_of(trial := parameters - torch.linalg.solve(curvature + damping * identity, slope))
        ) >= loss:
            damping *= 2
            if damping > 1e3:
                return parameters
        parameters, loss, damping = trial, trial_loss, damping / 3
        report(step + 1, loss)
    return parameters
