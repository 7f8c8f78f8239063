"""`hpcnn heat predict`, on every kind of input."""

import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pyscf import dft, gto
from rdkit import Chem
from rdkit.Chem import rdDistGeom

import hpcnn
from hpcnn.bootstrap.output import read_ensemble
from hpcnn.bootstrap.rows import rows_of
from hpcnn.heat import calculation, database
from hpcnn.heat.record import BASIS_SETS
from tests import mock_logs
from tests.jobs import ROOT

SMALL, LARGE = BASIS_SETS
WATER = [("O", (0, 0, 0.1170)), ("H", (0, 0.7636, -0.4680)), ("H", (0, -0.7636, -0.4680))]
WATER_CM1 = (1603.0, 3817.0, 3922.0)


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HPCNN_CACHE", str(tmp_path_factory.getbasetemp() / "molecules"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def water_hartree():
    return dft.RKS(gto.M(atom=WATER, basis=LARGE, verbose=0), xc="b3lypg").kernel()


def command(*arguments, ranks=0):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    line = [*launcher, sys.executable, "-m", "hpcnn.heat", "predict", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=200)


def one(*molecules, **options):
    (heat,) = hpcnn.predict_heats(molecules, **options)
    return heat


@pytest.mark.parametrize("model", ["default", "paper", "published"])
def test_a_molecule_outside_the_database(model):
    furan = one("c1ccoc1", model=model)  # -8.3 kcal/mol in the G2 set
    assert "c1ccoc1" not in database.records() and furan.in_domain
    assert furan.interval95[0] < -8.3 < furan.interval95[1] and 0.3 < furan.error_kcal_mol < 3.5
    assert furan.interval95[0] < furan.interval68[0] < furan.heat_kcal_mol < furan.interval68[1] < furan.interval95[1]


@pytest.mark.parametrize(("model", "source"), [("default", "heats.toml"), ("paper", "paper/sun.toml")])
def test_the_shipped_models_come_from_their_inputs_and_the_database(model, source):
    ensemble = read_ensemble(database.FOLDER / f"{model}.h5")
    settings = ensemble.input.table
    rows = rows_of(database.table(settings.features), settings)
    assert ensemble.complete and ensemble.text == (ROOT / "inputs" / source).read_text()
    assert rows.columns == ensemble.rows.columns and (ensemble.folds[np.isfinite(rows.reported[:, 0])] < 0).all()
    np.testing.assert_allclose(rows.features, ensemble.rows.features, atol=0.011)
    np.testing.assert_array_equal(rows.target, ensemble.rows.target)


def test_a_table_on_ranks_keeps_the_rest_when_one_fails(folder, monkeypatch):
    monkeypatch.setenv("HPCNN_CACHE", str(folder))
    rows = "Mine\r\nName;SMILES;Multiplicity\r\n=water;O;\r\nbad;C(;\r\n;;\r\noxygen;O=O;\r\nsinglet;O=O;1\r\n"
    (folder / "list.CSV").write_text(rows, newline="")
    done = command("list.CSV", "--json", "--output", "out.csv", ranks=2)
    water, bad, triplet, singlet = json.loads(done.stdout)
    assert done.returncode == 2 and done.stderr.count("bad: 'C(' is not a valid SMILES (list.CSV, line 4)") == 1
    assert bad["heat_kcal_mol"] is None and water["heat_kcal_mol"] == pytest.approx(
        -57.8, abs=2 * water["error_kcal_mol"]
    )
    assert (triplet["multiplicity"], singlet["multiplicity"]) == (3, 1) and "lies lower" in singlet["outside"][-1]
    assert next(csv.DictReader((folder / "out.csv").read_text("utf-8-sig").splitlines()))["name"] == "'=water"
    monkeypatch.setattr(calculation, "calculate", None)
    assert hpcnn.predict_heats("list.CSV")[0].heat_kcal_mol == pytest.approx(water["heat_kcal_mol"], abs=1e-6)


def test_structures_and_spellings_agree(folder):
    molecule = Chem.AddHs(Chem.MolFromSmiles("OC"))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=3)
    Chem.MolToXYZFile(molecule, "methanol.xyz")
    (folder / "both.sdf").write_text(
        "$$$$\n".join([*map(Chem.MolToMolBlock, (molecule, Chem.MolFromSmiles("CO"))), ""])
    )
    heats = [heat.heat_kcal_mol for heat in hpcnn.predict_heats(["CO", " [H]OC", "methanol.xyz", folder / "both.sdf"])]
    assert len(heats) == 5 and np.ptp(heats) < 0.05


