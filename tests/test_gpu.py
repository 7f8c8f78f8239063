"""On a real GPU: `pytest --gpu tests/test_gpu.py`."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hpcnn
from hpcnn.molecule import read_xyz
from hpcnn.potentials.model import PAPER_TRANSFORM, Transform
from hpcnn.potentials.network import network_potential
from tests import reference
from tests.jobs import EXACT_H2O_SHIFT, EXACT_ZPE, ROOT, Bootstrap, Fit, Job
from tests.reference import CM1

pytestmark = pytest.mark.skipif("not config.getoption('--gpu')", reason="needs --gpu")
BOTH_WEIGHTINGS = pytest.mark.parametrize("weighting", ["discrete", "continuous"])
SNAPSHOTS = {"every": 40, "descendant_steps": 30}
MOLECULES = {"nn-ps-h2o": "h2o", "nn-jbb-ch5p": "ch5p", "nn-mbpol-dimer": "h2o_dimer", "qtip4pf": "h2o_trimer"}
FP32 = "import hpcnn.kernels.tensor_dense as layers; layers.OLDEST_CAPABILITY = (99, 0)"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path).set(device="gpu")


@pytest.fixture(params=["tensor cores", "FP32"])
def layers(request, monkeypatch):
    if request.param == "FP32":
        monkeypatch.setattr("hpcnn.kernels.tensor_dense.OLDEST_CAPABILITY", (99, 0))


def on(job, name):
    return job.geometry((ROOT / "inputs" / f"{MOLECULES[name]}.xyz").read_text()).set("potential", name=name)


def gpu_energies(potential, x):
    import cupy

    return potential.energies(cupy.asarray(x)).get()


def succeed(job, *arguments, **options):
    done = job.command(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", list(MOLECULES)[:3])
def test_shipped_networks_match_float64(name, layers):
    potential, minimum = hpcnn.load_potential(name), read_xyz(ROOT / "inputs" / f"{MOLECULES[name]}.xyz").geometry
    x = np.random.default_rng(0).normal(minimum, 0.12, (20001, *minimum.shape))
    errors = (gpu_energies(potential, x) - reference.network(potential.model, x)) * CM1
    assert abs(np.median(errors)) < 0.03 and np.quantile(np.abs(errors), 0.99) < 0.2


@pytest.mark.parametrize(
    ("atoms", "name", "hidden", "transform"),
    [
        (2, "coulomb", (5,), Transform()),
        (6, "sorted-coulomb", (120, 120, 120), PAPER_TRANSFORM),
        (9, "exponential", (128, 7, 70, 33), Transform()),
        (12, "exponential", (40, 40), Transform()),
        (4, "exponential", (130, 9), Transform()),
    ],
)
def test_networks_of_any_shape_match_float64(atoms, name, hidden, transform, layers):
    model = reference.random_model(("O", *"H" * (atoms - 1)), name, hidden, transform)
    x = np.random.default_rng(0).normal(2.2 * np.array(list(np.ndindex(3, 2, 2)))[:atoms], 0.3, (1001, atoms, 3))
    measured, expected = gpu_energies(network_potential(model, "random"), x), reference.network(model, x)
    np.testing.assert_allclose(measured * CM1, expected * CM1, rtol=1e-4, atol=1e-4 * np.abs(expected * CM1).mean())


def test_activations_beyond_float16_take_the_fp32_layers():
    model = hpcnn.load_potential("nn-ps-h2o").model
    model = replace(model, weights=(model.weights[0] * 1e6, model.weights[1] * 1e-6, *model.weights[2:]))
    x = reference.distorted_water(100)
    np.testing.assert_allclose(gpu_energies(network_potential(model, "large"), x), reference.network(model, x), 1e-3)


@BOTH_WEIGHTINGS
@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_water_has_its_exact_energy(job, name, weighting):
    job.set("potential", name=name).set(walkers=1_600_000, steps=20_000, equilibration=500, weighting=weighting)
    result = job.run()
    print(name, weighting, result.zpe_cm1, result.zpe_error_cm1)
    assert result.converged and result.device == "gpu" and result.zpe_error_cm1 < 0.1
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[10.0]) < 3 * result.zpe_error_cm1 + 0.03


@pytest.mark.parametrize("name", list(MOLECULES)[1:])
def test_energies_agree_with_the_cpu(job, name):
    walkers = 30_000 if name == "qtip4pf" else 2000  # the trimer is noisier, and cheaper
    on(job, name).set(walkers=walkers, steps=2500, equilibration=700, runs=8, weighting="continuous")
    gpu = job.set(seed=2).run()
    succeed(job.set(device="cpu", seed=3), "--overwrite", ranks=min(4, len(os.sched_getaffinity(0))))
    cpu = hpcnn.read_result(job.output)
    print(name, gpu.zpe_cm1, gpu.zpe_error_cm1, cpu.zpe_cm1, cpu.zpe_error_cm1)
    assert abs(gpu.zpe_cm1 - cpu.zpe_cm1) < 3 * np.hypot(gpu.zpe_error_cm1, cpu.zpe_error_cm1) < 50


def guided(job, **keys):
    return job.set(walkers=None, steps=None, equilibration=None, time_step=None, **keys)


@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_guided_water_has_its_exact_energy(job, name):
    result = guided(job.set("potential", name=name), target_error_cm1=0.01).run()
    print(result)
    assert result.converged and (result.device, result.guide) == ("gpu", "auto")
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"]) < 3 * result.zpe_error_cm1 + 0.01


@pytest.mark.parametrize("name", list(MOLECULES)[1:])
def test_guided_energies_agree_with_the_cpu(job, name):
    gpu = guided(on(job, name), target_error_cm1=0.3, seed=2).run()
    cpu = job.set(device="cpu", target_error_cm1=2, seed=3).run(overwrite=True)
    print(gpu, cpu, sep="\n")
    assert gpu.guide == "auto" and abs(gpu.zpe_cm1 - cpu.zpe_cm1) < 3 * np.hypot(gpu.zpe_error_cm1, cpu.zpe_error_cm1)


def test_a_fixed_node_matches_the_cpu(job):
    job.set(steps=20, equilibration=0, weighting="continuous", time_step=0.5, node={"coordinate": "r(1,2) - r(1,3)"})
    assert job.run().zpe_cm1 == pytest.approx(job.set(device="cpu").run(overwrite=True).zpe_cm1, abs=0.05)


@BOTH_WEIGHTINGS
def test_descendant_weights_give_the_exact_width(job, weighting):
    mass, omega = 1.00782503223 * reference.AMU, 0.01
    job.geometry("1\n\nH 0.05 0 0").plug_in(f"return {mass * omega**2 / 2} * (x * x).sum(axis=(1, 2))")
    job.set(walkers=50_000, steps=2400, equilibration=400, time_step=5.0, weighting=weighting)
    job.set(snapshots={"every": 100, "descendant_steps": 90}).run()
    square, error = hpcnn.expectation(hpcnn.read_snapshots(job.output), lambda x: (x * x).sum(axis=(1, 2)))
    assert abs(square - 1.5 / (mass * omega)) < 3 * error < 0.02 * square


@pytest.mark.parametrize(
    "keys",
    [
        {"walkers": 30001},
        {"walkers": 30001, "weighting": "continuous"},
        {"walkers": 30001, "guide": "auto"},
        {"walkers": 100, "runs": 3, "mass_ramp": {"start": 5, "stop": 45, "initial_factor": 3}},
        {"walkers": 3, "time_step": 1.0},
    ],
    ids=str,
)
def test_ranks_that_share_the_card_give_the_same_bits(job, keys):
    on(job, "nn-jbb-ch5p" if keys["walkers"] > 3 else "nn-ps-h2o").set(snapshots=SNAPSHOTS, **keys).run()
    expected = job.contents()
    printed = succeed(job.set(dedicated_coordinator=True), "--overwrite", ranks=3)
    assert "Rank 0 only coordinates" in printed and "Rank 2 has GPU" in printed
    assert job.contents() == expected


@pytest.mark.parametrize("keys", [{"weighting": "discrete"}, {"weighting": "continuous"}, {"guide": "auto"}], ids=str)
def test_an_extended_job_equals_one_that_never_stopped(job, keys):
    job.set(walkers=700_001, runs=2, **keys, snapshots={"every": 150, "descendant_steps": 30}).run()
    expected = job.contents()
    job.set(steps=165).run(overwrite=True)
    job.set(steps=200).run()
    assert job.contents() == expected


@pytest.mark.parametrize("devices", [("gpu", "cpu"), ("cpu", "gpu")])
def test_a_checkpoint_resumes_on_the_other_device(job, devices):
    job.set(walkers=10_000, steps=1000, weighting="continuous", snapshots=SNAPSHOTS, device=devices[0]).run()
    result = job.set(steps=3000, device=devices[1]).run()
    assert result.device == devices[1] and result.snapshots == 73
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[10.0]) < 3 * result.zpe_error_cm1 < 9


@pytest.mark.parametrize(
    ("convert", "kind"), [("", "cupy"), ("x = __import__('cupy').asarray(x)", "cupy"), ("x = np.asarray(x)", "numpy")]
)
def test_a_python_potential_gets_the_arrays_that_it_can_take(job, convert, kind):
    note = "open('kind', 'w').write(type(x).__module__)"
    job.geometry("1\n\nH 0.05 0 0").plug_in(f"{convert}\n{note}\nreturn 0.1 * (x * x).sum(axis=(1, 2))")
    gpu = job.set(steps=20, equilibration=0, weighting="continuous", time_step=1.0).run()
    assert (job.folder / "kind").read_text() == kind
    assert gpu.zpe_cm1 == pytest.approx(job.set(device="cpu").run(overwrite=True).zpe_cm1, abs=0.01)


def test_a_hole_stops_the_run_and_is_saved(job):
    job.plug_in("return np.where(np.linalg.norm(x[:, 0] - x[:, 1], axis=1) > 2.3, -1.0, water(x))")
    with pytest.raises(hpcnn.JobError, match="hole"):
        job.set(walkers=20000).run()
    assert (job.folder / "job.h5.failure.xyz").exists()


def test_a_population_too_large_for_the_card_is_refused(job):
    with pytest.raises(hpcnn.JobError, match=r"Use at least \d+ such GPUs"):
        on(job, "qtip4pf").set(walkers=500_000_000, runs=4).run()


def test_a_fit_moves_between_devices(tmp_path):
    fit = Fit(tmp_path).set(device="gpu", steps=1500)
    first = fit.run()
    second = fit.set(device="cpu", steps=2000).run()
    third = fit.set(device="gpu", steps=2500).run()
    assert (first.device, second.device, third.device) == ("gpu", "cpu", "gpu")
    assert max(one.ground_state_mae_cm1 for one in (first, second, third)) < 15


def test_doctor_passes():
    done = subprocess.run(
        ["mpiexec", "-n", "2", sys.executable, "-m", "hpcnn", "doctor"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "has GPU" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
@pytest.mark.parametrize(
    ("keys", "preamble"),
    [({}, ""), ({"weighting": "continuous"}, FP32), ({"guide": "auto"}, "")],
    ids=["tensor", "FP32", "guided"],
)
def test_sanitizer_is_clean(job, tool, keys, preamble):
    on(job, "nn-jbb-ch5p").set(walkers=1501, runs=2, steps=30, equilibration=0, **keys)
    job.set(snapshots={"every": 20, "descendant_steps": 5})
    script = f"{preamble}\nimport hpcnn; hpcnn.run_dmc({str(job.input)!r})"
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode=9",
        "--report-api-errors=no",
        sys.executable,
        "-c",
        script,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and " 0 errors" in done.stdout.replace("(", " "), done.stdout[-3000:] + done.stderr

    assert hpcnn.read_result(job.output).device == "gpu"


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_replicas_agree_with_the_cpu(tmp_path, preset):
    job, spreads = Bootstrap(tmp_path).set(preset=preset, replicas=40), []
    for device in ("cpu", "gpu"):
        assert job.set(device=device).run(overwrite=True).device == device
        spreads.append(np.array([one.spread for one in hpcnn.predict_table(job.output, job.table)]))
    assert np.median(np.abs(spreads[1] / spreads[0] - 1)) < (0.05 if preset == "paper" else 1e-6)
