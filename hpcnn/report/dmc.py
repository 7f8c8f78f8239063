"""The report on a DMC output: its result, traces, wave function and input."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from hpcnn.dmc.output import OUTPUT, POPULATION, REFERENCE, STRAYED, TRACES, read_header, read_traces
from hpcnn.dmc.result import DmcResult
from hpcnn.report.convergence import convergence_section
from hpcnn.report.page import Page
from hpcnn.report.sections import UNFINISHED, input_section, result_section
from hpcnn.report.wavefunction import wave_function_section
from hpcnn.storage.parts import Parts
from hpcnn.units import CM1_PER_HARTREE

_TRACE_POINTS = 400


def compose(path: Path) -> Page:
    header, page = read_header(path), Page(f"Diffusion Monte Carlo: {path.name}")
    result_section(page, header.result, _warning(header.result))
    traces = np.zeros((len(TRACES), header.result.runs, header.result.steps_done))
    read_traces(path, Parts(path, header.parts), traces)
    _traces(page, header.result, traces)
    convergence_section(page, header, traces)
    wave_function_section(page, path, header)
    input_section(page, path, OUTPUT)
    return page


def _warning(result: DmcResult) -> str:
    if result.failure:
        return "This job failed."
    if not result.complete:
        return UNFINISHED
    if result.zpe_cm1 is not None and not result.converged:
        return "This job is not converged, so its energy and error bar should not be relied on."
    return ""


def _traces(page: Page, result: DmcResult, traces: np.ndarray) -> None:
    page.heading("Traces")
    if not result.steps_done:
        page.paragraph("No steps were saved.")
        return
    stride = -(-result.steps_done // _TRACE_POINTS)
    over = [f"{stride:,} steps"] * (stride > 1) + [f"{result.runs:,} runs"] * (result.runs > 1)
    thinning = f" The line is the mean over {' and '.join(over)}, and the band is the range." if over else ""
    with page.figure(f"The reference energy above the minimum.{thinning}", wide=True) as axes:
        _draw_trace(axes, traces[REFERENCE] * CM1_PER_HARTREE, stride, result.equilibration)
        _finish_trace(axes, "Reference energy (cm⁻¹)", result.zpe_cm1, "zero-point energy")
    with page.figure(f"The population of {'each' if result.runs > 1 else 'the'} run.{thinning}", wide=True) as axes:
        _draw_trace(axes, traces[POPULATION], stride, result.equilibration)
        _finish_trace(axes, "Population (walkers)", result.walkers, "target")
    if traces[STRAYED].any():
        with page.figure(f"The weight whose move would leave the starting structure.{thinning}", wide=True) as axes:
            _draw_trace(axes, traces[STRAYED], stride, result.equilibration)
            _finish_trace(axes, "Share of the weight", None, "")


def _draw_trace(axes: Axes, trace: np.ndarray, stride: int, equilibration: int) -> None:
    """Blocks keep their extremes, so that thinning cannot hide a spike."""
    steps = trace.shape[1]
    starts = np.arange(0, steps, stride)
    lengths = np.diff(starts, append=steps)
    middles = starts + (lengths + 1) / 2
    low, high = np.minimum.reduceat(trace.min(axis=0), starts), np.maximum.reduceat(trace.max(axis=0), starts)
    if equilibration:
        axes.axvspan(0, min(equilibration, steps), color="0.92", label="equilibration")
    axes.fill_between(middles, low, high, color="C0", alpha=0.25, linewidth=0)
    axes.plot(middles, np.add.reduceat(trace.mean(axis=0), starts) / lengths, color="C0", linewidth=1)
    axes.set(xlabel="Step", xlim=(0, steps))
    settled = starts >= equilibration
    if settled.sum() > len(starts) / 10 and (spread := high[settled].max() - low[settled].min()):
        # The climb from the minimum would flatten all that follows it.
        axes.set_ylim(low[settled].min() - spread / 4, high[settled].max() + spread / 4)


def _finish_trace(axes: Axes, label: str, level: float | None, level_name: str) -> None:
    axes.set_ylabel(label)
    if level is not None:
        axes.axhline(level, color="C3", linestyle="--", linewidth=1, label=level_name)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
