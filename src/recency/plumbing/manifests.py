"""Record the format, the files and the libraries of a stored folder, and check them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recency.plumbing.errors import RecencyError
from recency.plumbing.files import RESTORE, read_json, write_json
from recency.plumbing.hashing import hash_file, hash_files

FORMAT_VERSIONS = {"corpus": 1, "checkpoint": 1, "cache": 1, "probe": 1}
MANIFEST = "recency.json"
ORIGIN = "origin"  # in a manifest or a cache's attributes: the identities that made the artefact
ORIGIN_FILE = "origin.json"  # the same, in the folder of a corpus or a result
CHECKSUMS = "checksums"  # an attribute of a cache


def versions() -> str:
    """Return the versions of the libraries that can change a number, as one line."""
    from importlib.metadata import version  # slow to import, and an idle `dvc repro` comes by here

    return ", ".join(f"{name} {version(name)}" for name in ("recency", "torch", "transformers"))


def changed_libraries(earlier: str) -> str:
    """Say how torch and transformers differ from an `earlier` line of `versions`, if they do."""
    then, now = (dict(map(str.split, line.split(", "))) for line in (earlier, versions()))
    return " and ".join(
        f"{name} has changed from {then[name]} to {now[name]}"
        for name in ("torch", "transformers")
        if then.get(name, now[name]) != now[name]
    )


def check_format(kind: str, record: Mapping[str, Any], where: object) -> None:
    """Refuse a manifest, read from `where`, that is of another `kind` or of a later release."""
    version = record.get("format_version")
    if record.get("kind") != kind or not isinstance(version, int):
        raise RecencyError(f"{where} is not a recency {kind}. Check the path.")
    if version > FORMAT_VERSIONS[kind]:
        raise RecencyError(
            f"{where} has {kind} format {version}, newer than this release reads "
            f"({FORMAT_VERSIONS[kind]}). Upgrade recency."
        )


def write_manifest(folder: Path, kind: str, record: Mapping[str, Any]) -> None:
    """Write the manifest of `folder`: its `kind`, the `record`, and the hash of each file in it."""
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind]}
    files = hash_files(folder, folder.rglob("*"))
    write_json(folder / MANIFEST, {**header, **record, "files": files})


def read_manifest(folder: Path, kind: str, verify: bool = True) -> dict[str, Any]:
    """Return the manifest of a folder of this `kind`. With `verify`, every file must match it."""
    record = read_json(folder / MANIFEST)
    check_format(kind, record, folder)
    for name, expected in record["files"].items() if verify else ():
        if not (folder / name).is_file():
            raise RecencyError(f"{folder} is damaged: {name} is missing. {RESTORE}")
        if hash_file(folder / name) != expected:
            raise RecencyError(f"{folder} is damaged: {name} is cut off or altered. {RESTORE}")
    return record
