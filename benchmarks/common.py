"""The workloads, the clock and the last line that all benchmarks share."""

import argparse
import json
import platform
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.store import Corpus
from recency.devices import choose_device
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.recipe.resolve import resolve
from recency.recipe.schema import Recipe
from recency.seeds import stream

DEVICE = choose_device()
_LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Workload:
    recipe: Recipe
    corpus: Corpus
    tokenizer: Any
    model: Any

    @property
    def vocabulary(self) -> list[int] | None:
        return self.corpus.softmax_tokens(self.recipe.train.softmax)


def parser(text: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=text)
    made.add_argument(
        "--size",
        choices=["cpu", "paper"],
        default="cpu",
        help="cpu: the default preset. paper: Llama-3.2-1B's shape with random weights.",
    )
    made.add_argument("--entities", type=int, help="Instead of the size's own count.")
    return made


def preset(name: str, entities: int | None = None) -> Recipe:
    row = {"parent": "base", "partition": 2, "cohorts": [1]}
    tree = {"checkpoints": {"d1": row}, "studies": ["d1"]}
    return resolve({"model": name, "data": {"entities": entities}, **tree})


def workload(options: argparse.Namespace) -> Workload:
    """Both sizes use Pythia's tokenizer, since Llama's is gated."""
    folder = base_folder(preset("pythia-14m").base)
    recipe = preset("pythia-14m" if options.size == "cpu" else "llama-3.2-1b", options.entities)
    tokenizer = load_tokenizer(folder)
    corpus = build_corpus(generate(recipe.data.entities, stream(0)), tokenizer, recipe.data, 0)
    torch.manual_seed(0)
    if options.size == "cpu":
        return Workload(recipe, corpus, tokenizer, load_model(folder).to(DEVICE))
    with DEVICE:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**_LLAMA_1B)).eval()
    return Workload(recipe, corpus, tokenizer, model)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    result = work(*arguments)
    wait()
    return time.perf_counter() - start, result


def finish(size: str, seconds: dict[str, float], agree: bool, **more: Any) -> None:
    """`seconds` holds ours, then the baselines. Exits non-zero if the results differ."""
    baselines = [name for name in seconds if name != "ours"]
    speedups = {name: round(seconds[name] / seconds["ours"], 2) for name in baselines}
    gpu = torch.cuda.get_device_name() if DEVICE.type == "cuda" else None
    summary = {
        "size": size,
        "hardware": gpu or f"{platform.machine()}, {torch.get_num_threads()} threads",
        "seconds": {name: round(value, 4) for name, value in seconds.items()},
        "speedup": speedups[baselines[0]],
        "speedups": speedups,
        "agree": bool(agree),
        "peak_memory_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
        **more,
    }
    print(json.dumps(summary))
    raise SystemExit(0 if agree else 1)
