"""Search every record of a finished stage that this clone can see.

A record is an entry of a lock: a stage's command, identity, inputs and outputs. DVC looks only in
its own run cache, which knows nothing of what was pulled or committed by someone else.
"""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from recency.pipeline import layout
from recency.pipeline.dvc.lock import hashes, lock_params
from recency.pipeline.graph import Stage

Record = dict[str, Any]


def matching(stage: Stage, inputs: Mapping[str, str] | None, texts: Iterable[str]) -> list[Record]:
    """Return the records of `stage` among the locks and run-cache files `texts`.

    `inputs` is the MD5 that each of the stage's inputs must have, by path; None accepts any.
    """
    needles = (inputs or {}).values()  # A lock with versions has no hashes of folders.
    named = (text for text in texts if stage.identity in text)
    loaded = (_parsed(t) for t in named if "version_id" in t or all(md5 in t for md5 in needles))
    records = (part.get("stages", {stage.name: part}).get(stage.name) for part in loaded)
    return [
        record
        for record in records
        if isinstance(record, dict)
        and record.get("params") == lock_params(stage)
        and record.get("outs")
        and inputs in (None, hashes(record, "deps"))
    ]


@cache
def _parsed(text: str) -> dict[str, Any]:
    try:
        content = YAML(typ="safe").load(text)
    except YAMLError:  # Someone committed a lock that was cut off, or a merge's conflict.
        return {}
    return content if isinstance(content, dict) else {}


def in_run_cache(folder: str) -> list[str]:
    """Return the text of each record in DVC's run cache, the newest first."""
    files = sorted(Path(folder).glob("*/*/[!.]*"), key=os.path.getmtime, reverse=True)
    return [file.read_text(encoding="utf-8") for file in files]


def in_git() -> list[str]:
    """Return each version of the lock in any branch or experiment, the newest first.

    Those of earlier releases are left out, since only an upgrade can vouch for what they built.
    """
    paths = [f"./{path.as_posix()}" for path in (layout.CODE, layout.LOCK)]
    commits = _git("rev-list", "--all", "--full-history", "--", *paths).decode().split()
    files = _contents([f"{commit}:{path}" for commit in commits for path in paths])
    locks = (lock for code, lock in zip(files, files, strict=True) if _is_todays(code))
    return list(dict.fromkeys(locks))


def _is_todays(code: str) -> bool:
    try:
        return json.loads(code).get("format") == layout.FORMAT
    except ValueError:
        return False


def _contents(names: list[str]) -> Iterator[str]:
    """Yield the text of each of git's objects `names`, or "" for one that does not exist."""
    output, start = _git("cat-file", "--batch", given="\n".join(names)), 0
    while start < len(output):
        end = output.index(b"\n", start) + 1
        size = output[start:end].split()[-1]
        start = end + int(size) + 1 if size.isdigit() else end
        yield output[end:start].decode(errors="replace")


def _git(*arguments: str, given: str = "") -> bytes:
    root = os.environ.get("DVC_ROOT", ".")  # A queued experiment's copy lacks the other branches.
    command = ["git", *arguments]
    return subprocess.run(command, cwd=root, input=given.encode(), capture_output=True).stdout
