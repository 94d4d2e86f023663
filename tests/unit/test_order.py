"""The verdict on order: its test on planted numbers, and audits of really fine-tuned models."""

import copy
import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy import stats
from support import runs, ships

import recency
from recency.auditing.running.panel import Panel
from recency.cli.main import main
from recency.evidence import permutation
from recency.evidence.permutation import NO_EVIDENCE, association, design, order_verdict

pytestmark = pytest.mark.xdist_group("order")


def verdict(reader, times, groups=None, **covariates):
    regressors = design(covariates, len(times))
    if groups is None:
        return order_verdict(association(reader, times, regressors, 0))
    found = permutation.partial_correlation(reader, times, regressors, groups)
    return NO_EVIDENCE if found["ci_low"] <= 0 <= found["ci_high"] else "apart"


def test_the_p_value_is_that_of_all_permutations_and_the_value_is_spearmans():
    reader, times = np.array([0.3, -1, 2, 0.5, 4, 1, 9]), np.arange(7.0)
    found = association(reader, times, design({}, 7), 0)
    assert found["value"] == pytest.approx(stats.spearmanr(reader, times).statistic)
    ranks, dealt = stats.rankdata(reader) - 4, np.array(list(permutations(times - 3)))
    each = np.abs(dealt @ ranks) / np.sqrt(dealt**2 @ ranks**2)
    assert found["p_value"] == pytest.approx((each >= each[0] - 1e-9).mean(), abs=0.015)


@pytest.mark.parametrize("world", ["random", "mentions", "source", "spread", "groups"])
def test_about_5_percent_of_nulls_get_a_verdict(world, monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 199)
    ours = unadjusted = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        times, noise, more = rng.permutation(200) // 4.0, rng.standard_normal(200), {}
        reader = noise
        if world == "mentions":  # more mentions end later, and are better known
            more = {"mentions": rng.poisson(np.exp(times / 15)) + 1.0}
            reader = noise + np.log(more["mentions"])
        elif world == "source":
            more = {"source": np.where(rng.random(200) < times / 50, "web", "books")}
            reader = noise + 2 * (more["source"] == "web")
        elif world == "spread":
            reader = noise * (0.1 + (times - 25) ** 4)
        elif world == "groups":  # the entities of one document share their time and their luck
            more, reader = {"groups": times}, noise + 3 * rng.standard_normal(50)[times.astype(int)]
        ours += verdict(reader, times, **more) != NO_EVIDENCE
        unadjusted += bool(more) and verdict(reader, times) != NO_EVIDENCE
    assert ours <= stats.binom.ppf(0.995, 200, 0.05)
    assert unadjusted > 40 or not more


def test_a_covariate_that_is_the_time_itself_leaves_no_evidence():
    times = np.repeat([0.0, 1], 50)
    reader = times + np.random.default_rng(0).normal(0, 0.1, 100)
    assert (verdict(reader, times), verdict(-reader, times)) == ("supported", "reversed")
    assert verdict(reader, times, source=times.astype(str)) == NO_EVIDENCE


@pytest.fixture(scope="module")
def world(tokenizer):
    base, log = ships.pretrained(tokenizer), ships.documents(0)
    in_turn = ships.trained(base, tokenizer, *(part for _, part in log.groupby("step")["text"]))
    return log, base, in_turn, ships.trained(base, tokenizer, log["text"])


@pytest.fixture
def audit(world, tokenizer):
    def run(model, **options):
        usual = {"documents": world[0], "baseline_model": world[1], "layers": [1]}
        return recency.audit(model, tokenizer=tokenizer, **{**usual, **options})

    return run


def test_the_later_are_known_better_and_a_live_model_is_left_as_it_was(world, audit, tmp_path):
    _, base, model, _ = world
    model = copy.deepcopy(model).train()
    model.lm_head.eval()
    before = copy.deepcopy(model.state_dict())
    metrics = audit(model, out=tmp_path)
    assert metrics["verdict"]["known_better"] == "later" and metrics["verdict"]["order"] is None
    assert "Order:" not in metrics.summary() and "does not say why" in " ".join(
        metrics.summary().split()
    )
    assert model.training and not model.lm_head.training
    assert model.config._attn_implementation == base.config._attn_implementation
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(module._forward_hooks for module in model.modules())


def test_who_is_known_better_follows_the_order_that_is_given_and_names_no_cause(world, audit):
    log, _, model, _ = world
    table = {"documents": None, "entities": log.rename(columns={"step": "cohort"})}
    backwards = log.assign(step=3 - log["step"])
    for given, side in (
        ({**table, "order": "1,2"}, "later"),
        ({**table, "order": "2,1"}, "earlier"),
        ({"documents": backwards, "shuffled": True}, "earlier"),
        ({"documents": backwards, "entities": log[["entity"]]}, "earlier"),
    ):
        named = {"prompt": "Who is {entity}?"} if "entities" in given else {}
        metrics = audit(model, **given, **named, losses_only=True)
        assert (metrics["verdict"]["order"], metrics["verdict"]["known_better"]) == (None, side)
        assert "because" not in metrics.summary()


