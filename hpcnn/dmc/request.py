"""Turns what the user typed, and what an earlier job left, into one job to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hpcnn import inputs
from hpcnn.dmc.output import Header, read_header
from hpcnn.dmc.settings import DmcInput
from hpcnn.draft import Draft, refuse_differences, refuse_fewer_steps
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule

# Where a job runs is chosen afresh each time.
_PLACEMENT = ("device", "dedicated_coordinator")
_CHOSEN = ("walkers", "steps", "equilibration", "time_step")  # by a job with a target
_DEFAULT_TARGET_CM1 = 1.0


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
        if wanted.target_error_cm1 and done.zpe_error_cm1 is not None:
            return done.zpe_error_cm1 <= wanted.target_error_cm1
        return (done.steps, done.equilibration) == (wanted.steps, wanted.equilibration)


def stored_table(stored: DmcInput) -> dict[str, Any]:
    """The values that keys left out of [dmc] take."""
    left_out = _PLACEMENT + _CHOSEN * bool(stored.dmc.target_error_cm1)
    return {key: value for key, value in msgspec.to_builtins(stored.dmc).items() if key not in left_out}


def resolve(draft: Draft, overwrite: bool) -> Request:
    earlier = draft.earlier(read_header, overwrite)
    if earlier and not earlier.holds_work():
        earlier = None
    dmc = _with_defaults(stored_table(earlier.input) | draft.table if earlier else draft.table, draft.table)
    if earlier and earlier.input.dmc.target_error_cm1:
        dmc |= {key: getattr(earlier.input.dmc, key) for key in _CHOSEN}
    typed = inputs.convert(draft.tables | {"dmc": dmc}, DmcInput)
    settings = msgspec.structs.replace(
        typed.dmc,
        seed=typed.dmc.seed if "seed" in dmc else inputs.random_seed(),
        equilibration=typed.dmc.equilibration if "equilibration" in dmc else typed.dmc.steps // 5,
    )
    typed = msgspec.structs.replace(typed, dmc=settings)
    if earlier:
        # An adiabatic ramp starts at the end of equilibration.
        adjustable = _PLACEMENT + ("steps",) + ("equilibration",) * (not settings.adiabatic)
        adjustable += ("target_error_cm1",) * bool(earlier.input.dmc.target_error_cm1)
        refuse_differences(draft.output, draft.differences(earlier.system.molecule, earlier.input, typed, adjustable))
        refuse_fewer_steps(draft.output, "dmc", earlier.result.steps_done, settings.steps)
    return Request(
        typed, draft.text, draft.folder, draft.output, draft.molecule, earlier, overwrite and draft.output.exists()
    )


def _with_defaults(dmc: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """An input that sets no size gets a target, and one with a target gets a guide wherever one can serve."""
    sized = [key for key in (*_CHOSEN, "mass_ramp", "adiabatic") if dmc.get(key) is not None]
    target = dmc.get("target_error_cm1", None if sized else _DEFAULT_TARGET_CM1)
    if target is not None and (clashing := [key for key in sized if key in typed]):
        origin = "" if "target_error_cm1" in typed else ", which the output file was started with,"
        raise InputError(
            f"dmc.target_error_cm1{origin} chooses the walkers, steps and time steps, so it cannot be combined with "
            f"dmc.{clashing[0]}. Remove {'one of them' if not origin else 'that, or start again with --overwrite'}."
        )
    suits_a_guide = target is not None and not dmc.get("node") and dmc.get("weighting") != "discrete"
    asks_for_one = dmc.get("guide_from") is not None or dmc.get("constraint") is not None
    guide = dmc.get("guide", "trial" if dmc.get("trial") else "auto" if suits_a_guide or asks_for_one else "none")
    weighting = "discrete" if guide == "none" and target is None else "continuous"
    return {"target_error_cm1": target, "guide": guide, "weighting": weighting} | dmc
