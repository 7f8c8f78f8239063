"""The tables [dmc.node], [dmc.adiabatic] and [dmc.trial]."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from hpcnn.inputs import Settings

Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]


class CoordinateSettings(Settings, frozen=True, kw_only=True):
    """A function of the walker: a sum such as "r(1,2) - r(1,3)", or the user's own."""

    coordinate: str | None = None
    python: str | None = None

    def __post_init__(self) -> None:
        if (self.coordinate is None) == (self.python is None):
            raise ValueError("give exactly one of coordinate and python.")


class NodeSettings(CoordinateSettings, frozen=True, kw_only=True):
    """Walkers live on one `side` of the surface where the coordinate is `at_bohr`."""

    at_bohr: Finite = 0.0
    side: Literal["above", "below"] = "above"
    g_matrix: Annotated[float, Meta(gt=0, le=1e30)] | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.g_matrix is not None and self.python is None:
            raise ValueError("g_matrix applies only to a python node; that of a coordinate is computed.")


class AdiabaticSettings(CoordinateSettings, frozen=True, kw_only=True):
    """Adds lambda W to the potential, where W is the coordinate to the `power`, and lambda W is in hartree."""

    initial_lambda: Finite
    lambda_change: Finite  # in each step after equilibration
    power: Annotated[int, Meta(ge=1, le=8)] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.lambda_change:
            raise ValueError("lambda_change must not be zero, since the result is the slope of the energy in lambda.")

    def strength(self, steps_after_equilibration: Any) -> Any:
        return self.initial_lambda + self.lambda_change * steps_after_equilibration


class TrialSettings(Settings, frozen=True):
    python: str
    derivatives: str | None = None
    arguments: dict[str, Any] | None = None
