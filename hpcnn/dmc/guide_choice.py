"""Chooses a guide's terms from the molecule's structure and the symmetry of its potential."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpcnn.analysis.bonds import bonds
from hpcnn.dmc.guide import Guide, surroundings
from hpcnn.dmc.system import System
from hpcnn.dmc.wells import with_transfers
from hpcnn.potentials.base import Potential
from hpcnn.units import CM1_PER_HARTREE

_DEGREE, _LOWER_DEGREE = 6, 4  # a cluster's noise comes from between its molecules, so the lower one serves
_LARGE_CLUSTER = 4  # molecules; from here on they have unlike places in it
_NEIGHBOURS = 1.35  # times a molecule's closest contact
# Beyond these, the fit would take long and be noisy.
_MOST_PAIR_TERMS, _MOST_ANGLE_TERMS = 120, 6


def anchored_axes(system: System, potential: Potential) -> np.ndarray:
    """Whether the energy changes when the whole molecule moves along x, y and z."""
    return np.array([_matters(system, potential, lambda x, axis=axis: x + 0.3 * axis) for axis in np.eye(3)])


def _matters(system: System, potential: Potential, move: Callable[..., np.ndarray]) -> bool:
    probes = system.probe_geometries[:8, system.order]
    return not np.allclose(potential.energies(move(probes)), potential.energies(probes), 1e-4, 1 / CM1_PER_HARTREE)


def blank_guide(system: System, potential: Potential, walkers: np.ndarray) -> Guide:
    """Without scales or parameters, for unguided walkers. It has no terms if none suits the potential."""
    molecule, anchored = system.molecule, anchored_axes(system, potential)
    kinds = list(zip(molecule.elements, molecule.masses_amu.tolist(), strict=True))
    isotopes = np.array([kinds.index(one) for one in kinds])
    bonded = with_transfers(bonds(molecule.elements, system.minimum), system, walkers)
    count, members = connected_components(bonded)
    sites, near = np.array(surroundings(isotopes, bonded)), np.ones_like(bonded)
    if count >= _LARGE_CLUSTER:
        # The triples that this leaves out of the water hexamer would double its cost, and gain nothing.
        light = np.array(molecule.elements) == "H"
        sites, near = sites * count + members, _neighbours(system.minimum, members) & ~np.outer(light, light)
    guide = Guide(
        isotopes=isotopes,
        sites=sites,
        bonded=bonded,
        near=near,
        anchored=anchored,
        # Otherwise a distance would involve directions in which the particles drift apart freely.
        by_distances=bool(anchored.all() or not _matters(system, potential, lambda x: np.roll(x, 1, axis=2))),
        degree=_DEGREE,
        scales=np.zeros((0, 2)),
        parameters=np.zeros(0),
    )
    counts = Counter(term.shape for term in guide.terms)
    return replace(
        guide,
        sites=sites if counts["pair"] <= _MOST_PAIR_TERMS else isotopes,
        degree=_DEGREE if count == 1 and counts["angle"] <= _MOST_ANGLE_TERMS else _LOWER_DEGREE,
    )


def _neighbours(geometry: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(atoms, atoms): whether two atoms' molecules touch."""
    contacts = np.full((members.max() + 1,) * 2, np.inf)
    np.minimum.at(contacts, (members[:, None], members), np.linalg.norm(geometry[:, None] - geometry, axis=2))
    closest = np.sort(contacts, axis=1)[:, 1]
    return (contacts <= _NEIGHBOURS * np.maximum.outer(closest, closest))[members[:, None], members]
