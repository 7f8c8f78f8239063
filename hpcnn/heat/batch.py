"""Computes many molecules over the ranks, largest first, and keeps each record in the user's cache."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from hpcnn.errors import InputError, Interrupted, JobError
from hpcnn.heat.record import RECIPE_VERSION, Record, Species, basis_functions
from hpcnn.runtime.farm import farm
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks
from hpcnn.storage.cache import cache_subfolder
from hpcnn.storage.files import replacing

_STOPPING = "Stopping after the molecules under way. Those that are done are kept, even if the job is killed."


def compute(wanted: Iterable[Species], ranks: Ranks, progress: Progress) -> dict[Species, Record | str]:
    """Collective. Rank 0 gives the molecules, and gets each one's record, or why there is none."""
    folder = cache_subfolder(f"molecules-{RECIPE_VERSION}") if ranks.is_root else None
    outcomes: dict[Species, Record | str] = {}
    distinct = list(dict.fromkeys(wanted))
    for species in distinct if folder else ():
        with suppress(OSError, msgspec.DecodeError):
            outcomes[species] = msgspec.json.decode(_path(folder, species).read_bytes(), type=Record)
    missing = sorted((species for species in distinct if species not in outcomes), key=_cost, reverse=True)
    if not ranks.broadcast(len(missing)):
        return outcomes
    from hpcnn.heat import calculation  # before the farm limits the threads of the libraries that it loads

    def work(species: Species) -> Record | str:
        try:
            return calculation.calculate(species)
        except InputError as error:
            return str(error)
        except Exception as error:  # one molecule must not lose the rest, whatever a library raises on it
            return f"its calculation failed with {type(error).__name__}: {error}"

    def collect(species: Species, outcome: Record | str) -> None:
        outcomes[species] = outcome
        if folder and isinstance(outcome, Record):
            with suppress(JobError), replacing(_path(folder, species)) as temporary:
                temporary.write_bytes(msgspec.json.encode(outcome))
        done = [one for one in missing if one in outcomes]
        progress.update(sum(map(_cost, done)), "", f"molecule {len(done):,} of {len(missing):,}")

    progress.say(
        f"Computing {len(missing):,} of {len(distinct):,} structures on {ranks.size} rank{'s' * (ranks.size > 1)}"
    )
    if not folder:
        progress.say("Set HPCNN_CACHE to a writable folder, or an interrupted job will have to start again")
    with progress.counting(0, sum(map(_cost, missing))):
        if signal := farm(ranks, missing, work, collect, on_stop=lambda: progress.say(_STOPPING)):
            raise Interrupted(f"Stopped by {signal}. The same command resumes with the molecules that are left.")
    return outcomes


def _cost(species: Species) -> int:
    return basis_functions(species.elements) ** 3 * (50 if species.level == "b3lyp" else 1)


def _path(folder: Path | None, species: Species) -> Path:
    return Path(folder or "", f"{hashlib.sha256(msgspec.json.encode(species)).hexdigest()[:32]}.json")
