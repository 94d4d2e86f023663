"""One self-contained HTML page. Everything that it shows is escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from recency.plumbing.files import replacing

_TEMPLATE = Path(__file__).with_name("page.html")


@dataclass(frozen=True)
class Section:
    """One study on the page: a table, its figures, and `details` that fold away."""

    name: str
    question: str
    rows: Sequence[Sequence[str]]  # the last cell of each is its verdict
    note: str = ""
    figures: Sequence[Path] = ()
    details: str = ""
    columns: Sequence[str] = ()  # instead of the page's


def write_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    columns: Sequence[str],
    sections: Sequence[Section],
) -> None:
    """Write the page. `notes` open it, and `columns` head every section's table."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda image: base64.b64encode(image.read_bytes()).decode()
    template = environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))
    page = template.render(title=title, notes=notes, columns=columns, sections=sections)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
