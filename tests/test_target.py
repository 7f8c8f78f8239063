"""Guided jobs, and jobs that are given an error bar to reach."""

import signal

import h5py
import numpy as np
import pytest
from scipy.linalg import eigvalsh_tridiagonal

import hpcnn
from hpcnn.dmc import preparation
from tests.jobs import EXACT_ZPE, ROOT, WATER, finish

UNSIZED = {"walkers": None, "steps": None, "equilibration": None, "time_step": None}


def cluster(job, name):
    return job.geometry((ROOT / "inputs" / f"{name}.xyz").read_text()).set("potential", name="qtip4pf")


def assert_agrees(result, exact, error=0.0):
    assert result.converged and result.zpe_error_cm1 <= result.target_error_cm1
    assert abs(result.zpe_cm1 - exact) < 3 * np.hypot(result.zpe_error_cm1, error)


@pytest.fixture
def aimed(job):
    return job.set(**UNSIZED, target_error_cm1=0.1)


@pytest.mark.parametrize("deuterons", range(3))
def test_water_reaches_its_exact_energy(aimed, deuterons):
    result = aimed.geometry(WATER.replace("\nH", "\nD", deuterons)).run()
    assert_agrees(result, list(EXACT_ZPE.values())[deuterons])
    budget = result.statistical_error_cm1, result.time_step_error_cm1, result.population_error_cm1
    assert result.guide == "auto" and result.zpe_error_cm1 == pytest.approx(np.linalg.norm(budget))


def test_a_molecule_and_a_potential_are_enough(job):
    del job.tables["dmc"]
    done = job.set("output").command()
    result = hpcnn.read_result(job.output)
    assert "Budget of errors" in done.stdout and (result.guide, result.target_error_cm1) == ("auto", 1.0)
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"]) < 1  # its seed is random
    page = hpcnn.write_report(job.output).read_text()
    assert all(words in page for words in ("mean energy so far", "from blocks", "at each time step", "O\N{EN DASH}H"))


@pytest.mark.long
def test_error_bars_hold_the_exact_value_as_often_as_they_should(aimed):
    aimed.set("output", file="lender.h5").run()
    aimed.set("output", file="job.h5").set(guide_from="lender.h5", target_error_cm1=0.3)
    results = [aimed.set(seed=seed).run(overwrite=True) for seed in range(20)]
    scores = np.array([(one.zpe_cm1 - EXACT_ZPE["H2O"]) / one.zpe_error_cm1 for one in results])
    assert (abs(scores) < 2).sum() >= 17 and 0.5 < np.sqrt(np.mean(scores**2)) < 1.4


def test_the_guided_wave_function_is_the_variational_one(aimed):
    aimed.set(target_error_cm1=0.03).run()
    exact, function = hpcnn.levels(aimed.input, count=1).levels[0], hpcnn.WaveFunction(aimed.output)
    for name, value, largest in (("O-H", exact.bonds_angstrom[0], 5e-4), ("H-O-H", exact.angle_degrees, 0.1)):
        found = function.average(name).averages[0]
        assert abs(found.value - value) < 3 * found.error < 3 * largest


def test_without_a_guide_the_bias_is_extrapolated_too(aimed):
    result = aimed.set(guide="none", target_error_cm1=2).run()
    assert_agrees(result, EXACT_ZPE["H2O"])
    assert result.guide == "none" and result.energies_cm1[0] < result.zpe_cm1 - 10


def test_the_dimer_agrees_with_unguided_runs(aimed):
    assert_agrees(cluster(aimed, "h2o_dimer").set(target_error_cm1=2).run(), 9924.1, 0.6)


@pytest.mark.long
def test_ch5p_visits_all_its_minima(job):
    job.geometry((ROOT / "inputs" / "ch5p.xyz").read_text()).set("potential", name="nn-jbb-ch5p")
    assert job.set(guide="auto", walkers=3000, steps=60).run().guide == "auto"
    with h5py.File(job.output) as file:
        hydrogens = file["walkers/coordinates"][:, 1:]
    closest = np.linalg.norm(hydrogens[:, :, None] - hydrogens[:, None], axis=3)[:, *np.triu_indices(5, 1)].argmin(1)
    np.testing.assert_allclose(np.bincount(closest, minlength=10) / 3000, 0.1, atol=0.04)


