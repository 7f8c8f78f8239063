"""What a DMC job reports, as Python, JSON and text."""

import math

from hpcnn.results import MoleculeResult


def with_error(value: float, error: float | None) -> str:
    """To the error's second significant digit."""
    digits = max(0, 1 - math.floor(math.log10(error))) if error else 1
    return f"{value:.{digits}f}{'' if error is None else f' +/- {error:.{digits}f}'}"


class DmcResult(MoleculeResult, frozen=True, kw_only=True):
    """Energies are above the potential's minimum. They are None until the job is complete."""

    complete: bool = False
    converged: bool = False
    zpe_cm1: float | None = None
    zpe_error_cm1: float | None = None
    statistical_error_cm1: float | None = None
    time_step_error_cm1: float | None = None
    population_error_cm1: float | None = None
    time_steps: tuple[float, ...] = ()
    energies_cm1: tuple[float, ...] = ()
    energy_errors_cm1: tuple[float, ...] = ()
    mean_reference_energy_cm1: float | None = None
    time_step_bias_cm1: float | None = None
    population_bias_cm1: float | None = None
    harmonic_zpe_cm1: float | None = None
    outside_share: float | None = None
    rejected_share: float | None = None
    strayed_share: float | None = None
    local_energy_spread_cm1: float | None = None
    expectation: float | None = None
    expectation_error: float | None = None
    running_zpe_cm1: float | None = None
    steps_needed: int | None = None
    equilibration_needed: int | None = None
    failure: str | None = None

    target_error_cm1: float | None = None
    guide: str = "none"  # that which was used
    constrained: bool = False
    fixed_node: bool = False
    descendant_time: float | None = None  # a.u., the shortest
    preparation_seconds: float = 0.0
    walkers: int
    runs: int
    steps: int
    steps_done: int
    equilibration: int
    time_step: float
    weighting: str
    seed: int
    snapshots: int
    walker_steps: int
    propagation_seconds: float
    device: str
    ranks: int

    @property
    def remaining_bias_cm1(self) -> float | None:
        """The time-step bias that is still in `zpe_cm1`."""
        return 0.0 if self.time_steps else self.time_step_bias_cm1

    def rows(self) -> dict[str, str]:
        rows = super().rows()
        if self.target_error_cm1:
            rows["Target error"] = f"{self.target_error_cm1:g} cm-1"
        if self.local_energy_spread_cm1 is not None:
            rows["Guide"] = f"{self.guide}; the local energy varies by {self.local_energy_spread_cm1:.3g} cm-1"
        if self.preparation_seconds:
            rows["Preparation"] = f"{self.preparation_seconds:.1f} s"
        if self.target_error_cm1 and not self.steps_done:
            return rows | self._outcome()
        time_step = "" if self.target_error_cm1 else f"time step {self.time_step:g} a.u., "
        rows["Simulation"] = (
            f"{self.runs} x {self.walkers:,} walkers, {self.weighting} weighting, {time_step}seed {self.seed}"
        )
        rows["Steps"] = f"{self.steps_done:,} of {self.steps:,}, the first {self.equilibration:,} for equilibration"
        if self.walker_steps:
            rows["Work"] = (
                f"{self.walker_steps:.3g} walker-steps in {self.propagation_seconds:.1f} s on the "
                f"{self.device.upper()}, {self.ranks} rank{'s' * (self.ranks > 1)}"
            )
        if self.snapshots:
            rows["Snapshots"] = f"{self.snapshots} of each run, with descendant weights"
        return rows | self._outcome()

    def _outcome(self) -> dict[str, str]:
        if self.failure:
            return {"FAILED": self.failure}
        if not self.complete:
            so_far = "" if self.running_zpe_cm1 is None else f"; about {self.running_zpe_cm1:.0f} cm-1 so far"
            return {"Unfinished": f"running, or to be resumed with the same command{so_far}"}
        name = "Fixed-node energy" if self.fixed_node else "Zero-point energy"
        if self.zpe_cm1 is None:
            return {name: "none"}
        rows = {"Harmonic ZPE": f"{self.harmonic_zpe_cm1:.0f} cm-1"}
        if self.rejected_share is not None:
            cause = "by the constraint" if self.constrained else "left the starting structure"
            rows["Moves"] = f"{self.rejected_share:.1%} rejected; {self.strayed_share:.2g} of all {cause}"
        if self.outside_share is not None:
            rows["Untrained region"] = f"{self.outside_share:.2g} of the weight"
        if self.expectation is not None:
            rows["Mean of W"] = with_error(self.expectation, self.expectation_error)
        value = f"{with_error(self.zpe_cm1, self.zpe_error_cm1)} cm-1"
        return rows | self._budget() | {name: value + ("" if self.converged else "  NOT CONVERGED")}

    def _budget(self) -> dict[str, str]:
        rungs = zip(self.time_steps, self.energies_cm1, self.energy_errors_cm1, strict=True)
        rows = {f"Time step {step:g}": f"{with_error(energy, error)} cm-1" for step, energy, error in rungs}
        fate = "at the shortest step, extrapolated away" if rows else "estimated, not removed"
        rows["Time-step bias"] = f"{self.time_step_bias_cm1:+.2f} cm-1 ({fate})"
        if self.population_bias_cm1 is not None:
            rows["Population bias"] = f"{self.population_bias_cm1:+.2f} cm-1 (estimated and removed)"
        if self.statistical_error_cm1 is not None:
            rows["Budget of errors"] = (
                f"{self.statistical_error_cm1:.2g} statistical, {self.time_step_error_cm1:.2g} time step, "
                f"{self.population_error_cm1:.2g} population, in quadrature"
            )
        return rows
