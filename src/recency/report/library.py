"""Provide the JavaScript of Vega-Lite, so that a report needs no network."""

from contextlib import suppress
from functools import cache
from importlib.metadata import version

import pooch

from recency.plumbing.files import replacing


@cache
def vega() -> str:
    """Return one script that defines `vegaEmbed`.

    Bundling it takes seconds, so it is kept in the user's cache if that can be written.
    """
    path = pooch.os_cache("recency") / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    import vl_convert

    script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with suppress(OSError), replacing(path) as draft:
        draft.write_text(script, encoding="utf-8")
    return script
