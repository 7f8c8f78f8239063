import numpy as np
import pytest
from scipy import signal

import hpcnn
from hpcnn.analysis import harmonic, reblocking
from tests import reference
from tests.reference import AMU, CM1


def correlated(runs, samples, inefficiency, seed):
    """Unit-variance AR(1) series, whose mean has the variance inefficiency / samples."""
    memory = (inefficiency - 1) / (inefficiency + 1)
    noise = np.random.default_rng(seed).standard_normal((runs, samples + 2000))
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[:, 2000:]


@pytest.mark.parametrize(
    ("runs", "samples", "inefficiency"), [(1, 200, 1), (1, 3000, 50), (1, 20000, 10), (12, 300, 50)]
)
def test_error_bars_cover_correlated_series(runs, samples, inefficiency):
    series = [correlated(runs, samples, inefficiency, seed) for seed in range(600)]
    errors = np.array([reblocking.variance_of_mean(one, reblocking.choose_blocks(one)).error for one in series])
    assert 0.925 < np.mean(np.abs([one.mean() for one in series]) < 2 * errors) < 0.98
    assert errors.mean() == pytest.approx((inefficiency / samples / runs) ** 0.5, rel=0.1)


def test_runs_that_disagree_widen_the_error():
    series = correlated(4, 5000, 5, 0) + np.array([[0], [0], [0], [2]])
    assert reblocking.variance_of_mean(series, reblocking.choose_blocks(series)).error > 0.4


def test_constant_series_has_no_error():
    series = np.ones((1, 100))
    assert reblocking.variance_of_mean(series, reblocking.choose_blocks(series)).error == 0
    assert reblocking.drifting_samples(series) == 0


def test_drift_is_found_only_where_there_is_one():
    series = [correlated(1, 4000, 20, seed) for seed in range(200)]
    assert sum(reblocking.drifting_samples(one) > 0 for one in series) <= 2
    assert all(reblocking.drifting_samples(one - 8 * np.exp(-np.arange(4000) / 100)) >= 125 for one in series)


@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_water_relaxes_from_a_saddle_and_has_its_harmonic_frequencies(name):
    energies = hpcnn.load_potential(name).energies
    minimum = harmonic.relax(energies, np.array([[0, 0, 0], [1.8, 0, 0], [-1.8, 0, 0]]))
    assert abs(energies(minimum[None])[0]) * CM1 < (1e-3 if name == "ps-h2o" else 0.5)
    modes = harmonic.frequencies(harmonic.hessian(energies, minimum), np.array([15.994915, 1.007825, 1.007825]) * AMU)
    # Partridge and Schwenke's surface was fitted to the spectrum, whose harmonic values these are.
    np.testing.assert_allclose(modes * CM1, [1649, 3832, 3943], atol=6)


def test_start_up_bias_is_the_mean_shortfall():
    modes, times = np.array([0.002, 0.02]), np.linspace(100, 2100, 200001)
    shortfall = (modes / 2 * (1 - np.tanh(np.outer(times, modes)))).sum(axis=1).mean()
    assert harmonic.start_up_bias(modes, 100, 2000) == pytest.approx(shortfall, rel=1e-4)


def test_expectation_needs_snapshots(job):
    job.run()
    with pytest.raises(hpcnn.InputError, match=r"dmc\.snapshots"):
        hpcnn.expectation(hpcnn.read_snapshots(job.output), reference.partridge_schwenke)
