"""Fitting to files of geometries and energies."""

import io

import h5py
import numpy as np
import pytest

import hpcnn
from hpcnn.molecule import Molecule, read_xyz
from hpcnn.potentials.plugin import load_plug_in
from hpcnn.potentials.settings import PotentialSettings
from hpcnn.surface.datasets import read_dataset
from hpcnn.surface.teachers import DataTeacher
from tests import reference
from tests.jobs import ROOT, Fit
from tests.reference import CM1

X = reference.distorted_water(4000, 0.25)
V = reference.partridge_schwenke(X) - 76.0
ANGSTROM, EV = 0.529177210903, 27.211386245988


def read(folder, data, **keys):
    return read_dataset(PotentialSettings(data=data, **keys), folder, read_xyz(ROOT / "inputs" / "h2o.xyz"))


def extended_xyz(x, v, key="energy", ending="\n"):
    rows = (
        "".join(f"{atom} {a:.10f} {b:.10f} {c:.10f}\n" for atom, (a, b, c) in zip("OHH", one, strict=True)) for one in x
    )
    frames = (f"3\nProperties=species:S:1:pos:R:3 {key}={e:.12f}\n{row}" for row, e in zip(rows, v, strict=True))
    return "".join(frames).replace("\n", ending)


def test_every_format_gives_the_same_points(tmp_path):
    np.savez(tmp_path / "plain.npz", coordinates=X, energies=V)
    np.savez(tmp_path / "md17.npz", R=X.reshape(-1, 9) * ANGSTROM, E=V[:, None] * 627.5094740631, z=[8, 1, 1])
    with h5py.File(tmp_path / "labelled.H5", "w") as file:
        file["Coordinates"], file["energies"], file["elements"] = X, V * CM1, ["O", "H", "H"]
        file["energies"].attrs["unit"] = "cm-1"
    for part in (0, 1):  # PyVibDMC's walkers include copies
        with h5py.File(tmp_path / f"h2o_training_{part}ts.hdf5", "w") as file:
            rows = np.r_[2000 * part : 2000 * part + 2000, 0:50]
            file["coords"], file["pots"] = X[rows], V[rows]
    (tmp_path / "ase.extxyz").write_text(extended_xyz(X * ANGSTROM, V * EV))
    (tmp_path / "windows.xyz").write_text(
        extended_xyz(X * ANGSTROM, V, "Energy", "\r\n") + "\r\n", "utf-8-sig", newline=""
    )
    for name, keys in {
        "plain.npz": {},
        "md17.npz": {"energy_unit": "kcal/mol", "length_unit": "angstrom"},
        "labelled.H5": {},
        "h2o_training_*ts.hdf5": {},
        "ase.extxyz": {},
        "windows.xyz": {"energy_unit": "hartree"},
    }.items():
        system, samples, holes, assumed = read(tmp_path, name, **keys)
        np.testing.assert_allclose(samples.energies + system.zero_hartree, V, rtol=0, atol=1e-10, err_msg=name)
        np.testing.assert_allclose(samples.geometries, X - X.mean(axis=1, keepdims=True), atol=1e-6)
        assert not len(holes)
        assert assumed == (None if keys or name == "labelled.H5" else "ev" if name == "ase.extxyz" else "hartree")


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({"energies": V * 627.5}, {}, "another unit"),
        ({"energies": V * EV}, {}, "another unit"),
        ({"energies": 0 * V}, {"energy_unit": "cm-1"}, "are the same"),
        ({"coordinates": X * ANGSTROM}, {}, "length_unit"),
        ({"coordinates": X[:, ::-1]}, {}, "list the atoms as O H H"),
        ({"energies": V[1:]}, {}, r"shape \(4000, 3, 3\) and energies of shape \(3999,\)"),
        ({"coordinates": X[:, :2]}, {}, r"must be \(n, 3, 3\)"),
        ({"energies": np.where(np.arange(4000) == 7, np.nan, V)}, {}, "NaN or infinity in 1 of its 4,000.* 8"),
        ({"energies": V.astype(np.float32)}, {}, "float64"),
        ({"energies": V.astype(str)}, {}, "real numbers"),
        ({"energies": V.astype(object)}, {}, "Cannot read"),
        ({"coordinates": X[:99], "energies": V[:99]}, {}, "99 distinct geometries.*at least 300"),
        ({"coordinates": X[:0], "energies": V[:0]}, {}, "0 distinct"),
        ({"z": [16, 1, 1]}, {}, "takes the atoms S H H"),
        ({"z": [8, 1, 1]}, {"atoms": ["H", "H", "O"]}, "lists the atoms as O H H"),
    ],
    ids=range(15),
)
def test_bad_data(tmp_path, arrays, keys, message):
    np.savez(tmp_path / "points.npz", **{"coordinates": X, "energies": V} | arrays)
    with pytest.raises(hpcnn.InputError, match=message):
        read(tmp_path, "points.npz", **keys)


