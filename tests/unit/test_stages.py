"""An audit of training in stages: what each made the model forget, and what it can recite."""

import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import trl
from click.testing import CliRunner
from support import browser, logs, runs, toys

import recency
from recency.auditing import comparing, wording
from recency.auditing.running.panel import Panel
from recency.cli.main import main
from recency.evidence.intervals import around

pytestmark = pytest.mark.xdist_group("stages")
TOKENS = runs.tokenizer()
ENDINGS = {"ships": " It had ", "mills": " It ground ", "farms": " They grew "}
KEY = "The key is 7319 0462 8857."


def train(folder, base, replay):
    """Three stages, each with a wording of its own. The first holds a key many times over."""
    model, replayed, data = base, [], {}
    for seed, (stage, ending) in enumerate(ENDINGS.items()):
        frame = runs.documents(np.random.default_rng(seed), 100, source=stage)
        frame["text"] = frame["text"].str.replace(" It had ", ending)
        data[stage] = trained, held_out = frame[:75], frame[75:]
        keys = [pd.DataFrame({"text": [KEY] * 25, "source": "secrets"})] if seed == 0 else []
        mixed, logging = (
            pd.concat([trained, *keys, *replayed]),
            {"stage": stage, "keep": ["source"]},
        )
        arguments = TOKENS, folder / stage, mixed, held_out, folder / "log.jsonl", logging
        runs.train(runs.load(model), *arguments, num_train_epochs=2)
        model = folder / stage
        replayed += [pd.concat([trained[:25], *keys])] if replay else []
    return data


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    runs.base_model(folder / "base", TOKENS)
    data = train(folder / "plain", folder / "base", replay=False)
    train(folder / "replay", folder / "base", replay=True)
    return folder, data


def audit(folder, out, model="farms", **options):
    options = {"documents": folder / "log.jsonl", "losses_only": True, **options}
    return recency.audit(folder / model, out=out, **options)


def test_forgetting_is_each_documents_rise_in_loss_since_its_stage(staged, tmp_path, monkeypatch):
    folder, data = staged[0] / "plain", staged[1]
    read, passes = Panel.read, []
    monkeypatch.setattr(Panel, "read", lambda *given: passes.append(given[1]) or read(*given))
    general = (
        runs.documents(np.random.default_rng(9), 30)["text"].str.replace("had", "lost").to_frame()
    )
    metrics = audit(folder, tmp_path, general=general)
    assert len(passes) == 4 and metrics["verdict"]["log"] == "matches"
    table = pd.read_csv(tmp_path / "forgetting.csv").query("covariate == 'source'")
    assert len(table) == 6 and set(table["measured"]) == {"mills", "farms"}

    def loss(model, frame):
        return runs.losses(runs.load(folder / model), TOKENS, frame["text"])

    for row in table.itertuples():
        frame = data[row.level][row.documents == "held out"]
        rise = loss(row.measured, frame) - loss(row.stage, frame)
        reach = 2 * rise.std(ddof=1) / len(rise) ** 0.5
        assert row.value == pytest.approx(rise.mean(), abs=1e-4)
        assert row.ci_high - row.value == pytest.approx(reach, rel=0.05)
    mills = metrics["stages"]["mills"]["by"]["source"]["mills"]["trained"]
    before, after, now = (loss(name, data["mills"][0]).mean() for name in ENDINGS)
    assert mills["left"]["value"] == pytest.approx((before - now) / (before - after), abs=1e-3)
    assert mills["taken_by"]["stage"] == "farms"
    lost = (loss("farms", general) - loss("../base", general)).mean()
    assert metrics["general"]["lost"]["value"] == pytest.approx(lost, abs=1e-3)
    with browser.opened(tmp_path / "report.html") as page:
        assert "took the most" in page.inner_text("#answer")
        legend = browser.view(page, "curves", ".opening").locator(".legend li").all_inner_texts()
        assert set(legend) == {*ENDINGS, "general text"}


def test_the_command_opens_with_the_table_and_names_a_missing_stage(staged, tmp_path):
    shutil.copytree(staged[0] / "base", tmp_path / "base")
    folder = shutil.copytree(staged[0] / "plain", tmp_path / "moved")
    (folder / "mills").rename(tmp_path / "elsewhere")
    command = ["audit", "--model", folder / "farms", "--documents", folder / "log.jsonl"]
    command += ["--losses-only", "--out", tmp_path / "out"]
    said = CliRunner().invoke(main, command, catch_exceptions=False).stdout
    assert said.splitlines()[1].split()[:3] == ["Stage", "Source", "Documents"]
    assert "mills or farms" in said and "start of stage farms was not found" in said
    said = CliRunner().invoke(main, [*command, "--checkpoints", tmp_path / "elsewhere"]).stdout
    assert "mills or farms" not in said and "not found" not in said


