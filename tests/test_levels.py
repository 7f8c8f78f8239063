import json
from dataclasses import replace

import numpy as np
import pytest

import hpcnn
from hpcnn.analysis import harmonic, levels, valence
from hpcnn.cli import main
from hpcnn.potentials.model import write_model
from tests.jobs import EXACT_ZPE, WATER
from tests.reference import AMU, CM1

H2O_EXCITATIONS = {
    (0, 0, 0): 0.0,
    (0, 1, 0): 1594.37,
    (0, 2, 0): 3150.84,
    (1, 0, 0): 3656.11,
    (0, 0, 1): 3755.01,
    (0, 3, 0): 4665.64,
    (1, 1, 0): 5233.71,
    (0, 1, 1): 5329.88,
}
LINEAR = np.array([[-2.0, 0, 0], [0, 0, 0], [2.0, 0, 0]])


def water(first, second):
    oxygen, one, other = WATER.splitlines()[2:]
    return "\n".join([first + one[1:], second + other[1:], oxygen])


def chain(stiffness=(0.4, 1.2), bend=lambda cosine: 0.06 * (1 + cosine), steepness=1.1):
    """Two Morse bonds to the second atom, with a minimum at LINEAR."""

    def energies(x):
        bonds = x[:, ::2] - x[:, 1:2]
        lengths = np.linalg.norm(bonds, axis=2)
        stretches = ((1 - np.exp(-steepness * (lengths - 2))) / steepness) ** 2 @ stiffness / 2
        return stretches + bend(bonds.prod(axis=1).sum(axis=1) / lengths.prod(axis=1))

    return energies


def chain_levels(job, energies, count):
    job.geometry("H -1.058 0 0\nC 0 0 0\nN 1.058 0 0")
    tables = {"molecule": {"geometry": job.folder / "molecule.xyz"}, "potential": {"python": energies}}
    return hpcnn.levels(tables, count=count)


@pytest.mark.parametrize(("name", "tolerance"), [("ps-h2o", 0.01), ("nn-ps-h2o", 0.1)])
def test_water_has_its_known_levels(job, name, tolerance):
    result = hpcnn.levels(job.set("potential", name=name).input, count=8)
    assert result.converged and not result.notes and all(level.assigned for level in result.levels)
    assert result.zpe_cm1 == pytest.approx(EXACT_ZPE["H2O"], abs=tolerance)
    assert {one.quanta: one.excitation_cm1 for one in result.levels} == pytest.approx(H2O_EXCITATIONS, abs=tolerance)


@pytest.mark.parametrize(("name", "ends"), [("HOD", "HD"), ("HOD", "DH"), ("D2O", "DD")])
def test_isotopes_in_another_order(job, name, ends):
    result = hpcnn.levels(job.geometry(water(*ends)).input, count=1)
    assert result.converged and result.zpe_cm1 == pytest.approx(EXACT_ZPE[name], abs=0.01)
    assert result.modes[0] == ("symmetric stretch" if name == "D2O" else f"O-{ends[0]} stretch")


def test_a_resonance_is_not_assigned(job):
    result = hpcnn.levels(job.geometry(water("H", "D")).input, count=7)
    assert [one.quanta for one in result.levels[:5]] == [(0, 0, 0), (0, 1, 0), (0, 0, 1), (0, 2, 0), (1, 0, 0)]
    assert [one.assigned for one in result.levels] == [True] * 5 + [False] * 2
    assert result.converged and str(result).count("?") == 2


def test_a_heavy_linear_molecule_is_harmonic():
    masses, energies = np.array([16e3, 12e3, 16e3]) * AMU, chain((1.0, 1.0), lambda cosine: 0.3 * (1 + cosine))
    found = levels.solve(energies, LINEAR, masses, 4, -1e-5)
    bend, _, symmetric, antisymmetric = harmonic.frequencies(harmonic.hessian(energies, LINEAR), masses / 1e4) / 100
    assert sorted(found.quanta.tolist()) == [[0, 0, 0], [0, 0, 1], [0, 2, 0], [1, 0, 0]]
    expected = (found.quanta + np.array([0.5, 1, 0.5])) @ [symmetric, bend, antisymmetric]
    np.testing.assert_allclose(found.energies, expected, rtol=2e-3)


