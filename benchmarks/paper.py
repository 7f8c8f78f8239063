"""The tables and figures of DiRisio, Lu and McCoy (2021): `python -m benchmarks.paper table2`.

Each command runs, or resumes, the inputs of its name in inputs/paper, and compares the results with the paper's.
"""

import sys
import time
import tomllib
from functools import partial

import h5py
import numpy as np

import hpcnn
from benchmarks.jobs import INPUTS, dispatch, print_row
from hpcnn.analysis.coordinates import distances
from hpcnn.dmc.settings import DmcInput
from hpcnn.draft import Draft
from hpcnn.molecule import identify
from hpcnn.potentials.catalogue import load_for
from hpcnn.report.page import Page
from hpcnn.units import CM1_PER_HARTREE

PAPER = INPUTS / "paper"
SHIPPED = {"h2o": "nn-ps-h2o", "ch5p": "nn-jbb-ch5p", "h2o_dimer": "nn-mbpol-dimer"}
# Training, validation and test errors.
TABLE_1 = {"h2o": (5, 2, 5), "ch5p": (60, 33, 60), "dimer": (28, 12, 32), "dimer_sorted": (58, 28, 61)}
# The Literature column, then the Large one, each with its error. For water the paper has no Large run.
TABLE_2 = {
    "H2O": (4637, 0, 4637, 0.4),
    "(H2O)2": (9910, 2, 9909, 0.3),
    "CH5+": (10918, 7, 10920, 2),
    "CH4D+": (10307, 11, 10310, 2),
    "CH3D2+": (9703, 8, 9703, 1),
    "CH2D3+": (9101, 8, 9106, 1),
    "CHD4+": (8563, 6, 8570, 1),
    "CD5+": (8045, 8, 8048, 2),
}
TABLE_3 = (4636.8, 1594.4, 3150.8, 3656.2, 3755.1, 4665.7, 5233.8, 5330.0)


def dmc(name):
    return hpcnn.run_dmc(PAPER / f"{name}.toml", log=sys.stderr)


def fit(name):
    return hpcnn.fit_surface(PAPER / f"{name}.toml", log=sys.stderr)


def table1(options):
    """The paper's recipe."""
    print_row("System", "Paper: training / validation / test", "hpcnn", "Points", "Steps", "Holes", header=True)
    for name, published in TABLE_1.items():
        result = fit(f"table1_{name}")
        errors = result.training_mae_cm1, result.ground_state_mae_cm1, result.test_mae_cm1
        if result.from_data:  # its own test points are not a ground state, so borrow those of the sampling job
            with h5py.File(PAPER / "table1_dimer.h5") as file:
                sets = [(file[f"{kind}/geometries"][:], file[f"{kind}/energies"][:]) for kind in ("validation", "test")]
            errors = errors[0], *(absolute_errors(result.model, *one).mean() for one in sets)
        measured = " / ".join(f"{error:.1f}" for error in errors)
        counts = (f"{count:,}" for count in (result.sampled_points, result.steps, result.holes_left))
        print_row(name, " / ".join(map(str, published)), measured, *counts)


def absolute_errors(model, geometries, energies):
    return np.abs(hpcnn.load_potential(model).energies(geometries) - energies) * CM1_PER_HARTREE


def errors(options):
    """The shipped networks on --test-sets: NAME_ground.h5 and NAME_scaled.h5, with `coordinates` and `energies`."""
    print_row("Model", "Set", "Mean error", "Below 22,000 cm-1", header=True)
    for name, model in SHIPPED.items():
        for kind in ("ground", "scaled"):
            with h5py.File(f"{options.test_sets}/{name}_{kind}.h5") as file:
                energies = file["energies"][:]
                missed = absolute_errors(model, file["coordinates"][:], energies)
            print_row(model, kind, f"{missed.mean():.2f}", f"{missed[energies < 22000 / CM1_PER_HARTREE].mean():.2f}")


def table2(options):
    """Zero-point energies on the shipped networks."""
    results = [dmc("table2_h2o"), dmc("table2_dimer"), *dmc("table2_ch5p").isotopologues]
    columns = "hpcnn", "Time-step bias", "Literature", "Gap, sigma", "Large", "Gap less 2, sigma", "Walker-steps"
    print_row("System", *columns, header=True)
    for (name, (literature, spread, large, error)), one in zip(TABLE_2.items(), results, strict=True):
        zpe, sigma = one.zpe_cm1, one.zpe_error_cm1
        print_row(
            name,
            f"{zpe:.1f} ({sigma:.1f})" + " NOT CONVERGED" * (not one.converged),
            f"{one.time_step_bias_cm1:.1f}",
            f"{literature} ({spread})",
            f"{abs(zpe - literature) / np.hypot(sigma, spread):.1f}",
            f"{large} ({error})",
            f"{max(0, abs(zpe - large) - 2) / np.hypot(sigma, error):.1f}",
            f"{one.walker_steps:.2g}",
        )


def table3(options):
    """Water's levels. The paper measures the first from V = 0, not from the minimum."""
    source, network = (hpcnn.levels(PAPER / f"table3_{kind}.toml", count=8).levels for kind in ("source", "network"))
    zero = hpcnn.load_potential("ps-h2o").zero_hartree * CM1_PER_HARTREE
    print_row("Level", "Paper", "ps-h2o", "nn-ps-h2o", header=True)
    for published, *levels in zip(TABLE_3, source, network, strict=True):
        print_row(
            levels[0].quanta, published, *(f"{one.excitation_cm1 or one.energy_cm1 + zero:.2f}" for one in levels)
        )


