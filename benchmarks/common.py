"""The workloads, the clock and the last line that all benchmarks share."""

import argparse
import copy
import json
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from offline import TINY, config_of, make_tokenizer
from peak import peak_bytes

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.store import Corpus
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.pipeline.recipe.resolve import resolve
from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Recipe

try:
    DEVICE = choose_device()
except RecencyError as error:
    raise SystemExit(str(error)) from None
SIZES = {
    "cpu": "the default preset",
    "smollm2": "the smollm2-135m preset",
    "paper-cpu": "the paper-cpu preset",
    "paper-135m": "the paper-135m preset",
    "paper": "Llama-3.2-1B's shape with random weights and a small tokenizer",
    "tiny": "the same, shrunk for tests",
}


@dataclass(frozen=True)
class Workload:
    size: str
    recipe: Recipe
    corpus: Corpus
    tokenizer: transformers.PreTrainedTokenizerBase
    model: transformers.PreTrainedModel

    def copy(self) -> transformers.PreTrainedModel:
        """Return a copy of the model on the device. The original may wait on the host."""
        return copy.deepcopy(self.model).to(DEVICE)

    @property
    def vocabulary(self) -> list[int] | None:
        return self.corpus.softmax_tokens(self.recipe.train.softmax)


def parser(text: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=text)
    sizes = " ".join(f"{name}: {text}." for name, text in SIZES.items())
    made.add_argument("--size", choices=SIZES, default="cpu", help=sizes)
    made.add_argument("--entities", type=int, help="Instead of the size's own count.")
    return made


def preset(name: str, entities: int | None = None, **train: Any) -> Recipe:
    row = {"parent": "base", "partition": 2, "cohorts": [1]}
    tree = {"checkpoints": {"d1": row}, "studies": ["d1"]}
    return resolve({"model": name, "data": {"entities": entities}, "train": train, **tree})


def workload(size: str, entities: int | None = None) -> Workload:
    torch.manual_seed(0)
    if size not in ("paper", "tiny"):
        recipe = preset({"cpu": "pythia-14m", "smollm2": "smollm2-135m"}.get(size, size), entities)
        folder = base_folder(recipe.base)
        tokenizer, model = load_tokenizer(folder), load_model(folder).to(DEVICE)
    else:
        recipe = preset("llama-3.2-1b", entities)
        if size == "tiny":
            recipe = preset("llama-3.2-1b", entities or 120, batch_size=16)
        tokenizer, model = make_tokenizer(), random_model("llama-3.2-1b", size)
    corpus = build_corpus(generate(recipe.data.entities, stream(0)), tokenizer, recipe.data, 0)
    return Workload(size, recipe, corpus, tokenizer, model)


def random_model(name: str, size: str) -> transformers.PreTrainedModel:
    with DEVICE:
        config = config_of(name, **(TINY if size == "tiny" else {}))
        return transformers.AutoModelForCausalLM.from_config(config).eval()


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    result = work(*arguments)
    wait()
    return time.perf_counter() - start, result


def hardware() -> str:
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_name()
    return f"{platform.machine()}, {torch.get_num_threads()} threads"


def summary(size: str, seconds: dict[str, float], agree: bool, **more: Any) -> dict[str, Any]:
    """Return a benchmark's last line, from the `seconds` of ours and of each baseline."""
    baselines = [name for name in seconds if name != "ours"]
    speedups = {name: round(seconds[name] / seconds["ours"], 2) for name in baselines}
    return {
        "size": size,
        "hardware": hardware(),
        "seconds": {name: round(value, 4) for name, value in seconds.items()},
        "speedup": next(iter(speedups.values()), None),
        "speedups": speedups,
        "agree": bool(agree),
        "peak_memory_gb": round(peak_bytes() / 1e9, 2),
        **more,
    }


def finish(result: dict[str, Any]) -> None:
    """Print the last line, and exit non-zero if the paths did not agree."""
    print(json.dumps(result))
    raise SystemExit(0 if result["agree"] else 1)
