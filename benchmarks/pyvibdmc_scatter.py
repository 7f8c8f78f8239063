"""PyVibDMC's variance, from independent runs, and its cost for each walker-step, for `benchmarks.guided efficiency`.

Water has PyVibDMC's own hand-written guide, and the dimer the network of the paper that it ships. No such network
exists for CH5+, so its cost is timed on one of the same shape (the second argument). The variances of those two come
from hpcnn's networks for the same surfaces, which are quicker. Equilibration is not counted.
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks import pyvibdmc_peer as peer  # first, since it limits the threads

# isort: split
import numpy as np
import pyvibdmc

import hpcnn
from benchmarks.speed import layers_of
from hpcnn.molecule import read_xyz
from hpcnn.potentials.model import read_model

SAMPLES, INPUTS = Path(pyvibdmc.__file__).parent / "sample_potentials", Path(__file__).parents[1] / "inputs"
RUNS, TIMED_WALKERS = 16, 10000
# Walkers, then steps to settle and steps to count at time steps of 1 and 10. The dimer moves the most slowly.
SIZES = {
    "H2O": (300, {1: (500, 3000), 10: (100, 1000)}),
    "CH5+": (800, {1: (1500, 4500), 10: (300, 1500)}),
    "dimer": (1000, {1: (3000, 9000), 10: (500, 2000)}),
}


def water_guide():
    folder, arguments = SAMPLES / "FortPots/Partridge_Schwenke_H2O", {"dists": [[0, 2], [2, 1]], "angs": [[0, 2, 1]]}
    functions = {"deriv_function": "dpsi_dx", "trial_kwargs": arguments, "deriv_kwargs": arguments}
    return pyvibdmc.ImpSampManager_NoMP("trial_wavefunction", str(folder), "call_trl_h2o.py", **functions)


def shipped(name, geometry):
    network, molecule = hpcnn.load_potential(name), read_xyz(INPUTS / geometry)
    return peer.Case(list(molecule.elements), molecule.geometry, network.energies, 0)


def papers_dimer(folder, case):
    keras = next(SAMPLES.rglob("sample_h4o2_nn.h5"))
    keys = {"geometry": INPUTS / "h2o_dimer.xyz", "descriptor": "coulomb", "transform": "cm-1"}
    hpcnn.import_keras(keras, folder / "dimer.h5", **keys)
    network = peer.load_network(layers_of(read_model(folder / "dimer.h5")), "cpu", logarithmic=False)
    coulomb = pyvibdmc.DistIt([8, 1, 1, 8, 1, 1], "coulomb", force_numpy=True)
    return peer.batched_case(
        case.atoms, case.geometry, lambda x: network(coulomb.run(x)), TIMED_WALKERS, peer.BATCH_SIZES
    )


def variance(case, name, time_step, folder, options):
    walkers, (settling, counted) = SIZES[name][0], SIZES[name][1][time_step]
    means, options = [], options | {"delta_t": time_step}
    for _ in range(RUNS):
        positions = np.tile(case.geometry, (walkers, 1, 1))
        simulation = peer.new_simulation(case, positions, settling + counted, "discrete", folder, **options)
        simulation.propagate()
        means.append(simulation.vref_vs_tau[settling:, 1].mean() / peer.HARTREE_PER_CM1)
    print(f"Time step {time_step}: {np.mean(means):.1f}, scatter {np.std(means, ddof=1):.2f}", file=sys.stderr)
    return np.var(means, ddof=1) * walkers * counted


def main(name, weights=None):
    peer.keep_freed_memory()
    np.random.seed(0)  # noqa: NPY002 - PyVibDMC draws from NumPy's global generator.
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        folder, options = Path(temporary), {}
        if name == "H2O":
            case = timed = peer.water_case(folder, TIMED_WALKERS)
            options["imp_samp"] = water_guide()
        elif name == "CH5+":
            case, timed = shipped("nn-jbb-ch5p", "ch5p.xyz"), peer.network_case(Path(weights), TIMED_WALKERS, False)
        else:
            case = shipped("nn-mbpol-dimer", "h2o_dimer.xyz")
            timed = papers_dimer(folder, case)
        costs = [
            peer.measure(timed, size, 300_000 // size, "discrete", folder, **options) for size in (2000, 5000, 10000)
        ]
        variances = [variance(case, name, time_step, folder, options) for time_step in (1, 10)]
    best = min(cost["ns_per_walker_step"] for cost in costs)
    print(json.dumps({"ns_per_walker_step": best, "variance_times_walker_steps": variances}))


if __name__ == "__main__":
    main(*sys.argv[1:])