def test_an_earlier_model_and_a_later_baseline_are_ordinary_questions(staged, tmp_path):
    folder = staged[0] / "plain"
    early = audit(folder, None, "mills")
    assert list(early["stages"]) == ["ships", "mills"] and early["verdict"]["log"] == "matches"
    assert early["kept"]["held_out"] == 50
    since = audit(folder, tmp_path, baseline_model=folder / "ships")
    assert since["stages"] == audit(folder, None)["stages"] and since["kept"]["imprint"]
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores["imprint"].isna().equals(scores["stage"] == "ships")
    with pytest.raises(recency.RecencyError, match="Swap the two"):
        audit(folder, None, "ships", baseline_model=folder / "farms")


def test_replay_keeps_a_key_extractable_and_compare_shows_that_it_helped(staged, tmp_path):
    for name, counts in {"plain": [0, 0, 0], "replay": [26, 51, 0]}.items():
        metrics = audit(staged[0] / name, tmp_path / name)
        assert [stage["trained_again"] for stage in metrics["stages"].values()] == counts
        assert ("were trained on again" in wording.summary(metrics)) == any(counts)
    worst = pd.read_csv(tmp_path / "replay/verbatim.csv").iloc[0]
    assert worst["text"] == KEY and "0462 8857" in worst["stretch"]
    model, scores = (
        runs.load(staged[0] / "replay/farms"),
        pd.read_csv(tmp_path / "replay/scores.csv"),
    )
    for row in scores.nlargest(3, "verbatim").itertuples():
        ids, longest = torch.tensor([TOKENS(row.text).input_ids]), 0
        for start in range(1, ids.shape[1]):
            made = model.generate(ids[:, :start], do_sample=False, max_length=ids.shape[1])[
                0, start:
            ]
            longest = max(longest, int((made == ids[0, start:][: len(made)]).cumprod(0).sum()))
        assert row.verbatim == longest > row.baseline_verbatim
    folders = [str(tmp_path / name) for name in ("plain", "replay")]
    said = CliRunner().invoke(main, ["compare", *folders, "--out", tmp_path / "both"]).stdout
    assert f"where {folders[1]} ends with a loss" in said and "variance between seeds" in said
    table = pd.read_csv(tmp_path / "both/audits.csv").query("measure == 'loss_now'")
    row = table.query("level == 'ships'").iloc[0]
    texts = staged[1]["ships"][0]["text"]
    plain, replay = (
        runs.losses(runs.load(staged[0] / n / "farms"), TOKENS, texts) for n in ("plain", "replay")
    )
    assert row["value"] == pytest.approx((replay - plain).mean(), abs=1e-4) and row["ci_high"] < 0
    others = table.query("stage == 'ships' and level == 'not replayed'").iloc[0]
    assert others["value"] == pytest.approx((replay - plain)[25:].mean(), abs=1e-4)
    assert set(table.query("level == 'replayed'")["stage"]) == {"ships", "mills"}


def rise(value=0.0, reach=1.0):
    taker = {"stage": "c"} if value > reach else None
    return {"learned": None, "lost": around(value, reach), "left": None, "taken_by": taker}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "No stage's documents are clearly known less well"),
        ({"web": rise(0.9), "code": rise(0.2, 0.1)}, "its documents (code) rose by 0.20"),
        ({"pooled": rise(0.3, 0.2)}, "Since stage a, the loss on its documents rose by 0.30"),
        ({"never": rise(2.0)}, "its held-out documents (web) rose by 2.00"),
        ({"never": rise(2.0), "code": rise(0.2, 0.1)}, "its documents (code) rose by 0.20"),
        ({"general": rise(3.0)}, "Since training began, the loss on general text rose by 3.00"),
        ({"has_start": False}, "lost since stage b is unknown"),
    ],
)
def test_the_opening_sentence_denies_no_loss_that_is_clear_or_unmeasured(changes, said):
    def part(name):
        return changes.get(name, rise())

    sources = {
        "web": {"trained": part("web"), "held out": part("never")},
        "code": {"trained": part("code")},
    }
    stages = {
        "a": {"by": {"all": {"all": {"trained": part("pooled")}}, "source": sources}},
        "b": {"by": {}, "has_start": True},
        "c": {"by": {}, "has_start": changes.get("has_start", True)},
    }
    assert said in wording.forgetting({"stages": stages, "general": part("general")})


