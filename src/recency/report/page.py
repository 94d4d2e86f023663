"""Write a report as one self-contained HTML page, in which all text is escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from recency.plumbing.files import replacing

_TEMPLATE = Path(__file__).with_name("page.html")


@dataclass(frozen=True)
class Section:
    """One part of the page, such as a study, with its table of verdicts and its figures.

    Attributes:
        name: The section's name, in its heading and in the page's navigation.
        question: The rest of its heading.
        rows: The cells of its table. The last cell of each row is a verdict, and is coloured as
            one.
        note: A remark below the table.
        figures: PNG files to embed.
        details: Preformatted text that stays folded until the reader opens it.
        columns: The table's headings, if they are not the page's.
    """

    name: str
    question: str
    rows: Sequence[Sequence[str]]
    note: str = ""
    figures: Sequence[Path] = ()
    details: str = ""
    columns: Sequence[str] = ()


def write_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    columns: Sequence[str],
    sections: Sequence[Section],
) -> None:
    """Write the page to `path`, with the paragraphs `notes` above its sections.

    `columns` head the table of every section that has no headings of its own.
    """
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda image: base64.b64encode(image.read_bytes()).decode()
    template = environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))
    page = template.render(title=title, notes=notes, columns=columns, sections=sections)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