def test_a_well_that_is_not_harmonic_gets_a_guide(aimed):
    aimed.set("molecule", geometry=None, coordinates_bohr=[[0.0]], masses_au=[1000])
    result = aimed.plug_in("return 0.05 * x[:, 0, 0] ** 4").set(target_error_cm1=0.2).run()
    assert_agrees(result, 0.66798626 * (0.05 / 1000**2) ** (1 / 3) * 219474.63)
    assert result.guide == "auto"


def double_well(potential, mass):
    x = np.linspace(-2.5, 2.5, 8001)
    hop = 0.5 / mass / (x[1] - x[0]) ** 2
    return eigvalsh_tridiagonal(potential(x) + 2 * hop, np.full(8000, -hop), "i", (0, 0))[0] - potential(x[4000:]).min()


@pytest.mark.parametrize("seed", [1, 3])
def test_a_deeper_well_than_the_first_is_found(aimed, seed):
    formula = "0.0205 * ((x / 0.9) ** 2 - 1) ** 2 * (1 + 0.02 * np.tanh(3 * x))"
    aimed.set("molecule", geometry=None, coordinates_bohr=[[0.9]], masses_au=[1837])
    result = aimed.plug_in(f"x = x[:, 0, 0]\nreturn {formula}").set(target_error_cm1=1, seed=seed).run()
    assert_agrees(result, double_well(eval(f"lambda x: {formula}"), 1837) * 219474.63)


def test_a_proton_that_changes_partners_is_bonded_to_both(aimed):
    aimed.geometry("3\n\nO 0 0 0\nH 1.0 0 0\nO 2.5 0 0").plug_in(
        """
        a, b, c = (np.linalg.norm(x[:, i] - x[:, k], axis=1) for i, k in ((0, 1), (2, 1), (0, 2)))
        return 0.008 * (((a - b) / 0.94) ** 2 - 1) ** 2 + 0.1 * (c - 4.72) ** 2 + 0.1 * (a + b - c)
        """,
        energy_unit="hartree",
    )
    guided = aimed.set(target_error_cm1=2).run()
    with h5py.File(aimed.output) as file:
        assert file["guide/bonded"][1].tolist() == [True, False, True]
        x = file["walkers/coordinates"][()]
    assert 0.2 < (np.linalg.norm(x[:, 1] - x[:, 0], axis=1) < np.linalg.norm(x[:, 1] - x[:, 2], axis=1)).mean() < 0.8
    unguided = aimed.set(guide="none", target_error_cm1=3).run(overwrite=True)
    assert_agrees(guided, unguided.zpe_cm1, unguided.zpe_error_cm1)


@pytest.mark.long
def test_a_drift_after_the_first_stage_is_set_aside(aimed):
    aimed.plug_in("return water(x) + 1e-4 * (3300 < calls < 3700)").set(target_error_cm1=0.05)
    result = aimed.run()
    assert_agrees(result, EXACT_ZPE["H2O"])
    assert result.equilibration > 900 and len(list(hpcnn.read_snapshots(aimed.output))) == result.snapshots


def test_a_potential_that_fails_during_the_fit_is_named(aimed):
    with pytest.raises(hpcnn.InputError, match=r"in the pilot run.*ZeroDivisionError"):
        aimed.plug_in("return water(x) + 0 / (calls != 1500)").run()


def test_a_guide_that_fails_its_check_is_dropped(aimed, monkeypatch):
    monkeypatch.setattr(preparation, "_WIDEST_SPREAD", 0.001)
    result = aimed.set(target_error_cm1=3).run()
    assert_agrees(result, EXACT_ZPE["H2O"])
    assert result.guide == "none" and "The job runs unguided" in str(result)


