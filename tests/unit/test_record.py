"""The record of a run: its fingerprints, its stages, and the trainers that it refuses."""

import copy
import os
import shutil
import subprocess
import sys
import types

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers
import trl
from safetensors.torch import load_file, save_file
from support import runs, toys
from support.forks import in_two_processes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recency
from recency.models.loading import load_model
from recency.recording import files, origins, record
from recency.recording.weights import Fingerprint, fingerprint

TOKENS = runs.tokenizer()
FIRST, SECOND = (runs.documents(np.random.default_rng(n), 24, source=f"s{n}") for n in (1, 2))


def tiny(seed=0):
    return toys.make_model("llama", seed, num_hidden_layers=1, tie_word_embeddings=False)


def nudged(model, size):
    other = copy.deepcopy(model)
    for weight in other.parameters():
        weight.data += size * torch.randn_like(weight) * weight.requires_grad
    return other


def same(first, second):
    return fingerprint(first).distance(fingerprint(second)) < np.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_fingerprint_survives_saving_in_shards_and_rounding_but_no_training(dtype, tmp_path):
    model = tiny()
    copy.deepcopy(model).to(dtype).save_pretrained(tmp_path, max_shard_size="50KB")
    loaded = load_model(tmp_path)
    assert same(model, loaded) and not same(nudged(model, 2e-5), loaded)
    stored = Fingerprint.from_json(fingerprint(model).to_json())
    assert stored.distance(fingerprint(model)) == 0
    loaded.resize_token_embeddings(2100, mean_resizing=False)
    assert same(model, loaded)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "config",
    [
        lambda: peft.LoraConfig(
            target_modules=["q_proj", "embed_tokens"], modules_to_save=["lm_head"]
        ),
        lambda: peft.LoraConfig(target_modules="all-linear", use_dora=True),
        peft.IA3Config,
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_fingerprint_survives_merging_an_adapter(config, dtype):
    fresh = peft.get_peft_model(tiny(), config())
    trained = nudged(fresh, 0.02)
    before = copy.deepcopy(trained.state_dict())
    assert same(fresh, tiny()) and not same(trained, tiny())
    merged = copy.deepcopy(trained).merge_and_unload().to(dtype)
    assert same(trained, merged) and not same(nudged(fresh, 0.02), merged)
    torch.testing.assert_close(trained.state_dict(), before, rtol=0, atol=0)


def test_the_base_under_an_adapter_that_cannot_be_merged_is_not_the_trained_model():
    fresh = peft.get_peft_model(
        tiny(), peft.PromptTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM")
    )
    trained = nudged(fresh, 0.1)
    marks = [record.Mark("", "1", n, n, 0, fingerprint(m)) for n, m in enumerate((fresh, trained))]
    assert record.locate(marks, fingerprint(trained)) is marks[1]
    assert record.locate(marks, fingerprint(tiny())) is None


def _sharded(rank, folder):
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    model = peft.get_peft_model(tiny(), peft.LoraConfig(init_lora_weights=False))
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
    recency.ExposureLog(folder / "log.jsonl", TOKENS, model=model)
    torch.distributed.destroy_process_group()


def test_a_model_that_is_sharded_over_processes_has_the_same_fingerprint(tmp_path):
    in_two_processes(_sharded, tmp_path)
    whole = peft.get_peft_model(tiny(), peft.LoraConfig(init_lora_weights=False))
    (mark,) = record.read_record(tmp_path / "log.jsonl")
    assert mark.weights.distance(fingerprint(whole)) == 0


@pytest.fixture
def run(tmp_path):
    def train(model, frame, out="out", logging=(), **more):
        return runs.train(
            model, TOKENS, tmp_path / out, frame, frame[:2], train.log, logging, **more
        )

    def stages(path=None):
        """Each stage's name, with its first and last step."""
        spans = {}
        for row in runs.rows(path or train.log):
            spans.setdefault(row["stage"], []).append(row["step"])
        return [(name, min(steps), max(steps)) for name, steps in spans.items()]

    train.log, train.stages = tmp_path / "log.jsonl", stages
    return train


def verdict(model, log):
    options = {"documents": log, "tokenizer": TOKENS, "losses_only": True}
    return recency.audit(model, **options)["verdict"]


@pytest.mark.filterwarnings("error:.*earlier log")
def test_training_on_from_the_logs_end_adds_a_stage(run, tmp_path):
    trainer = run(tiny(), FIRST, logging={"stage": "domain"})
    trainer.train()
    recency.log_exposures(trainer, run.log, "chat")
    trainer.train()
    trainer.model.to(torch.bfloat16).save_pretrained(tmp_path / "half")
    last = run(load_model(tmp_path / "half"), SECOND).model
    assert run.stages() == [
        ("domain", 1, 6),
        ("domain (2)", 7, 12),
        ("chat", 13, 18),
        ("4", 19, 24),
    ]
    held_out = runs.rows(tmp_path / "log.held-out.jsonl")
    assert [row["stage"] for row in held_out[::2]] == ["domain", "domain (2)", "chat", "4"]
    assert verdict(last, run.log)["log"] == "matches" and not list(tmp_path.glob("*.old*"))
    assert str(tmp_path) not in (tmp_path / "log.run.jsonl").read_text()


def test_a_stage_run_again_replaces_itself_and_other_weights_begin_a_new_run(run, tmp_path):
    run(tiny(), FIRST, "first")
    run(load_model(tmp_path / "first"), SECOND, logging={"stage": "b"})
    with pytest.warns(UserWarning, match="those of its step 6, so the earlier log was moved"):
        run(load_model(tmp_path / "first"), SECOND[:12], logging={"stage": "b"})
    assert run.stages() == [("1", 1, 6), ("b", 7, 9)]
    with pytest.warns(UserWarning, match="not those on which it ended.*log.jsonl.old2"):
        run(tiny(), SECOND)
    assert run.stages() == [("1", 1, 6)] and run.stages(tmp_path / "log.jsonl.old2")[1][2] == 9
    assert len(runs.rows(tmp_path / "log.held-out.jsonl")) == 2


def test_resuming_continues_its_stage_unless_the_data_changed(run, tmp_path):
    run(tiny(), FIRST, "first")
    run(load_model(tmp_path / "first"), SECOND, save_steps=3)
    resumed = run(tiny(), SECOND, resume=tmp_path / "out/checkpoint-3").model
    assert (
        run.stages() == [("1", 1, 6), ("2", 7, 12)]
        and verdict(resumed, run.log)["log"] == "matches"
    )
    resumed = run(tiny(), FIRST, resume=tmp_path / "out/checkpoint-3").model
    assert run.stages() == [("1", 1, 6), ("2", 7, 9), ("3", 10, 12)]
    assert verdict(resumed, run.log)["log"] == "matches"


def test_a_smaller_batch_after_memory_ran_out_is_a_new_stage(run, tmp_path):
    trainer = runs.trainer(tiny(), TOKENS, tmp_path, FIRST, auto_find_batch_size=True)

    def run_out(_, __, inputs):
        if trainer.state.global_step == 2 and len(inputs["input_ids"]) == 4:
            raise RuntimeError("CUDA out of memory.")

    trainer.model.register_forward_pre_hook(run_out, with_kwargs=True)
    recency.log_exposures(trainer, run.log)
    trainer.train()
    assert run.stages() == [("1", 1, 2), ("2", 3, 10)] and len(runs.rows(run.log)) == 8 + 24


def test_weights_that_changed_unlogged_and_rows_that_were_edited_do_not_match(run):
    trainer = run(tiny(), FIRST)
    whole = run.log.read_text()
    run.log.write_text(whole.partition("\n")[2])
    found = verdict(trainer.model, run.log)
    assert found["log"] != "matches" and "rows are not those" in found["log_reason"]
    run.log.write_text(whole.replace("\n", "\r\n"))
    assert verdict(trainer.model, run.log)["log"] == "matches"
    trainer.model.load_state_dict(nudged(trainer.model, 1e-3).state_dict())
    trainer.save_model()
    assert "not among those" in verdict(trainer.model, run.log)["log_reason"]


def test_an_adapter_over_the_wrong_base_is_named_as_the_cause(run, tmp_path):
    tiny().save_pretrained(tmp_path / "base")
    model = runs.load(tmp_path / "base")
    for name, frame in {"first": FIRST, "second": SECOND}.items():
        model.save_pretrained(tmp_path / f"under {name}")
        adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
        model = run(adapted, frame, name).model.merge_and_unload()
    options = {"documents": run.log, "general": FIRST[["text"]], "losses_only": True}
    assert (
        "--adapter-base" in recency.audit(tmp_path / "second", **options)["verdict"]["log_reason"]
    )
    metrics = recency.audit(tmp_path / "second", adapter_base=tmp_path / "under second", **options)
    assert metrics["verdict"]["log"] == "matches"
    assert all(stage["has_start"] for stage in metrics["stages"].values())


def test_a_stage_that_trains_only_added_tokens_is_a_stage(run, tmp_path):
    run(toys.make_model("llama", num_hidden_layers=1), FIRST, "first")
    tokens, model = runs.tokenizer(), runs.load(tmp_path / "first")
    tokens.add_tokens([f"<new{n}>" for n in range(2050 - len(tokens))])
    model.resize_token_embeddings(2050, mean_resizing=False)
    config = peft.TrainableTokensConfig(token_indices=[2049], task_type="CAUSAL_LM")
    marked = SECOND.assign(text=tokens.decode([2049]) + SECOND["text"])
    model = peft.get_peft_model(model, config)
    runs.train(model, tokens, tmp_path / "second", marked, log=run.log)
    model = model.merge_and_unload().requires_grad_()
    runs.train(model, tokens, tmp_path / "third", FIRST, log=run.log)
    assert run.stages() == [("1", 1, 6), ("2", 7, 12), ("3", 13, 18)]
    for folder, step in (("first", 6), ("second", 12), ("third", 18)):
        metrics = recency.audit(tmp_path / folder, documents=run.log, losses_only=True)
        assert (metrics["verdict"]["log"], metrics["recorded_step"]) == ("matches", step)


def test_an_adapter_that_was_trained_on_unreadable_weights_is_audited(run, tmp_path):
    """bitsandbytes marks its weights with `quant_state`, and so does this."""
    tiny().save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(runs.load(tmp_path / "base"), config)
    for name, weight in model.named_parameters():
        if "base_layer" in name:
            weight.quant_state = None
    run(model, FIRST, "first")
    run(model, SECOND, "second")
    metrics = recency.audit(tmp_path / "second", documents=run.log, losses_only=True)
    assert {name: model["step"] for name, model in metrics["models"].items()} == {
        "second": 12,
        "base": 0,
        "first": 6,
    }
    assert metrics["verdict"]["log"] == "matches" and "quantised" in metrics.summary()
    shutil.rmtree(tmp_path / "first")
    metrics = recency.audit(tmp_path / "second", documents=run.log, losses_only=True)
    assert not metrics["stages"]["2"]["has_start"]


def test_a_folder_with_a_second_adapter_is_refused_by_its_name(tmp_path):
    tiny().save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(runs.load(tmp_path / "base"), peft.LoraConfig())
    model.add_adapter("style", peft.LoraConfig())
    model.save_pretrained(tmp_path / "both")
    with pytest.raises(recency.RecencyError, match="also holds the adapter style"):
        verdict(tmp_path / "both", FIRST)


BEST_IS_FIRST = {
    "eval_strategy": "steps",
    "eval_steps": 2,
    "save_steps": 2,
    "load_best_model_at_end": True,
    "metric_for_best_model": "loss",
    "greater_is_better": True,
}


def test_after_the_best_model_was_loaded_a_later_checkpoint_resumes_the_log(run, tmp_path):
    best = run(tiny(), FIRST, **BEST_IS_FIRST).model
    metrics = recency.audit(best, documents=run.log, tokenizer=TOKENS, losses_only=True)
    assert (metrics["recorded_step"], metrics["documents"]["rows"]) == (2, 8)
    resumed = run(tiny(), FIRST, resume=tmp_path / "out/checkpoint-6", num_train_epochs=2).model
    assert run.stages() == [("1", 1, 12)] and verdict(resumed, run.log)["log"] == "matches"


def test_a_stage_ends_with_the_weights_that_were_saved_and_not_the_best_checkpoints(run, tmp_path):
    trainer = runs.trainer(tiny(), TOKENS, tmp_path / "out", FIRST, SECOND, **BEST_IS_FIRST)
    head, restore = trainer.model.lm_head.weight, trainer._load_best_model

    def restore_all_but_the_head():
        last = head.data.clone()
        restore()
        head.data.copy_(last)

    trainer._load_best_model = restore_all_but_the_head
    recency.log_exposures(trainer, run.log)
    trainer.train()
    trainer.save_model(tmp_path / "mine")
    run(runs.load(tmp_path / "mine"), SECOND, "second")
    metrics = recency.audit(tmp_path / "second", documents=run.log, losses_only=True)
    assert list(metrics["models"]) == ["second", "mine"] and metrics["verdict"]["log"] == "matches"


def test_a_resumed_run_that_lost_its_head_keeps_its_stages_and_is_called_partial(run, tmp_path):
    run(tiny(), FIRST, "first")
    run(runs.load(tmp_path / "first"), SECOND, save_steps=3)
    weights = load_file(path := tmp_path / "out/checkpoint-3/model.safetensors")
    save_file({name: w.clone() for name, w in weights.items() if "lm_head" not in name}, path)
    with pytest.warns(UserWarning, match="not all the weights were restored"):
        resumed = run(runs.load(tmp_path / "first"), SECOND, resume=path.parent).model
    assert run.stages() == [("1", 1, 6), ("2", 7, 12)]
    metrics = recency.audit(resumed, documents=run.log, tokenizer=TOKENS, losses_only=True)
    assert metrics["verdict"]["log"] == "partial"
    assert "only part" in " ".join(metrics.summary().partition("\n\n")[0].split())


@pytest.mark.filterwarnings("ignore")
def test_a_log_that_lacks_its_start_or_that_a_fault_cut_short_is_partial(
    run, tmp_path, monkeypatch
):
    runs.train(tiny(), TOKENS, tmp_path / "out", FIRST, save_steps=3)
    resumed = run(tiny(), FIRST, resume=tmp_path / "out/checkpoint-3").model
    assert verdict(resumed, run.log)["log"] == "partial"
    append = files.append

    def full_at_step_3(path, rows):
        rows = list(rows)
        if path == run.log and rows[0]["step"] == 3:
            raise OSError("No space left on device")
        append(path, rows)

    monkeypatch.setattr(files, "append", full_at_step_3)
    model = run(run(tiny(), FIRST).model, SECOND).model
    assert "a fault of the logger" in verdict(model, run.log)["log_reason"]


def test_a_stage_that_will_overwrite_the_model_before_it_warns(run, tmp_path, recwarn):
    run(model := tiny(), FIRST, "first")
    run(model, SECOND, "second", save_total_limit=1)
    assert not [warning for warning in recwarn if "saved nowhere" in str(warning.message)]
    with pytest.warns(UserWarning, match="stage 3 starts is saved nowhere outside"):
        run(model, FIRST, "second", save_total_limit=1)


def test_a_resumed_stream_is_one_stage(run, tmp_path):
    def train(resume=None):
        trainer = runs.trainer(tiny(), TOKENS, tmp_path, FIRST, max_steps=6, save_steps=3)
        trainer.train_dataset = datasets.Dataset.from_list(
            trainer.train_dataset
        ).to_iterable_dataset()
        recency.log_exposures(trainer, run.log)
        trainer.train(resume)

    train()
    train(str(tmp_path / "checkpoint-3"))
    assert run.stages() == [("1", 1, 6)]


def test_the_commit_of_a_model_from_the_hub_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(origins, "HF_HUB_CACHE", tmp_path)
    for seed, commit in enumerate(("older", "pinned", "newer")):
        tiny(seed).save_pretrained(tmp_path / "models--lab--tiny/snapshots" / commit)
    model = tiny(1)
    model.name_or_path = "lab/tiny"
    recency.ExposureLog(tmp_path / "log.jsonl", TOKENS, model=model)
    (mark,) = record.read_record(tmp_path / "log.jsonl")
    assert (mark.model, mark.revision) == ("lab/tiny", "pinned")


def test_unsloths_copy_of_a_trainer_is_judged_as_the_original(tmp_path):
    """Unsloth writes each trainer out again, as a class of its own on TRL's base class."""
    for kind in ("SFT", "GRPO"):
        copied = type(f"_Unsloth{kind}Trainer", trl.SFTTrainer.__bases__, {"__module__": "cache"})
        trainer = runs.trainer(tiny(), TOKENS, tmp_path, FIRST)
        trainer.__class__ = type(f"Unsloth{kind}Trainer", (copied,), {"__module__": "cache"})
        if kind == "GRPO":
            with pytest.raises(recency.RecencyError, match="GRPOTrainer"):
                recency.log_exposures(trainer, tmp_path / "log.jsonl")
        else:
            recency.log_exposures(trainer, tmp_path / "log.jsonl")
            trainer.train()
    assert len(runs.rows(tmp_path / "log.jsonl")) == 24


def test_a_loop_of_ones_own_records_stages_and_columns(tmp_path):
    model, path = tiny(), tmp_path / "log.jsonl"
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for frame in (FIRST, SECOND):
        log = recency.ExposureLog(path, TOKENS, model=model, keep=["source"])
        batch = TOKENS(list(frame["text"]), padding=True, return_tensors="pt")
        log.add({**batch, "source": list(frame["source"])})
        model(**batch, labels=batch.input_ids).loss.backward()
        optimizer.step()
        log.step(optimizer)
        log.saved(last=True)
    rows = {(row["step"], row["stage"], row["source"]) for row in runs.rows(path)}
    assert rows == {(1, "1", "s1"), (2, "2", "s2")} and verdict(model, path)["log"] == "matches"


@pytest.mark.parametrize("formatted", [False, True])
@pytest.mark.parametrize("packing", [False, True])
def test_trl_keeps_the_columns_that_it_removes(packing, formatted, tmp_path):
    frame = FIRST.assign(id=range(24), source=["a", "b", "c"] * 8)[["text", "id", "source"]]
    data = datasets.Dataset.from_pandas(frame.rename(columns={"text": "body"} if formatted else {}))
    how = {"formatting_func": lambda row: row["body"]} if formatted else {}
    settings = trl.SFTConfig(
        tmp_path, num_train_epochs=2, packing=packing, max_length=64, **runs.QUIET
    )
    parts = {"train_dataset": data.select(range(20)), "eval_dataset": data.select(range(20, 24))}
    trainer = trl.SFTTrainer(tiny(), settings, processing_class=TOKENS, **parts, **how)
    with pytest.raises(recency.RecencyError, match="subject"):
        recency.log_exposures(trainer, tmp_path / "log.jsonl", keep=["subject"])
    recency.log_exposures(trainer, tmp_path / "log.jsonl", keep=["source", "id"], dataset=data)
    trainer.train()
    rows = runs.rows(tmp_path / "log.jsonl") + runs.rows(tmp_path / "log.held-out.jsonl")
    assert len(rows) == 44
    assert all([r["text"], r["id"], r["source"]] == frame.loc[r["id"]].tolist() for r in rows)


def test_kto_logs_its_desirable_answers_alone(tmp_path):
    answers = [
        {"prompt": "Who is it?", "completion": f" Ship {n}", "label": n < 6} for n in range(12)
    ]
    settings = trl.KTOConfig(tmp_path, num_train_epochs=1, save_strategy="no", **runs.QUIET)
    data = datasets.Dataset.from_list(answers)
    trainer = trl.KTOTrainer(
        tiny(), tiny(), args=settings, train_dataset=data, processing_class=TOKENS
    )
    recency.log_exposures(trainer, log := tmp_path / "log.jsonl")
    trainer.train()
    scored = [TOKENS.decode(r["input_ids"][slice(*r["labelled"][0])]) for r in runs.rows(log)]
    assert sorted(scored) == [f" Ship {n}{TOKENS.eos_token}" for n in range(6)]


def test_trainers_that_would_be_logged_wrongly_are_refused(tmp_path):
    def refusal(trainer):
        with pytest.raises(recency.RecencyError) as caught:
            recency.log_exposures(trainer, tmp_path / "log.jsonl")
        return str(caught.value)

    from trl.experimental import orpo

    pairs = datasets.Dataset.from_list([{"prompt": "Who?", "chosen": " A.", "rejected": " B."}] * 8)
    given = {"train_dataset": pairs, "processing_class": TOKENS}
    tiny().save_pretrained(tmp_path / "model")
    grpo = trl.GRPOTrainer(
        str(tmp_path / "model"), lambda **_: [0], trl.GRPOConfig(tmp_path, **runs.QUIET), **given
    )
    assert "GRPOTrainer" in refusal(grpo)
    settings = orpo.ORPOConfig(tmp_path, remove_unused_columns=False, **runs.QUIET)
    assert "ORPOTrainer" in refusal(orpo.ORPOTrainer(tiny(), settings, **given))
    t5 = transformers.T5Config(vocab_size=2048, d_model=8, d_ff=8, num_layers=1, num_heads=1)
    t5 = transformers.T5ForConditionalGeneration(t5)
    assert "not a causal" in refusal(runs.trainer(t5, TOKENS, tmp_path, FIRST))
    for size, kind in (("tp_size", "tensor"), ("cp_size", "sequence"), ("sp_size", "sequence")):
        trainer = runs.trainer(tiny(), TOKENS, tmp_path, FIRST)
        plan = types.SimpleNamespace(**{size: 2})
        trainer.accelerator = types.SimpleNamespace(parallelism_config=plan, state=None)
        assert f"Under {kind} parallelism" in refusal(trainer)
    assert not (tmp_path / "log.jsonl").exists()


def test_watching_reaches_tensorboard_and_changes_no_weight(tmp_path, monkeypatch):
    def second_stage(name, watch):
        model, log = toys.make_model("gpt2", n_layer=1), tmp_path / f"{name}.jsonl"  # with dropout
        mixed = FIRST.assign(source=["a b", "../c"] * 12)
        runs.train(model, TOKENS, tmp_path / name, mixed, SECOND[:3], log, {"keep": ["source"]})
        trainer = runs.trainer(model, TOKENS, tmp_path / name, SECOND, logging_steps=2)
        trainer.add_callback(transformers.integrations.TensorBoardCallback)
        recency.log_exposures(trainer, log, watch=watch)
        trainer.train()
        return trainer

    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "board"))
    plain, watched = second_stage("plain", False), second_stage("watched", True)
    torch.testing.assert_close(watched.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    assert [row["step"] for row in watched.state.log_history if "loss" in row] == [2, 4, 6]
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    names = {tag for tag in board.Tags()["scalars"] if "recency" in tag}
    groups = ("source_a_b/trained", "source__c/trained", "source_s2/held_out")
    assert names == {f"eval/recency/1/{group}" for group in groups}
    points = board.Scalars("eval/recency/1/source_a_b/trained")
    expected = runs.losses(watched.model, TOKENS, FIRST["text"][::2]).mean()
    assert [point.step for point in points] == [0, 6]
    assert points[-1].value == pytest.approx(expected, abs=1e-4)


PROGRAM = """
import sys, transformers
assert transformers.__version__.startswith(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokens = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{sys.argv[1]}/tokenizer.json")
for source, first in (("a", 70), ("b", 90)):
    samples = [[first, 66, n] for n in range(first, first + 20)]
    data = [{"input_ids": ids, "labels": ids, "source": source} for ids in samples]
    settings = transformers.TrainingArguments(source, report_to="none", use_cpu=True)
    collator = transformers.default_data_collator
    trainer = transformers.Trainer(model, settings, collator, data, processing_class=tokens)
    trainer.train()
assert "eval_recency/1/source_a/trained" in trainer.state.log_history[0]
ours = {name.split(".")[1] for name in sys.modules if name.startswith("recency.")}
assert ours == {"recording", "plumbing"}, ours
"""


@pytest.mark.parametrize("release", ["pinned", "oldest"])
def test_a_program_that_builds_its_own_trainer_is_logged_with_no_other_part_of_recency(
    release, tmp_path
):
    """The oldest transformers that the logger claims is in the folder OLDEST_TRANSFORMERS."""
    environment, version = dict(os.environ), transformers.__version__
    if release == "oldest":
        if not (folder := os.environ.get("OLDEST_TRANSFORMERS")):
            pytest.skip("no transformers 4.57: install it as .ci/run does")
        environment["PYTHONPATH"], version = folder, "4.57"
    tiny().save_pretrained(tmp_path / "model")
    TOKENS.save_pretrained(tmp_path / "model")
    (tmp_path / "tool.py").write_text(PROGRAM)
    arguments = f"-m recency.recording --keep source --watch log.jsonl tool.py model {version}"
    subprocess.run([sys.executable, *arguments.split()], cwd=tmp_path, env=environment, check=True)
    rows = runs.rows(log := tmp_path / "log.jsonl")
    assert [(row["stage"], row["source"]) for row in rows] == [("1", "a")] * 60 + [("2", "b")] * 60
    metrics = recency.audit(tmp_path / "b", documents=log, tokenizer=TOKENS, losses_only=True)
    assert metrics["verdict"]["log"] == "matches"
    assert metrics["stages"]["1"]["by"]["source"]["a"]["trained"]["learned"]["ci_low"] > 0
