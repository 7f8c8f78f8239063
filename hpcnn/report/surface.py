"""The report on a surface job: the energies that it sampled, and the network's errors."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm

from hpcnn.report.page import Page
from hpcnn.report.sections import UNFINISHED, input_section, result_section
from hpcnn.surface.output import OUTPUT, Work, read_work
from hpcnn.units import CM1_PER_HARTREE

_BINS, _BANDS = 80, 20
_SHOWN = 0.995  # of the points; the rest would squeeze them into a corner


def compose(path: Path) -> Page:
    work, page = read_work(path), Page(f"Network potential: {path.name}")
    result_section(page, work.result, "" if work.result.complete else UNFINISHED)
    low, whole = ("lower half of the test", "test") if work.result.from_data else ("ground-state", "mass-scaled")
    if len(work.sampled):
        _sampled_energies(page, work, low)
    if work.result.complete:
        page.heading("Errors on points that the training never saw")
        _errors(page, low, work.validation.energies, work.errors["validation"])
        _errors(page, whole, work.test.energies, work.errors["test"])
    input_section(page, path, OUTPUT)
    return page


def _sampled_energies(page: Page, work: Work, low: str) -> None:
    page.heading("Sampled energies")
    edges = np.linspace(0, np.quantile(work.sampled.energies, _SHOWN) * CM1_PER_HARTREE, _BINS)
    sets = {"training set": work.sampled, f"{low} set": work.validation, "from the searches for holes": work.hunted}
    with page.figure("The distribution of energy in each set, as in Fig. 3 of DiRisio et al.", wide=True) as axes:
        for name, samples in sets.items():
            if len(samples):
                shares = np.histogram(samples.energies * CM1_PER_HARTREE, edges)[0] / len(samples)
                filled = samples is work.sampled
                axes.stairs(shares, edges, fill=filled, alpha=0.3 if filled else 1, label=f"{name} ({len(samples):,})")
        if zpe := work.system.modes().sum() / 2 * CM1_PER_HARTREE:
            axes.axvline(zpe, color="0.2", linestyle="--", linewidth=1, label="harmonic zero-point energy")
        axes.set(xlabel="Energy (cm⁻¹)", ylabel="Share of the set")
        axes.legend()


def _errors(page: Page, name: str, energies: np.ndarray, errors: np.ndarray) -> None:
    energies, errors = energies * CM1_PER_HARTREE, errors * CM1_PER_HARTREE
    highest, widest = np.quantile(energies, _SHOWN), np.quantile(np.abs(errors), _SHOWN)
    band = (energies / highest * _BANDS).astype(int)
    filled = [number for number in range(_BANDS) if (band == number).sum() > 1]
    shown = np.mean((energies <= highest) & (np.abs(errors) <= widest))
    caption = (
        f"The {name} set, as in Fig. 4 of DiRisio et al. Dots and bars are the mean and standard deviation in a band "
        f"of energy. {1 - shown:.1%} of the points lie outside the plot; the largest error is "
        f"{np.abs(errors).max():,.1f} cm⁻¹."
    )
    limits = [[0, highest], [-widest, widest]]
    with page.figure(caption) as axes:
        axes.hist2d(energies, errors, bins=_BINS, range=limits, norm=LogNorm(), cmap="Blues", rasterized=True)
        means, spreads = ([measure(errors[band == number]) for number in filled] for measure in (np.mean, np.std))
        axes.errorbar((np.array(filled) + 0.5) * highest / _BANDS, means, spreads, fmt=".", color="C3", linewidth=1)
        axes.set(xlabel="Source energy (cm⁻¹)", ylabel="Network less source (cm⁻¹)", ylim=(-widest, widest))
