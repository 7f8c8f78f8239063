"""Importing Keras models, from files laid out as Keras 2 saves them."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

import hpcnn
from hpcnn.cli import main
from hpcnn.potentials.model import PAPER_TRANSFORM, Transform, write_model
from tests import reference
from tests.jobs import ROOT
from tests.reference import CM1

GEOMETRY = ROOT / "inputs" / "h2o.xyz"
AT_REST = reference.descriptor("coulomb", "OHH", reference.WATER[None])[0]


def save_keras(path, scale, offset, activations=("swish", "relu"), kind="Dense"):
    """A well, since swish(t) + swish(-t) is t tanh(t / 2). Returns the plain formula for the output."""
    kernel = np.hstack([np.eye(3), -np.eye(3)])
    arrays = [(kernel, -AT_REST @ kernel), (np.full((6, 1), scale), np.array([offset]))]
    layers = [{"class_name": "InputLayer", "config": {"name": "input_1"}}]
    with h5py.File(path, "w") as file:
        for name, activation, (weights, biases) in zip(("dense_9", "dense_10"), activations, arrays, strict=True):
            layers.append({"class_name": kind, "config": {"name": name, "activation": activation}})
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = np.array([f"{name}/kernel:0", f"{name}/bias:0"], "S")
            group[f"{name}/kernel:0"], group[f"{name}/bias:0"] = weights.astype("f4"), biases.astype("f4")
        file.attrs["keras_version"] = "2.4.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": {"layers": layers}})

    def output(x):
        shifts = reference.descriptor("coulomb", "OHH", x) - AT_REST
        return np.maximum(scale * (shifts * np.tanh(shifts / 2)).sum(axis=1) + offset, 0)

    return output


@pytest.mark.parametrize(
    ("transform", "scale", "offset", "to_cm1"),
    [
        ("cm-1", 2e4, -50, lambda y: y),
        ("hartree", 0.1, 0, lambda y: y * CM1),
        ("shifted-log", 20, np.log(100), lambda y: np.exp(y) - 100),
        ("log10", 20, 1, lambda y: 10**y),
    ],
)
def test_imported_model_gives_the_keras_energies(tmp_path, transform, scale, offset, to_cm1):
    output = save_keras(tmp_path / "keras.h5", scale, offset)
    files = [str(tmp_path / "keras.h5"), str(tmp_path / "model.h5"), f"--geometry={GEOMETRY}"]
    assert main(["import", *files, "--descriptor=Coulomb", f"--transform={transform}"]) == 0
    x = np.concatenate([reference.WATER[None], reference.distorted_water(200, 0.05)])
    np.testing.assert_allclose(hpcnn.load_potential(files[1]).energies(x) * CM1, to_cm1(output(x)), 2e-4, 0.05)


@pytest.mark.parametrize(
    ("saved", "keys", "message"),
    [
        ({}, {"transform": "shifted-log"}, "Check the transform"),
        ({}, {"transform": "hartree"}, "Check the transform"),
        ({}, {"descriptor": "exponential"}, "and the descriptor"),
        ({}, {"transform": "cm1"}, "Did you mean 'cm-1'"),
        ({}, {"geometry": ROOT / "inputs" / "ch5p.xyz"}, "do not lead from 15 features"),
        ({"activations": ("tanh", "relu")}, {}, "tanh"),
        ({"kind": "Conv1D"}, {}, "Conv1D layer"),
    ],
)
def test_what_cannot_be_imported_is_refused(tmp_path, saved, keys, message):
    save_keras(tmp_path / "keras.h5", 2e4, 0, **saved)
    keys = {"geometry": GEOMETRY, "descriptor": "coulomb", "transform": "cm-1"} | keys
    with pytest.raises(hpcnn.InputError, match=message):
        hpcnn.import_keras(tmp_path / "keras.h5", tmp_path / "model.h5", **keys)
    assert not (tmp_path / "model.h5").exists()


def test_keras_file_is_neither_overwritten_nor_taken_for_a_model(tmp_path):
    save_keras(path := tmp_path / "keras.h5", 2e4, 0)
    with pytest.raises(hpcnn.InputError, match="exists already"):
        hpcnn.import_keras(path, path, geometry=GEOMETRY, descriptor="coulomb", transform="cm-1")
    with pytest.raises(hpcnn.InputError, match="hpcnn import"):
        hpcnn.load_potential(path)


def test_import_into_a_missing_folder_is_bad_input(tmp_path, capsys):
    save_keras(tmp_path / "keras.h5", 2e4, 0)
    files = [str(tmp_path / "keras.h5"), str(tmp_path / "absent" / "model.h5"), f"--geometry={GEOMETRY}"]
    assert main(["import", *files, "--descriptor=coulomb", "--transform=cm-1"]) == 2
    assert "absent: No such file" in capsys.readouterr().err


def run_on_clamped_well(job, transform, scale, offset, hole):
    """The well of `save_keras`, less `hole` times a ramp that begins where one bond is 2.3 bohr long."""
    kernel = np.vstack([np.diag([1, 1, 10]), -np.diag([1, 1, 10]), [-20, 0, 0]])
    model = replace(
        reference.random_model("OHH", "coulomb", transform=transform),
        centre=AT_REST,
        weights=(kernel, np.array([[scale] * 6 + [-hole]])),
        biases=(np.append(np.zeros(6), 20 * (8 / 2.3 - AT_REST[0])), np.array([offset])),
        provenance={"ground_state_mae_cm1": 20.0, "outside_error_cm1": 0.0},
    )
    write_model(job.folder / "clamped.h5", model)
    return job.set("potential", name=None, model="clamped.h5").set(time_step=2.0, steps=1000).run(overwrite=True)


def test_hole_behind_the_papers_transform_stops_dmc(job):
    assert run_on_clamped_well(job, PAPER_TRANSFORM, 10, np.log(100), 0).zpe_cm1 > 1000
    with pytest.raises(hpcnn.InputError, match="has a hole"):
        run_on_clamped_well(job, PAPER_TRANSFORM, 10, np.log(100), 10)


def test_hole_behind_a_clamp_at_zero_stops_dmc_but_a_clamped_minimum_does_not(job):
    assert run_on_clamped_well(job, Transform(floor=0.0), 2e4, -50, 0).zpe_cm1 > 1000
    with pytest.raises(hpcnn.InputError, match="has a hole"):
        run_on_clamped_well(job, Transform(floor=0.0), 2e4, -50, 1e4)
