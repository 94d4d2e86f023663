"""A user's documents, a table's real names, and training from random weights."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from safetensors.torch import load_file
from support import browser, runs, ships
from support.projects import FEW_CELLS, graph

from recency import RecencyError
from recency.corpus.documents import build_documents, choose_documents
from recency.corpus.store import load_corpus
from recency.evidence.verdicts import look_up
from recency.models.loading import random_model
from recency.settings.schema import Data

FOR_DOCUMENTS = {"data.aliases": None, "data.entities": None, "data.document_tokens": 8}


def documents(count=180):
    rng = np.random.default_rng(0)
    words = [rng.choice(ships.WORDS, rng.integers(14, 30)) for _ in range(count)]
    titles = [" ".join(some[: 1 + at % 3]) for at, some in enumerate(words)]
    return pd.DataFrame({"title": titles, "text": list(map(" ".join, words))})


def save(frame, path):
    frame.to_json(path, orient="records", lines=True)
    return path


def check_that_the_text_is_beside_the_page(project, study, heading):
    """The page alone, and all that git would track but the user's own file, hold none of it."""
    points = pd.read_csv(project.folder / f"results/{study}/points.csv")
    page, beside = project.folder / "report.html", project.folder / "report-text.js"
    held = project.run(
        "git ls-files -co --exclude-standard -- ':!src' ':!mine.jsonl' ':!people.csv'"
    )
    public = b"".join((project.folder / name).read_bytes() for name in [page, *held.splitlines()])
    secrets = [*points["facts"].str[:40], *(name for name in points["alias"] if len(name) > 12)]
    assert len(secrets) > len(points) and not any(text.encode() in public for text in secrets)
    for first in (points["alias"][0], "Row 1 of points.csv"):
        with browser.opened(page, absent=not beside.exists()) as opened:
            view = browser.view(opened, "items", f"#{study}")
            assert view.locator("thead th").first.inner_text() == heading
            assert view.locator("tbody td").first.inner_text().strip() == first.strip()
            assert (
                points["facts"][0][:20] in view.locator(".detail").inner_text()
            ) == beside.exists()
        beside.unlink(missing_ok=True)


def test_from_a_file_of_documents_to_a_report_in_one_command(fresh):
    save(documents(), fresh.folder / "mine.jsonl")
    fresh.set(FOR_DOCUMENTS)
    fresh.commit()
    said = fresh.run("dvc exp run -S data.documents=mine.jsonl")
    page = (fresh.folder / "report.html").read_text()
    assert "Report: report.html" in said and "an entity is a document" in said
    assert "Shipped: pythia-14m/foldoc" in page and "never trained on" in page
    metrics, short = fresh.json("metrics/core.json"), fresh.json("metrics/summary/core.json")
    assert metrics["entities"] == 180 and set(metrics["controls"]) == {
        "mixed",
        "shuffled",
        "untrained",
    }
    assert all(metrics["parts"][part] for part in ("trained_text", "rest", "title"))
    assert short["accuracy"] == metrics["probe"]["accuracy"] and len(short) <= 12

    # Each column is what the checkpoint itself gives at the end of that part of a document.
    model, tokenizer = runs.load(fresh.folder / "models/d1_d2"), runs.tokenizer()
    cache = xr.open_zarr(fresh.folder / "activations/d1_d2.zarr")
    samples = load_corpus(fresh.folder / "data/corpus").samples.set_index(["entity", "fact"])
    labels = cache["token_text"].values.tolist()
    for entity in (0, 77):
        for part in ("text", "rest"):
            ids = tokenizer(samples["answer"][entity, part], return_tensors="pt").input_ids
            with torch.no_grad():
                expected = model(ids, output_hidden_states=True).hidden_states[2][0, -1]
            stored = cache["resid"][entity, 1, labels.index(f"[{part} end]")]
            np.testing.assert_allclose(stored, expected, rtol=0.01, atol=0.002)

    studies = ["six_cohorts", "three_cohorts", "reexposure", "washout", "replay"]
    row = {"parent": "d1", "partition": 2, "cohorts": [1, 2], "repeats": [1, 3]}
    fresh.set({"checkpoints.replay": row})
    assert "train d1" not in fresh.make(*studies)
    assert all(fresh.json(f"metrics/{name}.json")["stamp"] for name in studies)
    transfer = pd.read_csv(fresh.folder / "results/six_cohorts/transfer.csv")
    assert set(transfer["trained_on"]) == {"stand_for", "name", "who"}
    fresh.run("recency report")
    check_that_the_text_is_beside_the_page(fresh, "washout", "Document")
    assert "self_report needs made-up aliases" in fresh.run("recency build self_report", ok=False)


