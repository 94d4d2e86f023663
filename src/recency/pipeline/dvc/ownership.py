"""Let one run at a time own a project, and end a run's processes when the run ends.

While DVC runs a stage, it lists the stage's inputs and outputs under its process id in
.dvc/tmp/rwlock, and refuses any stage that would write them. Each stage that builds something reads
code.json, which the recipe stage writes, so DVC itself stops a second `dvc repro` at its first
stage. This module uses the same list for the runs that skip that stage.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from recency.pipeline import layout
from recency.pipeline.dvc.handover import VARIABLE, received, text_of
from recency.plumbing.errors import RecencyError


def _lock_folder() -> Path | None:
    folders = (folder / ".dvc" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((folder / "tmp" for folder in folders if folder.is_dir()), None)


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _held() -> dict[str, Any]:
    """Read DVC's list of the files that its processes are reading and writing."""
    folder = _lock_folder()
    if not folder or not (path := folder / "rwlock").exists():
        return {}
    for _ in range(50):
        with suppress(ValueError):  # another DVC may be rewriting it
            return json.loads(path.read_bytes())
        time.sleep(0.02)
    raise RecencyError(
        f"{os.path.relpath(path)} is cut off. If no other run is using this project, delete the "
        "file and run the command again."
    )


def runs() -> dict[int, str]:
    """Return the command line of each process that is building this project, by process id."""
    held = _held()
    writes, shared = held.get("write", {}), (layout.RECIPE.resolve(), layout.CODE.resolve())
    holders = [*held.get("read", {}).items(), *((path, [one]) for path, one in writes.items())]
    return {
        holder["pid"]: holder["cmd"]
        for path, some in holders
        if Path(path).resolve() in shared
        for holder in some
        if holder in writes.values() and _is_alive(holder["pid"])  # `dvc status` only reads
    }


def refuse_if_busy(own: int = 0) -> None:
    """Raise a `RecencyError` if more runs than the caller's `own` are building this project."""
    if len(running := runs()) > own:
        listed = "; ".join(f"process {pid}, `{command}`" for pid, command in running.items())
        raise RecencyError(
            f"This project is busy with another run ({listed}). Wait for it to end, or stop it. "
            "To run two recipes at once, start each with `dvc exp run --temp`."
        )


@contextmanager
def claimed() -> Iterator[None]:
    """Own the project for work that DVC did not start, such as a stage that was typed by hand."""
    refuse_if_busy()
    with ExitStack() as stack:
        if folder := _lock_folder():
            from dvc.fs import localfs
            from dvc.rwlock import rwlock

            folder.mkdir(exist_ok=True)
            paths = [str(layout.CODE.absolute()), str(layout.RECIPE.absolute())]
            stack.enter_context(rwlock(str(folder), localfs, " ".join(sys.argv), [], paths, False))
        yield


@contextmanager
def part_of_run() -> Iterator[None]:
    """Run a stage as part of the run that owns the project, and exit as soon as that run ends."""
    given = received()
    above = set(given.within)
    with ExitStack() as stack:
        if given.launched:  # on another machine the ids mean nothing
            above &= {process.pid for process in psutil.Process().parents()}
        elif "DVC_STAGE" not in os.environ:
            stack.enter_context(claimed())
        elif not given.nested:
            refuse_if_busy(own=1)
            if not (owners := runs()):
                raise RecencyError("The run that started this stage has ended. Start it again.")
            above |= owners.keys()
        if above:
            threading.Thread(target=_end_with, args=(above,), daemon=True).start()
        os.environ[VARIABLE] = text_of(replace(given, within=sorted(above)))
        stack.callback(os.environ.__setitem__, VARIABLE, text_of(given))
        yield


def _end_with(pids: set[int]) -> None:
    """Poll, since no signal tells a process of a SIGKILL above it on both Linux and macOS."""
    while all(map(_is_alive, pids)):
        time.sleep(0.1)
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=1)  # DVC would take an unreaped one for a running one
    os._exit(1)
