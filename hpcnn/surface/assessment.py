"""How good a finished network is: its errors, its jumps, and what to expect beyond its training region."""

from typing import Any

import numpy as np

from hpcnn.potentials.base import Potential
from hpcnn.potentials.descriptors import Descriptor
from hpcnn.potentials.model import Model
from hpcnn.potentials.network import network_potential
from hpcnn.surface.output import Work
from hpcnn.surface.samples import Samples
from hpcnn.units import CM1_PER_HARTREE

_SHORT_MOVE = 0.03  # bohr
# The few test points outside the training region lie just outside. Walkers that leave it can go much farther.
_LEAST_OUTSIDE_ERROR = 3000 / CM1_PER_HARTREE


def assess(model: Model, work: Work, searched: Samples) -> dict[str, Any]:
    """The figures of SurfaceResult, for a model on the samples' scale. Stores each point's error in `work`."""
    network = network_potential(model, "")

    def errors(samples: Samples) -> np.ndarray:
        return network.energies(samples.geometries) - samples.energies

    work.errors = {"validation": errors(work.validation), "test": errors(work.test)}
    jumps = discontinuities(network, model.descriptor, work.validation.thinned(30_000).geometries)
    seen = work.sampled.thinned(200_000)
    unseen = work.test + searched
    missed = np.abs(errors(unseen))
    outside = model.outside(unseen.geometries)
    hartree = {
        "ground_state_mae": np.abs(work.errors["validation"]).mean(),
        "test_mae": np.abs(work.errors["test"]).mean(),
        "training_mae": np.abs(errors(seen[seen.energies <= work.test.energies.max()])).mean(),
        "mean_jump": jumps.mean() if len(jumps) else 0.0,
        "largest_jump": jumps.max(initial=0),
        "outside_error": max(_LEAST_OUTSIDE_ERROR, missed[outside].mean() if outside.any() else 0),
    }
    return {f"{name}_cm1": float(value * CM1_PER_HARTREE) for name, value in hartree.items()}


def discontinuities(network: Potential, descriptor: Descriptor, geometries: np.ndarray) -> np.ndarray:
    """The jumps in energy, wherever a short move from one of the geometries crosses to another labelling."""

    def gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.linalg.norm(descriptor.features(first) - descriptor.features(second), axis=1)

    near = geometries.astype(np.float64)
    far = near + _SHORT_MOVE * np.random.default_rng(0).standard_normal(near.shape)
    for _ in range(18):
        middle = (near + far) / 2
        in_first_half = (gap(near, middle) > gap(middle, far))[:, None, None]
        near, far = np.where(in_first_half, near, middle), np.where(in_first_half, middle, far)
    # A smooth descriptor has by now closed the gap to its rounding error.
    crossing = gap(near, far) > 1e-4 * np.linalg.norm(descriptor.features(near), axis=1)
    return np.abs(network.energies(near[crossing]) - network.energies(far[crossing]))
