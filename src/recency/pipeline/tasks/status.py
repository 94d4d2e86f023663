"""Say whether each listed study's result is current, without running, pulling or writing."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from recency.pipeline import chain, layout, workspace
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Graph, is_current
from recency.pipeline.recipe.changes import flatten
from recency.pipeline.recipe.resolve import draft_recipe, read_params
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json

_MOST_CHANGES = 5
_CONTENTS = {
    "data.sha256": "the content of the table",
    "vision.sha256": "the content of the images",
    "base.revision": "the model's revision or files",
}


def staleness() -> dict[str, str]:
    """Return why each listed study's result is stale, or "" if it is current, by its name."""
    listed = draft_recipe(read_params(layout.PARAMS)).studies
    try:
        graph = workspace.current_graph()
    except RecencyError as error:
        return dict.fromkeys(listed, str(error))
    return {name: " ".join(_reasons(graph, name)) for name in listed}


def _reasons(graph: Graph, study: str) -> Iterator[str]:
    path, lock, last = layout.METRICS / f"{study}.json", Lock(), graph.study(study)
    if not path.exists():
        yield f"There is no {path}."
        return
    made, wanted = read_json(path).get("stamp", {}), graph.stamp(study)
    if made.get("recipe") != wanted["recipe"]:
        yield f"It is of another recipe{_changed_settings(graph, study)}."
    if made.get("code") != wanted["code"]:
        edited = [
            name
            for name, stage in graph.analysis(study).upstream().items()
            if (ran := lock.identity(name)) and ran.rpartition("-")[0] != stage.method
        ]
        yield f"Other code made it{': that of ' + ', '.join(edited) if edited else ''}."
        yield from chain.edit_notes(graph.methods, graph.analysis(study).upstream().values())
    if made.items() >= wanted.items() and lock.is_current(last):
        for file in (path, layout.SUMMARIES / path.name):
            text = file.read_bytes().replace(b"\r\n", b"\n") if file.exists() else b""
            md5 = hashlib.md5(text, usedforsecurity=False).hexdigest()
            if md5 != lock.hashes(last.name, "outs").get(file.as_posix()):
                yield f"{file} is not the file that the run wrote."


def _changed_settings(graph: Graph, study: str) -> str:
    """List what differs from recipe.json, if that is the recipe of the study's result."""
    with suppress(RecencyError, ValidationError, KeyError):
        code = read_json(layout.CODE)
        if is_current(read_json(layout.METRICS / f"{study}.json"), code["studies"][study]["stamp"]):
            then, now = (
                dict(flatten(one.ingredients(study))) for one in (workspace.stored_graph(), graph)
            )
            changes = [
                f"{_CONTENTS[key]} has changed"
                if key in _CONTENTS
                else f"{key} was {then.get(key, 'unset')} and is {now.get(key, 'unset')}"
                for key in then | now
                if then.get(key) != now.get(key)
            ]
            more = [f"and {len(changes) - _MOST_CHANGES} more"] * (len(changes) > _MOST_CHANGES)
            return ": " + "; ".join([*changes[:_MOST_CHANGES], *more]) if changes else ""
    return ""
