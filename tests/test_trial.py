"""A user's trial function."""

import numpy as np
import pytest

from hpcnn.dmc.mode_settings import TrialSettings
from hpcnn.dmc.trial import load_trial
from hpcnn.errors import InputError
from tests.systems import near_minimum, script, water

FUNCTIONS = """
    def bond(x):
        r = np.linalg.norm(x[:, 1] - x[:, 0], axis=1)[:, None]
        return r, (x[:, 1] - x[:, 0]) / r
    def psi(x, arguments={"alpha": 30}):
        r = bond(x)[0]
        x[:] = 0
        return np.exp(-arguments["alpha"] * (r[:, 0] - 1.8) ** 2 / 2)
    def exact(x, arguments={"alpha": 30}):
        (r, unit), alpha = bond(x), arguments["alpha"]
        slope = -alpha * (r - 1.8)
        first, second = slope * unit, (slope**2 - alpha) * unit**2 + slope * (1 - unit**2) / r
        return np.stack([-first, first, 0 * first], axis=1), np.stack([second, second, 0 * second], axis=1)
    def tabulated(x):
        grid = np.linspace(1, 3, 2000)
        return np.interp(bond(x)[0][:, 0], grid, np.exp(-15 * (grid - 1.8) ** 2))
    def cut(x):
        return np.where(bond(x)[0][:, 0] < 1.9, psi(x), 0)
    def undivided(x):
        return [part * psi(x.copy())[:, None, None] for part in exact(x)]
    def logarithmic(x):
        first, second = exact(x)
        return first, second - first**2
    def first_only(x):
        return exact(x)[0]
    def flattened(x):
        return [part.reshape(len(x), -1) for part in exact(x)]
    def single(x):
        return psi(x).astype(np.float32)
    def nothing(x):
        return np.zeros(len(x))
    def undefined(x):
        return psi(x) * np.nan
    def imaginary(x):
        return psi(x) * 1j
"""


@pytest.fixture
def load(tmp_path):
    script(tmp_path, FUNCTIONS)

    def load(function, derivatives=None, arguments=None):
        settings = TrialSettings(f"own.py:{function}", derivatives and f"own.py:{derivatives}", arguments)
        return load_trial(settings, water(), tmp_path)

    return load


def test_finite_differences_match_given_derivatives(load):
    x = near_minimum(water(), 50)
    given, found = (load("psi", derivatives, {"alpha": 20}).evaluate(x) for derivatives in ("exact", None))
    np.testing.assert_allclose(given[0], np.exp(-10 * (np.linalg.norm(x[:, 1] - x[:, 0], axis=1) - 1.8) ** 2))
    for one, other in zip(given, found, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-3)
    assert [part.shape for part in load("psi", "exact").evaluate(x[:0])] == [(0,), (0, 3, 3), (0, 3, 3)]


def test_a_function_interpolated_from_a_table_passes_the_check(load):
    load("tabulated", "exact")


def test_derivatives_are_zero_where_psi_is(load):
    psi, gradient, curvature = load("cut").evaluate(near_minimum(water(), 50))
    assert 0 < (psi == 0).sum() < 50 and not gradient[psi == 0].any() and not curvature[psi == 0].any()


@pytest.mark.parametrize(
    ("function", "derivatives", "message"),
    [
        ("psi", "undivided", "first derivatives from dmc.trial.derivatives = 'own.py:undivided' do not match"),
        ("psi", "logarithmic", "second derivatives from .*logarithmic"),
        ("psi", "first_only", "must return two arrays"),
        ("psi", "flattened", r"returned shape \(64, 9\).*\(64, 3, 3\)"),
        ("single", None, "single precision"),
        ("nothing", None, "zero all around the minimum"),
        ("undefined", None, "own.py:undefined' returned NaN"),
        ("imaginary", None, "returned complex128"),
    ],
)
def test_bad_trial_functions_are_refused(load, function, derivatives, message):
    with pytest.raises(InputError, match=message):
        load(function, derivatives)
