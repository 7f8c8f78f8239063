"""Fits a network to energies, in steps that can stop and resume."""

import numpy as np
import torch

from hpcnn.errors import InputError
from hpcnn.potentials.descriptors import Descriptor
from hpcnn.potentials.model import PAPER_TRANSFORM, Model, Transform
from hpcnn.surface.layers import Layers
from hpcnn.surface.replay import Replayed
from hpcnn.surface.samples import Samples
from hpcnn.surface.settings import SurfaceSettings
from hpcnn.surface.soap import Soap
from hpcnn.units import CM1_PER_HARTREE

_WARM_UP_STEPS = 200
# In median training energies. Errors count less above the first. Above the second, any high value will do.
_RELEVANT, _CEILING = 2.0, 50.0


def training_device(wanted: str) -> str:
    if wanted == "gpu" and not torch.cuda.is_available():
        raise InputError('surface.device is "gpu", but PyTorch sees none. Install a CUDA build of it, or use "cpu".')
    return "gpu" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


class Trainer:
    """Inputs are whitened and outputs scaled by the first samples; `add` brings more without changing that."""

    def __init__(self, descriptor: Descriptor, samples: Samples, settings: SurfaceSettings, alone: bool = True) -> None:
        """Unless it is `alone`, other ranks are waiting on the other cores."""
        if not alone:
            torch.set_num_threads(1)
        self._descriptor, self._settings, self._linear = descriptor, settings, settings.preset != "paper"
        self._device = "cuda" if training_device(settings.device) == "gpu" else "cpu"
        typical = samples.thinned(200_000)
        features = descriptor.features(typical.geometries)
        self._centre = features.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
        # The symmetric root, since another machine may choose other signs for the axes when it resumes.
        self._whitening = axes / np.sqrt(variances + 1e-6 * variances.max()) @ axes.T
        self._median = float(np.median(typical.energies))
        outputs = self._outputs(typical.energies)
        self._offset, self._scale = float(outputs.mean()), float(outputs.std())
        self._region = np.stack([features[0], features[0]])
        self._data = torch.empty(0, descriptor.size + 1, device=self._device)
        self.add(samples)

        self._network = Layers([descriptor.size, *settings.hidden, 1], settings.batch, settings.seed, self._device)
        self._layers = self._network.matrices
        self._optimiser = (Soap if self._linear else torch.optim.NAdam)(self._layers, lr=settings.learning_rate)
        self._batch = self._data.new_empty(settings.batch, descriptor.size + 1)
        self._results = self._data.new_empty(2, settings.batch)
        self._differentiate = Replayed(self._fill_gradients, self._data.is_cuda)

    def add(self, samples: Samples, *, trusted: bool = True) -> None:
        """Only `trusted` energies widen the training region."""
        features = self._descriptor.features(samples.geometries)
        seen = np.vstack([self._region, features]) if trusted else self._region
        self._region = np.stack([seen.min(axis=0), seen.max(axis=0)])
        rows = np.empty((len(samples), self._data.shape[1]), np.float32)
        rows[:, :-1] = (features - self._centre) @ self._whitening
        rows[:, -1] = (self._outputs(samples.energies) - self._offset) / self._scale
        self._data = torch.cat([self._data, torch.from_numpy(rows).to(self._device)])

    def step(self, number: int, share: float) -> torch.Tensor:
        """Take step `number`, with that share of the learning rate. Returns the batch's outputs, for `mean_error`."""
        chosen = np.random.default_rng([self._settings.seed, number]).integers(
            len(self._data), size=self._settings.batch
        )
        torch.index_select(self._data, 0, torch.from_numpy(chosen).to(self._device), out=self._batch)
        self._differentiate()
        rate = self._settings.learning_rate * share * min(1, number / _WARM_UP_STEPS)
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        return self._results

    def _fill_gradients(self) -> None:
        predicted, wanted = self._network.forward(self._batch[:, :-1]), self._batch[:, -1]
        torch.stack([predicted, wanted], out=self._results)
        self._network.backward(self._slope(predicted, wanted) / len(wanted))

    def mean_error(self, outputs: torch.Tensor) -> float:
        """In cm-1."""
        values = outputs * self._scale + self._offset
        return float((values if self._linear else values.exp()).diff(dim=0).abs().mean())

    def _slope(self, predicted: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The derivative of each point's loss by its prediction."""
        if not self._linear:  # squared errors, after a ReLU
            return 2 * (predicted - wanted) * (predicted > -self._offset / self._scale)
        # By the lower of the two, or a hole would be excused as a high-energy error.
        height = (torch.minimum(predicted, wanted) * self._scale + self._offset) / (self._median * CM1_PER_HARTREE)
        errors = (predicted - wanted) * (height < 0.999 * _CEILING)
        # Quadratic for the better half and linear beyond, so that a flaw in the source does no harm.
        bounded = errors / (errors.square() + errors.abs().median(dim=0).values.square() + 1e-20).sqrt()
        return bounded / (1 + (height.clamp(min=0) / _RELEVANT) ** 2) ** 0.5

    def model(self) -> Model:
        """The caller fills in the zero and the provenance."""
        layers = [layer.cpu().double().numpy() for layer in self._layers]
        weights, biases = [layer[:, :-1] for layer in layers], [layer[:, -1] for layer in layers]
        weights[0] = weights[0] @ self._whitening
        weights[-1], biases[-1] = weights[-1] * self._scale, biases[-1] * self._scale + self._offset
        return Model(
            descriptor=self._descriptor,
            transform=Transform() if self._linear else PAPER_TRANSFORM,
            centre=self._centre,
            region=self._region,
            weights=tuple(weights),
            biases=tuple(biases),
            zero_hartree=0.0,
            provenance={},
        )

    def state(self) -> dict[str, np.ndarray]:
        """The layers and the optimiser's moments, by "layer/name"."""
        return {
            f"{depth}/{name}": value.cpu().numpy().copy()
            for depth, layer in enumerate(self._layers)
            for name, value in {"weights": layer, **self._optimiser.state[layer]}.items()
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for key, value in state.items():
            depth, name = key.split("/")
            # Optimisers keep their scalars on the host.
            layer, tensor = self._layers[int(depth)], torch.tensor(value, device=self._device if value.ndim else "cpu")
            if name == "weights":
                layer.copy_(tensor)
            else:
                self._optimiser.state[layer][name] = tensor

    def _outputs(self, energies: np.ndarray) -> np.ndarray:
        if self._linear:
            return np.minimum(energies, _CEILING * self._median) * CM1_PER_HARTREE
        return np.log(np.maximum(energies * CM1_PER_HARTREE + PAPER_TRANSFORM.shift_cm1, 1))
