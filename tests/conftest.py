import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.jobs import Job

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The tests start more ranks than a small machine has cores.
os.environ["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let jobs use the GPU, and run the tests that need one")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def python():
    """Runs a script in a fresh interpreter and returns what it printed."""

    def run(script, **environment):
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
