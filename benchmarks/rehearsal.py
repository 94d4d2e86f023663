"""The whole pipeline at a large model's real shape and vocabulary, with random weights.

It runs few entities of a CVDB table under a memory cap, and sets `recency plan` beside what
happened: `speedup` is the planned time over the real one. `--corpus` instead times the corpus at
16,000 entities. The vocabularies come from: pip install --no-deps dashscope llama-models tiktoken
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import torch
import transformers
from offline import config_of
from peak import peak_bytes
from transformers.convert_slow_tokenizer import TikTokenConverter

from recency.corpus.build import build_corpus
from recency.corpus.encoding import encode
from recency.corpus.people import choose, read_people
from recency.corpus.templates import PROMPTS
from recency.evidence.folds import make_task
from recency.evidence.tokens import token_ceiling
from recency.plumbing.seeds import stream
from recency.settings.schema import Data

SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
VOCABULARIES = {
    "qwen2.5-0.5b": ("dashscope", "dashscope/resources/qwen.tiktoken", r"\p{N}"),
    "llama-3.1-8b-lora": ("llama-models", "llama_models/llama3/tokenizer.model", r"\p{N}{1,3}"),
}
CUTS = {"llama-3.1-8b-lora": {"num_hidden_layers": 2}}


def make_tokenizer(preset: str) -> transformers.PreTrainedTokenizerFast:
    package, file, digits = VOCABULARIES[preset]
    path, bos = str(distribution(package).locate_file(file)), "<|begin_of_text|>"
    special = [bos, "<|end_of_text|>"] if package == "llama-models" else ["<|endoftext|>"]
    core = TikTokenConverter(path, SPLIT.replace("DIGITS", digits), extra_special_tokens=special)
    ends = {
        "eos_token": special[-1],
        **({"bos_token": bos, "add_bos_token": True} if bos in special else {}),
    }
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core.converted(), **ends)


def time_corpus(preset: str, table: Path) -> dict:
    tokenizer, people = (
        make_tokenizer(preset),
        choose(read_people(table), 16_000, stream(0, "people")),
    )
    start = time.perf_counter()
    corpus = build_corpus(people, tokenizer, Data(), 0)
    seconds = time.perf_counter() - start
    prompts = encode(tokenizer, PROMPTS["mean"], corpus.entities["alias"].tolist())
    tokens = np.array([e.tokens[e.alias.start : e.alias.stop] for e in prompts])
    task = make_task(corpus.cohorts(2).astype(str), "1", "2", 0)
    return {
        "seconds": round(seconds, 1),
        "token_ceiling": token_ceiling(tokens, task),
        "speedup": None,
    }


def rehearse(preset: str, table: Path, entities: int, cap: float, folder: Path) -> dict:
    config = config_of(preset, **CUTS.get(preset, {}))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "model")
    make_tokenizer(preset).save_pretrained(folder / "model")
    del model
    settings = {"model": folder / "model", "preset": preset, "data.source": table.resolve()}
    settings |= {"data.entities": entities, "train.epochs": 1, "train.eval_entities": 2}
    overrides = [f"--set-param={key}={value}" for key, value in settings.items()]

    def run(*command: str) -> str:
        limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))  # noqa: E731
        options = {"cwd": folder / "project", "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, preexec_fn=limit, **options).stdout

    (folder / "project").mkdir()
    run("recency", "init", ".")
    run("git", "add", "-A")
    run("git", "-c", "user.name=rehearsal", "-c", "user.email=", "commit", "-m", "Start")
    planned, start = json.loads(run("recency", "plan", "--json", *overrides)), time.perf_counter()
    print(run("dvc", "exp", "run", *overrides))
    files = {s.st_ino: s.st_size for p in (folder / "project").rglob("*") if (s := p.stat())}
    real = {
        "seconds": round(time.perf_counter() - start),
        "disk_bytes": sum(files.values()),
        "memory_bytes": peak_bytes(resource.RUSAGE_CHILDREN),
    }
    return {
        "real": real,
        "planned": {key: planned[key] for key in real},
        "speedup": round(planned["seconds"] / real["seconds"], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=VOCABULARIES)
    parser.add_argument("table", type=Path, help="CVDB's file, or an extract of it.")
    parser.add_argument("--entities", type=int, default=60)
    parser.add_argument("--cap", type=float, default=14e9, help="Bytes of memory for each process.")
    parser.add_argument("--corpus", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.corpus:
            result = time_corpus(options.preset, options.table)
        else:
            result = rehearse(
                options.preset, options.table, options.entities, options.cap, Path(temporary)
            )
    print(json.dumps({"preset": options.preset, **result}))


if __name__ == "__main__":
    main()
