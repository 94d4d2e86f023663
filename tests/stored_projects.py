"""Build toy projects with each earlier release's code, and keep them in stored/projects.tar.xz.

Usage: python tests/stored_projects.py. It needs git's history, and builds only what is missing.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import transformers
from support import environments, toys
from support.projects import ROOT, TOY, Project

from recency.corpus.generated import generate
from recency.plumbing.seeds import stream

RELEASES = {
    "0.1": "d104ed2739b1811b9f3dc56ecf6d8b6d050110d1",
    "0.2": "483a946e5f7dba7d8ed2a45155fd8552fe5b9f41",
    "0.3": "aff6148d5deac292f8b7150e566d107ba3ebe600",
    "0.4": "64daafe1c56aa0afaf7193c184803db91ae16db8",
    "0.5": "62cb54f3613b9d6877565c674a160f6a310d0867",
}
SIZES = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 2048}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.1}
TRAIN = "dvc repro pipeline/dvc.yaml:train@d1"


def check_out(project, release, paths="src dvc.yaml"):
    project.run(f"rm -rf src; git -C {ROOT} archive {RELEASES[release]} {paths} | tar -x")


def start(folder, environment, release, kind="qwen2", **values):
    folder.mkdir()
    project = Project(folder, environment)
    check_out(project, release, "src dvc.yaml params.yaml pipeline .dvc .dvcignore .gitignore")
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES)
    for part in (transformers.AutoModelForCausalLM.from_config(config), toys.make_tokenizer()):
        part.save_pretrained(folder / "model")
    project.run("git init -q")
    project.set({**TOY, "model": "model", "capture.tokens": [-2, -1], **values})
    return project


def build_documents(home, environment):
    """Release 0.4 dealt five forms among 120 documents apart, and rightly kept three together."""
    words = stream(0).choice(
        [a + b for a in "bcdfghklmn" for b in ("a", "el", "in", "o")], (121, 20)
    )
    form, *texts = map(" ".join, words)
    for name, count in (("documents", 3), ("forms", 5)):
        values = {"data.documents": "mine.csv", "data.aliases": None, "capture.tokens": None}
        project = start(home / name, environment, "0.4", **values)
        rows = ["text", *(f"Ticket {number} {form}" for number in range(count)), *texts[count:]]
        (project.folder / "mine.csv").write_text("\n".join(rows))
        project.run(TRAIN)


def build_0_5(home, environment):
    start(home / "0.5", environment, "0.5").run("dvc repro")
    start(home / "unequal", environment, "0.5", **{"checkpoints.d1_d2.epochs": 3}).run("dvc repro")
    people = generate(140, stream(1))
    tables = {
        "namesakes": people.assign(name=[f"Person {number % 130}" for number in range(140)]),
        "days": people.assign(birth=["2535", "4558"] * 70),
    }
    for name, table in tables.items():
        values = {"data.source": "table.csv", "data.aliases": "none"}
        project = start(home / name, environment, "0.5", **values)
        table.to_csv(project.folder / "table.csv", index=False)
        project.run(TRAIN)


def build(home, environment):
    """Build the projects of releases 0.1 to 0.4."""
    built = {}
    for release in list(RELEASES)[:4]:
        studies = ["core", "vision"] if release == "0.1" else ["core"]
        built[release] = start(home / release, environment, release, studies=studies)
        built[release].run("dvc repro")

    build_documents(home, environment)

    project = built["0.2"].copy(home / "bf16")
    project.set({"train.precision": "bf16"})
    project.run(TRAIN)

    # What a second run left when it changed the settings while the first one trained.
    project = built["0.2"].copy(home / "mislabelled")
    project.set({"checkpoints.mixed.epochs": 1})
    project.run("dvc repro recipe; dvc commit -f pipeline/dvc.yaml:train@mixed")

    # A build of torch that can use a GPU trained d1 under release 0.2, and 0.3 adopted it.
    project = start(home / "gpu", environment, "0.2")
    project.run(TRAIN)
    manifest = project.json("models/d1/recency.json")
    manifest["versions"] = manifest["versions"].replace("+cpu", "")
    (project.folder / "models/d1/recency.json").unlink()
    (project.folder / "models/d1/recency.json").write_text(json.dumps(manifest))
    project.run("dvc commit -f pipeline/dvc.yaml:train@d1")
    check_out(project, "0.3")
    project.run(f"git -C {ROOT} archive {RELEASES['0.3']} pipeline/*.json .gitattributes | tar -x")
    assert "Kept train@d1" in project.run("PYTHONPATH=src recency init --upgrade .")

    # Release 0.1 misread dates BC and mistrained a head with a bias, and 0.2 adopted both.
    project = start(home / "wrong", environment, "0.1", "phi", **{"data.source": "table.csv"})
    table = generate(120, stream(1)).assign(birth=["1961", "12 July 1000 BC"] * 60)
    table.to_csv(project.folder / "table.csv", index=False)
    project.run(TRAIN)
    check_out(project, "0.2", "src dvc.yaml .gitattributes")
    assert "outputs of 4 stages" in project.run("PYTHONPATH=src recency init --upgrade .")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings, tempfile.TemporaryDirectory() as temporary:
        with environments.warm(environments.cold(Path(settings))) as environment:
            archive, home = ROOT / "tests/stored/projects.tar.xz", Path(temporary)
            if archive.exists():
                shutil.unpack_archive(archive, home)
            for name, builder in (("0.4", build), ("0.5", build_0_5)):
                if not (home / name).exists():
                    builder(home, environment)
        for name in ("src", ".git", ".scratch", ".dvc/tmp"):
            for path in home.glob(f"*/{name}"):
                shutil.rmtree(path)
        for page in home.glob("*/report*"):
            page.unlink()
        plain = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--hard-dereference"]
        subprocess.run(["tar", *plain, "-I", "xz -9", "-cf", archive, "."], cwd=home, check=True)