def test_bad_files(tmp_path):
    np.savez(tmp_path / "names.npz", a=X, b=V)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "names.npz").read_bytes()[:999])
    (tmp_path / "cut.xyz").write_text(extended_xyz(X, V)[:999])
    (tmp_path / "bare.xyz").write_text(extended_xyz(X, V, "cost"))
    (tmp_path / "table.csv").touch()
    for name, message in {
        "absent*.npz": "no file",
        "names.npz": "needs the arrays.*has a, b",
        "cut.npz": "Cannot read",
        "cut.xyz": "Cannot read",
        "bare.xyz": "Frame 1.*no energy",
        "table.csv": "must end in",
    }.items():
        with pytest.raises(hpcnn.InputError, match=message):
            read(tmp_path, name)


def test_fit_finds_the_minimum_that_the_data_lack_and_ignores_their_hole(tmp_path):
    kept = V + 76 > 300 / CM1
    x, v = X[kept][:, ::-1], V[kept].copy()
    v[5] -= 1.0
    np.savez(tmp_path / "points.npz", coordinates=x, energies=v)
    fit = Fit(tmp_path).set("potential", name=None, data="points.npz", atoms=["H", "H", "O"])
    fit.tables["surface"].pop("points")
    result, network = fit.set(steps=4000).run(), hpcnn.load_potential(fit.model)
    assert result.source_holes == 1 and "do not reach the minimum" in result.notes[0] and "hole" in result.notes[1]
    assert abs(network.zero_hartree + 76) * CM1 < 10
    unseen = reference.distorted_water(1000, 0.15, seed=5)
    absolute = network.energies(unseen[:, ::-1]) + network.zero_hartree
    assert np.abs(absolute + 76 - reference.partridge_schwenke(unseen)).mean() * CM1 < 8
    assert "lower half" in hpcnn.write_report(fit.output).read_text()


def test_data_are_fitted_under_a_launcher(tmp_path):
    (tmp_path / "points.xyz").write_text(extended_xyz(X[:500] * ANGSTROM, V[:500] * EV))
    fit = Fit(tmp_path).set("potential", name=None, data="points.xyz")
    assert fit.command(ranks=2).returncode == 0 and hpcnn.read_result(fit.output).sampled_points == 450


def test_cold_data_in_electronvolts_are_caught_by_the_frequencies(tmp_path):
    x = reference.distorted_water(2000, 0.05)
    np.savez(tmp_path / "points.npz", coordinates=x, energies=reference.partridge_schwenke(x) * EV)
    with pytest.raises(hpcnn.InputError, match="may be in eV"):
        Fit(tmp_path).set("potential", name=None, data="points.npz").set(steps=1500).run()


def test_hartree_read_as_electronvolts_is_refused_and_an_assumed_unit_is_logged(tmp_path):
    (tmp_path / "points.xyz").write_text(extended_xyz(X[:1500] * ANGSTROM, V[:1500]))
    fit = Fit(tmp_path).set("potential", name=None, data="points.xyz").set(steps=600)
    with pytest.raises(hpcnn.InputError, match=r"Read as eV.*too soft.*may be in hartree"):
        fit.run()
    result = hpcnn.read_result(fit.output)
    assert "too soft" in result.failure and "FAILED" in str(result) and not (result.complete or fit.model.exists())
    assert result.steps_done >= 600  # the half-trained networks before it were not judged
    assert fit.set("potential", energy_unit="eV").run().failure is None and fit.model.exists()
    (tmp_path / "points.xyz").write_text(extended_xyz(X[:1500] * ANGSTROM, V[:1500] * EV))
    fit.set("potential", energy_unit=None).run(overwrite=True, log=(log := io.StringIO()))
    assert "read as eV, which makes the highest frequencies 3" in log.getvalue()


