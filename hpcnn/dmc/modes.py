"""What the input adds to plain DMC: where walkers start, extra energies in a step, and a user's trial function."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from hpcnn.dmc.adiabatic import load_adiabatic
from hpcnn.dmc.node import Node, load_node
from hpcnn.dmc.plan import Preparation
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.start import FirstWalkers, combed, first_walkers
from hpcnn.dmc.system import System
from hpcnn.dmc.trial import Trial, load_trial


class Modifier(Protocol):
    def extra_energy(self, old: np.ndarray, new: np.ndarray, step: int, time_step: float) -> np.ndarray:
        """For walkers (n, atoms, 3) before and after their move, what to add to the potential in their weights."""


type Modifiers = tuple[Modifier, ...]


class Modes(NamedTuple):
    modifiers: Modifiers = ()
    node: Node | None = None
    trial: Trial | None = None
    fingerprint: np.ndarray | None = None  # their values at fixed geometries
    has_node: bool = False

    def recognises(self, stored: np.ndarray | None) -> bool:
        if stored is None or self.fingerprint is None:
            return True  # the settings show whether there are any
        return np.allclose(self.fingerprint, stored, rtol=1e-3, atol=1e-4 * np.median(np.abs(stored)))


def load_modes(settings: DmcSettings, system: System, folder: Path) -> Modes:
    node = load_node(settings.node, system, folder) if settings.node else None
    ramp = load_adiabatic(settings.adiabatic, system, folder, settings.equilibration) if settings.adiabatic else None
    trial = load_trial(settings.trial, system, folder) if settings.trial else None
    probes = system.probe_geometries[:, system.order]
    values, changes_sign = [], False
    if trial:
        psi, gradient, _ = trial.evaluate(probes)
        values, changes_sign = [gradient.ravel()], np.ptp(np.sign(psi)) == 2
    values += [node.distances(probes)] if node else []
    values += [ramp.coordinate(probes)] if ramp else []
    modifiers = tuple(one for one in (node, ramp) if one)
    return Modes(modifiers, node, trial, np.concatenate(values) if values else None, bool(node or changes_sign))


def starting_walkers(settings: DmcSettings, system: System, folder: Path, node: Node | None) -> FirstWalkers:
    # A trial function's node often passes through the minimum.
    start = "harmonic" if settings.trial and settings.start.lower() == "minimum" else settings.start
    first = first_walkers(start, system, folder, settings.seed, settings.walkers)
    return (lambda *which: node.onto_its_side(first(*which))) if node else first


def prepared_walkers(preparation: Preparation, system: System, settings: DmcSettings) -> FirstWalkers:
    walkers = preparation.walkers[:, system.order]
    return combed(walkers, np.ones(len(walkers)), settings.seed, settings.walkers)
