"""The input of a bootstrap job."""

from typing import Annotated, Literal

from msgspec import Meta

from hpcnn.inputs import OutputSettings, Seed, Settings

Name = Annotated[str, Meta(min_length=1)]
Names = Annotated[tuple[Name, ...], Meta(max_length=200)]

FEWEST_ROWS = 30
MOST_ROWS = {"default": 5000, "paper": 50_000}
MOST_WEIGHTS = 2000  # in one of the paper's networks


class TableSettings(Settings, frozen=True, kw_only=True):
    """Each entry of a list is a column's name, or a pattern with *."""

    file: Name | None = None
    builtin: Literal["heats"] | None = None
    features: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=200)]
    target: Name
    baseline: Name | None = None
    name: Name | None = None  # by default "name", if there is such a column
    uncertainty: Name | None = None  # of the target
    noise: Names = ()  # features with whose size the scatter may grow
    reported: Names = ()  # conflicting measurements; a row that has any is kept out of the training
    groups: Names = ()  # for the report's tables
    domain: Names | None = None  # the features whose ranges bound the training domain; by default all
    boundary: Names | None = None  # the features whose largest rows start a Kennard-Stone selection; by default all


class BootstrapSettings(Settings, frozen=True):
    preset: Literal["default", "paper"] = "default"
    replicas: Annotated[int, Meta(ge=2, le=10_000)] = 300
    hidden: Annotated[int, Meta(ge=1, le=100)] = 5
    split: Literal["none", "kennard-stone", "random"] = "none"
    test_share: Annotated[float, Meta(gt=0, lt=1)] = 90 / 539
    folds: Annotated[int, Meta(ge=3, le=20)] = 10
    compare_hidden_up_to: Annotated[int, Meta(ge=0, le=30)] = 0
    device: Literal["auto", "cpu", "gpu"] = "auto"
    dedicated_coordinator: bool = False
    seed: Seed = 0


class BootstrapInput(Settings, frozen=True):
    table: TableSettings
    bootstrap: BootstrapSettings = BootstrapSettings()
    output: OutputSettings = OutputSettings()
