"""The [potential] table."""

from typing import Any, Literal

from hpcnn.inputs import Settings


class PotentialSettings(Settings, frozen=True):
    name: str | None = None
    model: str | None = None
    python: str | None = None
    # The rest describe a Python function.
    atoms: list[str] | None = None
    energy_unit: Literal["hartree", "ev", "kcal/mol", "kj/mol", "cm-1"] | None = None
    length_unit: Literal["bohr", "angstrom"] | None = None
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if [self.name, self.model, self.python].count(None) != 2:
            raise ValueError("give exactly one of name, model and python.")
        for key in ("atoms", "energy_unit", "length_unit", "arguments"):
            if self.python is None and getattr(self, key) is not None:
                raise ValueError(f"{key} applies only to a python potential.")
