"""Work is redone when its meaning changes, and only then."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import create_model
from support.projects import DEFAULT_PARAMS, ROOT, graph

from recency.pipeline import fingerprints, methods
from recency.pipeline.dvc.lock import read_yaml
from recency.pipeline.recipe.catalogue import study_modules
from recency.pipeline.workspace import needed_for
from recency.plumbing.files import read_json
from recency.settings import schema

STUDIES = [name for name, module in study_modules().items() if module.startswith("recency.")]


def identities(*overrides):
    made = graph(*overrides)
    stages = {name: s.identity for name, s in needed_for(made, made.recipe.studies).items()}
    return {**stages, "stamp": made.stamp(made.recipe.studies[0])["code"]}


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


@pytest.mark.skipif((ROOT / "recipe.json").exists(), reason="a run has rewritten these files")
def test_the_shipped_params_and_pipeline_are_the_default_recipes():
    assert (ROOT / "params.yaml").read_text() == DEFAULT_PARAMS.read_text()
    made = graph()
    shipped = read_yaml(ROOT / "pipeline/dvc.yaml")["stages"]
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
    step = source / "training/step.py"
    edit(step, '"""', '"""Reworded: ')
    edit(step, "import torch\n", "")
    edit(step, "from torch import Tensor", "from torch import Tensor\nimport torch")
    edit(step, "_NORM = 1.0", "_NORM = (\n    1.00  # why\n)\n'A docstring.'")
    edit(step, "\nMAX_GRAD", "\nif TYPE_CHECKING:\n    from recency.figures import plots\nMAX_GRAD")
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


def regenerate(*options):
    return CliRunner().invoke(methods.regenerate, options, catch_exceptions=False)


def test_an_upgrade_that_computes_the_same_changes_no_costly_stage(source):
    before = identities()
    edit(source / "training/step.py", "MAX_GRADIENT_NORM = 1.0", "MAX_GRADIENT_NORM = 2 / 2")
    assert "Vouched for recency.training.step." in regenerate("--same-numbers").output
    assert identities() == before
    regenerate("--new-version", "train")
    assert changed(before, identities()) == {"train", "core", "stamp"}


@pytest.mark.parametrize(
    "options", [(), ("--same-numbers", "--new-version", "train"), ("--new-version", "trian")]
)
def test_regenerating_needs_one_clear_choice(source, options):
    table = (source / "pipeline/methods.json").read_bytes()
    edit(source / "training/step.py", "MAX_GRADIENT_NORM = 1.0", "MAX_GRADIENT_NORM = 2.0")
    result = regenerate(*options)
    assert result.exit_code == 2 and "--new-version" in result.output
    assert (source / "pipeline/methods.json").read_bytes() == table


def test_bf16_has_a_version_of_its_own(source):
    def versions():
        precisions = ("auto", "float32", "bf16")
        return [identities(f"train.precision={p}")["train@d1"].split("-")[0] for p in precisions]

    assert versions() == ["v1", "v1", "v1.2"]  # release 0.2 had v1 for all three
    regenerate("--new-version", "bf16")
    assert versions() == ["v1", "v1", "v1.3"]
    regenerate("--new-version", "train")
    assert versions() == ["v2", "v2", "v2.3"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("facts=self.facts", 'facts="early"'), ("repeats: Count = 1", "repeats: Count = 2")],
)
def test_an_edit_to_what_a_row_trains_on_gives_new_identities(source, old, new):
    before = identities()
    edit(source / "settings/schema.py", old, new)
    assert "train" in changed(before, identities())


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("schema.py", "    lora: Lora", "    warm_up: int = 0\n    lora: Lora"),
        ("schema.py", "    decay: bool", "    note: str | None = None\n    decay: bool"),
        ("schema.py", "class Train(", "class Noise(Section):\n    scale: float = 0\nclass Train("),
        ("schema.py", '"batched", "sklearn"', '"batched", "sklearn", "mine"'),
        ("schema.py", "    def mixture", "    # A comment.\n    def mixture"),
        ("resolve.py", "_MAX_BYTES = 1_000_000", "_MAX_BYTES = 2_000_000"),
        ("presets.yaml", "[qwen2.5-3b, Qwen/Qwen2.5-3B]", "[mine, me/mine]"),
    ],
)
def test_a_field_that_nothing_reads_or_a_preset_changes_no_identity(source, file, old, new):
    before = identities()
    edit(source / ("pipeline/recipe" if file == "resolve.py" else "settings") / file, old, new)
    assert identities() == before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("__init__.py", '    "probe":', '    "Cell": "recency.activations.cache",\n    "probe":'),
        ("plumbing/progress.py", "_LINE_EVERY = 20.0", "_LINE_EVERY = 5.0"),
        ("recording/weights.py", "_LAST_BLOCKS = 16", "_LAST_BLOCKS = 8"),
        ("settings/footprint.py", "_OVERHEAD = 1.15", "_OVERHEAD = 1.2"),
        ("settings/prompts.py", '    "known"', '    "mine": "Is {alias} there?",\n    "known"'),
    ],
)
def test_an_edit_that_no_number_depends_on_changes_no_identity(source, file, old, new):
    before = identities("train.init=random")
    edit(source / file, old, new)
    assert identities("train.init=random") == before


def test_a_named_prompts_text_counts_only_where_it_is_asked(monkeypatch):
    asked = ("studies=[washout]", "capture.prompt=known")
    before = identities("studies=[washout]"), identities(*asked)
    monkeypatch.setitem(methods.MORE_PROMPTS, "known", "Who goes by {alias}?")
    assert identities("studies=[washout]") == before[0]
    moved = {name for name, identity in identities(*asked).items() if identity != before[1][name]}
    assert {"capture@d1_d2", "train@d1_d2_washed", "measure__readers@d1_d2_washed"} <= moved
    assert "train@d1_d2" not in moved


def test_the_later_settings_at_their_defaults_change_no_identity():
    training = "train.warmup=0", "train.schedule=linear", "train.weight_decay=0.0"
    listed = "studies=[washout]"
    assert identities(listed, *training, "capture.site=resid") == identities(listed)
    before, after = identities(listed), identities(listed, "capture.site=mlp")
    assert [n for n in before if "train" in n and before[n] != after[n]] == ["train@d1_d2_washed"]


def test_a_new_setting_counts_once_it_is_set_or_read(source):
    Train = create_model("Train", __base__=schema.Train, warm_up=(int, 0))
    usual = methods.Methods().settings(schema.Train())
    assert methods.Methods().settings(Train()) == usual and "precision" not in usual
    assert methods.Methods().settings(Train(warm_up=5)) == {**usual, "warm_up": 5}
    edit(source / "training/step.py", "train.lr", "train.warm_up")
    assert methods.Methods().settings(Train()) == {**usual, "warm_up": 0}


@pytest.mark.parametrize(
    ("override", "stages"),
    [
        ("probe.C=1", {"core"}),
        ("probe.pool=mean", {"core"}),
        ("capture.site=neurons", {"capture", "view", "core"}),
        ("train.warmup=0.1", {"train", "core"}),
        ("train.schedule=cosine", {"train", "core"}),
        ("train.weight_decay=0.1", {"train", "core"}),
        ("capture.layers=[1]", {"capture", "view", "core"}),
        ("train.precision=bf16", {"train", "core", "stamp"}),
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
        f"analyse {name}": ["recency.pipeline.stages.analyse", study_modules()[name]]
        for name in STUDIES
    }
    for kind in ("base", "people", "corpus", "train", "capture", "resnet"):
        modules[kind] = [f"recency.pipeline.stages.{kind}"]
    for kind in ("readers", "context", "self_report", "steering", "conflict"):
        modules[kind] = ["recency.pipeline.stages.measure", f"recency.measurements.{kind}"]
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
    planning = ("recency.pipeline", "recency.plumbing", "recency.settings", "recency.models.memory")
    for key, names in json.loads(output).items():
        declared = set(fingerprints.closure(modules[key]))
        # `pipeline.needs` reads these two to estimate the memory and the downloads.
        unhashed = set(names) - declared - {"recency.models.precision", "recency.corpus.cvdb"}
        assert all(name.startswith(planning) for name in unhashed), key
        on_demand = ("adapters", "sharding", "lora", "linear", "solver", "ridge", "devices")
        on_demand += ("compiling", "classifiers")
        assert {n for n in declared if not n.endswith(on_demand)} <= set(names), key
        assert key.startswith("analyse") or not any("figures" in name for name in declared), key


def test_no_other_file_names_a_study():
    ordinary = {"core", "vision", "statistics", "self_report", "origin"}  # also words or settings
    files = [*(ROOT / "src/recency").rglob("*.py"), ROOT / "dvc.yaml", Path(ROOT, "Makefile")]
    for name in set(STUDIES) - ordinary:
        assert [path.name for path in files if f'"{name}"' in path.read_text()] in (
            [],
            [f"{name}.py"],
        )
