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
    mean_reference_energy_cm1: float | None = None
    time_step_bias_cm1: float | None = None
    population_bias_cm1: float | None = None
    harmonic_zpe_cm1: float | None = None
    outside_share: float | None = None
    running_zpe_cm1: float | None = None
    steps_needed: int | None = None
    equilibration_needed: int | None = None
    failure: str | None = None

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

    def rows(self) -> dict[str, str]:
        rows = super().rows()
        rows["Simulation"] = (
            f"{self.runs} x {self.walkers:,} walkers, {self.weighting} weighting, time step {self.time_step:g} a.u., "
            f"seed {self.seed}"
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
        if self.zpe_cm1 is None:
            return {"Zero-point energy": "none"}
        value = f"{with_error(self.zpe_cm1, self.zpe_error_cm1)} cm-1"
        rows = {
            "Harmonic ZPE": f"{self.harmonic_zpe_cm1:.0f} cm-1",
            "Time-step bias": f"{self.time_step_bias_cm1:+.2f} cm-1 (estimated, not removed)",
        }
        if self.outside_share is not None:
            rows["Untrained region"] = f"{self.outside_share:.2g} of the weight"
        if self.population_bias_cm1 is not None:
            rows["Population bias"] = f"{self.population_bias_cm1:+.2f} cm-1 (estimated and removed)"
        return rows | {"Zero-point energy": value + ("" if self.converged else "  NOT CONVERGED")}
