"""Speed on one GPU: `python -m benchmarks.gpu [PART...]`. Needs the `benchmark` extra, and one for CUDA."""

import argparse
import os
import tempfile
import time
import tomllib
from pathlib import Path
from unittest import mock

import cupy
import numpy as np

import hpcnn
from benchmarks import speed
from benchmarks.jobs import INPUTS, command, print_row, run
from benchmarks.paper import PAPER, SHIPPED
from hpcnn.kernels import tensor_dense
from hpcnn.molecule import read_xyz

SECONDS = 0.7  # of stepping, for each figure


def springs(x):
    return 0.25 * ((np.linalg.norm(x[:, 1:] - x[:, :1], axis=2) - 1.81) ** 2).sum(axis=1)


def rate(folder, potential, geometry, walkers, expected, **dmc):
    """Walker-steps a second, as the job reports them. `expected` only sets the number of steps."""
    steps = int(np.clip(SECONDS * expected / walkers / dmc.get("runs", 1), 100, 20000))
    tables = {
        "molecule": {"geometry": INPUTS / geometry},
        "potential": {"name": potential} if isinstance(potential, str) else potential,
        "dmc": {"device": "gpu", "seed": 1, "walkers": walkers, "steps": steps, "time_step": 5, **dmc},
        "output": {"file": folder / "rate.h5"},
    }
    result = hpcnn.run_dmc(tables, overwrite=True)
    return result.walker_steps / result.propagation_seconds


def stepping(folder):
    """Whole steps, and PyVibDMC's with the same network and its descriptor on the GPU."""

    def row(name, *job, **dmc):
        measured = rate(folder, *job, **dmc)
        print_row(name, f"{dmc.get('runs', 1)} x {job[2]:,}", f"{measured:.3g}")
        return measured

    speed.six_atom_network(folder)
    paper, sizes = ({"model": folder / "network.h5"}, folder / "network.xyz"), (10**6, 10**7)
    print_row("Work", "Runs x walkers", "Walker-steps a second", header=True)
    for walkers in (20000, *sizes):
        row("ps-h2o", "ps-h2o", "h2o.xyz", walkers, 1e10)
    row("ps-h2o, continuous", "ps-h2o", "h2o.xyz", 10**6, 1e10, weighting="continuous")
    row("nn-ps-h2o", "nn-ps-h2o", "h2o.xyz", 10**6, 1e10)
    row("qtip4pf, trimer", "qtip4pf", "h2o_trimer.xyz", 10**6, 5e9)
    row("ps-h2o, guided", "ps-h2o", "h2o.xyz", 10**6, 3e9, guide="auto")
    row("nn-jbb-ch5p, guided", "nn-jbb-ch5p", "ch5p.xyz", 10**6, 1e9, guide="auto")
    row("qtip4pf, hexamer, guided", "qtip4pf", "h2o_hexamer_cage.xyz", 10**6, 2e8, guide="auto")
    row("A Python function, on CuPy arrays", {"python": springs}, "h2o.xyz", 10**6, 1e9)
    row("nn-mbpol-dimer", "nn-mbpol-dimer", "h2o_dimer.xyz", 10**6, 2e9)
    for runs, walkers in ((1, 10**6), (10, 20000), (1, 20000)):
        row("nn-jbb-ch5p", "nn-jbb-ch5p", "ch5p.xyz", walkers, 2e9, runs=runs)
    with mock.patch.object(tensor_dense, "OLDEST_CAPABILITY", (99, 0)):
        for walkers in sizes:
            row("The paper's network, FP32", *paper, walkers, 1e9)
    ours = [row("The paper's network, tensor cores", *paper, walkers, 2e9) for walkers in sizes]
    for walkers in (10**5, 10**6):
        theirs = 1e9 / speed.peer(folder, "network", walkers, "discrete", gpu=True)
        print_row("The same in PyVibDMC", f"1 x {walkers:,}", f"{theirs:.3g} ({ours[0] / theirs:.0f} times slower)")


