"""Prove a GPU: agreement of the fast paths, the benchmarks, peak memory and a planted signal.

It downloads nothing. The JSON file is rewritten after each check, and a check that fails does not
stop the others. What this machine cannot hold or compile is skipped by name. The exit status is 0
if all that ran agree; speed targets are recorded and fail nothing.
"""

import argparse
import copy
import json
import shutil
import tempfile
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
import transformers
from common import DEVICE, Workload, hardware, preset, random_model, workload
from offline import TINY, config_of
from sklearn.linear_model import Ridge

import recency
from recency.models.anatomy import blocks
from recency.models.memory import total_memory
from recency.models.precision import has_bf16, uses_bf16
from recency.models.runner import Runner
from recency.plumbing.errors import first_line
from recency.plumbing.files import write_json
from recency.plumbing.manifests import versions
from recency.plumbing.seeds import stream
from recency.probes.ridge import fit_ridge, moments
from recency.settings import footprint
from recency.settings.footprint import CAPTURE_BATCH
from recency.settings.presets import find_preset
from recency.training.lora import add_adapter
from recency.training.replay import replayed

Result = dict[str, Any]
TARGETS = {"padded_to_56": 4, "padded_to_longest": 2.5, "scikit_learn": 30}
FITS = ("qwen2.5-1.5b", "qwen2.5-3b", "llama-3.1-8b-lora")
HEADROOM = 1.05  # over a plan's estimate, for CUDA's own memory
CACHES = 50e9  # bytes of disk for two caches of the paper's size, and of host memory for the hooks


class Skipped(Exception):
    """This machine cannot run a check, for the reason in the message."""


def require_room(size: str, preset_name: str, disk: float = 0, host: float = 0) -> None:
    """Skip unless the device can train a preset one sample at a time, and the host has the rest."""
    recipe, shape = preset(preset_name), find_preset(preset_name).shape
    bf16 = uses_bf16(DEVICE, recipe.train.precision)
    planned = footprint.training_memory(shape, recipe.train, recipe.data, 1, bf16)
    for what, needed, present in (
        ("the GPU's memory", HEADROOM * planned, total_memory(DEVICE)),
        ("host memory", host, total_memory(torch.device("cpu"))),
        ("disk", disk, shutil.disk_usage(tempfile.gettempdir()).free),
    ):
        if size == "paper" and needed > present:
            raise Skipped(f"it needs {needed / 1e9:.0f} GB of {what}, and has {present / 1e9:.0f}")


def compiled_step(work: Workload, steps: int) -> Result:
    """Skip on a machine that can compile nothing. Failing to compile our step is a failure."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=DEVICE))
    except Exception as error:
        raise Skipped(f"torch.compile does not work here: {first_line(error)}") from None
    return train.measure(work, steps, compiling=True)


def replay(work: Workload, answer_only: bool, expected: bool) -> Result:
    """Two epochs of a small model in float32, with CUDA graphs and without. One batch is short.

    It is `expected` that a GPU replays the model, or else it gets one that must fall back.
    """
    *batches, last = train.batches_of(work, 4)
    batches, ends, used = [*batches, last[:3]], [], []
    config = config_of("llama-3.2-1b", **TINY)
    if not expected:  # This makes the host wait for the longest position.
        config.rope_parameters |= {"rope_type": "dynamic", "factor": 2.0}
    start = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)
    for context in (replayed, lambda *_: nullcontext(False)):
        with train.ours(work, (model := copy.deepcopy(start)).train(), "float32") as stepper:
            stepper.answer_only = answer_only
            for epoch in (batches, batches[::-1]):
                with context(stepper, epoch) as on:
                    used.append(on)
                    losses = [stepper.step(batch, 1e-3) for batch in epoch]
        moved = [a - b for a, b in zip(model.parameters(), start.parameters(), strict=True)]
        ends.append((losses, moved))
    errors = [train.relative(zip(*pair, strict=True)) for pair in zip(*ends, strict=True)]
    as_expected = used[:2] == [expected and DEVICE.type == "cuda"] * 2
    agree = as_expected and all(error < 1e-3 for error in errors)
    return {"agree": agree, "replayed": used[0], "loss_error": errors[0], "update_error": errors[1]}


def ridge() -> Result:
    rng = stream(0, "ridge")
    x = rng.standard_normal((2000, 256))
    y = x[:, :8].sum(1, keepdims=True) + rng.standard_normal((2000, 1))
    features, targets = (torch.as_tensor(part, device=DEVICE) for part in (x, y))
    fit = fit_ridge(moments(features, targets), x.shape[1])
    ours = fit.predict(features, penalty := fit.penalties[6:7])[:, 0, 0].cpu().numpy()
    expected = Ridge(penalty.item()).fit(x, y[:, 0]).predict(x)
    error = float(np.linalg.norm(ours - expected) / np.linalg.norm(expected))
    return {"agree": error < 1e-6, "relative_error": error}


def planted(work: Workload) -> Result:
    """Half of 1,000 entities get a shift in their own tokens' embeddings, of a small model."""
    model, count = random_model("llama-3.2-1b", "tiny"), 1000
    tokenizer = copy.deepcopy(work.tokenizer)
    first, names = len(tokenizer), [f"<{number}>" for number in range(count)]
    tokenizer.add_tokens(names)
    weight = model.resize_token_embeddings(first + count, mean_resizing=False).weight.data
    late = np.arange(count) % 2 == 1
    # Means 2.56 standard deviations apart leave a best possible accuracy of 0.9.
    weight[first:][torch.from_numpy(late), 0] += 2.56 * weight[first:].std()
    probed = recency.probe(recency.capture(model, tokenizer, names, late), "cohort")
    shuffled = probed.controls()["shuffled"]["accuracy"]
    agree = 0.8 < probed.accuracy < 0.93 and abs(shuffled - 0.5) < 0.07
    return {"agree": agree, "accuracy": probed.accuracy, "best_possible": 0.9, "shuffled": shuffled}


