"""From a molecule to its raw heat of formation, against PySCF's own solver, ASE and the paper."""

import msgspec
import numpy as np
import pytest
from ase import Atoms, units
from ase.data.g2 import data as g2
from ase.thermochemistry import IdealGasThermo
from hypothesis import given
from hypothesis import strategies as st
from pyscf import dft as pyscf_dft
from rdkit import Chem
from rdkit.Chem import rdMolTransforms
from scipy.spatial.transform import Rotation

from hpcnn.errors import InputError
from hpcnn.heat import closed_shell, conformers, database, descriptors, dft, published, structure
from hpcnn.heat.calculation import calculate
from hpcnn.heat.record import BASIS_SETS, basis_functions
from hpcnn.heat.species import from_smiles, from_structure
from hpcnn.heat.thermochemistry import ATOMS, KCAL_MOL_PER_HARTREE, raw_heat, thermal_enthalpy
from hpcnn.units import ANGSTROM_PER_BOHR


def shipped(smiles):
    return database.records()[Chem.CanonSmiles(smiles)]


def bohr(record):
    return np.array(record.angstrom) / ANGSTROM_PER_BOHR


@pytest.mark.parametrize("smiles", ["CO", "O=NCl", "C#C"])
def test_the_fast_solver_matches_pyscf(smiles):
    record = shipped(smiles)
    fast = dft.electrons(record.elements, bohr(record), 1)
    slow = dft.electrons(record.elements, bohr(record), 1, fast=False)
    np.testing.assert_allclose(fast.energies, slow.energies, rtol=0, atol=0.03 / KCAL_MOL_PER_HARTREE)
    np.testing.assert_allclose(fast.bond_orders, slow.bond_orders, atol=0.01)
    assert fast.energies != slow.energies and abs(fast.charges.sum()) < 1e-6


def test_integrals_on_disk_give_the_same_energy(monkeypatch):
    record = shipped("O")
    monkeypatch.setattr(closed_shell, "_LARGEST_IN_MEMORY", 0)
    assert dft.electrons(record.elements, bohr(record), 1).energies == pytest.approx(record.b3lyp_hartree, abs=2e-5)


@pytest.mark.parametrize("element", ATOMS)
def test_the_atoms_data(element):
    atom = ATOMS[element]
    small, large = (dft.build([element], np.zeros((1, 3)), atom.multiplicity, basis) for basis in BASIS_SETS)
    assert [dft.converged(dft.solver(one)).e_tot for one in (small, large)] == pytest.approx(
        atom.b3lyp_hartree, abs=2e-5
    )
    assert pyscf_dft.UKS(large, xc="b3lypg").kernel() == pytest.approx(atom.exact_hartree, abs=1e-5)
    assert (atom.heat_at_0_k, atom.element_warming) == (g2[element]["enthalpy"], g2[element]["thermal correction"])
    assert basis_functions([element]) == large.nao


