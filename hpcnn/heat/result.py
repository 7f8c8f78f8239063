"""A predicted heat of formation, and how it is shown."""

from collections.abc import Sequence

import msgspec

from hpcnn.bootstrap.application import Measurement
from hpcnn.bootstrap.listing import Listing


class Heat(msgspec.Struct, frozen=True, kw_only=True):
    """Gas phase, 298.15 K. After a `failure`, the numbers are None."""

    name: str
    heat_kcal_mol: float | None = None
    error_kcal_mol: float | None = None  # one standard deviation
    interval68: tuple[float, float] | None = None
    interval95: tuple[float, float] | None = None
    spread_kcal_mol: float | None = None  # among the bootstrap replicas: the paper's error bar
    raw_kcal_mol: float | None = None
    in_domain: bool = False
    outside: tuple[str, ...] = ()
    reported: tuple[Measurement, ...] = ()
    multiplicity: int | None = None
    bond_order: float | None = None
    logged_hartree: float | None = None
    temperature_k: float = 298.15
    failure: str | None = None


class Heats(Listing):
    title = "Gas-phase heats of formation at 298.15 K, kcal/mol"
    headings = ("Molecule", "Heat", "Error", "68% interval", "95% interval", "Raw DFT", "Multiplicity")

    def cells(self, one: Heat) -> Sequence[str]:
        if not (one.interval68 and one.interval95):
            return one.name, "failed", *[""] * (len(self.headings) - 2)
        intervals = (f"{low:.1f} to {high:.1f}" for low, high in (one.interval68, one.interval95))
        values = f"{one.heat_kcal_mol:.2f}", f"{one.error_kcal_mol:.2f}"
        return one.name, *values, *intervals, f"{one.raw_kcal_mol:.2f}", str(one.multiplicity)
