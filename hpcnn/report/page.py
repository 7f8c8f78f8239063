"""Builds one self-contained HTML page from text, tables and figures. Every text that it is given is escaped."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcnn.errors import InputError
from hpcnn.storage.files import replacing

_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #ddd }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.5rem .15rem 0 }
th { white-space: nowrap }
pre { background: #f5f5f5; padding: 1rem; overflow-x: auto }
figure { display: inline-block; vertical-align: top; box-sizing: border-box; width: 30rem; max-width: 100%;
  margin: 0 0 1rem; padding-right: 1rem }
figure.wide { width: 100% }
img { width: 100% }
figcaption { font-size: .85rem; color: #555 }
.warning { background: #fff4dc; border-left: 4px solid #d98e04; padding: .5rem 1rem }
"""
_PLOT_STYLE = {
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "svg.hashsalt": "hpcnn",  # the same data give the same page
    "text.parse_math": False,  # a dollar sign in a name is not a formula
}


class Page:
    def __init__(self, title: str) -> None:
        self._title, self._body = title, [_element("h1", title)]

    def heading(self, text: str) -> None:
        self._body.append(_element("h2", text))

    def paragraph(self, text: str) -> None:
        self._body.append(_element("p", text))

    def warning(self, text: str) -> None:
        self._body.append(_element("p", text, ' class="warning"'))

    def listing(self, text: str) -> None:
        self._body.append(_element("pre", text))

    def table(self, rows: Iterable[Sequence[str]], columns: Sequence[str] = ()) -> None:
        """The first cell of each row names it."""
        lines = ["".join(_element("th", name) for name in columns)] if columns else []
        lines += [_element("th", name) + "".join(_element("td", cell) for cell in cells) for name, *cells in rows]
        self._body.append(f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")

    @contextmanager
    def figure(self, caption: str, *, wide: bool = False, projection: str | None = None) -> Iterator[Axes]:
        """Adds what is drawn on the axes. Two figures share a line unless they are wide."""
        with matplotlib.style.context(["default", _PLOT_STYLE]):
            figure = Figure(figsize=(9.6, 3.0) if wide else (4.8, 3.2), layout="constrained")
            yield figure.add_subplot(projection=projection)
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata={"Date": None})
        # As an image, so that the names inside one figure cannot clash with another's.
        source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        self._body.append(
            f'<figure class="{"wide" * wide}"><img src="{source}" alt="{escape(caption)}">'
            f"{_element('figcaption', caption)}</figure>"
        )

    def html(self) -> str:
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"{_element('title', self._title)}<style>{_CSS}</style></head>\n<body>{''.join(self._body)}</body></html>\n"
        )

    def write(self, path: Path) -> None:
        with replacing(path) as temporary:
            temporary.write_text(self.html(), encoding="utf-8", errors="replace")


def page_path(source: Path, wanted: Path | None) -> Path:
    """Where the page about `source` goes. The suffix is required so that a slip cannot replace an input or a result."""
    path = wanted or source.with_suffix(".html")
    if path.suffix.lower() not in (".html", ".htm") or path.resolve() == source.resolve():
        raise InputError(f"The page must be a file of its own, whose name ends in .html, not {path}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the page.")
    return path


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(text)}</{tag}>"
