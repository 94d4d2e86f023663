"""Identify a stage's code and settings, so that the identity changes when their meaning does.

Stages that cost GPU hours have a method version. methods.json lists the source that this release
vouches for as computing those versions, so an upgrade changes no identity, and a user's edit does.
Cheap stages are identified by their source alone.

To vouch for a change to that source, run `python -m recency.pipeline.methods` with either
`--same-numbers` or `--new-version METHOD`. tests/unit/test_golden.py checks the choice.
"""

import os
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel

from recency.pipeline import layout
from recency.pipeline.fingerprints import (
    Source,
    closure,
    file_hashes,
    files_beside_studies,
    find_module,
    read_module,
)
from recency.plumbing.files import read_json, write_json
from recency.plumbing.hashing import hash_value
from recency.settings import schema
from recency.settings.prompts import MORE_PROMPTS

_SECTIONS = ("Base", "Data", "Lora", "Train", "Capture", "Probe", "Vision", "Row", "Part", "View")
VOUCH = "python -m recency.pipeline.methods --same-numbers"
COSTLY = ("base", "people", "corpus", "train", "capture", "resnet")


def _path() -> Path:
    return layout.package() / "pipeline/methods.json"


def _costly_sources(read: Callable[[str], Source | None] = read_module) -> dict[str, Source]:
    return closure((f"recency.pipeline.stages.{kind}" for kind in COSTLY), read)


class Methods:
    """The identities of the code as it is now on disk."""

    def __init__(self) -> None:
        self._table = read_json(_path())
        self._read = cache(read_module)  # the stages share most of their modules
        self._known: dict[tuple[Any, ...], str] = {}

    def of(self, kind: str, *modules: str, variant: str = "", files: Iterable[str] = ()) -> str:
        """Return the identity of the code that a stage runs, such as `v1` or `c3f09a1b27c4e`.

        Args:
            kind: The stage's module in `recency.pipeline.stages`.
            modules: What it loads while it runs, such as a study. With a study of the user's own,
                the files beside that count too.
            variant: A part of the method, such as "bf16". It counts if it has a version of its own.
            files: Further files or folders whose content counts.
        """
        if (key := (kind, modules, variant, tuple(files))) not in self._known:
            sources, versions = (
                closure([f"recency.pipeline.stages.{kind}", *modules], self._read),
                self._table["versions"],
            )
            version = ".".join(str(versions[name]) for name in (kind, variant) if name in versions)
            counted = self._edited(sources) if version else sources
            hashes = file_hashes(map(Path, key[-1]))
            hashes |= {name: source.digest for name, source in counted.items()}
            if any(module.startswith("studies.") for module in modules):
                hashes |= self._beside_studies
            parts = [f"v{version}"] if version else []
            if hashes:
                parts.append(f"c{hash_value(hashes)[:12]}")
            self._known[key] = "-".join(parts)
        return self._known[key]

    @cached_property
    def _beside_studies(self) -> dict[str, str | None]:
        return file_hashes(files_beside_studies())

    def edited_files(self, kind: str) -> list[str]:
        """List the files that a costly stage runs and that nobody has vouched for."""
        edited = self._edited(closure([f"recency.pipeline.stages.{kind}"], self._read))
        return [os.path.relpath(path) for name in edited if (path := find_module(name))]

    def _edited(self, sources: dict[str, Source]) -> dict[str, Source]:
        known = self._table["modules"]
        return {name: part for name, part in sources.items() if known.get(name) != part.digest[:16]}

    def settings(self, value: Any) -> Any:
        """Turn a part of the recipe into plain values, for the hash that identifies a stage.

        A setting that a later release added is left out while it has its default value, so that
        adding a setting does not make existing outputs stale.
        """
        if isinstance(value, list):
            return [self.settings(item) for item in value]
        if not isinstance(value, BaseModel):
            return value
        plain = {k: self.settings(v) for k, v in value if not self._is_neutral(type(value), k, v)}
        name = plain.get("prompt", "")
        if MORE_PROMPTS.get(name) != self._table["prompts"].get(name):
            plain["prompt"] = MORE_PROMPTS.get(name)  # Only a released text goes by its name.
        return plain

    def _is_neutral(self, section: type[BaseModel], name: str, value: Any) -> bool:
        key = f"{section.__name__}.{name}"
        if key in self._table["first_settings"]:
            return False
        if key in self._table["later_settings"]:
            return value == self._table["later_settings"][key]
        # The user added it. Once their code reads it, its default matters too.
        edited = self._edited(_costly_sources(self._read))
        unread = not any(name in source.attributes for source in edited.values())
        return unread and value == section.model_fields[name].default


def current_table() -> dict[str, Any]:
    """Return what methods.json should hold if the present source computes its versions."""
    table = read_json(_path())
    table["modules"] = {name: source.digest[:16] for name, source in _costly_sources().items()}
    for section in _SECTIONS:
        for name, field in getattr(schema, section).model_fields.items():
            if f"{section}.{name}" not in table["first_settings"] and not field.is_required():
                table["later_settings"].setdefault(f"{section}.{name}", field.default)
    return table


@click.command()
@click.option("--same-numbers", is_flag=True, help="No method's numbers have changed.")
@click.option(
    "--new-version",
    "changed",
    multiple=True,
    type=click.Choice([*COSTLY, "bf16"]),
    help="This method's numbers have changed, so users compute them again; repeatable.",
)
def regenerate(same_numbers: bool, changed: tuple[str, ...]) -> None:
    """Vouch in methods.json for the source as it is now."""
    if same_numbers == bool(changed):
        raise click.UsageError("Give either --same-numbers or --new-version METHOD.")
    before, table = read_json(_path())["modules"], current_table()
    for method in set(changed):
        table["versions"][method] += 1
    write_json(_path(), table)
    edited = [name for name, digest in table["modules"].items() if before.get(name) != digest]
    if changed:
        click.echo("Record the new version's numbers with `python tests/golden.py`.")
    elif edited:
        click.echo(
            f"Vouched for {', '.join(edited)}. Check with `pytest tests/unit/test_golden.py`."
        )


if __name__ == "__main__":
    regenerate()
