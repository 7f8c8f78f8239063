"""The input file of the surface job: every key, its range and its default."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from hpcnn.inputs import OutputSettings, Seed, Settings
from hpcnn.molecule import MoleculeSettings
from hpcnn.potentials.settings import PotentialSettings

MOST_ATOMS, MOST_POINTS = 30, 20_000_000


class SurfaceSettings(Settings, frozen=True):
    """Every field is filled in by `defaults`."""

    preset: Literal["default", "paper"]
    points: Annotated[int, Meta(ge=15_000, le=MOST_POINTS)]
    lightest: Annotated[float, Meta(ge=0.01, le=1)]
    descriptor: Literal["exponential", "coulomb", "sorted-coulomb"]
    hidden: Annotated[list[Annotated[int, Meta(ge=1, le=1024)]], Meta(min_length=1, max_length=12)]
    steps: Annotated[int, Meta(ge=10, le=10**9)]
    batch: Annotated[int, Meta(ge=8, le=2**18)]
    learning_rate: Annotated[float, Meta(gt=0, le=0.1)]
    device: Literal["auto", "cpu", "gpu"]
    seed: Seed
    citation: str


def defaults(preset: Any, atoms: int) -> dict[str, Any]:
    """All but the seed."""
    modes = max(1, 3 * atoms - 6)
    common = {"preset": "default", "lightest": 0.1, "device": "auto", "citation": ""}
    if preset == "paper":
        return common | {
            "points": 1_600_000,
            "descriptor": "coulomb",
            "hidden": [10 * modes] * 3,
            "steps": 500_000,
            "batch": 256,
            "learning_rate": 0.002,
        }
    small = atoms <= 3
    # A multiple of the kernel's block. At equal cost, three wide layers fit better than more, narrower ones.
    width = 24 if small else 6 * round(min(10 * modes, 35 * modes**0.5) / 6)
    return common | {
        "points": 200_000 if small else 200_000 * min(modes, 12),
        "descriptor": "exponential",
        "hidden": [width] * 3,
        "steps": 120_000,
        "batch": 512 if small else 1024,
        "learning_rate": 0.006 if small else 0.003,
    }


class SurfaceOutput(OutputSettings, frozen=True):
    model: Annotated[str, Meta(min_length=1)] | None = None


class SurfaceInput(Settings, frozen=True):
    molecule: MoleculeSettings
    potential: PotentialSettings
    surface: SurfaceSettings | None = None
    output: SurfaceOutput = SurfaceOutput()
