"""The bootstrap job, on made-up tables whose exact answer is known."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcnn
from hpcnn.bootstrap import network, selection
from hpcnn.bootstrap.ensemble import TEST
from hpcnn.bootstrap.output import read_ensemble
from tests.jobs import Bootstrap, csv_text, finish, made_up_rows

BOTH_PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])


@pytest.fixture
def job(tmp_path):
    return Bootstrap(tmp_path)


def predict(job, columns):
    (path := job.folder / "new.csv").write_text(csv_text(columns))
    return hpcnn.predict_table(job.output, path)


@BOTH_PRESETS
def test_the_function_is_learnt_and_the_intervals_hold(tmp_path, preset):
    job = Bootstrap(tmp_path, rows=400).set(preset=preset, hidden=5)
    result, new = job.run(), made_up_rows(2000, seed=1)
    found = predict(job, new)
    values = np.array([one.value for one in found])
    assert np.abs(values - new["exact"]).mean() < 0.04
    assert result.cross_validation.rms == pytest.approx(0.1, rel=0.15)
    assert np.median([one.error for one in found]) == pytest.approx(0.1, rel=0.15)
    assert np.median([one.spread for one in found]) < 0.05, "the spread leaves the noise out"
    for share, key in ((0.68, "interval68"), (0.95, "interval95")):
        low, high = np.array([getattr(one, key) for one in found]).T
        assert np.mean((low < new["high"]) & (new["high"] < high)) == pytest.approx(
            share, abs=3 * np.sqrt(share * (1 - share) * (1 / 400 + 1 / 2000))
        )


def test_the_spread_is_the_standard_error_of_a_straight_line(tmp_path):
    job, rows = Bootstrap(tmp_path).set(replicas=200), made_up_rows(300)
    rows["high"] = rows["high"] + np.tanh(2 * rows["b"])
    job.table.write_text(csv_text(rows))
    job.set("table", features=["a"]).run()
    assert predict(job, {"a": [0.0], "low": [0.0]})[0].spread == pytest.approx(0.1 / np.sqrt(300), rel=0.25)


def test_one_wrong_measurement_does_little_harm(job):
    rows = made_up_rows(120)
    rows["high"][0] += 10
    job.table.write_text(csv_text(rows))
    job.run()
    assert abs(predict(job, rows)[0].value - rows["exact"][0]) < 0.15


@BOTH_PRESETS
def test_nothing_about_a_row_reaches_its_own_prediction(job, preset):
    def unseen():
        job.set(preset=preset).run(overwrite=True)
        ensemble = read_ensemble(job.output)
        return ensemble.folds, ensemble.out_of_sample(ensemble.fitted())

    (folds, before), rows = unseen(), made_up_rows(120)
    rows["high"][folds == 0] += 5
    job.table.write_text(csv_text(rows))
    after = unseen()[1]
    np.testing.assert_array_equal(after.value[folds == 0], before.value[folds == 0])
    np.testing.assert_array_equal(after.widths[folds == 0], before.widths[folds == 0])
    assert (after.value != before.value)[folds != 0].all()


@pytest.mark.parametrize("split", ["random", "kennard-stone"])
def test_repeated_rows_are_never_on_both_sides(job, split):
    rows = {name: np.tile(values, 3) for name, values in made_up_rows(50).items()}
    rows["high"][100:] += 0.01
    job.table.write_text(csv_text(rows))
    job.set(split=split).run()
    folds = read_ensemble(job.output).folds
    assert folds.tolist() == 2 * folds[:50].tolist() and (folds == TEST).sum() == 18


def test_ties_at_a_maximum_do_not_crowd_out_the_boundary(job):
    rows = made_up_rows(120) | {"flag": [0, *[1] * 119]}
    rows["a"][-1] = 3
    job.table.write_text(csv_text(rows))
    job.set(split="kennard-stone").set("table", features=["a", "b", "flag"]).run()
    assert (read_ensemble(job.output).folds[[0, -1]] != TEST).all()


def test_the_jacobian_matches_finite_differences():
    random = np.random.default_rng(0)
    weights, inputs = random.normal(size=(2, 16)), random.normal(size=(2, 4, 7))
    steps = 1e-6 * np.eye(16)
    slopes = [
        network._forward(weights + s, inputs, np)[0] - network._forward(weights - s, inputs, np)[0] for s in steps
    ]
    np.testing.assert_allclose(network._jacobian(weights, inputs, np), np.stack(slopes, axis=1) / 2e-6, atol=1e-7)


@given(st.integers(0, 10**6), st.integers(2, 19))
def test_kennard_stone_leaves_no_point_farther_than_the_chosen_are_apart(seed, count):
    points = np.random.default_rng(seed).normal(size=(20, 3))
    chosen, distances = selection.kennard_stone(points, [4], count), np.linalg.norm(points[:, None] - points, axis=2)
    assert chosen.sum() == count and chosen[4]
    assert distances[~chosen][:, chosen].min(axis=1).max() <= np.sort(distances[chosen][:, chosen])[:, 1].min()


def test_the_density_has_its_cutoff():
    assert selection.density(np.zeros((1, 2)), np.array([[0, 0.1], [3, 4], [0, 2]])) == pytest.approx([1 + 0.2 + 0.5])


def test_the_split_has_the_paper_s_ratio_and_trains_on_the_boundary(tmp_path):
    job = Bootstrap(tmp_path, rows=539).set(preset="paper", split="kennard-stone", replicas=2, folds=3, hidden=2)
    result, ensemble = job.run(), read_ensemble(job.output)
    assert (result.training_rows, result.test.rows) == (449, 90)
    edge = [*ensemble.rows.features.argmax(axis=0), ensemble.rows.target.argmax(), ensemble.rows.target.argmin()]
    assert (ensemble.folds[edge] != TEST).all()


@BOTH_PRESETS
def test_ranks_and_extending_change_no_bit(job, preset):
    job.set(preset=preset).run()
    expected = job.contents()
    assert job.set(replicas=5).command("--overwrite", ranks=2).returncode == 0
    done = job.set(replicas=10, seed=None, dedicated_coordinator=True).command("--json", ranks=3)
    assert json.loads(done.stdout)["replicas_done"] == 10 and "Rank 0 only coordinates" in done.stderr
    assert job.contents() == expected


def test_a_signal_leaves_a_checkpoint_that_resumes(job):
    job.set(preset="paper", replicas=120).run()
    expected = job.contents()
    job.output.unlink()
    process = job.set("output", checkpoint_seconds=0).start(ranks=2)
    while not job.output.exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGUSR1)
    assert finish(process).returncode == 75 and not hpcnn.read_result(job.output).complete
    with pytest.raises(hpcnn.InputError, match="unfinished"):
        hpcnn.predict_table(job.output, job.table)
    assert "unfinished" in hpcnn.write_report(job.output).read_text()
    job.set("output", checkpoint_seconds=300).run()
    assert job.contents() == expected


def test_other_data_or_settings_are_refused_and_nothing_is_lost(job):
    job.run()
    saved = job.output.read_bytes()
    with pytest.raises(hpcnn.InputError, match=r"bootstrap\.seed is 1 in the file and 2 in the input"):
        job.set(seed=2).run()
    job.table.write_text(csv_text(made_up_rows(120, noise=0.2)))
    with pytest.raises(hpcnn.InputError, match="the table has changed, in its target"):
        job.set(seed=1).run()
    assert job.output.read_bytes() == saved


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("table", {"target": "hihg"}, "no column 'hihg'. Did you mean 'high'"),
        ("table", {"features": ["*"]}, "is also a feature"),
        ("table", {"features": ["name"]}, "line 2 (row 0): name is 'row 0', which is not a number"),
        ("table", {"file": "missing.csv"}, "Cannot read the table"),
        ("table", {"builtin": "heats"}, "either file"),
        ("bootstrap", {"replica": 3}, "Did you mean 'replicas'"),
        ("bootstrap", {"split": "random", "test_share": 0.9}, "12 distinct rows to train on"),
        ("bootstrap", {"device": "gpu"}, "sees no GPU"),
        ("output", {"file": "job.csv"}, "one of the job's inputs"),
    ],
)
def test_bad_input_ends_all_ranks_with_one_message(job, table, keys, message):
    before = job.set(table, **keys).files()
    done = job.command(ranks=2)
    assert done.returncode == 2 and done.stderr.count(message) == 1 and "Traceback" not in done.stderr, done.stderr
    assert job.files() == before


def test_a_row_of_totals_is_refused(job):
    job.table.write_text(job.table.read_text() + "Total,1,2,3,4,5\n")
    with pytest.raises(hpcnn.InputError, match=r"line 122 \(Total\): this looks like a summary"):
        job.run()


def test_new_rows_are_predicted_judged_and_flagged(job):
    rows = made_up_rows(120) | {"reported": ["0.5", *[""] * 119]}
    job.table.write_text(csv_text(rows))
    assert job.set("table", reported=["reported*"]).run().training_rows == 119
    new = {
        "name": ["=near", "far"],
        "a": [0, 9],
        "b": [0, 0],
        "low": [1, 1],
        "reported1": [1, ""],
        "reported2": [2, ""],
    }
    near, far = predict(job, new)
    assert [one.verdict for one in near.reported] == ["supported", "doubtful"] and near.in_domain
    assert not far.in_domain and "a is 9, and the training rows have" in far.outside[0] and far.error > near.error
    command = [sys.executable, "-m", "hpcnn", "predict", job.output, "new.csv", "--output", "out.csv"]
    assert "2.0 is doubtful" in subprocess.check_output(command, cwd=job.folder, text=True)
    assert "\n'=near," in (job.folder / "out.csv").read_text()


def test_the_report_has_the_paper_s_figures_and_keeps_names_as_text(job):
    rows = made_up_rows(120) | {"reported": [1, *[""] * 119], "kind": ["<i>", "$x^$"] * 60}
    rows["name"][0] = "<script>$\\bad$"
    job.table.write_text(csv_text(rows))
    job.set(preset="paper", split="kennard-stone", compare_hidden_up_to=2)
    job.set("table", reported=["reported"], groups=["kind"]).run()
    page = hpcnn.write_report(job.output).read_text()
    assert all(f"Fig. {number}" in page for number in range(3, 9)) and "Calibration" in page
    assert "<script>" not in page and "&lt;script&gt;" in page and "kind: &lt;i&gt;" in page
