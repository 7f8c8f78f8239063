"""Reads Gaussian and ORCA logs through cclib, one linked job at a time."""

import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cclib
import numpy as np
import periodictable
from scipy.spatial.distance import pdist

from hpcnn.errors import InputError
from hpcnn.heat.record import BASIS_SETS
from hpcnn.heat.species import check_charge
from hpcnn.inputs import read_text

PAPER_LEVELS = tuple(f"B3LYP/{basis}" for basis in BASIS_SETS)
_LARGEST_MEGABYTES = 500
_SAME_ANGSTROM = 2e-3
_GAUSSIAN_END, _ORCA_JOB = (
    re.compile(r"(?m)^ Normal termination of Gaussian.*"),
    re.compile(r"\$+ +JOB NUMBER +\d+ +\$+"),
)
_SPELLINGS = {"6-311+G**": BASIS_SETS[0]} | {basis.upper(): basis for basis in BASIS_SETS}


class Step(NamedTuple):
    """The end of one job."""

    elements: tuple[str, ...]
    angstrom: np.ndarray
    multiplicity: int
    level: str
    hartree: float
    frequencies_cm1: tuple[float, ...] | None

    def shares_structure(self, other: "Step") -> bool:
        same = (self.elements, self.multiplicity) == (other.elements, other.multiplicity)
        return same and np.allclose(pdist(self.angstrom), pdist(other.angstrom), rtol=0, atol=_SAME_ANGSTROM)


def read_log(path: Path) -> list[Step]:
    """The jobs at the log's last structure. Messages follow the molecule's name."""
    steps = []
    for parser, text in _jobs(read_text(path, "log", _LARGEST_MEGABYTES, errors="replace")):
        try:
            data = parser(io.StringIO(text), loglevel=logging.CRITICAL).parse()
            if all(len(getattr(data, name, ())) for name in ("scfenergies", "atomcoords")):
                steps.append(_step(data, text))
        except InputError:
            raise
        except Exception as error:  # cclib raises whatever an unexpected line causes
            raise InputError(
                f"cclib cannot read it ({type(error).__name__}). Give its structure as an XYZ file"
            ) from None
    if not steps:
        raise InputError("it holds no SCF energy with a structure")
    if any(sorted(step.elements) != sorted(steps[-1].elements) for step in steps):
        raise InputError("its jobs are on different molecules. Give each a log of its own")
    return [step for step in steps if step.shares_structure(steps[-1])]


def _jobs(text: str) -> Iterator[tuple[Any, str]]:
    """cclib would report only the last level of theory in a file."""
    lines: Any = io.StringIO(text)
    parser = cclib.io.ccio.guess_filetype(lines)
    if parser is cclib.parser.Gaussian:
        *jobs, rest = _GAUSSIAN_END.split(text)
        finished = bool(jobs) and not re.search("Link ?1|Charge =|SCF Done", rest) and "Error termination" not in text
    elif parser is cclib.parser.ORCA:
        header, *parts = _ORCA_JOB.split(text)
        jobs, finished = [header + part for part in parts or [""]], "ORCA TERMINATED NORMALLY" in text
    else:
        raise InputError("it is not a log of Gaussian or ORCA")
    if not finished:
        raise InputError("its calculation did not finish normally")
    return ((parser, job + "\n") for job in jobs)


def _step(data: Any, text: str) -> Step:
    check_charge(data.charge)
    frequencies = getattr(data, "vibfreqs", None)
    return Step(
        elements=tuple(periodictable.elements[number].symbol for number in data.atomnos),
        angstrom=data.atomcoords[-1],
        multiplicity=int(data.mult),
        level=_level(data, text),
        hartree=float(data.scfenergies[-1] / cclib.parser.utils.convertor(1.0, "hartree", "eV")),
        frequencies_cm1=None if frequencies is None else tuple(frequencies.tolist()),
    )


def _level(data: Any, text: str) -> str:
    facts = data.metadata
    method = facts.get("functional") or (facts["methods"] or ["an unknown method"])[-1]
    keywords = {word.lower() for word in facts.get("keywords", ())}
    if facts["package"] == "ORCA" and method == "DFT":
        # Its plain B3LYP has another correlation functional than Gaussian's.
        plain = "ORCA's B3LYP (not B3LYP/G)" if "b3lyp" in keywords else "another functional"
        method = "B3LYP" if keywords & {"b3lyp/g", "b3lyp_g"} and "b3lyp" not in keywords else plain
    basis = facts.get("basis_set", "an unnamed basis")
    # Gaussian prints the energy of dispersion, which cclib looks for, only on request.
    dispersion = hasattr(data, "dispersionenergies") or "after empirical dispersion term" in text
    extras = " with dispersion" * dispersion + " in a solvent" * ("solvent_model" in facts)
    return f"{method}/{_SPELLINGS.get(basis.upper(), basis)}{extras}"
