"""Use a toy project carelessly, at random; whatever counts as current must equal a fresh build.

Usage: python tests/workflows/slips.py [--lab] [STEPS] [SEED].
With --lab, the moves are those of lab.py, in two clones. Ctrl-C ends it early, with its counts.
"""

import contextlib
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from kills import kill_all, kill_dvc_alone, processes_in, repro_after_a_kill, start_until

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))

from lab import Lab
from oracle import STUDIES, Oracle
from support import environments, toys

from recency.pipeline.tasks.currency import own_results
from recency.pipeline.workspace import current_graph
from recency.plumbing.errors import RecencyError

CHOICES = {
    "train.lr": [0.003, 0.001],
    "studies": [["parent"], ["child"], ["parent", "child"]],
    "compute.jobs": [1, 2],
}


class Session:
    """A user with two branches. Each public method but `check` is one thing that they may do."""

    def __init__(self, oracle, folder, seed=0, choices=CHOICES):
        self.oracle, self.rng, self.choices = oracle, random.Random(seed), choices
        self.project, self.counts = oracle.blank.copy(folder), Counter()
        self.project.set({"studies": ["parent"], "compute.jobs": 2})
        self.project.commit()
        self.project.run("git branch other")

    def check(self):
        """Compare the current results with fresh builds. Tell whether all listed are current."""
        with contextlib.chdir(self.project.folder):
            graph = current_graph(optional=STUDIES)
            try:
                current = own_results(graph)
            except RecencyError as error:  # The other branch's files are still on disk.
                assert "dvc checkout" in str(error)
                self.counts["reports refused"] += 1
                return False
        for study, (metrics,) in current.items():
            assert metrics == self.oracle.metrics(graph.recipe.train.lr, graph.recipe.seed, study)
            self.counts["results compared"] += 1
        return set(current) >= set(graph.recipe.studies)

    def edit(self):
        key = self.rng.choice(list(self.choices))
        self.project.set({key: self.rng.choice(self.choices[key])})

    def switch(self):
        """Commit, and check out the other branch with no `dvc checkout`."""
        self.project.commit()
        other = self.project.run("git branch --format='%(HEAD)%(refname:short)' | grep -v '^[*]'")
        self.project.run(f"git checkout -q {other}")

    def repro(self):
        _, lock = repro_after_a_kill(self.project)
        self.counts["locks cut off"] += lock is not None
        assert self.check()

    def kill(self):
        run = self._start()
        time.sleep(self.rng.uniform(0, 0.5))
        self.counts["kills that fell in a run"] += run.poll() is None
        if self.rng.random() < 0.5:
            kill_all(self.project)
        kill_dvc_alone(self.project, run)

    def second_run(self, stage=None, values=None):
        """Edit the parameters while a run is in a stage, and run again."""
        with self._paused(stage):
            self.project.set(values) if values else self.edit()
            output = self.project.run("dvc repro || true")
            self.counts["second runs refused"] += "busy" in output or "acquire lock" in output

    def switch_in_run(self, stage=None):
        with self._paused(stage):
            self.switch()

    def _start(self, stage=None):
        """Start `dvc repro`, and return in `stage`, or else in a stage that is drawn at random."""
        count = self.rng.randint(1, 4)
        return start_until(
            self.project,
            "exec dvc repro",
            lambda said: f"stage {stage}\n" in said if stage else said.count("\n> ") >= count,
        )

    @contextlib.contextmanager
    def _paused(self, stage):
        run, stopped = self._start(stage), []
        for process in processes_in(self.project):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
                stopped.append(process)
        try:
            yield
        finally:
            for process in stopped:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()
            self.counts["runs that stopped with an error"] += run.wait(500) != 0

    def wander(self, steps):
        """Do `steps` things at random, each after an edit or not, and end with `dvc repro`."""
        actions = [self.repro, self.switch, self.kill, self.second_run, self.switch_in_run]
        order = [action for _ in range(steps) for action in self.rng.sample(actions, len(actions))]
        for action in [*order[:steps], self.repro]:
            for step in [self.edit] * self.rng.randint(0, 2) + [action]:
                print(step.__name__, flush=True)
                step()
                self.counts[step.__name__] += 1
                self.check()
        return self.counts


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word != "--lab"]
    steps, seed = [*numbers, *(60, 1)[len(numbers) :]]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with environments.warm(environments.cold(folder)) as environment:
            oracle = Oracle(folder, environment, toys.save_model(folder / "model"))
            if "--lab" in sys.argv:
                session = Lab(oracle, folder / "lab", seed)
            else:
                session = Session(oracle, folder / "project", seed, {**CHOICES, "seed": [0, 1]})
            with contextlib.suppress(KeyboardInterrupt):
                session.wander(steps)
            kill_all(session.project)
    print(f"Every current result was a fresh build's: {dict(session.counts)}.")
