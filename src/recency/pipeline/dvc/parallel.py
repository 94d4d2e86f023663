"""Run independent stages side by side, each in a DVC of its own.

DVC runs one stage at a time. When it comes to these, it finds their outputs in its run cache.
"""

import subprocess
import sys
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter
from pathlib import Path
from threading import Thread
from typing import TextIO

from recency.pipeline.cores import SHARING
from recency.pipeline.dvc.commands import target
from recency.pipeline.dvc.handover import child_environment
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Stage
from recency.plumbing.cores import cores
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Compute


def lanes(compute: Compute) -> int:
    """Return how many stages run at a time on this machine."""
    return min(compute.jobs, cores())


def stale_work(stages: Iterable[Stage], lock: Lock, held: Collection[str]) -> list[Stage]:
    """Return the long ones of `stages` that must run, with all that must run before them.

    It leaves out whatever follows one of the stages named in `held`, or reads an output that is
    not on disk. DVC comes to those in their turn, once it has put their inputs right.
    """
    work: dict[str, Stage] = {}
    for end in (stage for stage in stages if stage.kind in SHARING):
        stale = {name: s for name, s in end.upstream().items() if not lock.is_current(s)}
        inputs = (s.outs[0] for stage in stale.values() for s in stage.after if s.name not in stale)
        if not end.upstream().keys() & held and all(map(Path.exists, inputs)):
            work |= stale
    return list(work.values())


def side_by_side(stages: Collection[Stage], count: int, run: Callable[[Stage], None]) -> None:
    """Call `run` on each stage once those before it are done, `count` at a time.

    The longest kinds go first, so that the lanes end together. After a failure nothing more starts.
    """
    by_name = {stage.name: stage for stage in stages}
    order = TopologicalSorter(
        {s.name: [e.name for e in s.after if e.name in by_name] for s in stages}
    )
    order.prepare()
    ready: list[Stage] = []
    running: dict[Future[None], str] = {}
    with ThreadPoolExecutor(count) as pool:
        while order.is_active():
            ready += (by_name[name] for name in order.get_ready())
            ready.sort(key=lambda stage: (stage.kind != "train", stage.kind != "measure"))
            while ready and len(running) < count:
                stage = ready.pop(0)
                running[pool.submit(run, stage)] = stage.name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                order.done(running.pop(future))


def reproduce(stage: Stage) -> None:
    """Have a DVC of its own run `stage`, and pass on what the stage says in whole lines.

    The stage writes to no terminal, so it reports its progress in lines that cannot overwrite
    another's. DVC's own advice is hidden, since the outer DVC repeats it.
    """
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item"]
    with subprocess.Popen(
        [*command, target(stage.name)],
        env=child_environment(nested=True),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        errors = Thread(target=_pass_on, args=(process.stderr, "", sys.stderr))
        errors.start()
        _pass_on(process.stdout or (), "> ", sys.stdout)
        errors.join()
    if process.returncode:
        raise RecencyError(f"{stage.name} failed; its message is above. What finished is kept.")


def _pass_on(lines: Iterable[str], opening: str, file: TextIO) -> None:
    for line in lines:
        if line.startswith(opening) and line.strip():
            print(line, end="", file=file, flush=True)
