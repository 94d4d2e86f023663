"""What an audit costs, on pythia-14m.

audit: documents of 128 tokens, against both models' plain forward passes. The budget is 1.5 times
their time, which is a `speedup` of 0.67, in 2 GB. With --losses-only it is a `speedup` of 1.
sampling: a log of --rows samples, against parsing each of its lines. The budget is 1 GB.
processes: an audit of losses in two processes under Accelerate, against one, with a thread each.
resume: an audit of six checkpoints that was killed after five, against the whole audit.
stages: an audit of ten stages, against that of the same run logged as one, for each model that it
reads. The budget is a `speedup` of 1, in no more memory.
logging: a training step with and without its log. The budget is a `share` of 0.03.
watching: a Trainer's second stage with and without `watch`. The budget is a `share` of 0.05.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import torch
import transformers
from common import DEVICE, finish, preset, summary, timed

import recency
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.sampling import Sampler
from recency.auditing.outputs import FINISHED
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.plumbing.seeds import stream
from recency.recording import watching as watch

TOKENS, BATCH = 128, 16


@torch.no_grad()
def plain(folders: list[Path], ids: torch.Tensor) -> torch.Tensor:
    """Forward passes alone. Returns the last model's losses on the first batch, to compare."""
    for folder in folders:
        model = load_model(folder).to(DEVICE)
        for batch in ids.to(DEVICE).split(BATCH)[::-1]:
            logits = model(batch, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits[:, :-1].mT, batch[:, 1:], reduction="none")


def random_words(folder: Path, count: int, tokens: int = TOKENS) -> torch.Tensor:
    vocabulary = load_tokenizer(folder).get_vocab()
    words = sorted(n for text, n in vocabulary.items() if re.fullmatch("Ġ[a-z]+", text))
    return torch.from_numpy(stream(0).choice(words, (count, tokens)))


def sampling(folder: Path, options: argparse.Namespace) -> None:
    """Every row is a distinct sample of 32 tokens, and a step has eight."""
    tokenizer, halves = load_tokenizer(folder), random_words(folder, 4000, 16).tolist()
    texts, sampler = list(map(tokenizer.decode, halves)), Sampler(tokenizer, None, 10_000, 0)
    with tempfile.TemporaryDirectory() as temporary:
        with (log := Path(temporary) / "log.jsonl").open("w") as file:
            for row in range(options.rows):
                a, b = row // 4000 % 4000, row % 4000
                about = {"step": 1 + row // 8, "lr": 1e-5, "text": texts[a] + texts[b]}
                tokens = {"input_ids": halves[a] + halves[b], "labelled": [[1, 32]]}
                file.write(json.dumps(about | tokens) + "\n")
        ours, (_, counts) = timed(read_documents, Log(log, Columns()), sampler)
        with log.open() as file:
            theirs, lines = timed(lambda: sum(bool(json.loads(line)) for line in file))
    finish(summary("cpu", {"ours": ours, "plain": theirs}, counts["rows"] == lines, rows=lines))


def logging(folder: Path, _: argparse.Namespace) -> None:
    """Steps of eight samples of 128 tokens, under AdamW."""
    model, batches = load_model(folder).to(DEVICE).train(), random_words(folder, 32).split(8)
    optimizer, seconds = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), np.zeros(2)

    def step(batch: dict[str, torch.Tensor]) -> None:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with tempfile.TemporaryDirectory() as temporary:
        log = recency.ExposureLog(path := Path(temporary) / "log.jsonl", load_tokenizer(folder))
        for at, ids in enumerate(part.to(DEVICE) for part in batches):
            batch = {"input_ids": ids, "labels": ids, "attention_mask": torch.ones_like(ids)}
            logged = timed(log.add, batch)[0] + timed(log.step, optimizer)[0]
            seconds += np.array([timed(step, batch)[0], logged]) * (at > 0)  # the first warms up
        rows = [json.loads(line)["input_ids"] for line in path.read_text().splitlines()]
    agree, share = rows == torch.cat(batches).tolist(), round(seconds[1] / seconds[0], 4)
    finish(summary("cpu", {"ours": seconds.sum(), "plain": seconds[0]}, agree, share=share))


