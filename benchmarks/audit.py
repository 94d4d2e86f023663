"""What an audit costs, on pythia-14m.

audit: documents of 128 tokens, against both models' plain forward passes. The budget is 1.5 times
their time, which is a `speedup` of 0.67, in 2 GB. With --losses-only it is a `speedup` of 1.
sampling: a log of --rows samples, against parsing each of its lines. The budget is 1 GB.
processes: an audit of losses in two processes under Accelerate, against one, with a thread each.
resume: an audit of six checkpoints that was killed after five, against the whole audit.
logging: a training step with and without its log. The budget is a `share` of 0.03.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import DEVICE, finish, preset, summary, timed
from peak import peak_bytes

import recency
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.logs import Columns
from recency.auditing.outputs import FINISHED
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.plumbing.seeds import stream

TOKENS, BATCH = 128, 16


@torch.no_grad()
def plain(folder: Path, ids: torch.Tensor) -> torch.Tensor:
    """Forward passes alone. Returns the first batch's losses, to compare."""
    for _ in ("model", "baseline"):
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
    texts = list(map(tokenizer.decode, halves))
    with tempfile.TemporaryDirectory() as temporary:
        with (log := Path(temporary) / "log.jsonl").open("w") as file:
            for row in range(options.rows):
                a, b = row // 4000 % 4000, row % 4000
                about = {"step": 1 + row // 8, "lr": 1e-5, "text": texts[a] + texts[b]}
                tokens = {"input_ids": halves[a] + halves[b], "labelled": [[1, 32]]}
                file.write(json.dumps(about | tokens) + "\n")
        ours, (_, counts) = timed(read_documents, log, Columns(), tokenizer)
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


def write_log(folder: Path, count: int, path: Path) -> torch.Tensor:
    """Write a log of `count` documents of random words, and return their tokens."""
    ids = random_words(folder, count)
    texts = list(map(load_tokenizer(folder).decode, ids))
    pd.DataFrame({"text": texts, "step": range(count)}).to_json(path, orient="records", lines=True)
    return ids


def command(model: Path, count: int, place: Path) -> list[str]:
    """Write a log into `place`, and return the arguments that audit it, up to `--out`."""
    write_log(model, count, log := place / "log.jsonl")
    given = ["--model", model, "--baseline-model", model, "--documents", log, "--losses-only"]
    return ["-m", "recency", "audit", *map(str, given), "--max-documents", str(count), "--out"]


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
    model, tokenizer = load_model(folder), load_tokenizer(folder)
    with tempfile.TemporaryDirectory() as temporary:
        whole, killed, run = (Path(temporary, name) for name in ("whole", "killed", "run"))
        for step in range(1, 7):
            model.get_input_embeddings().weight.data *= 1.01
            for part in (model, tokenizer):
                part.save_pretrained(run / f"checkpoint-{step}")
        audit = command(folder, count := options.documents or 200, Path(temporary))
        audit[-1:-1] = ["--checkpoints", str(run)]
        with subprocess.Popen([sys.executable, *audit, killed]) as process:
            while process.poll() is None and len(list((killed / FINISHED).glob("[!.]*.npz"))) < 5:
                time.sleep(0.05)
            process.kill()
        seconds = {"ours": run_python(*audit, killed), "plain": run_python(*audit, whole)}
        agree = process.returncode < 0 and same_files(whole, killed, "checkpoints.csv")
    finish(summary("cpu", seconds, agree, documents=count))


def audit(folder: Path, options: argparse.Namespace) -> None:
    count = options.documents or 10_000
    with tempfile.TemporaryDirectory() as temporary:
        log, out = Path(temporary) / "log.jsonl", Path(temporary) / "audit"
        ids = write_log(folder, count, log)
        how = {"max_documents": count, "losses_only": options.losses_only}
        run = partial(recency.audit, folder, out=out, documents=log, baseline_model=folder, **how)
        ours, _ = timed(run)
        memory = peak_bytes() / 1e9
        scores = pd.read_csv(out / "scores.csv").set_index("time")
    theirs, losses = timed(plain, folder, ids[: options.plain])
    agree = np.allclose(-scores["loss"][np.arange(BATCH)], losses.mean(1).cpu(), rtol=1e-3)
    seconds = {"ours": ours, "plain": theirs * count / len(ids[: options.plain])}
    finish(summary("cpu", seconds, agree, documents=count, audit_memory_gb=round(memory, 2)))


def main() -> None:
    parts = {part.__name__: part for part in (audit, sampling, processes, resume, logging)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="audit")
    parser.add_argument(
        "--documents", type=int, help="By default 10,000; for processes 1,000; for resume 200."
    )
    parser.add_argument("--plain", type=int, help="Time the baseline on this many, and scale it.")
    parser.add_argument("--losses-only", action="store_true")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--model", default="pythia-14m")
    options = parser.parse_args()
    parts[options.part](base_folder(preset(options.model).base), options)


if __name__ == "__main__":
    main()
