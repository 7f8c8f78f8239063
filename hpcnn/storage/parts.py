"""Write-once side files, so that a checkpoint need not rewrite a job's whole history."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcnn.errors import InputError, JobError
from hpcnn.storage.files import File, Format, reading, sha256, writing

PART = Format("hpcnn.part", 1, "a side file of an unfinished hpcnn job")
_OURS = re.compile(r"([0-9a-f]{64}|new)\.h5(\.tmp)?")


class Parts:
    """The files in OUTPUT.parts, each named by its SHA-256. Only those that the output lists count."""

    def __init__(self, output: Path, checksums: list[str]) -> None:
        self.folder = output.with_name(output.name + ".parts")
        self.checksums = list(checksums)

    @contextmanager
    def add(self) -> Iterator[File]:
        path = self.folder / "new.h5"
        try:
            self.folder.mkdir(exist_ok=True)
        except OSError as error:
            raise JobError(f"Could not make {self.folder}: {error.strerror}.") from error
        with writing(path, PART) as file:
            yield file
        self.checksums.append(sha256(path))
        path.replace(self._path(self.checksums[-1]))

    def __iter__(self) -> Iterator[File]:
        for checksum in self.checksums:
            with reading(self._path(checksum), PART) as file:
                yield file

    def verify(self) -> None:
        for checksum in self.checksums:
            path = self._path(checksum)
            if not path.is_file() or sha256(path) != checksum:
                raise InputError(
                    f"{path} is {'damaged' if path.is_file() else 'missing'}. An unfinished job needs its "
                    f"{self.folder.name} folder beside its output file. Restore it, or start again with --overwrite."
                )

    def remove_unlisted(self) -> None:
        """Call only once the output file that lists `checksums` is in place."""
        listed = set(map(self._path, self.checksums))
        with suppress(OSError):
            for path in self.folder.iterdir():
                if _OURS.fullmatch(path.name) and path not in listed:
                    path.unlink()
            self.folder.rmdir()

    def _path(self, checksum: str) -> Path:
        return self.folder / f"{checksum}.h5"
