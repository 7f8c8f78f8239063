"""A potential as a device function, specialised to its molecule so that a walker stays in registers."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from hpcnn.kernels import cuda_dense, tensor_dense
from hpcnn.kernels.gpu import DeviceArray, Gpu, Launch, gpu_kernel
from hpcnn.kernels.ptx import constant, rolled, unroll_loops
from hpcnn.kernels.warp import THREADS, on_device
from hpcnn.potentials import network
from hpcnn.potentials.base import CompiledPotential, Potential, Surface, surface_name, tabulated
from hpcnn.potentials.descriptors import multiple_of_three
from hpcnn.potentials.model import Model

_REGISTER_ROWS = 160  # of a thread's 255
_LARGEST_FEATURE = 32.0  # for a model that does not state its training region


class Form(NamedTuple):
    """All that a kernel is specialised to."""

    atoms: int
    surface: Surface = tabulated
    layout: tuple[int, ...] = (0,)
    scratch_rows: int = 1
    has_region: bool = False
    dense: ModuleType | None = None  # for a network that the warp evaluates together
    sizes: tuple[int, int, int] = (0, 0, 0)  # its features, hidden layers and width
    resident_warps: int = 0  # on a multiprocessor, if registers are to be rationed for them

    def __str__(self) -> str:
        return str(
            self._asdict() | {"surface": surface_name(self.surface), "dense": self.dense and self.dense.__name__}
        )

    def launch_options(self) -> dict[str, Any]:
        return {"launch_bounds": (THREADS, self.resident_warps)} if self.resident_warps else {}

    @property
    def fits_registers(self) -> bool:
        """If not, loops keep their lengths hidden, since unrolling them would only spill."""
        return 3 * self.atoms + self.scratch_rows <= _REGISTER_ROWS


def prepare(potential: Potential, gpu: Gpu) -> tuple[Form, list[DeviceArray]]:
    """The form, and the two tables for `energy_function`: the surface's floats, and its dense layers."""
    form = Form(len(potential.elements))
    numbers = layers = np.zeros(1, np.float32)
    if isinstance(potential, CompiledPotential):
        numbers, layout = potential.numbers.astype(np.float32), tuple(potential.layout.tolist())
        form = Form(form.atoms, potential.surface, layout, potential.scratch_rows, potential.outside_error_hartree > 0)
    if isinstance(potential, network.NetworkPotential) and (dense := dense_for(potential.model, gpu.capability)):
        model = potential.model
        sizes = model.descriptor.size, len(model.weights) - 1, max(map(len, model.biases))
        rows = multiple_of_three(sizes[0]) + model.descriptor.work_rows
        # Hopper has the shared memory for twelve. That spills a few words, and is still a third faster than eight.
        warps = 12 if dense is cuda_dense and gpu.capability >= (9, 0) else 0
        form = form._replace(dense=dense, sizes=sizes, scratch_rows=rows, resident_warps=warps)
        layers = dense.pack(model.weights, model.biases)
    return form, [gpu.upload(numbers), gpu.upload(layers)]


def dense_for(model: Model, capability: tuple[int, int]) -> ModuleType | None:
    """The fastest layers that suit the network and the card. Without any, each thread evaluates its own walker."""
    if max(model.descriptor.size, *map(len, model.biases)) > cuda_dense.WIDEST:
        return None
    reach = np.minimum(np.abs(model.region - model.centre).max(axis=0), _LARGEST_FEATURE)
    in_range = tensor_dense.is_in_range(model.weights, model.biases, reach)
    return tensor_dense if in_range and capability >= tensor_dense.OLDEST_CAPABILITY else cuda_dense


@functools.cache
def energy_function(form: Form) -> Callable[..., Any]:
    """From a walker's coordinates to its energy, and 1 if it is outside a training region. All threads call it."""
    surface, scratch_rows, has_region, fits = form.surface, form.scratch_rows, form.has_region, form.fits_registers
    layout_from = constant(form.layout)
    if form.dense is None:

        @on_device
        def alone(x: Any, given: Any, numbers: Any, layers: Any) -> Any:
            scratch = cuda.local.array(scratch_rows, np.float32)
            scratch[0] = given
            energy = surface(x, layout_from(0 if fits else rolled(0)), numbers, scratch)
            return energy, scratch[0] if has_region else np.float32(0.0)

        return alone
    dense, work = form.dense.dense_layers(*form.sizes), multiple_of_three(form.sizes[0])

    @on_device
    def together(x: Any, given: Any, numbers: Any, layers: Any) -> Any:
        rows, layout = cuda.local.array(scratch_rows, np.float32), layout_from(0 if fits else rolled(0))
        outside = network.prepare_inputs(x, layout, numbers, rows, work)
        return network.to_energy(dense(rows, layers), layout, numbers), outside

    return together


def energies(potential: Potential, geometries: DeviceArray) -> DeviceArray:
    """`Potential.energies` for a CuPy array."""
    gpu, (form, tables) = Gpu(geometries.device.id), _prepared(potential, geometries.device.id)
    result = gpu.zeros(len(geometries), np.float64)
    if len(result):
        arguments = geometries.astype(np.float64, order="C", copy=False), result, *tables
        gpu.launch(Launch(_energy_kernel(form), (-(-len(result) // THREADS),), THREADS, arguments))
    return result


@functools.lru_cache(maxsize=8)
def _prepared(potential: Potential, device: int) -> tuple[Form, list[DeviceArray]]:
    return prepare(potential, Gpu(device))


@functools.cache
def _energy_kernel(form: Form) -> Any:
    atoms, size, energy_of = form.atoms, 3 * form.atoms, energy_function(form)

    def energies(geometries: Any, result: Any, numbers: Any, layers: Any) -> None:
        index, x = cuda.grid(1), cuda.local.array(size, np.float32)
        geometry = geometries[min(index, len(result) - 1)]
        for atom in range(atoms):
            for axis in range(3):
                x[3 * atom + axis] = geometry[atom, axis] - geometry[0, axis]
        energy, _ = energy_of(x, np.float32(0.0), numbers, layers)
        if index < len(result):
            result[index] = energy
        unroll_loops()

    return gpu_kernel(energies, str(form))
