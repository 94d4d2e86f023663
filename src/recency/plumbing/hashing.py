"""Hash values and files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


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


def text_hash(path: Path) -> str:
    """Return the SHA-256 of a file with each CRLF read as LF, so that every clone agrees on it."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20) + file.readline(2**20):
            digest.update(block.replace(b"\r\n", b"\n"))
    return digest.hexdigest()
