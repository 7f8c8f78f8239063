"""Plain float64 formulas, which share no code with the kernels that they check."""

import itertools

import numpy as np

from hpcnn.potentials.descriptors import Descriptor
from hpcnn.potentials.model import Model, Transform
from tests.jobs import ROOT

CM1 = 219474.6313632
AMU = 1822.888486209
WATER = np.array([[0, 0, 0], [1.4328, 1.1071, 0], [-1.4328, 1.1071, 0]])
CHARGES = {"H": 1.0, "C": 6.0, "N": 7.0, "O": 8.0}


def distorted_water(count, width=0.2, seed=0):
    return WATER + width * np.random.default_rng(seed).standard_normal((count, 3, 3)) * [[0.25], [1], [1]]


def partridge_schwenke(x):
    a, b = (x[:, 1] - x[:, 0]) * 0.529177249, (x[:, 2] - x[:, 0]) * 0.529177249
    r1, r2, hh = (np.linalg.norm(v, axis=1) for v in (a, b, a - b))
    re, f = 0.958649, 0.999677885
    p, q, w = r1 / re - 1, r2 / re - 1, (a * b).sum(1) / (r1 * r2) - np.cos(np.radians(104.3475))
    u = np.exp(-2.587949757553683 * (np.array([r1, r2]) - 0.9519607159623009))
    rows = np.loadtxt(ROOT / "hpcnn" / "data" / "partridge_schwenke.txt")
    series = sum(c * (p**i * q**j + p**j * q**i) * w**k for i, j, k, c in rows[1:])
    energy = (
        f * 42290.92019288289 * (u * (u - 2)).sum(0)
        + f * 16.94879431193463 * np.exp(12.66426998162947 * (1 - hh))
        + 2 * rows[0, 3]
        + np.exp(-2 * ((r1 - re) ** 2 + (r2 - re) ** 2)) * series
    )
    return energy * 4.556335e-6 + 1.910936e-6


def descriptor(name, elements, x):
    z = np.array([CHARGES[element] for element in elements])
    distances = np.linalg.norm(x[:, :, None] - x[:, None], axis=3)
    diagonal = np.eye(len(z), dtype=bool)
    coulomb = np.where(diagonal, 0.5 * z**2.4, np.outer(z, z) / (distances + diagonal))
    matrix = np.exp(-distances / 2) if "exponential" in name else coulomb
    if "sorted" in name:
        order = np.argsort(-np.linalg.norm(coulomb, axis=2), axis=1, kind="stable")
        matrix = matrix[np.arange(len(x))[:, None, None], order[:, :, None], order[:, None, :]]
    return matrix[:, *np.triu_indices(len(z), 1)]


def relabelled(features, stages):
    for stage in stages:
        scores = np.column_stack([np.zeros(len(features)), features @ stage.scores.T])
        orders = np.vstack([np.arange(features.shape[1]), stage.permutations])
        features = np.take_along_axis(features, orders[scores.argmax(axis=1)], axis=1)
    return features


def network(model, x):
    plain = descriptor(model.descriptor.name, model.descriptor.elements, x)
    values = relabelled(plain, model.descriptor.stages) - model.centre
    for weights, biases in zip(model.weights[:-1], model.biases, strict=False):
        values = values @ weights.T + biases
        values = values / (1 + np.exp(-values))
    output = (values @ model.weights[-1].T + model.biases[-1])[:, 0]
    logarithmic, floor, shift = model.transform
    clamped, depth = np.maximum(output, floor), (floor - output) * (100 if logarithmic else 1)
    return (np.where(depth > 200, -depth, np.exp(clamped) if logarithmic else clamped) - shift) / CM1


def random_model(elements, name="sorted-coulomb", hidden=(7, 12), transform=None, seed=0):
    generator = np.random.default_rng(seed)
    sizes = [len(elements) * (len(elements) - 1) // 2, *hidden, 1]
    return Model(
        descriptor=Descriptor(name, tuple(elements)),
        transform=transform or Transform(),
        region=np.outer([0, 100], np.ones(sizes[0])),
        centre=generator.random(sizes[0]),
        weights=tuple(generator.normal(size=(o, i)) / i**0.5 for i, o in itertools.pairwise(sizes)),
        biases=tuple(generator.normal(size=size) for size in sizes[1:]),
        zero_hartree=-1.5,
        provenance={"citation": "none"},
    )


def philox(counter, key):
    a, b, c, d = (np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter))
    k0, k1 = key
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (q >> 32) ^ b ^ k0, q & 0xFFFFFFFF, (p >> 32) ^ d ^ k1, p & 0xFFFFFFFF
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def deviates(walkers, atoms, stream):
    """Normal deviates (walkers, atoms, 3), and each walker's uniform one for branching."""
    normals = []
    for block in range(atoms // 2 + 1):
        a, b, c, d = philox((walkers, block, stream[2], stream[3]), stream[:2])
        for word, angle in ((a, d % 2**16), (b, d >> 16), (c, a % 256 * 256 + b % 256)):
            radius = np.sqrt(-2 * np.log(((word >> 8) + 0.5) / 2**24))
            turn = 2 * np.pi * ((angle + 0.5) / 2**16 - 0.5)
            normals += [radius * np.cos(turn), radius * np.sin(turn)]
    return np.array(normals[: 3 * atoms]).T.reshape(-1, atoms, 3), (c >> 8) / 2**24
