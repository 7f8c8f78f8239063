"""The DMC job from input to result: read, check, place the runs on the ranks, and simulate."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from hpcnn import __version__
from hpcnn.dmc.placement import check_memory, place
from hpcnn.dmc.request import Draft, Request, Source, check_same_surface, given_function
from hpcnn.dmc.result import DmcResult
from hpcnn.dmc.system import System, atom_order, check_settings, prepare_system
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import stop_requests
from hpcnn.storage.lock import sole_writer

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential


def run_dmc(
    source: Source, *, overwrite: bool = False, log: TextIO | None = None, ranks: Ranks | None = None
) -> DmcResult:
    """Run, resume or extend the job in a TOML file, or in a dictionary of the same tables.

    Under a launcher every rank calls this, and each gets the result or the same JobError.
    Rank 0 writes its progress to `log`.
    """
    ranks = ranks or world()
    with ranks.abort_on_crash(), stop_requests(), ExitStack() as held:

        def read() -> Request:
            draft = Draft(source)
            held.enter_context(sole_writer(draft.output))
            return draft.resolve(overwrite)

        request = ranks.on_root(read)
        return _run(request, given_function(source), ranks, Progress(log if ranks.is_root else None))


def _run(request: Request, function: Callable[..., Any] | None, ranks: Ranks, progress: Progress) -> DmcResult:
    # These bring in Numba, which a mistake in the input should not have to wait for.
    from hpcnn.dmc.propagator import Propagator
    from hpcnn.dmc.simulation import Simulation
    from hpcnn.kernels.compiler import announce_compilation
    from hpcnn.potentials.catalogue import potential_from_settings

    settings, earlier = request.input.dmc, request.earlier
    placement = place(settings, ranks.rank, ranks.size)
    with ranks.split(placement.group) as group, announce_compilation(progress.say):
        check_memory(settings, len(request.molecule.symbols), placement, group, ranks)
        potential = ranks.on_each(
            lambda: potential_from_settings(
                request.input.potential, request.folder, request.molecule.elements, function
            ).for_molecule(request.molecule)
        )
        system = ranks.on_root(lambda: _system(request, potential))
        if earlier and request.is_already_done():
            progress.say(f"{request.output} is already complete. Raise dmc.steps to extend it.")
            return earlier.result
        propagator = Propagator(system, replace(potential, zero_hartree=system.zero_hartree), settings, group)
        propagator.compile()
        simulation = Simulation(request, propagator, placement.runs, ranks, progress)
        progress.say(
            f"hpcnn {__version__}: {' '.join(system.molecule.symbols)} on {system.potential}, seed {settings.seed}, "
            f"on the CPU with {ranks.size} rank{'s' * (ranks.size > 1)}"
            + f" in {placement.groups} groups" * (placement.groups > 1)
            + "; rank 0 only coordinates" * (not placement.runs)
        )
        progress.say(
            f"Resuming {request.output} from step {earlier.result.steps_done:,}"
            if earlier
            else f"Writing to {request.output}"
        )
        return simulation.run()


def _system(request: Request, potential: "Potential") -> System:
    """A resumed job keeps its stored system, so that it continues to the last bit."""
    if request.earlier:
        system = request.earlier.system
        probes = system.probe_geometries[:, atom_order(system.molecule, potential)]
        energies = replace(potential, zero_hartree=system.zero_hartree).energies(probes)
        check_same_surface(request, system, potential.name, energies)
    else:
        _, system = prepare_system(request.molecule, potential)
    check_settings(system, request.input.dmc)
    return system
