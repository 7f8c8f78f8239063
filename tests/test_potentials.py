"""Built-in surfaces, descriptors, networks and model files."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import hpcnn
from hpcnn.potentials.base import DATA
from hpcnn.potentials.descriptors import DESCRIPTORS, Descriptor
from hpcnn.potentials.model import PAPER_TRANSFORM, Transform, read_model, write_model
from hpcnn.potentials.network import network_potential
from tests import reference
from tests.reference import CM1

# r1 and r2 in bohr, the angle in radians, and hartree above the minimum on the Partridge-Schwenke surface.
KNOWN_WATER_ENERGIES = [
    (1.816823276948, 1.788801750349, 1.848998226663, 0.000178042395),
    (2.029595942210, 1.951467805239, 1.945336286799, 0.016761284385),
    (1.885625806094, 2.298331370427, 1.416755578468, 0.045218395640),
    (2.390866895717, 3.148924680530, 1.101228360335, 0.179384563720),
]


def water_at(r1, r2, angle):
    x = np.zeros((np.size(r1), 3, 3))
    x[:, 1, 0], x[:, 2, 0], x[:, 2, 1] = r1, r2 * np.cos(angle), r2 * np.sin(angle)
    return x


def features(name, elements, x):
    return Descriptor(name, tuple(elements)).features(x)


def scattered(count, atoms, seed=0):
    lattice = 2.2 * np.array(list(np.ndindex(3, 2, 2)))[:atoms]
    return lattice + 0.3 * np.random.default_rng(seed).standard_normal((count, atoms, 3))


def test_partridge_schwenke_matches_known_energies():
    *geometry, energies = np.array(KNOWN_WATER_ENERGIES).T
    np.testing.assert_allclose(hpcnn.load_potential("ps-h2o").energies(water_at(*geometry)), energies, atol=1e-11)


def test_partridge_schwenke_matches_the_formula():
    x = reference.distorted_water(2001, 0.3)
    np.testing.assert_allclose(
        hpcnn.load_potential("ps-h2o").energies(x), reference.partridge_schwenke(x), 1e-11, 1e-12
    )


@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_water_is_invariant(name):
    energies, x = hpcnn.load_potential(name).energies, reference.distorted_water(500)
    moved = x[:, [0, 2, 1]] @ Rotation.random(rng=1).as_matrix() + 1000.0
    np.testing.assert_allclose(energies(moved) * CM1, energies(x) * CM1, rtol=1e-5, atol=0.2)


def test_shipped_network_is_as_accurate_as_it_says():
    x = reference.distorted_water(20000, 0.15, seed=11)
    errors = (hpcnn.load_potential("nn-ps-h2o").energies(x) - reference.partridge_schwenke(x)) * CM1
    stated = read_model(DATA / "nn-ps-h2o.h5").provenance["ground_state_mae_cm1"]
    assert np.abs(errors).mean() < 1.5 * stated < 1
    assert abs(errors.mean()) < 0.1


def test_shipped_network_has_no_hole():
    """From collided atoms to dissociation, it is never low where the true surface is high."""
    lengths = np.geomspace(0.4, 40, 120)
    x = water_at(*(axis.ravel() for axis in np.meshgrid(lengths, lengths, np.linspace(0.02, np.pi, 60))))
    network, source = (hpcnn.load_potential(name).energies(x) * CM1 for name in ("nn-ps-h2o", "ps-h2o"))
    assert (network > np.minimum(0.9 * source - 5, 25000)).all()


@pytest.mark.parametrize("name", DESCRIPTORS)
@pytest.mark.parametrize("elements", ["HH", "HOH", "CHHHHH", "OHHOHH", "NHCHOHHCHHO"])
def test_descriptor_matches_float64(name, elements):
    x = scattered(101, len(elements))
    np.testing.assert_allclose(features(name, elements, x), reference.descriptor(name, elements, x), rtol=3e-6)


def test_sorting_is_blind_to_labels_and_survives_ties():
    x = scattered(50, 6)
    np.testing.assert_allclose(
        features("sorted-coulomb", "OHHOHH", x[:, [3, 2, 4, 0, 5, 1]]), features("sorted-coulomb", "OHHOHH", x), 1e-5
    )
    methane = np.array([[[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]], dtype=float)
    np.testing.assert_allclose(features("sorted-coulomb", "CHHHH", methane)[0], [12**0.5] * 4 + [8**-0.5] * 6, 1e-6)


@given(
    elements=st.sampled_from(["OH", "OHH", "CHHHHH", "OHHOHHOHH"]),
    name=st.sampled_from(list(DESCRIPTORS)),
    hidden=st.lists(st.integers(1, 130), min_size=1, max_size=4),
    transform=st.sampled_from([Transform(), Transform(floor=0.0, shift_cm1=3.0), PAPER_TRANSFORM]),
    count=st.integers(0, 70),
)
def test_network_matches_float64(elements, name, hidden, transform, count):
    model, x = reference.random_model(elements, name, hidden, transform), scattered(count, len(elements))
    result = network_potential(model, "test").energies(x)
    np.testing.assert_allclose(result * CM1, reference.network(model, x) * CM1, rtol=3e-5, atol=2e-5)


@pytest.mark.parametrize("name", ["ps-h2o", "nn-ps-h2o"])
def test_energies_checks_its_argument(name):
    energies = hpcnn.load_potential(name).energies
    with pytest.raises(hpcnn.InputError, match=r"shape \(n, 3, 3\), for O H H"):
        energies(reference.WATER)
    x = reference.distorted_water(4)
    x[[0, 1, 2], [0, 1, 2]] = np.nan
    assert np.isnan(energies(x)).tolist() == [True, True, True, False]
    assert energies(np.asfortranarray(x)[::-1])[0] == energies(x.tolist())[3]


def test_model_file_round_trip(tmp_path):
    model, x = reference.random_model("CHHH"), scattered(5, 4)
    write_model(tmp_path / "model.h5", model)
    loaded = hpcnn.load_potential(tmp_path / "model.h5")
    assert (loaded.elements, loaded.zero_hartree, loaded.citation) == (tuple("CHHH"), -1.5, "none")
    np.testing.assert_array_equal(loaded.energies(x), network_potential(model, "").energies(x))


def test_bad_model_files_are_named(tmp_path):
    path, model = tmp_path / "model.h5", reference.random_model("OHH")

    def refused(message):
        with pytest.raises(hpcnn.InputError, match=message):
            hpcnn.load_potential(path)

    refused("no file")
    for changes, message in (
        ({"descriptor": Descriptor("coulomb", tuple("CHHH"))}, "do not lead from 6 features"),
        ({"descriptor": Descriptor("soap", tuple("OHH"))}, "descriptor 'soap'"),
        ({"centre": np.full(3, np.nan)}, "NaN"),
    ):
        write_model(path, replace(model, **changes))
        refused(message)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    refused("version 99.*Upgrade")
    path.write_bytes(path.read_bytes()[:2000])
    refused("damaged")
    h5py.File(path, "w").close()
    refused("not an hpcnn model")
