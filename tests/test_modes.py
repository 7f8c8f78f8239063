"""Whole jobs with a node, an adiabatic ramp, a trial function and each kind of start, against exact answers."""

import numpy as np
import pytest

import hpcnn
from hpcnn.errors import InputError
from hpcnn.units import CM1_PER_HARTREE
from tests.jobs import EXACT_H2O_SHIFT, EXACT_ZPE
from tests.systems import MASS, OMEGA, agrees, model, oscillator_level, script

SIZE = {"walkers": 4000, "steps": 2200, "equilibration": 200}
STRETCH = {"coordinate": "r(1,2) - r(1,3)"}
TRIALS = f"""
    alpha = 0.8 * {MASS * OMEGA}
    def even(x):
        return np.exp(-alpha * x**2 / 2).squeeze()
    def derivatives(x):
        return -alpha * x, (alpha * x) ** 2 - alpha
    def odd(x):
        return x[:, 0, 0] * even(x)
    def position(x, step):
        return x[:, 0, 0]
    def late(x, step):
        return x[:, 0, 0] * (np.nan if step == 30 else 1)
"""


@pytest.fixture(autouse=True)
def _functions(job):
    script(job.folder, TRIALS)


def test_antisymmetric_stretch_of_water(job):
    result = job.set(**SIZE, node=STRETCH, weighting="continuous").run()
    shift = EXACT_H2O_SHIFT[10] - 5.5  # the extra quantum adds omega^3 dtau^2 / 24
    agrees(result.zpe_cm1, result.zpe_error_cm1, EXACT_ZPE["H2O"] + 3755.01 + shift, 8)


@pytest.mark.parametrize(
    "node", [{"coordinate": "x(1)", "side": "below"}, {"python": "own.py:position", "g_matrix": 1 / MASS}]
)
def test_first_excited_state_of_an_oscillator(job, node):
    # Without the recrossing correction this would be several hundred cm-1 too low.
    result = model(job).set(**SIZE, node=node).run()
    agrees(result.zpe_cm1, result.zpe_error_cm1, oscillator_level(1, 10), 8)


def test_adiabatic_mean_square_of_an_oscillator(job):
    ramp = {"coordinate": "x(1)", "power": 2, "initial_lambda": -0.1, "lambda_change": 0.2 / 8000}
    result = model(job).set(**SIZE, weighting="continuous", adiabatic=ramp).set(steps=8200, walkers=1000).run()
    agrees(result.expectation, result.expectation_error, 1 / (2 * MASS * OMEGA * np.hypot(1, 5 * OMEGA)), 6e-4)
    agrees(result.zpe_cm1, result.zpe_error_cm1, oscillator_level(0, 10), 5)
    assert result.converged
    with pytest.raises(InputError, match="equilibration is 200 in the file"):
        job.set(equilibration=300).run()


@pytest.mark.parametrize(
    ("trial", "quanta"),
    [({"python": "own.py:even", "derivatives": "own.py:derivatives"}, 0), ({"python": "own.py:odd"}, 1)],
)
def test_trial_function_of_an_oscillator(job, trial, quanta):
    result = model(job).set(**SIZE, trial=trial).set(walkers=1000, time_step=2).run()
    agrees(result.zpe_cm1, result.zpe_error_cm1, (quanta + 0.5) * OMEGA * CM1_PER_HARTREE, 5)


def test_each_start_gives_waters_energy_and_stored_walkers_need_no_equilibration(job):
    exact = EXACT_ZPE["H2O"] + EXACT_H2O_SHIFT[10]
    result = job.set(**SIZE, start="harmonic").run()
    agrees(result.zpe_cm1, result.zpe_error_cm1, exact, 8)
    job.output.rename(job.folder / "first.h5")
    result = job.set(start="first.h5", walkers=40000, steps=10, equilibration=0, seed=2).run()
    assert result.zpe_cm1 == pytest.approx(exact, abs=250)  # from the minimum, these steps give about 3,000
    with pytest.raises(InputError, match="one of the job's inputs"):
        job.set(start="job.h5").run(overwrite=True)


@pytest.mark.parametrize(
    "keys",
    [
        {
            "start": "harmonic",
            "node": STRETCH,
            "adiabatic": {"coordinate": "r(2,3)", "initial_lambda": -0.002, "lambda_change": 1e-4},
        },
        {"start": "walkers.npy", "trial": {"python": "own.py:even", "derivatives": "own.py:derivatives"}},
    ],
    ids=["node and ramp", "trial"],
)
@pytest.mark.long
def test_two_ranks_and_a_restart_change_no_bit(job, keys):
    np.save(job.folder / "walkers.npy", np.random.default_rng(0).normal(0, 0.2, (200, 1, 1)))
    if "trial" in keys:
        model(job)
    job.set(**keys, walkers=301, steps=60, equilibration=20).run()
    whole = job.contents()
    done = job.set(steps=35).command("--overwrite", ranks=2)
    assert hpcnn.read_result(job.output).ranks == 2, done.stderr
    (job.folder / "walkers.npy").unlink()
    job.set(steps=60).run()
    assert job.contents() == whole


def test_a_fault_in_the_middle_of_a_run_is_named(job):
    with pytest.raises(hpcnn.JobError, match=r"own.py:late' returned NaN"):
        model(job).set(node={"python": "own.py:late"}).run()
