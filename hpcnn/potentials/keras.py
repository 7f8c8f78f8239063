"""Converts a Keras .h5 model, as DiRisio et al. published theirs, into an hpcnn model. Needs no TensorFlow."""

import json
import math
from pathlib import Path

import numpy as np

from hpcnn.errors import InputError
from hpcnn.inputs import suggestion
from hpcnn.molecule import Molecule, read_xyz
from hpcnn.potentials.descriptors import DESCRIPTORS, Descriptor
from hpcnn.potentials.model import PAPER_TRANSFORM, Model, Transform, check_arrays, write_model
from hpcnn.potentials.network import network_potential
from hpcnn.storage.files import File, reading_foreign
from hpcnn.storage.lock import sole_writer
from hpcnn.units import CM1_PER_HARTREE

# By name: the factor that takes the output to cm-1 or to its natural logarithm, and what follows.
TRANSFORMS = {
    "cm-1": (1.0, Transform()),
    "hartree": (CM1_PER_HARTREE, Transform()),
    "shifted-log": (1.0, PAPER_TRANSFORM),
    "log10": (math.log(10), Transform(logarithmic=True)),
}
_IDLE_LAYERS = ("InputLayer", "Dropout")
_SWISH = ("swish", "silu")
# Random moves of this size, in bohr, raise any molecule's energy by an amount in this range, for each atom.
_SHAKE, _PLAUSIBLE_CM1 = 0.1, (30.0, 5000.0)


def import_keras(
    source: str | Path, output: str | Path, *, geometry: str | Path, descriptor: str, transform: str, citation: str = ""
) -> None:
    """`geometry` is an XYZ file of the minimum, with the atoms in the model's order."""
    source, output, molecule = Path(source), Path(output), read_xyz(Path(geometry))
    for key, value, choices in (("descriptor", descriptor, DESCRIPTORS), ("transform", transform, TRANSFORMS)):
        if value not in choices:
            raise InputError(f"The {key} cannot be {value!r}. {suggestion(value, list(choices))}")
    if output.exists():
        raise InputError(f"{output} exists already. Choose another name, or remove it.")
    with reading_foreign(source, "a Keras model") as file:
        weights, biases, rectified = _dense_layers(file, source)
    factor, kind = TRANSFORMS[transform]
    features = Descriptor(descriptor, molecule.elements)
    model = Model(
        descriptor=features,
        transform=kind._replace(floor=0.0 if rectified else -math.inf),
        centre=np.zeros(features.size),
        weights=(*weights[:-1], weights[-1] * factor),
        biases=(*biases[:-1], biases[-1] * factor),
        zero_hartree=0.0,
        region=np.outer([-math.inf, math.inf], np.ones(features.size)),
        provenance={"source": source.name, "citation": citation, "outside_error_cm1": 0.0},
    )
    check_arrays(model, source)
    _check_energies(model, molecule, source)
    with sole_writer(output):
        write_model(output, model)


def _dense_layers(file: File, path: Path) -> tuple[list[np.ndarray], list[np.ndarray], bool]:
    """The weights, as (outputs, inputs), the biases, and whether the output passes through a ReLU."""
    if "model_config" not in file.attributes("/"):
        raise InputError(f"{path} is not a whole Keras model. Save it with model.save(), not save_weights().")
    weights, biases = [], []
    activations: list[str] = []
    try:
        described = json.loads(file.attributes("/")["model_config"])["config"]
        for layer in described["layers"] if isinstance(described, dict) else described:
            if layer["class_name"] in _IDLE_LAYERS:
                continue
            if layer["class_name"] == "Activation" and activations[-1:] == ["linear"]:
                activations[-1] = layer["config"]["activation"]
                continue
            if layer["class_name"] != "Dense":
                raise InputError(f"{path} has a {layer['class_name']} layer; hpcnn takes only a chain of Dense layers.")
            group = f"model_weights/{layer['config']['name']}"
            names = np.array(file.attributes(group)["weight_names"]).astype(str)
            kernel, *bias = (file.read(f"{group}/{name}").astype(np.float64) for name in names)
            weights.append(kernel.T)
            biases.append(bias[0] if bias else np.zeros(kernel.shape[1]))
            activations.append(layer["config"]["activation"])
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a Keras model: {error}") from error
    if not weights or any(name not in _SWISH for name in activations[:-1]) or activations[-1] not in ("relu", "linear"):
        raise InputError(f"{path} has the activations {activations}; hpcnn takes swish layers, then relu or linear.")
    return weights, biases, activations[-1] == "relu"


def _check_energies(model: Model, molecule: Molecule, path: Path) -> None:
    """The file does not record its descriptor, transform or atoms, but wrong ones give absurd energies."""
    shakes = _SHAKE * np.random.default_rng(0).standard_normal((101, *molecule.geometry.shape))
    shakes[0] = 0
    at_rest, *shaken = network_potential(model, path.name).energies(molecule.geometry + shakes) * CM1_PER_HARTREE
    rise = np.median(shaken)
    if not (_PLAUSIBLE_CM1[0] < rise / len(molecule.elements) < _PLAUSIBLE_CM1[1] and abs(at_rest) < rise / 10):
        raise InputError(
            f"Read this way, {path} gives {at_rest:.4g} cm-1 at the geometry and {rise:.4g} at {_SHAKE} bohr from it, "
            "where a molecule has zero and thousands. Check the transform and the descriptor, and that the geometry "
            "is the minimum, with its atoms in the model's order."
        )
