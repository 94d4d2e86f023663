"""Prove a GPU: agreement of the fast paths, the benchmarks, peak memory and a planted signal.

It downloads nothing. The JSON file is rewritten after each check, and a check that fails does not
stop the others. The exit status is 0 if all agree; speed targets are recorded and fail nothing.
"""

import argparse
import copy
import gc
import json
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import capture
import numpy as np
import probe
import torch
import train
from common import DEVICE, Workload, hardware, preset, random_model, workload
from sklearn.linear_model import Ridge

import recency
from recency.activations.capture import BATCH
from recency.models.anatomy import blocks
from recency.models.precision import has_bf16, uses_bf16
from recency.models.runner import Runner
from recency.plumbing.files import versions, write_json
from recency.plumbing.seeds import stream
from recency.probes.ridge import fit_ridge
from recency.recipe import footprint
from recency.recipe.presets import find_preset
from recency.training.lora import add_adapter

Found = dict[str, Any]
TARGETS = {"padded_to_56": 4, "padded_to_longest": 2.5, "scikit_learn": 30}
FITS = ("qwen2.5-1.5b", "qwen2.5-3b", "llama-3.1-8b-lora")


def ridge() -> Found:
    rng = stream(0, "ridge")
    x = rng.standard_normal((2000, 256))
    y = x[:, :8].sum(1, keepdims=True) + rng.standard_normal((2000, 1))
    weights, _, penalty, _ = fit_ridge(*(torch.as_tensor(part, device=DEVICE) for part in (x, y)))
    expected = Ridge(penalty.item()).fit(x, y[:, 0]).coef_
    error = float(np.linalg.norm(weights.cpu().numpy()[:, 0] - expected) / np.linalg.norm(expected))
    return {"agree": error < 1e-6, "relative_error": error}


def planted(work: Workload) -> Found:
    """Half of 1,000 entities get a shift in their own tokens' embeddings, of a small model."""
    model, count = random_model("llama-3.2-1b", "tiny"), 1000
    tokenizer = copy.deepcopy(work.tokenizer)
    first, names = len(tokenizer), [f"<{number}>" for number in range(count)]
    tokenizer.add_tokens(names)
    weight = model.resize_token_embeddings(first + count, mean_resizing=False).weight.data
    late = np.arange(count) % 2 == 1
    # Means 2.56 standard deviations apart leave a best possible accuracy of 0.9.
    weight[first:][torch.from_numpy(late), 0] += 2.56 * weight[first:].std()
    found = recency.probe(recency.capture(model, tokenizer, names, late), "cohort")
    shuffled = found.controls()["shuffled"]["accuracy"]
    agree = 0.8 < found.accuracy < 0.93 and abs(shuffled - 0.5) < 0.07
    return {"agree": agree, "accuracy": found.accuracy, "best_possible": 0.9, "shuffled": shuffled}


def peak_memory(work: Workload, name: str) -> Found:
    """Two training steps of a preset's recipe at its shape, then one batch of capture."""
    recipe, model = preset(name), random_model(name, work.size)
    if recipe.train.method == "lora":
        model = add_adapter(model, recipe.train.lora, 0)
    work, on_gpu = replace(work, recipe=recipe, model=model), DEVICE.type == "cuda"

    def peak() -> int | None:
        most = torch.cuda.max_memory_allocated() if on_gpu else None
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        return most

    peak()
    with train.ours(work, model.train()) as stepper:
        losses = [stepper.step(b, recipe.train.lr).item() for b in train.batches_of(work, 2)]
        samples = stepper.micro_batch or recipe.train.batch_size
    model.zero_grad()
    training, prompts = peak(), [prompt.tokens for prompt in capture.prompts_of(work)[:BATCH]]
    with torch.no_grad():
        Runner(model.eval()).run(prompts, range(len(blocks(model))))
    shape, bf16 = find_preset(name).shape, uses_bf16(DEVICE, recipe.train.precision)
    return {
        "agree": bool(np.isfinite(losses).all()),
        "micro_batch": samples,
        "train_bytes": training,
        "planned_bytes": footprint.training_memory(shape, recipe.train, recipe.data, samples, bf16),
        "capture_bytes": peak(),
    }


def checks(size: str) -> Iterator[tuple[str, Callable[[], Found]]]:
    """Quick ones first. Those that need the most memory come after the workload's model is gone."""
    work = workload(size)
    batch = train.batches_of(work, 1)[0]
    for precision in ("float32", "bf16")[: 1 + has_bf16(DEVICE)]:
        yield f"step_{precision}", partial(train.disagreement, work, batch, precision)
    yield "ridge", ridge
    yield "planted", partial(planted, work)
    steps = 10 if size == "paper" else 1
    yield "train", partial(train.measure, work, steps)
    yield "capture", partial(capture.measure, work, bare=False)
    yield "probe", partial(probe.measure, work, 3)
    yield "train_compiled", partial(train.measure, work, steps, compiling=True)
    work.model.to("meta")
    for name in FITS:
        yield f"memory_{name}", partial(peak_memory, work, name)


def run(size: str, out: Path) -> Found:
    report: Found = {"size": size, "hardware": hardware(), "versions": versions(), "checks": {}}
    for name, check in checks(size):
        start = time.perf_counter()
        try:
            found = check()
        except Exception as error:
            traceback.print_exc()
            found = {"agree": False, "error": repr(error)}
        if targets := {k: v for k, v in TARGETS.items() if k in found.get("speedups", {})}:
            found["targets_met"] = {k: found["speedups"][k] >= v for k, v in targets.items()}
        report["checks"][name] = {**found, "check_seconds": round(time.perf_counter() - start, 1)}
        print(name, "passed" if found["agree"] else "FAILED", flush=True)
        write_json(out, report)
        gc.collect()
        torch.cuda.empty_cache()
    report["speedup"] = report["checks"]["train"].get("speedup")
    report["agree"] = all(found["agree"] for found in report["checks"].values())
    write_json(out, report)
    return report


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="Shrunk, on any device, for tests.")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    options = parser.parse_args(arguments)
    if DEVICE.type != "cuda" and not options.tiny:
        raise SystemExit(
            f"torch {torch.__version__} finds no GPU, so nothing was checked. If this machine has "
            "one, remove .venv and run `make gpu-check` without TORCH=cpu."
        )
    # Tracing is checked at the tiny size. Generating its kernels takes a minute and a compiler.
    stance = torch.compiler.set_stance(force_backend="eager") if options.tiny else nullcontext()
    with stance:
        report = run("tiny" if options.tiny else "paper", options.out)
    print(json.dumps(report))
    raise SystemExit(0 if report["agree"] else 1)


if __name__ == "__main__":
    main()
