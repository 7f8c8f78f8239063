"""The section of a DMC report that shows the wave function."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from hpcnn.analysis.wavefunction import FEWEST_SNAPSHOTS, projection
from hpcnn.dmc.output import Header, read_snapshots
from hpcnn.report import coordinates
from hpcnn.report.page import Page

_BINS = 40
_NOTICEABLE_SHARE = 0.005


def wave_function_section(page: Page, path: Path, header: Header) -> None:
    page.heading("Wave function")
    if obstacle := _why_no_projections(path, header):
        page.paragraph(obstacle)
        return
    if header.result.zpe_cm1 is None:
        page.warning("The masses changed between these snapshots, so the plots mix several wave functions.")
    page.paragraph(
        "Projections of Ψ², by descendant weighting. Bars are one standard error, from the scatter of the snapshots; "
        "they leave out the biases of the time step, the population and the descendant time."
    )
    molecule, minimum = header.system.molecule, header.system.minimum
    for name, atoms in coordinates.pairs(molecule).items():
        _projection(page, path, f"{name} distance", "Å", partial(coordinates.distances, atoms=atoms), minimum)
    for name, atoms in coordinates.bonded_triples(molecule, minimum).items():
        _projection(page, path, f"{name} angle", "degree", partial(coordinates.angles, atoms=atoms), minimum)


def _why_no_projections(path: Path, header: Header) -> str | None:
    if not header.input.dmc.snapshots:
        return "This job has no snapshots. A [dmc.snapshots] table in the input stores them."
    if not header.result.complete:
        return "Snapshots can be read only once the job has finished."
    if len(header.result.atoms) < 2:
        return "One atom has no distances or angles."
    count = sum(1 for _ in islice(read_snapshots(path), FEWEST_SNAPSHOTS))
    if count < FEWEST_SNAPSHOTS:
        return f"Error bars need {FEWEST_SNAPSHOTS} snapshots after equilibration, not {count}. Raise dmc.steps."
    return None


def _projection(
    page: Page, path: Path, name: str, unit: str, quantity: Callable[[np.ndarray], np.ndarray], minimum: np.ndarray
) -> None:
    edges, density, error, outside = projection(read_snapshots(path), quantity, _BINS)
    at_minimum = quantity(minimum[None])[0]
    caption = f"The {name}" + f", averaged over {len(at_minimum):,}" * (len(at_minimum) > 1)
    caption += ". Red marks the minimum." + f" {outside:.1%} lies outside the plot." * (outside > _NOTICEABLE_SHARE)
    with page.figure(caption) as axes:
        centres = (edges[1:] + edges[:-1]) / 2
        axes.fill_between(centres, density, color="C0", alpha=0.15, linewidth=0)
        axes.errorbar(centres, density, error, color="C0", linewidth=1, ecolor="0.15", capsize=1.5)
        axes.vlines(np.unique(at_minimum.round(3)), 0, 0.08 * density.max(), color="C3")
        axes.set(xlabel=f"{name} ({unit})", ylabel=f"Probability per {unit}", ylim=(0, None))
