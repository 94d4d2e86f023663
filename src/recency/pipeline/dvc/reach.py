"""Bring what has been built before within DVC's reach, so that nothing is trained twice.

The recipe stage follows the pipeline through the records of finished stages. It fetches their
outputs from the remote if need be, and puts the records into the run cache. When DVC comes to such
a stage, it restores it.
"""

import logging
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recency.pipeline import layout
from recency.pipeline.cores import SHARING
from recency.pipeline.dvc import records
from recency.pipeline.dvc.lock import Lock, hashes, unversioned
from recency.pipeline.dvc.records import Record
from recency.pipeline.dvc.remote import Objects, Remote
from recency.pipeline.dvc.request import Request
from recency.pipeline.graph import Stage
from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import remove, replacing
from recency.settings.schema import BASE

if TYPE_CHECKING:
    from dvc.repo import Repo


def recall(stages: Mapping[str, Stage], request: Request) -> Collection[str]:
    """Make all of `stages` that were ever built restorable. They are in an order that can run.

    Returns:
        The names of those that will not have to run.
    """
    remove(layout.RECALLED_BASE)
    lock = Lock()
    current = [name for name, stage in stages.items() if lock.is_current(stage)]
    if not request.reuses or (len(current) == len(stages) and not _has_remote()):
        return [name for name in current if stages[name].outs[0].exists() and not request.forced]
    from dvc.repo import Repo

    with Repo() as repo, _without_warnings():
        return _Search(repo, lock, stages).bring(request.lazy)


def _has_remote() -> bool:
    from dvc.config import Config

    return bool(Config(".dvc")["core"].get("remote"))


