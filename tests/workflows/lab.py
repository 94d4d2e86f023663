"""Two colleagues with a clone each and one remote, who make the manual's moves at random.

After each move, whatever counts as current must equal a fresh build, and no checkpoint may have
been trained that this clone had, or that either of them had pushed.
"""

import contextlib
import hashlib
import random
import re
from collections import Counter

from oracle import STUDIES, TABLE, write_table
from support.projects import Project, recipe_from_docs, stages_in

from recency.pipeline.recipe.resolve import read_params, with_overrides
from recency.pipeline.tasks.currency import own_results
from recency.pipeline.workspace import current_graph
from recency.plumbing.errors import RecencyError

CHOICES = {
    "train.lr": [0.003, 0.001],
    "seed": [0, 1],
    "studies": [["parent"], ["child"], ["parent", "child"]],
    "compute.jobs": [1, 2],
}
TRAINS = {"parent": ["d1"], "child": ["d1", "d1_d2"]}
MOVES = ("edit", "build", "commit", "push", "pull", "switch", "experiment", "correct", "reclone")


class Lab:
    """Each of `MOVES` is a method, and is made by the colleague whose clone is `project`."""

    def __init__(self, oracle, folder, seed=0):
        self.oracle, self.folder, self.rng, self.counts = (
            oracle,
            folder,
            random.Random(seed),
            Counter(),
        )
        self.project, self.tables = oracle.blank.copy(folder / "start"), {}
        for number in (1, 0):
            write_table(self.project, number)
            self.tables[hashlib.md5((self.project.folder / TABLE).read_bytes()).hexdigest()] = (
                number
            )
        self.project.set({"data.source": TABLE, "studies": ["parent"]})
        self.project.run(
            f"dvc remote add -d lab {folder}/remote; dvc add {TABLE}; dvc push {TABLE}"
        )
        self.project.commit()
        self.project.run(f"git branch -M main; git clone -q --bare . {folder}/origin")
        self.clones, self.built, self.pushed = {}, {}, set()
        for self.who in ("a", "b"):
            self.reclone()

    def table(self):
        """The table that the .dvc file names."""
        named = re.search(r"md5: (\w{32})", (self.project.folder / f"{TABLE}.dvc").read_text())
        return self.tables[named[1]]

    def params(self, *overrides):
        return with_overrides(read_params(self.project.folder / "params.yaml"), overrides)

    def fresh(self, study):
        params = self.params()
        return self.oracle.metrics(
            float(params["train"]["lr"]), params["seed"], study, self.table()
        )

    def checkpoints(self, params, names=None):
        names = (
            [n for study in params["studies"] for n in TRAINS[study]] if names is None else names
        )
        return {(float(params["train"]["lr"]), params["seed"], self.table(), n) for n in names}

    def check(self, ended_a_run=False):
        status = self.project.run("recency status || true")
        current = {
            study: self.project.json(f"metrics/{study}.json")
            for study in re.findall(r"^(\w+): current", status, re.M)
        }
        with contextlib.chdir(self.project.folder):
            try:
                current |= {
                    k: run for k, (run,) in own_results(current_graph(optional=STUDIES)).items()
                }
            except RecencyError as error:
                assert not ended_a_run and re.search("dvc (checkout|pull)", str(error)), error
                self.counts["reports refused"] += 1
        for study, metrics in current.items():
            assert metrics == self.fresh(study)
            self.counts["results compared"] += 1
        if ended_a_run:
            assert "stale" not in status, status
            shown = re.findall(
                r"\bh[0-9a-f]{64}", (self.project.folder / "report.html").read_text()
            )
            assert set(shown) == {metrics["activations"] for metrics in current.values()}
            self.counts["pages compared"] += 1

    def run(self, command, *overrides):
        """Run a command that builds. If it stops and names a pull, make that and run it again."""
        params = self.params(*overrides)
        output = self.project.run(f"{command} || echo FAILED")
        if "FAILED" in output:
            assert (advice := re.search(r"`(dvc pull \S+)`", output)), output
            self.counts["runs that asked for the table"] += 1
            output = self.project.run(f"{advice[1]}; {command}")
        trained = [stage.split()[1] for stage in stages_in(output) if stage.startswith("train")]
        assert not self.checkpoints(params, trained) & (self.built[self.who] | self.pushed), output
        self.built[self.who] |= self.checkpoints(params)
        self.counts["checkpoints trained"] += len(trained)
        self.counts["checkpoints fetched"] += len(re.findall("Fetching models/d", output))
        return params

    def setting(self):
        key = self.rng.choice(list(CHOICES))
        return key, self.rng.choice(CHOICES[key])

    def edit(self):
        self.project.set(dict([self.setting()]))

    def build(self):
        self.run(self.rng.choice(["dvc repro", "dvc repro", "dvc repro --pull --allow-missing"]))
        self.check(ended_a_run=True)

    def commit(self):
        self.project.commit()

    def push(self):
        params = self.run("dvc repro")
        commands = recipe_from_docs("sharing.md", "Push").splitlines()[1:]
        self.project.run("\n".join(commands).replace("git commit", "git commit --allow-empty"))
        self.project.run(f"git push -qf origin HEAD:refs/heads/{self.who}")
        self.pushed |= self.checkpoints(params)

    def pull(self):
        """Take what either has pushed, and its files too or not."""
        self.commit()
        self.project.run("git fetch -q")
        branch = self.rng.choice(self.project.run("git branch -r | grep -v HEAD").split())
        self.project.run(f"git checkout -q -b take{self.rng.getrandbits(32)} {branch}")
        self.project.run(self.rng.choice(["dvc pull --force --allow-missing || true", "true"]))

    def switch(self):
        self.commit()
        branch = self.rng.choice(self.project.run("git branch --format='%(refname:short)'").split())
        self.project.run(f"git checkout -q {branch}")
        self.project.run(self.rng.choice(["dvc checkout --force || true", "true"]))

    def experiment(self):
        self.commit()
        key, value = self.setting()
        override, name = f"{key}={value}".replace("'", ""), f"e{self.rng.getrandbits(32)}"
        options = self.rng.choice(["", "", "--temp", "--pull --allow-missing"])
        params = self.run(f"dvc exp run -n {name} {options} -S '{override}'", override)
        for study in params["studies"]:
            ref = f"$(git for-each-ref --format='%(refname)' 'refs/exps/*/*/{name}')"
            self.project.run(f"git cat-file -e {ref}:metrics/summary/{study}.json")
        if self.rng.random() < 0.5:
            command = recipe_from_docs("sharing.md", "Share an experiment").splitlines()[0]
            self.project.run(command, NAME=name)
            self.pushed |= self.checkpoints(params)
        self.check(ended_a_run=options != "--temp")

    def correct(self):
        """Change the tracked table, and share it without building anything."""
        write_table(self.project, 1 - self.table())
        self.project.run(f"dvc add {TABLE}; dvc push {TABLE}")
        self.commit()
        self.project.run(f"git push -qf origin HEAD:refs/heads/{self.who}")

    def reclone(self):
        folder = self.folder / f"{self.who}{self.rng.getrandbits(32)}"
        self.project.run(f"git clone -q {self.folder}/origin {folder}")
        self.project = self.clones[self.who] = Project(folder, self.project.environment)
        self.built[self.who] = set()

    def wander(self, steps):
        """Make `steps` moves, each of them once in every round, and let both end with a build."""
        moves = [move for _ in range(steps) for move in self.rng.sample(MOVES, len(MOVES))]
        turns = [(self.rng.choice("ab"), move) for move in moves[:steps]]
        for self.who, move in [*turns, ("a", "build"), ("b", "build")]:
            print(self.who, move, flush=True)
            self.project = self.clones[self.who]
            getattr(self, move)()
            self.counts[move] += 1
            self.check()
        return self.counts
