"""From the traces to a zero-point energy, its error bar, and whether both can be trusted."""

import math
from typing import Any

import numpy as np

from hpcnn.analysis import harmonic, reblocking
from hpcnn.dmc.settings import DmcSettings
from hpcnn.dmc.system import LARGEST_TIME_STEP_BIAS, System
from hpcnn.units import CM1_PER_HARTREE

# With fewer independent samples, the error bar's own error passes 25%.
_INDEPENDENT_SAMPLES, _INDEPENDENT_SAMPLES_A_RUN = 50, 5
_ANHARMONIC = 1.5  # times the harmonic zero-point energy
# The bias is -(time step)^2 <V'^2 / m> / 24: in a quartic well, that of a harmonic one with this many times its energy.
_QUARTIC_STIFFENING = 1.53
_FEWEST_STEPS = 16
_NEGLIGIBLE_SIGMAS = 0.5
# The population bias is known to first order: to about a tenth, while it is this small a share of the energy.
_BIAS_ACCURACY, _LARGEST_BIAS = 0.1, 0.005
WIDER_REGION = (
    "Fit the network to a wider region: with a lower surface.lightest if it was fitted to a potential, or with "
    "geometries of higher energy if it was fitted to data."
)


def estimate_energy(traces: np.ndarray, system: System, settings: DmcSettings, outside_error: float) -> dict[str, Any]:
    """The fields of DmcResult that come from the traces, which are (output.TRACES, runs, steps)."""
    fields = _estimate(traces[0], traces[1], system, settings)
    if not outside_error:
        return fields | {"complete": True}
    share = float(traces[3, :, settings.equilibration :].mean())
    shift = share * outside_error * CM1_PER_HARTREE
    if shift <= fields.get("zpe_error_cm1", math.inf) / 3:
        return fields | {"complete": True, "outside_share": share}
    failure = (
        f"There is no zero-point energy: {share:.2g} of the walkers' weight lay outside the region where "
        f"{system.potential} was trained, which could shift it by {shift:.2g} cm-1, more than a third of its error "
        f"({fields['zpe_error_cm1']:.2g} cm-1). {WIDER_REGION}"
    )
    return {"failure": failure, "outside_share": share}


def _estimate(
    reference: np.ndarray, mean_potential: np.ndarray, system: System, settings: DmcSettings
) -> dict[str, Any]:
    start, time_step, ramp = settings.equilibration, settings.time_step, settings.mass_ramp
    if ramp and ramp.start < settings.steps and ramp.stop > start:
        return {"notes": ("The masses were still changing after equilibration, so there is no zero-point energy.",)}
    modes = system.frequencies(settings, settings.steps)
    reference, mean_potential = reference[:, start:], mean_potential[:, start:]
    runs, samples = reference.shape
    mean = float(reference.mean())
    time_step_bias = harmonic.time_step_bias(_effective_modes(modes, mean), time_step)
    hartree = {"zpe": mean, "mean_reference_energy": mean, "harmonic_zpe": float(modes.sum()) / 2}
    hartree["time_step_bias"] = time_step_bias
    inefficiency = max(1.0, harmonic.correlation_time(modes) / time_step)
    equilibration, error, bias = start, 0.0, 0.0
    if samples >= _FEWEST_STEPS:
        # The reference energy carries fast branching noise, which would hide its slow correlations
        # from the choice of block. The mean potential has those alone.
        blocking = reblocking.choose_blocks(mean_potential, inefficiency)
        variance = reblocking.variance_of_mean(reference, blocking)
        # V_ref averages the logarithm of the population's growth, which falls short of the
        # logarithm of the average growth by half its variance.
        bias = variance.value * reference.size * time_step / 2
        error = math.hypot(variance.error, bias * _BIAS_ACCURACY, bias * math.sqrt(2 / variance.degrees_of_freedom))
        hartree |= {"zpe": mean - bias, "zpe_error": error, "population_bias": bias}
        drift = reblocking.drifting_samples(mean_potential, inefficiency)
        equilibration = max(start + 2 * drift, _harmonic_equilibration(modes, settings, error))
        inefficiency = blocking.inefficiency
    needed = max(_FEWEST_STEPS, math.ceil(inefficiency * max(_INDEPENDENT_SAMPLES / runs, _INDEPENDENT_SAMPLES_A_RUN)))

    fields: dict[str, Any] = {f"{name}_cm1": value * CM1_PER_HARTREE for name, value in hartree.items()}
    notes = []
    if equilibration > start:
        fields["equilibration_needed"] = equilibration
        notes.append(f"The walkers had not equilibrated. Raise dmc.equilibration to {equilibration}.")
    if samples < needed:
        notes.append("The run is too short for a sound error bar.")
    if notes:
        # Doubled, because a short run underestimates its own correlation time.
        fields["steps_needed"] = equilibration + (2 * needed if samples < needed else samples)
        notes.append(f"Raise dmc.steps to {fields['steps_needed']} and run the same command; it keeps the work done.")
    elif bias > _LARGEST_BIAS * abs(mean):
        walkers = math.ceil(2 * settings.walkers * bias / (_LARGEST_BIAS * abs(mean)))
        notes.append(f"The population bias is too large to remove reliably. Use at least {walkers} walkers.")
    if mean <= 0 or -time_step_bias > _ANHARMONIC * LARGEST_TIME_STEP_BIAS * mean:
        notes.append("The time step is too long for this surface, which is far from harmonic. Lower dmc.time_step.")
    fields["converged"] = not notes
    if not notes and -time_step_bias > error:
        notes.append("The time-step bias exceeds the error bar; it falls as the square of dmc.time_step.")
    return fields | {"notes": tuple(notes)}


def _effective_modes(modes: np.ndarray, zpe: float) -> np.ndarray:
    """A well with a flat bottom is stiffer than its modes say. They are then scaled towards those of a quartic well."""
    if zpe <= _ANHARMONIC * modes.sum() / 2:
        return modes
    stiffening = 1 + (_QUARTIC_STIFFENING - 1) * (1 - modes.sum() / 2 / zpe)
    return 2 * zpe * stiffening * (modes / modes.sum() if len(modes) else np.ones(1))


def _harmonic_equilibration(modes: np.ndarray, settings: DmcSettings, error: float) -> int:
    """The equilibration after which the start from the minimum no longer matters, at least the present one."""
    steps, time_step, ramp = settings.equilibration, settings.time_step, settings.mass_ramp
    settled = ramp.stop if ramp and ramp.stop <= steps else 0
    duration = (settings.steps - steps) * time_step
    while harmonic.start_up_bias(modes, (steps - settled) * time_step, duration) > _NEGLIGIBLE_SIGMAS * error:
        steps = 2 * steps + math.ceil(1 / (modes[0] * time_step))
    return steps
