"""The GPU back end without a GPU: its kernels are assembled, and run in Numba's simulator."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import hpcnn
from tests import reference
from tests.jobs import ROOT

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
SNAPSHOTS = {"every": 3, "descendant_steps": 2}


def mock(mode, *arguments, cwd, ranks=0, **card):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    environment = os.environ | {f"MOCK_GPU_{key.upper()}": str(value) for key, value in card.items()}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    command = [*launcher, sys.executable, "-m", "tests.mock_gpu", mode, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)


def simulate(job, *arguments, status=0, **options):
    done = mock("simulate", "dmc", job.input, *arguments, cwd=job.folder, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def assemble(path, target):
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    assembler = next(path for folder in folders for path in Path(folder).glob("cuda_nvcc/bin/ptxas"))
    command = [assembler, "-v", f"-arch=sm_{target}", path, "-o", path.with_name("cubin")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def arrays(job):
    with h5py.File(job.output) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if re.match("walkers/|trace/|snapshots/.+/", name)}


def assert_matches_the_cpu(job):
    simulated, work = arrays(job), hpcnn.read_result(job.output).walker_steps
    assert job.set(device="cpu").run(overwrite=True).walker_steps == work
    expected = arrays(job)
    assert simulated.keys() == expected.keys() and len(expected) >= 8
    for name, values in expected.items():
        np.testing.assert_allclose(simulated[name], values, rtol=1e-4, atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("name", "geometry", "weighting", "capability"),
    [
        ("ps-h2o", "h2o", "discrete", 70),
        ("qtip4pf", "h2o_trimer", "continuous", 70),
        ("nn-jbb-ch5p", "ch5p", "discrete", 70),
        ("nn-mbpol-dimer", "h2o_dimer", "continuous", 80),
    ],
)
def test_kernels_assemble_without_spills_or_float64(job, name, geometry, weighting, capability):
    job.geometry((ROOT / "inputs" / f"{geometry}.xyz").read_text()).set("potential", name=name).set(weighting=weighting)
    done = mock("compile", "dmc", job.input, cwd=job.folder, capability=capability)
    assert done.returncode == 0, done.stderr
    for kernel in ("move", "total", "decide", "branch"):
        path = job.folder / f"{kernel}.ptx"
        assert kernel == "decide" or ".f64" not in path.read_text()
        for target in (one for one in (70, 80, 90) if one >= capability):
            report = assemble(path, target)
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
            assert set(re.findall(r"(\d+) bytes stack frame", report)) == {"0"}, "a walker has left the registers"
    assert ("mma.sync" in (job.folder / "move.ptx").read_text()) == (capability >= 80)


@pytest.mark.parametrize(
    "keys",
    [
        {"walkers": 70, "runs": 2, "steps": 7},
        {"walkers": 70, "steps": 12, "weighting": "continuous", "time_step": 20.0},
        {"walkers": 20, "steps": 7, "mass_ramp": {"start": 2, "stop": 4, "initial_factor": 3}},
    ],
    ids=str,
)
def test_steps_match_the_cpu(job, keys):
    job.set(equilibration=0, snapshots=SNAPSHOTS, **keys)
    assert "Rank 0 has GPU 0 (Mock) on node" in simulate(job)
    if "weighting" in keys:
        weights = arrays(job)["walkers/weights"]
        assert weights.std() < 0.5 * weights.mean()
    assert_matches_the_cpu(job)


def test_sums_and_branching_span_clusters_of_blocks(job):
    simulate(job.set(walkers=1100, steps=1, equilibration=0, time_step=20.0), blocks=40)
    assert_matches_the_cpu(job)


@pytest.mark.parametrize("capability", [70, 90])
def test_dense_layers_match_float64(tmp_path, capability):
    script = """