def test_copies_share_a_cohort_and_a_fold_and_the_rest_is_never_trained(tmp_path, tokenizer):
    frame = documents(120)
    frame.loc[100:109, "text"] = list(frame["text"][:10])
    frame.loc[110:119, "text"] = list(frame["text"][10:20].str.upper() + ".")
    data = Data(documents="-", aliases="none", entities=120, document_tokens=8)
    chosen = choose_documents(save(frame, tmp_path / "a.jsonl"), data, 0)
    backwards = choose_documents(save(frame[::-1], tmp_path / "b.jsonl"), data, 0)
    assert chosen.equals(backwards)
    corpus = build_documents(chosen, tokenizer, data, 0)
    ranks = corpus.entities["rank"].groupby(chosen["text"].str.lower().str.rstrip("."))
    assert ranks.ngroups == 100 == corpus.entities["rank"].nunique() and ranks.nunique().max() == 1
    assert set(corpus.trained()["fact"]) == {"text"}
    joined = corpus.samples.groupby("entity")["answer"].sum()
    assert all(map(str.startswith, chosen["text"], joined))


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        (180, ["studies=[datapoints]"], "needs aliases with several facts each"),
        (180, ["studies=[intervention]"], "needs made-up aliases"),
        (180, ["data.templates=varied"], "data.templates is for people"),
        (180, ["data.text_column=body"], "the column body"),
        (30, [], "has 30 documents of 8 words or more"),
    ],
)
def test_what_documents_cannot_do_is_refused_before_training(rows, overrides, message, tmp_path):
    path = save(documents(rows), tmp_path / "mine.jsonl")
    with pytest.raises(RecencyError, match=message):
        graph(f"data.documents={path}", *overrides)


def test_short_documents_are_counted_and_too_many_rows_are_refused(tmp_path, capsys, monkeypatch):
    frame = pd.concat([documents(100), pd.DataFrame({"text": ["Too short."] * 900})])
    path, data = (
        save(frame, tmp_path / "mine.jsonl"),
        Data(documents="mine.jsonl", entities=60, aliases="none"),
    )
    choose_documents(path, data, 0)
    assert "Read 100 documents. Dropped 900 rows" in capsys.readouterr().err
    monkeypatch.setattr("recency.tables.rows.MAX_ROWS", 500)
    with pytest.raises(RecencyError, match="has over 500 rows"):
        choose_documents(path, data, 0)


def test_real_names_of_any_length_are_kept(project):
    frame = documents(200)
    people = pd.DataFrame({"name": frame["title"].str.title(), "birth": range(1700, 1900)})
    people = people.assign(gender=["male", "female"] * 100, region=["Asia"] * 50 + ["Europe"] * 150)
    people.drop_duplicates("name").to_csv(project.folder / "people.csv", index=False)
    project.set({"data.source": "people.csv", "data.aliases": "none"})
    project.make("core", "self_report", "three_cohorts")
    cache = xr.open_zarr(project.folder / "activations/d1_d2.zarr")
    names = cache["alias"].values.tolist()
    assert set(names) <= set(people["name"]) and {len(n.split()) for n in names} == {1, 2, 3}
    model, tokenizer = runs.load(project.folder / "models/d1_d2"), runs.tokenizer()
    for entity in range(4):
        opening = cache.attrs["prompt"].partition("{alias}")[0] + names[entity]
        with torch.no_grad():
            states = model(**tokenizer(opening, return_tensors="pt"), output_hidden_states=True)
        expected = states.hidden_states[2][0, -1]
        np.testing.assert_allclose(cache["resid"][entity, 1, 0], expected, rtol=0.01, atol=0.002)
    assert look_up(project.json("metrics/core.json"), "readers.alias_loss")
    project.run("recency report")
    check_that_the_text_is_beside_the_page(project, "core", "Name")
    with pytest.raises(RecencyError, match="Generated people have no real names"):
        graph("data.aliases=none")


def test_random_weights_are_the_start_and_the_untrained_control(project, toy_model, tmp_path):
    """The model's folder needs no weights at all."""
    shape = shutil.copytree(toy_model, tmp_path / "shape", ignore=shutil.ignore_patterns("*.saf*"))
    project.set({"model": str(shape), "train.init": "random", "train.lr": 1e-6, **FEW_CELLS})
    project.make("core")
    drawn, other = (random_model(shape, seed).state_dict() for seed in (0, 1))
    name = "model.layers.1.mlp.up_proj.weight"
    trained = load_file(project.folder / "models/d1_d2/model.safetensors")[name]
    assert 0 < (trained - drawn[name]).abs().max() < 1e-3 < (trained - other[name]).abs().max()
    base, last = (xr.open_zarr(project.folder / f"activations/{n}.zarr") for n in ("base", "d1_d2"))
    np.testing.assert_allclose(base["resid"], last["resid"], atol=0.02)
    assert json.loads((project.folder / "models/base").read_text())["drawn"]["seed"] == 0
