"""An audit reads each document whole, and says first of all what it had to cut."""

import subprocess

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import runs, ships, toys

import recency
from recency.auditing.running import reading
from recency.auditing.running.target import Loading, find_target
from recency.models import pieces
from recency.plumbing.paths import short_labels
from recency.recording.samples import Sample


def texts_with_header(count, header, own):
    rng = np.random.default_rng(0)
    opening = " ".join(rng.choice(ships.WORDS, header))
    return [f"{opening} {' '.join(rng.choice(ships.WORDS, own + n))}" for n in range(count)]


def audit(texts, tokenizer, out=None, **sizes):
    before, after = (toys.make_model("llama", seed, **sizes) for seed in (0, 1))
    frame = pd.DataFrame({"text": texts})
    how = {"documents": frame, "baseline_model": before, "tokenizer": tokenizer, "out": out}
    return recency.audit(after, **how), before, after


def test_documents_that_share_a_long_header_are_each_read_whole():
    tokens, texts = runs.tokenizer(), texts_with_header(12, 205, 400)
    metrics, before, after = audit(texts, tokens)
    assert len(tokens(texts[0]).input_ids) > pieces.PIECE
    assert (metrics["documents"]["sampled"], metrics["documents"]["cut"]) == (12, 0)
    change = metrics["change"]["all"]["all"]["trained"]
    for key, model in (("before", before), ("now", after)):
        assert change[key] == pytest.approx(runs.losses(model, tokens, texts).mean(), abs=2e-3)


def test_what_is_cut_stays_apart_and_is_in_the_first_sentence(tmp_path):
    texts = [*texts_with_header(11, 100, 5), "a short one"]
    metrics, *_ = audit(texts, runs.tokenizer(), tmp_path, max_position_embeddings=64)
    assert "these 12 documents (11 cut short" in " ".join(metrics.summary().split()).split(". ")[0]
    assert pd.read_csv(tmp_path / "documents.csv")["id"].nunique() == 12


def virtual_tokens():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(toys.make_model("llama"), config).eval()


@pytest.mark.parametrize("kind", [*toys.CONFIGS, "window", "virtual tokens"])
def test_pieces_give_the_numbers_of_one_pass(kind, tokenizer, tmp_path, monkeypatch):
    special = {
        "window": lambda: toys.make_model("gemma2", sliding_window=6),
        "virtual tokens": virtual_tokens,
    }
    model = special[kind]() if kind in special else toys.make_model(kind)
    target, rng = find_target(model, None, Loading("cpu"), tokenizer), np.random.default_rng(0)
    sizes = (5, 33, 16, 3, 50, 17)
    samples = [Sample.of(rng.integers(3, 900, n), np.arange(n) % 23 < 4) for n in sizes]

    def read(name):
        with torch.no_grad():
            keep = reading.Keep(tmp_path / name, "all", ["a"] * len(samples))
            return reading.read_samples(target, model, samples, keep)

    whole, widths = read("whole.zarr"), []
    for module in (pieces, reading):
        monkeypatch.setattr(module, "PIECE", 16)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, x: widths.append(x[0].shape))
    pieced = read("pieced.zarr")
    assert any(shape[-1] == 50 for shape in widths) == (kind == "virtual tokens")
    np.testing.assert_allclose(pieced.each, whole.each, atol=1e-4)
    pd.testing.assert_frame_equal(pieced.losses, whole.losses, atol=1e-3)
    np.testing.assert_allclose(
        pieced.cache.data.resid, whole.cache.data.resid, atol=4e-3, rtol=2e-3
    )


@given(st.lists(st.integers(2, 1500), min_size=1), st.none() | st.integers(1, 9))
def test_batches_keep_the_order_and_a_bound(lengths, size):
    batches = reading._batches([Sample.of([1] * n) for n in lengths], size)
    assert [at for batch in batches for at in batch] == list(range(len(lengths)))
    for batch in (batch for batch in batches if len(batch) > 1):
        longest = max(lengths[at] for at in batch)
        assert longest <= pieces.PIECE and len(batch) <= (size or 1024 // longest)


def test_git_stages_none_of_the_text_that_is_written_in_any_repository(tmp_path):
    tokens, rng = runs.tokenizer(), np.random.default_rng(0)
    documents, log = runs.documents(rng, 120), tmp_path / "logs [1]" / "my log.jsonl"
    documents["source"] = "https://me:hunter2@example.org/set.jsonl?token=hunter2"
    for _ in range(2):  # The second run moves the first one's log aside.
        model, kept = toys.make_model("llama"), {"keep": ["source"]}
        how = {"log": log, "logging": kept, "save_strategy": "no"}
        runs.train(model, tokens, tmp_path / "model", documents[:100], documents[100:], **how)
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/.gitignore").write_text("mine")
    recency.audit(tmp_path / "model", documents=log, out=tmp_path / "audit")
    recency.capture(model, tokens, list(documents["entity"]), out=tmp_path / "names.zarr")

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, text=True)

    git("init", "-q"), git("add", "-A")
    staged = git("ls-files", "-z").strip("\0").split("\0")
    assert log.with_name("my log.jsonl.old1").exists() and "audit/report.html" in staged
    assert (tmp_path / "audit/activations.zarr").exists()
    assert not [name for name in staged if ".zarr" in name or ".jsonl" in name]
    for content in ((tmp_path / name).read_bytes() for name in staged):
        assert not any(word.encode() in content for word in ["hunter2", *documents["entity"]])
    assert (tmp_path / "audit/.gitignore").read_text().startswith("mine\n")


def test_an_address_loses_its_secrets_and_stays_apart_from_others():
    labels = ["https://a.org/x?id=1", "https://a.org/x?id=2", "s3://k:s@b/y.csv#z", "C#", "why?"]
    assert short_labels(labels) == ["x (1)", "x (2)", "y.csv", "C#", "why?"]
