"""The surface job, from a potential to a network that DMC can use."""

import io
import json
import shutil
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

import hpcnn
from hpcnn.cli import main
from hpcnn.molecule import read_xyz
from hpcnn.potentials.model import read_model
from hpcnn.surface.output import read_work
from hpcnn.surface.settings import SurfaceSettings
from tests import reference
from tests.jobs import EXACT_H2O_SHIFT, EXACT_ZPE, ROOT, Fit, Job, finish
from tests.reference import CM1

HOLE = "return np.where(np.linalg.norm(x[:, 0] - x[:, 1], axis=1) > 3.4, -0.1, water(x))"


@pytest.fixture
def fit(tmp_path):
    return Fit(tmp_path)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The source takes its atoms in another order than the geometry's, and has a zero of its own."""
    fit = Fit(tmp_path_factory.mktemp("fitted")).plug_in("return water(x[:, ::-1]) - 76", atoms=["H", "H", "O"])
    fit.set(steps=4000, citation="<b>Nobody</b> (2027)").run()
    return fit


def test_network_is_as_accurate_as_reported(fitted):
    result, network = hpcnn.read_result(fitted.output), hpcnn.load_potential(fitted.model)
    assert result.complete and result.equivalent_labellings == 2 and result.holes_left == 0
    assert network.elements == ("H", "H", "O") and network.zero_hartree == pytest.approx(-76, abs=1e-9)
    assert network.citation == "<b>Nobody</b> (2027)"
    x = reference.distorted_water(5000, 0.15)
    errors = np.abs(network.energies(x[:, ::-1]) - reference.partridge_schwenke(x)) * CM1
    assert errors.mean() < 1.5 * result.ground_state_mae_cm1 < 8
    assert result.ground_state_mae_cm1 < result.test_mae_cm1


def test_samples_follow_the_ground_state_and_reach_beyond_it(fitted):
    work = read_work(fitted.output)
    # Over the wave function, not its square, the mean potential is the zero-point energy.
    assert work.validation.energies.mean() * CM1 == pytest.approx(EXACT_ZPE["H2O"], rel=0.05)
    assert np.quantile(work.sampled.energies, 0.99) > 1.5 * np.quantile(work.validation.energies, 0.99)
    assert not set(work.sampled.energies) & set(work.test.energies)


def test_dmc_on_the_network_gives_the_sources_energy(fitted, job):
    job.set("potential", name=None, model=str(fitted.model)).set(walkers=5000, steps=2000, equilibration=200)
    result = job.run()
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[10.0]) < 3 * result.zpe_error_cm1 < 25
    assert result.outside_share < 1e-4


def test_dmc_that_leaves_the_training_region_gives_no_energy(fitted, job):
    job.set("potential", name=None, model=str(fitted.model)).set("molecule", masses_amu=[1.0, 0.03, 0.03])
    with pytest.raises(hpcnn.InputError, match=r"outside the region.*if it was fitted to data"):
        job.set(walkers=2000, steps=1000, time_step=1.0).run()
    result = hpcnn.read_result(job.output)
    assert not result.complete and result.zpe_cm1 is None and result.outside_share > 1e-3


