"""The physics compiles for other processors and for CUDA, and the cache is neither stale nor idle."""

import platform
import re
import shutil

import pytest

from tests.jobs import ROOT

ENERGY = """
import hpcnn
from hpcnn.kernels.compiler import announce_compilation
with announce_compilation(print):
    print(hpcnn.load_potential("ps-h2o").energies([[[0, 0, 0], [1.9, 0, 0], [-0.4, 1.7, 0]]])[0])
"""


def test_cache_hits_and_follows_a_change_in_a_callee(python, tmp_path):
    shutil.copytree(ROOT / "hpcnn", tmp_path / "hpcnn", ignore=shutil.ignore_patterns("__pycache__"))
    script, cache = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{ENERGY}", str(tmp_path / "cache")
    announcement, first = python(script, HPCNN_CACHE=cache).splitlines()
    assert "Compiling" in announcement
    assert python(script, HPCNN_CACHE=cache).splitlines() == [first]
    assert not list((tmp_path / "hpcnn").rglob("*.nb[ic]"))

    callee = tmp_path / "hpcnn" / "potentials" / "geometry.py"
    callee.write_text(callee.read_text().replace("dx * dx + dy * dy", "dx * dx + dx * dy"))
    assert python(script, HPCNN_CACHE=cache).splitlines()[1] != first


def test_runs_without_a_writable_cache(python, tmp_path):
    (tmp_path / "file").touch()
    assert "set HPCNN_CACHE" in python(ENERGY, HPCNN_CACHE=str(tmp_path / "file" / "cache"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_wider_lanes_give_the_same_walkers(job):
    """The lane count of AVX-512 machines, on whatever this one is."""
    job.set("potential", name="nn-ps-h2o").run()
    expected = job.contents()
    shutil.copytree(ROOT / "hpcnn", job.folder / "hpcnn", ignore=shutil.ignore_patterns("__pycache__"))
    lanes = job.folder / "hpcnn" / "kernels" / "lanes.py"
    lanes.write_text(lanes.read_text().replace("WIDTH = _width()", "WIDTH = 48 - _width()"))
    done = job.command("--overwrite", cwd=job.folder, env={"HPCNN_CACHE": str(job.folder / "cache")})
    assert "Compiling" in done.stdout
    assert job.contents() == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 compiler")
@pytest.mark.parametrize(
    ("processor", "features", "register"), [("haswell", "+avx2,+fma", "ymm"), ("skylake-avx512", "+avx512f", "zmm")]
)
def test_vectors_follow_the_processor(python, processor, features, register):
    script = """
import numba, numpy as np
from hpcnn.kernels import dense
from hpcnn.kernels.compiler import OPTIONS
from hpcnn.kernels.tiles import table, tile
@numba.njit("void(f4[::1], i4[::1], f4[::1])", **OPTIONS)
def layers(scratch, layout, numbers):
    tile(scratch, 0)[0] = dense.evaluate(tile(scratch, 0), 120, table(layout), 0, 3, table(numbers), 0)
print(layers.inspect_asm(layers.signatures[0]))
"""
    assembly = python(script, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)
    blocks = re.split(r"\.LBB\w+:", assembly)
    assert any(len(re.findall(f"vfmadd.*{register}", block)) >= 12 and "(%rsp)" not in block for block in blocks)
    assert ("zmm" in assembly) == (register == "zmm")