import numpy as np
from tests import mock_gpu
mock_gpu.simulate()
from tests import reference
import cupy
from hpcnn.potentials.network import network_potential
model = reference.random_model("OHHHHHH", "exponential", (35, 20))
x = np.random.default_rng(0).normal(0, 2, (35, 7, 3))
measured = network_potential(model, "random").energies(cupy.asarray(x)).get()
print(np.abs(measured - reference.network(model, x)).max())
"""
    environment = os.environ | {"MOCK_GPU_CAPABILITY": str(capability)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert float(printed) * reference.CM1 < 2e-6


@pytest.mark.parametrize("weighting", ["discrete", "continuous"])
def test_ranks_and_restarts_give_the_same_bits(job, weighting):
    job.set(walkers=150, steps=8, equilibration=0, time_step=20.0, weighting=weighting, snapshots=SNAPSHOTS)
    simulate(job)
    expected = job.contents()
    printed = simulate(job.set(steps=4, dedicated_coordinator=True), "--overwrite", ranks=3)
    assert "Rank 0 only coordinates\nRank 1 has GPU 0" in printed
    simulate(job.set(steps=8, dedicated_coordinator=False), ranks=3)
    assert job.contents() == expected


def test_a_checkpoint_moves_between_devices(job):
    job.set(walkers=40, steps=1, equilibration=0, snapshots=SNAPSHOTS).run()
    simulate(job.set(steps=4))
    assert job.set(steps=6).run().device == "cpu"
    assert_matches_the_cpu(job)


@pytest.mark.parametrize(("convert", "kind"), [("", "DeviceArray"), ("x = np.asarray(x)", "ndarray")])
def test_a_python_potential_gets_the_arrays_that_it_can_take(job, convert, kind):
    note = "open('kind', 'w').write(type(x).__name__)"
    job.geometry("1\n\nH 0.05 0 0").plug_in(f"{convert}\n{note}\nreturn 0.1 * (x * x).sum(axis=(1, 2))")
    simulate(job.set(walkers=40, steps=3, equilibration=0))
    assert (job.folder / "kind").read_text() == kind
    assert_matches_the_cpu(job)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("1 / 0", "ZeroDivisionError"), ("return v * np.nan", "NaN"), ("return v - 1", "hole"), ("return v + 1", "died")],
)
def test_a_breakdown_names_its_cause_on_all_ranks(job, fault, message):
    job.plug_in(f"v = water(np.asarray(x))\nif 45 <= len(x) <= 55:\n    {fault}\nreturn v")
    printed = simulate(job.set(walkers=100, dedicated_coordinator=True), ranks=3, status=2)
    assert printed.count("Stopped at step 1,") == 1 and message in printed


def test_a_population_too_large_for_the_card_is_refused(job):
    assert "Use at least 4 such GPUs" in simulate(job.set(walkers=30_000_000), status=2)
    assert not job.output.exists()


def test_memory_that_runs_out_is_explained(job):
    assert "ran out of memory" in simulate(job.set(walkers=500), status=1, largest_array=2000)


def test_a_card_that_computes_wrongly_is_refused(job):
    assert "failed its self-test" in simulate(job, status=1, broken=1)
    done = mock("simulate", "doctor", cwd=job.folder, broken=1)
    assert done.returncode == 1 and "FAILED" in done.stdout


@pytest.mark.long
def test_guided_kernels_assemble_without_spills_or_float64(job):
    job.geometry((ROOT / "inputs" / "h2o_trimer.xyz").read_text()).set("potential", name="qtip4pf").set(guide="auto")
    done = mock("compile", "dmc", job.input, cwd=job.folder, capability=80)
    assert done.returncode == 0, done.stderr
    for kernel in ("propose", "guide", "energy", "settle"):
        assert ".f64" not in (job.folder / f"{kernel}.ptx").read_text()
        report = assemble(job.folder / f"{kernel}.ptx", 80)
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


@pytest.mark.long
def test_guided_steps_match_the_cpu_on_any_ranks(job):
    job.set(walkers=70, steps=7, equilibration=0, time_step=20.0, snapshots=SNAPSHOTS, guide="auto")
    simulate(job)
    expected = job.contents()
    simulate(job.set(steps=4), "--overwrite")
    simulate(job.set(steps=7, dedicated_coordinator=True), ranks=3)
    assert job.contents() == expected
    assert_matches_the_cpu(job.set(dedicated_coordinator=False))


@pytest.mark.parametrize("keys", [{"guide": "auto"}, {"node": {"coordinate": "r(1,2) - r(1,3)"}}], ids=str)
def test_guided_and_fixed_node_steps_match_the_cpu(job, keys):
    simulate(job.set(walkers=40, steps=3, equilibration=0, **keys))
    assert_matches_the_cpu(job)
