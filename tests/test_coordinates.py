"""Names, internal coordinates, the Eckart frame and the statistics of snapshots, without any DMC."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from scipy.spatial.transform import Rotation

import hpcnn
from hpcnn.analysis import coordinates, harmonic
from hpcnn.analysis.eckart import EckartFrame
from hpcnn.analysis.short_series import standard_error
from hpcnn.analysis.wavefunction import Snapshot, joint_projection
from hpcnn.molecule import read_xyz, substituted
from hpcnn.units import ANGSTROM_PER_BOHR
from hpcnn.wave.naming import Atoms
from hpcnn.wave.quantities import broken_bonds
from tests.jobs import ROOT

WATER, DIMER, CH5 = (read_xyz(ROOT / "inputs" / f"{name}.xyz") for name in ("h2o", "h2o_dimer", "ch5p"))


def tumbling(x, seed=0):
    random = np.random.default_rng(seed)
    return x @ Rotation.random(len(x), rng=random).as_matrix() + random.normal(0, 9, (len(x), 1, 3))


def shaken(geometry, count, width=0.1):
    return geometry + np.random.default_rng(1).normal(0, width, (count, *geometry.shape))


def test_internal_coordinates_of_a_known_chain():
    turns = np.array([-179.0, -60, 0, 35, 120])
    # Seen along the middle bond, which is z, a positive turn about z is clockwise.
    ends = Rotation.from_rotvec(np.outer(turns, [0, 0, 1]), degrees=True).apply([3**0.5, 0, 4])
    x = tumbling(np.array([[[1, 0, 0], [0, 0, 0], [0, 0, 3], end] for end in ends]))
    np.testing.assert_allclose(coordinates.distances(x, np.array([[1, 2], [3, 2]])) / ANGSTROM_PER_BOHR, [[3, 2]] * 5)
    np.testing.assert_allclose(coordinates.angles(x, np.array([[0, 1, 2], [1, 2, 3]])), [[90, 120]] * 5)
    found = coordinates.dihedrals(x, np.array([[0, 1, 2, 3], [3, 2, 1, 0]]))
    np.testing.assert_allclose(found.T, [turns, turns], atol=1e-9)


@pytest.mark.parametrize(
    ("molecule", "name", "members"),
    [
        (DIMER, "O-H", "1-2 1-3 4-5 4-6"),
        (DIMER, "h - o", "1-2 1-3 4-5 4-6"),
        (DIMER, "O..H", "1-5 1-6 2-4 3-4"),
        (DIMER, "O-O", "1-4"),
        (DIMER, "H-O-H", "2-1-3 5-4-6"),
        (DIMER, "4-H", "4-5 4-6"),
        (DIMER, "3-4,4-3,1-2", "3-4 1-2"),
        (DIMER, "1-H...O", "1-2-4 1-3-4"),
        (DIMER, "3-O-O-H", "3-1-4-5 3-1-4-6"),
        (DIMER, "O..H@1-2", "O..H@1 O..H@2"),
        (substituted(DIMER, "O H D O H H"), "O-H", "1-2 4-5 4-6"),
        (substituted(DIMER, "18O H D O H H"), "18O-D", "1-3"),
    ],
)
def test_names_stand_for_the_atoms_that_a_chemist_means(molecule, name, members):
    assert sorted(Atoms(molecule).coordinate(name).members) == sorted(members.split())


def test_the_usual_names_cover_every_pair_and_bonded_angle():
    def counts(molecule):
        return {name: len(Atoms(molecule).coordinate(name).members) for name in Atoms(molecule).usual_names()}

    assert counts(CH5) == {"C-H": 5, "H..H": 10, "H-C-H": 10}
    assert counts(DIMER) == {"O-H": 4, "O..O": 1, "O..H": 4, "H..H": 6, "H-O-H": 2}
    heavy = counts(replace(CH5, masses_amu=np.array([12, 2.014, 1, 1, 1, 1])))
    assert heavy["C-H(2.014)"] == 1 and sorted(heavy.values()) == [1, 4, 4, 4, 6, 6]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("OH", "not a coordinate"),
        ("O-", "not a coordinate"),
        ("0-1", "from 1 to 3"),
        ("O-D", "atoms are O, H"),
        ("O-O", "The molecule has O-H, H..H, H-O-H"),
        ("1-1", "No different atoms"),
        ("O-H,H-O-H", "mixes"),
        ("O-H@3", "rank from 1 to 2"),
    ],
)
def test_bad_names_are_explained(name, message):
    with pytest.raises(hpcnn.InputError, match=message):
        Atoms(WATER).coordinate(name)


def test_ranks_follow_atoms_that_change_places():
    shortest = Atoms(CH5).coordinate("H-H@1")
    np.testing.assert_allclose(shortest(CH5.geometry[[[0, 1, 2, 3, 4, 5], [0, 4, 3, 5, 1, 2]]]), 0.95175, atol=1e-5)


def test_a_map_pairs_values_that_belong_together():
    bond, angle, apart = map(Atoms(DIMER).coordinate, ("O-H", "H-O-H", "O-O"))
    assert bond.pairing(angle).tolist() == [[0, 0], [1, 0], [2, 1], [3, 1]]
    assert bond.pairing(bond).tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    assert len(bond.pairing(apart)) == 4
    with pytest.raises(hpcnn.InputError, match="one and the same"):
        apart.pairing(apart)


def test_a_proton_that_has_moved_on_is_noticed():
    x = np.array([DIMER.geometry] * 3 + [DIMER.geometry[[0, 1, 4, 3, 2, 5]]])
    bond, numbered = map(Atoms(DIMER).coordinate, ("O-H", "1-3"))
    assert "broken in 25%" in broken_bonds([bond], DIMER, Snapshot(0, 0, x, np.ones(4), np.ones(4)))[0]
    assert not broken_bonds([numbered], DIMER, Snapshot(0, 0, x, np.ones(4), np.ones(4)))
    assert not broken_bonds([bond], DIMER, Snapshot(0, 0, x, np.ones(4), np.array([1, 1, 1, 0])))


@pytest.mark.parametrize("molecule", [WATER, DIMER, CH5])
def test_alignment_meets_the_eckart_conditions_without_mirroring(molecule):
    masses, x = molecule.masses_amu, shaken(molecule.geometry, 50)
    frame = EckartFrame(molecule.geometry, masses)
    aligned = frame.align(tumbling(x))
    np.testing.assert_allclose(aligned, frame.align(x), atol=1e-9)
    np.testing.assert_allclose(masses @ aligned, 0, atol=1e-9)
    np.testing.assert_allclose(masses @ np.cross(frame.reference, aligned), 0, atol=1e-9)
    np.testing.assert_allclose(
        EckartFrame(tumbling(molecule.geometry[None])[0], masses).reference, frame.reference, atol=1e-8
    )
    assert not frame.is_rearranged(aligned).any()
    if molecule is not WATER:
        chain = np.array([[1, 0, 3, 4]])
        np.testing.assert_allclose(coordinates.dihedrals(aligned, chain), coordinates.dihedrals(x, chain))
        assert frame.is_rearranged(frame.align(x[:, [0, 4, 2, 3, 1, 5]])).all()


def test_effective_constants_are_those_of_watsons_hamiltonian():
    """mu is the inverse of the inertia less the Coriolis terms, here summed over explicit normal modes."""
    masses = WATER.masses_amu
    frame = EckartFrame(WATER.geometry, masses)
    force_constants = harmonic.hessian(hpcnn.load_potential("ps-h2o").energies, frame.reference)
    modes = harmonic.vibrations(force_constants, masses, np.inf)
    modes /= np.sqrt((modes**2).sum(axis=2) @ masses)[:, None, None]
    (x,) = frame.align(shaken(WATER.geometry, 1, 0.2))
    inertia = masses @ (x**2).sum(axis=1) * np.eye(3) - (x.T * masses) @ x
    coriolis = masses @ np.cross(x - frame.reference, modes)
    np.testing.assert_allclose(frame.rigid_constants(x[None])[0], np.diag(np.linalg.inv(inertia)) / 2)
    expected = np.diag(np.linalg.inv(inertia - coriolis.T @ coriolis)) / 2
    np.testing.assert_allclose(frame.effective_constants(x[None])[0], expected, rtol=1e-6)


def test_a_diatomic_has_its_exact_constant():
    geometry = np.array([[0, 0, 0], [0, 2.0, 0]])
    frame, x = EckartFrame(geometry, np.array([1.0, 3.0])), tumbling(shaken(geometry, 20))
    exact = 1 / (2 * 0.75 * ((x[:, :1] - x[:, 1:]) ** 2).sum(axis=2)) * [1, 1]
    assert frame.axes == "BC"
    np.testing.assert_allclose(frame.effective_constants(frame.align(x)), exact)
    np.testing.assert_allclose(frame.rigid_constants(frame.align(x)), exact)


@pytest.mark.parametrize(
    ("runs", "samples", "memory"), [(1, 10, 0), (1, 10, 0.5), (1, 20, 0.6), (1, 50, 0.8), (8, 1, 0)]
)
def test_two_errors_cover_a_few_correlated_snapshots(runs, samples, memory):
    noise = np.random.default_rng(0).standard_normal((1000, runs, samples + 50))
    series = signal.lfilter([1], [1, -memory], noise)[..., 50:]
    means, errors = series.mean(axis=(1, 2)), np.array(list(map(standard_error, series)))
    assert 0.89 < np.mean(abs(means) < 2 * errors) < 0.99  # this share has an error of 0.01
    assert memory or np.median(errors) < 1.4 * means.std()


def test_a_map_agrees_with_numpy_and_ignores_the_weights_for_psi():
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((9000, 2, 3)), random.poisson(1, 9000) * 1.0
    snapshots = [Snapshot(step // 5, step, x, np.full(9000, np.nan), weights) for step in range(8)]
    edges = [np.linspace(-1, 2, 7), np.array([-1, 0, 0.1, 3])]
    _, density, error, outside = joint_projection(snapshots, [lambda x: x[:, :, 0], lambda x: x[:, 0, 1]], edges)
    expected = (
        sum(np.histogram2d(x[:, n, 0], x[:, 0, 1], edges, weights=weights)[0] for n in (0, 1)) / 2 / weights.sum()
    )
    np.testing.assert_allclose(density * np.outer(*map(np.diff, edges)), expected)
    assert outside == pytest.approx(1 - expected.sum()) and not error.any()


def test_whole_numbers_fall_in_the_bins_that_they_start():
    x = np.arange(11.0).reshape(11, 1, 1) * np.ones(3)
    found = hpcnn.projection([Snapshot(0, 0, x, np.ones(11), np.ones(11))] * 8, lambda x: x[:, 0, 0], 10)
    np.testing.assert_allclose(found.density * 11, [1] * 9 + [2])
