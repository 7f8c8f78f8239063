"""Jobs with a target error, against exact answers and against PyVibDMC: `python -m benchmarks.guided COMMAND`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hpcnn
from benchmarks.accuracy import EXACT_ZPE
from benchmarks.jobs import INPUTS, dispatch, launcher, print_row, run

ANTISYMMETRIC_STRETCH = 3755.01
MEASURED_DISSOCIATION = {"H": "1105 ± 10", "D": "1244 ± 10"}
# geometry, potential, deuterons, a loose target
SYSTEMS = {
    "H2O": ("h2o", "ps-h2o", 0, 0.5),
    "CH5+": ("ch5p", "nn-jbb-ch5p", 0, 5),
    "CH2D3+": ("ch5p", "nn-jbb-ch5p", 3, 5),
    "dimer": ("h2o_dimer", "nn-mbpol-dimer", 0, 2),
    "trimer": ("h2o_trimer", "qtip4pf", 0, 3),
    "hexamer": ("h2o_hexamer_cage", "qtip4pf", 0, 10),
}
EFFICIENCY_TARGETS = {"H2O": 0.1, "CH5+": 1.0, "dimer": 0.5}
FOLDER = Path(tempfile.gettempdir(), "hpcnn-guided")  # the outputs stay here


def geometry(name, deuterons=0):
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / f"{name}-{deuterons}.xyz"
    path.write_text((INPUTS / f"{name}.xyz").read_text().replace("\nH", "\nD", deuterons))
    return path


def job(name, potential, deuterons, output=None, **dmc):
    """In this process, on the CPU."""
    tables = {
        "molecule": {"geometry": geometry(name, deuterons)},
        "potential": {"name": potential},
        "dmc": {"device": "cpu", "seed": 1, **dmc},
        "output": {"file": FOLDER / f"{output or f'{name}-{deuterons}'}.h5"},
    }
    return hpcnn.run_dmc(tables, overwrite=True)


def shown(result):
    return f"{result.zpe_cm1:.3f} ± {result.zpe_error_cm1:.3f}" + " NOT CONVERGED" * (not result.converged)


def exact(options):
    """Water's isotopologues to 0.1 cm-1, and its error bars over 100 seeds."""
    print_row("Molecule", "Exact", "hpcnn", "Sigmas off", header=True)
    for deuterons, (name, value) in enumerate(EXACT_ZPE.items()):
        result = job("h2o", "ps-h2o", deuterons, target_error_cm1=0.1, seed=1 + deuterons)
        print_row(name, value, shown(result), f"{(result.zpe_cm1 - value) / result.zpe_error_cm1:+.1f}")
    print()
    print_row("Target", "Within 2 sigma, of 100", "Mean sigma", "Scatter", "Mean miss", header=True)
    for first, target in ((1000, 0.2), (2000, 0.03)):
        results = [job("h2o", "ps-h2o", 0, target_error_cm1=target, seed=first + n) for n in range(100)]
        misses, errors = np.array([(one.zpe_cm1 - EXACT_ZPE["H2O"], one.zpe_error_cm1) for one in results]).T
        cells = (f"{value:.3f}" for value in (errors.mean(), misses.std(ddof=1), misses.mean()))
        print_row(target, (abs(misses) < 2 * errors).sum(), *cells)


def seeds(options):
    """The automatic guide on each system, at a loose target."""
    print_row("System", "Guided and converged", "Mean", "Mean sigma", "Scatter", "Spread of E_L", header=True)
    for name in options.systems or SYSTEMS:
        *system, target = SYSTEMS[name]
        count = 3 if name in ("trimer", "hexamer") else 10
        results = [job(*system, target_error_cm1=target, seed=seed) for seed in range(1, count + 1)]
        good = sum(one.guide == "auto" and one.converged for one in results)
        energies, errors = np.array([(one.zpe_cm1, one.zpe_error_cm1) for one in results]).T
        spreads = [one.local_energy_spread_cm1 or np.nan for one in results]
        mean = f"{energies.mean():.2f} ± {np.sqrt(np.mean(errors**2) / count):.2f}"
        scatter, spread = f"{energies.std(ddof=1):.2f}", f"{min(spreads):.0f} to {max(spreads):.0f}"
        print_row(name, f"{good} of {count}", mean, f"{errors.mean():.2f}", scatter, spread)


