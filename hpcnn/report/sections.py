"""The sections that every job's report has."""

from pathlib import Path

import msgspec

from hpcnn.report.page import Page
from hpcnn.results import Result
from hpcnn.storage.files import Format, reading

UNFINISHED = "This job is unfinished: it is running, or it stopped after its last checkpoint."


def result_section(page: Page, result: Result, warning: str) -> None:
    page.heading("Result")
    if warning:
        page.warning(warning)
    page.table(result.rows().items())
    if details := result.details():
        page.listing("\n".join(details).strip())
    for note in result.notes:
        page.paragraph(note)


def input_section(page: Page, path: Path, kind: Format) -> None:
    with reading(path, kind) as file:
        stored, versions = file.attributes("input"), file.attributes("versions")
    page.heading("Input")
    if stored["text"]:
        page.listing(stored["text"])
    else:
        page.paragraph("This job was given as a dictionary. With every default filled in, it is:")
        page.listing(msgspec.json.format(stored["resolved"]))
    page.heading("Versions")
    page.table(versions.items())
