"""Run independent stages side by side, each in a DVC of its own.

DVC runs one stage at a time. When it comes to these, it finds their outputs in its run cache.
"""

import subprocess
import sys
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from recency.pipeline import dvcfiles
from recency.pipeline.graph import Stage
from recency.pipeline.ownership import NESTED, child_environment
from recency.plumbing.cores import SHARING, cores
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import LANE
from recency.recipe.schema import Compute


def lanes(compute: Compute) -> int:
    """Return how many stages run at a time on this machine."""
    return min(compute.jobs, cores())


def stale_work(stages: Iterable[Stage], lock: dvcfiles.Lock, held: Collection[str]) -> list[Stage]:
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


def side_by_side(stages: Iterable[Stage], count: int, run: Callable[[Stage, int], None]) -> None:
    """Call `run(stage, lane)` once the stages before it are done, in `count` lanes.

    The longest kinds go first, so that the lanes end together. After a failure nothing more starts.
    """
    waiting = sorted(stages, key=lambda stage: (stage.kind != "train", stage.kind != "measure"))
    running: dict[Future[None], tuple[Stage, int]] = {}
    with ThreadPoolExecutor(count) as pool:
        while waiting or running:
            unfinished = {stage.name for stage in (*waiting, *(s for s, _ in running.values()))}
            ready = [s for s in waiting if not any(e.name in unfinished for e in s.after)]
            free = sorted(set(range(count)) - {lane for _, lane in running.values()})
            for stage, lane in zip(ready, free, strict=False):
                waiting.remove(stage)
                running[pool.submit(run, stage, lane)] = stage, lane
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                future.result()


def reproduce(stage: Stage, lane: int) -> None:
    """Have a DVC of its own run `stage`, and hide the closing advice that the outer DVC repeats."""
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item"]
    with subprocess.Popen(
        [*command, dvcfiles.target(stage.name)],
        env=child_environment(**{NESTED: "1", LANE: str(lane)}),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stdout or ():
            if line.startswith(("Running stage", "> ")):
                print(line, end="", flush=True)
    if process.returncode:
        raise RecencyError(f"{stage.name} failed; its message is above. What finished is kept.")
