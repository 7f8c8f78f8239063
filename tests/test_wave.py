"""The wave function of water, through Python and the command."""

import csv
import json
import shutil

import h5py
import numpy as np
import pytest
from ase.io import read

import hpcnn
from hpcnn.cli import main
from hpcnn.units import ANGSTROM_PER_BOHR
from tests.jobs import WATER, Job

SNAPSHOTS = {"every": 100, "descendant_steps": 100}


@pytest.fixture(scope="module")
def water(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("water"))
    job.set(walkers=20000, steps=4400, equilibration=400, time_step=8.0, snapshots=SNAPSHOTS).run()
    return job


@pytest.fixture
def command(water, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *words, status=0):
        assert main([name, str(water.output), *map(str, words)]) == status
        return capsys.readouterr()[bool(status)]

    return run


def small(folder, **keys):
    job = Job(folder).set(**{"steps": 550, "snapshots": {"every": 50, "descendant_steps": 40}} | keys)
    job.run()
    return job


def test_mean_bond_and_angle_agree_with_the_variational_wave_function(water):
    (exact,) = hpcnn.levels(water.input, count=1).levels
    assert exact.bonds_angstrom == pytest.approx([0.975658] * 2, abs=1e-6)
    assert exact.angle_degrees == pytest.approx(104.431, abs=1e-3)
    found = hpcnn.WaveFunction(water.output).average("O-H", "H-O-H")
    bond, angle = found.averages
    # At the minimum they are 0.9578 and 104.51.
    assert abs(bond.value - exact.bonds_angstrom[0]) < 3 * bond.error < 0.0015
    assert abs(angle.value - exact.angle_degrees) < 3 * angle.error < 0.3
    assert not found.notes and found.snapshots == 40


def test_rotational_constants_are_near_the_measured_ones(command):
    found = json.loads(command("rotation", "--json"))["constants"]
    for one, measured in zip(found, (27.88, 14.52, 9.28), strict=True):
        # The second-order terms, which an average leaves out, are a few hundredths of a cm-1.
        assert abs(one["effective_cm1"] - measured) < 3 * one["effective_error_cm1"] + 0.03 < 0.01 * measured
    assert [one["reference_cm1"] for one in found] == pytest.approx([27.39, 14.58, 9.515], abs=0.01)
    assert "Effective" in command("rotation")


def test_the_command_agrees_with_plain_numpy(command, water):
    bond, _, angle = json.loads(command("average", "--json"))["averages"]
    sums = []
    for one in hpcnn.read_snapshots(water.output):
        x = one.coordinates.astype(float)
        lengths = np.linalg.norm(x[:, 1:] - x[:, :1], axis=2) * ANGSTROM_PER_BOHR
        sums.append([np.average((lengths**n).mean(axis=1), weights=one.descendant_weights) for n in (1, 2)])
    mean, square = np.mean(sums, axis=0)
    assert (bond["value"], bond["width"]) == pytest.approx((mean, (square - mean**2) ** 0.5), rel=1e-6)
    assert bond["members"] == ["1-2", "1-3"] and angle["at_reference"] == pytest.approx(104.508, abs=1e-3)
    each = json.loads(command("average", "O-H", "--each", "--json"))["averages"]
    assert [one["name"] for one in each] == ["1-2", "1-3"]
    assert np.mean([one["value"] for one in each]) == pytest.approx(bond["value"])


def test_a_property_of_ones_own_in_the_eckart_frame(command, tmp_path):
    (tmp_path / "own.py").write_text(
        "print('chatter')\ndef dipole(x):\n    return x[:, 1] + x[:, 2] - 2 * x[:, 0]\n"
        "def broken(x):\n    return 1 / 0\ndef nothing(x):\n    pass\n"
    )
    a, b, c = json.loads(command("average", "own.py:dipole", "--eckart", "--each", "--json"))["averages"]
    assert abs(a["value"]) < 3 * a["error"] < 0.004 and abs(c["value"]) < 1e-9
    assert b["value"] == pytest.approx(b["at_reference"], rel=0.03)
    assert "ZeroDivisionError" in command("average", "own.py:broken", status=2)
    assert "real numbers" in command("average", "own.py:nothing", status=2)
    assert "Did you mean" in command("average", "own.py:dipol", status=2)


