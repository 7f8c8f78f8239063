"""Adiabatic DMC's perturbation, and its fit on series whose answer is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from hpcnn import inputs
from hpcnn.dmc.adiabatic import estimate_adiabatic, load_adiabatic
from hpcnn.dmc.mode_settings import AdiabaticSettings
from hpcnn.errors import InputError
from tests.systems import near_minimum, script, water


def ramp(first, last, steps):
    return AdiabaticSettings(coordinate="x(1)", initial_lambda=first, lambda_change=(last - first) / steps)


def series(settings, steps, runs=1, seed=0, noise=0.003):
    """E = sqrt(1 + 2 lambda) / 2, as for W = x^2 in a unit oscillator, under slow and fast noise."""
    slow, fast = np.random.default_rng(seed).normal(0, noise, (2, runs, steps))
    return np.sqrt(1 + 2 * settings.strength(np.arange(1, steps + 1))) / 2 + lfilter([0.1], [1, -0.9], slow) + fast


@pytest.mark.parametrize("keys", [{"coordinate": "r(1,2)", "power": 2}, {"python": "own.py:square"}])
def test_lambda_holds_through_equilibration_and_then_climbs(tmp_path, keys):
    script(tmp_path, "def square(x): return ((x[:, 0] - x[:, 1]) ** 2).sum(axis=1)")
    settings = AdiabaticSettings(**keys, initial_lambda=-0.01, lambda_change=0.001)
    adiabatic, x = load_adiabatic(settings, water(), tmp_path, 50), near_minimum(water(), 99).astype(np.float32)
    for step, strength in {1: -0.01, 50: -0.01, 51: -0.009, 70: 0.01}.items():
        exact = strength * ((x[:, 0] - x[:, 1]) ** 2).sum(axis=1)
        np.testing.assert_allclose(adiabatic.extra_energy(x + 1, x, step, 10.0), exact, rtol=2e-6)


@pytest.mark.parametrize(("first", "last", "runs"), [(-0.1, 0.1, 1), (0.3, -0.3, 1), (-0.1, 0.25, 3)])
def test_two_errors_cover_the_truth(first, last, runs):
    settings = ramp(first, last, 8000)
    found = [estimate_adiabatic(series(settings, 8000, runs, seed), settings, 0.2) for seed in range(100)]
    for key in ("zpe", "expectation"):
        assert np.mean([abs(one[key] - 0.5) < 2 * one[f"{key}_error"] for one in found]) >= 0.88
    slopes, errors = np.array([(one["expectation"], one["expectation_error"]) for one in found]).T
    assert 0.7 < errors.mean() / np.sqrt(np.mean((slopes - 0.5) ** 2)) < 1.3


def test_notes_say_what_is_wrong():
    def notes(first, last, steps, change=0.0, **options):
        settings = ramp(first, last, steps)
        return " ".join(estimate_adiabatic(series(settings, steps) + change, settings, 0.2, **options)["notes"])

    assert not notes(-0.1, 0.1, 8000)
    assert "initial_lambda to -0.1." in notes(0.0, 0.2, 8000)
    assert "too fast" in notes(-0.1, 0.1, 300)
    assert "too fast" in notes(-0.1, 0.1, 8000, relaxation_time=100.0)
    assert "not a smooth function" in notes(-0.1, 0.1, 8000, 0.3 * np.abs(np.linspace(-1, 1, 8000)) ** 0.5)
    assert "at least 32 steps" in notes(-0.1, 0.1, 20)


def test_bad_settings_are_refused(tmp_path):
    with pytest.raises(InputError, match="lambda_change must not be zero"):
        inputs.convert({"coordinate": "r(1,2)", "initial_lambda": 0, "lambda_change": 0}, AdiabaticSettings)
    script(tmp_path, "def each(x): return x[:, 0]")
    with pytest.raises(InputError, match=r"dmc.adiabatic.python = 'own.py:each' returned shape \(256, 3\)"):
        load_adiabatic(AdiabaticSettings(python="own.py:each", initial_lambda=0, lambda_change=1), water(), tmp_path, 0)
