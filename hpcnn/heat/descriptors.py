"""The columns that describe a molecule. They come from its record alone, so every kind of input gives the same."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph

from hpcnn.analysis.bonds import bonds
from hpcnn.heat.record import ELEMENTS, Record
from hpcnn.heat.thermochemistry import ATOMS, KCAL_MOL_PER_HARTREE, raw_heat, thermal_enthalpy
from hpcnn.units import ANGSTROM_PER_BOHR

PAPER_COLUMNS = ("raw", *(f"n_{element.lower()}" for element in ELEMENTS), "multiplicity", "bond_order")
_WEAKEST_BOND, _LONGEST_BOND = 0.3, 1.45  # a Wiberg index, and a multiple of the summed covalent radii
_FARTHEST_PAIR_ANGSTROM, _LARGEST_RING = 5.5, 8

Terms = Iterator[tuple[str, float]]


def simple(record: Record) -> dict[str, float]:
    """The paper's ten, and a few more totals. Energies are in kcal/mol."""
    raw, small = raw_heat(record), raw_heat(record, 0)
    counts = [record.elements.count(element) for element in ELEMENTS]
    surplus = sum(max(order - 1, 0) for _, _, order in record.bond_orders)
    atoms = sum(ATOMS[one].xtb_hartree - ATOMS[one].b3lyp_hartree[-1] for one in record.elements)
    values = dict(zip(PAPER_COLUMNS, [raw, *counts, record.multiplicity, surplus], strict=True)) | {
        "raw_small": small,
        "basis_shift": small - raw,
        "xtb_shift": (record.xtb_hartree - record.b3lyp_hartree[-1] - atoms) * KCAL_MOL_PER_HARTREE,
        "thermal": thermal_enthalpy(record.frequencies_cm1, len(record.elements)),
    }
    return {name: round(float(value), 3) for name, value in values.items()}


def kind(record: Record) -> str:
    """The paper's chemical species."""
    present = set(record.elements)
    if record.multiplicity > 1:
        return "radicals"
    if "H" not in present:
        return "non-hydrogens"
    if "C" not in present:
        return "inorganic hydrides"
    return "hydrocarbons" if present == {"C", "H"} else "substituted hydrocarbons"


def linked(record: Record) -> np.ndarray:
    near = bonds(record.elements, np.array(record.angstrom) / ANGSTROM_PER_BOHR, _LONGEST_BOND)
    return near & (record.order_matrix() > _WEAKEST_BOND)


def constitution(elements: tuple[str, ...], links: np.ndarray) -> Counter[int]:
    """Equal for two molecules with the same bonds (Weisfeiler and Leman's test), within one process."""
    labels = [hash(element) for element in elements]
    for _ in elements:
        labels = [hash((own, *sorted(itertools.compress(labels, row)))) for own, row in zip(labels, links, strict=True)]
    return Counter(labels)


def fragments(record: Record) -> dict[str, float]:
    """Sums over atoms, bonds and pairs. A molecule has only a few of all the possible columns."""
    links, totals = linked(record), defaultdict[str, float](float)
    for name, amount in itertools.chain(_graph(record, links), _rings(record, links), _measures(record, links)):
        totals[name] += amount
    return {name: rounded for name, amount in totals.items() if (rounded := round(amount, 2))}


def _joined(*labels: str) -> str:
    return "-".join(min(labels, labels[::-1]))


def _graph(record: Record, links: np.ndarray) -> Terms:
    """An atom's type is its element and its number of neighbours, such as c4."""
    elements, around = [one.lower() for one in record.elements], [np.flatnonzero(row).tolist() for row in links]
    types = [f"{element}{len(others)}" for element, others in zip(elements, around, strict=True)]
    shells = [
        f"{elements[atom]}({'.'.join(sorted(elements[one] for one in others))})" for atom, others in enumerate(around)
    ]
    for atom, others in enumerate(around):
        yield f"type_{types[atom]}", 1
        if elements[atom] != "h":
            yield f"shell_{shells[atom]}", 1
        yield f"group_{types[atom]}({'.'.join(sorted(types[one] for one in others))})", 1
        for first, second in itertools.combinations(others, 2):
            yield f"angle_{_joined(elements[first], types[atom], elements[second])}", 1
    for second, third in np.argwhere(np.triu(links)).tolist():
        yield f"link_{_joined(types[second], types[third])}", 1
        if "h" not in (elements[second], elements[third]):
            yield f"edge_{_joined(shells[second], shells[third])}", 1
        for path in itertools.product(around[second], [second], [third], around[third]):
            if len(set(path)) == 4 and "h" not in (elements[path[0]], elements[path[3]]):
                yield f"path_{_joined(*(types[atom] for atom in path))}", 1


def _rings(record: Record, links: np.ndarray) -> Terms:
    """Each bond counts towards the smallest ring that it is in."""
    inner = links & (links.sum(axis=0) > 1) & (links.sum(axis=1) > 1)[:, None]
    if np.count_nonzero(links) < 2 * len(links):
        return
    for first, second in np.argwhere(np.triu(inner)).tolist():
        others = inner.copy()
        others[first, second] = others[second, first] = False
        size = 1 + csgraph.shortest_path(others, unweighted=True, indices=first)[second]
        if size < np.inf:
            yield f"ring_{min(size, _LARGEST_RING):.0f}", 1
            types = (f"{record.elements[atom].lower()}{links[atom].sum()}" for atom in (first, second))
            yield f"cycle_{min(size, _LARGEST_RING):.0f}_{_joined(*types)}", 1


def _measures(record: Record, links: np.ndarray) -> Terms:
    elements, orders, points = [one.lower() for one in record.elements], record.order_matrix(), record.angstrom
    for element, charge, valence in zip(elements, record.charges, orders.sum(axis=0).tolist(), strict=True):
        yield from _binned(f"charge_{element}", charge, 0.25)
        yield from _binned(f"valence_{element}", valence, 0.25)
    for first, second in itertools.combinations(range(len(elements)), 2):
        pair, order = _joined(elements[first], elements[second]), float(orders[first, second])
        if links[first, second]:
            yield from _binned(f"wiberg_{pair}", order, 0.25)
        elif (distance := math.dist(points[first], points[second])) < _FARTHEST_PAIR_ANGSTROM:
            yield f"resonance_{pair}", order
            for name, share in _binned(f"pair_{pair}", distance, 0.5):
                # Fading as dispersion does, and to nothing at the limit.
                yield name, share * min(1, 2.5 / distance) ** 3 * min(1, _FARTHEST_PAIR_ANGSTROM - distance)


def _binned(prefix: str, value: float, width: float) -> Terms:
    """Shared between the two nearest bins, so that the columns change smoothly."""
    lower, share = divmod(value / width, 1)
    yield f"{prefix}_{lower * width + 0:g}", 1 - share
    yield f"{prefix}_{(lower + 1) * width + 0:g}", share
