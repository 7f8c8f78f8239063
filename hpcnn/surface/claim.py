"""Which model file a surface job may replace."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from hpcnn.errors import InputError
from hpcnn.potentials.model import read_model
from hpcnn.storage.files import sha256


@dataclass(frozen=True)
class Claim:
    job: str = field(default_factory=lambda: secrets.token_hex(16))  # its model's provenance repeats this
    discarded: str = ""  # the maker of the file that --overwrite gave up, which stays until the fit ends

    def check(self, model: Path) -> None:
        if maker(model) not in ("", self.job, self.discarded):
            raise InputError(f"{model} is another job's. Choose another output.model, or replace it with --overwrite.")


def maker(model: Path) -> str:
    """The job that wrote the file, or else its checksum. Empty if there is no file."""
    if not model.exists():
        return ""
    try:
        return read_model(model).provenance["job"]
    except (InputError, KeyError):
        return sha256(model)
