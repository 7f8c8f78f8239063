"""The surface job from input to model: read, check, and hand over to the fitting."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import msgspec
import numpy as np

from hpcnn import __version__, inputs
from hpcnn.dmc.system import prepare_system, surface_differences, unit_remark
from hpcnn.draft import Draft, Source, given_function, refuse_differences, refuse_fewer_steps
from hpcnn.errors import InputError
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import stop_requests
from hpcnn.storage.lock import sole_writer
from hpcnn.surface.samples import Samples
from hpcnn.surface.settings import MOST_ATOMS, SurfaceInput, defaults

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential
    from hpcnn.surface.datasets import Dataset
    from hpcnn.surface.output import SurfaceResult, Work

_ADJUSTABLE = ("steps", "citation", "device")
_HELD_OUT = 10  # one point in this many of a data file


def fit_surface(
    source: Source, *, overwrite: bool = False, log: TextIO | None = None, ranks: Ranks | None = None
) -> "SurfaceResult":
    """Sample a potential, fit a network to it and test that; or resume. The arguments are those of `run_dmc`."""
    ranks = ranks or world()
    progress = Progress(log if ranks.is_root else None)
    with ranks.abort_on_crash(), stop_requests(), ExitStack() as held:
        draft = ranks.on_root(lambda: _read(source))
        ranks.on_root(lambda: held.enter_context(sole_writer(draft.output)))

        # These bring in Numba, which a mistake in the input should not have to wait for.
        from hpcnn.kernels.compiler import announce_compilation
        from hpcnn.potentials.catalogue import load_for
        from hpcnn.surface.fitting import Fitting
        from hpcnn.surface.teachers import DataTeacher, SurfaceTeacher

        held.enter_context(announce_compilation(progress.say))
        potential = None
        if not draft.typed.potential.data:
            potential = ranks.on_each(
                lambda: load_for(draft.molecule, draft.typed.potential, draft.folder, given_function(source))
            )
        whole = []

        def prepare() -> tuple["Work", bool]:
            work, is_done = _prepare(draft, potential, overwrite)
            whole.append(work)
            return work.without_samples(), is_done

        shared, is_done = ranks.on_root(prepare)
        work = whole[0] if whole else shared
        if is_done:
            progress.say(f"{draft.output} is already complete. Raise surface.steps to train further.")
            return work.result
        settings, system = work.input.surface, work.system
        assert settings
        progress.say(
            f"hpcnn {__version__}: fitting {' '.join(system.molecule.symbols)} on {system.potential}, "
            f"seed {settings.seed}, with {ranks.size} rank{'s' * (ranks.size > 1)}"
        )
        if potential and potential.unit_is_assumed:
            progress.say(unit_remark(system, "hartree"))
        teacher = SurfaceTeacher(potential, system, settings, ranks) if potential else DataTeacher(system, work.sampled)
        return Fitting(work, teacher, draft, ranks, progress).run()


def _read(source: Source) -> Draft:
    draft = Draft(source, SurfaceInput, "surface")
    atoms = len(draft.molecule.elements)
    if not 2 <= atoms <= MOST_ATOMS:
        raise InputError(f"A network can be fitted for 2 to {MOST_ATOMS} atoms, and this molecule has {atoms}.")
    if draft.typed.molecule.isotopologues:
        raise InputError("One network serves all isotopologues. Leave molecule.isotopologues out of a surface job.")
    if missing := [name for name in ("torch", "networkx", "ase") if not find_spec(name)]:
        raise InputError(f"Fitting needs {' and '.join(missing)}. Install hpcnn's `train` extra.")
    _resolve(draft, None)
    return draft


def _resolve(draft: Draft, earlier: "Work | None") -> SurfaceInput:
    if earlier:
        table = msgspec.to_builtins(earlier.input.surface) | {"device": "auto"}
    else:
        table = defaults(draft.table.get("preset"), len(draft.molecule.elements)) | {"seed": inputs.random_seed()}
    return inputs.convert(draft.tables | {"surface": table | draft.table}, SurfaceInput)


def _prepare(draft: Draft, potential: "Potential | None", overwrite: bool) -> tuple["Work", bool]:
    """On rank 0: the work so far, and whether nothing is left to do."""
    from hpcnn.surface.claim import Claim, maker
    from hpcnn.surface.datasets import read_dataset
    from hpcnn.surface.output import read_work, source_hole_path
    from hpcnn.surface.training import training_device

    earlier = draft.earlier(read_work, overwrite)
    typed = _resolve(draft, earlier)
    assert typed.surface
    training_device(typed.surface.device)
    model = draft.claim("model", "-model.h5").resolve()
    draft.reserve(source_hole_path(draft.output))
    if not model.parent.is_dir():
        raise InputError(f"There is no folder {model.parent} for output.model.")
    claim = earlier.claim if earlier else Claim(discarded=maker(model) if overwrite else "")
    claim.check(model)
    data = None if potential else read_dataset(typed.potential, draft.folder, draft.molecule)
    assumed_unit = data.assumed_unit if data else None
    if not earlier:
        return replace(_new_work(draft, typed, potential, data, model), claim=claim, assumed_unit=assumed_unit), False
    refuse_differences(draft.output, draft.differences(earlier.system.molecule, earlier.input, typed, _ADJUSTABLE))
    refuse_differences(draft.output, _source_differences(earlier, potential, data))
    done = msgspec.structs.replace(earlier.result, model=str(model))
    refuse_fewer_steps(draft.output, "surface", min(done.steps_done, done.steps), typed.surface.steps)
    stored = earlier.input.surface
    is_done = bool(stored and (stored.steps, stored.citation) == (typed.surface.steps, typed.surface.citation))
    work = replace(earlier, input=typed, result=done, assumed_unit=assumed_unit)
    return work, is_done and done.complete and maker(model) == claim.job


def _source_differences(earlier: "Work", potential: "Potential | None", data: "Dataset | None") -> Iterator[str]:
    if earlier.result.from_data != bool(data):
        old, new = ("a potential", "data") if data else ("data", "a potential")
        yield f"the network is fitted to {old} in the file and to {new} in the input"
    elif potential:
        yield from surface_differences(earlier.system, potential)
    elif data:
        # The output holds every point, so all are compared, with room for another processor's rounding.
        pairs = zip((earlier.sampled, earlier.test), _split(data.samples, earlier.result.seed), strict=True)
        same_zero = abs(data.system.zero_hartree - earlier.system.zero_hartree) < 1e-10
        if not (
            same_zero and data.system.elements() == earlier.system.elements() and all(a.equals(b) for a, b in pairs)
        ):
            yield "the data have changed, or their units"


def _split(samples: Samples, seed: int) -> tuple[Samples, Samples]:
    """Into those for training and those for testing."""
    held_out = np.random.default_rng(seed).permutation(len(samples)) % _HELD_OUT == 0
    return samples[~held_out], samples[held_out]


def _new_work(
    draft: Draft, typed: SurfaceInput, potential: "Potential | None", data: "Dataset | None", model: Path
) -> "Work":
    from hpcnn.surface.output import SurfaceResult, Work

    assert typed.surface
    system = data.system if data else prepare_system(draft.molecule, potential)[1]  # type: ignore[arg-type]
    result = SurfaceResult(
        atoms=system.molecule.symbols,
        potential=system.potential,
        from_data=bool(data),
        model=str(model),
        steps=typed.surface.steps,
        seed=typed.surface.seed,
    )
    work = Work.empty(typed, system, result)
    if data:
        (work.sampled, work.test), work.source_holes = _split(data.samples, typed.surface.seed), data.holes
        work.validation = work.test[work.test.energies <= np.median(work.test.energies)]
    return work
