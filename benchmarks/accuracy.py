"""Water against converged grid calculations, with small error bars: `python -m benchmarks.accuracy`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import hpcnn
from benchmarks.jobs import INPUTS, print_row, run

EXACT_ZPE = {"H2O": 4637.18, "HOD": 4022.02, "D2O": 3389.46}
EXACT_H2O_SHIFT = {1: -0.05, 5: -1.35, 10: -5.38}
# molecule, potential, weighting, time step, steps of 100,000 walkers, seed
CASES = [
    ("H2O", "ps-h2o", "discrete", 1, 42000, 1),
    ("H2O", "ps-h2o", "continuous", 1, 32000, 2),
    ("H2O", "nn-ps-h2o", "discrete", 5, 8400, 1),
    ("H2O", "nn-ps-h2o", "continuous", 5, 6400, 2),
    ("HOD", "ps-h2o", "discrete", 2, 18000, 5),
    ("D2O", "ps-h2o", "discrete", 2, 16000, 6),
    ("H2O", "ps-h2o", "discrete", 10, 14200, 7),
]


def energies(folder, ranks):
    print_row("Molecule", "Potential", "Weighting", "Time step", "Exact", "hpcnn", "Sigmas off", header=True)
    for molecule, potential, weighting, time_step, steps, seed in CASES:
        geometry = folder / "molecule.xyz"
        geometry.write_text((INPUTS / "h2o.xyz").read_text().replace("\nH", "\nD", list(EXACT_ZPE).index(molecule)))
        keys = {"weighting": weighting, "time_step": time_step, "steps": steps, "equilibration": 2000 // time_step}
        result = run(folder, potential, geometry, ranks, walkers=100000, seed=seed, **keys)
        exact = EXACT_ZPE[molecule] + (
            EXACT_H2O_SHIFT[time_step] if molecule == "H2O" else result["time_step_bias_cm1"]
        )
        value, error = result["zpe_cm1"], result["zpe_error_cm1"]
        sigmas = (value - exact) / error
        print_row(
            molecule, potential, weighting, time_step, f"{exact:.2f}", f"{value:.2f} ± {error:.2f}", f"{sigmas:+.1f}"
        )
        yield result["converged"] and abs(sigmas) < 3 and error <= (0.5 if time_step == 10 else 1)


def coverage(folder):
    print_row("Weighting", "Within 2 sigma, of 100", "Mean sigma", "Scatter", header=True)
    for weighting in ("discrete", "continuous"):
        tables = {
            "molecule": {"geometry": INPUTS / "h2o.xyz"},
            "potential": {"name": "ps-h2o"},
            "output": {"file": folder / "coverage.h5"},
        }
        dmc = {"walkers": 1000, "steps": 14000, "equilibration": 2000, "time_step": 1, "weighting": weighting}
        results = [hpcnn.run_dmc(tables | {"dmc": dmc | {"seed": seed}}, overwrite=True) for seed in range(1000, 1100)]
        misses = np.array([result.zpe_cm1 for result in results]) - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[1]
        errors = np.array([result.zpe_error_cm1 for result in results])
        covered, scatter = (abs(misses) < 2 * errors).sum(), misses.std(ddof=1)
        print_row(weighting, covered, f"{errors.mean():.1f}", f"{scatter:.1f}")
        yield covered >= 90 and abs(errors.mean() / scatter - 1) < 0.25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    with tempfile.TemporaryDirectory() as name:
        passed = list(energies(Path(name), parser.parse_args().ranks))
        print()
        passed += coverage(Path(name))
    sys.exit(0 if all(passed) else "Some results are outside their bounds.")


if __name__ == "__main__":
    main()
