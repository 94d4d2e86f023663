"""Run the stages that DVC did not know when it started.

DVC reads the pipeline once, before the recipe stage rewrites it. So the recipe stage lists what is
new, the extend stage runs that in a DVC of its own, and the settle stage mends the lock of any
stage that the outer DVC ran under its earlier list of inputs. With `compute.jobs`, the extend
stage also runs the long stages that DVC does know, several at a time.
"""

import os
import subprocess
from collections.abc import Collection, Iterable, Mapping

from recency.pipeline import layout
from recency.pipeline.dvc import parallel
from recency.pipeline.dvc.commands import altered, dvc, target
from recency.pipeline.dvc.definitions import defined
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Stage
from recency.pipeline.workspace import stages_named, stored_graph, studies_among
from recency.plumbing.files import write_text

_NOTHING_PENDING = "Stages to add:\n"  # DVC warns of an empty file


def note_changes(
    known: Mapping[str, list[str]], needed: Mapping[str, Stage], early: Collection[Stage]
) -> bool:
    """List in pipeline/pending.txt the stages that the extend stage must run.

    Args:
        known: The deps of each stage that the running DVC loaded, by name.
        needed: The stages that it should have loaded, by name.
        early: Stages to list too, if they are out of date and can run side by side.

    Returns:
        Whether any stage that DVC loaded now has another list of inputs.
    """
    redefined = [
        name for name, stage in needed.items() if known.get(name, stage.deps) != stage.deps
    ]
    ends = [stage for name, stage in needed.items() if name not in known]
    ends += [earlier for name in redefined for earlier in needed[name].after]
    if early:
        ends += parallel.stale_work(early, Lock(), redefined)
    _set_pending(dict.fromkeys(name for end in ends for name in end.upstream()))
    return bool(redefined)


def extend() -> None:
    """Run the stages that pipeline/pending.txt lists, and leave the list empty."""
    if names := _pending():
        graph = stored_graph()
        stages = stages_named(graph, names)
        if (count := parallel.lanes(graph.recipe.compute)) > 1:
            lock = Lock()
            # After `git checkout`, the lock is this branch's and the folders are still the other's.
            built = (s for s in stages.values() if lock.is_current(s) and s.outs[0].exists())
            held = [*_redefined(lock), *altered(built)]
            work = parallel.stale_work(stages.values(), lock, held)
            parallel.side_by_side(work, count, parallel.reproduce)
            names = [name for name in names if name not in {stage.name for stage in work}]
        unread = _unread(stages.values())
        if targets := [target(name) for name in names if name not in unread]:
            dvc("repro", "--single-item", *targets, nested=True)
    if "DVC_EXP_NAME" in os.environ:  # an experiment records only the files of stages that it knew
        names = [f"{study}.json" for study in studies_among(defined())]
        results = [folder / name for folder in (layout.METRICS, layout.SUMMARIES) for name in names]
        files = [path for path in (layout.PIPELINE, layout.LOCK, *results) if path.exists()]
        subprocess.run(["git", "add", "--", *files], check=False)
    _set_pending([])


def _unread(stages: Collection[Stage]) -> set[str]:
    """Name the stages that can be skipped although their outputs are not on disk.

    Say a clone has pulled a study's results but not its checkpoints. Those checkpoints are current,
    and nothing needs them until a stage that reads them has to run again.
    """
    lock = Lock()
    absent = {s.name for s in stages if lock.is_current(s) and not s.outs[0].exists()}
    unread = absent & {earlier.name for stage in stages for earlier in stage.after}
    running = [s for s in stages if not lock.is_current(s) or s.name in absent - unread]
    for stage in running:  # The list grows.
        running += (earlier for earlier in stage.after if earlier.name in unread)
        unread -= {earlier.name for earlier in stage.after}
    return unread


def _set_pending(names: Iterable[str]) -> None:
    write_text(layout.PENDING, _NOTHING_PENDING + "".join(f"{name}\n" for name in names))


def _pending() -> list[str]:
    return layout.PENDING.read_text().splitlines()[1:]


def _redefined(lock: Lock) -> list[str]:
    return [name for name, deps in defined().items() if lock.has_other_inputs(name, deps)]


def settle() -> None:
    """Record the true inputs of the stages that DVC ran under an earlier list of them."""
    if names := _redefined(lock := Lock()):
        stages = stages_named(stored_graph(), names)
        done = [name for name, stage in stages.items() if lock.identity(name) == stage.identity]
        if done:
            dvc("commit", "--force", "--quiet", *map(target, done))
