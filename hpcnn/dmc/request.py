"""Turns what the user typed, and what an earlier job left, into one job to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hpcnn import inputs
from hpcnn.dmc.output import Header, read_header
from hpcnn.dmc.settings import DmcInput
from hpcnn.draft import Draft, refuse_differences, refuse_fewer_steps
from hpcnn.molecule import Molecule

# Where a job runs is chosen afresh each time; how long it runs, and which steps count, may change.
_PLACEMENT = ("device", "dedicated_coordinator")
_ADJUSTABLE = ("steps", "equilibration", *_PLACEMENT)


@dataclass(frozen=True)
class Request:
    input: DmcInput
    text: str
    folder: Path  # relative paths start here
    output: Path
    molecule: Molecule
    earlier: Header | None  # the work to continue
    discards_work: bool  # whether the output holds results that --overwrite is to replace

    def is_already_done(self) -> bool:
        if not self.earlier or not self.earlier.result.complete:
            return False
        done, wanted = self.earlier.result, self.input.dmc
        return (done.steps, done.equilibration) == (wanted.steps, wanted.equilibration)


def stored_table(stored: DmcInput) -> dict[str, Any]:
    """The values that keys left out of [dmc] take."""
    return {key: value for key, value in msgspec.to_builtins(stored.dmc).items() if key not in _PLACEMENT}


def resolve(draft: Draft, overwrite: bool) -> Request:
    earlier = draft.earlier(read_header, overwrite)
    if earlier and not earlier.result.steps_done:
        earlier = None  # it holds no work to lose
    dmc = stored_table(earlier.input) | draft.table if earlier else draft.table
    typed = inputs.convert(draft.tables | {"dmc": dmc}, DmcInput)
    settings = msgspec.structs.replace(
        typed.dmc,
        seed=typed.dmc.seed if "seed" in dmc else inputs.random_seed(),
        equilibration=typed.dmc.equilibration if "equilibration" in dmc else typed.dmc.steps // 5,
    )
    typed = msgspec.structs.replace(typed, dmc=settings)
    if earlier:
        refuse_differences(draft.output, draft.differences(earlier.system.molecule, earlier.input, typed, _ADJUSTABLE))
        refuse_fewer_steps(draft.output, "dmc", earlier.result.steps_done, settings.steps)
    return Request(
        typed, draft.text, draft.folder, draft.output, draft.molecule, earlier, overwrite and draft.output.exists()
    )
