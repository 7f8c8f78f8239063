"""Fits the guide's parameters to walkers: first to their density, then by Newton steps on the energy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hpcnn.dmc.cpu_guided import apply_guide, guide_scratch, proposal_matrix
from hpcnn.dmc.guide import Guide, Tables
from hpcnn.dmc.guided_physics import KINETIC, LOG

_RIDGE = 1e-8  # for each atom, in hartree
_DECAY = 0.01  # pulls parameters that no walker feels back to zero
_CLIP = 10.0  # mean absolute deviations of the local energy
_LARGEST_CHANGE = 2.0  # standard deviation of the change in ln psi
_BATCH_VALUES = 2**22
_METRIC_WALKERS = 3000  # the metric needs fewer than the energy's gradient does, and costs more


class Sample(NamedTuple):
    """Weighted walkers, with their atoms in the potential's order."""

    coordinates: np.ndarray
    weights: np.ndarray
    energies: np.ndarray  # local ones, less the mean at their step; zero if there was no guide


# Threads would change the order of the sums, and with it the result, from one rank count to another.
@threadpool_limits.wrap(limits=1)
def match_density(guide: Guide, sample: Sample, order: np.ndarray, masses: np.ndarray) -> Guide:
    """Score matching (Hyvarinen, 2005), on walkers that sample psi."""
    guide = guide.scaled_to(sample.coordinates[:, np.argsort(order)].astype(np.float64))
    features = _Features(guide, order, masses)
    metric, slope = features.metric(sample, 3 * _METRIC_WALKERS)
    return replace(guide, parameters=-features.solve(metric, slope))


@threadpool_limits.wrap(limits=1)
def lower_energy(guide: Guide, sample: Sample, order: np.ndarray, masses: np.ndarray, share: float) -> Guide:
    """Take `share` of the step that would make the local energy uncorrelated with every feature."""
    features, weights = _Features(guide, order, masses), sample.weights / sample.weights.sum()
    reach = _CLIP * np.abs(sample.energies) @ weights
    energies = np.clip(sample.energies, -reach, reach)
    values = features.values(sample.coordinates)
    values -= (values @ weights)[:, None]
    slope = 2 * values @ (weights * energies) + _DECAY * features.ridge * guide.parameters
    change = -features.solve(features.metric(sample, _METRIC_WALKERS)[0], slope)
    spread = np.sqrt((change @ values) ** 2 @ weights)
    return replace(guide, parameters=guide.parameters + change * share / max(1.0, spread / _LARGEST_CHANGE))


class _Features:
    """A feature is the guide with one parameter at 1 and all else at 0, so the stepping kernel evaluates it."""

    def __init__(self, guide: Guide, order: np.ndarray, masses: np.ndarray) -> None:
        self.ridge, self._atoms = _RIDGE * len(order), len(order)
        self._scale = np.repeat(masses[order], 3)[:, None] ** -0.5
        self._whole, self._tables = guide.tables(order, masses), []
        self._scratch = guide_scratch(self._atoms, self._whole.layout)
        for term, slots in guide.slots.items():
            alone = guide.tables(order, masses, term)
            for parameter in np.unique(slots[slots >= 0]):
                self._tables.append(alone._replace(numbers=np.where(alone.owners == parameter, 1, alone.numbers)))

    def values(self, coordinates: np.ndarray) -> np.ndarray:
        matrix, count = self._matrix(coordinates), len(coordinates)
        return np.array(
            [self._rows(matrix, count, one)[LOG - 1 + 3 * self._atoms].astype(float) for one in self._tables]
        )

    def metric(self, sample: Sample, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The means of grad f . grad g / m, and of (Laplacian f + grad f . grad ln psi) / m, over up to `most`."""
        size, stride = len(self._tables), -(-len(sample.weights) // most)
        metric, slope = np.zeros((size, size)), np.zeros(size)
        coordinates, weights = sample.coordinates[::stride], sample.weights[::stride] / sample.weights[::stride].sum()
        batch = max(64, _BATCH_VALUES // (size * 3 * self._atoms))
        for start in range(0, len(weights), batch):
            matrix, own = self._matrix(coordinates[start : start + batch]), weights[start : start + batch]
            gradients, kinetic = np.empty((size + 1, 3 * self._atoms, len(own))), np.empty((size + 1, len(own)))
            scale = self._scale * np.sqrt(own)
            for index, tables in enumerate([*self._tables, self._whole]):
                rows = self._rows(matrix, len(own), tables)
                gradients[index], kinetic[index] = rows[: 3 * self._atoms] * scale, rows[3 * self._atoms + KINETIC - 1]
            flat = gradients.reshape(size + 1, -1)
            products = flat @ flat.T
            metric += products[:-1, :-1]
            slope += (products[-1] - 2 * kinetic @ own - products.diagonal())[:-1]
        return metric, slope

    def solve(self, metric: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return np.linalg.solve(metric + self.ridge * np.eye(len(slope)), slope)

    def _matrix(self, coordinates: np.ndarray) -> np.ndarray:
        matrix = proposal_matrix(self._atoms, len(coordinates))
        matrix[: 3 * self._atoms, : len(coordinates)] = coordinates.reshape(len(coordinates), -1).T
        return matrix

    def _rows(self, matrix: np.ndarray, count: int, tables: Tables) -> np.ndarray:
        """From the gradient on."""
        apply_guide(matrix, count, self._atoms, tables.layout, tables.numbers, self._scratch)
        return matrix[3 * self._atoms + 1 :, :count]