def peak_memory(work: Workload, name: str) -> Result:
    """Two training steps of a preset's recipe at its shape, then one batch of capture."""
    require_room(work.size, name)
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
        with replayed(stepper, batches := train.batches_of(work, 2)) as graph:
            losses = [stepper.step(batch, recipe.train.lr).item() for batch in batches]
        samples = stepper.micro_batch or recipe.train.batch_size
    model.zero_grad()
    training, prompts = (
        peak(),
        [prompt.tokens for prompt in capture.prompts_of(work)[:CAPTURE_BATCH]],
    )
    with torch.no_grad():
        Runner(model.eval()).run(prompts, range(len(blocks(model))))
    shape, bf16 = find_preset(name).shape, uses_bf16(DEVICE, recipe.train.precision)
    return {
        "agree": bool(np.isfinite(losses).all()),
        "micro_batch": samples,
        "replayed": graph,
        "train_bytes": training,
        "planned_bytes": footprint.training_memory(shape, recipe.train, recipe.data, samples, bf16),
        "capture_bytes": peak(),
    }


def checks(size: str) -> Iterator[tuple[str, Callable[[], Result]]]:
    """Yield the checks, quick ones first. Each puts its own copy of the model on the device."""
    work = workload(size)
    work.model.cpu()
    batch, steps = train.batches_of(work, 1)[0], 10 if size == "paper" else 1

    def large(check: Callable[[], Result], **needs: float) -> Callable[[], Result]:
        return lambda: require_room(size, "llama-3.2-1b", **needs) or check()

    def on_device() -> Workload:
        return replace(work, model=work.copy())

    for precision in ("float32", "bf16")[: 1 + has_bf16(DEVICE)]:
        yield f"step_{precision}", large(partial(train.disagreement, work, batch, precision))
    yield "replay", partial(replay, work, False, True)
    yield "replay_answers", partial(replay, work, True, True)
    yield "replay_refused", partial(replay, work, False, False)
    yield "ridge", ridge
    yield "planted", partial(planted, work)
    yield "train", large(partial(train.measure, work, steps))
    yield "capture", large(lambda: capture.measure(on_device(), False), disk=CACHES, host=CACHES)
    yield "probe", large(lambda: probe.measure(on_device(), 3), disk=CACHES)
    yield "train_compiled", large(partial(compiled_step, work, steps))
    for name in FITS:
        yield f"memory_{name}", partial(peak_memory, work, name)


def run(size: str, out: Path) -> Result:
    report: Result = {"size": size, "hardware": hardware(), "versions": versions(), "checks": {}}
    report["skipped"] = {}
    for name, check in checks(size):
        start = time.perf_counter()
        try:
            result = check()
        except Skipped as reason:
            result = {"agree": None, "reason": str(reason)}
        except Exception as error:
            traceback.print_exc()
            result = {"agree": False, "error": repr(error)}
        if targets := {k: v for k, v in TARGETS.items() if k in result.get("speedups", {})}:
            result["targets_met"] = {k: result["speedups"][k] >= v for k, v in targets.items()}
        report["checks"][name] = {**result, "check_seconds": round(time.perf_counter() - start, 1)}
        if result["agree"] is None:
            report["skipped"][name] = result["reason"]
        else:
            print(name, "passed" if result["agree"] else "FAILED", flush=True)
        for baseline in result.get("skipped", ()):
            report["skipped"][f"{name}.{baseline}"] = "this baseline ran out of the GPU's memory"
        write_json(out, report)
        train.release()
    report["speedup"] = report["checks"]["train"].get("speedup")
    report["agree"] = all(result["agree"] in (True, None) for result in report["checks"].values())
    for name, reason in report["skipped"].items():
        print(f"{name} skipped: {reason}")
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
            "one, check CUDA_VISIBLE_DEVICES and NVIDIA's driver."
        )
    # Tracing is checked at the tiny size. Generating its kernels takes a minute and a compiler.
    stance = torch.compiler.set_stance(force_backend="eager") if options.tiny else nullcontext()
    with stance:
        report = run("tiny" if options.tiny else "paper", options.out)
    print(json.dumps(report))
    raise SystemExit(0 if report["agree"] else 1)


if __name__ == "__main__":
    main()