def train(model: torch.nn.Module, ids: torch.Tensor, *logs: recency.ExposureLog) -> None:
    """Take a step of SGD on each batch of documents."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for batch in ids.to(DEVICE).split(BATCH):
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        for log in logs:
            log.add({"input_ids": batch})
            log.step(optimizer)


def save(model: transformers.PreTrainedModel, base: Path, folder: Path) -> Path:
    for part in (model, load_tokenizer(base)):
        part.save_pretrained(folder)
    return folder


def write_run(base: Path, count: int, place: Path) -> torch.Tensor:
    """Write a log of `count` documents of random words, and a model that saw the last of them."""
    ids, model = random_words(base, count), load_model(base).to(DEVICE)
    rows = {"text": list(map(load_tokenizer(base).decode, ids)), "step": range(count), "lr": 1e-3}
    pd.DataFrame(rows).to_json(place / "log.jsonl", orient="records", lines=True)
    train(model, ids[-BATCH:])
    save(model, base, place / "tuned")
    return ids


def command(base: Path, count: int, place: Path) -> list[str]:
    """Write a run into `place`, and return the arguments that audit it, up to `--out`."""
    write_run(base, count, place)
    given = ["--model", place / "tuned", "--baseline-model", base, "--max-documents", count]
    given += ["--documents", place / "log.jsonl", "--losses-only", "--out"]
    return ["-m", "recency", "audit", *map(str, given)]


def run_python(*arguments: str | Path) -> float:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    run = partial(subprocess.run, check=True, env=environment, stdout=subprocess.DEVNULL)
    return timed(run, [sys.executable, *arguments])[0]


def same_files(first: Path, second: Path, *names: str) -> bool:
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in names)


def processes(folder: Path, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        one, two = (Path(temporary, name) for name in ("one", "two"))
        audit = command(folder, count := options.documents or 1000, Path(temporary))
        launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
        seconds = {"ours": run_python(*launcher, *audit, two), "plain": run_python(*audit, one)}
        agree = same_files(one, two, "scores.csv", "metrics.json")
    finish(summary("cpu", seconds, agree, documents=count))


def resume(folder: Path, options: argparse.Namespace) -> None:
    model = load_model(folder)
    with tempfile.TemporaryDirectory() as temporary:
        whole, killed, run = (Path(temporary, name) for name in ("whole", "killed", "run"))
        for step in range(1, 7):
            model.get_input_embeddings().weight.data *= 1.01
            save(model, folder, run / f"checkpoint-{step}")
        audit = command(folder, count := options.documents or 200, Path(temporary))
        audit[-1:-1] = ["--checkpoints", str(run)]
        with subprocess.Popen([sys.executable, *audit, killed]) as process:
            while process.poll() is None and len(list((killed / FINISHED).glob("[!.]*.npy"))) < 5:
                time.sleep(0.05)
            process.kill()
        seconds = {"ours": run_python(*audit, killed), "plain": run_python(*audit, whole)}
        agree = process.returncode < 0 and same_files(whole, killed, "checkpoints.csv")
    finish(summary("cpu", seconds, agree, documents=count))


def stages(folder: Path, options: argparse.Namespace) -> None:
    """One run on documents of 32 tokens is logged both ways, and each audit has its own process."""
    ids = random_words(folder, count := options.documents or 2000, 32)
    model, tokenizer = load_model(folder).to(DEVICE), load_tokenizer(folder)
    with tempfile.TemporaryDirectory() as temporary:
        place, seconds, memory, losses = Path(temporary), {}, {}, {}
        opened = partial(recency.ExposureLog, tokenizer=tokenizer, shuffled=True, model=model)
        one = opened(place / "one.jsonl")
        for stage, part in enumerate(ids.chunk(10)):
            train(model, part, one, ten := opened(place / "ten.jsonl"))
            ten.saved(last := save(model, folder, place / f"stage{stage}"), last=True)
        one.saved(last, last=True)
        for name in ("one", "ten"):
            given = ["--model", last, "--documents", place / f"{name}.jsonl", "--out", place / name]
            seconds[name], memory[name] = timed(peak_of_audit, *given, "--losses-only")
            losses[name] = pd.read_csv(place / name / "scores.csv")["loss"].sort_values()
        measured = pd.read_csv(place / "ten/stages.csv")["measured"].nunique()
    agree = measured == 11 and np.allclose(losses["one"], losses["ten"], rtol=1e-4)
    each = {"ours": seconds["ten"] / 11, "one_stage": seconds["one"] / 2}
    whole = {name: round(value, 1) for name, value in seconds.items()}
    finish(summary("cpu", each, agree, documents=count, audits=whole, audit_memory_gb=memory))


def peak_of_audit(*arguments: object) -> float:
    """Audit in a process of its own, and return the most GB that it was seen to hold."""
    command, peak = [sys.executable, "-m", "recency", "audit", *map(str, arguments)], 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    return round(peak / 1e9, 2)


def watching(folder: Path, options: argparse.Namespace) -> None:
    """The first stage has three sources, and the second is one epoch on documents of 32 tokens."""
    tokenizer, count = load_tokenizer(folder), options.documents or 3000
    tokenizer.pad_token = tokenizer.eos_token
    rows = [
        {"input_ids": ids, "labels": ids, "source": f"source {at % 3}"}
        for at, ids in enumerate(random_words(folder, count + 120, 32).tolist())
    ]
    seconds, weights, watched, measure = {}, {}, [], watch.measure

    def timed_measure(*given: object) -> dict[str, float]:
        took, losses = timed(measure, *given)
        watched.append(took)
        return losses

    for name in ("ours", "plain"):
        model = load_model(folder)
        with (
            tempfile.TemporaryDirectory() as out,
            mock.patch.object(watch, "measure", timed_measure),
        ):
            how = {"num_train_epochs": 1, "report_to": "none", "save_strategy": "no"}
            for data in ((rows[:60], rows[60:120]), (rows[120:], None)):
                trainer = transformers.Trainer(
                    model, transformers.TrainingArguments(out, **how), None, *data, tokenizer
                )
                log = Path(out, "log.jsonl")
                recency.log_exposures(trainer, log, keep=["source"], watch=name == "ours")
                seconds[name] = timed(trainer.train)[0]
        weights[name] = torch.nn.utils.parameters_to_vector(model.parameters())
    share = round(sum(watched) / (seconds["ours"] - sum(watched)), 4)
    agree = len(watched) > 1 and torch.equal(*weights.values())
    finish(summary("cpu", seconds, agree, documents=count, points=len(watched), share=share))


def audit(folder: Path, options: argparse.Namespace) -> None:
    count = options.documents or 10_000
    with tempfile.TemporaryDirectory() as temporary:
        log, tuned, out = (Path(temporary, name) for name in ("log.jsonl", "tuned", "audit"))
        ids = write_run(folder, count, Path(temporary))
        given = ["--model", tuned, "--baseline-model", folder, "--documents", log, "--out", out]
        given += ["--max-documents", count, *(["--losses-only"] if options.losses_only else [])]
        ours, memory = timed(peak_of_audit, *given)
        scores = pd.read_csv(out / "scores.csv").set_index("time")
        theirs, losses = timed(plain, [folder, tuned], ids[: options.plain])
    agree = np.allclose(-scores["loss"][np.arange(BATCH)], losses.mean(1).cpu(), rtol=1e-3)
    seconds = {"ours": ours, "plain": theirs * count / len(ids[: options.plain])}
    finish(summary("cpu", seconds, agree, documents=count, audit_memory_gb=memory))


def main() -> None:
    every = (audit, sampling, processes, resume, stages, logging, watching)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="audit")
    parser.add_argument("--documents", type=int, help="Instead of the part's own number.")
    parser.add_argument("--plain", type=int, help="Time the baseline on this many, and scale it.")
    parser.add_argument("--losses-only", action="store_true")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--model", default="pythia-14m")
    options = parser.parse_args()
    parts[options.part](base_folder(preset(options.model).base), options)


if __name__ == "__main__":
    main()
