"""Reads a job's TOML into frozen, typed settings, with messages that name the key and the remedy."""

import difflib
import glob
import os
import re
import secrets
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, inspect

from hpcnn.errors import InputError

_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of an input file."""


class OutputSettings(Settings, frozen=True):
    file: Annotated[str, Meta(min_length=1)] | None = None
    checkpoint_seconds: Annotated[float, Meta(ge=0, le=1e9)] = 300.0


Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]


def random_seed() -> int:
    """Short enough to survive any JSON reader."""
    return secrets.randbits(48)


def expand_home(name: str | Path) -> Path:
    """Unlike Path.expanduser, leaves an unknown ~user as it is, to be reported as a missing file."""
    return Path(os.path.expanduser(name))


def matching(pattern: str | Path, folder: Path) -> list[Path]:
    """What a name or a pattern, relative to `folder`, stands for."""
    if (path := folder / expand_home(pattern)).exists():
        return [path]
    return [folder / name for name in sorted(glob.glob(str(expand_home(pattern)), root_dir=folder))]


def as_json(value: Any) -> str:
    """From Python, a potential's arguments may be arrays or any other objects."""
    return msgspec.json.encode(value, enc_hook=_plain, order="deterministic").decode()


def _plain(value: Any) -> Any:
    plain = _builtin(value)
    return type(value).__name__ if plain is value else plain


def read_text(path: Path, what: str, most_megabytes: int = 1, errors: str = "strict") -> str:
    try:
        if path.stat().st_size > most_megabytes * 10**6:
            raise InputError(
                f"The {what} {path} is larger than the limit of {most_megabytes} MB. Is it the right file?"
            )
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error


class _PerhapsThousands(float):
    """Written as 20.000, which is twenty thousand in much of the world."""


def _parse_float(text: str) -> float:
    return (_PerhapsThousands if re.fullmatch(r"[1-9]\d{0,2}\.000", text) else float)(text)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=_parse_float)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        raise InputError(f"{path} is not valid TOML: {error}{': ' * bool(line)}{line}") from error


def normalise(given: Mapping[str, Any], schema: type[Settings]) -> dict[str, Any]:
    """A copy with keys and choices in lower case. Unknown keys and choices are refused."""
    return _normalise(given, inspect.type_info(schema), "", dict(_all_keys(inspect.type_info(schema), "")))


def convert[S: Settings](tables: Mapping[str, Any], schema: type[S]) -> S:
    """Check the types and ranges of what `normalise` gave. A count may be written as 1e6."""
    try:
        return msgspec.convert(tables, schema, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        place = place.rstrip("`")
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
            raise InputError(
                f"The input needs {f'{place}.{missing[1]}' if place else f'a [{missing[1]}] table'}."
            ) from None
        if not problem.startswith("Expected"):
            raise InputError(f"In [{place}]: {problem}") from None
        value: Any = tables
        for key in place.partition("[")[0].split("."):
            value = value[key]
        wanted = problem.removeprefix("Expected ").partition(", got")[0].replace(" | null", "").replace(" | ", "` or `")
        wanted = re.sub(r"`(\w+)`", lambda name: _TYPE_NAMES.get(name[1], name[1]), wanted)
        raise InputError(f"{place} must be {wanted}, not {value!r}.") from None


def suggestion(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {', '.join(choices)}."


def _alternatives(kind: inspect.Type) -> tuple[inspect.Type, ...]:
    return kind.types if isinstance(kind, inspect.UnionType) else (kind,)


def _all_keys(kind: inspect.Type, table: str) -> Iterator[tuple[str, str]]:
    for option in _alternatives(kind):
        for field in option.fields if isinstance(option, inspect.StructType) else ():
            yield field.name, table
            yield from _all_keys(field.type, f"{table}.{field.name}".lstrip("."))


def _normalise(value: Any, kind: inspect.Type, place: str, tables_by_key: dict[str, str]) -> Any:
    for option in _alternatives(kind):
        if isinstance(option, inspect.LiteralType):
            choices = [str(choice) for choice in option.values]
            if str(value).lower() not in choices:
                raise InputError(f"{place} cannot be {value!r}. {suggestion(str(value).lower(), choices)}")
            return str(value).lower()
        if isinstance(option, inspect.IntType) and isinstance(value, _PerhapsThousands):
            raise InputError(f"{place} = {value:.3f} could be {value:.0f} or {1000 * value:.0f}. Leave the point out.")
        if isinstance(option, inspect.StructType) and isinstance(value, Mapping):
            fields = {field.name: field.type for field in option.fields}
            table: dict[str, Any] = {}
            for typed, item in value.items():
                key = typed.lower()
                if item is None:  # from Python, as if it were left out
                    continue
                where = f"{place}.{key}".lstrip(".")
                if key in table:
                    raise InputError(f"{where} is given twice.")
                if key not in fields:
                    home = tables_by_key.get(key)
                    hint = f"It belongs under [{home}]." if home else suggestion(key, list(fields))
                    raise InputError(f"Unknown key {where!r}. {hint}")
                table[key] = _normalise(item, fields[key], where, tables_by_key)
            return table
    return _builtin(value)


def _builtin(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_builtin(item) for item in value]
    if isinstance(value, Path | float):
        return str(value) if isinstance(value, Path) else float(value)
    return value.tolist() if hasattr(value, "tolist") else value
