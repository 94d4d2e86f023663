"""Bring a finished stage's outputs into DVC's cache, and check that they are whole.

DVC takes a file from a remote on trust, and waits for minutes on a remote that does not answer.
"""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from recency.pipeline.dvc.lock import folder_listing, unversioned
from recency.plumbing.files import replacing

if TYPE_CHECKING:
    from dvc.repo import Repo

DEADLINE = 20  # seconds, for a remote's first answer
Out = Mapping[str, Any]  # one output, as a lock has it


class Objects:
    """The files of outputs in DVC's local cache."""

    def __init__(self, repo: "Repo") -> None:
        self.cache = repo.cache.local

    def path(self, md5: str) -> Path:
        """Return where the cache keeps the content with this hash."""
        return Path(self.cache.oid_to_path(md5))

    def files(self, out: Out) -> dict[str, Out] | None:
        """Return each file of an output by its path, or None if its folder's list is not here."""
        md5 = unversioned(out)["md5"]
        if not md5.endswith(".dir"):
            return {out["path"]: out}
        if "files" in out and not self.path(md5).exists():
            with replacing(self.path(md5)) as draft:
                draft.write_bytes(folder_listing(out["files"]))
        if self.drop_wrong([md5]):
            return None
        listed = out.get("files") or json.loads(self.path(md5).read_bytes())
        return {f"{out['path']}/{file['relpath']}": file for file in listed}

    def has(self, out: Out) -> bool:
        """Say whether all of an output is here. What `dvc pull` brought cut off is removed."""
        if (files := self.files(out)) is None:
            return False
        kept = {name: self.path(file["md5"]) for name, file in files.items()}
        sizes = {name: path.stat().st_size for name, path in kept.items() if path.exists()}
        if len(sizes) == len(files) and unversioned(out).get("size") == sum(sizes.values()):
            return True
        wrong = self.drop_wrong(file["md5"] for file in files.values())
        for name, size in sizes.items():
            copy = Path(name)
            if files[name]["md5"] in wrong and copy.is_file() and copy.stat().st_size == size:
                copy.unlink()  # DVC checked it out, and remembers it under the right hash.
        return not wrong

    def drop_wrong(self, hashes: Iterable[str]) -> set[str]:
        """Remove each object that is not what its hash says, and return the hashes now absent."""
        absent = set()
        for md5 in set(hashes):
            if not (path := self.path(md5)).exists() or _md5(path) != md5.removesuffix(".dir"):
                path.unlink(missing_ok=True)
                absent.add(md5)
        return absent


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class Remote:
    """The project's default remote, `name`. Its client's errors pass through."""

    def __init__(self, repo: "Repo", name: str) -> None:
        self.name, self._repo, self._objects = name, repo, Objects(repo)

    @cached_property
    def _contact(self) -> Future[Any]:
        """Ask once, in a thread that cannot keep the process alive."""
        answer: Future[Any] = Future()

        def ask() -> None:
            try:
                remote = self._repo.cloud.get_remote(self.name)
                remote.fs.exists(remote.path)
                answer.set_result(remote)
            except Exception as error:  # Each remote's client has errors of its own.
                answer.set_exception(error)

        print(f"Asking the remote {self.name} for what has been built.", file=sys.stderr)
        (thread := Thread(target=ask, daemon=True)).start()
        thread.join(DEADLINE)
        if answer.done():
            return answer
        (silence := Future[Any]()).set_exception(OSError(f"no answer in {DEADLINE} seconds"))
        return silence

    @property
    def _remote(self) -> Any:
        return self._contact.result()

    def require_mounted(self) -> None:
        """Raise an `OSError` for a folder with nothing in it, which is how a share looks too."""
        remote = self._remote
        if remote.fs.protocol == "local" and not any(Path(remote.path).glob("*")):
            raise OSError(f"{remote.path} is missing or empty. Its share may not be mounted")

    def pull_records(self) -> None:
        """Copy what `dvc push --run-cache` sent. A `version_aware` remote holds no such records."""
        if not self._remote.fs.version_aware:
            self._repo.stage_cache.transfer(self._remote.legacy_odb, self._repo.cache.legacy, False)

    def has(self, out: Out) -> bool:
        """Say whether this output was pushed."""
        if self._remote.fs.version_aware:
            return all(self.name in file.get("cloud", {}) for file in out.get("files", [out]))
        return self._remote.odb.exists(unversioned(out)["md5"])

    def fetch(self, out: Out) -> list[str]:
        """Copy an output into the cache, and return the paths of its missing or altered files."""
        if self._objects.files(out) is None and (lost := self._copy({out["path"]: out})):
            return lost
        return self._copy(self._objects.files(out) or {})

    def _copy(self, files: Mapping[str, Out]) -> list[str]:
        remote, objects = self._remote, self._objects

        def source(name: str, file: Out) -> str:
            if not remote.fs.version_aware:
                return remote.odb.oid_to_path(file["md5"])
            path = remote.fs.join(remote.path, *name.split("/"))
            return remote.fs.version_path(path, file["cloud"][self.name]["version_id"])

        def failed(_: str, error: BaseException) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        absent = (pair for pair in files.items() if not objects.path(pair[1]["md5"]).exists())
        wanted = {file["md5"]: source(name, file) for name, file in absent}
        try:
            objects.cache.add(list(wanted.values()), remote.fs, list(wanted), on_error=failed)
        finally:
            wrong = objects.drop_wrong(wanted)
        return [name for name, file in files.items() if file["md5"] in wrong]
