"""A network potential as it is stored: plain arrays, and all that is needed to interpret them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcnn.errors import InputError
from hpcnn.potentials.descriptors import DESCRIPTORS
from hpcnn.storage.files import Format, reading, writing

MODEL = Format("hpcnn.model", 1, "an hpcnn model file")
# From the output y to cm-1 above the minimum: y itself, or exp(max(y, 0)) - LOG_SHIFT_CM1.
TRANSFORMS = ("linear", "shifted-log")
LOG_SHIFT_CM1 = 100.0


@dataclass(frozen=True, kw_only=True)
class Model:
    """Swish layers and a last, linear one, applied to the descriptor less `centre`."""

    elements: tuple[str, ...]
    descriptor: str
    transform: str
    centre: np.ndarray  # (features,)
    weights: tuple[np.ndarray, ...]  # each (outputs, inputs)
    biases: tuple[np.ndarray, ...]
    zero_hartree: float  # the source surface's value at its minimum
    provenance: dict[str, Any]


def write_model(path: Path, model: Model) -> None:
    with writing(path, MODEL) as file:
        file.annotate(
            "/",
            {
                "elements": model.elements,
                "descriptor": model.descriptor,
                "activation": "swish",
                "transform": model.transform,
                "zero_hartree": model.zero_hartree,
            },
        )
        file.annotate("provenance", model.provenance)
        file.write("centre", model.centre)
        for layer, (weight, bias) in enumerate(zip(model.weights, model.biases, strict=True)):
            file.write(f"layers/{layer}/weights", weight)
            file.write(f"layers/{layer}/biases", bias)


def read_model(path: Path) -> Model:
    with reading(path, MODEL) as file:
        header = file.attributes("/")
        layers = range(len(file.children("layers")))
        model = Model(
            elements=tuple(header["elements"]),
            descriptor=header["descriptor"],
            transform=header["transform"],
            centre=file.read("centre"),
            weights=tuple(file.read(f"layers/{layer}/weights") for layer in layers),
            biases=tuple(file.read(f"layers/{layer}/biases") for layer in layers),
            zero_hartree=header["zero_hartree"],
            provenance=file.attributes("provenance"),
        )
        for key, known in (("descriptor", DESCRIPTORS), ("transform", TRANSFORMS), ("activation", ["swish"])):
            if header[key] not in known:
                raise InputError(f"{path} has the {key} {header[key]!r}; this hpcnn knows {', '.join(known)}.")
    _check_arrays(model, path)
    return model


def _check_arrays(model: Model, path: Path) -> None:
    """The kernels check no bounds, so a file made by other means must be caught here."""
    atoms = len(model.elements)
    sizes = [atoms * (atoms - 1) // 2, *(bias.size for bias in model.biases[:-1]), 1]
    expected = [(sizes[0],), *zip(sizes[1:], sizes, strict=False), *((size,) for size in sizes[1:])]
    arrays = [model.centre, *model.weights, *model.biases]
    if len(sizes) < 3 or 0 in sizes or [array.shape for array in arrays] != expected:
        raise InputError(
            f"The layers in {path} do not lead from {sizes[0]} features, through at least one hidden layer, to "
            f"one energy: their shapes are {[weight.shape for weight in model.weights]}."
        )
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"{path} has weights that are NaN or infinite.")
