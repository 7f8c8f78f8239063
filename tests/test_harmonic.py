import json

import numpy as np
import pytest

import hpcnn
from hpcnn.cli import main
from tests.jobs import WATER
from tests.reference import AMU, CM1


def test_a_morse_bond_has_its_exact_frequency_and_mode(job):
    job.geometry("H 0 0 0\nF 0 0 1").plug_in(
        "return 0.2 * (1 - np.exp(-1.2 * (np.linalg.norm(x[:, 0] - x[:, 1], axis=1) - 1.75))) ** 2"
    )
    found = hpcnn.harmonic(job.input)
    (mode,), (light, heavy) = found.modes, found.masses_amu
    exact = 1.2 * (0.4 * (1 / light + 1 / heavy) / AMU) ** 0.5 * CM1
    assert mode.frequency_cm1 == pytest.approx(exact, abs=0.01) and mode.error_cm1 < 0.01 and not found.notes
    assert found.zpe_cm1 == pytest.approx(exact / 2, abs=0.01) and mode.shares[0] == pytest.approx(
        heavy / (light + heavy)
    )
    bond = np.subtract(*found.minimum_angstrom)
    np.testing.assert_allclose(np.cross(mode.displacements, bond), 0, atol=1e-6)
    np.testing.assert_allclose(np.dot(found.masses_amu, mode.displacements), 0, atol=1e-3)


def test_water_obeys_the_product_rule_from_near_its_minimum(job, capsys):
    """Teller and Redlich's, for the symmetric modes."""
    before = job.files()
    assert main(["harmonic", str(job.input), "--json"]) == 0 and job.files() == before
    light = json.loads(capsys.readouterr().out)
    heavy = hpcnn.harmonic(job.geometry(WATER.replace("\nH", "\nD").replace("0.757391", "0.758")).input)
    (bend, stretch, _), (o, h, _), d = (
        [one["frequency_cm1"] for one in light["modes"]],
        light["masses_amu"],
        heavy.masses_amu[1],
    )
    ratio = heavy.modes[0].frequency_cm1 * heavy.modes[1].frequency_cm1 / (bend * stretch)
    assert ratio == pytest.approx(h / d * ((o + 2 * d) / (o + 2 * h)) ** 0.5, rel=1e-5)
    assert "Harmonic ZPE" in str(heavy) and "D(2)" in str(heavy)


def test_missing_modes_and_networks_are_noted(job):
    assert "fitted to energies" in hpcnn.harmonic(job.set("potential", name="nn-ps-h2o").input).notes[-1]
    job.plug_in("return 0.25 * ((np.linalg.norm(x[:, 1:] - x[:, :1], axis=2) - 1.8) ** 2).sum(axis=1)")
    assert "1 of the 3 vibrations are missing" in hpcnn.harmonic(job.input).notes[0]
    assert not hpcnn.harmonic(job.geometry("H 0 0 0").plug_in("return 0.0 * x[:, 0, 0]").input).modes
