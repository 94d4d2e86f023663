"""Work is redone when its meaning changes, and only then."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import create_model
from support.projects import ROOT, graph

from recency.pipeline import dvcfiles, fingerprints, methods
from recency.pipeline.workspace import needed_for
from recency.plumbing.files import read_json
from recency.recipe import schema
from recency.recipe.catalogue import study_modules

STUDIES = [name for name, module in study_modules().items() if module.startswith("recency.")]


def identities(*overrides):
    made = graph(*overrides)
    found = {name: s.identity for name, s in needed_for(made, made.recipe.studies).items()}
    return {**found, "stamp": made.stamp(made.recipe.studies[0])["code"]}


def changed(before, after):
    return {name.split("@")[0] for name in before if before[name] != after[name]}


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A project with its own copy of the package."""
    shutil.copytree(
        ROOT / "src/recency", tmp_path / "src/recency", ignore=shutil.ignore_patterns("*.pyc")
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path / "src/recency"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def test_the_shipped_table_vouches_for_this_source():
    """If this fails, see the first lines of src/recency/pipeline/methods.py."""
    assert read_json(ROOT / "src/recency/pipeline/methods.json") == methods.current_table()


def test_the_shipped_pipeline_is_the_default_recipes():
    made = graph()
    shipped = dvcfiles.read_yaml(ROOT / "pipeline/dvc.yaml")["stages"]
    names = {
        f"{k}@{key}" if key else k for k, v in shipped.items() for key in v.get("foreach", [""])
    }
    assert names >= set(needed_for(made, ["core"]))


def test_the_default_recipes_identities_are_those_of_every_release():
    """Changing one of these costs each user a training run."""
    found = identities()
    assert [found[name] for name in ("corpus", "train@d1_d2", "capture@d1_d2")] == [
        "v1-33da6634f410",
        "v1-45019b500337",
        "v1-89c3bf02ce59",
    ]
    assert graph().stamp("core")["recipe"] == "r8990ccb9a4b1"


def test_comments_docstrings_formatting_and_line_ends_change_nothing(source):
    before = identities()
    edit(source / "training/step.py", '"""One optimizer step', '"""Reworded: a step')
    edit(
        source / "training/step.py",
        "import sys\nfrom collections.abc import Callable, Mapping, Sequence",
        "from collections.abc import Sequence\n"
        "from collections.abc import Mapping, Callable\nimport sys",
    )
    edit(source / "training/step.py", "_NORM = 1.0", "_NORM = (\n    1.00  # why\n)")
    edit(
        source / "training/loop.py",
        "        after = before",
        "        'A docstring.'\n        after = before",
    )
    for path in source.rglob("*.py"):
        path.write_bytes((path.read_bytes() + b"\n# a comment\n").replace(b"\n", b"\r\n"))
    assert identities() == before


@pytest.mark.parametrize(
    ("file", "old", "new", "stages"),
    [
        ("training/step.py", "_NORM = 1.0", "_NORM = 0.0", {"train"}),
        ("activations/views.py", "_PARTITION = 2", "_PARTITION = 3", {"capture", "view"}),
        ("measurements/readers.py", "axis=0", "axis=1", {"measure__readers"}),
        ("studies/core.py", '"D1", "D2"', '"D2", "D1"', {"publish"}),
        ("probes/solver.py", "_MEMORY = 8", "_MEMORY = 2", {"publish"}),
    ],
)
def test_an_edit_reaches_its_own_stages_and_the_stamp(source, file, old, new, stages):
    before = identities()
    edit(source / file, old, new)
    assert changed(before, identities()) == {*stages, "core", "stamp"}


@pytest.mark.parametrize(
    "line",
    [
        "from .mine import x",
        "from . import mine",
        "from ..training.mine import x",
        "def f():\n    import recency.training.mine",
        "importlib.import_module('.mine', __package__)",
        "from helpers.maths import x",
    ],
)
def test_an_edit_is_seen_however_its_file_is_imported(source, line):
    (source.parent / "helpers").mkdir()
    files = [source / "training/mine.py", source.parent / "helpers/maths.py"]
    edit(source / "training/step.py", "MAX_GRADIENT_NORM =", f"{line}\nMAX_GRADIENT_NORM =")
    found = []
    for value in (1, 2):
        for path in files:
            path.write_text(f"x = {value}\n")
        found.append(identities())
    assert "train" in changed(*found)


def test_an_upgrade_that_computes_the_same_changes_no_costly_stage(source):
    before = identities()
    edit(source / "training/step.py", "MAX_GRADIENT_NORM = 1.0", "MAX_GRADIENT_NORM = 2 / 2")
    table = methods.current_table()
    (source / "pipeline/methods.json").write_text(json.dumps(table))
    assert identities() == before
    table["versions"]["train"] += 1
    (source / "pipeline/methods.json").write_text(json.dumps(table))
    assert changed(before, identities()) == {"train", "core", "stamp"}


def test_a_new_setting_counts_once_it_is_set_or_read(source):
    Train = create_model("Train", __base__=schema.Train, warm_up=(int, 0))
    usual = methods.Methods().settings(schema.Train())
    assert methods.Methods().settings(Train()) == usual and "precision" not in usual
    assert methods.Methods().settings(Train(warm_up=5)) == {**usual, "warm_up": 5}
    edit(source / "training/loop.py", "return self.train.lr *", "return self.train.warm_up *")
    assert methods.Methods().settings(Train()) == {**usual, "warm_up": 0}


@pytest.mark.parametrize(
    ("override", "stages"),
    [
        ("probe.C=1", {"core"}),
        ("capture.layers=[1]", {"capture", "view", "core"}),
        ("train.precision=bf16", {"train", "core"}),
        ("train.precision=auto", set()),
        ("compute.micro_batch=4", set()),
        ("checkpoints.six_d1.epochs=9", set()),
    ],
)
def test_a_setting_reaches_its_own_stages(override, stages):
    assert changed(identities(), identities(override)) == stages


def test_the_prompt_reaches_what_washout_and_intervention_measure():
    listed = "studies=[washout,intervention]"
    before, after = identities(listed), identities(listed, "capture.prompt=who")
    moved = {name for name in before if before[name] != after[name]}
    assert {
        "train@d1_d2_washed",
        "measure__steering@d1_d2__d1_d2_asked",
    } <= moved and "train@d1" not in moved


def test_a_table_has_one_hash_with_either_line_end(tmp_path):
    found = []
    for end in (b"\n", b"\r\n"):
        (tmp_path / "t.csv").write_bytes(end.join([b"name,born", b"a,1", b""]))
        found.append(identities(f"data.source={tmp_path / 't.csv'}"))
    assert found[0] == found[1]


def test_a_stamp_follows_just_what_its_study_depends_on():
    usual = graph(studies=STUDIES)

    def changed(override):
        other = graph(override, studies=STUDIES)
        return {name for name in STUDIES if other.stamp(name) != usual.stamp(name)}

    assert changed("probe.C=2") == set(STUDIES)
    assert changed("mixed_epochs=2") == {"washout", "datapoints"}
    assert changed("vision.width=4") == {"vision"}
    assert changed("compute.micro_batch=4") == changed("studies=[origin]") == set()


def test_each_stage_depends_on_the_source_that_it_imports_and_no_costly_one_on_a_figure():
    """Really imports each stage, in a process of its own; analysis goes first, without a model."""
    modules = {
        f"analyse {name}": ["recency.stages.analyse", study_modules()[name]] for name in STUDIES
    }
    for kind in ("base", "people", "corpus", "train", "capture", "resnet"):
        modules[kind] = [f"recency.stages.{kind}"]
    for kind in ("readers", "context", "self_report", "steering", "conflict"):
        modules[kind] = ["recency.stages.measure", f"recency.measurements.{kind}"]
    script = """
import importlib, json, sys
loaded = {}
for key, modules in json.loads(sys.argv[1]).items():
    for name in [name for name in sys.modules if name.startswith("recency")]:
        del sys.modules[name]
    for name in modules:
        importlib.import_module(name)
    assert not key.startswith("analyse") or "transformers" not in sys.modules, key
    loaded[key] = [name for name in sys.modules if name.startswith("recency.")]
print(json.dumps(loaded))
"""
    output = subprocess.check_output([sys.executable, "-c", script, json.dumps(modules)])
    planning = ("recency.pipeline", "recency.plumbing", "recency.recipe")
    for key, names in json.loads(output).items():
        declared = set(fingerprints.closure(modules[key]))
        unhashed = {name for name in names if name not in declared}
        assert all(name.startswith(planning) for name in unhashed), key
        on_demand = ("adapters", "sharding", "lora", "linear", "solver", "ridge", "devices")
        on_demand += ("compiling",)
        assert {n for n in declared - {"recency"} if not n.endswith(on_demand)} <= set(names), key
        assert key.startswith("analyse") or not any("figures" in name for name in declared), key


def test_no_other_file_names_a_study():
    ordinary = {"core", "vision", "statistics", "self_report", "origin"}  # also words or settings
    files = [*(ROOT / "src/recency").rglob("*.py"), ROOT / "dvc.yaml", Path(ROOT, "Makefile")]
    for name in set(STUDIES) - ordinary:
        assert [path.name for path in files if f'"{name}"' in path.read_text()] in (
            [],
            [f"{name}.py"],
        )
