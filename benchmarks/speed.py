"""hpcnn beside PyVibDMC on one core, then scaling, memory and start-up: `python -m benchmarks.speed`.

Needs Linux, gfortran, the `benchmark` extra and an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import hpcnn
from benchmarks.jobs import INPUTS, command, print_row, run
from hpcnn.molecule import format_xyz
from hpcnn.potentials.model import read_model
from hpcnn.surface.output import read_work

# Enough for a second or so of each program's time.
WALKER_STEPS = {"water": (10**8, 2 * 10**6), "network": (3 * 10**6, 5 * 10**5)}
SHIPPED = {
    "nn-jbb-ch5p": ("nn-jbb-ch5p", INPUTS / "ch5p.xyz"),
    "nn-mbpol-dimer": ("nn-mbpol-dimer", INPUTS / "h2o_dimer.xyz"),
}


def springs(x):
    """A made-up surface for CH5+, with about the right stiffness."""
    distances = np.linalg.norm(x[:, :, None] - x[:, None], axis=3)[:, *np.triu_indices(6, 1)]
    return 0.13 * ((distances[:, :5] - 2.1) ** 2).sum(axis=1) + 0.5 * np.exp(-distances[:, 5:]).sum(axis=1)


def six_atom_network(folder):
    """The paper's architecture, fitted roughly so that walkers branch at a realistic rate. Both programs get it."""
    tables = {
        "molecule": {"geometry": INPUTS / "ch5p.xyz"},
        "potential": {"python": springs},
        "surface": {
            "preset": "paper",
            "descriptor": "sorted-coulomb",
            "points": 100_000,
            "steps": 5000,
            "seed": 1,
            "device": "cpu",
        },
        "output": {"file": folder / "fit.h5", "model": folder / "network.h5"},
    }
    hpcnn.fit_surface(tables)
    model, minimum = read_model(folder / "network.h5"), read_work(folder / "fit.h5").system.minimum
    (folder / "network.xyz").write_text(format_xyz(model.descriptor.elements, minimum, ""))
    np.savez(folder / "network.npz", geometry=minimum, **layers_of(model))


def layers_of(model):
    layers = {f"{kind}{n}": array for kind in ("weights", "biases") for n, array in enumerate(getattr(model, kind))}
    return layers | {"biases0": model.biases[0] - model.weights[0] @ model.centre}


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield
    os.sched_setaffinity(0, cores)


def ours(folder, case, walkers, **keys):
    """ns a walker-step."""
    water = case == "water"
    target = SHIPPED.get(case) or (("ps-h2o",) if water else ({"model": "network.h5"}, folder / "network.xyz"))
    # With few steps the walkers are still near the minimum. A longer step restores the rate of branching.
    steps = max(WALKER_STEPS["water" if water else "network"][0] // walkers, 20 if water else 3)
    result = run(
        folder,
        *target,
        **{"device": "cpu", "walkers": walkers, "steps": steps, "time_step": 1 if steps > 200 else 5, **keys},
    )
    return result["propagation_seconds"] / result["walker_steps"] * 1e9


def peer(folder, case, walkers, weighting, gpu=False):
    steps = max(WALKER_STEPS[case][1] // walkers, 5 if gpu else 1)
    options = {"walkers": walkers, "steps": steps, "weighting": weighting, "weights": folder / "network.npz"}
    arguments = [f"--{key}={value}" for key, value in options.items()] + ["--gpu"] * gpu
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("pyvibdmc_peer.py"), case, *arguments])
    return json.loads(printed.splitlines()[-1])["ns_per_walker_step"]


def compare(folder, sizes, repeats):
    print_row("Work", "Weighting", "Walkers", "PyVibDMC, ns", "hpcnn, ns", "Ratio", header=True)
    for case in WALKER_STEPS:
        for weighting, walkers in [*(("discrete", size) for size in sizes), ("continuous", 10**5)]:
            tries = range(repeats if walkers < 10**6 else 1)
            theirs = min(peer(folder, case, walkers, weighting) for _ in tries)
            for work in (case, *SHIPPED) if (case, walkers) == ("network", 10**4) else (case,):
                mine = min(ours(folder, work, walkers, weighting=weighting) for _ in tries)
                print_row(work, weighting, f"{walkers:,}", f"{theirs:,.0f}", f"{mine:.1f}", f"{theirs / mine:.1f}")


def peak_gigabytes(arguments):
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e9


def seconds(arguments, **environment):
    started = time.perf_counter()
    subprocess.run(arguments, capture_output=True, check=True, env=os.environ | environment)
    return time.perf_counter() - started


def overheads(folder, repeats):
    print_row("Measure", "Value", header=True)
    for case in WALKER_STEPS:
        steps = 2 * WALKER_STEPS[case][0] // 10**5
        one, two = (min(ours(folder, case, 10**5, ranks=n, steps=steps) for _ in range(repeats)) for n in (1, 2))
        print_row(f"Two ranks against one, 100,000 walkers, {case}", f"{one / two:.2f}")
    for weighting in ("discrete", "continuous"):
        job = command(folder, "ps-h2o", walkers=10**7, steps=20, time_step=10, weighting=weighting)
        print_row(f"Peak memory, 10,000,000 water walkers, {weighting}", f"{peak_gigabytes(job):.2f} GB")
    for ranks in (1, 2):
        job = command(folder, "nn-ps-h2o", ranks=ranks, steps=1)
        fastest = min(seconds(job) for _ in range(repeats + 1))
        print_row(f"A whole one-step job, warm cache, {ranks} rank(s)", f"{fastest:.2f} s")
    print_row("The same, empty cache", f"{seconds(job, HPCNN_CACHE=str(folder / 'cache')):.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walkers", type=int, nargs="*", default=[10**n for n in range(3, 8)])
    parser.add_argument("--repeats", type=int, default=2, help="the best is kept, for each program")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        six_atom_network(folder)
        with one_core():
            compare(folder, options.walkers, options.repeats)
        print()
        overheads(folder, options.repeats)


if __name__ == "__main__":
    main()
