"""The fused step and the comb, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcnn
from hpcnn.dmc.cpu_step import step_kernel
from hpcnn.dmc.feedback import COUNT, EXCESS, FAULTS, SQUARES, TALLY_SIZE, WEIGHT
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.dmc.population import Population
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.tiles import allocate, allocate_scratch
from hpcnn.potentials.base import DATA, tabulated
from hpcnn.potentials.model import read_model
from hpcnn.runtime.ranks import Ranks
from tests import reference

STREAM, REFERENCE, TIME_STEP = (5, 6, 7, 8), 0.02, 20.0
WIDTHS = np.sqrt(TIME_STEP / np.array([29156.0, 1837.0, 3671.0])).astype(np.float32)


def step(x, weights=None, first=0, name="ps-h2o", energies=None, room=None):
    """Returns the new matrix's columns, and the tally."""
    continuous, count = weights is not None, len(x)
    source = allocate(10 + continuous, count)
    source[:] = np.nan  # the padding must never count
    source[:9, :count], source[9, :count] = x.reshape(count, 9).T, np.arange(first, first + count)
    if continuous:
        source[10, :count] = weights
    potential = hpcnn.load_potential(name)
    surface, numbers = potential.surface, potential.numbers.astype(np.float32)
    if energies is not None:
        surface, numbers = tabulated, np.append(energies, np.full(WIDTH, np.nan)).astype(np.float32)
    target, tally = allocate(len(source), room or 64 * count), np.zeros(TALLY_SIZE, np.int64)
    scratch = allocate_scratch(len(source) + potential.scratch_rows)
    step_kernel(surface, continuous, potential.outside_error_hartree > 0)(
        source,
        count,
        first,
        STREAM,
        WIDTHS,
        REFERENCE,
        TIME_STEP,
        -0.2,
        potential.layout,
        numbers,
        np.zeros(0, np.float32),
        scratch,
        target,
        tally,
    )
    return target[:, : tally[COUNT]].T, tally


@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_step_matches_float64(name):
    x = reference.distorted_water(1003, 0.15)
    normals, chance = reference.deviates(np.arange(len(x)), 3, STREAM)
    moved = x + normals * WIDTHS[:, None]
    energy = (
        reference.partridge_schwenke(moved)
        if name == "ps-h2o"
        else reference.network(read_model(DATA / f"{name}.h5"), moved)
    )
    excess = (energy - REFERENCE) * TIME_STEP
    growth = np.exp(-excess)

    copies = np.floor(growth + chance).astype(int)
    assert {0, 1, 2} <= set(copies)
    walkers, tally = step(x, name=name)
    np.testing.assert_array_equal(walkers[:, 9], np.repeat(np.arange(len(x)), copies))
    np.testing.assert_allclose(walkers[:, :9], np.repeat(moved, copies, axis=0).reshape(-1, 9), atol=2e-6)
    np.testing.assert_allclose(tally[[WEIGHT, EXCESS]] / FIXED_ONE, [growth.sum(), growth @ excess], atol=2e-3)

    before = np.random.default_rng(1).uniform(0.2, 2, len(x))
    after = before * growth
    walkers, tally = step(x, before, name=name)
    np.testing.assert_allclose(walkers[:, 10], after, atol=5e-5)
    sums = [after.sum(), after @ excess, after @ after]
    np.testing.assert_allclose(tally[[WEIGHT, EXCESS, SQUARES]] / FIXED_ONE, sums, atol=5e-3)
    assert tally[FAULTS] == 0


@given(
    count=st.integers(1, 150),
    cut=st.floats(0, 1),
    continuous=st.booleans(),
    name=st.sampled_from(["ps-h2o", "nn-ps-h2o"]),
)
def test_any_split_gives_the_same_bits(count, cut, continuous, name):
    x, cut = reference.distorted_water(count), int(cut * count)
    whole, *parts = (
        step(x[a:b], np.full(b - a, 0.7) if continuous else None, a, name, room=1000)
        for a, b in ((0, count), (0, cut), (cut, count))
    )
    assert whole[0].tobytes() == np.concatenate([walkers for walkers, _ in parts]).tobytes()
    np.testing.assert_array_equal(whole[1], parts[0][1] + parts[1][1])


@given(st.lists(st.integers(0, 40), min_size=1, max_size=100))
def test_any_pattern_of_births_and_deaths_keeps_the_order(copies):
    _, chance = reference.deviates(np.arange(len(copies)), 3, STREAM)
    growth = np.maximum(np.array(copies) + 0.5 - chance, 1e-9)
    x, energies = reference.distorted_water(len(copies)), REFERENCE - np.log(growth) / TIME_STEP
    walkers, _ = step(x, energies=energies)
    np.testing.assert_array_equal(walkers[:, 9], np.repeat(np.arange(len(copies)), copies))
    # With no room, the births are still counted, so that the step can be repeated with enough.
    assert step(x, energies=energies, room=1)[1][COUNT] == sum(copies)


@pytest.mark.parametrize("energy", [np.nan, np.inf, -np.inf, -0.21, -0.195])
@pytest.mark.parametrize("walker", [0, 17, 36])
def test_one_unsound_walker_is_flagged(energy, walker):
    energies = np.full(37, REFERENCE)
    energies[walker] = energy
    for weights in (None, np.ones(37)):
        assert step(reference.distorted_water(37), weights, energies=energies)[1][FAULTS] == 1


def check_comb(weights, chance):
    population = Population(0, 1, 5, len(weights), Ranks())
    population.weights[:] = weights
    population.become_ancestors()
    fixed = np.rint(population.weights.astype(np.float64) * FIXED_ONE).astype(np.int64)
    population.comb(fixed.sum(keepdims=True), chance, allocate(5, 0))
    copies = np.bincount(population.ancestors, minlength=len(weights))
    expected = fixed * (len(weights) / fixed.sum())
    assert copies.sum() == len(weights) and (np.diff(population.ancestors) >= 0).all()
    assert (np.abs(copies - expected) < 1).all()
    np.testing.assert_allclose(population.weights, fixed.mean() / FIXED_ONE, rtol=1e-7)
    return copies


@given(st.lists(st.floats(0, 50), max_size=200), st.sampled_from([0, 2**32 - 1]) | st.integers(0, 2**32 - 1))
def test_comb_gives_the_floor_or_ceiling(weights, chance):
    check_comb([*weights, 1.0, 0.0], chance)


def test_comb_at_scale_and_with_extreme_weights():
    check_comb(np.random.default_rng(0).exponential(size=10**7), 2**32 - 1)
    assert check_comb([1e-300, 1, 1e6], 2**31).tolist() == [0, 0, 3]


def test_comb_is_unbiased():
    weights = np.array([0.1, 2.3, 0.6, 1.0])
    mean = np.mean([check_comb(weights, chance) for chance in range(2**21, 2**32, 2**22)], axis=0)
    np.testing.assert_allclose(mean, weights, atol=1e-3)
