"""Which rank gets which device, and what happens when there is none."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnn.errors import InputError
from hpcnn.runtime import devices
from hpcnn.runtime.devices import Card, Survey, plan


def node(host, ranks, gpus, **keys):
    return [Survey(host, tuple(Card(f"{host}{n}".encode(), "H100") for n in range(gpus)), **keys)] * ranks


def gpus(assignment):
    return ["coordinator" if one.coordinates_only else one.gpu for one in assignment.devices]


@pytest.mark.parametrize(
    ("surveys", "dedicated", "expected"),
    [
        (node("a", 1, 4), False, [0]),
        (node("a", 1, 1), True, [0]),
        (node("a", 2, 2) + node("b", 2, 2), False, [0, 1, 0, 1]),
        (node("a", 3, 2) + node("b", 2, 2), False, ["coordinator", 0, 1, 0, 1]),
        (node("login", 1, 0) + node("b", 2, 2), False, ["coordinator", 0, 1]),
        (node("a", 4, 2), False, [0, 1, 0, 1]),
        (node("a", 3, 1), True, ["coordinator", 0, 0]),
        ([Survey("a", (Card(bytes([n]), "H100"),)) for n in range(3)], False, [0, 0, 0]),
        (node("a", 2, 0), False, [None, None]),
        (node("a", 2, 0), True, ["coordinator", None]),
    ],
)
def test_assignment(surveys, dedicated, expected):
    assignment = plan("auto", dedicated, surveys)
    assert gpus(assignment) == expected and not assignment.note


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.randoms())
def test_as_many_ranks_as_gpus_get_one_each_in_any_order(counts, random):
    surveys = [one for host, count in enumerate(counts) for one in node(str(host), count, count)]
    random.shuffle(surveys)
    assert len({one.card for one in plan("gpu", False, surveys).devices}) == sum(counts)


@pytest.mark.parametrize(
    ("surveys", "cause"),
    [
        (node("a", 2, 2) + node("b", 2, 0), "rank 2 on b sees no GPU"),
        (node("a", 1, 1, problem="has no CuPy"), "rank 0 on a has no CuPy"),
    ],
)
def test_an_unusable_gpu_is_an_error_or_a_note(surveys, cause):
    with pytest.raises(InputError, match=cause):
        plan("gpu", False, surveys)
    assignment = plan("auto", False, surveys)
    assert assignment.kind == "cpu" and cause in assignment.lines()[-1]


def mock_driver(monkeypatch, status=0, major=9):
    def giving(value):
        return lambda target, *_: setattr(getattr(target, "_obj", target), "value", value)

    driver = SimpleNamespace(
        cuInit=lambda flags: status,
        cuDeviceGetCount=giving(1),
        cuDriverGetVersion=giving(12040),
        cuDeviceGet=giving(0),
        cuDeviceGetName=giving(b"Mock"),
        cuDeviceGetUuid_v2=giving(b"1"),
        cuDeviceGetAttribute=giving(major),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)


@pytest.mark.parametrize(
    ("driver", "problem"),
    [({"status": 803}, "error 803"), ({"major": 6}, "older than compute capability 7.0"), ({}, "`cuda12` extra")],
)
def test_the_reason_for_an_unusable_gpu_is_found(monkeypatch, driver, problem):
    mock_driver(monkeypatch, **driver)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert problem in devices.with_libraries(devices.survey()).problem


def test_a_driver_without_a_gpu_is_no_problem(monkeypatch):
    mock_driver(monkeypatch, status=100)
    assert devices.survey()[1:] == ((), "", "")


def test_a_fallback_is_kept_in_the_result(job, monkeypatch):
    monkeypatch.setattr(devices, "survey", lambda: node("a", 1, 1, problem="has no CuPy")[0])
    result = job.run()
    assert result.device == "cpu" and "has no CuPy" in str(result)


def test_a_missing_gpu_is_bad_input_on_all_ranks(job):
    done = job.set(device="gpu").command(ranks=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and done.stderr.count("sees no GPU") == 1 and not job.output.exists()


@pytest.mark.parametrize("launcher", [[], ["mpiexec", "-n", "2"]])
def test_doctor_finds_a_healthy_machine(launcher):
    done = subprocess.run([*launcher, sys.executable, "-m", "hpcnn", "doctor"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("self-test passed") == 1 + bool(launcher), done.stderr
    assert "MPI" in done.stdout and "numba" in done.stdout
