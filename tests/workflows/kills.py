"""Kill a toy pipeline at random moments; it must end with an unbroken run's metrics.

Usage: python tests/workflows/kills.py [KILLS]
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

OUTPUTS = {
    "train d1_d2": ("train@d1_d2", "models/d1_d2"),
    "capture d1_d2": ("capture@d1_d2", "activations/d1_d2.zarr"),
    "analyse core": ("core", "results/core"),
}
LOCKS = ("dvc.lock", "pipeline/dvc.lock", ".dvc/tmp/rwlock")  # DVC rewrites these in place
# How DVC names a file that it cannot read. It also names each lock that it has updated.
_UNREADABLE = re.compile(r"RWLock-file '([^']+)'|'([^']+)' (?:is invalid|validation failed)")


def start_until(project, command, ready):
    """Start the command, and return its process once `ready(output)` or it has finished."""
    log = project.folder / ".git/output"
    with log.open("w") as file:
        options = {
            "cwd": project.folder,
            "env": project.environment,
            "stdout": file,
            "stderr": file,
        }
        run = subprocess.Popen(["bash", "-c", command], **options)
    while run.poll() is None and not ready(log.read_text()):
        time.sleep(0.003)
    return run


def processes_in(project):
    folder = str(project.folder.resolve())
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == folder]


def kill_dvc_alone(project, run):
    """SIGKILL the one process that the user started, and wait for the others to end unaided."""
    run.kill()
    run.wait()
    deadline = time.monotonic() + 60  # only so that a failure ends
    while left := processes_in(project):
        if time.monotonic() > deadline:
            kill_all(project)
            raise AssertionError(f"These outlived their run: {left}")
        time.sleep(0.05)


def kill_when(project, command, ready):
    """SIGKILL all that runs in the project once `ready(output)`. False if it finished first."""
    run = start_until(project, command, ready)
    killed = run.poll() is None
    kill_all(project)
    run.wait()
    return killed


def kill_all(project):
    while running := processes_in(project):
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.05)


def after(stage, seconds):
    began = []

    def ready(output):
        if not began and f"stage {stage}\n" in output:
            began.append(time.monotonic())
        return bool(began) and time.monotonic() > began[0] + seconds

    return ready


def forget(project, stage):
    """Leave DVC nothing to restore the stage's output from."""
    name, output = OUTPUTS[stage]
    yaml, path = YAML(), project.folder / "pipeline/dvc.lock"
    lock = yaml.load(path)
    cached = lock["stages"].pop(name)["outs"][0]["md5"]
    (project.folder / f".dvc/cache/files/md5/{cached[:2]}/{cached[2:]}").unlink()
    yaml.dump(lock, path)
    project.run(f"rm -rf {output} metrics/core.json .dvc/cache/runs")


def repro_after_a_kill(project):
    """Run `dvc repro`, with the docs' remedy if DVC was killed while it rewrote one of its locks.

    Returns the output, and the lock that DVC named and that was deleted, if any.
    """
    output = project.run("dvc repro || echo FAILED")
    if "FAILED" not in output:
        return output, None
    named = _UNREADABLE.search(output)
    lock = named and (named[1] or named[2]).removeprefix("./")
    assert lock in LOCKS, output
    return project.run(f"rm {lock}; dvc repro"), lock


def kill_repeatedly(project, kills):
    """`project` is built. Returns the kills by stage, and how many runs resumed training."""
    weights = project.folder / "models/d1_d2/model.safetensors"
    expected, rng = (project.json("metrics/core.json"), weights.read_bytes()), random.Random(0)
    lengths, fell, resumed = {}, Counter(), 0
    for stage in OUTPUTS:
        start = time.monotonic()
        project.run(f"PYTHONPATH=src recency stage {stage}")
        lengths[stage] = time.monotonic() - start
    for number in range(kills):
        stage = list(OUTPUTS)[number % len(OUTPUTS)]
        forget(project, stage)
        moment = after(stage, rng.uniform(0.25, 0.9) * lengths[stage])
        fell[stage] += kill_when(project, "dvc repro", moment)
        output, lock = repro_after_a_kill(project)
        if lock:
            fell[lock] += 1
            fell[stage] -= 1
        resumed += "Resuming" in output
        assert (project.json("metrics/core.json"), weights.read_bytes()) == expected
    return fell, resumed


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support import environments, projects, toys

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with environments.warm(environments.cold(folder)) as environment:
            # GPT-2 has dropout, so its random state must survive too.
            toy = projects.checkout(
                folder / "project", environment, toys.save_model(folder / "m", "gpt2")
            )
            toy.set({"train.epochs": 8, "data.entities": 360})
            toy.run("dvc repro")
            fell, resumed = kill_repeatedly(toy, int(sys.argv[1]) if sys.argv[1:] else 20)
    print(
        f"Same weights and metrics after each kill: {dict(fell)}. {resumed} runs resumed training."
    )