def compare_projections(page, title, files, pairs, edges):
    """Draws both, and returns them."""
    quantity = partial(distances, atoms=np.array(pairs))
    network, source = both = [hpcnn.projection(hpcnn.read_snapshots(file), quantity, edges) for file in files]
    # In the far tails a few walkers make up a bin, and its error is not normal.
    filled = np.minimum(network.density, source.density) > 0.002 * source.density.max()
    gaps = ((network.density - source.density)[filled] / np.hypot(network.error, source.error)[filled]) ** 2
    print_row(title, filled.sum(), f"{gaps.mean():.2f}", f"{gaps.max() ** 0.5:.1f}")
    with page.figure(title) as axes:
        for label, one in zip(("network", "source"), both, strict=True):
            axes.errorbar((edges[1:] + edges[:-1]) / 2, one.density, one.error, linewidth=1, label=label)
        axes.set(xlabel="Distance (Å)", ylabel="Probability per Å")
        axes.legend()
    return both


def figure5(options):
    """H-H distances in CH5+ and its isotopologues, on the network and on JBB."""
    page, (network, source) = Page("Fig. 5"), (dmc(f"figure5_{kind}") for kind in ("network", "source"))
    print_row("Projection", "Bins", "Mean squared gap, sigma^2", "Largest gap, sigma", header=True)
    for name, one, *files in zip(network.names, network.isotopologues, network.files, source.files, strict=True):
        protons = [atom for atom, symbol in enumerate(one.atoms) if symbol == "H"]
        pairs = [(first, second) for first in protons for second in protons if first < second]
        compare_projections(page, f"H-H in {name}", [PAPER / file for file in files], pairs, np.linspace(0.5, 2.7, 34))
    page.write(PAPER / "figure5.html")


def figure6(options):
    """O-H distances in the dimer, by the atoms' initial labels, on the network and on MB-pol."""
    page, files = Page("Fig. 6"), [PAPER / f"figure6_{kind}.h5" for kind in ("network", "source")]
    for file in files:
        dmc(file.stem)
    print_row("Projection", "Bins", "Mean squared gap, sigma^2", "Largest gap, sigma", header=True)
    compare_projections(page, "O-H within the donor", files, [(0, 1), (0, 2)], np.linspace(0.7, 1.3, 31))
    compare_projections(page, "Donor O to acceptor H", files, [(0, 4), (0, 5)], np.linspace(1.4, 4.6, 33))
    for file in files:
        share, error = hpcnn.expectation(
            hpcnn.read_snapshots(file), lambda x: distances(x, np.array([(0, 4), (0, 5)])) < 2.4
        )
        print(f"{file.stem}: {share:.4f} +/- {error:.4f} of the second lies in the peak below 2.4 angstrom")
    page.write(PAPER / "figure6.html")


def figure7(options):
    """The time of one call, against the number of walkers, on one core."""
    print_row("System", "Walkers", "Source, ms", "Network, ms", "Ratio", header=True)
    for name, path in (("h2o", "table3_source"), ("ch5p", "figure5_source"), ("h2o_dimer", "figure6_source")):
        draft = Draft(PAPER / f"{path}.toml", DmcInput, "dmc")
        potentials = load_for(draft.molecule, draft.typed.potential, PAPER), hpcnn.load_potential(SHIPPED[name])
        for walkers in (10**power for power in range(2, 7)):
            x = draft.molecule.geometry + np.random.default_rng(0).normal(
                0, 0.1, (walkers, *draft.molecule.geometry.shape)
            )
            source, network = (
                min(seconds(one.energies, x) for _ in range(1 + min(5, 10**5 // walkers))) for one in potentials
            )
            print_row(name, f"{walkers:,}", f"{source * 1e3:.3g}", f"{network * 1e3:.3g}", f"{source / network:.1f}")


def seconds(function, x):
    started = time.perf_counter()
    function(x)
    return time.perf_counter() - started


def holes(options):
    """Each shipped network at half the masses. A hole would stop the run; table2 is the test at the true masses."""
    print_row("Model", "Walker-steps", "ZPE", "Weight outside the training region", header=True)
    for name, model in SHIPPED.items():
        tables = tomllib.loads((PAPER / "half_masses.toml").read_text())
        masses = [identify(element)[2] / 2 for element in hpcnn.load_potential(model).elements]
        tables["molecule"] = {"geometry": INPUTS / f"{name}.xyz", "masses_amu": masses}
        tables |= {"potential": {"name": model}, "output": {"file": PAPER / f"half_masses_{name}.h5"}}
        one = hpcnn.run_dmc(tables, log=sys.stderr)
        print_row(
            model, f"{one.walker_steps:.2g}", f"{one.zpe_cm1:.0f} ({one.zpe_error_cm1:.0f})", f"{one.outside_share:.2g}"
        )


def trimer(options):
    """A molecule that no default was tuned to."""
    print(fit("trimer_fit"))
    print_row("Potential", "ZPE", "Converged", header=True)
    for one in (dmc("trimer_network"), dmc("trimer_source")):
        print_row(one.potential, f"{one.zpe_cm1:.1f} ({one.zpe_error_cm1:.1f})", one.converged)


if __name__ == "__main__":
    plain = {command: {} for command in (table1, table2, table3, figure5, figure6, figure7, holes, trimer)}
    dispatch(__doc__, plain | {errors: {"--test-sets": {"required": True, "metavar": "FOLDER"}}})
