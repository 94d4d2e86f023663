"""Hashes, versioned manifests, and writes that are whole or absent."""

import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recency.plumbing.errors import RecencyError

FORMAT_VERSIONS = {"corpus": 1, "checkpoint": 1, "cache": 1, "probe": 1}
MANIFEST = "recency.json"
ORIGIN = "origin"  # in a manifest or a cache's attributes: the identities that made the artefact
ORIGIN_FILE = "origin.json"  # the same, in the folder of a corpus or a result
CHECKSUMS = "checksums"  # an attribute of a cache
BUILD = "Check the path; in a project, `dvc repro` builds it and `dvc pull` fetches it."
RESTORE = (
    "Delete it and get it again: with `dvc pull` or `dvc repro` if a project's stage wrote it, and "
    "otherwise from the command or the person that it came from."
)


def hash_value(value: Any) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def checksum(data: bytes) -> str:
    """Return a short hash of `data`. A cache lists one for each chunk, so that none can move."""
    return hashlib.sha256(data).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Return the SHA-256 of each file among `paths`, by its path within `folder`."""
    files = sorted(path for path in paths if path.is_file())
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in files}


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


def read_json(path: Path) -> Any:
    """Read a JSON file that recency wrote. Its absence or damage is a `RecencyError`."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise RecencyError(f"{path} is missing. {BUILD}") from None
    except ValueError as error:
        raise RecencyError(f"{path} is damaged ({error}). {RESTORE}") from None


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON, whole or not at all. NaN is refused."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, whole or not at all. A file that already holds `text` is left alone."""
    if path.is_file() and path.read_bytes() == text.encode():
        return
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """Delete a file, a folder or a link, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def back_up(path: Path) -> Path:
    """Copy a file to the first free `<name>.oldN`."""
    names = (path.with_name(f"{path.name}.old{number}") for number in itertools.count(1))
    return shutil.copyfile(path, next(name for name in names if not name.exists()))


def draft_prefix() -> str:
    """Return the text with which the names of this process's unfinished files begin."""
    return f".draft-{os.getpid()}-"


def remove_drafts(folder: Path) -> None:
    """Delete the unfinished files that killed processes left directly in `folder`."""
    for path in folder.glob(".draft-*"):
        import psutil

        owner = re.match(r"\.draft-(\d{1,7})-", path.name)
        if not (owner and psutil.pid_exists(int(owner[1]))):
            remove(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `path` only once it is whole."""
    draft = path.with_name(draft_prefix() + path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        if path.is_dir():
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        remove(draft)


def require_disk(folder: Path, size: float, purpose: str, smaller: str) -> None:
    """Raise a `RecencyError` unless `size` bytes are free on the disk that holds `folder`.

    Args:
        folder: Where the work will write. It need not exist yet.
        size: The bytes that the work needs.
        purpose: The work, as the subject of the message: "Training d1".
        smaller: What the user can do to need less: "set train.method=lora".
    """
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if size > free:
        raise RecencyError(
            f"{purpose} needs {size / 1e9:.2f} GB of disk and {free / 1e9:.2f} GB is free. Free "
            f"some, or {smaller}."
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
