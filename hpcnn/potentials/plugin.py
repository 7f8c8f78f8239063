"""A user's Python function, or compiled routine, as a potential."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcnn.errors import InputError
from hpcnn.kernels.arrays import on_host
from hpcnn.molecule import dimensions_of, identify, is_model
from hpcnn.potentials.base import Potential
from hpcnn.potentials.library import Routine
from hpcnn.potentials.settings import PotentialSettings
from hpcnn.units import CM1_PER_HARTREE, ENERGY_UNITS_PER_HARTREE, LENGTH_UNITS_PER_BOHR
from hpcnn.user_code import describe, import_function

_COARSEST = 1 / CM1_PER_HARTREE


@dataclass(frozen=True, kw_only=True, eq=False)
class PlugInPotential(Potential):
    """Until its minimum has been found and set as `zero_hartree`, energies keep the function's own zero."""

    function: Callable[..., Any]
    settings: PotentialSettings
    arguments: tuple[Any, ...] = ()
    knows_minimum: bool = False

    @property
    def unit_is_assumed(self) -> bool:
        return self.settings.energy_unit is None and not is_model(self.elements)

    def _evaluate(self, geometries: np.ndarray) -> np.ndarray:
        return self.call(geometries)

    def call(self, geometries: Any) -> Any:
        """For NumPy or CuPy arrays of float64."""
        geometries = geometries[:, :, : dimensions_of(self.elements)]
        try:
            # The product is a copy, which the function is free to change.
            returned = self.function(
                geometries * LENGTH_UNITS_PER_BOHR[self.settings.length_unit or "bohr"], *self.arguments
            )
            energies = returned if type(returned) is type(geometries) else np.asarray(on_host(returned))
        except (Exception, SystemExit) as error:
            if isinstance(self.function, Routine):
                raise  # its messages are hpcnn's own
            raise InputError(f"The potential {self.name} raised {describe(error)}") from error
        if energies.dtype.kind not in "fiu":
            kind = energies.dtype.name if isinstance(returned, np.ndarray) else type(returned).__name__
            raise InputError(f"The potential {self.name} returned {kind}; it must return real energies of shape (n,).")
        if energies.shape == () and len(geometries) == 1:  # PyVibDMC's one-dimensional potentials end in squeeze()
            energies = energies.reshape(1)
        if energies.shape != (len(geometries),):
            raise InputError(
                f"The potential {self.name} returned shape {energies.shape} for coordinates of shape "
                f"{geometries.shape}; it must return one energy for each geometry, shape ({len(geometries)},)."
            )
        per_hartree = ENERGY_UNITS_PER_HARTREE[self.settings.energy_unit or "hartree"]
        if (
            energies.dtype.kind == "f"
            and energies.itemsize < 8
            and np.spacing(energies.dtype.type(abs(energies).min().item())) / per_hartree > _COARSEST
        ):
            raise InputError(
                f"The potential {self.name} returned {energies.dtype} energies near {abs(energies).min().item():.4g}, "
                "whose rounding would spoil the result. Return float64, or subtract the minimum before rounding."
            )
        return energies.astype(np.float64) / per_hartree - self.zero_hartree


def load_plug_in(
    settings: PotentialSettings, folder: Path, elements: tuple[str, ...], function: Callable[..., Any] | None
) -> PlugInPotential:
    if settings.python is not None:
        name, function = settings.python, function or import_function(settings.python, folder, "potential.python")
    else:
        name, function = f"{settings.library}:{settings.symbol}", Routine(settings, folder)
    return PlugInPotential(
        name=name,
        elements=tuple(identify(atom)[1] for atom in settings.atoms) if settings.atoms else elements,
        zero_hartree=0.0,
        function=function,
        settings=settings,
        # A copy, or a function that keeps notes in it would change the stored input.
        arguments=(dict(settings.arguments),) if isinstance(settings.arguments, dict) else (),
    )