def test_ranks_and_stops_do_not_change_a_bit(aimed):
    aimed.set(target_error_cm1=0.03).run()
    expected = aimed.contents()
    aimed.output.unlink()
    aimed.set("output", checkpoint_seconds=0)
    for step in (0, 500):
        process = aimed.start()
        aimed.wait_for_step(step, process)
        process.send_signal(signal.SIGUSR1)
        assert finish(process).returncode == 75 and bool(hpcnn.read_result(aimed.output).steps_done) == bool(step)
    assert aimed.set("output", checkpoint_seconds=300).command(ranks=2).returncode == 0
    assert aimed.contents() == expected
    assert aimed.command("--overwrite", ranks=2).returncode == 0
    assert aimed.contents() == expected


def test_a_lower_target_extends_the_job(aimed):
    first = aimed.run()
    assert aimed.set(target_error_cm1=0.5).run().steps == first.steps
    second = aimed.set(target_error_cm1=0.04).run()
    assert_agrees(second, EXACT_ZPE["H2O"])
    assert second.preparation_seconds == first.preparation_seconds and second.steps > first.steps
    assert len(list(hpcnn.read_snapshots(aimed.output))) == second.snapshots


def test_a_sized_guided_job_states_its_bias(job):
    result = job.set(guide="auto", steps=3000).run()
    assert result.converged and result.weighting == "continuous" and 0 < result.time_step_bias_cm1 < 0.1
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"]) < 3 * result.zpe_error_cm1 < 0.5


def test_isotopologues_share_a_target(aimed):
    result = aimed.set("molecule", isotopologues=["O H H", "O D D"]).run()
    for one, name in zip(result.isotopologues, ("H2O", "D2O"), strict=True):
        assert_agrees(one, EXACT_ZPE[name])
    assert "removed" in str(aimed.run())


def test_a_constraint_holds_and_counts_its_rejections(job):
    result = cluster(job, "h2o_dimer").set(constraint={"radius_angstrom": 0.15}, steps=400).run()
    with h5py.File(job.output) as file:
        x, minimum = file["walkers/coordinates"][()], file["system/minimum"][()]
    changes = np.linalg.norm(x[:, 0] - x[:, 3], axis=1) - np.linalg.norm(minimum[0] - minimum[3])
    assert 0.13 < np.abs(changes).max() * 0.529177 < 0.1501
    assert 0.005 < result.strayed_share < result.rejected_share and "by the constraint" in str(result)


def test_walkers_that_leave_their_structure_are_reported(job, monkeypatch):
    monkeypatch.setattr("hpcnn.dmc.framework.STRAYING_ANGSTROM", 0.1)
    result = cluster(job, "h2o_dimer").set(guide="auto", steps=400).run()
    assert result.strayed_share > 0.2 and any("not that of one isomer" in note for note in result.notes)


def test_a_hole_stops_a_guided_job(job):
    job.plug_in("return water(x) - (len(x) == 333)").set(guide="auto", walkers=333)
    with pytest.raises(hpcnn.InputError, match=r"at step 1,.*hole"):
        job.run()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steps": 100}, "cannot be combined with dmc.steps"),
        ({"guide": "auto", "weighting": "discrete"}, "needs continuous weighting"),
        ({"guide": "none", "guide_from": "x.h5"}, "guide_from needs"),
        ({"guide_from": "absent.h5"}, "There is no file"),
        ({"constraint": {"radius_angstrom": 1}}, "this molecule has none"),
        ({"guide": "auto", "node": {"coordinate": "r(1,2) - r(1,3)"}}, "applies only with"),
    ],
    ids=str,
)
def test_bad_input_names_its_cause(aimed, keys, message):
    with pytest.raises(hpcnn.InputError, match=message):
        aimed.set(**keys).run()
    assert not aimed.output.exists()


def test_a_job_cannot_change_between_sized_and_aimed(job):
    job.run()
    with pytest.raises(hpcnn.InputError, match="target_error_cm1 is not set in the file"):
        job.set(**UNSIZED, target_error_cm1=1).run()
    job.run(overwrite=True)
    with pytest.raises(hpcnn.InputError, match="which the output file was started with"):
        job.set(target_error_cm1=None, steps=500).run()


def test_a_guide_is_lent_only_to_the_same_molecule(aimed):
    aimed.set("output", file="lender.h5").run()
    cluster(aimed, "h2o_dimer").set("output", file="job.h5").set(guide_from="lender.h5")
    with pytest.raises(hpcnn.InputError, match="is for O H H"):
        aimed.run()
