"""A list of isotopologues as one job."""

import json
import signal

import pytest

import hpcnn
from tests.jobs import EXACT_ZPE, ROOT, finish

WATERS = ["O H H", "o, h, d", "O D D"]


def energies(result):
    return {name: one.zpe_cm1 for name, one in zip(result.names, result.isotopologues, strict=True)}


def test_one_table_has_the_exact_energies(job):
    result = job.set("molecule", isotopologues=WATERS).set(walkers=4000, steps=3000, equilibration=300).run()
    assert result.converged and result.names == ("OH2", "OHD", "OD2") and result == hpcnn.read_result(job.output)
    for one, exact in zip(result.isotopologues, EXACT_ZPE.values(), strict=True):
        assert abs(one.zpe_cm1 - one.time_step_bias_cm1 - exact) < 3 * one.zpe_error_cm1 < 12
    assert len({one.seed for one in result.isotopologues}) == 3
    assert hpcnn.read_result(job.folder / "job-OHD.h5") == result.isotopologues[1]
    assert " -12" in str(result).splitlines()[5] and "OD2" in hpcnn.write_report(job.output).read_text()


def test_ranks_order_and_signals_change_nothing(job):
    expected = energies(job.set("molecule", isotopologues=WATERS).set(steps=20000).run())
    job.set("molecule", isotopologues=WATERS[::-1])
    process = job.start("--overwrite", ranks=2)
    for line in process.stdout:
        if "Writing to" in line:
            process.send_signal(signal.SIGUSR1)
            break
    assert finish(process).returncode == 75 and not hpcnn.read_result(job.output).complete
    done = job.command("--json", ranks=4)
    assert json.loads(done.stdout)["complete"] and energies(hpcnn.read_result(job.output)) == expected


def test_list_can_grow_and_keeps_its_seed(job):
    first = job.set("molecule", isotopologues=WATERS[:1]).set(seed=None).run()
    before = job.files()["job-OH2.h5"]
    second = job.set("molecule", isotopologues=["18O H H", *WATERS]).run()
    assert second.seed == first.seed and second.names[0] == "18OH2" and job.files()["job-OH2.h5"] == before


def test_one_failure_does_not_lose_the_others(job):
    """Only the lighter molecule reaches the hole."""
    job.plug_in("return np.where(np.linalg.norm(x[:, 0] - x[:, 1], axis=1) > 2.75, -1, water(x))")
    job.set("molecule", isotopologues=["O H H", "O 6H 6H"]).set(walkers=300, steps=400)
    with pytest.raises(hpcnn.InputError, match=r"O H H: Stopped.*fell"):
        job.run()
    result = hpcnn.read_result(job.output)
    assert not result.complete and result.isotopologues[1].complete and "FAILED" in str(result)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("molecule", {"isotopologues": ["HOD"]}, "an isotope for each atom"),
        ("molecule", {"isotopologues": ["H O D"]}, "in the order of the geometry"),
        ("molecule", {"isotopologues": ["O H D", "O H 2H"]}, "OHD twice"),
        ("molecule", {"masses_amu": [16, 1, 1]}, "not both"),
        ("molecule", {"isotopologues": None}, "not the output of an hpcnn DMC job"),
        ("dmc", {"seed": 2}, "dmc.seed is 1 in the file and 2"),
        ("dmc", {"walkers": 7}, "dmc.walkers"),
        ("potential", {"name": "nn-ps-h2o"}, "energies differ"),
    ],
)
def test_bad_input_touches_nothing(job, table, keys, message):
    job.set("molecule", isotopologues=WATERS).run()
    before = job.set(table, **keys).files()
    with pytest.raises(hpcnn.InputError, match=message):
        job.run()
    assert job.files() == before


def test_overwrite_keeps_old_members_until_they_are_replaced_and_records_failures(job):
    job.set("molecule", isotopologues=["O H H", "O 6H 6H"]).set(walkers=300, steps=400).run()
    before = job.files()
    job.plug_in("return np.where(np.linalg.norm(x[:, 0] - x[:, 1], axis=1) > 2.75, -1, water(x))")
    for overwrite in (True, False):
        with pytest.raises(hpcnn.InputError, match="O H H: Stopped"):
            job.run(overwrite=overwrite)
        result = hpcnn.read_result(job.output)
        assert job.files()["job-OH2.h5"] == before["job-OH2.h5"] and result.isotopologues[0] is None
        assert "fell" in result.failures[0] and result.failures[1] is None and "FAILED" in str(result)
        assert not result.complete and result.isotopologues[1].potential == "surface.py:energy"
    result = job.set("molecule", isotopologues=["O H H"]).plug_in("return 1.1 * water(x)").run()
    assert result.complete and result.failures == (None,) and result.isotopologues[0].zpe_cm1 > 4750


def test_added_isotopologue_takes_the_stored_settings(job):
    job.set("molecule", isotopologues=WATERS[:1]).run()
    job.tables["dmc"] = {}
    result = job.set("molecule", isotopologues=WATERS[1::-1]).run()
    assert {(one.walkers, one.steps, one.equilibration, one.time_step) for one in result.isotopologues} == {
        (500, 200, 50, 10.0)
    }


def test_member_cannot_replace_an_input(job):
    (job.folder / "job-OH2.h5").write_bytes((ROOT / "hpcnn" / "data" / "nn-ps-h2o.h5").read_bytes())
    job.set("potential", name=None, model="job-OH2.h5").set("molecule", isotopologues=WATERS)
    with pytest.raises(hpcnn.InputError, match="one of the job's inputs"):
        job.run(overwrite=True)


def test_signal_to_one_rank_stops_every_group(job):
    body = """
        import signal
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1 and calls == 50:
            os.kill(os.getpid(), signal.SIGUSR1)
        return water(x)"""
    job.plug_in(body).set("molecule", isotopologues=WATERS[:2]).set(steps=100_000)
    done = job.command(ranks=2)
    assert done.returncode == 75 and "2 at a time" in done.stdout
    result = hpcnn.read_result(job.output)
    assert all(0 < one.steps_done < 100_000 for one in result.isotopologues) and not any(result.failures)
