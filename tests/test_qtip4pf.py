"""q-TIP4P/F water clusters, against the published formula and converged zero-point energies."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import hpcnn
from hpcnn.dmc.system import prepare_system
from hpcnn.molecule import format_xyz, read_xyz
from tests.jobs import ROOT
from tests.reference import CM1, WATER

DIMER, TRIMER = (ROOT / "inputs" / f"h2o_{name}.xyz" for name in ("dimer", "trimer"))
BOHR, KCAL = 0.529177210903, 627.5094740631


def formula(x):
    o, h1, h2 = (x[:, atom::3] * BOHR for atom in range(3))
    r = np.linalg.norm([h1 - o, h2 - o], axis=-1)
    y, angle = 2.287 * (r - 0.9419), np.arccos(((h1 - o) * (h2 - o)).sum(-1) / r.prod(0))
    total = (116.09 * (y**2 - y**3 + 7 / 12 * y**4).sum(0) + 87.85 / 2 * (angle - np.radians(107.4)) ** 2).sum(1)
    charges = [(0.5564, h1), (0.5564, h2), (-1.1128, 0.73612 * o + 0.13194 * (h1 + h2))]
    for i, j in itertools.combinations(range(o.shape[1]), 2):
        sixth = (3.1589 / np.linalg.norm(o[:, i] - o[:, j], axis=1)) ** 6
        total += 4 * 0.1852 * (sixth**2 - sixth)
        for (p, a), (q, b) in itertools.product(charges, repeat=2):
            total += KCAL * BOHR * p * q / np.linalg.norm(a[:, i] - b[:, j], axis=1)
    return total / KCAL


def clusters(waters, count=501):
    centres = 5.6 * np.array(list(np.ndindex(4, 3, 2)))[:waters, None]
    return (centres + WATER).reshape(-1, 3) + 0.15 * np.random.default_rng(0).standard_normal((count, 3 * waters, 3))


def at_every_angle():
    x, angles = np.zeros((500, 3, 3)), np.linspace(1e-3, np.pi - 1e-4, 500)
    x[:, 1, 0], x[:, 2, 0], x[:, 2, 1] = 1.8, 1.8 * np.cos(angles), 1.8 * np.sin(angles)
    return x


@pytest.mark.parametrize("x", [at_every_angle(), *map(clusters, (1, 2, 6, 21))], ids=lambda x: str(x.shape))
def test_matches_the_formula_in_both_precisions(x):
    double = hpcnn.load_potential("qtip4pf")
    single = replace(double, numbers=double.numbers.astype(np.float32))
    np.testing.assert_allclose(double.energies(x), formula(x), rtol=0, atol=2e-10)
    errors = (single.energies(x) - formula(x)) * CM1
    assert np.abs(errors).max() < 0.03 * x.shape[1] and abs(errors.mean()) < 0.005 * x.shape[1]


def test_a_geometry_sets_the_atoms_and_the_zero(tmp_path):
    trimer, order = read_xyz(TRIMER), [0, 3, 6, 8, 1, 4, 2, 7, 5]
    (tmp_path / "mixed.xyz").write_text(format_xyz(np.array(trimer.symbols)[order], trimer.geometry[order], ""))
    loaded = hpcnn.load_potential("qtip4pf", geometry=tmp_path / "mixed.xyz")
    prepared, system = prepare_system(trimer, hpcnn.load_potential("qtip4pf"))
    assert loaded.elements == tuple("OOOHHHHHH") and prepared.zero_hartree == system.zero_hartree < -0.02
    x = system.probe_geometries
    expected = formula(x) - formula(system.minimum[None])
    np.testing.assert_allclose(prepared.energies(x), expected, atol=1e-9)
    np.testing.assert_allclose(loaded.energies(x[:, order]), expected, atol=1e-8)


# The monomer is a grid calculation, and the dimer guided DMC extrapolated to a time step of zero.
@pytest.mark.parametrize(("order", "exact", "shift"), [([0, 1, 2], 4609.87, -1.4), ([0, 3, 4, 1, 5, 2], 9924.1, -2.7)])
def test_zero_point_energy(job, order, exact, shift):
    """`shift` is the harmonic bias of this time step. The run is extended once, to show that its zero is kept."""
    dimer = read_xyz(DIMER)
    job.geometry(format_xyz(np.array(dimer.symbols)[order], dimer.geometry[order], ""))
    job.set("potential", name="qtip4pf").set(walkers=8000, time_step=5.0).run()
    result = job.set(steps=10000, equilibration=2000).run()
    assert abs(result.zpe_cm1 - exact - shift) < 4 * result.zpe_error_cm1 < 0.004 * exact


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ("O 0 0 0\nH 1 0 0", "whole water molecules.*O H"),
        ("O 0 0 0\nH 1 0 0\nH 0 1 0\nNe 0 0 3", "whole water molecules"),
        ("O 0 0 3\nO 0 0 0\nH 1 0 0\nH 0 1 0\nH 0 0 1\nH 1 0 3", "atom 2 is the nearest oxygen to 3"),
        (format_xyz("OHHOHH", read_xyz(DIMER).geometry / BOHR, ""), "seems to be in bohr"),
    ],
    ids=["hydroxyl", "neon", "ions", "bohr"],
)
def test_other_geometries_are_refused(job, geometry, message):
    with pytest.raises(hpcnn.InputError, match=message):
        job.geometry(geometry).set("potential", name="qtip4pf").run()


@pytest.mark.parametrize("shape", [(3, 3), (1, 4, 3), (1, 0, 3), (1, 6, 2)])
def test_energies_checks_its_argument(shape):
    with pytest.raises(hpcnn.InputError, match="takes coordinates of shape"):
        hpcnn.load_potential("qtip4pf").energies(np.ones(shape))