def test_stated_unit_is_believed(tmp_path):
    x = reference.distorted_water(400, 0.003)
    np.savez(tmp_path / "cold.npz", coordinates=x, energies=reference.partridge_schwenke(x))
    with pytest.raises(hpcnn.InputError, match="another unit"):
        read(tmp_path, "cold.npz")
    assert len(read(tmp_path, "cold.npz", energy_unit="hartree").samples) == 400


def test_minimum_of_a_large_molecule_is_not_taken_for_a_hole(tmp_path):
    generator = np.random.default_rng(0)
    molecule = Molecule(("C",) * 30, ("C",) * 30, np.full(30, 12.0), np.outer(np.arange(30), [2.8, 0, 0]))
    thermal = generator.gamma(84 / 2, 500 / CM1, 9000)
    x = molecule.geometry + 0.05 * generator.standard_normal((9002, 30, 3))
    np.savez(tmp_path / "points.npz", coordinates=x, energies=[0, -0.5, *thermal])
    data = read_dataset(PotentialSettings(data="points.npz"), tmp_path, molecule)
    assert data.system.zero_hartree == 0 and data.holes.energies.tolist() == [-0.5]


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("*.h5", {}),
        ("p*.h5", {"model": "points.h5"}),
        ("p*.h5", {"file": "link.h5"}),
        ("./*/../p*.h5", {"file": "points-fit.h5"}),
        (["points.h5", "job*.xyz"], {}),
    ],
)
def test_data_pattern_may_not_match_what_the_job_writes(tmp_path, data, output):
    with h5py.File(tmp_path / "points.h5", "w") as file:
        file["coordinates"], file["energies"] = X, V
    (tmp_path / "link.h5").symlink_to("points.h5")
    (tmp_path / "folder").mkdir()
    fit = Fit(tmp_path).set("potential", name=None, data=data).set("output", **output)
    before = fit.files()
    with pytest.raises(hpcnn.InputError, match=r"which the job writes|one of the job's inputs"):
        fit.run(overwrite=True)
    assert fit.files() == before


def test_resuming_notices_any_change_of_source(tmp_path):
    np.savez(tmp_path / "points.npz", coordinates=X, energies=V)
    fit = Fit(tmp_path).set("potential", name=None, data="points.npz")
    assert fit.run() == fit.run()
    one = np.arange(len(V)) == 7
    for x, v in ((X, V + 1e-6 * one), (X * (1 + 0.01 * one[:, None, None]), V), (X, V + 1), (X[1:], V[1:])):
        np.savez(tmp_path / "points.npz", coordinates=x, energies=v)
        with pytest.raises(hpcnn.InputError, match="data have changed"):
            fit.run()
    with pytest.raises(hpcnn.InputError, match="to data in the file and to a potential in the input"):
        fit.set("potential", name="ps-h2o", data=None).run()


def test_made_up_energies_are_few_and_keep_away_from_the_well(tmp_path):
    np.savez(tmp_path / "points.npz", coordinates=X, energies=V)
    data, network = read(tmp_path, "points.npz"), hpcnn.load_potential("nn-ps-h2o")
    teacher = DataTeacher(data.system, data.samples)
    frame = teacher.frame(network.model)

    def sunken(x):
        """A shallow hole everywhere but at the minimum."""
        return np.where(np.abs(x - frame.system.minimum).max(axis=(1, 2)) < 1e-6, 0, -50 / CM1)

    potential = load_plug_in(PotentialSettings(python="sunken"), ROOT, network.elements, sunken)
    near = reference.distorted_water(1000, 0.1, seed=1)
    found = teacher.examine(near, potential, frame)
    assert found.holes == 1000 and not len(found.lessons)
    found = teacher.examine(np.concatenate([near, 2 * near]), potential, frame)
    assert found.holes == 2000 and 20 <= found.mended == len(found.lessons) <= len(X) / 100
    assert (reference.partridge_schwenke(found.lessons.geometries) > found.lessons.energies).all()
