"""The report's plots of how a DMC energy converged: in steps, in block length and in time step."""

import numpy as np
from matplotlib.ticker import NullFormatter

from hpcnn.analysis import reblocking
from hpcnn.dmc.output import LOCAL_ENERGY, REFERENCE, Header
from hpcnn.dmc.plan import Stage, counted_steps
from hpcnn.dmc.target import bias_model
from hpcnn.report.page import Page
from hpcnn.units import CM1_PER_HARTREE

_POINTS, _FEWEST_STEPS, _FEWEST_BLOCKS = 300, 32, 4


def convergence_section(page: Page, header: Header, traces: np.ndarray) -> None:
    """`traces` are (output.TRACES, runs, steps done)."""
    result = header.result
    stages = header.stages or (Stage(result.equilibration, result.steps, result.time_step),)
    counted = {step: at[at < result.steps_done] for step, at in counted_steps(stages).items()}
    counted = {step: at for step, at in counted.items() if len(at) >= _FEWEST_STEPS}
    if not counted or header.input.dmc.adiabatic:
        return
    page.heading("Convergence")
    energies = traces[REFERENCE if result.guide == "none" else LOCAL_ENERGY] * CM1_PER_HARTREE
    series = {step: energies[:, at] for step, at in counted.items()}
    blockings = {step: reblocking.choose_blocks(traces[LOCAL_ENERGY][:, at]) for step, at in counted.items()}
    _running_means(page, series, blockings)
    _reblocking(page, series, blockings)
    if result.time_steps:
        _extrapolation(page, header)


def _running_means(page: Page, series: dict[float, np.ndarray], blockings: dict[float, reblocking.Blocking]) -> None:
    caption = "The mean energy so far. The band is where it should lie two times in three, given its final value."
    with page.figure(caption) as axes:
        for index, (time_step, values) in enumerate(series.items()):
            steps = values.shape[1]
            counts = np.unique(np.linspace(steps / 20, steps, _POINTS).astype(int))
            means = values.mean(axis=0).cumsum()[counts - 1] / counts
            band = reblocking.variance_of_mean(values, blockings[time_step]).error * np.sqrt(steps / counts - 1)
            axes.fill_between(counts / steps, means[-1] - band, means[-1] + band, color=f"C{index}", alpha=0.15, lw=0)
            axes.plot(counts / steps, means, color=f"C{index}", linewidth=1, label=f"Δτ = {time_step:g}")
        axes.set(xlabel="Share of the steps at that time step", ylabel="Energy (cm⁻¹)", xlim=(0, 1))
        axes.legend()


def _reblocking(page: Page, series: dict[float, np.ndarray], blockings: dict[float, reblocking.Blocking]) -> None:
    caption = "The error of the mean, from blocks of each length. It should level off by the ring, near the one used."
    with page.figure(caption) as axes:
        for index, (time_step, values) in enumerate(series.items()):
            chosen, longest = blockings[time_step].length, min(values.shape[1], values.size // _FEWEST_BLOCKS)
            lengths = np.unique([chosen, *np.geomspace(1, longest, 16).astype(int)])
            errors = np.sqrt(reblocking.block_variances(values, lengths))
            doubts = errors / np.sqrt(2 * np.maximum(1, values.size / lengths - 1))
            axes.errorbar(lengths * time_step, errors, doubts, color=f"C{index}", lw=1, label=f"Δτ = {time_step:g}")
            axes.plot(chosen * time_step, errors[lengths == chosen], "o", color=f"C{index}", fillstyle="none", ms=9)
        axes.set(xscale="log", xlabel="Block length (a.u.)", ylabel="Standard error (cm⁻¹)", ylim=(0, None))
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.legend(loc="upper left")


def _extrapolation(page: Page, header: Header) -> None:
    result = header.result
    assert header.preparation and result.zpe_cm1 is not None
    unit, steps = header.preparation.standing.time_step, np.array(result.time_steps)
    energies, errors = np.array([result.energies_cm1, result.energy_errors_cm1])
    measured = steps / unit, energies / CM1_PER_HARTREE, (errors / CM1_PER_HARTREE) ** 2
    model = bias_model(header.system, header.input.dmc, header.preparation).widened(*measured)
    model = model.measuring((result.target_error_cm1 or 0) / CM1_PER_HARTREE)
    grid = np.linspace(0, 1.05 * steps.max(), 60)
    caption = "The energy at each time step, less its population bias. Red is the result, with its whole error."
    with page.figure(caption) as axes:
        axes.plot(grid, model.curve(*measured, grid / unit) * CM1_PER_HARTREE, color="0.5", linewidth=1)
        axes.errorbar(steps, energies, errors, fmt="o", color="C0", capsize=3)
        axes.errorbar(0, result.zpe_cm1, result.zpe_error_cm1, fmt="s", color="C3", capsize=3)
        axes.set(xlabel="Time step (a.u.)", ylabel="Energy (cm⁻¹)")
