"""The vector primitives and random numbers, against float64 and published values."""

import numba
import numpy as np
import pytest
from scipy import stats

from hpcnn.dmc.cpu_step import propose
from hpcnn.kernels import maths
from hpcnn.kernels.compiler import OPTIONS, physics
from hpcnn.kernels.lanes import WIDTH
from hpcnn.kernels.philox import philox
from hpcnn.kernels.tiles import allocate, allocate_scratch, tile
from tests import reference


def on_lanes(function, x, dtype=np.float32):
    @numba.njit(**OPTIONS)
    def apply(source, target):
        for start in range(0, len(source), WIDTH):
            tile(target, start)[0] = function(tile(source, start)[0])

    x = np.resize(np.float32(x), -(-len(x) // WIDTH) * WIDTH)
    result = np.empty(len(x), dtype)
    apply(x, result)
    return x.astype(np.float64), result


@physics
def cosine(turns):
    return maths.cos_sin(turns)[0]


@physics
def sine(turns):
    return maths.cos_sin(turns)[1]


@pytest.mark.parametrize(
    ("function", "exact", "points", "relative", "absolute"),
    [
        (maths.exp2, np.exp2, np.linspace(-60, 60, 200001), 3e-7, 0),
        (maths.log, np.log, np.geomspace(2.0**-25, 1e4, 200001), 3e-7, 1e-9),
        (maths.sqrt, np.sqrt, np.geomspace(1e-9, 1e9, 1001), 1e-7, 0),
        (cosine, lambda x: np.cos(2 * np.pi * x), np.linspace(-0.5, 0.5, 200001), 0, 8e-7),
        (sine, lambda x: np.sin(2 * np.pi * x), np.linspace(-0.5, 0.5, 200001), 0, 8e-7),
        (maths.over_one_plus_exp2, lambda x: x / (1 + np.exp2(x)), np.linspace(-200, 200, 200001), 8e-7, 1e-7),
    ],
)
def test_primitive_matches_float64(function, exact, points, relative, absolute):
    x, result = on_lanes(function, points)
    np.testing.assert_allclose(result, exact(x), rtol=relative, atol=absolute)
    np.testing.assert_allclose(
        [function(np.float32(v)) for v in x[90000:110000:999]], exact(x[90000:110000:999]), 1e-4, 1e-6
    )


def test_exp2_is_exact_at_zero_and_keeps_nan():
    _, result = on_lanes(maths.exp2, [0.0, np.nan, np.inf, -np.inf])
    np.testing.assert_array_equal(result[:4], [1.0, np.nan, 2.0**64, 2.0**-64])


def test_rounding_to_64_bits():
    x, result = on_lanes(maths.round_to_integer, [0.5, 1.5, -2.5, -0.4, 3e9, -7e14, 2.0**50], np.int64)
    np.testing.assert_array_equal(result, np.rint(x))


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # the known answers published with Random123
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_known_answers(counter, key, expected):
    assert philox(counter[0], counter[1], (*key, *counter[2:])) == expected
    assert reference.philox(counter, key) == expected


def normals(count, atoms, stream, first=0):
    result = np.empty((count, 3 * atoms))
    propose(
        allocate(3 * atoms, count), 0, first, stream, np.ones(atoms, np.float32), allocate_scratch(3 * atoms), result
    )
    return result


@pytest.mark.parametrize("atoms", [1, 2, 3, 6, 7])
def test_deviates_match_float64(atoms):
    stream = (0xDEADBEEF, 77, 123456, 9)
    expected, _ = reference.deviates(np.arange(1001) + 4_000_000, atoms, stream)
    np.testing.assert_allclose(normals(1001, atoms, stream, 4_000_000), expected.reshape(1001, -1), atol=2e-5)


def test_deviates_are_normal_and_independent():
    count = 400_000
    base = normals(count, 3, (1, 0, 1, 0))
    assert stats.kstest(base.ravel(), "norm").pvalue > 0.001
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (4, 3, 96)):
        assert abs((base**power).mean() - mean) < 4 * (variance / base.size) ** 0.5
    # The next walker, seed, high seed word, step and run.
    others = [normals(count, 3, (1, 0, 1, 0), 1)] + [
        normals(count, 3, stream) for stream in ((2, 0, 1, 0), (1, 1, 1, 0), (1, 0, 2, 0), (1, 0, 1, 1))
    ]
    columns = np.hstack([base, *others])
    for values in (columns, columns**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(54)).max() < 5 / count**0.5
