"""Whole runs against exact answers. benchmarks/accuracy.py repeats the water cases with smaller error bars."""

import h5py
import numpy as np
import pytest
from scipy import integrate

import hpcnn
from tests.jobs import EXACT_H2O_SHIFT, EXACT_ZPE, WATER
from tests.reference import AMU, CM1

HYDROGEN, FLUORINE = 1.00782503223 * AMU, 18.99840316 * AMU
BOTH_WEIGHTINGS = pytest.mark.parametrize("weighting", ["discrete", "continuous"])


def assert_agrees(value, error, exact, largest_error):
    assert error < largest_error
    assert abs(value - exact) < 3 * error


def assert_zpe(result, exact, largest_error):
    assert result.complete and result.converged, result.notes
    assert_agrees(result.zpe_cm1, result.zpe_error_cm1, exact, largest_error)


def assert_moments(job, distance, exact, largest_share):
    for power in (1, 2):
        estimate = hpcnn.expectation(hpcnn.read_snapshots(job.output), lambda x, n=power: distance(x) ** n)
        assert_agrees(*estimate, exact[power], power * largest_share * exact[power])


def atom_in_a_well(job, omega):
    job.geometry("1\n\nH 0.05 0 0")
    return job.plug_in(f"return {HYDROGEN * omega**2 / 2} * np.einsum('nij,nij->n', x, x) - 76.4")


@BOTH_WEIGHTINGS
def test_harmonic_oscillator(job, weighting):
    omega, time_step = 0.01, 5.0
    atom_in_a_well(job, omega).set(
        walkers=8000, steps=6400, equilibration=400, time_step=time_step, weighting=weighting
    )
    result = job.set(snapshots={"every": 100, "descendant_steps": 80}).run()
    exact = 3 * np.arcsinh(omega * time_step / 2) / time_step * CM1
    assert_zpe(result, exact, 3.5)
    assert result.harmonic_zpe_cm1 + result.time_step_bias_cm1 == pytest.approx(exact, abs=0.01)
    width = (HYDROGEN * omega) ** -0.5
    moments = {1: 2 * width / np.pi**0.5, 2: 1.5 * width**2}
    assert_moments(job, lambda x: np.linalg.norm(x[:, 0], axis=1), moments, 0.003)


@BOTH_WEIGHTINGS
def test_morse_oscillator(job, weighting):
    """A diatomic's rotationless ground state solves the one-dimensional problem exactly."""
    depth, steepness, bond, mass = 0.2, 1.1, 1.75, HYDROGEN * FLUORINE / (HYDROGEN + FLUORINE)
    job.geometry("2\n\nH 0 0 0\nF 0 0 0.95").plug_in(
        f"d = x[:, 0] - x[:, 1]\nreturn {depth} * (1 - np.exp(-{steepness} * (np.sqrt((d * d).sum(1)) - {bond}))) ** 2"
    )
    job.set(walkers=5000, steps=8400, equilibration=400, time_step=3.0, weighting=weighting)
    result = job.set(snapshots={"every": 150, "descendant_steps": 120}).run()
    omega = steepness * (2 * depth / mass) ** 0.5
    assert_zpe(result, (omega / 2 - omega**2 / (16 * depth)) * CM1 + result.time_step_bias_cm1, 2.5)
    r, size = np.linspace(1, 3.5, 2001), 2 * depth / omega
    z = 2 * size * np.exp(-steepness * (r - bond))
    density = z ** (2 * size - 1) * np.exp(-z)
    moments = {n: integrate.simpson(density * r**n, x=r) / integrate.simpson(density, x=r) for n in (1, 2)}
    assert_moments(job, lambda x: np.linalg.norm(x[:, 0] - x[:, 1], axis=1), moments, 0.0006)


@BOTH_WEIGHTINGS
@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_water(job, name, weighting):
    job.set("potential", name=name).set(walkers=10000, steps=12200, equilibration=200, weighting=weighting)
    assert_zpe(job.run(), EXACT_ZPE["H2O"] + EXACT_H2O_SHIFT[10.0], 1.8)


