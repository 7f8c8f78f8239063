"""From the traces to a zero-point energy, its error bar, and whether both can be trusted."""

import math
from typing import Any

import numpy as np

from hpcnn.analysis import harmonic, reblocking
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import System
from hpcnn.units import CM1_PER_HARTREE

# Fewer than this, and the error bar's own error passes 25%.
_INDEPENDENT_SAMPLES = 50
_FEWEST_STEPS = 16
_NEGLIGIBLE_SIGMAS = 0.5


def estimate_energy(
    reference: np.ndarray, mean_potential: np.ndarray, system: System, settings: DmcSettings
) -> dict[str, Any]:
    """The fields of DmcResult that come from the traces, each (runs, steps) in hartree."""
    start, time_step, ramp = settings.equilibration, settings.time_step, settings.mass_ramp
    if ramp and ramp.start < settings.steps and ramp.stop > start:
        note = "The masses were still changing after equilibration, so this run has no zero-point energy."
        return {"notes": (note,)}
    modes = system.frequencies(settings, settings.steps)
    reference, mean_potential = reference[:, start:], mean_potential[:, start:]
    runs, samples = reference.shape
    fields: dict[str, Any] = {
        "zpe_cm1": float(reference.mean()) * CM1_PER_HARTREE,
        "harmonic_zpe_cm1": float(modes.sum()) / 2 * CM1_PER_HARTREE,
        "time_step_bias_cm1": harmonic.time_step_bias(modes, time_step) * CM1_PER_HARTREE,
    }
    # The reference energy carries fast branching noise, which would hide its slow correlations
    # from the choice of block. The mean potential has those alone.
    least_inefficiency = max(1.0, harmonic.correlation_time(modes) / time_step)
    blocking = reblocking.Blocking(1, least_inefficiency)
    error = 0.0
    if samples >= _FEWEST_STEPS:
        blocking = reblocking.choose_blocks(mean_potential, least_inefficiency)
        error = reblocking.standard_error(reference, blocking)
        fields["zpe_error_cm1"] = error * CM1_PER_HARTREE
        # Population control averages the logarithm of the growth, which falls short by half its variance.
        fields["population_bias_cm1"] = error**2 * reference.size * time_step / 2 * CM1_PER_HARTREE

    settled = ramp.stop if ramp and ramp.stop <= start else 0
    equilibration = start
    while error and harmonic.start_up_bias(modes, (equilibration - settled) * time_step, samples * time_step) > (
        _NEGLIGIBLE_SIGMAS * error
    ):
        equilibration = 2 * equilibration + math.ceil(1 / (modes[0] * time_step))
    if error and (drift := reblocking.drifting_samples(mean_potential, least_inefficiency)):
        equilibration = max(equilibration, start + 2 * drift)
    samples_needed = max(_FEWEST_STEPS, math.ceil(blocking.inefficiency * max(_INDEPENDENT_SAMPLES / runs, 5)))

    notes = []
    if equilibration > start:
        fields["equilibration_needed"] = equilibration
        notes.append(f"The walkers had not equilibrated. Raise dmc.equilibration to {equilibration}.")
    if samples < samples_needed:
        notes.append("The run is too short for a sound error bar.")
    fields["converged"] = not notes
    if notes:
        # Doubled, because a short run underestimates its own correlation time.
        fields["steps_needed"] = equilibration + (2 * samples_needed if samples < samples_needed else samples)
        notes.append(f"Raise dmc.steps to {fields['steps_needed']} and run the same command; it keeps the work done.")
    else:
        for bias, remedy in (("time_step", "a shorter time step"), ("population", "more walkers")):
            if abs(fields[f"{bias}_bias_cm1"]) > fields["zpe_error_cm1"]:
                notes.append(f"The {bias.replace('_', '-')} bias exceeds the error bar; {remedy} would reduce it.")
    return fields | {"notes": tuple(notes)}
