"""Files in PyVibDMC's layout, written here with known answers."""

import json

import h5py
import numpy as np
import pytest
from scipy import signal

import hpcnn
from hpcnn.cli import main
from tests.reference import AMU, CM1

STEPS, ENERGY, NOISE, INEFFICIENCY = 8000, 0.02, 1e-4, 9


def save(path, **arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_run(
    folder, name="run", seed=0, snapshots=10, done=STEPS, drift=0.0, numbers=(2, 10), masses=(2.0141, 15.9949)
):
    """A diatomic whose psi is a Gaussian of width 0.1 about 2 bohr."""
    random, steps = np.random.default_rng(seed), np.arange(STEPS)
    for step in 500 * np.arange(1, snapshots + 1):
        offsets = random.normal(0, 0.1, 2000)
        x = np.zeros((2000, len(masses), 3 if len(masses) > 1 else 1))
        x[:, 0, 0] = 2 + offsets
        save(folder / "wfns" / f"{name}_wfn_{step}ts.hdf5", coords=x, desc_wts=np.exp(-(offsets**2) / 0.02))
    energy = ENERGY + signal.lfilter([0.6], [1, -0.8], random.normal(0, NOISE, STEPS)) + drift * steps / STEPS
    return save(
        folder / f"{name}_sim_info.hdf5",
        vref_vs_tau=np.column_stack([5.0 * steps, energy * (steps < done)]),
        pop_vs_tau=np.column_stack([5.0 * steps, 2000 * (steps < done)]),
        atomic_nums=numbers,
        atomic_masses=np.multiply(masses, AMU),
    )


def test_show_gives_a_reblocked_energy(tmp_path, capsys):
    path = write_run(tmp_path)
    assert main(["show", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["atoms"], found["time_step"], found["snapshots"], found["converged"]) == (["D", "O"], 5, 10, True)
    assert found["zpe_error_cm1"] == pytest.approx(NOISE * (INEFFICIENCY / 6000) ** 0.5 * CM1, rel=0.25)
    assert abs(found["zpe_cm1"] - ENERGY * CM1) < 3 * found["zpe_error_cm1"]
    assert "PyVibDMC" in str(hpcnn.read_result(path))


def test_runs_without_a_sound_energy_say_so(tmp_path):
    assert "NOT CONVERGED" in str(hpcnn.read_result(write_run(tmp_path, drift=1e-3, snapshots=0)))
    crashed = write_run(tmp_path, done=5000)
    assert hpcnn.read_result(crashed).zpe_cm1 is None and "5,000 of 8,000" in str(hpcnn.read_result(crashed))
    with pytest.raises(hpcnn.InputError, match="stopped early"):
        hpcnn.WaveFunction(crashed)
    (tmp_path / "run_lambda.npy").touch()
    assert "adiabatic" in hpcnn.read_result(write_run(tmp_path)).notes[0]


def test_the_wave_function_tools_pool_runs(tmp_path, capsys):
    paths = [str(write_run(tmp_path, name, seed, snapshots=5)) for seed, name in enumerate(["run", "run_1"])]
    assert main(["average", paths[0]]) == 2 and "several runs" in capsys.readouterr().err
    assert main(["average", *paths, "O-D", "--json"]) == 0
    (bond,) = json.loads(capsys.readouterr().out)["averages"]
    assert abs(bond["value"] - 2 * 0.529177) < 3 * bond["error"] < 0.003
    assert abs(bond["width"] - 0.0529177 / 2**0.5) < 3 * bond["width_error"] < 0.001
    assert main(["rotation", *paths]) == 2 and "--reference" in capsys.readouterr().err
    (tmp_path / "od.xyz").write_text("D 0 0 0\nO 0 0 1")
    found = hpcnn.WaveFunction(*paths, reference=tmp_path / "od.xyz").rotational_constants().constants[0]
    exact = (1 / 2.0141 + 1 / 15.9949) / AMU / 8 * (1 + 3 * 0.005 / 4) * CM1
    assert abs(found.effective_cm1 - exact) < 3 * found.effective_error_cm1 < 0.05


def test_a_model_problem_has_one_particle(tmp_path):
    path = write_run(tmp_path, numbers=[-1], masses=[1.0])
    mean, error = hpcnn.expectation(hpcnn.read_snapshots(path), lambda x: x[:, 0, 0])
    assert hpcnn.WaveFunction(path).average(lambda x: x[:, 0, 0]).averages[0].value == pytest.approx(mean)
    assert abs(mean - 2) < 3 * error < 0.005


def test_differences_need_the_zero_vouched_for(tmp_path):
    terms = (
        (1, write_run(tmp_path, snapshots=0)),
        (-1, write_run(tmp_path, "h", 1, 0, numbers=(1, 10), masses=(1, 15.9949))),
    )
    with pytest.raises(hpcnn.InputError, match="common-zero"):
        hpcnn.difference(*terms)
    found = hpcnn.difference(*terms, common_zero=True)
    assert abs(found.value_cm1) < 3 * found.error_cm1 and found.time_step_bias_cm1 is None


def test_wrong_files_are_explained(tmp_path):
    path, snapshot = write_run(tmp_path), tmp_path / "wfns" / "run_wfn_500ts.hdf5"
    for call, message in [
        (lambda: hpcnn.read_result(snapshot), "NAME_sim_info.hdf5"),
        (lambda: hpcnn.write_report(path), "no report"),
        (lambda: hpcnn.WaveFunction(write_run(tmp_path, "bare", snapshots=0)), "no snapshots"),
        (
            lambda: save(snapshot, coords=np.ones((4, 3, 3)), desc_wts=np.ones(4)) and hpcnn.WaveFunction(path),
            "2 atoms",
        ),
    ]:
        with pytest.raises(hpcnn.InputError, match=message):
            call()