def figure7(folder):
    """Fig. 7 of DiRisio et al. The network's time includes the copies to and from the host; the source's is a step."""
    cores = len(os.sched_getaffinity(0))
    print_row("System", "Walkers", f"Source on {cores} cores, ms", "Network, ms", "Ratio", header=True)
    for name, path in (("h2o", "table3_source"), ("ch5p", "figure5_source"), ("h2o_dimer", "figure6_source")):
        source, geometry = tomllib.loads((PAPER / f"{path}.toml").read_text())["potential"], INPUTS / f"{name}.xyz"
        if "library" in source:
            source["library"] = str(PAPER / source["library"])
            if not Path(source["library"]).exists():
                print_row(name, f"needs {source['library']}", "", "", "")
                continue
        network, minimum = hpcnn.load_potential(SHIPPED[name]), read_xyz(geometry).geometry
        for walkers in (10**4, 10**5, 10**6):
            steps = (100 if name == "h2o" else 2) * 10**6 // walkers
            job = run(folder, source, geometry, ranks=cores, device="cpu", walkers=walkers, steps=steps)
            slow = job["propagation_seconds"] / steps
            x = np.random.default_rng(0).normal(minimum, 0.1, (walkers, *minimum.shape))
            fast = min(call_seconds(network, x) for _ in range(5))
            print_row(name, f"{walkers:,}", f"{slow * 1e3:.3g}", f"{fast * 1e3:.3g}", f"{slow / fast:.3g}")


def call_seconds(network, x):
    started = time.perf_counter()
    network.energies(cupy.asarray(x)).get()
    return time.perf_counter() - started


def starting(folder):
    print_row("A whole one-step job", "Seconds", header=True)
    job = command(folder, "nn-jbb-ch5p", INPUTS / "ch5p.xyz", steps=1, device="gpu")
    for cache in ("Empty cache", "Warm cache"):
        print_row(cache, f"{speed.seconds(job, HPCNN_CACHE=str(folder / 'cache')):.1f}")


def training(folder):
    """The default network for six atoms."""
    from hpcnn.potentials.descriptors import Descriptor
    from hpcnn.surface.samples import Samples
    from hpcnn.surface.settings import SurfaceSettings, defaults
    from hpcnn.surface.training import Trainer

    network, path = hpcnn.load_potential("nn-jbb-ch5p"), INPUTS / "ch5p.xyz"
    x = np.random.default_rng(0).normal(read_xyz(path).geometry, 0.1, (200_000, 6, 3))
    print_row("Training", "ms a step", "Mean error after 1,000 steps, cm-1", header=True)
    for device in ("cpu", "gpu"):
        settings = SurfaceSettings(**defaults("default", 6) | {"seed": 1, "device": device})
        trainer = Trainer(Descriptor("exponential", network.elements), Samples(x, network.energies(x)), settings, False)
        times = []
        for first in (1, 501):
            started = time.perf_counter()
            error = trainer.mean_error([trainer.step(step, 1.0) for step in range(first, first + 500)][-1])
            times.append(time.perf_counter() - started)
        print_row(device, f"{times[-1] * 2:.2f}", f"{error:.0f}")


def replicas(folder):
    """The paper's networks for heats of formation, with their cross-validation on the host."""
    tables = tomllib.loads((PAPER / "sun.toml").read_text()) | {"output": {"file": folder / "ensemble.h5"}}
    print_row("Adding 296 replicas", "Seconds", header=True)
    for device in ("gpu", "cpu"):
        tables["bootstrap"] |= {"device": device, "compare_hidden_up_to": 0, "folds": 3, "replicas": 4}
        hpcnn.train_ensemble(tables, overwrite=True)
        tables["bootstrap"]["replicas"], started = 300, time.perf_counter()
        hpcnn.train_ensemble(tables)
        print_row(device, f"{time.perf_counter() - started:.1f}")


def main():
    parts = {part.__name__: part for part in (stepping, starting, training, figure7, replicas)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    with tempfile.TemporaryDirectory() as name:
        for part in parser.parse_args().parts or parts:
            print()
            parts[part](Path(name))


if __name__ == "__main__":
    main()
