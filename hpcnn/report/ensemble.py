"""The report on a bootstrap ensemble, with the figures and tables of Sun et al."""

from pathlib import Path

import numpy as np
from scipy import stats

from hpcnn.bootstrap import selection
from hpcnn.bootstrap.ensemble import CONFLICT, TEST, Ensemble, Predictions
from hpcnn.bootstrap.listing import rounded
from hpcnn.bootstrap.output import OUTPUT, read_ensemble, read_result
from hpcnn.bootstrap.result import conflicts, score
from hpcnn.report.page import Page
from hpcnn.report.sections import UNFINISHED, input_section, result_section

_MOST_POINTS, _MOST_CONFLICTS, _LISTED = 2000, 40, 10
_COLUMNS = ("Rows", "Count", "Baseline MAD", "Baseline RMS", "MAD", "RMS", "Largest", "In 68%", "In 95%")


def compose(path: Path) -> Page:
    ensemble, page = read_ensemble(path), Page(f"Bootstrap ensemble: {path.name}")
    result_section(page, read_result(path), "" if ensemble.complete else UNFINISHED)
    if ensemble.complete:
        fitted, test = ensemble.fitted(), ensemble.folds == TEST
        unseen = ensemble.out_of_sample(fitted)
        page.heading("Errors out of sample")
        page.paragraph("Each training row is predicted by a fit without its fold, and the others by the whole model.")
        _scores(page, ensemble, unseen, np.full(len(test), True))
        if test.any():
            page.heading("Errors on the test rows")
            _scores(page, ensemble, unseen, test)
        _agreement(page, ensemble, unseen)
        # Only named columns: thousands of sparse counts would make every row equally far from every other.
        columns = ensemble.rows.selected(ensemble.input.table.domain) | ensemble.rows.selected(_baseline(ensemble))
        features = ensemble.rows.features[:, columns]
        points = selection.standardised(features, features[ensemble.folds != CONFLICT])
        _sampling(page, ensemble, points)
        _error_bars(page, ensemble, unseen, points, _thinned(test if test.any() else ensemble.folds >= 0))
        _conflicts(page, ensemble, fitted)
    input_section(page, path, OUTPUT)
    return page


def _baseline(ensemble: Ensemble) -> tuple[str, ...]:
    return tuple(filter(None, [ensemble.input.table.baseline]))


