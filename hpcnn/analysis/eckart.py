"""The Eckart frame of a reference structure, and the rotational constants of walkers in it. Atomic units."""

import numpy as np

_LINEAR = 1e-4  # the smallest moment of inertia as a share of the largest: within about a degree


class EckartFrame:
    """Its x, y and z are the reference's principal axes a, b and c, through the centre of mass."""

    def __init__(self, geometry: np.ndarray, masses: np.ndarray) -> None:
        self._masses = masses
        centred = self._centred(geometry)
        self.moments, axes = np.linalg.eigh(self._inertia(centred, centred))
        # The signs are fixed by the atoms, so that they do not depend on how the geometry file was turned.
        along = centred @ axes
        axes *= np.where(along[np.argmax(abs(along) > 1e-2, axis=0), range(3)] < 0, -1, 1)
        axes[:, 2] *= np.linalg.det(axes)  # a mirror image would invert a chiral molecule
        self.reference = centred @ axes
        self._turning = slice(int(self.moments[0] < _LINEAR * self.moments[2]), 3)
        self.axes = "ABC"[self._turning]  # a linear molecule does not turn about its own axis

    def align(self, x: np.ndarray) -> np.ndarray:
        """(n, atoms, 3), moved and turned to the least mass-weighted distance from the reference (Kabsch).

        That position meets the Eckart conditions (Kudin and Dymarsky, J. Chem. Phys. 122, 224105).
        """
        centred = self._centred(x)
        left, _, right = np.linalg.svd(centred.mT @ (self._masses[:, None] * self.reference))
        left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]
        return centred @ (left @ right)

    def equilibrium_constants(self) -> np.ndarray:
        return 0.5 / self.moments[self._turning]

    def rigid_constants(self, aligned: np.ndarray) -> np.ndarray:
        """(n, axes): half the diagonal of each walker's inverse inertia tensor."""
        return 0.5 * np.diagonal(self._inverse_inertia(aligned, aligned), axis1=1, axis2=2)

    def effective_constants(self, aligned: np.ndarray) -> np.ndarray:
        """(n, axes): half the diagonal of Watson's tensor, mu = J^-1 I_e J^-1, where J is linear in the walker.

        Unlike the inverse inertia, it allows for the angular momentum that the vibrations carry.
        """
        return 0.5 * self._inverse_inertia(aligned, self.reference) ** 2 @ self.moments[self._turning]

    def is_rearranged(self, aligned: np.ndarray) -> np.ndarray:
        """(n,): whether any atom is nearer to another's place in the reference than to its own."""
        nearness = aligned @ self.reference.T - (self.reference**2).sum(axis=1) / 2
        return (nearness.argmax(axis=2) != np.arange(len(self.reference))).any(axis=1)

    def _centred(self, x: np.ndarray) -> np.ndarray:
        return x - (self._masses @ x)[..., None, :] / self._masses.sum()

    def _inertia(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        products = first.mT @ (self._masses[:, None] * second)
        return np.trace(products, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - products

    def _inverse_inertia(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self._inertia(first, second)[:, self._turning, self._turning])
