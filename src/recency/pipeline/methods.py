"""The identity of a stage's code and settings: it changes when their meaning does.

Stages that cost GPU hours have a method version. methods.json lists the source that this release
vouches for as computing those versions, so an upgrade changes no identity, and a user's edit does.
After changing that source, raise the version of any method whose numbers changed, and run
`python -m recency.pipeline.methods`. Cheap stages are identified by their source alone.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from recency.pipeline.fingerprints import Source, closure
from recency.plumbing import layout
from recency.plumbing.files import hash_value, read_json, write_json
from recency.recipe import schema

_SECTIONS = ("Base", "Data", "Lora", "Train", "Capture", "Probe", "Vision", "Row", "Part", "View")


def _path() -> Path:
    return layout.package() / "pipeline/methods.json"


def _sources(kinds: Iterable[str]) -> dict[str, Source]:
    return closure(f"recency.stages.{kind}" for kind in kinds)


class Methods:
    """The identities of the code as it is now on disk."""

    def __init__(self) -> None:
        self._table = read_json(_path())
        self._known: dict[tuple[str, ...], str] = {}

    def of(self, kind: str, *modules: str) -> str:
        """Of the stage `recency.stages.<kind>`, together with the `modules` that it loads."""
        if (key := (kind, *modules)) not in self._known:
            sources = closure([f"recency.stages.{kind}", *modules])
            version = self._table["versions"].get(kind)
            files = {
                n: s.digest for n, s in (self._edited(sources) if version else sources).items()
            }
            parts = [f"v{version}"] * bool(version) + [f"c{hash_value(files)[:12]}"] * bool(files)
            self._known[key] = "-".join(parts)
        return self._known[key]

    def _edited(self, sources: dict[str, Source]) -> dict[str, Source]:
        known = self._table["modules"]
        return {name: part for name, part in sources.items() if known.get(name) != part.digest[:16]}

    def settings(self, value: Any) -> Any:
        """A section of the recipe as plain values, less the newer settings that change nothing."""
        if isinstance(value, list):
            return [self.settings(item) for item in value]
        if not isinstance(value, BaseModel):
            return value
        return {k: self.settings(v) for k, v in value if not self._is_neutral(type(value), k, v)}

    def _is_neutral(self, section: type[BaseModel], name: str, value: Any) -> bool:
        key = f"{section.__name__}.{name}"
        if key in self._table["first_settings"]:
            return False
        if key in self._table["later_settings"]:
            return value == self._table["later_settings"][key]
        # The user added it. Once their code reads it, its default matters too.
        edited = self._edited(_sources(self._table["versions"])).values()
        unread = not any(name in source.attributes for source in edited)
        return unread and value == section.model_fields[name].default


def current_table() -> dict[str, Any]:
    """What methods.json should hold if the present source computes its versions."""
    table = read_json(_path())
    sources = _sources(table["versions"])
    table["modules"] = {name: source.digest[:16] for name, source in sources.items()}
    for section in _SECTIONS:
        for name, field in getattr(schema, section).model_fields.items():
            if f"{section}.{name}" not in table["first_settings"] and not field.is_required():
                table["later_settings"].setdefault(f"{section}.{name}", field.default)
    return table


if __name__ == "__main__":
    write_json(_path(), current_table())
