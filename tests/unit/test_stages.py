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
from support import browser, logs, runs, ships, toys

import recency
from recency.auditing import comparing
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
    table = pd.read_csv(tmp_path / "forgetting.csv").query("covariate == 'source' and count > 1")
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
        assert "The most was lost on" in page.inner_text("#answer")
        legend = browser.view(page, "curves", ".opening").locator(".legend li").all_inner_texts()
        assert set(legend) == {*ENDINGS, "secrets", "general text"}


def test_the_command_measures_across_a_stage_whose_model_is_gone(staged, tmp_path):
    shutil.copytree(staged[0] / "base", tmp_path / "base")
    folder = shutil.copytree(staged[0] / "plain", tmp_path / "moved")
    (folder / "mills").rename(tmp_path / "elsewhere")
    command = ["audit", "--model", folder / "farms", "--documents", folder / "log.jsonl"]
    command += ["--losses-only", "--out", tmp_path / "out"]
    said = CliRunner().invoke(main, command, catch_exceptions=False).stdout
    assert said.startswith("Training lowered the loss on these 226 documents")
    assert "mills or farms" in said and "end of stage mills was not found" in said
    stages = json.loads((tmp_path / "out/metrics.json").read_text())["stages"]
    mills = stages["mills"]["by"]["all"]["all"]["trained"]
    texts = staged[1]["mills"][0]["text"]
    before, now = (runs.losses(runs.load(folder / n), TOKENS, texts) for n in ("ships", "farms"))
    assert mills["learned"]["value"] == pytest.approx((before - now).mean(), abs=1e-3)
    assert mills["across"] == "mills and farms" and mills["lost"] is None
    assert stages["ships"]["by"]["source"]["secrets"]["trained"]["lost"]["ci_low"] is None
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
    swapped = " ".join(
        audit(folder, None, "ships", baseline_model=folder / "farms").summary().split()
    )
    assert swapped.startswith("The loss on these") and "or be swapped" in swapped


def test_replay_keeps_a_key_extractable_and_compare_shows_that_it_helped(staged, tmp_path):
    for name, counts in {"plain": [0, 0, 0], "replay": [26, 25, 0]}.items():
        metrics = audit(staged[0] / name, tmp_path / name)
        assert [stage["trained_again"] for stage in metrics["stages"].values()] == counts
        assert ("replayed later" in metrics.summary()) == any(counts)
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
    rows = table.query("level == 'ships'").set_index("documents")
    texts = staged[1]["ships"][0]["text"]
    plain, replay = (
        runs.losses(runs.load(staged[0] / n / "farms"), TOKENS, texts) for n in ("plain", "replay")
    )
    own = metrics["stages"]["ships"]["by"]["source"]["ships"]
    for kind, part in {"trained": slice(25, None), "replayed later": slice(25)}.items():
        assert rows["value"][kind] == pytest.approx((replay - plain)[part].mean(), abs=1e-4)
        assert rows["count"][kind] == own[kind]["count"] == len(plain[part])


def test_two_models_and_a_file_give_the_change_by_source_whichever_way_it_went(staged, tmp_path):
    folder, data = staged[0] / "plain", staged[1]
    frame = pd.concat([data["ships"][0][:30], data["mills"][0][:2], data["farms"][0][:1]])
    frame[["text", "source"]].to_json(tmp_path / "data.jsonl", orient="records", lines=True)
    for model, baseline, opening in (
        ("ships", "farms", "Training lowered the loss"),
        ("farms", "ships", "Training made this model worse"),
    ):
        models = ["--model", folder / model, "--baseline-model", folder / baseline]
        said = CliRunner().invoke(main, ["audit", *models, "--documents", tmp_path / "data.jsonl"])
        assert said.stdout.startswith(opening) and "Order" not in said.stdout
        for source, texts in frame.groupby("source")["text"]:
            before, now = (
                runs.losses(runs.load(folder / n), TOKENS, texts).mean() for n in (baseline, model)
            )
            row = f"{source} {len(texts)} {before:.2f} {now:.2f} {now - before:+.2f} ["
            assert row in " ".join(said.stdout.split())


