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
from hpcnn.dmc.system import System, prepare_system, surface_differences
from hpcnn.draft import Draft, Source, given_function, refuse_differences, refuse_fewer_steps
from hpcnn.errors import InputError
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import stop_requests
from hpcnn.storage.lock import sole_writer
from hpcnn.surface.settings import MOST_ATOMS, SurfaceInput, defaults

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential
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

        def prepare() -> tuple["Work", Path, bool]:
            work, model, is_done = _prepare(draft, potential, overwrite)
            whole.append(work)
            return work.without_samples(), model, is_done

        work, model, is_done = ranks.on_root(prepare)
        if is_done:
            progress.say(f"{draft.output} is already complete. Raise surface.steps to train further.")
            return work.result
        settings, system = work.input.surface, work.system
        assert settings
        progress.say(
            f"hpcnn {__version__}: fitting {' '.join(system.molecule.symbols)} on {system.potential}, "
            f"seed {settings.seed}, with {ranks.size} rank{'s' * (ranks.size > 1)}"
        )
        teacher = (
            SurfaceTeacher(potential, system, settings, ranks)
            if potential
            else DataTeacher(system, work.input.potential.energy_unit is None)
        )
        return Fitting(whole[0] if whole else work, teacher, draft, ranks, progress).run(model)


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


def _prepare(draft: Draft, potential: "Potential | None", overwrite: bool) -> tuple["Work", Path, bool]:
    """On rank 0: the work so far, the model's path, and whether nothing is left to do."""
    from hpcnn.surface.output import read_work
    from hpcnn.surface.training import training_device

    earlier = draft.earlier(read_work, overwrite)
    typed = _resolve(draft, earlier)
    assert typed.surface
    training_device(typed.surface.device)
    model = draft.claim("model", "-model.h5")
    if not model.parent.is_dir():
        raise InputError(f"There is no folder {model.parent} for output.model.")
    is_ours = earlier and Path(earlier.result.model).name == model.name
    if model.exists() and not (is_ours or overwrite):
        raise InputError(f"{model} is another job's. Choose another output.model, or replace it with --overwrite.")
    if not earlier:
        return _new_work(draft, typed, potential, model), model, False
    refuse_differences(draft.output, draft.differences(earlier.system.molecule, earlier.input, typed, _ADJUSTABLE))
    refuse_differences(draft.output, _source_differences(draft, earlier.system, potential))
    done = earlier.result
    refuse_fewer_steps(draft.output, "surface", min(done.steps_done, done.steps), typed.surface.steps)
    stored = earlier.input.surface
    is_done = bool(stored and (stored.steps, stored.citation) == (typed.surface.steps, typed.surface.citation))
    return replace(earlier, input=typed), model, is_done and done.complete and model.exists()


def _source_differences(draft: Draft, stored: System, potential: "Potential | None") -> Iterator[str]:
    from hpcnn.surface.datasets import read_dataset

    if potential:
        return surface_differences(stored, potential)
    probes = read_dataset(draft.typed.potential, draft.folder, draft.molecule).system.probe_energies
    return iter([] if np.allclose(probes, stored.probe_energies, rtol=0, atol=1e-10) else ["the data have changed"])


def _new_work(draft: Draft, typed: SurfaceInput, potential: "Potential | None", model: Path) -> "Work":
    from hpcnn.surface.datasets import read_dataset
    from hpcnn.surface.output import SurfaceResult, Work

    assert typed.surface
    data = None if potential else read_dataset(typed.potential, draft.folder, draft.molecule)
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
        held_out = np.random.default_rng(typed.surface.seed).permutation(len(data.samples)) % _HELD_OUT == 0
        work.sampled, work.test, work.source_holes = data.samples[~held_out], data.samples[held_out], data.holes
        work.validation = work.test[work.test.energies <= np.median(work.test.energies)]
    return work
