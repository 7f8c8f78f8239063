"""A model as per-walker physics: descriptor, dense layers and output transform, fused."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcnn.kernels import dense
from hpcnn.kernels.arrays import is_on_gpu
from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import LOG2_E, exp2, for_each, where
from hpcnn.potentials.base import CompiledPotential
from hpcnn.potentials.descriptors import FLOATS, INTEGERS, describe, multiple_of_three
from hpcnn.potentials.model import Model
from hpcnn.units import CM1_PER_HARTREE

# The integers that follow the descriptor's.
_LOGARITHMIC, _WIDEST, _HIDDEN_LAYERS, _SIZES = range(4)
# For a model that does not state how wrong it is outside its training region.
_OUTSIDE_ERROR_CM1 = 10000.0
# A clamp evens out fitting errors near the minimum. Deeper than this it would hide a hole, so it lets go.
_DEEPEST_CLAMP_CM1, _CM1_A_LOGARITHM = 200.0, 100.0


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkPotential(CompiledPotential):
    model: Model

    def energies(self, coordinates: Any) -> Any:
        """A CuPy array is evaluated on its GPU, and gets a CuPy array back."""
        if not is_on_gpu(coordinates):
            return super().energies(coordinates)
        from hpcnn.potentials import on_gpu

        self._check_shape(coordinates.shape)
        return on_gpu.energies(self, coordinates)


@physics
def energy(x: Column, layout: Table, numbers: Table, scratch: Column) -> Value:
    """After the descriptor's floats come the transform's two, each feature's centre and range, then the layers."""
    own = layout[INTEGERS]
    widest, layers_at = layout[own + _WIDEST], layout[FLOATS] + 2 + 3 * layout[own + _SIZES]
    outside = prepare_inputs(x, layout, numbers, scratch, 2 * widest)
    output = dense.evaluate(scratch, widest, layout, own + _SIZES, layout[own + _HIDDEN_LAYERS], numbers, layers_at)
    scratch[0] = outside
    return to_energy(output, layout, numbers)


@physics
def prepare_inputs(x: Column, layout: Table, numbers: Table, rows: Column, work: int) -> Value:
    """Write the centred features to the top of `rows`. Returns 1 outside the training region, and otherwise 0."""
    describe(x, layout, numbers, rows, work)
    outside, at = for_each(x[0], 0.0), layout[FLOATS] + 2
    for feature in range(layout[layout[INTEGERS] + _SIZES]):
        value = rows[feature]
        outside = where((value < numbers[at + 1]) | (value > numbers[at + 2]), np.float32(1.0), outside)
        rows[feature] = value - numbers[at]
        at += 3
    return outside


@physics
def to_energy(output: Value, layout: Table, numbers: Table) -> Value:
    floor, shift = numbers[layout[FLOATS]], numbers[layout[FLOATS] + 1]
    height = output - floor
    output = where(output < floor, floor, output)
    if layout[layout[INTEGERS] + _LOGARITHMIC]:
        output = exp2(output * np.float32(LOG2_E))
        height = height * np.float32(_CM1_A_LOGARITHM)
    output = where(height < np.float32(-_DEEPEST_CLAMP_CM1), height, output)
    return (output - shift) * np.float32(1 / CM1_PER_HARTREE)


def network_potential(model: Model, name: str) -> NetworkPotential:
    sizes, layers = dense.pack(model.weights, model.biases)
    integers, floats = model.descriptor.tables()
    inputs = np.vstack([model.centre, model.region]).T.ravel()
    widest = multiple_of_three(max(sizes))
    return NetworkPotential(
        model=model,
        name=name,
        elements=model.descriptor.elements,
        zero_hartree=model.zero_hartree,
        citation=model.provenance.get("citation", ""),
        fitting_error_hartree=model.provenance.get("ground_state_mae_cm1", 0.0) / CM1_PER_HARTREE,
        outside_error_hartree=model.provenance.get("outside_error_cm1", _OUTSIDE_ERROR_CM1) / CM1_PER_HARTREE,
        surface=energy,
        layout=np.array([*integers, model.transform.logarithmic, widest, len(sizes) - 1, *sizes], np.int32),
        numbers=np.concatenate([floats, model.transform[1:], inputs, layers], dtype=np.float32),
        scratch_rows=2 * widest + model.descriptor.work_rows,
    )
