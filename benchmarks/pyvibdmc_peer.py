"""Time PyVibDMC's propagation loop on one core, for the side-by-side benchmark.

    python benchmarks/pyvibdmc_peer.py water --walkers 10000 --steps 100
    python benchmarks/pyvibdmc_peer.py network --walkers 10000 --steps 100 --weights FILE.npz

The last line of standard output is JSON. Needs gfortran, pyvibdmc and matplotlib (which pyvibdmc
imports without declaring), and torch for the network case.
"""

import os

# The numerical libraries size their thread pools when they load, so this precedes the imports.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import ctypes
import json
import platform
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyvibdmc
from numpy.typing import NDArray

Array = NDArray[np.float64]
ArrayFunction = Callable[[Array], Array]

HARTREE_PER_CM1 = pyvibdmc.Constants.convert(1.0, "wavenumbers", to_AU=True)
EQUILIBRATION_WALKERS = 1000
EQUILIBRATION_STEPS = 500
BATCH_SIZES = (512, 1024, 2048, 4096, 8192, 16384, 32768)
GPU_BATCH_SIZES = (2**16, 2**18, 2**20)
WATER_GEOMETRY = np.array([[1.81, 0.0, 0.0], [-0.453, 1.752, 0.0], [0.0, 0.0, 0.0]])  # H H O, bohr


@dataclass(frozen=True)
class Case:
    """A molecule and its potential, which maps (walkers, atoms, 3) in bohr to hartree."""

    atoms: list[str]
    geometry: Array
    potential: ArrayFunction
    batch: int


class TimedSimulation(pyvibdmc.DMC_Sim):
    """PyVibDMC's own loop, with a clock that starts on the second step.

    The first step is left out because it always logs and evaluates the potential twice.
    """

    start_ns = 0
    walker_steps = 0

    def count(self) -> None:
        if self.cur_timestep <= 1:
            self.start_ns, self.walker_steps = time.perf_counter_ns(), 0
        self.walker_steps += len(self._walker_coords)

    def move_randomly(self) -> None:
        self.count()
        super().move_randomly()

    def imp_move_randomly(self):
        self.count()
        return super().imp_move_randomly()


