"""Fixed-node excited states: walkers die on crossing the node, or on touching it within a step (Anderson, 1976)."""

from abc import ABC, abstractmethod
from itertools import product
from pathlib import Path

import numpy as np

from hpcnn.dmc.coordinate import LinearCoordinate
from hpcnn.dmc.mode_settings import NodeSettings
from hpcnn.dmc.system import System
from hpcnn.errors import InputError
from hpcnn.kernels.compiler import Value, kernel, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.maths import LOG2_E, exp2, log, sqrt, where
from hpcnn.kernels.tiles import allocate, tile
from hpcnn.user_code import WalkerFunction

_FATAL = np.float32(80.0)  # -ln(survival) of a walker that has crossed
_CERTAIN = np.float32(30.0)  # beyond 2^-30, the chance of touching the node is lost in float32
_TINY = np.float32(1e-36)  # where G vanishes, the node is very far
_STEP_BOHR = 1e-3
_NEWTON_STEPS = 4
_TOO_CLOSE = 0.1  # of the state's width
_G_TOLERANCE = 1.25
_PROBES = 32


class Node(ABC):
    """Walkers are (n, atoms, 3) in bohr, in the potential's order. Distances from the node are mass-weighted."""

    def __init__(self, settings: NodeSettings, system: System) -> None:
        self._system, self._inverse_masses = system, 1 / system.rest_masses()[:, None]
        self._at, self._sign = settings.at_bohr, 1 if settings.side == "above" else -1
        self._atoms = np.arange(len(system.order))  # those that the coordinate may depend on
        self._work = allocate(4, 0)
        self.name = f"The node {settings.coordinate or settings.python}"

    def extra_energy(self, old: np.ndarray, new: np.ndarray, step: int, time_step: float) -> np.ndarray:
        """-ln(chance of surviving the move) / time_step, to be added to the potential."""
        count = len(old)
        if count > self._work.shape[1] - WIDTH:
            self._work = allocate(4, count)
        self._work[:2, :count], self._work[2:, :count] = self._measure(old, step), self._measure(new, step)
        _penalties(self._work, count, self._at, self._sign, 1 / time_step)
        return self._work[0, :count].copy()

    def onto_its_side(self, x: np.ndarray) -> np.ndarray:
        """Walkers beyond the node or on it move across, at least as far as the peak of a harmonic excited state."""
        x = np.array(x, np.float64, order="C")
        if len(x) > 1 and (x == x[0]).all():  # as they are when they start at the minimum
            return np.repeat(self.onto_its_side(x[:1]), len(x), axis=0)
        distances, width = self.distances(x), self._width()
        misplaced = distances < _TOO_CLOSE * width
        x[misplaced] = self._moved(x[misplaced], np.maximum(-distances[misplaced], width))
        if not (self.distances(x) > 0).all():
            raise InputError(f"{self.name} leaves no room for the first walkers. Check it, or give dmc.start a file.")
        return x

    @abstractmethod
    def _measure(self, x: np.ndarray, step: int) -> np.ndarray:
        """Two rows: the coordinate q, and Wilson's G = sum of (dq/dx)^2 / mass."""

    @abstractmethod
    def _values(self, x: np.ndarray, step: int) -> np.ndarray: ...

    def distances(self, x: np.ndarray) -> np.ndarray:
        values, metric = self._measure(x, 1)
        return (values - self._at) * self._sign / np.sqrt(metric + _TINY)

    def _gradient(self, x: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """By central differences, with the G that follows from it."""
        gradient, moved = np.zeros(x.shape), np.array(x, np.float64)
        for atom, axis in product(self._atoms, range(self._system.molecule.dimensions)):
            start = moved[:, atom, axis].copy()
            for sign in (1, -1):
                moved[:, atom, axis] = start + sign * _STEP_BOHR
                gradient[:, atom, axis] += self._values(moved, step) * (sign / (2 * _STEP_BOHR))
            moved[:, atom, axis] = start
        return gradient, (gradient**2 * self._inverse_masses).sum(axis=(1, 2))

    def _moved(self, x: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """To these distances from the node, by Newton's method along its normal."""
        for _ in range(_NEWTON_STEPS):
            gradient, metric = self._gradient(x, 1)
            if not metric.all():
                raise InputError(f"{self.name} does not change when the first walkers' atoms move.")
            shortfall = self._at + self._sign * distances * np.sqrt(metric) - self._values(x, 1)
            x = x + (shortfall / metric)[:, None, None] * gradient * self._inverse_masses
        return x

    def _width(self) -> float:
        """Of the harmonic ground state, across the node."""
        system = self._system
        gradient, metric = self._gradient(system.minimum[None, system.order], 1)
        if not metric.all():
            raise InputError(f"{self.name} does not change when atoms move from the minimum.")
        move = (gradient[0] * self._inverse_masses / np.sqrt(metric[0]))[np.argsort(system.order)]
        square_frequency = max(move.ravel() @ system.force_constants @ move.ravel(), 1e-30)
        return min(square_frequency**-0.25, system.harmonic_reach() / np.linalg.norm(move, axis=1).max())


class _LinearNode(Node):
    def __init__(self, settings: NodeSettings, system: System, text: str) -> None:
        super().__init__(settings, system)
        self._coordinate = LinearCoordinate(text, system, "dmc.node.coordinate")
        self._atoms = self._coordinate.places

    def _measure(self, x: np.ndarray, step: int) -> np.ndarray:
        return self._coordinate.measure(x)

    def _values(self, x: np.ndarray, step: int) -> np.ndarray:
        return self._coordinate.values(x)


class _UserNode(Node):
    def __init__(self, settings: NodeSettings, system: System, reference: str, folder: Path) -> None:
        super().__init__(settings, system)
        dimensions, metric = system.molecule.dimensions, settings.g_matrix
        self._function = WalkerFunction(reference, folder, "dmc.node.python", dimensions)
        self._takes_step = not self._function.accepts(1)
        self._metric = (
            WalkerFunction(metric, folder, "dmc.node.g_matrix", dimensions) if isinstance(metric, str) else metric
        )
        if metric is not None:
            self._check_metric()

    def _measure(self, x: np.ndarray, step: int) -> np.ndarray:
        if self._metric is None:
            metric = self._gradient(x, step)[1]
        elif isinstance(self._metric, WalkerFunction):
            if ((metric := self._metric.values(x)) <= 0).any():
                raise InputError(f"{self._metric.name} returned {metric.min():.3g}; it must be positive.")
        else:
            metric = np.full(len(x), self._metric)
        return np.array([self._values(x, step), metric])

    def _values(self, x: np.ndarray, step: int) -> np.ndarray:
        # PyVibDMC counts steps from 0.
        return self._function.values(x, step - 1) if self._takes_step else self._function.values(x)

    def _check_metric(self) -> None:
        """A wrong G, as from masses in amu, would shift the energy and show no other sign."""
        probes = self._system.probe_geometries[-_PROBES:, self._system.order]
        on_node = self._moved(probes, np.zeros(_PROBES))
        given, found = self._measure(on_node, 1)[1], self._gradient(on_node, 1)[1]
        if not 1 / _G_TOLERANCE < np.median(given / found) < _G_TOLERANCE:
            raise InputError(
                f"dmc.node.g_matrix is {np.median(given):.4g} on the node, but the gradient of the function and the "
                f"masses give {np.median(found):.4g} in atomic units. Correct it, or leave it out."
            )


def load_node(settings: NodeSettings, system: System, folder: Path) -> Node:
    node = (
        _UserNode(settings, system, settings.python, folder)
        if settings.python is not None
        else _LinearNode(settings, system, settings.coordinate or "")
    )
    node.onto_its_side(system.minimum[None, system.order])  # to find faults before the job starts
    return node


@physics
def _penalty(before: Value, after: Value, metric: Value, rate: Value) -> Value:
    """A free path between two values of q misses q = 0 with the chance 1 - exp(-2 before after / G dtau)."""
    zero = np.float32(0.0)
    exponent = before * after * (rate * np.float32(2 * LOG2_E)) / metric
    exponent = where(exponent > _CERTAIN, _CERTAIN, exponent)
    survival = np.float32(1.0) - exp2(zero - exponent)
    return where((after > zero) & (survival > zero), zero - log(survival), _FATAL) * rate


@kernel
def _penalties(work: np.ndarray, count: int, at: float, sign: int, rate: float) -> None:
    """From rows of q and G before the move and after it, to energies in the first row."""
    for start in range(0, count, WIDTH):
        rows = tile(work, start)
        before, after = (rows[0] - np.float32(at)) * np.float32(sign), (rows[2] - np.float32(at)) * np.float32(sign)
        rows[0] = _penalty(before, after, sqrt(rows[1] * rows[3] + _TINY), np.float32(rate))
