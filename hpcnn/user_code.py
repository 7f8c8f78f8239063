"""Imports a user's Python functions, and turns their faults into messages that name them."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hpcnn.errors import InputError
from hpcnn.inputs import expand_home, suggestion


def import_function(reference: str, folder: Path, key: str) -> Callable[..., Any]:
    """The function that "file.py:function" names. `key` is the input key that held it, for messages."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f'{key} must have the form "file.py:function", not {reference!r}.')
    path = (folder / expand_home(file)).resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}, which {key} names.")
    loader = importlib.machinery.SourceFileLoader(f"hpcnn_plugin_{path.stem}", str(path))
    specification = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert specification is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(specification)
    # The file may import its neighbours and open its data by relative paths, as under PyVibDMC.
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    try:
        with contextlib.chdir(path.parent):
            # From the source: cached bytecode can miss an edit made within the same second.
            exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {path} raised {describe(error)}") from error
    functions = {label: value for label, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}. {suggestion(name, list(functions)) if functions else ''}")

    @functools.wraps(functions[name], updated=())
    def in_its_folder(*arguments: Any) -> Any:
        with contextlib.chdir(path.parent):
            return functions[name](*arguments)

    return in_its_folder


def describe(error: BaseException) -> str:
    """The exception, and the line of the user's code that it came through."""
    package = str(Path(__file__).parent / "_")[:-1]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package)]
    own = [frame for frame in frames if frame.filename == frames[0].filename and not isinstance(error, SyntaxError)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


class WalkerFunction:
    """A user's function of walkers, which it gets as float64 (n, atoms, dimensions) in bohr."""

    def __init__(self, reference: str, folder: Path, key: str, dimensions: int) -> None:
        self.name, self.dimensions = f"{key} = {reference!r}", dimensions
        self._function = import_function(reference, folder, key)

    def accepts(self, count: int) -> bool:
        """Whether it can take this many arguments."""
        try:
            inspect.signature(self._function).bind(*range(count))
        except TypeError:
            return False
        except ValueError:  # a compiled function may have no signature
            pass
        return True

    def call(self, x: np.ndarray, *arguments: Any) -> Any:
        try:
            # A copy, which the function is free to change.
            return self._function(np.array(x[:, :, : self.dimensions], np.float64, order="C"), *arguments)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.name} raised {describe(error)}") from error

    def values(self, x: np.ndarray, *arguments: Any) -> np.ndarray:
        """One finite number for each walker."""
        return self.finite(self.shaped(self.call(x, *arguments), (len(x),))) if len(x) else np.zeros(0)

    def shaped(self, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
        """What it returned, as real numbers of this shape. Axes of length 1 may be added or missing."""
        try:
            array = np.asarray(returned)
        except (TypeError, ValueError):
            array = np.asarray(None)
        if array.dtype.kind not in "fiub":
            kind = array.dtype.name if isinstance(returned, np.ndarray) else type(returned).__name__
            raise InputError(f"{self.name} returned {kind}; it must return real numbers of shape {shape}.")
        if array.squeeze().shape != tuple(length for length in shape if length != 1):
            raise InputError(
                f"{self.name} returned shape {array.shape} for {shape[0]} walkers; it must return shape {shape}."
            )
        return array.reshape(shape).astype(np.float64, copy=False)

    def finite(self, array: np.ndarray) -> np.ndarray:
        if not np.isfinite(array).all():
            raise InputError(f"{self.name} returned {'NaN' if np.isnan(array).any() else 'infinity'}.")
        return array