@pytest.mark.parametrize(("isotopologue", "deuterons"), [("HOD", 1), ("D2O", 2)])
def test_isotopologues(job, isotopologue, deuterons):
    job.geometry(WATER.replace("\nH", "\nD", deuterons)).set(
        walkers=20000, steps=8400, equilibration=400, time_step=5.0
    )
    result = job.run()
    assert_zpe(result, EXACT_ZPE[isotopologue] + result.time_step_bias_cm1, 2)


def test_predicted_time_step_bias_is_close_to_the_exact_shift(job):
    assert job.run().time_step_bias_cm1 == pytest.approx(EXACT_H2O_SHIFT[10.0], abs=0.15)


@BOTH_WEIGHTINGS
def test_error_bars_cover_the_exact_value(job, weighting):
    job.set(walkers=1000, steps=1700, equilibration=200, weighting=weighting)
    results = [job.set(seed=seed).run(overwrite=True) for seed in range(100)]
    misses = np.array([result.zpe_cm1 for result in results]) - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[10.0]
    errors = np.array([result.zpe_error_cm1 for result in results])
    assert (abs(misses) < 2 * errors).sum() >= 90
    assert errors.mean() == pytest.approx(misses.std(ddof=1), rel=0.25)
    assert sum(result.converged for result in results) >= 97


def test_population_bias_is_removed(job):
    result = job.set(walkers=400, steps=40200, equilibration=200, runs=4).run()
    exact = EXACT_ZPE["H2O"] + EXACT_H2O_SHIFT[10.0]
    assert result.mean_reference_energy_cm1 - exact > 3 * result.zpe_error_cm1
    assert_zpe(result, exact, 2.5)


def test_too_few_walkers_are_not_converged(job):
    result = job.set(walkers=40, steps=5000, equilibration=200).run()
    assert not result.converged and "walkers" in result.notes[0]


def test_reference_energy_follows_equation_4(job):
    job.run()
    with h5py.File(job.output) as file:
        reference, potential, population = (
            file["trace"][n][0] for n in ("reference_energy", "mean_potential", "population")
        )
    np.testing.assert_allclose(reference, potential - 0.5 / 10.0 * (population - 500) / 500, atol=1e-15)


def test_masses_that_change(job):
    """Water that is made heavy during equilibration ends as D2O."""
    factors = [1, 2.01410178 / 1.00782503, 2.01410178 / 1.00782503]
    job.set(walkers=10000, steps=4600, equilibration=1000, time_step=5.0)
    result = job.set(mass_ramp={"start": 200, "stop": 600, "final_factor": factors}).run()
    assert_zpe(result, EXACT_ZPE["D2O"] + result.time_step_bias_cm1, 4)


def test_masses_change_by_a_constant_ratio_and_void_the_zpe(job):
    atom_in_a_well(job, 0.01).set(walkers=4000, steps=3000, equilibration=500, time_step=4.0)
    result = job.set(mass_ramp={"start": 1000, "stop": 3000, "final_factor": 0.25}).run()
    assert result.complete and not result.converged and result.zpe_cm1 is None
    with h5py.File(job.output) as file:
        halfway = file["trace/reference_energy"][0, 1900:2100].mean()
    assert halfway == pytest.approx(0.015 * 2**0.5, rel=0.015)


def test_short_run_says_what_it_needs_and_that_is_enough(job):
    for steps in (51, 70, 150):
        result = job.set(walkers=2000, steps=steps).run(overwrite=True)
        assert result.complete and not result.converged and result.zpe_cm1 > 3000
        assert "NOT CONVERGED" in str(result) and "too short" in str(result)
        assert job.set(steps=result.steps_needed).run().converged


def test_unequilibrated_run_says_so_and_is_mended_without_starting_again(job):
    result = job.set(walkers=10000, steps=2000, equilibration=0).run()
    assert not result.converged and "not equilibrated" in result.notes[0]
    mended = job.set(equilibration=result.equilibration_needed).run()
    assert mended.converged and mended.walker_steps == result.walker_steps