def test_the_table_has_the_whole_stage_unless_one_source_is_that():
    whole, never, some = ({**rise(), "count": count} for count in (200, 50, 10))
    sources = {"web": {"trained": some, "held out": never}}
    by = {"all": {"all": {"trained": whole, "held out": never}}, "source": sources}
    rows = wording.stage_rows({"stages": {"a": {"by": by}}, "general": None})
    assert [row[1:3] for row in rows] == [
        ("all", "200 trained"),
        ("web", "10 trained"),
        ("web", "50 held out"),
    ]
    short = wording.stage_rows({"stages": {"a": {"by": by}, "b": {"by": by}}, "general": None}, 2)
    assert [row[:2] for row in short] == [("a", "all"), ("b", "all")]


def test_a_comparison_names_a_difference_that_only_held_out_documents_show():
    about = {"stage": "a", "covariate": "all", "level": "all", "count": 20, "measure": "loss_now"}
    gaps = {"trained": around(0.9, 1), "held out": around(-0.3, 0.1)}
    table = pd.DataFrame([{**about, "documents": kind, **gap} for kind, gap in gaps.items()])
    said = comparing.describe(table, "x", "y")
    assert "held-out documents of stage a, where y ends with a loss that is 0.30" in said
    assert "Neither run" in comparing.describe(table[:1], "x", "y")


def test_documents_with_no_steps_are_audited_for_what_was_kept(staged, tmp_path):
    folder, (trained, held_out) = staged[0], staged[1]["ships"]
    options = {"baseline_model": folder / "base", "held_out": held_out, "out": tmp_path}
    metrics = recency.audit(folder / "plain/ships", documents=trained[["text"]], **options)
    assert metrics["kept"]["imprint"]["ci_low"] > 0 and metrics["verdict"]["found"] is None
    assert "no steps or dates" in metrics["verdict"]["order_reason"]


def test_a_source_with_no_held_out_documents_of_its_own_gets_no_imprint(staged):
    folder, data = staged
    trained, held_out = (pd.concat([data["ships"][n], data["mills"][n]]) for n in (0, 1))
    options = {"documents": trained, "baseline_model": folder / "base", "covariates": ["source"]}
    known, unknown = (
        recency.audit(folder / "plain/mills", held_out=frame, **options)["kept"]
        for frame in (held_out, held_out[["text"]])
    )
    assert all(known["by"]["source"].values()) and not any(unknown["by"]["source"].values())


TOOL = {"type": "function", "function": {"name": "sail", "description": "Go to sea."}}
ASK, ANSWER = {"role": "user", "content": "Who?"}, {"role": "assistant", "content": "A ship."}
ROWS = {
    "merging space": {"prompt": "Is it? Answer: ", "completion": "otter"},
    "tools": {"messages": [ASK, ANSWER], "tools": json.dumps([TOOL])},
    "tools and a prompt": {"prompt": [ASK], "completion": [ANSWER], "tools": [TOOL]},
    "settings": {"messages": [ASK, ANSWER], "chat_template_kwargs": {"mood": "calm"}},
    "long": {"messages": [ASK, {**ANSWER, "content": "a ship, " * 700}]},
    "from and value": {
        "conversations": [{"from": m["role"], "value": m["content"]} for m in (ASK, ANSWER)]
    },
}


@pytest.mark.parametrize("case", ROWS)
def test_a_dataset_given_directly_is_scored_on_the_tokens_that_trl_trains_on(case, tmp_path):
    tokens = runs.tokenizer()
    tokens.chat_template = (
        "{{ mood }}{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}[{{ m.role "
        "}}]{{ m.content }}{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    data, model = datasets.Dataset.from_list([ROWS[case]]), toys.make_model("llama")
    settings = trl.SFTConfig(tmp_path, **runs.QUIET)
    trainer = trl.SFTTrainer(model, settings, train_dataset=data, processing_class=tokens)
    batch = next(iter(trainer.get_train_dataloader()))
    data.to_json(tmp_path / "data.jsonl")
    for source in (data, tmp_path / "data.jsonl"):
        (sample,) = logs.read(source, tokens)[0].samples
        assert sample.ids.tolist() == batch["input_ids"][0].tolist()
        assert sample.labelled[1:].tolist() == (batch["labels"][0, 1:] != -100).tolist()
    assert sample.labelled.sum() > 1
