"""The commands and calls of each released manual still work. They are in stored/manuals.yaml."""

import argparse
import gzip
import importlib.util
import re
import runpy
import shlex
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from click.testing import CliRunner
from dvc.cli import parse_args
from ruamel.yaml import YAML
from support import ships, toys
from support.projects import ROOT, graph

import recency
from recency.cli.main import main
from recency.corpus.generated import generate
from recency.plumbing.seeds import stream
from recency.project.scaffold import DEFAULT_PARAMS
from recency.recipe.changes import flatten
from recency.recipe.resolve import read_params

MANUALS = YAML(typ="safe").load(ROOT / "tests/stored/manuals.yaml")


def pairs(entries):
    """Each entry as the manual's text, and what stands for it here."""
    return [next(iter(e.items())) if isinstance(e, dict) else (e, e) for e in entries]


def steps(scene):
    return dict.fromkeys(toy for _, toy in pairs(MANUALS[scene]))


def grouped(section):
    return [(key, *pair) for key, entries in MANUALS[section].items() for pair in pairs(entries)]


def run_here(step, namespace, monkeypatch):
    """Python code, a script or a `recency` command in this process, which has torch loaded."""
    if step.endswith("\n"):
        return exec(step, namespace)
    command, _, target = step.partition(" > ")
    program, *arguments = shlex.split(command)
    if program == "recency":
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0 and result.output, f"{step}\n{result.output}"
        return None
    monkeypatch.setattr("sys.argv", arguments)
    with open(target or "printed.txt", "w") as printed, redirect_stdout(printed):
        return runpy.run_path(ROOT / arguments[0], run_name="__main__")


def test_what_runs_in_a_project(project, tmp_path, monkeypatch):
    generate(60, stream(1)).to_csv(project.folder / "table.csv", index=False)
    monkeypatch.chdir(project.folder)
    namespace = {}
    for step in steps("project"):
        if step.endswith("\n") or step.startswith("python "):
            run_here(step, namespace, monkeypatch)
        else:
            project.run(step, REMOTE=str(tmp_path / "remote"))
    assert project.json("models/mixed/recency.json")["train"]["method"] == "lora"


def test_the_audits(tmp_path, toy_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("distilbert/distilgpt2", "EleutherAI/pythia-14m", "base"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(toy_model)
    Path("tuned").symlink_to("foldoc/shuffled")
    rng, frame = np.random.default_rng(0), ships.documents(0, 48)
    entries = (
        f"{name}\n\n   <{('tool', 'unit')[n % 2]}> {' '.join(rng.choice(ships.WORDS, 24))}\n\n"
        f"   ({1970 + n}-01-02)\n\n"
        for n, name in enumerate(frame["entity"])
    )
    Path("foldoc.dict.dz").write_bytes(gzip.compress("".join(entries).encode()))
    model, tokenizer = toys.make_model("qwen2"), transformers.AutoTokenizer.from_pretrained("base")
    tokenizer.pad_token = tokenizer.eos_token
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments("out", num_train_epochs=1, report_to="none", use_cpu=True),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [tokenizer(text) for text in frame["text"]],
    )
    given = {"model": model, "tokenizer": tokenizer, "trainer": trainer, "frame": frame}
    given |= {"names": list(frame["entity"]), "cohorts": list(frame["step"])}
    for step in steps("audits"):
        run_here(step, {"recency": recency, **given}, monkeypatch)
    assert len(pd.read_csv("foldoc/second/scores.csv")) == 48


@pytest.mark.parametrize(("file", "toy"), [(file, toy) for file, _, toy in grouped("elsewhere")])
def test_another_test_runs_it(file, toy):
    source = Path(__file__).with_name(file).read_text()
    for page in ROOT.glob("docs/*.md"):
        for heading, body in re.findall(r"^#+ (.*)\n((?:(?!#+ ).*\n)*)", page.read_text(), re.M):
            if f'"{heading}"' in source and page.name in source and "```sh\n" in body:
                source += body.split("```sh\n")[1].split("```")[0]
    assert toy in source


class Parsed(Exception):
    """A script has read its arguments."""


@pytest.mark.parametrize("toy", [toy for _, _, toy in grouped("parsed")])
def test_what_cannot_run_here_still_parses(toy, monkeypatch, tmp_path):
    toy = re.sub(r"^-S", "dvc exp run -S", toy).removeprefix("OMP_NUM_THREADS=1 ")
    program, *arguments = shlex.split(toy)
    if program == "make":
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    elif program == "dvc":
        overrides = [re.sub("=.*,", "=", text) for text in parse_args(arguments).set_param]
        keys = dict(flatten(read_params(DEFAULT_PARAMS)))
        assert all(text.split("=")[0] in keys for text in overrides)  # or DVC refuses it
        graph(*overrides)
    elif program == "python" and arguments[0] == "-m":
        assert importlib.util.find_spec(arguments[1])
    elif program == "python" and arguments[0].startswith("benchmarks/"):
        parse = argparse.ArgumentParser.parse_args

        def stop(parser):
            raise Parsed(parse(parser))

        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
        monkeypatch.chdir(tmp_path)
        with pytest.raises(Parsed):
            run_here(toy, {}, monkeypatch)
    elif program == "python":
        compile((ROOT / arguments[0]).read_text(), arguments[0], "exec")
    else:
        script = (ROOT / program).read_text() if program.startswith(".") else toy
        subprocess.run(["bash", "-n", "-c", script], check=True)


@pytest.mark.parametrize("commit", ["d104ed2", "483a946"])
def test_the_list_has_all_of_a_released_manual(commit):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout

    if not (pages := git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()):
        pytest.skip("needs the repository's history")
    manual = "\n".join(git("show", f"{commit}:{page}") for page in pages if page.endswith(".md"))
    listed = [text for scene in ("project", "audits") for text, _ in pairs(MANUALS[scene])]
    listed += [text for section in ("elsewhere", "parsed") for _, text, _ in grouped(section)]
    blocks = re.findall(r"```(\w*)\n(.*?)```", manual, re.S)
    shell = "".join(body for kind, body in blocks if kind == "sh").replace("\\\n", "")
    whole = {" ".join(line.split(" #")[0].split()) for line in shell.splitlines()}
    assert whole | {body for kind, body in blocks if kind == "python"} <= set(listed)
    # In a sentence, a command may be named by its first words, and a benchmark by its last.
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", manual, flags=re.S))
    command = r"(recency|dvc|make|python|pip|git|hf|-S|OMP\S+|\w+\.py) (?!benchmarks/\.\.\.)"
    named = {" ".join(span.split()) for span in spans if re.match(command, span)}
    assert [span for span in named if not any(span in text for text in listed)] == []
