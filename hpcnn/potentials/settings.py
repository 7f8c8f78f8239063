"""The [potential] table."""

from typing import Any, Literal

from hpcnn.inputs import Settings, suggestion

MOST_ARGUMENTS = 8  # as many as ARM passes in registers
_ARGUMENT_NAMES = ["coordinates", "energy", "count", "atoms", "gradient"]
_SOURCE_KEYS = ("atoms", "energy_unit", "length_unit")
_LIBRARY_KEYS = ("symbol", "array_order", "integers", "initialise")


class PotentialSettings(Settings, frozen=True):
    name: str | None = None
    model: str | None = None
    python: str | None = None
    library: str | None = None
    data: str | list[str] | None = None
    # These describe a Python function, a library's routine or, but for the last, data.
    atoms: list[str] | None = None
    energy_unit: Literal["hartree", "ev", "kcal/mol", "kj/mol", "cm-1"] | None = None
    length_unit: Literal["bohr", "angstrom"] | None = None
    arguments: dict[str, Any] | list[Any] | None = None
    # The rest describe a routine.
    symbol: str | None = None
    array_order: Literal["xyzxyz", "xxyyzz"] | None = None
    integers: Literal["reference", "value"] | None = None
    initialise: str | None = None

    def __post_init__(self) -> None:
        if [self.name, self.model, self.python, self.library, self.data].count(None) != 4 or self.data in ("", []):
            raise ValueError("give exactly one of name, model, python, library and data.")
        if self.library is not None:
            self._check_routine()
            return
        self._refuse(_LIBRARY_KEYS, "a library")
        if self.python is None:
            self._refuse(("arguments",), "a python potential or a library")
        if self.python is None and self.data is None:
            self._refuse(_SOURCE_KEYS, "a python potential, a library or data")
        if isinstance(self.arguments, list):
            raise ValueError("the arguments of a python potential must be a table.")

    def data_patterns(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else self.data or []

    def routine_arguments(self) -> list[str | int]:
        given = ["coordinates", "energy"] if self.arguments is None else self.arguments
        return [argument.lower() if isinstance(argument, str) else argument for argument in given]

    def _refuse(self, keys: tuple[str, ...], owner: str) -> None:
        for key in keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} applies only to {owner}.")

    def _check_routine(self) -> None:
        if not self.symbol:
            raise ValueError("a library needs symbol, the name of its routine.")
        arguments = self.routine_arguments()
        if isinstance(self.arguments, dict) or "coordinates" not in arguments:
            raise ValueError('arguments must be a list with "coordinates" in it, such as ["coordinates", "energy"].')
        if len(arguments) > MOST_ARGUMENTS:
            raise ValueError(f"a routine may have at most {MOST_ARGUMENTS} arguments. Call it from one with fewer.")
        for argument in arguments:
            if argument not in _ARGUMENT_NAMES and not (type(argument) is int and abs(argument) < 2**31):
                hint = suggestion(str(argument), _ARGUMENT_NAMES)
                raise ValueError(f"{argument!r} in arguments is neither a 32-bit integer nor a known name. {hint}")
            if argument in ("coordinates", "energy") and arguments.count(argument) > 1:
                raise ValueError(f'arguments has "{argument}" twice.')
        if "count" in arguments and "energy" not in arguments:
            raise ValueError('a routine that takes a "count" of geometries needs "energy" among its arguments.')