def test_a_log_gives_its_own_energy_whether_linked_or_in_two_files(folder, water_hartree):
    jobs = mock_logs.gaussian(WATER, SMALL, -76.458, WATER_CM1), mock_logs.gaussian(WATER, LARGE, water_hartree)
    for name, text in {"freq.log": jobs[0], "energy.out": jobs[1], "linked.log": "".join(jobs)}.items():
        (folder / name).write_text(text)
    (folder / "higher.log").write_text(jobs[0] + mock_logs.gaussian(WATER, LARGE, water_hartree + 0.0005))
    (folder / "orca.out").write_text(mock_logs.orca(WATER, "B3LYP/G", LARGE, water_hartree))
    linked, paired, higher = one("linked.log"), one("energy.out", "freq.log"), one("higher.log")
    assert linked.logged_hartree == pytest.approx(water_hartree, abs=1e-8)
    assert paired.heat_kcal_mol == linked.heat_kcal_mol == pytest.approx(one("O").heat_kcal_mol, abs=0.1)
    assert one("freq.log", "orca.out").raw_kcal_mol == pytest.approx(linked.raw_kcal_mol, abs=1e-3)
    assert one("freq.log").raw_kcal_mol == pytest.approx(linked.raw_kcal_mol, abs=0.1)
    for key in ("raw_kcal_mol", "heat_kcal_mol"):
        assert getattr(higher, key) - getattr(linked, key) == pytest.approx(0.3138, abs=1e-3)
    assert one("O", geometry="b3lyp").raw_kcal_mol == pytest.approx(linked.raw_kcal_mol, abs=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            mock_logs.gaussian(WATER, "6-31G(d)", -76.4, WATER_CM1),
            f"at B3LYP/6-31G(d), but the paper's level is B3LYP/{LARGE}",
        ),
        (mock_logs.gaussian(WATER, SMALL, -76.4, WATER_CM1, functional="RM062X"), "at M062X/"),
        (mock_logs.orca(WATER, "B3LYP", LARGE, -76.4), "ORCA's B3LYP"),
        (mock_logs.gaussian(WATER, SMALL, -76.4, WATER_CM1) + mock_logs.gaussian(WATER, "def2TZVP", -76.4), "def2TZVP"),
        (" after empirical dispersion term\n" + mock_logs.gaussian(WATER, SMALL, -76.4, WATER_CM1), "with dispersion"),
        (mock_logs.gaussian(WATER, LARGE, -76.46), "no frequencies"),
        (mock_logs.gaussian(WATER, LARGE, -76.46, (-200.0, 3817.0, 3922.0)), "200i"),
        (mock_logs.gaussian(WATER, LARGE, -76.48, WATER_CM1), "from hpcnn's at the same structure"),
    ],
    ids=["basis", "functional", "orca", "second level", "dispersion", "single point", "saddle", "energy"],
)
def test_an_unfit_log_needs_recompute(folder, text, message):
    (folder / "job.log").write_text(text)
    assert message in one("job.log").failure and "--recompute" in one("job.log").failure
    assert one("job.log", recompute=True).heat_kcal_mol == pytest.approx(one("O").heat_kcal_mol, abs=0.05)


@pytest.mark.parametrize(
    ("given", "text", "message"),
    [
        ("c1cccc1", None, "not a valid SMILES: Can't kekulize"),
        ("CC O", None, "not a valid SMILES"),
        ("CBr", None, "it has Br"),
        ("[NH4+]", None, "an ion, of charge +1"),
        ("CC.O", None, "not one molecule"),
        ("[2H]O", None, "isotope"),
        ("[O]", None, "one atom"),
        ("C" * 100, None, "the limit is 2,000"),
        ("missing.xyz", None, "No such file"),
        ("water.pdb", None, "neither a SMILES nor a file"),
        ("ion.xyz", "2\ncharge=-1\nO 0 0 0\nH 0 0 1", "an ion"),
        ("quoted.xyz", '2\ntotal_charge="1"\nO 0 0 0\nH 0 0 1', "an ion"),
        ("bare.xyz", "2\n-1 1\nO 0 0 0\nH 0 0 1", "an ion"),
        ("spin.xyz", "2\nmultiplicity=1\nO 0 0 0\nH 0 0 1", "multiplicity of 1 is impossible with its 9 electrons"),
        ("bohr.xyz", "2\n\nO 0 0 0\nH 0 0 1.83", "must be in angstrom"),
        ("junk.sdf", "one\ntwo\nthree\nfour\n$$$$\n", "cannot read it"),
        ("junk.log", "text", "not a log of Gaussian or ORCA"),
        ("cut.log", mock_logs.gaussian(WATER, LARGE, -76.4).partition(" Normal")[0], "did not finish"),
        ("ion.log", mock_logs.gaussian(WATER, LARGE, -76.0, charge=1, multiplicity=2), "an ion"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_molecule_is_named_with_the_cause(folder, given, text, message):
    if text:
        (folder / given).write_text(text)
    heat = one(given)
    assert message in heat.failure and heat.name.startswith(given) and heat.heat_kcal_mol is None


def test_a_molecule_beyond_the_domain_says_why():
    heat = one("N#SF")
    assert not heat.in_domain and any("link_n1-s2 is 1" in reason for reason in heat.outside)
    assert heat.error_kcal_mol > 2 * one("CO").error_kcal_mol


def test_reported_values_are_judged_by_a_fit_that_never_saw_the_molecule():
    ensemble = read_ensemble(database.FOLDER / "default.h5")
    unseen = ensemble.out_of_sample(ensemble.fitted()).value[ensemble.rows.names.index("Methanol")]
    judged = one("CO", reported=[unseen + 0.1, -40])
    assert [each.verdict for each in judged.reported] == ["supported", "doubtful"]
    assert judged.heat_kcal_mol == pytest.approx(unseen, abs=0.05) and judged.heat_kcal_mol != one("CO").heat_kcal_mol


def test_without_the_chemistry_packages_the_message_gives_the_command():
    script = (
        "import sys; sys.modules['pyscf'] = None; from hpcnn.cli import main; sys.exit(main(['heat', 'predict', 'C']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ)
    assert done.returncode == 2 and 'pip install ".[chem]"' in done.stderr and "Traceback" not in done.stderr