def test_the_choice_of_centre_changes_nothing(monkeypatch):
    def springs(x):
        return 0.15 * ((np.linalg.norm(x - np.roll(x, 1, axis=1), axis=2) - 2.5) ** 2).sum(axis=1)

    triangle, masses = 2.5 / 2**0.5 * np.eye(3), np.array([2.0, 3.0, 7.0]) * AMU
    found = []
    for atoms in ([0, 1, 2], [0, 2, 1]):
        molecule = valence.Triatomic(tuple(atoms), masses[atoms], np.array([2.5, 2.5, 0.5]), False)
        monkeypatch.setattr(valence, "describe", lambda *_, molecule=molecule: molecule)
        found.append(levels.solve(springs, triangle, masses, 4, -1e-5).energies * CM1)
    np.testing.assert_allclose(*found, rtol=0, atol=0.01)


def test_unbound_levels_are_not_converged(job, monkeypatch):
    monkeypatch.setattr(levels, "_LARGEST_BASIS", 1500)
    result = chain_levels(job, chain((0.06, 1.2), lambda cosine: 0.5 * (1 + cosine), steepness=2.2), 6)
    assert not result.converged and not result.levels[-1].assigned and "NOT CONVERGED" in str(result)


def test_levels_of_a_second_well_are_not_assigned(job):
    result = chain_levels(job, chain(bend=lambda cosine: 0.012 * (1 - cosine**2) + 0.002 * (1 + cosine)), 2)
    assert result.linear and [one.quanta for one in result.levels] == [(0, 0, 0), None]


@pytest.mark.parametrize(("value", "named"), [("-0.1", "-21,947 cm-1"), ("np.nan", "NaN")])
def test_a_hole_is_named(job, value, named):
    job.plug_in(f"return np.where(np.linalg.norm(x[:, 1] - x[:, 0], axis=1) > 2.3, {value}, water(x))")
    with pytest.raises(hpcnn.InputError, match=f"hole.* {named} at bond lengths of 1.2"):
        hpcnn.levels(job.input)


def test_a_hole_behind_a_high_barrier_is_named_and_left_out(job):
    job.plug_in("return np.where(np.linalg.norm(x[:, 1:] - x[:, :1], axis=2).min(axis=1) > 2.7, -0.1, water(x)) + 76")
    result = hpcnn.levels(job.input, count=8)
    assert result.zpe_cm1 == pytest.approx(EXACT_ZPE["H2O"], abs=0.01) and "has a hole" in result.notes[0]


def test_what_cannot_be_done_is_refused(job):
    with pytest.raises(hpcnn.InputError, match="from 1 to 100"):
        hpcnn.levels(job.input, count=0)
    with pytest.raises(hpcnn.InputError, match="three atoms only"):
        hpcnn.levels(job.geometry("O 0 0 0\nH 1 0 0").input)
    with pytest.raises(hpcnn.InputError, match="only 2 of the three"):
        chain_levels(job, chain(bend=np.zeros_like), 1)
    with pytest.raises(hpcnn.InputError, match="moved or turned"):
        chain_levels(job, lambda x: chain()(x) + 0.01 * (x[:, 1] ** 2).sum(axis=1), 1)


def test_the_command_prints_json_alone_and_leaves_a_dmc_output_be(job, capsys):
    job.plug_in("print('noise')\nreturn water(x)").output.write_text("not HDF5")
    assert main(["levels", str(job.input), "--count", "2", "--json"]) == 0
    assert [one["quanta"] for one in json.loads(capsys.readouterr().out)["levels"]] == [[0, 0, 0], [0, 1, 0]]
    assert job.output.read_text() == "not HDF5"


def test_the_input_of_a_surface_job_will_do_whatever_its_output(job):
    job.tables["surface"] = {"steps": 100}
    job.set("output", file="molecule.xyz", model="model.h5")
    assert hpcnn.levels(job.input, count=1).zpe_cm1 == pytest.approx(EXACT_ZPE["H2O"], abs=0.01)


def test_levels_beyond_the_training_region_are_flagged_or_withheld(job):
    model = hpcnn.load_potential("nn-ps-h2o").model

    def trained_up_to(bond):
        region = model.region.copy()
        region[0, :2] = np.exp(-bond / 2)
        write_model(job.folder / "narrow.h5", replace(model, region=region))
        return hpcnn.levels(job.geometry(water("H", "H")).set("potential", name=None, model="narrow.h5").input, count=5)

    result = trained_up_to(2.55)
    assert [one.in_region for one in result.levels] == [True] * 3 + [False] * 2  # the stretches are out
    assert not result.converged and str(result).count("OUTSIDE") == 2 and "training region" in result.notes[0]
    with pytest.raises(hpcnn.InputError, match="ground state lies outside the region"):
        trained_up_to(2.2)
