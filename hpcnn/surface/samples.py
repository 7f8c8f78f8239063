"""Geometries with their energies."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Samples:
    geometries: np.ndarray  # float32 (n, atoms, 3) in bohr, in the potential's order
    energies: np.ndarray  # hartree above the minimum

    def __len__(self) -> int:
        return len(self.energies)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Samples":
        return Samples(self.geometries[chosen], self.energies[chosen])

    def __add__(self, other: "Samples") -> "Samples":
        return joined([self, other])

    def equals(self, other: "Samples") -> bool:
        """To within rounding."""
        return (
            self.geometries.shape == other.geometries.shape
            and np.allclose(self.geometries, other.geometries, rtol=0, atol=1e-5)
            and np.allclose(self.energies, other.energies, rtol=0, atol=1e-10)
        )

    def thinned(self, most: int) -> "Samples":
        return self[:: max(1, -(-len(self) // most))]


def joined(parts: list[Samples]) -> Samples:
    return Samples(np.concatenate([one.geometries for one in parts]), np.concatenate([one.energies for one in parts]))


def no_samples(atoms: int) -> Samples:
    return Samples(np.zeros((0, atoms, 3), np.float32), np.zeros(0))