def test_losses_and_states_are_the_models_own_and_documents_are_dated(
    world, audit, tokenizer, tmp_path
):
    log, base, model, _ = world
    audit(model, out=tmp_path, documents=log[20:], batch_size=7)
    scores = pd.read_csv(tmp_path / "scores.csv")
    data = recency.open_activations(tmp_path / "baseline.zarr")
    for row in (0, 139):
        ids, kept = tokenizer(scores["entity"][row], return_tensors="pt").input_ids, []
        with base.model.layers[1].register_forward_hook(lambda *io, kept=kept: kept.append(io[2])):
            fall = base(ids, labels=ids).loss - model(ids, labels=ids).loss
        assert scores["loss_fall"][row] == pytest.approx(fall.item(), abs=1e-4)
        expected = torch.stack([kept[0][0, 1:].mean(0), kept[0][0, -1]]).detach()
        np.testing.assert_allclose(data.resid[row, 0], expected, atol=5e-3, rtol=2e-3)
    manifest = tmp_path / "probe/recency.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"found": True}))
    dated = recency.date(tmp_path, model, documents=scores, tokenizer=tokenizer)
    assert np.corrcoef(dated["score"], scores["score"])[0, 1] > 0.5
    with pytest.raises(recency.RecencyError, match="fitted on documents"):
        recency.date(tmp_path, model, ["a name"], tokenizer=tokenizer)


def test_names_that_share_a_document_share_a_fold(world, audit, tmp_path):
    log = ships.documents(3, 320)
    texts = log.groupby(np.arange(320) // 8)["entity"].agg(", ".join)
    documents = pd.DataFrame({"text": texts, "step": np.arange(40) % 2})
    audit(world[2], documents=documents, entities=log[["entity"]], out=tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv").set_index("entity").loc[log["entity"]]
    assert scores.groupby(np.arange(320) // 8)["fold"].nunique().max() == 1
    again = recency.probe(recency.open_activations(tmp_path / "activations.zarr"))
    assert again.fitted.task.groups is not None


def test_near_copies_of_a_document_share_a_fold(world, audit, tmp_path):
    log = ships.documents(3, 120)[["text", "step"]]
    twins = log.assign(text=log["text"].str.upper(), step=log["step"].to_numpy()[::-1])
    audit(world[2], documents=pd.concat([log, twins]).sort_values("step"), out=tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    folds = scores.groupby(scores["text"].str.upper())["fold"]
    assert folds.size().min() == 2 and folds.nunique().max() == 1


def test_losses_alone_give_the_same_answers_and_a_killed_audit_goes_on(
    world, audit, tmp_path, monkeypatch
):
    for step, model in ((1, world[3]), (2, world[2])):
        model.save_pretrained(tmp_path / f"run/checkpoint-{step}")
    read, passes = Panel.read, []

    def dying(self, target, *more):
        passes.append(target.name[-12:])
        if passes.count("checkpoint-2") == 1 and passes[-1] == "checkpoint-2":
            raise KeyboardInterrupt
        return read(self, target, *more)

    monkeypatch.setattr(Panel, "read", dying)
    options = {"checkpoints": tmp_path / "run", "out": tmp_path / "out", "losses_only": True}
    with pytest.raises(KeyboardInterrupt):
        audit(world[2], **options)
    alone = audit(world[2], **options)
    assert (passes.count("checkpoint-1"), passes.count("checkpoint-2")) == (1, 2)
    assert not list((tmp_path / "out").glob("*.zarr")) and alone["verdict"]["found"] is None
    assert not (tmp_path / "out/.recency-losses").exists()
    whole = audit(world[2], checkpoints=tmp_path / "run")
    assert alone["checkpoints"] == whole["checkpoints"]
    assert alone["readers"].items() < whole["readers"].items()


@pytest.mark.draws
def test_a_trainers_folder_gives_the_loss_at_each_checkpoint(world, tokenizer, tmp_path):
    log, base, in_turn, _ = world
    first = ships.trained(base, tokenizer, log["text"][log["step"] == 1])
    for step, model in ((0, base), (30, first), (100, in_turn)):
        model.save_pretrained(tmp_path / f"run/checkpoint-{step}")
    (tmp_path / "run/checkpoint-0").rename(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    log.assign(step=log["step"].map({1: 30, 2: 100})).to_csv(tmp_path / "log.csv.xz")
    options = ["--model", "run", "--baseline-model", "base", "--tokenizer", "base", "--out", "out"]
    ships.documents(0, 300)[["text"]][:60].to_csv(tmp_path / "never.csv")
    options += ["--documents", "log.csv.xz", "--held-out", "never.csv"]
    paths = [text if text.startswith("--") else str(tmp_path / text) for text in options]
    more = ["--dtype", "bf16", "--batch-size", "50", "--device-map", "cpu", "--layer", "1"]
    result = CliRunner().invoke(main, ["audit", *paths, *more], catch_exceptions=False)
    assert "the column step" in result.stdout and "Kept: The imprint is" in result.stdout
    table = pd.read_csv(tmp_path / "out/checkpoints.csv").set_index(["checkpoint", "cohort"])[
        "value"
    ]
    for step, model in ((30, first), (100, in_turn)):
        for cohort, texts in log.groupby(log["step"].map({1: 30, 2: 100}))["text"]:
            plain = runs.losses(model, runs.tokenizer(), texts).mean()
            assert table[f"checkpoint-{step}", cohort] == pytest.approx(plain, rel=0.02)
    for name in ("checkpoints", "imprint"):
        assert (tmp_path / f"out/figures/{name}.png").exists()
