"""Toy copies of the project, driven through a shell as a user would."""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from recency.pipeline.chain import read_origin
from recency.pipeline.dvc import handover
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.recipe.defaults import default_params
from recency.pipeline.recipe.resolve import read_params
from recency.pipeline.workspace import make_graph, needed_for, stored_graph

ROOT = Path(__file__).parents[2]
# The checkout's own params.yaml may hold an experiment's settings.
_FOLDER = tempfile.TemporaryDirectory()
DEFAULT_PARAMS = Path(_FOLDER.name, "params.yaml")
DEFAULT_PARAMS.write_text(default_params())
TOY = {
    "data.entities": 120,
    "data.aliases": "words",
    "train.epochs": 2,
    "train.lr": 0.003,
    "train.batch_size": 64,
    "train.softmax": "corpus",
    "train.eval_entities": 12,
    "mixed_epochs": 2,
    "vision.classes": 20,
    "vision.images": 10,
    "vision.width": 2,
    "vision.epochs": 1,
    "compute.device": "cpu",
}
# For tests of what runs and where its files go, to which the whole grid would add only time.
FEW_CELLS = {"capture.layers": [1, 2], "capture.tokens": [-2, -1]}


@dataclass
class Project:
    folder: Path
    environment: dict

    def run(self, command, ok=True, **environment):
        """The command's output. `ok=False` expects a refusal without a traceback."""
        done = subprocess.run(
            ["bash", "-e", "-c", command],
            cwd=self.folder,
            env={**self.environment, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=500,
        )
        assert (done.returncode == 0) == ok and "Traceback" not in done.stdout, done.stdout[-4000:]
        return done.stdout

    def ran(self, command="dvc repro", **environment):
        """The stages that the command really ran."""
        return stages_in(self.run(command, **environment))

    def make(self, *names):
        """Build studies or caches in this process, with no DVC, and return the stages that ran."""
        with contextlib.chdir(self.folder), pytest.MonkeyPatch.context() as patch:
            patch.setenv(handover.VARIABLE, handover.text_of(handover.Handover(also=names)))
            import_module("recency.pipeline.stages.recipe").run()
            made, ran = stored_graph(), []
            for stage in needed_for(made, names or made.recipe.studies).values():
                stale = any(earlier.command in ran for earlier in stage.after)
                origin = read_origin(stage.outs[0]) or {"identity": Lock().identity(stage.name)}
                if stale or origin["identity"] != stage.identity:
                    kind, *arguments = stage.command.split()
                    import_module(f"recency.pipeline.stages.{kind}").run(*arguments)
                    ran.append(stage.command)
        return ran

    def set(self, values):
        yaml, path = YAML(), self.folder / "params.yaml"
        yaml.width = 200
        params = yaml.load(path)
        for key, value in values.items():
            *sections, last = key.split(".")
            place = params
            for section in sections:
                if place.get(section) is None:
                    place[section] = {}
                place = place[section]
            place[last] = value
        yaml.dump(params, path)

    def json(self, path):
        return json.loads((self.folder / path).read_text())

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return Project(folder, self.environment)

    def commit(self):
        self.run("git add -A && git commit -qm toy --allow-empty")


def stages_in(output):
    """Without those that only keep DVC's books and the page."""
    stages = re.findall(r"^> PYTHONPATH=\S+ recency stage (\w+(?: \w+)?)", output, re.M)
    return [stage for stage in stages if stage.split()[0] not in ("extend", "settle", "report")]


def graph(*overrides, earlier=None, **studies):
    """Of the default params.yaml."""
    return make_graph(read_params(DEFAULT_PARAMS, overrides), earlier, **studies)


def recipe(*overrides, earlier=None):
    return graph(*overrides, earlier=earlier).recipe


def checkout(folder, environment, model):
    """The working tree's pipeline and source, set to toy size, with nothing built."""
    folder.mkdir()
    for name in ("dvc.yaml", ".gitignore", ".gitattributes", ".dvcignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copy(DEFAULT_PARAMS, folder / "params.yaml")
    for name in ("src", "pipeline", "metrics/reference"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.lock"))
    project = Project(folder, environment)
    project.run("git init -q && dvc init -q")
    shutil.copy(ROOT / ".dvc/config", folder / ".dvc")
    project.set({**TOY, "model": str(model)})
    project.commit()
    return project


def recipe_from_docs(page, heading):
    """The first shell block under a heading, so that the tests run the docs' very commands."""
    text = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]
    return text.split("```sh\n")[1].split("```")[0]


# All that `dvc status` says of a project that is current.
ALWAYS_RUN = "recipe: always changed report: always changed".split()