@pytest.mark.parametrize("how", ["names", "in turn", "order", "steps"])
def test_checkpoints_and_a_column_of_stages_give_the_logs_table(how, staged, tmp_path):
    folder = staged[0] / "plain"
    frame = pd.DataFrame(runs.rows(folder / "log.jsonl"))[["text", "stage", "source", "step"]]
    ends, more = [folder / "ships", folder / "mills"], {}
    if how != "names":
        ends = [shutil.copytree(end, tmp_path / f"model {n}") for n, end in enumerate(ends)]
    if how != "steps":
        frame = (
            frame.drop(columns="step").sample(frac=1, random_state=0)
            if how != "in turn"
            else frame.drop(columns="step")
        )
    given = {"documents": frame, "baseline_model": staged[0] / "base", "checkpoints": ends}
    if how == "order":
        with pytest.raises(recency.RecencyError, match="--order"):
            audit(folder, None, **given)
        more = {"order": list(ENDINGS)}
    ours, logged = (audit(folder, None, **options)["stages"] for options in (given | more, {}))
    assert list(ours) == list(ENDINGS)
    for stage in ENDINGS:
        own, theirs = (t[stage]["by"]["source"][stage]["trained"] for t in (ours, logged))
        for key in ("learned", "lost", "left"):
            assert own[key] == (theirs[key] and pytest.approx(theirs[key], abs=2e-3))


def test_a_held_out_document_belongs_to_the_first_stage_that_held_it_out(staged, tmp_path):
    (first, old), (second, new) = staged[1]["ships"], staged[1]["mills"]
    model, log = runs.load(staged[0] / "base"), tmp_path / "log.jsonl"
    runs.train(model, TOKENS, tmp_path / "first", first, old, log)
    runs.train(model, TOKENS, tmp_path / "second", second, pd.concat([old, new]), log)
    held = audit(tmp_path, None, "second")["stages"]["2"]["by"]["all"]["all"]["held out"]
    before, after = (
        runs.losses(runs.load(tmp_path / name), TOKENS, new["text"]) for name in ("first", "second")
    )
    assert held["count"] == len(new)
    assert held["learned"]["value"] == pytest.approx((before - after).mean(), abs=1e-3)


@pytest.mark.parametrize("form", ["messages", "prompt"])
def test_answers_are_measured_apart_from_prompts_and_judged_as_greedy_decoding(form, staged):
    tokens = runs.tokenizer()
    tokens.chat_template = (
        "{% for m in messages %}{{ 'Q:' if m.role == 'user' else 'A:' }} {{ m.content }}</s>"
        "{% endfor %}{% if add_generation_prompt %}A:{% endif %}"
    )
    names, answers = staged[1]["ships"][0]["entity"][:24], ["yes", "yes", "no sir"] * 8
    texts = [f"Q: {name}</s>A: {answer}</s>" for name, answer in zip(names, answers, strict=True)]
    base = runs.load(staged[0] / "base")
    model = ships.trained(base, tokens, pd.Series(texts), epochs=40)
    asked, said = (
        [[{"role": role, "content": text}] for text in part]
        for role, part in (("user", names), ("assistant", answers))
    )
    table = {"prompt": asked, "completion": said}
    if form == "messages":
        table = {"messages": [a + b for a, b in zip(asked, said, strict=True)]}
    given = {"documents": pd.DataFrame(table), "baseline_model": base, "tokenizer": tokens}
    found = recency.audit(model, **given)["change"]["all"]["all"]["trained"]
    losses, right = [], []
    for name, text in zip(names, texts, strict=True):
        ids, start = (
            torch.tensor([tokens(text).input_ids]),
            len(tokens(f"Q: {name}</s>A:").input_ids),
        )
        each = torch.nn.functional.cross_entropy(
            model(ids).logits[0, :-1], ids[0, 1:], reduction="none"
        )
        losses.append([each[: start - 1].mean().item(), each[start - 1 :].mean().item()])
        made = model.generate(ids[:, :start], do_sample=False, max_length=ids.shape[1])
        right.append(made.equal(ids))
    assert 0 < found["answered_right"]["now"] == pytest.approx(np.mean(right), abs=1e-3)
    assert found.get("answers", found)["now"] == pytest.approx(np.mean(losses, 0)[1], abs=1e-3)
    if form == "messages":
        assert found["prompts"]["now"] == pytest.approx(np.mean(losses, 0)[0], abs=1e-3)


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
    assert metrics["verdict"]["order"] is None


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
    "text beside messages": {"text": "Other words.", "messages": [ASK, ANSWER]},
    "text beside a prompt": {"text": "Other words.", "prompt": "Who?", "completion": " A ship."},
    "text beside labels": {
        "text": "Other.",
        "input_ids": [5, 6, 7, 8],
        "labels": [-100, -100, 7, 8],
    },
    "a mask alone": {"text": "Other.", "input_ids": [5, 6, 7, 8], "completion_mask": [0, 0, 1, 1]},
    "a mask and its prompt": {
        "text": "Other.",
        "prompt": "a",
        "completion": "b",
        "input_ids": [5, 6, 7, 8],
        "completion_mask": [0, 0, 1, 1],
    },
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
