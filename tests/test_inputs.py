"""Files as people save them give the result of a clean one."""

import numpy as np
import pytest

import hpcnn
from hpcnn.molecule import identify, read_xyz
from tests import reference
from tests.jobs import WATER

COUNT, COMMENT, *ATOMS = WATER.splitlines()
BODY = "\n".join(ATOMS)
ROWS = [atom.split() for atom in ATOMS]


def separated(separator):
    return "\n".join(separator.join(row) for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        f"3\n\n{BODY}",
        "\ufeff" + WATER.replace("\n", "\r\n"),
        WATER.replace("\n", "\r"),
        f"\n\n{WATER}\n  \n\n",
        WATER.lower(),
        BODY,
        "3\nwater\n" + "\n\n".join(ATOMS),
        "3\nwater\n" + BODY.replace("O", "8").replace("H", "1"),
        "3\nwater\n" + separated("\t"),
        "3,,,\nwater,,,\n" + separated(",") + "\n,,,",
        "3\nwater\n" + separated(", "),
        "3;;;\nwater;;;\n" + separated(";").replace(".", ","),
        "3\nwater\n" + BODY.replace(".", ","),
        "3\nwater\n" + BODY.replace("0.000000", "0.0D+00"),
        '3\nProperties=species:S:1:pos:R:3:forces:R:3 pbc="F F F"\n' + "\n".join(f"{atom} 1 2 3" for atom in ATOMS),
        "3\nProperties=id:I:1:species:S:1:pos:R:3\n" + "\n".join(f"7 {atom}" for atom in ATOMS),
    ],
    ids=range(16),
)
def test_xyz_variants(job, text):
    clean = read_xyz(job.folder / "molecule.xyz")
    molecule = read_xyz(job.geometry(text).folder / "molecule.xyz")
    assert molecule.symbols == ("O", "H", "H")
    np.testing.assert_array_equal(molecule.geometry, clean.geometry)
    np.testing.assert_array_equal(molecule.masses_amu, clean.masses_amu)


def test_extended_xyz_masses_are_used(job):
    job.geometry(
        "3\nProperties=species:S:1:pos:R:3:masses:R:1\n"
        + "\n".join(f"{a} {m}" for a, m in zip(ATOMS, (16, 2, 1), strict=True))
    )
    assert read_xyz(job.folder / "molecule.xyz").masses_amu.tolist() == [16, 2, 1]


@pytest.mark.parametrize(
    ("label", "symbol", "element", "mass"),
    [
        ("h", "H", "H", 1.007825032),
        ("d", "D", "H", 2.014101778),
        ("2H", "D", "H", 2.014101778),
        ("T", "T", "H", 3.016049281),
        ("O", "O", "O", 15.99491462),
        ("18o", "18O", "O", 17.99915961),
        ("13C", "13C", "C", 13.00335484),
        ("CL", "Cl", "Cl", 34.9688527),
        ("7", "N", "N", 14.003074),
        ("n", "N", "N", 14.003074),
    ],
)
def test_isotopes(label, symbol, element, mass):
    assert identify(label) == (symbol, element, pytest.approx(mass, abs=2e-7))


def test_toml_variants(job):
    clean = job.run().zpe_cm1
    typed = job.input.read_text().replace("[dmc]", "[DMC]\nWeighting = 'Discrete'\nguide = 'none'\ndevice = 'CPU'")
    typed = typed.replace("walkers = 500", "Walkers = 5e2").replace("10.0", "10").replace("ps-h2o", "PS-H2O")
    job.input.write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert job.run(overwrite=True).zpe_cm1 == clean


def test_atoms_are_reordered_for_the_potential_and_stored_in_the_users_order(job):
    clean = job.set(snapshots={"every": 50, "descendant_steps": 10}).run()
    before = next(hpcnn.read_snapshots(job.output))
    job.geometry("\n".join([ATOMS[1], ATOMS[2], ATOMS[0]]))
    assert job.run(overwrite=True).mean_reference_energy_cm1 == clean.mean_reference_energy_cm1
    np.testing.assert_array_equal(next(hpcnn.read_snapshots(job.output)).coordinates, before.coordinates[:, [1, 2, 0]])


def test_python_potential_with_its_own_conventions(job):
    """Its units, order of atoms, arguments, zero, neighbours and data files."""
    clean = job.set(walkers=4000, steps=1200, equilibration=200).run()
    folder = job.folder / "code"
    folder.mkdir()
    (folder / "zero.txt").write_text("-2080.0")
    (folder / "hpcnn_test_neighbour.py").write_text("import hpcnn\nwater = hpcnn.load_potential('ps-h2o').energies")
    (folder / "surface.py").write_text(
        "from pathlib import Path\nfrom hpcnn_test_neighbour import water\nzero = float(Path('zero.txt').read_text())\n"
        "def energy(x, options):\n    x /= 0.529177210903\n"
        "    return water(x[:, [2, 0, 1]]) * options['Scale'] + zero\n"
    )
    job.set("potential", name=None, python="code/surface.py:energy", atoms=["H", "H", "O"], energy_unit="eV")
    result = job.set("potential", length_unit="angstrom", arguments={"Scale": 27.211386245988}).run(overwrite=True)
    assert result.harmonic_zpe_cm1 == pytest.approx(clean.harmonic_zpe_cm1, abs=0.1)
    assert abs(result.zpe_cm1 - clean.zpe_cm1) < 3 * np.hypot(result.zpe_error_cm1, clean.zpe_error_cm1)


def test_job_from_a_dictionary_with_a_function(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    tables = job.tables | {"potential": {"python": reference.partridge_schwenke}}
    result = hpcnn.run_dmc(tables | {"dmc": {"walkers": np.int64(50), "steps": 20}})
    assert result == hpcnn.read_result("dmc.h5")
    assert (result.potential, result.equilibration) == ("partridge_schwenke", 4)
