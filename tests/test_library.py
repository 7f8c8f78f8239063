"""Compiled routines in shared libraries, with the calling conventions that real ones have."""

import shutil
import subprocess

import numpy as np
import pytest

import hpcnn
from hpcnn.potentials.plugin import load_plug_in
from hpcnn.potentials.settings import PotentialSettings
from tests.reference import AMU, CM1

SOURCE = """
#include <stdio.h>
/* Every coordinate has its own weight, so that a wrong layout shows. */
static double sum(const double *x, int atoms, int atom_step, int axis_step) {
    double v = 0;
    for (int k = 0; k < 3 * atoms; k++) v += (k + 1) * x[k / 3 * atom_step + k % 3 * axis_step];
    return v;
}
void getpot_(double *x, double *v) { *v = sum(x, 2, 3, 1); x[0] = 99; }
void constants_(int *a, double *v, long *b, double *x) { *v = sum(x, *a, 3, 1) + *b + 7; }
double returned(int atoms, double *x) { return sum(x, atoms, 3, 1); }
double columns_(double *x) { return sum(x, 2, 1, 2); }
void batch_(int *n, double *x, double *v) { for (int i = 0; i < *n; i++) v[i] = sum(x + 6 * i, 2, 3, 1); }
void batch_columns(double *v, double *x, int n) { for (int i = 0; i < n; i++) v[i] = sum(x + i, 2, n, 2 * n); }
void longest(int a, int b, int c, double *g, double *x, int d, int e, double *v) {
    for (int k = 0; k < 6; k++) g[k] = k + 1;
    *v = sum(x, 2, 3, 1) + a + b + c + d + e;
}
void single_(double *x, float *v) { *v = x[0]; }
static double scale;
void setup_(void) { FILE *f = fopen("scale.txt", "r"); double s; if (f && fscanf(f, "%lf", &s)) scale += s; }
double scaled_(double *x) { return scale * sum(x, 2, 3, 1); }
double reads_(double *x) { return fopen("scale.txt", "r") ? sum(x, 2, 3, 1) : 0; }
double well_(double *x) { return 50 * (x[0] * x[0] + x[1] * x[1] + x[2] * x[2]) - 300; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("library") / "libtest.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=SOURCE, text=True, check=True)
    path.with_name("scale.txt").write_text("1")
    return path


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(
    "keys",
    [
        {"symbol": "GetPot"},
        {"symbol": "constants_", "arguments": [2, "Energy", -7, "coordinates"]},
        {"symbol": "RETURNED", "arguments": ["atoms", "coordinates"], "integers": "value"},
        {"symbol": "columns", "arguments": ["coordinates"], "array_order": "xxyyzz"},
        {"symbol": "batch", "arguments": ["count", "coordinates", "energy"]},
        {
            "symbol": "batch_columns",
            "arguments": ["energy", "coordinates", "count"],
            "array_order": "xxyyzz",
            "integers": "value",
        },
        {"symbol": "longest", "arguments": [1, 2, 3, "gradient", "coordinates", 4, -10, "energy"], "integers": "value"},
        {"symbol": "scaled", "arguments": ["coordinates"], "initialise": "setup"},
        {"symbol": "reads", "arguments": ["coordinates"]},
    ],
    ids=lambda keys: keys["symbol"],
)
def test_calling_conventions(library, keys, count):
    potential = load_plug_in(PotentialSettings(library=library.name, **keys), library.parent, ("H", "F"), None)
    x = np.random.default_rng(0).standard_normal((count, 2, 3))
    np.testing.assert_allclose(potential.energies(x), x.reshape(count, 6) @ np.arange(1, 7), atol=1e-13)


def test_dmc_in_the_routines_units_and_resumed(job, library):
    job.geometry("H 0.02 0 0").set("potential", name=None, library=str(library), symbol="well")
    job.set("potential", arguments=["coordinates"], energy_unit="kcal/mol", length_unit="angstrom").run()
    result = job.set(steps=4000, equilibration=200).run()
    omega = np.sqrt(100 / 627.509474 * 0.52917721**2 / (1.007825 * AMU))
    assert abs(result.zpe_cm1 - 1.5 * omega * CM1) < 4 * result.zpe_error_cm1 < 60


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"library": "absent.so"}, "no file.*absent.so.*potential.library"),
        ({"library": "molecule.xyz"}, "Cannot load.*-shared"),
        ({"library": "job.h5"}, "one of the job's inputs"),
        ({"symbol": None}, "needs symbol"),
        ({"symbol": "Absent"}, "no symbol Absent or absent_ or absent.*nm -D"),
        ({"initialise": "absent"}, "no symbol.*potential.initialise"),
        ({"symbol": "columns"}, "^The routine columns.*left the energy unset"),
        ({"symbol": "single"}, "unset.*double precision"),
        ({"arguments": ["count", "coordinates", "energy"], "symbol": "well"}, "left the energy unset"),
        ({"arguments": ["coordinates"]}, "wrote to more than the 1 arguments"),
        ({"arguments": ["energy"]}, 'with "coordinates"'),
        ({"arguments": {"coordinates": 1}}, "must be a list"),
        ({"arguments": ["coordinates", "energies"]}, "Did you mean 'energy'"),
        ({"arguments": ["coordinates", 1.5]}, "1.5 in arguments"),
        ({"arguments": ["coordinates", "coordinates"]}, "twice"),
        ({"arguments": ["coordinates", *range(8)]}, "at most 8"),
        ({"arguments": ["count", "coordinates"]}, 'needs "energy"'),
        ({"library": None, "name": "ps-h2o"}, "symbol applies only to a library"),
        ({"library": None, "symbol": None, "python": "a.py:f", "arguments": [1]}, "must be a table"),
    ],
)
def test_mistakes_are_named(job, library, keys, message):
    job.set("potential", **{"name": None, "library": str(library), "symbol": "getpot"} | keys)
    with pytest.raises(hpcnn.InputError, match=message):
        job.run()