def test_projections_print_and_are_written_as_csv(command, tmp_path):
    line = json.loads(command("project", "O-H", "--bins", 12, "--limits", 0.7, 1.3, "--json"))
    assert np.sum(line["density"]) * 0.05 == pytest.approx(1 - line["outside"]) and line["outside"] < 1e-3
    command("project", "O-H", "O-H", "--bins", 12, 3, "--limits", 0.7, 1.3, 0, 9, "--output", "map.csv")
    heading, *rows = csv.reader((tmp_path / "map.csv").read_text(encoding="utf-8-sig").splitlines())
    assert heading == ["O-H (angstrom)", "other O-H (angstrom)", "density", "error"]
    np.testing.assert_allclose(np.array(rows, float)[::3, 2] * 3, line["density"])
    assert "exists already" in command("project", "O-H", "--output", "map.csv", status=2)
    assert "H-O-H (degree)" in command("project", "H-O-H")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("project", "one quantity or two"),
        ("project O-H --bins 0", "bins must"),
        ("project O-H --bins 5 5", "bins must"),
        ("project O-H H-H --bins 1000", "limit is"),
        ("project O-H --limits 2 1", "low and a high"),
        ("project O-H --output job.h5", "ends in .csv"),
        ("walkers --output job.toml", "ends in .xyz"),
        ("walkers --output w.xyz --count 0", "positive"),
        ("average missing.h5", "no file"),
    ],
)
def test_bad_requests_are_refused(command, tmp_path, words, message):
    assert message in command(*words.split(), status=2) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--eckart", "--resample"])
def test_exported_walkers_give_psi_squared(command, tmp_path, option):
    command("walkers", "--output", "w.xyz", "--count", 2000, option)
    frames = read(tmp_path / "w.xyz", ":", parallel=False)
    weights = np.array([frame.info["weight"] for frame in frames])
    assert len(frames) == 2000 and weights.sum() == pytest.approx(1) and len({one.info["step"] for one in frames}) == 40
    # The width is 0.069, and that of psi itself 0.098. Here its error is 0.002.
    assert np.sqrt(weights @ (np.array([one.get_distance(0, 1) for one in frames]) - 0.9757) ** 2) == pytest.approx(
        0.069, abs=0.006
    )
    assert (np.ptp(weights) == 0) == (option == "--resample") == bool(abs(frames[0].positions[:, 2]).max() > 1e-6)


def test_walkers_do_not_replace_a_geometry(command, water):
    before = water.files()
    assert "exists already" in command("walkers", "--output", water.folder / "molecule.xyz", status=2)
    assert water.files() == before


def test_the_weights_for_psi_are_never_used(tmp_path):
    """In a guided run they include the guide."""
    job = small(tmp_path)

    def everything():
        function = hpcnn.WaveFunction(job.output)
        function.write_xyz(tmp_path / "w.xyz", count=None, overwrite=True)
        return (
            function.average(),
            function.project("O-H"),
            function.rotational_constants(),
            (tmp_path / "w.xyz").read_text(),
        )

    before = everything()
    with h5py.File(job.output, "r+") as file:
        for group in file["snapshots"].values():
            group["weights"][:] = np.nan
    assert everything() == before


def test_runs_are_pooled_only_if_independent_and_alike(tmp_path):
    first, second = small(tmp_path / "a"), small(tmp_path / "b", seed=2, steps=350, runs=2)
    assert hpcnn.WaveFunction(first.output, second.output).average("O-H").snapshots == 10 + 2 * 6
    with pytest.raises(hpcnn.InputError, match="not independent"):
        hpcnn.WaveFunction(first.output, shutil.copy(first.output, tmp_path))
    second.geometry(WATER.replace("\nH", "\nD")).run(overwrite=True)
    with pytest.raises(hpcnn.InputError, match="atoms or masses"):
        hpcnn.WaveFunction(first.output, second.output)
    with pytest.raises(hpcnn.InputError, match="must list the atoms O H H"):
        (tmp_path / "other.xyz").write_text("H 0 0 0\nH 0 0 1\nO 0 1 0")
        hpcnn.WaveFunction(first.output, reference=tmp_path / "other.xyz")


def test_biases_that_the_error_bar_leaves_out_are_noted(tmp_path):
    job = small(tmp_path, walkers=40, steps=90, snapshots={"every": 4, "descendant_steps": 4})
    notes = " ".join(hpcnn.WaveFunction(job.output).average().notes)
    for phrase in ("not converged", "descendant_steps = 27", "span too short", "walkers carry the whole"):
        assert phrase in notes
