"""From the traces to a zero-point energy, its error bar, and whether both can be trusted."""

import math
from typing import Any, NamedTuple

import numpy as np

from hpcnn.analysis import harmonic, reblocking
from hpcnn.dmc import time_scales
from hpcnn.dmc.output import LOCAL_ENERGY, OUTSIDE, REFERENCE, REJECTED, STRAYED
from hpcnn.dmc.plan import Preparation
from hpcnn.dmc.settings import STRAYING_ANGSTROM, DmcSettings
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
BIAS_ACCURACY, LARGEST_POPULATION_BIAS = 0.1, 0.005
ROUNDING = 5e-9  # hartree: what float32 leaves of the error when a guide is exact
_EXACT = 20  # roundings; a guide whose energy varies less has nothing to equilibrate
GUIDED_BIAS = 0.4  # the time-step bias, over the time step and the variance of the local energy
_NOTICEABLE_STRAYING = 0.01
WIDER_REGION = (
    "Fit the network to a wider region: with a lower surface.lightest if it was fitted to a potential, or with "
    "geometries of higher energy if it was fitted to data."
)


class Mean(NamedTuple):
    """An energy at one time step, less its population bias."""

    value: float
    error: float  # statistical
    population_bias: float
    population_error: float
    inefficiency: float


def mean_energy(series: np.ndarray, local: np.ndarray, time_step: float, least_inefficiency: float) -> Mean:
    """The mean of `series` (runs, steps), which is the reference energy or, with a guide, the local energy."""
    # The reference energy carries fast branching noise, which would hide its slow correlations
    # from the choice of block. The mean local energy has those alone.
    blocking = reblocking.choose_blocks(local, least_inefficiency)
    variance = reblocking.variance_of_mean(series, blocking)
    # Either one averages the logarithm of the population's growth, which falls short of the
    # logarithm of the average growth by half its variance.
    bias = variance.value * series.size * time_step / 2
    bias_error = bias * math.hypot(BIAS_ACCURACY, math.sqrt(2 / variance.degrees_of_freedom))
    return Mean(float(series.mean()) - bias, variance.error, bias, bias_error, blocking.inefficiency)


def is_exact(local: np.ndarray) -> bool:
    return bool(np.ptp(local) < _EXACT * ROUNDING)


def population_notes(bias: float, energy: float) -> tuple[str, ...]:
    if bias <= LARGEST_POPULATION_BIAS * abs(energy):
        return ()
    factor = 2 * bias / (LARGEST_POPULATION_BIAS * abs(energy))
    return (f"The population bias is too large to remove reliably. Use at least {factor:.2g} times the walkers.",)


def unguided_time_step_bias(modes: np.ndarray, energy: float, time_step: float, settings: DmcSettings) -> float:
    if settings.node and len(modes):
        # One quantum shifts twice as far as its mode's zero-point energy does.
        quantum = max(0.0, energy - modes.sum() / 2)
        return harmonic.time_step_bias(np.append(modes, [quantum, quantum]), time_step)
    return harmonic.time_step_bias(_effective_modes(modes, energy), time_step)


def checked(
    fields: dict[str, Any], traces: np.ndarray, system: System, settings: DmcSettings, outside_error: float
) -> dict[str, Any]:
    """Completes an estimate's fields of DmcResult, given the traces after equilibration, or voids them."""
    fields = fields | {"complete": True}
    if traces[REJECTED].any():
        fields |= _straying(fields, traces, settings)
    if not outside_error:
        return fields
    share = float(traces[OUTSIDE].mean())
    shift = share * outside_error * CM1_PER_HARTREE
    if shift <= fields.get("zpe_error_cm1", math.inf) / 3:
        return fields | {"outside_share": share}
    failure = (
        f"There is no zero-point energy: {share:.2g} of the walkers' weight lay outside the region where "
        f"{system.potential} was trained, which could shift it by {shift:.2g} cm-1, more than a third of its error "
        f"({fields['zpe_error_cm1']:.2g} cm-1). {WIDER_REGION}"
    )
    return {"failure": failure, "outside_share": share}


