"""The report on a list of isotopologues. Each has an output, and so a report, of its own."""

from pathlib import Path

from hpcnn.dmc.isotopologues import OUTPUT, read_result
from hpcnn.report.page import Page
from hpcnn.report.sections import UNFINISHED, input_section, result_section


def compose(path: Path) -> Page:
    result, page = read_result(path), Page(f"Isotopologues: {path.name}")
    result_section(page, result, "" if result.complete else UNFINISHED)
    page.paragraph(f"For traces and wave functions, report on these files: {', '.join(result.files)}.")
    input_section(page, path, OUTPUT)
    return page
