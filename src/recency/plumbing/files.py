"""Write files so that they are whole or absent, and read JSON back."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recency.plumbing.errors import RecencyError

BUILD = "Check the path; in a project, `dvc repro` builds it and `dvc pull` fetches it."
RESTORE = (
    "If a project's stage wrote it, delete it and run `dvc pull` or `dvc repro`. Otherwise get "
    "another copy from the command or the person that it came from."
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


def back_up(*paths: Path) -> Path:
    """Copy files to `<name>.oldN`, with the first N that is free for all, and return the first."""
    for number in itertools.count(1):
        copies = [path.with_name(f"{path.name}.old{number}") for path in paths]
        if not any(map(Path.exists, copies)):
            break
    for path, copy in zip(paths, copies, strict=True):
        if path.is_file():
            shutil.copyfile(path, copy)
    return copies[0]


def git_pattern(name: str) -> str:
    """Escape a file's name, so that a rule of git's matches it alone."""
    return re.sub(r"[*?[\\ ]", r"\\\g<0>", name)


def hide_from_git(folder: Path, *names: str) -> None:
    """List `names`, with their backups and any drafts, in the .gitignore of their `folder`.

    This is for files that hold a user's text. It works in a repository that is made later, too.
    """
    path, escaped = folder / ".gitignore", map(git_pattern, names)
    wanted = [".draft-*", *(f"/{name}{end}" for name in escaped for end in ("", ".old[0-9]*"))]
    present = path.read_bytes() if path.is_file() else b""
    if missing := [rule for rule in map(os.fsencode, wanted) if rule not in present.splitlines()]:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n" * (present[-1:] not in (b"", b"\n")) + b"\n".join(missing) + b"\n")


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


def locate(text: str) -> Path:
    """Return the file or folder that a path in params.yaml names.

    A queued experiment runs in a copy that lacks what git does not track, so a path that is not
    there is taken from the root of the project itself.
    """
    path = Path(text).expanduser()
    return path if path.exists() else Path(os.environ.get("DVC_ROOT", ".")) / path