@pytest.mark.parametrize(("smiles", "shape"), [("CCO", "nonlinear"), ("O=C=O", "linear")])
def test_the_thermal_enthalpy_matches_ase(smiles, shape):
    record = shipped(smiles)
    gas = IdealGasThermo(
        np.array(record.frequencies_cm1) * units.invcm, shape, atoms=Atoms(record.elements, record.angstrom)
    )
    expected = gas.get_enthalpy(298.15, verbose=False) / (units.kcal / units.mol)
    assert thermal_enthalpy(record.frequencies_cm1, len(record.elements)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("smiles", ["CCO", "[OH]", "FS(F)(F)F"])
def test_the_database_is_what_the_code_gives(smiles):
    new, old = (descriptors.simple(one) for one in (calculate(from_smiles(smiles, None)), shipped(smiles)))
    assert new == pytest.approx(old, abs=0.1)


def test_the_paper_s_own_level_gives_its_value_for_methylidyne():
    record = calculate(msgspec.structs.replace(from_smiles("[CH]", 2), level="b3lyp"))
    assert raw_heat(record) == pytest.approx(140.98, abs=0.1)


@pytest.mark.parametrize(
    ("smiles", "raw", "corrected"),
    [
        ("FC(F)(F)F", -218.88, -221.51),
        ("CC(Cl)Cl", -24.33, -31.54),
        ("O=C1CCO1", -62.80, -67.90),
        ("Cc1ccc2ccccc2c1", 45.80, 27.52),
        ("NCc1ccccc1", 30.29, 21.19),
        ("c1ccccc1-c1ccccc1", 61.99, 43.38),
    ],
)
def test_the_paper_s_tables_8_and_9(smiles, raw, corrected):
    values = descriptors.simple(shipped(smiles))
    assert values["raw"] == pytest.approx(raw, abs=1.5)
    features = [(values | {"raw": raw})[name] for name in descriptors.PAPER_COLUMNS]
    assert published.heats(np.array([features]))[0] == pytest.approx(corrected, abs=0.15)


@pytest.mark.parametrize(("smiles", "multiplicity"), [("O=O", 3), ("[CH2]", 3), ("F[C]F", 1), ("[CH]", 2), ("O", 1)])
def test_the_lowest_spin_state_is_found(smiles, multiplicity):
    assert calculate(from_smiles(smiles, None)).multiplicity == multiplicity


def test_a_carbene_given_as_a_structure_is_a_triplet():
    assert calculate(from_structure("CHH", np.array([[0, 0, 0], [1.1, 0, 0], [-0.2, 1.1, 0]]), None)).multiplicity == 3


@pytest.mark.parametrize("smiles", ["C" * 10, "[CH2]" + "C" * 7])
def test_a_long_chain_comes_out_straight(smiles):
    molecule = conformers.with_hydrogens(smiles)
    conformer = Chem.Conformer(molecule.GetNumAtoms())
    conformer.SetPositions(conformers.candidates(smiles)[0])
    assert all(abs(rdMolTransforms.GetDihedralDeg(conformer, *range(n, n + 4))) > 170 for n in range(1, 5))


def test_a_saddle_point_is_left():
    flat = 1.9 * np.array([[0, 0, 0], *([np.cos(angle), np.sin(angle), 0] for angle in np.arange(3) * 2 * np.pi / 3)])
    _, frequencies = structure.minimum(structure.Xtb("NHHH", flat, 1), "NHHH", flat)
    assert frequencies == pytest.approx(shipped("N").frequencies_cm1, abs=5)


def test_a_molecule_that_falls_apart_is_refused():
    with pytest.raises(InputError, match=r"another molecule.*bond broke"):
        calculate(from_smiles("[O]C(=O)C(=O)[O]", 1))


def test_an_unconverged_scf_is_refused(monkeypatch):
    monkeypatch.setattr(closed_shell, "_MOST_CYCLES", 0)
    monkeypatch.setattr(dft, "_MOST_CYCLES", 1)
    with pytest.raises(InputError, match="SCF did not converge"):
        calculate(from_smiles("O=[O+][O-]", 1))


@given(st.integers(0, 500), st.integers(0, 1000))
def test_descriptors_ignore_the_order_and_orientation_of_the_atoms(row, seed):
    record, random = list(database.records().values())[row], np.random.default_rng(seed)
    order = random.permutation(len(record.elements))
    place = np.argsort(order).tolist()
    moved = msgspec.structs.replace(
        record,
        elements=tuple(record.elements[atom] for atom in order),
        angstrom=Rotation.random(random_state=seed).apply(np.array(record.angstrom)[order]).tolist(),
        charges=tuple(record.charges[atom] for atom in order),
        bond_orders=tuple((place[first], place[second], value) for first, second, value in record.bond_orders),
    )
    new, old = (descriptors.simple(one) | descriptors.fragments(one) for one in (moved, record))
    assert all(abs(new.get(name, 0) - old.get(name, 0)) < 0.011 for name in new | old)
    assert database.identify(moved) == database.identify(record) is not None


def test_every_measured_molecule_is_computed_or_accounted_for():
    measured = database.experiment()
    left_out = database.LEFT_OUT.read_text("utf-8-sig")
    for name, smiles, spin in zip(*map(measured.texts, ("name", "smiles", "multiplicity")), strict=True):
        record = database.records().get(smiles)
        assert (record is None) == (f",{smiles}," in left_out), name
        if record:
            assert (record.elements, record.multiplicity) == (from_smiles(smiles, None).elements, int(spin))
    assert len(set(measured.texts("name"))) == len(measured.places) and len(database.records()) >= 539
