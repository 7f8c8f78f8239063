"""HDF5 files that name their format and version, carry checksums, and are replaced atomically."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcnn import __version__
from hpcnn.errors import InputError, JobError

_CHUNK_BYTES = 2**19


class Format(NamedTuple):
    name: str
    version: int
    description: str


class File:
    """Arrays and attributes by path, such as "trace/population"."""

    def __init__(self, handle: h5py.File) -> None:
        self._handle = handle

    def __contains__(self, name: str) -> bool:
        return name in self._handle

    def children(self, group: str) -> list[str]:
        return list(self._handle.get(group, ()))

    def read(self, name: str, rows: Any = ()) -> np.ndarray:
        return self._handle[name][rows]

    def read_any(self, name: str) -> Any:
        """An array, or a list if it holds text."""
        dataset = self._handle[name]
        return dataset.asstr()[()].tolist() if h5py.check_string_dtype(dataset.dtype) else dataset[()]

    def write_texts(self, name: str, texts: list[str]) -> None:
        self._handle.create_dataset(name, data=texts, shape=len(texts), dtype=h5py.string_dtype())

    def reserve(self, name: str, shape: tuple[int, ...], dtype: Any, unit: str = "", compress: bool = False) -> Any:
        """A new array, to be filled by slices along its first axis."""
        chunks, room = [], _CHUNK_BYTES // np.dtype(dtype).itemsize
        for length in reversed(shape):
            chunks.append(max(1, min(length, room)))
            room //= chunks[-1]
        checked = {"chunks": tuple(reversed(chunks)), "fletcher32": True} if shape and all(shape) else {}
        packed = {"compression": "gzip"} if compress and checked else {}
        dataset = self._handle.create_dataset(name, shape, dtype, **checked, **packed)
        if unit:
            dataset.attrs["unit"] = unit
        return dataset

    def write(self, name: str, array: np.ndarray, unit: str = "", compress: bool = False) -> None:
        self.reserve(name, array.shape, array.dtype, unit, compress)[...] = array

    def attributes(self, group: str) -> dict[str, Any]:
        stored = self._handle[group].attrs.items()
        return {key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value for key, value in stored}

    def annotate(self, group: str, attributes: Mapping[str, Any]) -> None:
        """HDF5 has no null, so None is left out."""
        self._handle.require_group(group).attrs.update({k: v for k, v in attributes.items() if v is not None})

    def merge(self, source: "File", group: str) -> None:
        """Copy the arrays under `group` from another file, beside those that are already there."""

        def copy(_: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                self._handle.copy(item, item.name)

        if group in source:
            source._handle[group].visititems(copy)


@contextmanager
def reading_foreign(path: Path, description: str) -> Iterator[File]:
    """Open any HDF5 file, without locking it, which Lustre and NFS may refuse."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with h5py.File(path, "r", locking=False) as handle:
            yield File(handle)
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not {description}: {error}") from error


@contextmanager
def reading(path: Path, expected: Format) -> Iterator[File]:
    with reading_foreign(path, expected.description) as file:
        header = file.attributes("/")
        if str(header.get("format")) != expected.name:
            hint = " `hpcnn import` converts a Keras model." * ("keras_version" in header)
            raise InputError(f"{path} is not {expected.description}.{hint}")
        if header["format_version"] > expected.version:
            raise InputError(
                f"{path} has format version {header['format_version']}, from hpcnn "
                f"{header['hpcnn_version']}; this hpcnn reads up to {expected.version}. Upgrade hpcnn."
            )
        yield file


def format_name(path: Path) -> str:
    with reading_foreign(path, "the output of an hpcnn job") as file:
        return str(file.attributes("/").get("format"))


@contextmanager
def writing(path: Path, kind: Format) -> Iterator[File]:
    # Without a chunk cache a failed write raises at once, not while HDF5 closes the file.
    with (
        replacing(path) as temporary,
        h5py.File(temporary, "w", locking=False, libver=("v110", "v110"), rdcc_nbytes=0) as handle,
    ):
        handle.attrs.update(format=kind.name, format_version=kind.version, hpcnn_version=__version__)
        yield File(handle)


def amend(path: Path, group: str, attributes: Mapping[str, Any]) -> None:
    with replacing(path) as temporary, h5py.File(shutil.copy(path, temporary), "r+", locking=False) as handle:
        File(handle).annotate(group, attributes)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which is renamed only once everything is on the disk."""
    temporary = path.with_name(path.name + ".tmp")
    try:
        yield temporary
        _synchronise(temporary)
        temporary.replace(path)
        with suppress(OSError):  # some file systems cannot synchronise a folder
            _synchronise(path.parent)
    except (OSError, RuntimeError) as error:
        # HDF5 often has the number only in its text.
        number = re.search(r"errno\W+(\d+)", f"{error} {error.__context__}", re.IGNORECASE)
        cause = os.strerror(int(number[1])) if number else error
        raise JobError(f"Could not write {path}: {cause}. What was saved before is unchanged.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _synchronise(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
