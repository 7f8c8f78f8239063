"""A Fortran or C routine in a shared library, as the function of a plug-in potential."""

import contextlib
import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hpcnn.errors import InputError
from hpcnn.inputs import expand_home
from hpcnn.kernels.compiler import kernel
from hpcnn.kernels.lanes import instruction
from hpcnn.potentials.settings import MOST_ARGUMENTS, PotentialSettings

# A NaN that no arithmetic makes. Only its upper half is compared, which a float32 result leaves alone.
_UNSET = np.uint64(0x7FF8_BAD0_0000_0000)
_UPPER_HALF = np.uint64(0xFFFF_FFFF_0000_0000)


class Routine:
    """Maps (n, atoms, 3) to (n,), in the routine's own units. The routine may change the array."""

    def __init__(self, settings: PotentialSettings, folder: Path) -> None:
        assert settings.library is not None and settings.symbol is not None
        path = (folder / expand_home(settings.library)).resolve()
        if not path.is_file():
            raise InputError(f"There is no file {path}, which potential.library names.")
        self._address = _find_symbol(path, settings.symbol, "symbol")
        if settings.initialise is not None:
            _initialise(_find_symbol(path, settings.initialise, "initialise"), path.parent)
        self._settings, self._arguments = settings, settings.routine_arguments()
        # Many routines read their data files during the first call.
        self._folder: contextlib.AbstractContextManager[None] = contextlib.chdir(path.parent)

    def __call__(self, geometries: np.ndarray) -> np.ndarray:
        count, atoms, _ = geometries.shape
        calls = 1 if "count" in self._arguments else count
        batches = geometries.reshape(calls, -1, atoms, 3)
        if self._settings.array_order == "xxyyzz":
            batches = batches.transpose(0, 3, 2, 1)
        energies, returned = np.full((calls, count // calls), _UNSET).view(np.float64), np.empty(calls)
        gradient, unlisted = np.zeros((2, 1, batches[0].size))
        arrays = {"coordinates": np.ascontiguousarray(batches), "energy": energies, "gradient": gradient}
        self._run(arrays, {"count": count, "atoms": atoms}, unlisted, returned)
        if unlisted.flat[0] != 0:
            raise self._mismatch(f"wrote to more than the {len(self._arguments)} arguments that it was given")
        if "energy" not in self._arguments:
            return returned
        if (energies.view(np.uint64) & _UPPER_HALF == _UNSET).any():
            raise self._mismatch("left the energy unset")
        return energies.ravel()

    def _run(
        self, arrays: dict[str, np.ndarray], sizes: dict[str, int], unlisted: np.ndarray, returned: np.ndarray
    ) -> None:
        """Each array has a row for each call, or one row that all calls share."""
        # An argument that the input forgot finds `unlisted`, where it would otherwise crash the job.
        words, strides = np.full(MOST_ARGUMENTS, unlisted.ctypes.data), np.zeros(MOST_ARGUMENTS, np.int64)
        # On a little-endian machine these serve as integers of 4 bytes too.
        integers = np.zeros(MOST_ARGUMENTS, np.int64)
        for place, argument in enumerate(self._arguments):
            if isinstance(argument, str) and argument in arrays:
                array = arrays[argument]
                words[place], strides[place] = array.ctypes.data, array.strides[0] * (len(array) > 1)
            else:
                integers[place] = sizes[argument] if isinstance(argument, str) else argument
                words[place] = integers[place] if self._settings.integers == "value" else integers[place:].ctypes.data
        with self._folder:
            _call_repeatedly(self._address, words, strides, returned)
        self._folder = contextlib.nullcontext()

    def _mismatch(self, symptom: str) -> InputError:
        return InputError(
            f"The routine {self._settings.symbol} in {self._settings.library} {symptom}. Check potential.arguments = "
            f"{self._arguments} and potential.integers against its declaration, and that its reals are double "
            'precision. Leave "energy" out only if it is the return value.'
        )


@functools.cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(
            f"Cannot load the library {path}: {str(error).removeprefix(f'{path}: ')}. It must be built for this "
            "machine with -shared -fPIC, and the libraries that it needs must be on LD_LIBRARY_PATH."
        ) from error


def _find_symbol(path: Path, name: str, key: str) -> int:
    library, spellings = _load(path), dict.fromkeys([name, f"{name.lower()}_", name.lower()])
    for spelling in spellings:
        with contextlib.suppress(AttributeError):
            return ctypes.cast(library[spelling], ctypes.c_void_p).value or 0
    raise InputError(
        f"{path} has no symbol {' or '.join(spellings)}, which potential.{key} names. `nm -D` lists its symbols. "
        'C++ needs extern "C", and gfortran calls a routine in a module __module_MOD_routine.'
    )


@functools.cache
def _initialise(address: int, folder: Path) -> None:
    """Once in a process, since a library stays loaded and Fortran may not allocate an array twice."""
    with contextlib.chdir(folder):
        ctypes.CFUNCTYPE(None)(address)()


@instruction(lambda address, words: types.float64)
def _call(context: Any, builder: Any, signature: Any, address: Any, words: Any) -> Any:
    """One signature serves every routine.

    On 64-bit machines integers and pointers are passed alike, surplus arguments are ignored, and a
    routine without a result merely leaves something meaningless in the result's register.
    """
    first = context.make_array(signature.args[1])(context, builder, words).data
    values = [builder.load(builder.gep(first, [address.type(k)]), typ=address.type) for k in range(MOST_ARGUMENTS)]
    kind = ir.FunctionType(ir.DoubleType(), [address.type] * MOST_ARGUMENTS)
    return builder.call(builder.inttoptr(address, kind.as_pointer()), values)


@kernel
def _call_repeatedly(address: int, words: np.ndarray, strides: np.ndarray, returned: np.ndarray) -> None:
    """Compiled, because a call through ctypes costs more than a small surface does."""
    for call in range(len(returned)):
        returned[call] = _call(address, words)
        for place in range(MOST_ARGUMENTS):
            words[place] += strides[place]