def test_show_and_report(fitted, capsys):
    assert main(["show", str(fitted.output), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"] == [3, 18, 18, 1]
    page = hpcnn.write_report(fitted.output).read_text()
    assert page.count("<img") == 3 and "Mean error" in page and "<b>" not in page
    assert main(["show", str(fitted.model)]) == 2 and "It is a model" in capsys.readouterr().err


def test_keys_results_and_files_are_documented(fitted):
    manual = (ROOT / "docs" / "surface.md").read_text()
    keys = (*SurfaceSettings.__struct_fields__, *hpcnn.read_result(fitted.output).__struct_fields__)
    assert [key for key in keys if f"`{key}`" not in manual] == []
    manual = (ROOT / "docs" / "files.md").read_text()
    for path in (fitted.output, fitted.model):
        with h5py.File(path) as file:
            assert [name for name in file if f"`{name}" not in manual] == []


def test_ranks_and_interruptions_give_the_same_network(fit):
    fit.set(steps=1500).set("output", checkpoint_seconds=0.2)
    assert fit.command(env={"OMP_NUM_THREADS": "1"}).returncode == 0
    expected = read_model(fit.model)
    fit.output.unlink()
    fit.model.unlink()
    for ranks, step, how in ((2, 0, signal.SIGUSR1), (0, 300, signal.SIGKILL), (2, 700, signal.SIGUSR1)):
        process = fit.start(ranks=ranks, env={"OMP_NUM_THREADS": "1"})
        fit.wait_for_step(step, process)
        process.send_signal(how)
        assert finish(process).returncode == (75 if how == signal.SIGUSR1 else -9)
        assert not hpcnn.read_result(fit.output).complete and not fit.model.exists()
    assert fit.command(ranks=3).returncode == 0
    for old, new in zip(expected.weights, read_model(fit.model).weights, strict=True):
        np.testing.assert_array_equal(old, new)


def test_finished_fit_is_left_alone_or_extended(fit):
    first, before = fit.run(), fit.files()
    assert fit.run() == first and fit.files() == before
    assert fit.set(steps=1500).run().ground_state_mae_cm1 < first.ground_state_mae_cm1
    for keys, message in (({"hidden": [6]}, "surface.hidden is"), ({"hidden": [18, 18], "steps": 20}, "already holds")):
        with pytest.raises(hpcnn.InputError, match=message):
            fit.set(**keys).run()
    with pytest.raises(hpcnn.InputError, match="energies differ"):
        fit.set(steps=1500).plug_in("return 1.01 * water(x)").run()


def test_model_of_another_job_is_never_replaced_unasked(fit):
    fit.run()
    fit.set("output", file="other.h5", model="job-model.h5").set(seed=2).run(overwrite=True)
    theirs = fit.model.read_bytes()
    for steps in (400, 500):
        with pytest.raises(hpcnn.InputError, match="another job's"):
            fit.set("output", file=None).set(seed=1, steps=steps).run()
    assert fit.model.read_bytes() == theirs


def test_model_that_appears_during_the_fit_is_kept_and_so_is_the_training(fit):
    class Log(io.StringIO):
        def write(self, text):
            if "Searched" in text:
                fit.model.write_text("mine")

    with pytest.raises(hpcnn.InputError, match="another job's"):
        fit.run(log=Log())
    assert fit.model.read_text() == "mine" and hpcnn.read_result(fit.output).steps_done >= 400
    assert fit.set("output", model="mine.h5").run().complete


def test_overwrite_still_holds_after_an_interruption(fit):
    class Log(io.StringIO):
        def write(self, text):
            if "Searched" in text:
                signal.raise_signal(signal.SIGUSR1)

    fit.model.write_text("old")
    with pytest.raises(hpcnn.Interrupted):
        fit.run(overwrite=True, log=Log())
    assert fit.model.read_text() == "old" and fit.run().complete and read_model(fit.model).provenance["job"]


def test_model_is_found_after_its_folder_has_moved(fitted, tmp_path):
    moved = shutil.copytree(fitted.folder, tmp_path / "moved")
    assert hpcnn.read_result(moved / "job.h5").model == str(moved / "job-model.h5")
    assert hpcnn.fit_surface(moved / "job.toml") == hpcnn.read_result(moved / "job.h5")


def test_hole_in_the_source_is_reported_and_kept_out(fit):
    result = fit.plug_in(HOLE).set(steps=2000).run()
    assert result.source_holes and "has a hole" in result.notes[0] and result.ground_state_mae_cm1 < 15
    frame = "\n".join((fit.folder / "job.h5.holes.xyz").read_text().splitlines()[:5])
    geometry = read_xyz(Job(fit.folder / "frame").geometry(frame).folder / "molecule.xyz").geometry
    assert np.linalg.norm(geometry[0] - geometry[1]) > 3.4
    assert hpcnn.load_potential(fit.model).energies(geometry[None])[0] * CM1 > 20000


def test_holes_in_the_network_are_found_and_mended(fit):
    """Sampled at heavy masses only, a network has to guess most of the surface."""
    fit.set("molecule", masses_amu=[1000, 80, 80]).set(lightest=1.0, steps=1000, descriptor="coulomb", seed=3)
    result = fit.run()
    work = read_work(fit.output)
    assert len(work.hunted) and work.hunted.energies.max() > 2 * work.sampled.energies.max()
    assert result.holes_mended > 0 and result.holes_left == 0
    np.testing.assert_allclose(work.hunted.energies, reference.partridge_schwenke(work.hunted.geometries), 1e-4, 1e-7)


def test_surface_that_tells_like_atoms_apart_is_not_symmetrised(fit):
    result = fit.plug_in("return water(x) + 0.1 * (np.linalg.norm(x[:, 0] - x[:, 1], axis=1) - 1.8) ** 2").run()
    assert result.equivalent_labellings == 1


def test_papers_recipe(fit):
    fit.tables["surface"] = {"preset": "Paper", "points": 16000, "steps": 3000, "seed": 1}
    result, model, work = fit.set().run(), read_model(fit.model), read_work(fit.output)
    assert result.layers == (3, 30, 30, 30, 1) and result.ground_state_mae_cm1 < 150
    assert model.descriptor.name == "coulomb" and model.transform == (True, 0, 100)
    assert len(work.sampled) == pytest.approx(81 * 200, rel=0.1) and len(work.validation) == pytest.approx(
        1000, rel=0.1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fit: fit.set(point=5), "Did you mean 'points'"),
        (lambda fit: fit.set(points=50), "surface.points must be a whole number >= 15000"),
        (lambda fit: fit.set(hidden=[]), "surface.hidden must be"),
        (lambda fit: fit.set(device="gpu"), "PyTorch sees none"),
        (lambda fit: fit.set("output", model="molecule.xyz"), "one of the job's inputs"),
        (lambda fit: fit.set("output", model="absent/model.h5"), "no folder"),
        (lambda fit: fit.model.write_text("mine"), "another job's"),
        (lambda fit: fit.geometry("H 0 0 0"), "2 to 30 atoms"),
        (lambda fit: fit.plug_in("return water(x) * 627.5"), "may be in kcal/mol"),
        (lambda fit: fit.plug_in(HOLE.replace("3.4", "2.1")), "ended before it had covered the ground state.*hole"),
    ],
)
def test_bad_input(fit, change, message, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    change(fit)
    before = fit.files()
    with pytest.raises(hpcnn.InputError, match=message):
        fit.run()
    assert all(fit.files()[name] == content for name, content in before.items())


def test_training_libraries_are_named_when_missing(fit):
    script = (
        f"import sys, hpcnn.cli; sys.modules['torch'] = None; sys.exit(hpcnn.cli.main(['surface', {str(fit.input)!r}]))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "`train` extra" in done.stderr
