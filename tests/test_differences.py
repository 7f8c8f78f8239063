import json
import math
import shutil

import pytest

import hpcnn
from hpcnn.cli import main
from hpcnn.storage.files import amend
from tests.jobs import EXACT_ZPE, ROOT, WATER, Job
from tests.reference import CM1

DIMER = (ROOT / "inputs" / "h2o_dimer.xyz").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    job = Job(folder).set("molecule", isotopologues=["O H H", "O D D"])
    job.set(walkers=4000, steps=4000, equilibration=300, time_step=5.0).run()
    for name, seed, potential, geometry in [
        ("mbpol", 2, "nn-mbpol-dimer", DIMER),
        ("dimer", 3, "qtip4pf", DIMER),
        ("monomer", 4, "qtip4pf", WATER),
        ("twin", 4, "qtip4pf", WATER.replace("\nH", "\nD")),
    ]:
        job = Job(folder).geometry(geometry).set("potential", name=potential).set("output", file=f"{name}.h5")
        job.set(seed=seed, walkers=1000, steps=3000 if name == "dimer" else 300, equilibration=200).run()
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(words, status=0):
        assert main(["difference", *words.split(), "--json"]) == status
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return run


def test_an_isotope_shift_agrees_with_the_exact_one(command):
    found = command("job-OD2.h5 job-OH2.h5")
    assert found == command("-1 job-OH2.h5 + job-OD2.h5") | {"terms": found["terms"]}
    assert found["kind"] == "isotope shift" and found["independent"] and found["converged"]
    assert found["error_cm1"] == pytest.approx(math.hypot(*(one["zpe_error_cm1"] for one in found["terms"])))
    exact = EXACT_ZPE["D2O"] - EXACT_ZPE["H2O"]
    assert abs(found["value_cm1"] - found["time_step_bias_cm1"] - exact) < 3 * found["error_cm1"] < 25


def test_a_dissociation_energy_counts_the_well_and_the_monomer_twice(command):
    found, (monomer, dimer) = command("2 monomer.h5 - dimer.h5"), map(hpcnn.read_result, ("monomer.h5", "dimer.h5"))
    well = -hpcnn.load_potential("qtip4pf", ROOT / "inputs" / "h2o_dimer.xyz").zero_hartree * CM1
    assert found["kind"] == "D0" and found == command("monomer.h5 + monomer.h5 - dimer.h5")
    assert found["value_cm1"] == pytest.approx(well + 2 * monomer.zpe_cm1 - dimer.zpe_cm1, abs=0.05)
    assert found["error_cm1"] == pytest.approx(math.hypot(2 * monomer.zpe_error_cm1, dimer.zpe_error_cm1))
    assert "kJ/mol" in str(hpcnn.difference((2, "monomer.h5"), (-1, "dimer.h5")))


def test_mbpol_takes_partridge_and_schwenkes_monomer_on_its_own_scale(command):
    found = command("2 job-OH2.h5 - mbpol.h5")
    assert found["minima_part_cm1"] == pytest.approx(0.0079094293 * CM1 + 2 * (0.4474 - 0.4194), abs=0.001)
    assert not found["converged"] and "mbpol.h5 is not converged" in found["notes"][0]


def test_one_seed_is_not_independent(command):
    found = command("twin.h5 monomer.h5")
    assert not found["independent"] and "same random numbers" in " ".join(found["notes"])
    assert found["error_cm1"] == pytest.approx(sum(one["zpe_error_cm1"] for one in found["terms"]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("monomer.h5 dimer.h5", "atoms do not balance: -1 O, -2 H"),
        ("2 twin.h5 - dimer.h5", "isotopes do not balance"),
        ("2 job-OH2.h5 - dimer.h5", "Nothing relates the zeros"),
        ("mbpol.h5 dimer.h5", "Nothing relates the zeros"),
        ("dimer.h5 ./dimer.h5", "against itself"),
        ("dimer.h5", "at least two"),
        ("job.h5 dimer.h5", "job-OH2.h5, job-OD2.h5"),
        ("2 monomer.h5 dimer.h5", "not a sum"),
        ("2 2 monomer.h5 - dimer.h5", "not a sum"),
        ("2 monomer.h5 - dimer.h5 -", "not a sum"),
        ("mbpol.h5 dimer.h5 --zpe-only --common-zero", "not both"),
    ],
)
def test_what_cannot_be_compared_is_refused(command, words, message):
    assert message in command(words, status=2)


def test_unrelated_zeros_can_be_left_out_or_vouched_for(command):
    assert command("mbpol.h5 dimer.h5 --zpe-only")["minima_part_cm1"] == 0
    assert command("mbpol.h5 dimer.h5 --common-zero")["minima_part_cm1"] > 100


def test_an_unfinished_run_is_refused(command, tmp_path):
    amend(shutil.copy("dimer.h5", tmp_path / "copy.h5"), "results", {"complete": False})
    assert "unfinished" in command(f"2 monomer.h5 - {tmp_path / 'copy.h5'}", status=2)


def test_two_surfaces_with_one_name_are_told_apart(tmp_path):
    first, second = Job(tmp_path / "a").plug_in("return water(x)"), Job(tmp_path / "b").plug_in("return water(x) - 76")
    first.run(), second.set(seed=2).run()
    with pytest.raises(hpcnn.InputError, match="one name, but differ"):
        hpcnn.difference((1, first.output), (-1, second.output))
    second.plug_in("return water(x)").geometry(WATER.replace("\nH", "\nD")).run(overwrite=True)
    assert hpcnn.difference((1, first.output), (-1, second.output)).minima_part_cm1 == pytest.approx(0, abs=1e-6)
