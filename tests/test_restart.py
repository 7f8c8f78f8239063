"""Ranks, signals, kills and full disks change nothing in the result."""

import contextlib
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

import hpcnn
from hpcnn.dmc import archive
from tests.jobs import ROOT, WATER, Job, finish

SNAPSHOTS = {"every": 40, "descendant_steps": 30}
BOTH_WEIGHTINGS = pytest.mark.parametrize("weighting", ["discrete", "continuous"])


def descendants(process):
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return [one for child in map(int, children) for one in (child, *descendants(child))]


def ranks_of(launcher):
    return [one for one in descendants(launcher.pid) if not descendants(one)]


@pytest.mark.parametrize(
    "keys",
    [
        {"walkers": 3001},
        {"walkers": 3001, "weighting": "continuous"},
        {"walkers": 3001, "runs": 2, "dedicated_coordinator": True, "weighting": "continuous"},
        {"walkers": 100, "runs": 3, "mass_ramp": {"start": 5, "stop": 45, "initial_factor": 3}},
        {"walkers": 3, "time_step": 1.0},
        {"walkers": 3, "time_step": 1.0, "weighting": "continuous"},
    ],
    ids=str,
)
def test_any_number_of_ranks_gives_the_same_bits(job, keys):
    job.set("potential", name="nn-ps-h2o").set(snapshots=SNAPSHOTS, **keys).run()
    expected = job.contents()
    for ranks in (2, 3, 4):
        done = job.command("--overwrite", ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert hpcnn.read_result(job.output).ranks == ranks
        assert job.contents() == expected


def test_python_potential_gives_the_same_bits_on_ranks(job):
    job.plug_in("return water(x) - 76.0").set(walkers=9000).run()
    expected = job.contents()
    assert job.command("--overwrite", ranks=3).returncode == 0
    assert job.contents() == expected


@BOTH_WEIGHTINGS
@pytest.mark.parametrize("pause", [51, 80, 100, 110])
def test_extending_equals_running_straight_through(job, weighting, pause):
    """The pauses fall inside, at the start of and at the end of a descendant window."""
    first, *atoms = WATER.splitlines()[2:]
    job.geometry("\n".join([atoms[0], first, atoms[1].replace("H", "D")]))
    job.set(weighting=weighting, runs=2, snapshots=SNAPSHOTS).run()
    expected = job.contents()
    job.set(steps=pause).run(overwrite=True)
    job.set(steps=200).run()
    assert job.contents() == expected
    assert sorted(job.files()) == ["job.h5", "job.toml", "molecule.xyz"]


@BOTH_WEIGHTINGS
def test_signals_and_kills_on_changing_ranks(job, weighting):
    job.set(walkers=4000, steps=24000, weighting=weighting, snapshots={"every": 1000, "descendant_steps": 900}).run()
    expected = job.contents()
    job.output.unlink()
    job.set("output", checkpoint_seconds=0)
    done = 0
    for ranks, how in ((3, signal.SIGKILL), (2, signal.SIGUSR1), (1, signal.SIGKILL), (4, signal.SIGTERM)):
        launcher = job.start(ranks=ranks)
        job.wait_for_step(done + 700, launcher)
        with contextlib.suppress(ProcessLookupError):
            # One rank's signal must stop them all.
            os.kill(ranks_of(launcher)[-1], how)
        stopped = finish(launcher)
        if how != signal.SIGKILL:
            assert stopped.returncode == 75 and stopped.stderr.count(f"Stopped by {how.name}") == 1
        result = hpcnn.read_result(job.output)
        assert not result.complete and result.zpe_cm1 is None and result.steps_done > done
        done = result.steps_done
    assert job.command(ranks=2).returncode == 0
    assert job.contents() == expected


@pytest.mark.parametrize(("ranks", "how"), [(0, signal.SIGTERM), (0, signal.SIGINT), (2, signal.SIGUSR1)])
def test_signal_to_the_command_checkpoints_at_once(job, ranks, how):
    process = job.set(steps=10**7).start(ranks=ranks)
    job.wait_for_step(0, process)
    process.send_signal(how)
    assert finish(process).returncode == 75
    assert hpcnn.read_result(job.output).steps_done > 0


def interrupt(job, calls):
    """A potential that signals its own process, so that the run stops part of the way."""
    job.plug_in(f"if calls == int(os.environ.get('STOP', 0)): os.kill(os.getpid(), {signal.SIGUSR1})\nreturn water(x)")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(hpcnn.Interrupted):
        patch.setenv("STOP", str(calls))
        job.run()


def test_history_goes_to_side_files_and_the_folder_can_move(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "TRACE_BLOCK_STEPS", 20)
    job = Job(tmp_path / "before").set(steps=1000, snapshots=SNAPSHOTS).set("output", checkpoint_seconds=0)
    interrupt(job, 300)
    with h5py.File(job.output) as file:
        assert "snapshots" not in file and file["trace/population"].shape[1] < 20
    job.folder.rename(tmp_path / "after")
    job.folder, job.input, job.output = (tmp_path / "after" / name for name in ("", "job.toml", "job.h5"))
    job.run()
    resumed = job.contents()
    job.run(overwrite=True)
    assert job.contents() == resumed and not (job.folder / "job.h5.parts").exists()


@pytest.mark.parametrize("harm", ["damaged", "missing"])
def test_harmed_side_file_is_noticed(job, harm):
    interrupt(job.set(steps=1000, snapshots=SNAPSHOTS), 300)
    part = next((job.folder / "job.h5.parts").iterdir())
    part.write_bytes(part.read_bytes()[:-1]) if harm == "damaged" else part.unlink()
    before = job.files()
    with pytest.raises(hpcnn.InputError, match=f"{part.name} is {harm}"):
        job.run()
    assert job.files() == before


def test_flipped_bit_in_the_walkers_is_noticed(job):
    job.run()
    with h5py.File(job.output) as file:
        offset = file["walkers/coordinates"].id.get_chunk_info(0).byte_offset
    content = bytearray(job.output.read_bytes())
    content[offset + 100] ^= 1
    job.output.write_bytes(content)
    with pytest.raises(hpcnn.InputError, match="damaged"):
        job.set(steps=300).run()


@pytest.mark.parametrize("ranks", [0, 2])
def test_full_disk_leaves_the_last_checkpoint_whole(job, ranks):
    job.plug_in(
        """
        if os.environ.get("FULL") and len(x) > 1000:
            import resource
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        return water(x)
        """
    )
    job.set(walkers=20000, steps=60).run()
    before = job.set(steps=70).files()
    done = job.command(ranks=ranks, env={"FULL": "1"})
    assert done.returncode == 1 and done.stderr.count("Could not write") == 1 and "Traceback" not in done.stderr
    assert job.files() == before
    assert job.run().complete


def test_no_room_to_merge_the_snapshots_keeps_the_steps(job, monkeypatch):
    def full(*_):
        raise RuntimeError("Unable to copy object (file write failed: errno = 28)")

    job.set(snapshots=SNAPSHOTS).run()
    expected = job.contents()
    with monkeypatch.context() as patch, pytest.raises(hpcnn.JobError, match="No space left"):
        patch.setattr("hpcnn.storage.files.File.merge", full)
        job.run(overwrite=True)
    assert hpcnn.read_result(job.output).steps_done == 200
    job.run()
    assert job.contents() == expected


def test_longer_equilibration_gives_the_snapshots_of_a_fresh_run(job):
    job.set(snapshots=SNAPSHOTS).run()
    resumed = (
        job.set(steps=400, equilibration=130).run().snapshots,
        [one.step for one in hpcnn.read_snapshots(job.output)],
    )
    assert resumed == (job.run(overwrite=True).snapshots, [160, 200, 240, 280, 320, 360])


def test_keys_left_out_take_their_stored_values(job):
    first = job.set(seed=None, weighting="continuous").run()
    assert first.seed != Job(job.folder / "other").set(seed=None).run().seed
    job.tables["dmc"] = {"steps": 300}
    second = job.set().run()
    assert (second.seed, second.weighting, second.walkers, second.equilibration) == (first.seed, "continuous", 500, 50)
    assert second.steps_done == 300


def test_finished_job_is_left_alone(job):
    first, before = job.run(), job.files()
    assert job.run() == first == hpcnn.read_result(job.output)
    assert job.files() == before


def test_a_run_is_the_same_whatever_the_number_of_runs(job):
    traces = []
    for runs in (1, 3):
        job.set(runs=runs).run(overwrite=True)
        with h5py.File(job.output) as file:
            traces.append(file["trace/reference_energy"][:])
    np.testing.assert_array_equal(traces[0][0], traces[1][0])
    assert len(np.unique(traces[1][:, -1])) == 3


def test_job_touches_only_its_own_files(job):
    job.set("output", file="water_10.h5").set(snapshots=SNAPSHOTS, steps=1000)
    interrupt(job, 300)
    before = job.files()
    job.set("output", file="water_1.h5").run(overwrite=True)
    assert all(job.files()[name] == content for name, content in before.items() if name != "job.toml")


def test_second_job_on_the_same_output_is_refused(job):
    process = job.set(steps=10**7).start()
    try:
        job.wait_for_step(0, process)
        with pytest.raises(hpcnn.InputError, match="Another job"):
            job.run(overwrite=True)
    finally:
        process.kill()
        finish(process)


def test_runs_without_locks_and_beside_a_reader(job, monkeypatch):
    def unsupported(*_):
        raise OSError(38, "Function not implemented")

    job.run()
    monkeypatch.setattr("fcntl.flock", unsupported)
    with h5py.File(job.output, locking=False) as reader:
        assert job.set(steps=300).run().steps_done == 300
        assert reader["results"].attrs["steps_done"] == 200


def test_a_file_of_version_1_opens_and_resumes_with_its_snapshot_open(job):
    job.output.write_bytes((ROOT / "tests" / "data" / "dmc_version1.h5").read_bytes())
    assert hpcnn.read_result(job.output).zpe_cm1 == pytest.approx(4360.408878851347, abs=1e-9)
    assert "Traces" in hpcnn.write_report(job.output).read_text()
    assert job.set(walkers=None, steps=145).run().snapshots == 3
    assert [snapshot.step for snapshot in hpcnn.read_snapshots(job.output)] == [60, 90, 120]