@contextmanager
def _without_warnings() -> Iterator[None]:
    """DVC warns of each file that a remote lacks, and most records' outputs were never pushed."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


class _Search:
    """One walk along the stages, which notes in `_found` the record that each of them will have."""

    def __init__(self, repo: "Repo", lock: Lock, stages: Mapping[str, Stage]) -> None:
        self._repo, self._lock, self._stages = repo, lock, stages
        name = repo.config["core"].get("remote")
        self._objects, self._remote = Objects(repo), Remote(repo, name) if name else None
        self._found: dict[str, Record] = {}

    def bring(self, lazily: bool) -> set[str]:
        """Fetch what the run needs, and name the stages that need not run.

        `lazily` leaves out what no changed stage reads.
        """
        lost = set()
        changed = [stage for stage in self._stages.values() if not self._lock.is_current(stage)]
        read = {part.name for stage in changed for part in (stage, *stage.after)}
        for name, stage in self._stages.items():
            if stage.kind == "publish" or any(e.name not in self._found for e in stage.after):
                continue
            if lazily and name not in read and not stage.outs[0].exists():
                self._found[name] = self._lock.entries[name]
            elif record := self._first_within_reach(stage):
                self._found[name] = record
                self._hand_over(stage, record)
            elif self._lock.is_current(stage):  # Building it again may give the same files.
                self._found[name] = self._lock.entries[name]
                lost |= set() if stage.outs[0].exists() else {name}
        return self._found.keys() - lost

    def _first_within_reach(self, stage: Stage) -> Record | None:
        tried: list[Any] = []
        for record in self._records(stage):
            if record["outs"] not in tried:
                tried.append(record["outs"])
                if all(map(self._objects.has, record["outs"])) or self._fetch(stage, record):
                    return record
        if tried and self._remote and stage.kind == "train":
            print(
                f"{stage.outs[0]} was trained before, but neither this clone nor the remote has "
                "it, so it is trained again. Whoever has it can share it with `dvc push`.",
                file=sys.stderr,
            )
        return None

    def _records(self, stage: Stage) -> Iterator[Record]:
        """Yield the records of `stage` on the inputs found so far, the cheapest to find first."""
        inputs = {
            path: hashes(self._found[earlier.name], "outs")[path]
            for path, earlier in zip(stage.deps, stage.after, strict=True)
        }
        lock = self._lock
        if (
            lock.identity(stage.name) == stage.identity
            and lock.hashes(stage.name, "deps") == inputs
        ):
            yield lock.entries[stage.name]
        for texts in self._sources():
            yield from records.matching(stage, inputs, texts)
            if stage.kind == BASE:
                yield from self._bases(texts)

    def _bases(self, texts: Iterable[str]) -> Iterator[Record]:
        """The run cache has no stage without inputs, but the base model's children name it."""
        pointer = self._stages[BASE].outs[0].as_posix()
        for child in self._stages.values():
            if child.kind == "train" and pointer in child.deps:
                for record in records.matching(child, None, texts):
                    outs = [file for file in record["deps"] if file["path"] == pointer]
                    yield {"cmd": record["cmd"], "outs": outs}

    def _sources(self) -> Iterator[list[str]]:
        yield self._local
        yield self._remote_runs

    @cached_property
    def _local(self) -> list[str]:
        return [*records.in_run_cache(self._repo.stage_cache.cache_dir), *records.in_git()]

    @cached_property
    def _remote_runs(self) -> list[str]:
        """Pull the records that `dvc push --run-cache` sent. A run must work offline too."""
        if not self._remote:
            return []
        try:
            self._remote.require_mounted()
            self._remote.pull_records()
        except Exception as error:  # Each remote's client has errors of its own.
            name = self._remote.name
            print(f"The remote {name} was not searched: {first_line(error)}.", file=sys.stderr)
        return records.in_run_cache(self._repo.stage_cache.cache_dir)

    def _as_stage(self, record: Record) -> Any:
        return self._repo.stage_cache._create_stage(deepcopy(record), self._repo.root_dir)

    def _fetch(self, stage: Stage, record: Record) -> bool:
        """Copy a record's outputs from the remote into DVC's cache, and say whether it had them."""
        if not (remote := self._remote):
            return False
        try:
            if stage.kind in SHARING:
                remote.require_mounted()
            if not all(map(remote.has, record["outs"])):
                return False
            print(f"Fetching {stage.outs[0]} from the remote {remote.name}.", file=sys.stderr)
            wrong = [name for out in record["outs"] for name in remote.fetch(out)]
            if wrong and stage.kind == "train":
                raise OSError(f"its {wrong[0]} is missing, cut off or altered")
        except Exception as error:  # Each remote's client has errors of its own.
            raise RecencyError(
                f"{stage.outs[0]} has been built before, but the remote {remote.name} does not "
                f"give it: {first_line(error)}.\nRun again once the remote is mended or within "
                "reach. To train and build it all here instead, run `dvc repro --no-run-cache`."
            ) from None
        if wrong:
            problem = f"The remote's {wrong[0]} is missing, cut off or altered"
            print(f"{problem}, so {stage.outs[0]} is made again.", file=sys.stderr)
        return not wrong

    def _hand_over(self, stage: Stage, record: Record) -> None:
        """Leave a record whose outputs are in the cache where DVC, or the base stage, finds it."""
        is_locked = record is self._lock.entries.get(stage.name)
        if is_locked and not stage.outs[0].exists():
            with self._repo.lock:  # With --allow-missing, DVC would not check it out.
                self._as_stage(_plain(record)).checkout(force=True)
        if stage.kind == BASE:
            (md5,) = hashes(record, "outs").values()
            with replacing(layout.RECALLED_BASE) as draft:
                shutil.copyfile(self._objects.path(md5), draft)
        elif not is_locked:
            self._remember(_plain(record))

    def _remember(self, record: Record) -> None:
        """Write a record into the run cache. Of several for one stage, DVC takes the newest."""
        from dvc.stage.cache import _get_cache_hash
        from dvc.utils.serialize import dump_yaml

        key, value = _get_cache_hash(deepcopy(record), key=True), _get_cache_hash(record)
        path = Path(self._repo.stage_cache._get_cache_path(key, value))
        self._repo.cache.legacy.makedirs(os.fspath(path.parent))
        with replacing(path) as draft:
            dump_yaml(draft, record)


def _plain(record: Record) -> Record:
    files = {role: list(map(unversioned, record[role])) for role in {"deps", "outs"} & {*record}}
    return record | files
