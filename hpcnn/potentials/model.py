"""A network potential as it is stored: plain arrays, and all that is needed to interpret them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcnn.errors import InputError
from hpcnn.potentials.descriptors import DESCRIPTORS, Descriptor, Stage
from hpcnn.storage.files import File, Format, reading, writing
from hpcnn.units import CM1_PER_HARTREE

MODEL = Format("hpcnn.model", 1, "an hpcnn model file")


class Transform(NamedTuple):
    """The network's output y is raised to `floor`. The energy in cm-1 is then y, or exp(y), less the shift."""

    logarithmic: bool = False
    floor: float = -math.inf
    shift_cm1: float = 0.0


PAPER_TRANSFORM = Transform(True, 0.0, 100.0)


@dataclass(frozen=True, kw_only=True)
class Model:
    """Swish layers and a last, linear one, applied to the descriptor less `centre`."""

    descriptor: Descriptor
    transform: Transform
    centre: np.ndarray  # (features,)
    weights: tuple[np.ndarray, ...]  # each (outputs, inputs)
    biases: tuple[np.ndarray, ...]
    zero_hartree: float  # the source surface's value at its minimum
    region: np.ndarray  # (2, features): the lowest and highest that the training saw
    provenance: dict[str, Any]

    def lowest(self) -> float:
        """The bound that the transform puts on the energy, in hartree."""
        logarithmic, floor, shift = self.transform
        return ((math.exp(floor) if logarithmic else floor) - shift) / CM1_PER_HARTREE

    def outside(self, geometries: np.ndarray) -> np.ndarray:
        """Whether each geometry lies beyond the training region."""
        features = self.descriptor.features(geometries)
        return ((features < self.region[0]) | (features > self.region[1])).any(axis=1)

    def lowered(self, hartree: float) -> "Model":
        shift = self.transform.shift_cm1 + hartree * CM1_PER_HARTREE
        return replace(self, transform=self.transform._replace(shift_cm1=shift))


def write_descriptor(file: File, descriptor: Descriptor) -> None:
    file.annotate("descriptor", {"name": descriptor.name, "elements": descriptor.elements})
    for number, stage in enumerate(descriptor.stages):
        file.write(f"descriptor/{number}/permutations", stage.permutations)
        file.write(f"descriptor/{number}/scores", stage.scores)


def read_descriptor(file: File) -> Descriptor:
    stored = file.attributes("descriptor")
    stages = tuple(
        Stage(file.read(f"descriptor/{number}/permutations"), file.read(f"descriptor/{number}/scores"))
        for number in range(len(file.children("descriptor")))
    )
    return Descriptor(stored["name"], tuple(stored["elements"]), stages)


def write_model(path: Path, model: Model) -> None:
    with writing(path, MODEL) as file:
        file.annotate("/", {"activation": "swish", "zero_hartree": model.zero_hartree})
        file.annotate("transform", model.transform._asdict())
        file.annotate("provenance", model.provenance)
        write_descriptor(file, model.descriptor)
        file.write("centre", model.centre)
        file.write("region", model.region)
        for layer, (weight, bias) in enumerate(zip(model.weights, model.biases, strict=True)):
            file.write(f"layers/{layer}/weights", weight)
            file.write(f"layers/{layer}/biases", bias)


def read_model(path: Path) -> Model:
    with reading(path, MODEL) as file:
        header, transform = file.attributes("/"), file.attributes("transform")
        layers = range(len(file.children("layers")))
        model = Model(
            descriptor=read_descriptor(file),
            region=file.read("region"),
            transform=Transform(*(transform[name] for name in Transform._fields)),
            centre=file.read("centre"),
            weights=tuple(file.read(f"layers/{layer}/weights") for layer in layers),
            biases=tuple(file.read(f"layers/{layer}/biases") for layer in layers),
            zero_hartree=header["zero_hartree"],
            provenance=file.attributes("provenance"),
        )
        kinds = ("descriptor", model.descriptor.name, DESCRIPTORS), ("activation", header["activation"], ["swish"])
    for key, name, known in kinds:
        if name not in known:
            raise InputError(f"{path} has the {key} {name!r}; this hpcnn knows {', '.join(known)}.")
    check_arrays(model, path)
    return model


def check_arrays(model: Model, path: Path) -> None:
    """The kernels check no bounds, so a file made by other means must be caught here."""
    sizes = [model.descriptor.size, *(bias.size for bias in model.biases[:-1]), 1]
    expected = [(2, sizes[0]), (sizes[0],), *zip(sizes[1:], sizes, strict=False), *((size,) for size in sizes[1:])]
    arrays = [model.region, model.centre, *model.weights, *model.biases]
    if len(sizes) < 3 or 0 in sizes or [array.shape for array in arrays] != expected:
        raise InputError(
            f"The layers in {path} do not lead from {sizes[0]} features, through at least one hidden layer, to "
            f"one energy: their shapes are {[weight.shape for weight in model.weights]}."
        )
    for stage in model.descriptor.stages:
        shapes_fit = stage.permutations.shape == stage.scores.shape == (len(stage.scores), sizes[0])
        if not shapes_fit or (np.sort(stage.permutations) != np.arange(sizes[0])).any():
            raise InputError(f"The stages in {path} are not permutations of {sizes[0]} features.")
    if not all(np.isfinite(array).all() for array in arrays[1:]):
        raise InputError(f"{path} has weights that are NaN or infinite.")
