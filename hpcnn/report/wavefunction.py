"""The section of a DMC report that shows the wave function."""

from itertools import islice
from pathlib import Path

import numpy as np

from hpcnn.analysis.wavefunction import FEWEST_SNAPSHOTS
from hpcnn.dmc.output import Header, read_snapshots
from hpcnn.report.page import Page
from hpcnn.wave.function import WaveFunction
from hpcnn.wave.naming import Atoms, Coordinate
from hpcnn.wave.results import Distribution

_NOTICEABLE_SHARE = 0.005


def wave_function_section(page: Page, path: Path, header: Header) -> None:
    page.heading("Wave function")
    if obstacle := _why_no_projections(path, header):
        page.paragraph(obstacle)
        return
    function = WaveFunction(path)
    found = {name: function.project(name) for name in Atoms(function.molecule).usual_names()}
    for note in dict.fromkeys(note for one in found.values() for note in one.notes):
        page.warning(note)
    page.paragraph(
        "Projections of Ψ², by descendant weighting. Bars are one standard error, from the scatter of the snapshots; "
        "they leave out the biases of the time step, the population and the descendant time."
    )
    for name, distribution in found.items():
        _plot(page, function.coordinate(name), distribution, header.system.minimum)


def _why_no_projections(path: Path, header: Header) -> str | None:
    if not header.input.dmc.snapshots and not header.result.target_error_cm1:
        return "This job has no snapshots. A [dmc.snapshots] table in the input stores them."
    if not header.result.complete:
        return "Snapshots can be read only once the job has finished."
    if len(header.result.atoms) < 2:
        return "One atom has no distances or angles."
    count = sum(1 for _ in islice(read_snapshots(path), FEWEST_SNAPSHOTS))
    if count < FEWEST_SNAPSHOTS:
        return f"Error bars need {FEWEST_SNAPSHOTS} snapshots after equilibration, not {count}. Raise dmc.steps."
    return None


def _plot(page: Page, coordinate: Coordinate, found: Distribution, minimum: np.ndarray) -> None:
    name = coordinate.name.replace("-", "\N{EN DASH}").replace("..", "\N{MIDDLE DOT}" * 3) + f" {coordinate.kind}"
    unit, at_minimum = coordinate.unit.replace("angstrom", "Å"), coordinate(minimum[None])[0]
    caption = f"The {name}" + f", averaged over {len(at_minimum):,}" * (len(at_minimum) > 1)
    caption += ". Red marks the minimum."
    caption += f" {found.outside:.1%} lies outside the plot." * (found.outside > _NOTICEABLE_SHARE)
    with page.figure(caption) as axes:
        centres = found.axes[0].centres
        axes.fill_between(centres, found.density, color="C0", alpha=0.15, linewidth=0)
        axes.errorbar(centres, found.density, found.error, color="C0", linewidth=1, ecolor="0.15", capsize=1.5)
        axes.vlines(np.unique(at_minimum.round(3)), 0, 0.08 * max(found.density), color="C3")
        axes.set(xlabel=f"{name} ({unit})", ylabel=f"Probability per {unit}", ylim=(0, None))
