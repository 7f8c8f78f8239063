import re
import weakref

import numpy as np
import pytest
from scipy import stats

import hpcnn
from hpcnn.analysis.wavefunction import Snapshot
from hpcnn.cli import main
from hpcnn.report.page import Page
from tests.reference import AMU


def report(job):
    assert main(["report", str(job.output)]) == 0
    return job.output.with_suffix(".html").read_text(encoding="utf-8")


def gaussian_snapshots(count):
    """Walkers from psi = exp(-x^2 / 2) with the weights psi. Fails if more than two are alive at once."""
    random, alive = np.random.default_rng(0), []
    for step in range(count):
        assert sum(one() is not None for one in alive) <= 2
        x = random.standard_normal((3000, 1, 3))
        alive.append(weakref.ref(x))
        yield Snapshot(step % 2, step // 2, x, np.ones(len(x)), np.exp(-(x**2).sum(axis=(1, 2)) / 2))


def deviations(found, width):
    return (found.density - np.diff(stats.norm.cdf(found.edges, scale=width)) / np.diff(found.edges)) / found.error


def test_projection_and_its_errors_match_a_harmonic_ground_state():
    edges = np.append(np.linspace(-1.5, 0, 41), np.linspace(0.1, 1.5, 15))
    found = hpcnn.projection(gaussian_snapshots(100), lambda x: x[:, 0], edges)
    assert 0.75 < np.sqrt(np.mean(deviations(found, 0.5**0.5) ** 2)) < 1.25
    assert found.outside == pytest.approx(2 * stats.norm.sf(1.5, scale=0.5**0.5), rel=0.03)


def test_projection_of_dmc_matches_a_harmonic_oscillator(job):
    mass, frequency = 1.007825 * AMU, 0.01
    job.geometry("H 0 0 0").plug_in(f"return {mass * frequency**2 / 2} * (x**2).sum(axis=(1, 2))")
    job.set(walkers=2000, steps=2500, equilibration=100, snapshots={"every": 60, "descendant_steps": 50}).run()
    width = (2 * mass * frequency) ** -0.5
    found = hpcnn.projection(hpcnn.read_snapshots(job.output), lambda x: x[:, 0], width * np.linspace(-3, 3, 13))
    assert np.abs(deviations(found, width)).max() < 3.5 and found.error.max() < 0.05 * found.density.max()


def test_a_number_of_bins_covers_the_distribution():
    found = hpcnn.projection(gaussian_snapshots(8), lambda x: x[:, 0, 0], 20)
    assert len(found.density) == 20 and found.density @ np.diff(found.edges) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("quantity", "bins", "message"),
    [
        (np.copy, 0, "bins must"),
        (np.copy, [1, 0], "bins must"),
        (np.sum, 5, "for each"),
        (lambda x: x * np.nan, 5, "NaN"),
    ],
)
def test_projection_refuses_bad_arguments(quantity, bins, message):
    with pytest.raises(hpcnn.InputError, match=message):
        hpcnn.projection(gaussian_snapshots(8), quantity, bins)


def test_a_full_report_needs_neither_mpi_nor_numba(job, python):
    job.set(steps=450, snapshots={"every": 50, "descendant_steps": 30})
    job.input.write_text(job.input.read_text() + "\n# <script>alert(1)</script>")
    job.run()
    page = job.folder / "page.html"
    python(
        "import sys; sys.modules.update(numba=None, mpi4py=None); from hpcnn.cli import main;"
        f"sys.exit(main(['report', {str(job.output)!r}, '--output', {str(page)!r}]))"
    )
    text = page.read_text(encoding="utf-8").replace("\N{EN DASH}", "-")
    assert re.findall(r"<figcaption>The (\S+ (?:distance|angle))", text) == [
        "O-H distance",
        "H···H distance",
        "H-O-H angle",
    ]
    assert "<th>Zero-point energy</th>" in text and "&lt;script&gt;" in text and "<script" not in text
    assert text.count("src=") == text.count('src="data:') == 7


def test_a_page_without_snapshots_says_so_and_does_not_grow(job):
    job.set(walkers=200, steps=1200).run()
    short = report(job)
    job.set(steps=12000).run()
    assert "no snapshots" in short and len(report(job)) < 1.2 * len(short)


def test_too_few_snapshots_are_explained(job):
    job.set(snapshots={"every": 50, "descendant_steps": 30}).run()
    assert "need 8 snapshots" in report(job)


def test_a_failed_job_says_so(job):
    with pytest.raises(hpcnn.InputError):
        job.plug_in("if len(x) > 400: raise ValueError('<b>')\nreturn water(x)").run()
    text = report(job)
    assert "This job failed" in text and "&lt;b&gt;" in text and "No steps were saved" in text


def test_an_unfinished_job_says_so(job, monkeypatch):
    monkeypatch.setattr("hpcnn.dmc.archive.TRACE_BLOCK_STEPS", 1)
    monkeypatch.setattr("hpcnn.dmc.simulation.stop_request", lambda: "SIGUSR1")
    with pytest.raises(hpcnn.Interrupted):
        job.set(snapshots={"every": 50, "descendant_steps": 30}).run()
    text = report(job)
    assert "is unfinished" in text and "once the job has finished" in text and text.count("<img") == 2


def test_the_page_cannot_replace_other_files(job):
    job.run()
    before = job.files()
    for output in (job.output, job.input, job.folder / "missing" / "page.html"):
        assert main(["report", str(job.output), "--output", str(output)]) == 2
    assert job.files() == before


def test_every_text_on_a_page_is_escaped():
    text = '"><script>$\\nonsense{$'
    page = Page(text)
    for add in (page.heading, page.paragraph, page.warning, page.listing):
        add(text)
    page.table([[text, text]], [text, text])
    with page.figure(text) as axes:
        axes.set_xlabel(text)
    assert "<script" not in page.html() and page.html().count("&quot;&gt;&lt;script&gt;") == 12
