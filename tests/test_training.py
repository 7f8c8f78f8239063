"""The parts of a fit: back-propagation, symmetry and the search for holes."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
import torch

import hpcnn
from hpcnn.dmc.system import prepare_system
from hpcnn.molecule import read_xyz
from hpcnn.potentials.base import DATA
from hpcnn.potentials.descriptors import Descriptor
from hpcnn.potentials.model import read_model, write_model
from hpcnn.potentials.network import network_potential
from hpcnn.potentials.plugin import load_plug_in
from hpcnn.potentials.settings import PotentialSettings
from hpcnn.runtime.ranks import Ranks
from hpcnn.surface import holes
from hpcnn.surface.assessment import discontinuities
from hpcnn.surface.layers import Layers
from hpcnn.surface.settings import SurfaceSettings, defaults
from hpcnn.surface.soap import Soap
from hpcnn.surface.symmetry import canonical, find_exchanges
from hpcnn.surface.teachers import SurfaceTeacher
from tests import reference
from tests.jobs import ROOT


def test_gradients_match_autograd():
    layers, generator = Layers([4, 7, 5, 1], 11, 0, "cpu"), torch.Generator().manual_seed(1)
    for _ in range(2):  # the second pass reuses the buffers
        inputs, slopes = torch.randn(11, 4, generator=generator), torch.randn(11, generator=generator)
        matrices, values = [matrix.double().requires_grad_() for matrix in layers.matrices], inputs.double()
        for depth, matrix in enumerate(matrices):
            values = (values * values.sigmoid() if depth else values) @ matrix[:, :-1].T + matrix[:, -1]
        values[:, 0].backward(slopes.double())
        np.testing.assert_allclose(layers.forward(inputs), values[:, 0].detach(), atol=1e-6)
        layers.backward(slopes)
        for ours, expected in zip(layers.matrices, matrices, strict=True):
            np.testing.assert_allclose(ours.grad, expected.grad, atol=1e-5)


def test_soap_solves_an_ill_conditioned_problem():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(6, 6, generator=generator)).Q * torch.logspace(-2, 1, 6)
    wanted, matrix = torch.randn(6, 6, generator=generator), torch.zeros(6, 6)
    optimiser = Soap([matrix], lr=0.0)
    for step in range(1500):
        matrix.grad = (matrix - wanted) @ mixing @ mixing.T
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 1500)
        optimiser.step()
    np.testing.assert_allclose(matrix, wanted, atol=0.02)


@pytest.mark.parametrize(("name", "labellings"), [("h2o", 2), ("ch5p", 120), ("h2o_dimer", 8), ("h2o_trimer", 48)])
def test_descriptor_is_blind_to_every_exchange(name, labellings):
    molecule, generator = read_xyz(ROOT / "inputs" / f"{name}.xyz"), np.random.default_rng(0)
    exchanges = find_exchanges(molecule.elements, molecule.geometry)
    assert prod(len(stage) + 1 for stage in exchanges) == labellings
    x = molecule.geometry + generator.normal(0, 0.3, (500, *molecule.geometry.shape))
    descriptor = canonical(Descriptor("exponential", molecule.elements), exchanges, x)
    expected = reference.relabelled(reference.descriptor("exponential", molecule.elements, x), descriptor.stages)
    for _ in range(20):
        np.testing.assert_allclose(descriptor.features(x), expected, rtol=1e-5)
        x = x[:, generator.choice(np.concatenate(exchanges))]


def test_jumps_are_seen_only_where_there_are_some():
    molecule = read_xyz(ROOT / "inputs" / "ch5p.xyz")
    x = molecule.geometry + np.random.default_rng(0).normal(0, 0.2, (500, 6, 3))
    for name, has_jumps in (("coulomb", False), ("sorted-coulomb", True)):
        model = reference.random_model(molecule.elements, name)
        jumps = discontinuities(network_potential(model, ""), model.descriptor, x)
        assert (len(jumps) > 20 and np.median(jumps) * reference.CM1 > 1e-3) if has_jumps else not len(jumps)


def test_search_finds_a_hole_that_the_ground_state_never_meets():
    source, system = prepare_system(read_xyz(ROOT / "inputs" / "h2o.xyz"), hpcnn.load_potential("ps-h2o"))

    def leaky(x):
        squeeze = np.maximum(0, 1.0 - np.linalg.norm(x[:, 1] - x[:, 2], axis=1))
        return np.where(squeeze > 0, -squeeze, source.energies(x))

    network = load_plug_in(PotentialSettings(python="leaky"), ROOT, source.elements, leaky)
    settings = SurfaceSettings(**defaults("default", 3), seed=1)
    teacher = SurfaceTeacher(source, system, settings, Ranks())
    for potential, has_hole in ((network, True), (source, False)):
        found = teacher.examine(holes.candidates(potential, system, settings, 0, Ranks()), potential, None)
        assert bool(found.holes) == has_hole and (found.lessons.energies >= -1e-9).all()


def test_walkers_outside_the_region_are_flagged(job):
    model = read_model(DATA / "nn-ps-h2o.h5")
    region = model.region.copy()
    region[0, 2] = np.exp(-3.0 / 2)  # no H-H distance beyond 3 bohr
    write_model(job.folder / "narrow.h5", replace(model, region=region, provenance={"outside_error_cm1": 1e-6}))
    job.set("potential", name=None, model="narrow.h5").set(walkers=2000, steps=1000, weighting="continuous")
    result = job.set(snapshots={"every": 20, "descendant_steps": 1}).run()
    shares = [
        np.average(np.linalg.norm(one.coordinates[:, 1] - one.coordinates[:, 2], axis=1) > 3, weights=one.weights)
        for one in hpcnn.read_snapshots(job.output)
    ]
    assert result.outside_share == pytest.approx(np.mean(shares), abs=0.01) and result.outside_share > 0.2
