"""A model as per-walker physics: descriptor, dense layers and output transform, fused."""

from collections.abc import Sequence

import numpy as np

from hpcnn.kernels import dense
from hpcnn.kernels.compiler import Column, Table, Value, kernel, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.maths import LOG2_E, exp2, where
from hpcnn.kernels.tiles import allocate_scratch, table, tile
from hpcnn.molecule import atomic_numbers
from hpcnn.potentials.base import CompiledPotential, gather_tile
from hpcnn.potentials.descriptors import DESCRIPTORS, ROWS_PER_ATOM, charge_table, describe
from hpcnn.potentials.model import LOG_SHIFT_CM1, Model
from hpcnn.units import CM1_PER_HARTREE

# The layout table starts with the descriptor's three entries.
_ATOMS, _LOGARITHMIC, _WIDEST, _HIDDEN_LAYERS, _SIZES = 0, 3, 4, 5, 6


@physics
def energy(x: Column, layout: Table, numbers: Table, scratch: Column) -> Value:
    """`numbers` holds the descriptor's charge table, the centre of each feature, then the layers."""
    widest, features, centre = layout[_WIDEST], layout[_SIZES], 2 * layout[_ATOMS]
    describe(x, layout, numbers, scratch, 2 * widest)
    for feature in range(features):
        scratch[feature] = scratch[feature] - numbers[centre + feature]
    output = dense.evaluate(scratch, widest, layout, _SIZES, layout[_HIDDEN_LAYERS], numbers, centre + features)
    if layout[_LOGARITHMIC]:
        output = where(output < np.float32(0.0), np.float32(0.0), output)
        output = exp2(output * np.float32(LOG2_E)) - np.float32(LOG_SHIFT_CM1)
    return output * np.float32(1 / CM1_PER_HARTREE)


def network_potential(model: Model, name: str) -> CompiledPotential:
    sizes, layers = dense.pack(model.weights, model.biases)
    atoms, widest = len(model.elements), _multiple_of_three(max(sizes))
    layout = [atoms, *DESCRIPTORS[model.descriptor], model.transform == "shifted-log", widest, len(sizes) - 1, *sizes]
    return CompiledPotential(
        name=name,
        elements=model.elements,
        zero_hartree=model.zero_hartree,
        citation=model.provenance.get("citation", ""),
        fitting_error_hartree=model.provenance.get("ground_state_mae_cm1", 0.0) / CM1_PER_HARTREE,
        surface=energy,
        layout=np.array(layout, np.int32),
        numbers=np.concatenate([charge_table(atomic_numbers(model.elements)), model.centre, layers], dtype=np.float32),
        scratch_rows=2 * widest + ROWS_PER_ATOM * atoms,
    )


def features(descriptor: str, elements: Sequence[str], geometries: np.ndarray) -> np.ndarray:
    """(n, atoms, 3) in bohr to (n, pairs), by the same code that DMC runs."""
    atoms = len(elements)
    result = np.empty((len(geometries), atoms * (atoms - 1) // 2))
    work = _multiple_of_three(result.shape[1])
    _features(
        np.ascontiguousarray(geometries, dtype=np.float64),
        np.array([atoms, *DESCRIPTORS[descriptor]], np.int32),
        charge_table(atomic_numbers(elements)).astype(np.float32),
        allocate_scratch((3 + ROWS_PER_ATOM) * atoms + work),
        work,
        result,
    )
    return result


def _multiple_of_three(least: int) -> int:
    return -(-least // 3) * 3


@kernel
def _features(
    geometries: np.ndarray, layout: np.ndarray, charges: np.ndarray, scratch: np.ndarray, work: int, result: np.ndarray
) -> None:
    top = 3 * geometries.shape[1] * WIDTH
    for start in range(0, len(geometries), WIDTH):
        count = gather_tile(geometries, start, scratch)
        describe(tile(scratch, 0), table(layout), table(charges), tile(scratch, top), work)
        for walker in range(count):
            for feature in range(result.shape[1]):
                result[start + walker, feature] = scratch[top + feature * WIDTH + walker]
