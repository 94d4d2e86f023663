"""Write a report as one HTML page that needs no other file, and in which all text is escaped."""

import base64
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from recency.plumbing.files import replacing, write_text
from recency.report.library import vega
from recency.report.terms import terms_in
from recency.report.views import Picture

TEXT_FILE = "report-text.js"
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("page", "drawing", "grid", "items", "curves", "centroids", "estimates")


@dataclass(frozen=True)
class Section:
    """One part of the page, such as a study, with its table of verdicts and its pictures.

    Attributes:
        name: The section's name, in its heading and in the page's navigation.
        question: The rest of its heading.
        rows: The cells of its table. The last cell of each row is a verdict, and is coloured as
            one.
        note: A remark below the table.
        figures: PNG files to embed.
        details: Preformatted text that stays folded until the reader opens it.
        columns: The table's headings, if they are not the page's.
        views: Interactive pictures.
        defines: Whether terms in the first column get definitions. A user's text gets none.
        further: More rows of the table, which stay folded until the reader opens them.
        whose: The caption of each of `figures`, which says whose run it shows.
    """

    name: str
    question: str
    rows: Sequence[Sequence[str]]
    note: str = ""
    figures: Sequence[Path] = ()
    details: str = ""
    columns: Sequence[str] = ()
    views: Sequence[Picture] = ()
    defines: bool = True
    further: Sequence[Sequence[str]] = ()
    whose: str = ""


@dataclass(frozen=True)
class Opening:
    """The page's first screen.

    Attributes:
        answer: The result, in one plain sentence.
        picture: The main picture.
        scorecard: The main verdicts. Its question is its heading.
        asides: Caveats and grounds as paragraphs, each folded under its title.
        folded_line: One line about what was not run, which ends the page.
        folded: The sections under that line. They are open from the start if there are no others.
    """

    answer: str = ""
    picture: Picture | None = None
    scorecard: Section | None = None
    asides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    folded_line: str = ""
    folded: Sequence[Section] = ()


def write_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    columns: Sequence[str],
    sections: Sequence[Section],
    opening: Opening | None = None,
    private: Mapping[str, Any] | None = None,
    state: str = "",
) -> None:
    """Write the page to `path`, with `opening` and the paragraphs `notes` above its sections.

    `columns` head the table of every section that has no headings of its own. `private` is text
    that the page must not hold. It goes into `TEXT_FILE`, which the page reads if it is beside it.
    `state` is a hash of what the page was written from, and stands at the top of its source.
    """
    opening, key = opening or Opening(), ""
    if private is not None:
        key = secrets.token_hex(8)
        write_text(
            path.with_name(TEXT_FILE), f"window.TEXT = {_embedded({**private, 'key': key})};\n"
        )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        base64=_base64, embedded=_embedded, prose=_prose, terms=terms_in, unbroken=_unbroken
    )
    drawn = opening.picture or any(section.views for section in sections)
    scripts = [_asset("page.js")]
    if drawn:
        scripts = [Markup(vega()), *(_asset(f"{name}.js") for name in _SCRIPTS)]
    page = environment.get_template("page.html").render(
        title=title,
        state=state,
        notes=notes,
        columns=columns,
        sections=sections,
        opening=opening,
        text_key=key,
        text_file=TEXT_FILE,
        style=_asset("page.css"),
        scripts=scripts,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _asset(name: str) -> Markup:
    return Markup((_ASSETS / name).read_text(encoding="utf-8"))


def _base64(image: Path) -> str:
    return base64.b64encode(image.read_bytes()).decode()


def _prose(text: str) -> Markup:
    """Escape `text`, and set what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _unbroken(text: str) -> Markup:
    """Escape `text`. An interval in it stays on one line, and a very long word may be broken."""
    parts = re.split(r"(\[[-\d., ]+\])|(\S{24,})", text)
    forms = cycle(["{}", '<span class="whole">{}</span>', '<span class="long">{}</span>'])
    return Markup().join(
        Markup(form).format(part) for form, part in zip(forms, parts, strict=False) if part
    )


def _embedded(data: Any) -> Markup:
    """Return JSON for a script element. Without the character <, no text in it can end that."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))
