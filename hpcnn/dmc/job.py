"""The DMC job from input to result: read, check, place the runs on the ranks, and simulate."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from msgspec import structs

from hpcnn import __version__
from hpcnn.dmc import isotopologues
from hpcnn.dmc.framework import heavy_atoms
from hpcnn.dmc.placement import check_memory, count_groups, place
from hpcnn.dmc.plan import Preparation
from hpcnn.dmc.request import Request, resolve
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.settings import DmcInput
from hpcnn.dmc.system import System, check_settings, prepare_system, surface_differences, unit_remark
from hpcnn.draft import Draft, Source, given_function, refuse_differences
from hpcnn.errors import InputError, Interrupted, JobError
from hpcnn.runtime.devices import Assignment, Device, assign_devices
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import shared_stop_requests, stop_requests
from hpcnn.storage.lock import sole_writer

if TYPE_CHECKING:
    from hpcnn.dmc.course import Course
    from hpcnn.dmc.modes import Modes
    from hpcnn.potentials.base import Potential


def run_dmc(source: Source, *, overwrite: bool = False, log: TextIO | None = None, ranks: Ranks | None = None) -> Any:
    """Run, resume or extend the job in a TOML file, or in a dictionary of the same tables.

    Returns a DmcResult, or an IsotopologueResult if the input lists isotopologues. Under a launcher every
    rank calls this, and each gets the result or the same JobError. Rank 0 writes its progress to `log`.
    """
    ranks = ranks or world()
    function, progress = given_function(source), Progress(log if ranks.is_root else None)
    with ranks.abort_on_crash(), stop_requests(), ExitStack() as held:
        draft = ranks.on_root(lambda: Draft(source, DmcInput, "dmc"))
        ranks.on_root(lambda: held.enter_context(sole_writer(draft.output)))
        if draft.typed.molecule.isotopologues:
            return _run_list(draft, overwrite, function, ranks, progress)
        return _run(ranks.on_root(lambda: resolve(draft, overwrite)), function, ranks, progress)


def _run_list(
    draft: Draft, overwrite: bool, function: Callable[..., Any] | None, ranks: Ranks, progress: Progress
) -> isotopologues.IsotopologueResult:
    """Groups of ranks take whole isotopologues. One that fails does not stop the others."""
    from hpcnn.potentials.catalogue import load_for

    requests, index = ranks.on_root(lambda: isotopologues.resolve_list(draft, overwrite))
    potential = ranks.on_each(lambda: load_for(draft.molecule, draft.typed.potential, draft.folder, function))
    systems = ranks.on_root(lambda: [_system(request, potential) for request in requests])
    devices = _assign(requests[0], ranks, progress)
    index = index._replace(table=structs.replace(index.table, potential=potential.name))
    ranks.on_root(lambda: isotopologues.write_index(draft, index))
    idle = devices.devices[0].coordinates_only  # rank 0 then coordinates the first group
    waiting = [one for one in zip(requests, systems, index.table.names, strict=True) if not one[0].is_already_done()]
    settings = requests[0].input.dmc
    groups = count_groups(max(1, len(waiting)), settings.walkers * settings.runs, ranks.size - idle, devices.kind)
    progress.say(f"{len(waiting)} of {len(requests)} isotopologues to run, {groups} at a time")
    errors: list[JobError] = []
    own, failures = max(0, ranks.rank - idle) * groups // (ranks.size - idle), {}
    with ranks.split(own) as group, shared_stop_requests(ranks):
        for request, system, name in waiting[own::groups]:
            try:
                _simulate(request, potential, system, devices, devices.devices[ranks.rank], group, progress)
            except JobError as error:
                errors.append(type(error)(f"{' '.join(request.molecule.symbols)}: {error}"))
                if not isinstance(error, Interrupted):
                    failures[name] = str(error)
                if not isinstance(error, InputError):
                    break
    errors = [error for listed in ranks.allgather(errors) for error in listed]
    if failures := dict(pair for found in ranks.allgather(failures) for pair in found.items()):
        with suppress(JobError):  # a full disk must not hide the first error
            ranks.on_root(lambda: isotopologues.write_index(draft, index._replace(failures=failures)))
    result = ranks.on_root(lambda: isotopologues.read_result(draft.output))
    if errors:
        progress.say(str(result))
        raise max(errors, key=lambda error: error.exit_status)
    return result


def _run(request: Request, function: Callable[..., Any] | None, ranks: Ranks, progress: Progress) -> DmcResult:
    # This brings in Numba, which a mistake in the input should not have to wait for.
    from hpcnn.kernels.compiler import announce_compilation
    from hpcnn.potentials.catalogue import load_for

    with announce_compilation(progress.say):
        potential = ranks.on_each(lambda: load_for(request.molecule, request.input.potential, request.folder, function))
        system = ranks.on_root(lambda: _system(request, potential))
        if request.earlier and request.is_already_done():
            advice = "Lower dmc.target_error_cm1" if request.input.dmc.target_error_cm1 else "Raise dmc.steps"
            progress.say(f"{request.output} is already complete. {advice} to extend it.")
            return request.earlier.result
        devices = _assign(request, ranks, progress)
        return _simulate(request, potential, system, devices, devices.devices[ranks.rank], ranks, progress)


def _assign(request: Request, ranks: Ranks, progress: Progress) -> Assignment:
    devices = assign_devices(request.input.dmc.device, request.input.dmc.dedicated_coordinator, ranks)
    for line in devices.lines():
        progress.say(line)
    return devices


def _simulate(
    request: Request,
    potential: "Potential",
    system: System,
    devices: Assignment,
    own: Device,
    ranks: Ranks,
    progress: Progress,
) -> DmcResult:
    from hpcnn.dmc.backend import make_propagator
    from hpcnn.dmc.modes import load_modes
    from hpcnn.dmc.simulation import Simulation

    earlier, potential = request.earlier, replace(potential, zero_hartree=system.zero_hartree)
    progress.say(
        f"hpcnn {__version__}: {' '.join(system.molecule.symbols)} on {system.potential}, "
        f"seed {request.input.dmc.seed}, on the {devices.kind.upper()} with {ranks.size} rank{'s' * (ranks.size > 1)}"
    )
    if potential.unit_is_assumed:
        progress.say(unit_remark(system, "hartree"))
    progress.say(
        f"Resuming {request.output} from step {earlier.result.steps_done:,}"
        if earlier
        else f"Writing to {request.output}"
    )
    modes = ranks.on_each(lambda: load_modes(request.input.dmc, system, request.folder))
    if earlier and not modes.recognises(earlier.fingerprint):
        refuse_differences(request.output, ["the function in [dmc.node], [dmc.adiabatic] or [dmc.trial] has changed"])
    course = _prepare(request, potential, system, modes, devices, ranks, progress)
    settings, sharers = course.settings, [one.card for one in devices.devices].count(own.card)
    placement = place(settings, ranks.rank, ranks.size, ranks.broadcast(own.coordinates_only), devices.kind)
    if placement.groups > 1:
        progress.say(f"The ranks take the runs in {placement.groups} groups")
    with ranks.split(placement.group) as group:
        physics = system, potential, settings, modes.modifiers, course.guide
        propagator = ranks.on_each(lambda: make_propagator(*physics, group, len(placement.runs), own, sharers))
        check_memory(settings, propagator.rows, placement, group, ranks)
        return Simulation(request, course, propagator, placement.runs, devices, ranks, progress).run()


def _prepare(
    request: Request,
    potential: "Potential",
    system: System,
    modes: "Modes",
    devices: Assignment,
    ranks: Ranks,
    progress: Progress,
) -> "Course":
    """Fit the guide and choose the job's size, if the input asks for either."""
    from hpcnn.dmc.archive import Archive
    from hpcnn.dmc.course import Course

    if not request.input.dmc.needs_preparation:
        return Course(request, system, modes, None)
    from hpcnn.dmc.preparation import Preparer

    def save(state: Preparation) -> None:
        nothing = {"steps_done": 0, "snapshots": 0, "walker_steps": 0, "propagation_seconds": 0.0}
        course = Course(request, system, modes, state)
        Archive(request, system, course, ranks).save(course.result(devices, ranks.size, **nothing), [])

    course = Course(request, system, modes, Preparer(request, system, potential, modes, ranks).run(progress, save))
    course.settings, course.stages = ranks.on_root(course.first_plan)
    return course


def _system(request: Request, potential: "Potential") -> System:
    """A resumed job keeps its stored system, so that it continues to the last bit."""
    if request.earlier:
        system = request.earlier.system
        refuse_differences(request.output, surface_differences(system, potential))
    else:
        _, system = prepare_system(request.molecule, potential)
    if not request.input.dmc.target_error_cm1:
        check_settings(system, request.input.dmc)
    if request.input.dmc.constraint and len(heavy_atoms(system)) < 2:
        raise InputError("dmc.constraint holds the distances between heavy atoms, and this molecule has none.")
    return system
