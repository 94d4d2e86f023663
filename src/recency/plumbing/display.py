"""Show results in Jupyter as small HTML tables, in which all text is escaped."""

from collections.abc import Iterable
from html import escape


def card(title: str, rows: Iterable[tuple[str, str]], note: str = "") -> str:
    """Return a captioned table of names and values as HTML, with a remark below it."""
    left = ' style="text-align: left"'
    cells = (f"<tr><th{left}>{escape(k)}</th><td{left}>{escape(v)}</td></tr>" for k, v in rows)
    remark = f"<p><small>{escape(note)}</small></p>" if note else ""
    return f"<p><b>{escape(title)}</b></p><table>{''.join(cells)}</table>{remark}"