def _thinned(members: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(members)
    return rows[:: 1 + len(rows) // _MOST_POINTS]


def _scores(page: Page, ensemble: Ensemble, predicted: Predictions, members: np.ndarray) -> None:
    groups, lines = {"all": members} | dict(zip(ensemble.rows.group_names, ensemble.rows.groups.T, strict=True)), []
    for name, group in groups.items():
        if one := score(ensemble, predicted, group & members):
            sizes = (f"{size:.3g}" for size in (one.baseline_mad, one.baseline_rms, one.mad, one.rms))
            largest = f"{one.largest:.3g} ({one.largest_name})"
            lines.append([name, f"{one.rows:,}", *sizes, largest, f"{one.coverage68:.0%}", f"{one.coverage95:.0%}"])
    page.table(lines, _COLUMNS)


def _sets(ensemble: Ensemble) -> list[tuple[str, np.ndarray, str]]:
    sets = ("training", _thinned(ensemble.folds >= 0), "."), ("test", _thinned(ensemble.folds == TEST), "x")
    return [one for one in sets if len(one[1])]


def _agreement(page: Page, ensemble: Ensemble, predicted: Predictions) -> None:
    target = ensemble.rows.target
    page.heading("Before and after the correction")
    for name, values in (("baseline", ensemble.rows.baseline), ("prediction", predicted.value)):
        if name == "baseline" and not _baseline(ensemble):
            continue
        with page.figure(f"The {name} against the target, as in Fig. 5 of Sun et al.") as axes:
            for label, rows, marker in _sets(ensemble):
                axes.plot(target[rows], values[rows], marker, markersize=4, label=label)
            axes.axline((np.nanmean(target),) * 2, slope=1, color="grey", linestyle="--", linewidth=0.8)
            axes.set(xlabel=ensemble.input.table.target, ylabel=name.capitalize())
            axes.legend()
        with page.figure(f"The deviations of the {name}.") as axes:
            axes.hist((values - target)[np.isfinite(target)], bins=50)
            axes.set(xlabel=f"{name.capitalize()} less target", ylabel="Rows")


def _sampling(page: Page, ensemble: Ensemble, points: np.ndarray) -> None:
    page.heading("Training and test rows")
    rows, usable = ensemble.rows, np.flatnonzero(ensemble.folds != CONFLICT)
    values = rows.baseline if np.ptp(rows.baseline[usable]) else rows.target
    angles, radii = 2 * np.pi * (values - values[usable].min()) / np.ptp(values[usable]), np.linalg.norm(points, axis=1)
    edge = usable[selection.boundary(rows, ensemble.input.table.boundary, usable)]
    is_started = ensemble.input.bootstrap.split == "kennard-stone"
    caption = "As in Fig. 3: the radius is the norm of the standardised features, and the angle follows the baseline."
    with page.figure(caption, projection="polar") as axes:
        for label, members, marker in _sets(ensemble):
            axes.plot(angles[members], radii[members], marker, markersize=3, label=label)
        if is_started:
            axes.plot(angles[edge], radii[edge], "o", fillstyle="none", label="boundary")
        axes.figure.legend(loc="outside right upper")
    if len(table := ensemble.comparison):
        sizes, choices = (
            np.arange(1, len(table) + 1),
            {"Kennard-Stone": table[:, 0], "random": table[:, 1:].mean(axis=1)},
        )
        with page.figure(f"As in Fig. 4. The random split is a mean over {table.shape[1] - 1}.") as axes:
            for (name, errors), colour in zip(choices.items(), ("C3", "grey"), strict=True):
                axes.plot(sizes, errors[:, 0], "o--", color=colour, fillstyle="none", label=f"{name}, training")
                axes.plot(sizes, errors[:, 1], "o-", color=colour, label=f"{name}, test")
            axes.set(xlabel="Hidden neurons", ylabel="MAD")
            axes.legend(fontsize="small")
    if is_started:
        page.paragraph(
            f"The selection started from these boundary rows: {'; '.join(rows.names[row] for row in edge[:100])}."
        )


def _error_bars(page: Page, ensemble: Ensemble, predicted: Predictions, points: np.ndarray, rows: np.ndarray) -> None:
    page.heading("Error bars")
    target, spread = ensemble.rows.target, predicted.spread
    with page.figure("As in Fig. 6, with the replicas' spread. The ticks mark the training rows.", wide=True) as axes:
        axes.errorbar(target[rows], (predicted.value - target)[rows], spread[rows], fmt=".", linewidth=0.7)
        ticks = target[_thinned(ensemble.folds >= 0)]
        axes.plot(ticks, 0 * ticks, "k|", alpha=0.3, transform=axes.get_xaxis_transform())
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xlabel=ensemble.input.table.target, ylabel="Prediction less target")
    densities = selection.density(points[rows], points[ensemble.training])
    with page.figure("The replicas' spread against the density of training rows (Eq. 6), as in Fig. 7.") as axes:
        axes.plot(densities, spread[rows], ".")
        axes.set(xlabel="Density", ylabel="Spread")
    known, nominal = np.isfinite(target), np.linspace(0, 0.99, 100)
    errors = np.abs(predicted.value - target)[known]
    with page.figure("Calibration: the share of all rows whose error, out of sample, lies within an interval.") as axes:
        for label, widths in (("spread, as a normal", spread), ("error bar, as a normal", predicted.widths[:, 0])):
            reaches = stats.norm.ppf((1 + nominal) / 2)
            axes.plot(nominal, [np.mean(errors <= reach * widths[known]) for reach in reaches], label=label)
        axes.plot([0.68, 0.95], (errors[:, None] <= predicted.widths[known, 1:]).mean(axis=0), "ko", label="intervals")
        axes.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=0.8)
        axes.set(xlabel="Stated probability", ylabel="Share within")
        axes.legend(fontsize="small")
    page.paragraph("The widest spreads, as in Table 8:")
    columns = target[rows], (predicted.value - target)[rows], spread[rows], predicted.widths[rows, 0], densities
    page.table(
        (
            [ensemble.rows.names[rows[place]], *(f"{column[place]:.4g}" for column in columns)]
            for place in np.argsort(-spread[rows])[:_LISTED]
        ),
        ("Row", "Target", "Deviation", "Spread", "Error bar", "Density"),
    )


def _conflicts(page: Page, ensemble: Ensemble, predicted: Predictions) -> None:
    if not (found := conflicts(ensemble, predicted)):
        return
    page.heading("Conflicting measurements")
    page.paragraph("None of these rows was trained on. Supported is within the 68% interval, and possible within 95%.")
    names, value, widths = ensemble.rows.names, predicted.value, predicted.widths
    page.table(
        (
            [
                names[row],
                f"{rounded(value[row], widths[row, 0])} ± {widths[row, 0]:.2g}",
                "; ".join(f"{x} {word}" for x, word in judged),
            ]
            for row, judged in found
        ),
        ("Row", "Prediction", "Reported"),
    )
    rows = [row for row, _ in found[:_MOST_CONFLICTS]]
    with page.figure(
        "As in Fig. 8: each reported value less the prediction, with the 95% interval.", wide=True
    ) as axes:
        places = np.arange(len(rows))
        axes.bar(places, 2 * widths[rows, 2], bottom=-widths[rows, 2], color="0.88")
        axes.plot(places, ensemble.rows.reported[rows] - value[rows, None], "o", fillstyle="none")
        axes.set_xticks(places, [names[row][:25] for row in rows], rotation=30, ha="right", fontsize="x-small")
        axes.set(ylabel="Deviation")
