"""Finds the exchanges of atoms that leave a molecule the same, and a descriptor that is blind to them.

The exchanges are the automorphisms of the bond graph. They are never enumerated: one stage settles
which atom takes the first place, the next which takes the second among those still free, and so on.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import networkx
import numpy as np
from scipy.sparse import coo_array, csgraph

from hpcnn.analysis.bonds import bonds
from hpcnn.potentials.descriptors import Descriptor, Stage
from hpcnn.surface.samples import Samples
from hpcnn.surface.settings import SurfaceSettings

_REFINEMENTS = 30


def choose_descriptor(
    settings: SurfaceSettings,
    elements: tuple[str, ...],
    minimum: np.ndarray,
    samples: Samples,
    energies: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[Descriptor, int | None]:
    """The descriptor, and how many labellings of a geometry it cannot tell apart. `energies` is the source, if any."""
    plain = Descriptor(settings.descriptor, elements)
    if settings.preset == "paper" or settings.descriptor == "sorted-coulomb":
        return plain, None
    exchanges = find_exchanges(elements, minimum)
    if energies and not respects(energies, exchanges, samples[: len(samples) // 20].thinned(16).geometries):
        exchanges = []
    geometries = np.concatenate([minimum[None], samples.thinned(50_000).geometries])
    return canonical(plain, exchanges, geometries), math.prod(len(stage) + 1 for stage in exchanges)


def find_exchanges(elements: Sequence[str], geometry: np.ndarray) -> list[np.ndarray]:
    """For each stage, (exchanges, atoms): orders of the atoms that bring another to its place."""
    bonded = bonds(elements, geometry)
    stages = []
    for place in range(len(elements)):
        settled = {atom: atom for atom in range(place)}
        orders = []
        for other in range(place + 1, len(elements)):
            pinned = settled | {place: other}
            if elements[other] == elements[place] and _automorphism(elements, bonded, pinned):
                # Atoms that need not move stay, which leaves the kernel fewer features to shuffle.
                for atom in range(place + 1, len(elements)):
                    if atom != other and _automorphism(elements, bonded, pinned | {atom: atom}):
                        pinned[atom] = atom
                orders.append(_automorphism(elements, bonded, pinned))
        if orders:
            stages.append(np.array(orders))
    return stages


def _automorphism(elements: Sequence[str], bonded: np.ndarray, pinned: dict[int, int]) -> list[int]:
    """An order of the atoms that keeps elements and bonds, and has the `pinned` ones at their places; or []."""
    places, atoms = networkx.from_numpy_array(bonded), networkx.from_numpy_array(bonded)
    for graph, marked in ((places, pinned.keys()), (atoms, pinned.values())):
        marks = {node: mark for mark, node in enumerate(marked)}
        networkx.set_node_attributes(graph, {node: (elements[node], marks.get(node)) for node in graph}, "kind")
    found = networkx.vf2pp_isomorphism(places, atoms, node_label="kind")
    return [found[place] for place in range(len(elements))] if found else []


def respects(energies: Callable[[np.ndarray], np.ndarray], exchanges: list[np.ndarray], probes: np.ndarray) -> bool:
    """Whether the surface really is unchanged by the exchanges."""
    expected = energies(probes)
    orders = (order for stage in exchanges for order in stage)
    return all(np.allclose(energies(probes[:, order]), expected, 1e-4, 1e-6, equal_nan=True) for order in orders)


def canonical(plain: Descriptor, exchanges: list[np.ndarray], geometries: np.ndarray) -> Descriptor:
    """`plain`, with stages that relabel every geometry to resemble one reference as closely as they can.

    The reference is moved to the mean of the relabelled `geometries`, as in k-means. That packs them
    into a compact region, which is easier to fit and has fewer of them on its discontinuous edges.
    """
    if not exchanges:
        return plain
    first, second = np.triu_indices(len(plain.elements), 1)
    pair_of = np.zeros((len(plain.elements),) * 2, np.int32)
    pair_of[first, second] = pair_of[second, first] = np.arange(plain.size)
    permutations = [pair_of[orders[:, first], orders[:, second]] for orders in exchanges]
    features = plain.features(geometries).astype(np.float64)
    # Each feature counts relative to the spread of all those that it can trade places with.
    mean = _average_over(permutations, features.mean(axis=0))
    variance = _average_over(permutations, ((features - mean) ** 2).mean(axis=0))
    reference, descriptor = features[0], plain
    for _ in range(_REFINEMENTS):
        stages = []
        for number, permutation in enumerate(permutations):
            # Blind to what later stages may do, or equivalent labellings would choose differently.
            weights = _average_over(permutations[number + 1 :], (reference - mean) / variance)
            stages.append(Stage(permutation, weights[np.argsort(permutation)] - weights))
        descriptor = replace(plain, stages=tuple(stages))
        reference = descriptor.features(geometries).mean(axis=0, dtype=np.float64)
    return descriptor


def _average_over(permutations: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Each value replaced by the mean of those that the permutations can bring to its place."""
    if not permutations:
        return values
    sources = np.concatenate(permutations)
    places = np.broadcast_to(np.arange(len(values)), sources.shape)
    _, orbits = csgraph.connected_components(coo_array((np.ones(sources.size), (places.ravel(), sources.ravel()))))
    return (np.bincount(orbits, values) / np.bincount(orbits))[orbits]
