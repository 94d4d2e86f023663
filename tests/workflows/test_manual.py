"""Today's manual: its guides run on toy models, and every command that it shows is understood.

test_experiments.py and test_sharing.py run the commands of those two pages.
"""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from support import runs, ships, toys
from support.projects import FEW_CELLS, ROOT, Project, graph

from recency.cli.main import main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MODELS = ("EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
CHAT = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def commands(page, heading=None):
    """The lines of a page's shell blocks, or of those under one heading."""
    text = (ROOT / page).read_text()
    text = text.split(f"# {heading}\n")[1].split("\n## ")[0] if heading else text
    blocks = re.findall(r"```sh\n(.*?)```", text, re.S)
    return "".join(blocks).replace("\\\n", "").splitlines()


def dictionary(path, count):
    """Entries with FOLDOC's columns."""
    rng = np.random.default_rng(0)
    entries = pd.DataFrame({"title": [" ".join(rng.choice(ships.WORDS, 2)) for _ in range(count)]})
    entries["text"] = [f"{t}: {' '.join(rng.choice(ships.WORDS, 10))}" for t in entries["title"]]
    entries["subject"] = rng.choice(["person", "networking", "programming"], count)
    entries["date"] = [f"{year}-01-31" for year in rng.integers(1994, 2020, count)]
    entries.to_json(path, orient="records", lines=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_setting_is_understood(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mine.jsonl", "foldoc.jsonl"):
        dictionary(tmp_path / name, 80)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for line in commands(page):
        words = shlex.split(line, comments=True)
        if "recency" in words[:-1]:
            name, *arguments = words[words.index("recency") + 1 :]
            main.commands[name].make_parser(main.context_class(main)).parse_args(arguments)
        if words[:1] == ["make"]:
            assert words[1] in targets, line
        if words[:1] == ["python"] and words[1].endswith(".py"):
            assert (ROOT / words[1]).is_file(), line
        settings = [after for word, after in zip(words, words[1:], strict=False) if word == "-S"]
        if settings and "--queue" not in words and "mine]" not in line and "long_d1" not in line:
            graph(*settings)


@pytest.fixture
def desk(tmp_path, environment):
    """A folder with the examples, a dictionary, and a toy under each model's name."""
    tokenizer = runs.tokenizer()
    tokenizer.chat_template = CHAT
    for name in MODELS:
        toys.make_model("llama", num_hidden_layers=1).save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    dictionary(tmp_path / "foldoc.jsonl", 600)
    return Project(tmp_path, environment)


def follow(desk, heading, more=""):
    """Run a section of the audit's tutorial, with `more` options for its example."""
    lines = commands("docs/audit.md", heading)
    return desk.run("\n".join(f"{c} {more}" if c.startswith("python") else c for c in lines))


def test_the_tutorial_on_stages_and_replay(desk):
    said = follow(desk, "What did each stage forget?", "--count 60")
    assert "Log: matches" in said and re.search(r"^networking +networking +48 trained", said, re.M)
    assert (desk.folder / "plain/audit/figures/stages.png").exists()
    assert "replay/audit less plain/audit" in follow(desk, "Did replay help?", "--count 60")


def test_the_tutorial_on_order(desk):
    said = follow(desk, "Are later documents known better?", "--count 200")
    assert "Log: matches" in said and "Order: " in said
    assert "\n25, " in desk.run(
        "\n".join(commands("docs/audit-method.md", "How many documents it needs"))
    )


def test_the_tutorials_on_chats_and_on_names(desk):
    assert "Log: matches" in follow(desk, "Chat data, with TRL", "--count 60")
    assert "never seen < 1 < 2" in follow(desk, "Names, with no log", "--ships 30")


def test_the_guide_to_real_documents(fresh):
    dictionary(fresh.folder / "foldoc.jsonl", 120)
    fresh.set({"data.aliases": None, "data.entities": None, **FEW_CELLS})
    fresh.commit()
    said = fresh.run("\n".join(commands("docs/documents.md")))
    assert said.count("Report: report.html") == 2
    assert re.search(r"1 +pretrained.*\n +2 +random", fresh.run("recency compare"))