def _straying(fields: dict[str, Any], traces: np.ndarray, settings: DmcSettings) -> dict[str, Any]:
    share = float(traces[STRAYED].mean())
    shares = {"rejected_share": float(traces[REJECTED].mean()), "strayed_share": share}
    if settings.constraint or share < _NOTICEABLE_STRAYING:
        return shares
    note = (
        f"{share:.0%} of the weight left the starting structure: the distances between its heavy atoms changed by "
        f"over {STRAYING_ANGSTROM} angstrom. The energy is not that of one isomer, unless [dmc.constraint] is given."
    )
    if reblocking.drifting_samples(traces[STRAYED]):
        return shares | {"converged": False, "notes": (*fields["notes"], f"{note} That share was still changing.")}
    return shares | {"notes": (*fields["notes"], note)}


def estimate_energy(
    traces: np.ndarray, system: System, settings: DmcSettings, preparation: Preparation | None
) -> dict[str, Any]:
    """The fields of DmcResult for a job of a given size, from its traces (output.TRACES, runs, steps)."""
    start, time_step, ramp = settings.equilibration, settings.time_step, settings.mass_ramp
    if ramp and ramp.start < settings.steps and ramp.stop > start:
        return {"notes": ("The masses were still changing after equilibration, so there is no zero-point energy.",)}
    modes = system.frequencies(settings, settings.steps)
    reference, local = traces[REFERENCE, :, start:], traces[LOCAL_ENERGY, :, start:]
    if settings.adiabatic:
        return _adiabatic(reference, system, settings)
    guided = bool(preparation and preparation.standing.guided)
    series = local if guided else reference
    (runs, samples), mean = series.shape, float(series.mean())
    time_step_bias = unguided_time_step_bias(modes, mean, time_step, settings)
    inefficiency = max(1.0, harmonic.correlation_time(modes) / time_step)
    if preparation and guided:
        time_step_bias = GUIDED_BIAS * preparation.pilot.spread**2 * time_step
        inefficiency = time_scales.least_inefficiency(system, time_step)
    hartree = {"zpe": mean, "mean_reference_energy": float(reference.mean()), "harmonic_zpe": float(modes.sum()) / 2}
    hartree["time_step_bias"] = time_step_bias
    equilibration, error, bias = start, 0.0, 0.0
    if samples >= _FEWEST_STEPS:
        found = mean_energy(series, local, time_step, inefficiency)
        bias, error = found.population_bias, math.hypot(found.error, found.population_error, ROUNDING * guided)
        hartree |= {"zpe": found.value, "zpe_error": error, "population_bias": bias}
        if not is_exact(local):
            equilibration += 2 * reblocking.drifting_samples(local, inefficiency)
        if not preparation:
            equilibration = max(equilibration, _harmonic_equilibration(modes, settings, error))
        inefficiency = found.inefficiency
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
    else:
        notes += population_notes(bias, mean)
    if mean <= 0 or abs(time_step_bias) > _ANHARMONIC * LARGEST_TIME_STEP_BIAS * mean:
        notes.append("The time step is too long for this surface, which is far from harmonic. Lower dmc.time_step.")
    fields["converged"] = not notes
    if not notes and abs(time_step_bias) > error:
        law = "in step with" if guided else "as the square of"
        notes.append(f"The time-step bias exceeds the error bar; it falls {law} dmc.time_step.")
    return fields | {"notes": tuple(notes)}


def _adiabatic(reference: np.ndarray, system: System, settings: DmcSettings) -> dict[str, Any]:
    from hpcnn.dmc.adiabatic import estimate_adiabatic  # which a report has no need to load

    assert settings.adiabatic
    modes, time_step = system.modes(), settings.time_step
    found = estimate_adiabatic(reference, settings.adiabatic, time_step, harmonic.correlation_time(modes) / 2)
    if math.isnan(found["zpe"]):
        return {"notes": found["notes"]}
    hartree = {name: found[name] for name in ("zpe", "zpe_error")} | {"harmonic_zpe": float(modes.sum()) / 2}
    hartree["time_step_bias"] = unguided_time_step_bias(modes, found["zpe"], time_step, settings)
    fields = {name: found[name] for name in ("expectation", "expectation_error", "notes")}
    return (
        fields
        | {f"{name}_cm1": value * CM1_PER_HARTREE for name, value in hartree.items()}
        | {"converged": not found["notes"]}
    )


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
