"""The first walkers."""

import h5py
import numpy as np
import pytest

import hpcnn
from hpcnn.dmc.start import first_walkers
from hpcnn.dmc.system import prepare_system
from hpcnn.errors import InputError
from hpcnn.molecule import format_xyz, read_xyz
from hpcnn.units import ANGSTROM_PER_BOHR
from tests.jobs import ROOT
from tests.systems import model, near_minimum, water


def drawn(start, folder, walkers, run=0):
    return first_walkers(start, water(), folder, 5, walkers)(run, 0, walkers)


@pytest.mark.parametrize("start", ["minimum", "Harmonic", "walkers.npy"])
def test_shards_make_up_the_same_run(tmp_path, start):
    np.save(tmp_path / "walkers.npy", near_minimum(water(), 700))
    shard = first_walkers(start, water(), tmp_path, 5, 3000)
    parts = [shard(1, first, count) for first, count in ((0, 1), (1, 0), (1, 1023), (1024, 1100), (2124, 876))]
    assert np.concatenate(parts).tobytes() == drawn(start, tmp_path, 3000, run=1).tobytes()


def test_harmonic_walkers_sample_psi(tmp_path):
    x = drawn("harmonic", tmp_path, 20000)
    assert (x != drawn("harmonic", tmp_path, 20000, run=1)).any()
    # Over psi, each mass-weighted mode has the variance 1 / omega. Bending along arcs changes that a little.
    weighted = (x - x.mean(axis=0)) * np.sqrt(water().rest_masses())[:, None]
    variances = np.linalg.eigvalsh(np.cov(weighted.reshape(-1, 9).T))[::-1]
    np.testing.assert_allclose(variances[:3] * water().modes(), 1, atol=0.06)


def test_soft_modes_do_not_stretch_a_clusters_bonds(tmp_path):
    potential, system = prepare_system(read_xyz(ROOT / "inputs" / "h2o_trimer.xyz"), hpcnn.load_potential("qtip4pf"))
    x = first_walkers("harmonic", system, tmp_path, 1, 4000)(0, 0, 4000)
    # Straight moves would add 0.1 bohr.
    at_rest = np.linalg.norm(system.minimum[0] - system.minimum[1])
    assert np.linalg.norm(x[:, 0] - x[:, 1], axis=1).mean() == pytest.approx(at_rest, abs=0.012)
    assert potential.energies(x).mean() == pytest.approx(system.modes().sum() / 2, rel=0.1)


def test_every_format_is_resampled_by_weight(tmp_path):
    x, weights = near_minimum(water(), 4), np.array([0, 3, 1, 2])
    with h5py.File(tmp_path / "wfn.hdf5", "w") as file:
        file.update(coords=x, parent_wts=weights / 7, desc_wts=np.ones(4))
    frames = (format_xyz("HHO", one[[1, 2, 0]], f"weight={weight}") for one, weight in zip(x, weights, strict=True))
    (tmp_path / "frames.xyz").write_text("\n".join(frames))
    for name in ("wfn.hdf5", "frames.xyz"):
        np.testing.assert_allclose(drawn(name, tmp_path, 12), x.repeat(2 * weights, axis=0), atol=1e-7)


def test_an_output_gives_its_last_walkers(job):
    job.set(weighting="continuous", guide="none", steps=201).run()
    with h5py.File(job.output) as file:
        x, weights = file["walkers/coordinates"][()], file["walkers/weights"][()]
    # The comb leaves twins, which cannot be told apart.
    values, twins = np.unique(x[:, 0, 0], return_inverse=True)
    copies = (drawn("job.h5", job.folder, 5000)[:, None, 0, 0] == values).sum(axis=0)
    np.testing.assert_allclose(copies, 5000 * np.bincount(twins, weights) / weights.sum(), atol=1.001)
    model(job).run(overwrite=True)
    with pytest.raises(InputError, match="has the atoms 1-D particle, but this job has H O H"):
        drawn("job.h5", job.folder, 10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x * ANGSTROM_PER_BOHR, "seem to be in angstrom"),
        (lambda x: x / ANGSTROM_PER_BOHR, "1.89 times too large"),
        (lambda x: x[:, ::-1], "in the order O H H"),
        (lambda x: x[0], r"shape \(3, 3\); dmc.start needs .*\(walkers, 3, 3\)"),
        (lambda x: x[:0], r"shape \(0, 3, 3\)"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x.astype(object), "not a plain array"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, change, message):
    np.save(tmp_path / "walkers.npy", change(near_minimum(water(), 100)))
    with pytest.raises(InputError, match=message):
        drawn("walkers.npy", tmp_path, 10)


def test_bad_files_are_refused(tmp_path):
    x = near_minimum(water(), 1)[0]
    frame = format_xyz("OHH", x, "")
    for name, text, message in [
        ("cut.xyz", frame + frame[:-60], "count of 3 atoms"),
        ("mixed.xyz", frame + format_xyz("HOH", x, ""), "Structure 2"),
        ("sulphur.xyz", format_xyz("SHH", x, ""), "has the atoms S H H"),
        ("empty.xyz", "", "is empty"),
        ("part.xyz", frame + format_xyz("OHH", x, "weight=1"), "one weight for each walker"),
        ("old.pickle", "", "is not an hpcnn output"),
    ]:
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match=message):
            drawn(name, tmp_path, 10)
    with pytest.raises(InputError, match='"harmonic" or a file, and there is no file'):
        drawn("harmonik", tmp_path, 10)
