"""The log that training writes, and that an audit scores exactly what it holds."""

import copy
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
import trl
from support import logs, runs, toys
from support.forks import in_two_processes

import recency
from recency.auditing.inputs.encoding import translate
from recency.recording import record
from recency.recording.batches import split_batch
from recency.recording.samples import Sample, decode

STORED = Path(__file__).parents[1] / "stored"
TEXTS = [f'Ship {n} said "hi" , then\n\tleft; =é' for n in range(60)]
TEMPLATE = (
    "<s>{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}</s>{% endgeneration %}{% else %}{{ m.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
QUIET = {"report_to": "none", "use_cpu": True, "bf16": False, "disable_tqdm": True}


@pytest.fixture(scope="module")
def chatty():
    tokenizer = toys.make_tokenizer(bos=True)
    tokenizer.pad_token, tokenizer.chat_template = tokenizer.eos_token, TEMPLATE
    return tokenizer


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def labelled(row, tokenizer):
    return [tokenizer.decode(row["input_ids"][start:stop]) for start, stop in row["labelled"]]


def tiny():
    return toys.make_model("llama", num_hidden_layers=1)


BLOCKS = torch.block_diag(torch.ones(2, 2), torch.ones(3, 3), torch.ones(1, 1)).tril()[None, None]


@pytest.mark.parametrize(
    "marks",
    [
        {"attention_mask": [[1, 1, 2, 2, 2, 0]]},
        {"attention_mask": BLOCKS.bool()},
        {"attention_mask": BLOCKS.log().bfloat16()},
        {"position_ids": [[0, 1, 0, 1, 2, 0]]},
        {"position_ids": [[2, 3, 2, 3, 4, 0]]},
        {"position_ids": [[[0, 1, 0, 1, 1, 0]], [[0, 1, 0, 2, 1, 0]], [[0, 1, 0, 1, 2, 0]]]},
        {"seq_idx": [[0, 0, 1, 1, 1, 2]]},
        {"cu_seq_lens_q": torch.tensor([0, 2, 5, 6, 6])},
        {"seq_lengths": [[2, 3]]},
        {"seq_lens": torch.tensor([2, 3])},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_packed_samples_are_split_however_they_are_marked(marks):
    batch = {"input_ids": torch.tensor([[5, 6, 7, 8, 9, 1]]), "labels": [[5, 6, 7, -100, 9, -100]]}
    samples = [(s.ids.tolist(), s.spans()) for _, s in split_batch(batch | marks)]
    assert samples == [([5, 6], [[1, 2]]), ([7, 8, 9], [[2, 3]])]


def test_padding_and_what_is_not_learned_are_left_out():
    ids, mask = [[1, 1, 5, 6], [7, 8, 9, 1]], [[0, 0, 1, 1], [1, 1, 1, 0]]

    def split(paired=False, **more):
        batch = {"input_ids": ids, "attention_mask": mask, **more}
        return [sample.ids.tolist() for _, sample in split_batch(batch, paired)]

    assert split(position_ids=[[1, 1, 0, 1], [0, 1, 2, 1]]) == [[5, 6], [7, 8, 9]]
    assert split(labels=[[-100] * 4, [7, 8, 9, 1]]) == [[7, 8, 9]]
    assert split(True, completion_mask=mask) == [[5, 6]]
    assert split(completion_mask=mask, label=[False, True]) == [[7, 8, 9]]


@pytest.mark.parametrize("flattened", [False, True])
def test_a_trainers_log_is_what_each_step_trained_on_also_after_resuming(tmp_path, flattened):
    tokenizer, texts, path = toys.make_tokenizer(bos=True), TEXTS[:11], tmp_path / "log.jsonl"
    tokenizer.pad_token = tokenizer.eos_token

    def train(resume=None):
        """By step, the tokens that reached the embeddings in training."""
        model, seen = toys.make_model("llama", num_hidden_layers=1), {}
        settings = transformers.TrainingArguments(
            tmp_path,
            num_train_epochs=3,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=4,
            save_steps=3,
            eval_strategy="epoch",
            report_to="none",
            use_cpu=True,
        )
        padded = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        collator = transformers.DataCollatorWithFlattening() if flattened else padded
        data = [tokenizer(text) for text in texts]
        trainer = transformers.Trainer(model, settings, collator, data, data[:2])

        def watch(module, inputs):
            if module.training:
                ids = [token for token in inputs[0].flatten().tolist() if token > 1]
                seen.setdefault(trainer.state.global_step + 1, []).extend(ids)

        model.get_input_embeddings().register_forward_pre_hook(watch)
        recency.log_exposures(trainer, path, tokenizer=tokenizer if flattened else None)
        trainer.train(resume)
        return seen

    def logged():
        log = pd.DataFrame(map(json.loads, path.read_text().splitlines()))
        assert log["text"].value_counts().to_dict() == dict.fromkeys(texts, 3)
        assert list(log["text"][:11]) != list(log["text"][11:22])
        encode = lambda part: sum(tokenizer(list(part), add_special_tokens=False).input_ids, [])  # noqa: E731
        return {step: encode(part) for step, part in log.groupby("step")["text"]}

    torch.manual_seed(0)
    first = train()
    assert logged() == first and list(first) == [1, 2, 3, 4, 5, 6]
    path.write_text(path.read_text()[:-9])  # as a kill leaves it
    second = train(str(tmp_path / "checkpoint-3"))
    assert list(second) == [4, 5, 6] and logged() == first | second
    assert (tmp_path / "log.jsonl.old1").exists()


def test_rates_the_evaluation_set_and_the_best_step_and_training_is_unchanged(tmp_path, chatty):
    def train(path=None):
        settings = transformers.TrainingArguments(
            tmp_path / "run",
            num_train_epochs=1,
            per_device_train_batch_size=4,
            learning_rate=0.01,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=2,
            load_best_model_at_end=True,
            metric_for_best_model="loss",
            greater_is_better=True,  # so that the first checkpoint is the best
            **QUIET,
        )
        data = [{**chatty(text), "note": "unused"} for text in TEXTS[:20]]
        collator = transformers.DataCollatorForLanguageModeling(chatty, mlm=False)
        model = toys.make_model("gpt2", n_layer=1)  # it has dropout
        trainer = transformers.Trainer(model, settings, collator, data[:16], data[16:])
        if path:
            recency.log_exposures(trainer, path)
        trainer.train()
        return model.state_dict()

    torch.testing.assert_close(train(tmp_path / "log.jsonl"), train(), rtol=0, atol=0)
    whole = rows(tmp_path / "log.jsonl")
    assert [row["lr"] for row in whole[::4]] == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert record.read_record(tmp_path / "log.jsonl")[-1].step == 2 and whole[0]["shuffled"]
    assert [row["text"] for row in rows(tmp_path / "log.held-out.jsonl")] == TEXTS[16:20]


def test_no_fault_of_the_log_stops_a_loop_and_an_earlier_run_is_kept(tmp_path, chatty):
    for name in ("log.jsonl", "log.held-out.jsonl"):
        (tmp_path / name).write_text("mine")
    with pytest.warns(UserWarning, match="moved to log.jsonl.old1"):
        log = recency.ExposureLog(tmp_path / "log.jsonl", chatty)
    with pytest.warns(UserWarning, match="no input_ids; such batches are missing"):
        log.add({"inputs_embeds": torch.zeros(1, 2, 3)})
    for skipped in (True, False):
        log.add(chatty(TEXTS[:1], return_tensors="pt"))
        log.step(torch.optim.SGD([torch.zeros(1)], lr=0.5), skipped)
    (row,) = rows(tmp_path / "log.jsonl")
    assert (row["step"], row["lr"], row["text"], row["shuffled"]) == (2, 0.5, TEXTS[0], False)
    assert [path.read_text() for path in tmp_path.glob("*.old1")] == ["mine"] * 2
    assert not (tmp_path / "log.held-out.jsonl").exists()
    (tmp_path / "log.jsonl").unlink()
    (tmp_path / "log.jsonl").mkdir()
    with pytest.warns(UserWarning, match="some steps are missing"):
        log.step(0.5)


def _loop(rank, folder, tokenizer):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    log = recency.ExposureLog(folder / "log.jsonl", tokenizer)
    for step in range(2):
        log.add(tokenizer([TEXTS[2 * step + rank]]))
        log.step(0.1)
    torch.distributed.destroy_process_group()


def test_two_processes_write_one_log(tmp_path, chatty):
    in_two_processes(_loop, tmp_path, chatty)
    logged = [(row["step"], row["text"]) for row in rows(tmp_path / "log.jsonl")]
    assert logged == list(zip([1, 1, 2, 2], TEXTS, strict=False))


def conversation(number):
    turns = [("system", "Be brief and so on. " * 15), ("user", f"Ship {number}?")]
    turns += [("assistant", f"It is {number}."), ("user", "Sure?"), ("assistant", "Yes.")]
    return [{"role": role, "content": content} for role, content in turns]


def test_trl_with_packing_answers_only_and_lora_is_audited_on_its_trained_tokens(tmp_path, chatty):
    """The template writes the BOS and an EOS between turns, after a long shared system prompt."""
    data = datasets.Dataset.from_list([{"messages": conversation(n)} for n in range(48)])
    settings = trl.SFTConfig(
        tmp_path / "run",
        num_train_epochs=1,
        per_device_train_batch_size=1,
        learning_rate=0.01,
        packing=True,
        max_length=700,
        assistant_only_loss=True,
        **QUIET,
    )
    base, lora = tiny(), peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
    trainer = trl.SFTTrainer(
        copy.deepcopy(base),
        settings,
        train_dataset=data.select(range(24)),
        eval_dataset=data.select(range(22, 48)),
        processing_class=chatty,
        peft_config=lora,
    )
    recency.log_exposures(trainer, path := tmp_path / "log.jsonl")
    trainer.train()
    log = rows(path)
    assert len(log) == 24 > log[-1]["step"] and min(len(row["input_ids"]) for row in log) > 128
    expected = [[f"It is {n}.</s>", "Yes.</s>"] for n in range(24)]
    assert sorted(labelled(row, chatty) for row in log) == sorted(expected)

    model, out = trainer.model.eval(), tmp_path / "audit"
    metrics = recency.audit(
        model, out=out, documents=path, baseline_model=base, tokenizer=chatty, bins=2, layers=[0]
    )
    assert metrics["documents"]["sampled"] == 24 == metrics["kept"]["held_out"]
    assert metrics["dropped_rows"] == {"held out, but a copy or near-copy was trained on": 2}
    scores = pd.read_csv(out / "scores.csv").set_index("text")
    for row in log[:3]:
        ids = torch.tensor([row["input_ids"]])
        labels = torch.full_like(ids, -100)
        for start, stop in row["labelled"]:
            labels[0, start:stop] = ids[0, start:stop]
        loss = model(input_ids=ids, labels=labels).loss.item()
        assert scores["loss"][row["text"]] == pytest.approx(-loss, abs=1e-4)
        assert scores["lr"][row["text"]] == pytest.approx(row["lr"], rel=1e-5)


def test_dpo_logs_the_chosen_answers_alone(tmp_path, chatty):
    pairs = [
        {"prompt": f"Ship {n}?", "chosen": f" It is {n}.", "rejected": " No."} for n in range(4)
    ]
    settings = trl.DPOConfig(tmp_path, num_train_epochs=1, per_device_train_batch_size=2, **QUIET)
    plain = toys.make_tokenizer()
    data = datasets.Dataset.from_list(pairs)
    trainer = trl.DPOTrainer(tiny(), tiny(), settings, train_dataset=data, processing_class=plain)
    recency.log_exposures(trainer, tmp_path / "log.jsonl")
    trainer.train()
    log = rows(tmp_path / "log.jsonl")
    assert sorted(labelled(row, plain) for row in log) == [[f" It is {n}.</s>"] for n in range(4)]


def test_another_tokenizer_keeps_the_labels_on_the_same_text_or_is_refused(tokenizer):
    wider = copy.deepcopy(tokenizer)
    wider.add_tokens(["<turn>"])
    question, answer = wider(["Who is<turn>", " Ship 3<turn>"]).input_ids
    sample = Sample.of(question + answer, np.arange(len(question + answer)) >= len(question))
    plain = Sample.of(tokenizer("Who is it?").input_ids)
    changed, same = translate([sample, plain], wider, tokenizer)
    assert same is plain and changed.ids.max() < len(tokenizer)
    assert decode(tokenizer, changed.ids[changed.labelled]) == " Ship 3<turn>"
    log = pd.DataFrame(rows(STORED / "logs/v2.jsonl"))
    with pytest.raises(recency.RecencyError, match="do not spell its texts"):
        logs.read(log.assign(input_ids=[np.add(x, 1) for x in log["input_ids"]]), wider)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_logs_give_the_losses_that_they_always_gave(version, tmp_path):
    log = STORED / f"logs/v{version}.jsonl"
    metrics = recency.audit(
        STORED / "v1/checkpoint", None, tmp_path, documents=log, losses_only=True
    )
    scores = pd.read_csv(tmp_path / "scores.csv").sort_values(["time", "entity"])
    assert scores["loss"][:3].tolist() == pytest.approx([-5.71685, -5.80271, -5.79362], abs=2e-5)
    assert scores["lr"].notna().all() == (version == 2) and metrics["verdict"]["order"] is None


def test_a_stored_log_of_two_stages_is_still_confirmed_by_its_record(tmp_path):
    log, models = STORED / "logs/v3/log.jsonl", STORED / "logs/v3"
    metrics = recency.audit(models / "second", None, tmp_path, documents=log, losses_only=True)
    assert metrics["verdict"]["log"] == "matches" and metrics["kept"]["held_out"] == 40
    first = metrics["stages"]["first"]["by"]["source"]["a"]["trained"]
    assert first["count"] == 24 and first["learned"]["value"] == pytest.approx(0.2271, abs=1e-3)


@pytest.mark.parametrize(("version", "model", "stages"), [(3, "second", 3), (4, "model", 2)])
def test_a_stored_log_goes_on_with_a_new_stage(version, model, stages, tmp_path):
    folder = shutil.copytree(STORED / "logs", tmp_path / "logs") / f"v{version}"
    tokens, log = transformers.AutoTokenizer.from_pretrained(folder / model), folder / "log.jsonl"
    frame = runs.documents(np.random.default_rng(9), 12)
    runs.train(runs.load(folder / model), tokens, folder / "next", frame, log=log)
    metrics = recency.audit(folder / "next", documents=log, losses_only=True)
    assert metrics["verdict"]["log"] == "matches" and len(metrics["stages"]) == stages
    assert list(metrics["stages"].values())[-1]["has_start"]


def test_a_later_format_is_refused(tokenizer):
    log = pd.DataFrame(rows(STORED / "logs/v2.jsonl")).assign(format_version=99)
    with pytest.raises(recency.RecencyError, match="Upgrade recency"):
        logs.read(log, tokenizer)