def node(options):
    """Water's antisymmetric stretch, from a fixed node."""
    FOLDER.mkdir(exist_ok=True)
    keys = {"target_error_cm1": 0.5, "node.coordinate": "r(1,2) - r(1,3)"}
    result = run(FOLDER, "ps-h2o", ranks=options.ranks, **keys)
    value, error = result["zpe_cm1"] - EXACT_ZPE["H2O"], result["zpe_error_cm1"]
    print(f"{value:.2f} ± {error:.2f}, against {ANTISYMMETRIC_STRETCH}, in {result['propagation_seconds']:.0f} s")


def dissociation(options):
    """The water dimer's dissociation energy on MB-pol's network, whose monomer is ps-h2o."""
    for isotope, measured in MEASURED_DISSOCIATION.items():
        heavy = isotope == "D"
        job("h2o", "ps-h2o", 2 * heavy, "monomer", target_error_cm1=0.05, seed=1)
        job("h2o_dimer", "nn-mbpol-dimer", 4 * heavy, "dimer", target_error_cm1=0.5, seed=2)
        command = [sys.executable, "-m", "hpcnn", "difference", "2", "monomer.h5", "-", "dimer.h5"]
        print(subprocess.check_output(command, cwd=FOLDER, text=True), f"Measured: {measured}\n", sep="")


def hexamer(options):
    """Runs, or resumes, inputs in inputs/hexamer."""
    for name in options.names:
        started = time.perf_counter()
        command = [*launcher(options.ranks), sys.executable, "-m", "hpcnn.dmc", INPUTS / "hexamer" / f"{name}.toml"]
        subprocess.run(command, check=True)
        print(f"{name}: {time.perf_counter() - started:.0f} s in all\n", flush=True)


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def efficiency(options):
    """CPU time to the target, for whole commands, beside PyVibDMC's. Both take sigma from the scatter of runs."""
    from benchmarks import speed  # which needs PyTorch

    FOLDER.mkdir(exist_ok=True)
    columns = "Our sigma, scatter", "Our seconds", "PyVibDMC's, step 1", "Ratio", "Theirs, step 10", "Ours", "Ratio"
    print_row("System", "Target", *columns, header=True)
    with speed.one_core():
        for name in options.systems or EFFICIENCY_TARGETS:
            (shape, potential, *_), target = SYSTEMS[name], EFFICIENCY_TARGETS[name]
            system = FOLDER, potential, geometry(shape)
            fixed = run(*system, device="cpu", guide="auto", time_step=10, walkers=1024, steps=10000, equilibration=200)
            before = cpu_seconds()
            results = [run(*system, device="cpu", target_error_cm1=target, seed=n) for n in range(options.runs)]
            seconds = (cpu_seconds() - before) / options.runs
            sigma = np.mean([one["zpe_error_cm1"] for one in results])
            scatter = np.std([one["zpe_cm1"] for one in results], ddof=1)
            stepping = np.mean([one["propagation_seconds"] for one in results])
            # The scatter cannot show a time-step error that all seeds share, so the larger of the two counts.
            ours = seconds - stepping + stepping * (max(sigma, scatter) / target) ** 2
            at_ten = seconds - stepping + fixed["propagation_seconds"] * (fixed["zpe_error_cm1"] / target) ** 2
            slow, quick = (cost / target**2 for cost in peer_costs(name, speed))
            cells = f"{ours:.1f}", f"{slow:,.0f}", f"{slow / ours:,.0f}", f"{quick:,.0f}", f"{at_ten:.1f}"
            print_row(name, target, f"{sigma:.3g}, {scatter:.3g}", *cells, f"{quick / at_ten:,.0f}")


def peer_costs(name, speed):
    """PyVibDMC's sigma squared times CPU seconds, at time steps of 1 and 10."""
    script = [sys.executable, "-m", "benchmarks.pyvibdmc_scatter", name]
    if name == "CH5+":
        speed.six_atom_network(FOLDER)
        script.append(FOLDER / "network.npz")
    found = json.loads(subprocess.check_output(script).splitlines()[-1])
    print(f"PyVibDMC: {found}", file=sys.stderr)
    return [variance * found["ns_per_walker_step"] / 1e9 for variance in found["variance_times_walker_steps"]]


if __name__ == "__main__":
    ranks, systems = {"--ranks": {"type": int, "default": 2}}, {"systems": {"nargs": "*", "metavar": "SYSTEM"}}
    commands = {exact: {}, seeds: systems, node: ranks, dissociation: {}, hexamer: ranks | {"names": {"nargs": "+"}}}
    dispatch(__doc__, commands | {efficiency: systems | {"--runs": {"type": int, "default": 10}}})