def keep_freed_memory() -> None:
    """Have glibc reuse freed arrays, so that large temporaries do not page-fault on every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # Parameter numbers from <malloc.h>.
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_max, 0)


def water_case(folder: Path, walkers: int) -> Case:
    sources = Path(pyvibdmc.__file__).parent / "sample_potentials/FortPots/Partridge_Schwenke_H2O"
    library = folder / "water.so"
    compiler = ["gfortran", "-O3", "-march=native", "-shared", "-fPIC", "-w", "-o", library]
    subprocess.run([*compiler, sources / "h2opes_v2.f", sources / "calc_h2o_pot.f"], cwd=folder, check=True)
    routine = ctypes.CDLL(str(library)).calc_hoh_pot_
    routine.argtypes, routine.restype = [ctypes.c_void_p] * 3, None

    def potential(positions: Array) -> Array:
        transposed, energies = np.asfortranarray(positions), np.empty(len(positions))
        routine(transposed.ctypes.data, ctypes.byref(ctypes.c_int(len(positions))), energies.ctypes.data)
        return energies

    return batched_case(["H", "H", "O"], WATER_GEOMETRY, potential, walkers, BATCH_SIZES)


def load_network(arrays: dict[str, Array], device: str, logarithmic: bool = True) -> ArrayFunction:
    """Return the function from descriptors to energies in hartree."""
    import torch  # Slow to import, and the water case has no use for it.

    torch.set_num_threads(1)
    *hidden_layers, output_layer = (
        [torch.tensor(arrays[f"{kind}{layer}"], dtype=torch.float32, device=device) for kind in ("weights", "biases")]
        for layer in range(4)
    )
    linear, silu = torch.nn.functional.linear, torch.nn.functional.silu

    @torch.inference_mode()
    def network(descriptors: Array) -> Array:
        values = torch.from_dlpack(descriptors).float()
        for weights, biases in hidden_layers:
            values = silu(linear(values, weights, biases), inplace=True)
        energies_cm1 = linear(values, *output_layer).relu_()
        if logarithmic:
            energies_cm1.exp_().sub_(100.0)
        return energies_cm1.double().mul_(HARTREE_PER_CM1).cpu().numpy().ravel()

    return network


def in_batches(potential: ArrayFunction, batch: int, positions: Array) -> Array:
    # Near-equal parts, so that a population just over a multiple of the batch adds no tiny call.
    parts = np.array_split(positions, max(1, round(len(positions) / batch)))
    return np.concatenate([potential(part) for part in parts])


def fastest_batch(potential: ArrayFunction, geometry: Array, walkers: int, sizes: tuple[int, ...]) -> int:
    # Scattered geometries, because identical ones would make the sort unrealistically predictable.
    sample = np.random.default_rng(0).normal(geometry, 0.1, (min(walkers, max(sizes)), *geometry.shape))

    def seconds(batch: int) -> float:
        return min(timeit.repeat(partial(in_batches, potential, batch, sample), number=1, repeat=4))

    return min({min(batch, walkers) for batch in sizes}, key=seconds)


def network_case(weights_file: Path, walkers: int, gpu: bool) -> Case:
    with np.load(weights_file) as archive:
        arrays = dict(archive)
    network = load_network(arrays, "cuda" if gpu else "cpu")
    # One group of all six atoms sorts the whole matrix by descending row norm.
    coulomb = pyvibdmc.DistIt([6, 1, 1, 1, 1, 1], "coulomb", sorted_atoms=[list(range(6))], force_numpy=True)
    if gpu:  # its constructor fails on sorted atoms under CuPy, but the rest works
        import cupy

        coulomb.xp, coulomb.zs = cupy, cupy.asarray(coulomb.zs)

    def potential(positions: Array) -> Array:
        return network(coulomb.run(positions))

    return batched_case(list("CHHHHH"), arrays["geometry"], potential, walkers, GPU_BATCH_SIZES if gpu else BATCH_SIZES)


def batched_case(
    atoms: list[str], geometry: Array, potential: ArrayFunction, walkers: int, sizes: tuple[int, ...]
) -> Case:
    batch = fastest_batch(potential, geometry, walkers, sizes)
    return Case(atoms, geometry, partial(in_batches, potential, batch), batch)


def new_simulation(
    case: Case, positions: Array, steps: int, weighting: str, folder: Path, **options
) -> TimedSimulation:
    never = steps + 1
    return TimedSimulation(
        output_folder=str(folder),
        atoms=case.atoms,
        potential=pyvibdmc.Potential_Direct(case.potential),
        start_structures=positions,
        num_walkers=len(positions),
        num_timesteps=steps,
        weighting=weighting,
        equil_steps=never,
        chkpt_every=never,
        wfn_every=never,
        log_every=never,
        **{"delta_t": 1} | options,
    )


def equilibrated_walkers(case: Case, walkers: int, folder: Path) -> Array:
    """Tile a small ensemble, weighted discretely so that its walkers all count the same."""
    positions = np.tile(case.geometry, (EQUILIBRATION_WALKERS, 1, 1))
    simulation = new_simulation(case, positions, EQUILIBRATION_STEPS, "discrete", folder)
    simulation.propagate()
    return np.resize(simulation.walkers, (walkers, *case.geometry.shape))


def measure(case: Case, walkers: int, steps: int, weighting: str, folder: Path, **options) -> dict[str, object]:
    positions = equilibrated_walkers(case, walkers, folder / "equilibration")
    simulation = new_simulation(case, positions, steps + 1, weighting, folder / "timed", **options)
    simulation.propagate()  # Unlike run(), this saves nothing at the end.
    elapsed_ns = time.perf_counter_ns() - simulation.start_ns
    return {
        "ns_per_walker_step": elapsed_ns / simulation.walker_steps,
        "version": pyvibdmc.__version__,
        "batch": case.batch,
        # The public vref_vs_tau stops one step short of the end.
        "vref_cm1": float(simulation._vref / HARTREE_PER_CM1),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time PyVibDMC's propagation loop on one core.")
    parser.add_argument("case", choices=["water", "network"])
    parser.add_argument("--walkers", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True, help="timed steps, after one untimed step")
    parser.add_argument("--weighting", choices=["discrete", "continuous"], default="discrete")
    parser.add_argument("--weights", type=Path, help=".npz file with the geometry and the network")
    parser.add_argument("--gpu", action="store_true", help="for the network and its descriptor")
    arguments = parser.parse_args()
    if arguments.walkers < 1 or arguments.steps < 1:
        parser.error("--walkers and --steps must be positive")
    if arguments.case == "network" and arguments.weights is None:
        parser.error("the network case needs --weights")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    keep_freed_memory()
    np.random.seed(0)  # noqa: NPY002 - PyVibDMC draws from NumPy's global generator.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        walkers = arguments.walkers
        case = (
            water_case(folder, walkers)
            if arguments.case == "water"
            else network_case(arguments.weights, walkers, arguments.gpu)
        )
        result = measure(case, walkers, arguments.steps, arguments.weighting, folder)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
