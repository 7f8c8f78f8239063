"""The guiding function and the extrapolation, apart from any job."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcnn
from hpcnn.dmc import guide_physics
from hpcnn.dmc.cpu_guided import apply_guide, guide_scratch, proposal_matrix
from hpcnn.dmc.extrapolation import BiasModel, allocate
from hpcnn.dmc.guide_choice import blank_guide
from hpcnn.dmc.guided_physics import KINETIC, LOG
from hpcnn.dmc.system import prepare_system
from hpcnn.molecule import read_xyz
from tests.jobs import ROOT

LADDER = 2.0 ** np.arange(1, -6, -1)


def random_guide(name, potential, **changes):
    potential, system = prepare_system(read_xyz(ROOT / "inputs" / f"{name}.xyz"), hpcnn.load_potential(potential))
    random = np.random.default_rng(0)
    walkers = random.normal(system.minimum, 0.15, (40, *system.minimum.shape))
    guide = replace(blank_guide(system, potential, walkers[:0]), **changes).scaled_to(walkers)
    return replace(guide, parameters=random.normal(0, 0.3, len(guide.parameters))), system.rest_masses(), walkers


def log_psi(tables, x):
    """In float64, by plain Python."""
    work = np.zeros(guide_physics.work_rows(tables.layout))
    with mock.patch.object(guide_physics, "sqrt", np.sqrt):  # a plain float would become a float32
        return guide_physics.evaluate(x.ravel(), np.zeros(x.size), work, tables.layout, tables.numbers.astype(float))[0]


@pytest.mark.parametrize(
    ("name", "potential", "changes"),
    [("ch5p", "nn-jbb-ch5p", {}), ("h2o_dimer", "qtip4pf", {}), ("h2o", "ps-h2o", {"anchored": np.ones(3, bool)})],
)
def test_derivatives_match_finite_differences(name, potential, changes):
    guide, masses, walkers = random_guide(name, potential, **changes)
    atoms, x, step = len(masses), walkers[0], 1e-4
    tables, matrix = guide.tables(np.arange(atoms), masses), proposal_matrix(atoms, 1)
    matrix[: 3 * atoms, 0] = x.ravel()
    apply_guide(matrix, 1, atoms, tables.layout, tables.numbers, guide_scratch(atoms, tables.layout))
    centre = log_psi(tables, x)
    up, down = np.array([[log_psi(tables, x.ravel() + s * move) for move in np.eye(x.size)] for s in (step, -step)])
    slopes, curvatures = (up - down) / (2 * step), (up + down - 2 * centre) / step**2
    assert matrix[6 * atoms + LOG, 0] == pytest.approx(centre, abs=1e-4)
    np.testing.assert_allclose(matrix[3 * atoms + 1 : 6 * atoms + 1, 0], slopes, atol=1e-4)
    kinetic = -0.5 * ((curvatures + slopes**2) / np.repeat(masses, 3)).sum()
    assert matrix[6 * atoms + KINETIC, 0] == pytest.approx(kinetic, abs=2e-7)


@pytest.mark.parametrize(
    ("name", "potential", "exchange"),
    [("ch5p", "nn-jbb-ch5p", [0, 3, 1, 5, 2, 4]), ("h2o_dimer", "qtip4pf", [3, 5, 4, 0, 1, 2])],
)
def test_like_atoms_are_alike_and_their_order_is_free(name, potential, exchange):
    guide, masses, walkers = random_guide(name, potential)
    order, reverse = np.arange(len(masses)), np.arange(len(masses))[::-1]
    expected = log_psi(guide.tables(order, masses), walkers[0])
    assert log_psi(guide.tables(order, masses), walkers[0][exchange]) == pytest.approx(expected, abs=1e-5)
    assert log_psi(guide.tables(reverse, masses), walkers[0][reverse]) == pytest.approx(expected, abs=1e-5)


@given(st.floats(0.01, 100), st.floats(0.01, 100), st.integers(0, 1000))
def test_the_planned_steps_reach_the_goal(bias, noise, done):
    model = BiasModel(np.array([1, 1.5, 2]), bias * np.array([0.5, 0.06, 0.04]))
    before = np.eye(len(LADDER))[0] * done
    steps = allocate(model, LADDER, noise / LADDER, before, 1.0)
    weights, *errors = model.combine(LADDER, noise / LADDER / steps)
    assert (steps >= before).all() and np.hypot(*errors) <= 1.001 and weights.sum() == pytest.approx(1)
    assert done or np.hypot(*errors) > 0.98


def test_a_bias_far_beyond_its_expected_size_is_still_removed():
    times, variances = np.array([2, 0.5, 0.25]), np.full(3, 0.01)
    energies = 100 + 30 * times - 2 * times**2
    model = BiasModel(np.array([1, 1.5, 2]), np.array([0.5, 0.06, 0.04])).widened(times, energies, variances)
    weights, *errors = model.combine(times, variances)
    assert abs(weights @ energies - 100) < 2 * np.hypot(*errors) < 1.5
