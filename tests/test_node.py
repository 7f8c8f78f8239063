"""The fixed node and its recrossing correction, against plain formulas."""

import numpy as np
import pytest

from hpcnn import inputs
from hpcnn.dmc.mode_settings import NodeSettings
from hpcnn.dmc.node import load_node
from hpcnn.errors import InputError
from tests.systems import near_minimum, script, water

STRETCH = "r(2,1) - r(2,3)"
FUNCTIONS = """
    masses = np.array([15.994915, 1.007825, 2.014102]) * 1822.888486209
    def bonds(x):
        return x[:, 1] - x[:, 0], x[:, 2] - x[:, 0]
    def plain(x):
        a, b = bonds(x)
        return np.linalg.norm(a, axis=1) - np.linalg.norm(b, axis=1)
    def stepped(x, step):
        return plain(x) - step
    def metric(x):
        a, b = bonds(x)
        cosine = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return 1 / masses[1] + 1 / masses[2] + (2 - 2 * cosine) / masses[0]
    def negative(x):
        return -metric(x)
    def short(x):
        return plain(x)[1:]
    def undefined(x):
        return plain(x) * np.nan
    def broken(x):
        return x[:, 7]
"""


@pytest.fixture
def load(tmp_path):
    script(tmp_path, FUNCTIONS)
    return lambda **keys: load_node(inputs.convert(keys, NodeSettings), water(), tmp_path)


def as_stored(x):
    return np.ascontiguousarray(x.transpose(1, 2, 0), np.float32).transpose(2, 0, 1)


def moves(count=1000):
    old = near_minimum(water(), count)
    return as_stored(old), as_stored(old + np.random.default_rng(1).normal(0, 0.05, old.shape))


def stretch(x):
    return np.linalg.norm(x[:, 1:] - x[:, :1].astype(float), axis=2) @ [1, -1]


@pytest.mark.parametrize(
    ("keys", "tolerance"),
    [
        ({"coordinate": STRETCH}, 2e-5),
        ({"coordinate": " -2*R(1, 2) + 2.0 r(3,2)", "side": "below"}, 2e-5),
        ({"python": "own.py:plain"}, 2e-5),
        ({"python": "own.py:stepped", "g_matrix": "own.py:metric"}, 2e-5),
        ({"python": "own.py:plain", "g_matrix": 9.03e-4}, 0.02),
    ],
)
def test_survival_is_that_of_a_brownian_bridge(load, keys, tolerance):
    old, new = moves()
    masses = water().rest_masses()

    def distance(x):
        units = (x[:, 1:] - x[:, :1]) / np.linalg.norm(x[:, 1:] - x[:, :1], axis=2, keepdims=True)
        oxygen = ((units[:, 0] - units[:, 1]) ** 2).sum(axis=1) / masses[0]
        return np.maximum(stretch(x), 0) / np.sqrt(1 / masses[1] + 1 / masses[2] + oxygen)

    exact = 1 - np.exp(-2 * distance(old) * distance(new) / 10)
    energies = load(**keys).extra_energy(old, new, 1, 10.0)
    np.testing.assert_allclose(np.exp(-10 * energies), exact, atol=tolerance)
    assert (energies[exact == 0] == 8).all() and energies.min() >= 0


@pytest.mark.parametrize("keys", [{"coordinate": STRETCH}, {"python": "own.py:plain"}])
def test_a_walker_does_not_depend_on_its_batch(load, keys):
    node, (old, new) = load(**keys), moves()
    whole, placed = node.extra_energy(old, new, 1, 10.0), node.onto_its_side(old)
    for span in (slice(0, 0), slice(3, 4), slice(5, 20), slice(7, 74), slice(333, 1000)):
        assert node.extra_energy(old[span], new[span], 1, 10.0).tobytes() == whole[span].tobytes()
        assert node.onto_its_side(old[span]).tobytes() == placed[span].tobytes()


@pytest.mark.parametrize(("side", "at"), [("above", 0.0), ("below", 0.0), ("above", 0.3)])
def test_first_walkers_are_put_well_inside(load, side, at):
    x = near_minimum(water(), 200)
    x[0] = water().minimum[water().order]
    placed = load(coordinate=STRETCH, side=side, at_bohr=at).onto_its_side(x)
    before, after = ((stretch(walkers) - at) * (1 if side == "above" else -1) for walkers in (x, placed))
    assert after.min() > 0.02 and after[before <= 0].min() > 0.2 and after[0] < 0.35
    np.testing.assert_array_equal(placed[before > 0.05], x[before > 0.05])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"coordinate": "r12 - r13"}, "must be a sum of distances"),
        ({"coordinate": "r(1,2) - 1.8"}, "no constant"),
        ({"coordinate": "r(0,1)"}, "numbered from 1 to 3"),
        ({"coordinate": "r(2,2)"}, "a distance needs two"),
        ({"coordinate": "x(1)"}, "only a model problem"),
        ({"coordinate": "r(1,2) - r(2,1)"}, "does not change"),
        ({"coordinate": "r(1,2)", "side": "below"}, "leaves no room"),
        ({"coordinate": STRETCH, "g_matrix": 1}, "only to a python node"),
        ({"coordinate": STRETCH, "python": "own.py:plain"}, "exactly one"),
        ({"python": "own.py:plian"}, "Did you mean 'plain'"),
        ({"python": "own.py:short"}, r"own.py:short' returned shape \(0,\) for 1"),
        ({"python": "own.py:undefined"}, "own.py:undefined' returned NaN"),
        ({"python": "own.py:broken"}, r"own.py:broken' raised IndexError.*\(own.py, line"),
        ({"python": "own.py:plain", "g_matrix": 1.65}, r"g_matrix is 1.65 on the node.* 0.0009"),
        ({"python": "own.py:plain", "g_matrix": "own.py:negative"}, "must be positive"),
    ],
)
def test_bad_nodes_are_refused(load, keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)
