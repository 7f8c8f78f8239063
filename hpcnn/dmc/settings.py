"""The DMC input file: every key, its range and its default."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from hpcnn.dmc.mode_settings import AdiabaticSettings, NodeSettings, TrialSettings
from hpcnn.inputs import OutputSettings, Seed, Settings
from hpcnn.molecule import MoleculeSettings
from hpcnn.potentials.settings import PotentialSettings

MOST_STEPS = 10**8  # summed over runs: rank 0 holds the traces
STRAYING_ANGSTROM = 0.5  # root-mean-square change of the distances between heavy atoms

Step = Annotated[int, Meta(ge=0, le=MOST_STEPS)]
Steps = Annotated[int, Meta(ge=1, le=MOST_STEPS)]
MassFactor = Annotated[float, Meta(ge=0.001, le=1000)]


class MassRamp(Settings, frozen=True):
    """Masses times `initial_factor` up to step `start`, changing by a constant ratio a step until `stop`."""

    start: Step
    stop: Steps
    initial_factor: MassFactor | list[MassFactor] = 1.0
    final_factor: MassFactor | list[MassFactor] = 1.0

    def __post_init__(self) -> None:
        if self.stop <= self.start:
            raise ValueError(f"stop ({self.stop}) must come after start ({self.start}).")

    def factors(self, step: int) -> np.ndarray:
        done = min(max((step - self.start) / (self.stop - self.start), 0.0), 1.0)
        return np.power(self.initial_factor, 1 - done) * np.power(self.final_factor, done)


class Snapshots(Settings, frozen=True):
    every: Steps
    descendant_steps: Steps

    def __post_init__(self) -> None:
        if self.descendant_steps > self.every:
            raise ValueError(f"descendant_steps ({self.descendant_steps}) must not exceed every ({self.every}).")


class Constraint(Settings, frozen=True):
    radius_angstrom: Annotated[float, Meta(gt=0, le=1000)] = STRAYING_ANGSTROM


class DmcSettings(Settings, frozen=True):
    """`request.resolve` chooses the defaults that depend on other keys. A target then sets the first four."""

    walkers: Annotated[int, Meta(ge=1, le=500_000_000)] = 20000
    steps: Steps = 20000
    equilibration: Step = -1  # left out: a fifth of the steps
    time_step: Annotated[float, Meta(ge=0.01, le=10000)] = 1.0
    target_error_cm1: Annotated[float, Meta(ge=0.005, le=1e6)] | None = None
    weighting: Literal["discrete", "continuous"] = "discrete"
    guide: Literal["none", "auto", "trial"] = "none"
    guide_from: str | None = None
    start: str = "minimum"
    runs: Annotated[int, Meta(ge=1, le=10000)] = 1
    device: Literal["auto", "cpu", "gpu"] = "auto"
    dedicated_coordinator: bool = False
    seed: Seed = -1  # left out: drawn at random
    constraint: Constraint | None = None
    mass_ramp: MassRamp | None = None
    snapshots: Snapshots | None = None
    trial: TrialSettings | None = None
    node: NodeSettings | None = None
    adiabatic: AdiabaticSettings | None = None

    def __post_init__(self) -> None:
        if self.equilibration >= self.steps:
            raise ValueError(
                f"equilibration ({self.equilibration}) must be less than steps ({self.steps}), which includes it."
            )
        if self.runs * self.steps > MOST_STEPS:
            raise ValueError(f"runs times steps is {self.runs * self.steps:,}, above the limit of {MOST_STEPS:,}.")
        if (self.guide == "trial") != bool(self.trial):
            raise ValueError('guide = "trial" and a [dmc.trial] table go together.')
        if self.guide_from is not None and self.guide != "auto":
            raise ValueError('guide_from needs guide = "auto".')
        if self.guide == "none" and self.constraint:
            raise ValueError('a constraint needs a guide. Set guide = "auto".')
        for key in ("node", "adiabatic", "mass_ramp") if self.guide != "none" else ():
            if getattr(self, key):
                raise ValueError(f'[dmc.{key}] applies only with guide = "none".')
        if self.guide != "none" and self.weighting == "discrete":
            raise ValueError("a guide needs continuous weighting, since the noise of branching would undo its gain.")
        if self.node and self.mass_ramp:
            raise ValueError("[dmc.node] cannot be combined with [dmc.mass_ramp].")

    @property
    def needs_preparation(self) -> bool:
        return self.guide != "none" or self.target_error_cm1 is not None


class DmcInput(Settings, frozen=True):
    molecule: MoleculeSettings
    potential: PotentialSettings
    dmc: DmcSettings = DmcSettings()
    output: OutputSettings = OutputSettings()
