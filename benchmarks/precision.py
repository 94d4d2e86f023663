"""A training step in bf16 against the same step in float32, with the entities-cpu recipe.

At this learning rate any change of rounding sends a run its own way, so bf16 follows float32's
curve: each step starts from float32's weights, and its loss and gradient are compared. So is the
gradient of transformers' model under plain autocast, which sets the limit for ours at that same
step. Then bf16 runs `--memory` more steps, cut to one block, and its memory must stay flat.
"""

import argparse
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import numpy as np
import psutil
import torch
from common import DEVICE, Workload, finish, summary, timed
from train import Plain, batches_of, ours, relative

from recency.corpus.build import build_corpus
from recency.corpus.encoding import Example
from recency.corpus.generated import generate
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.models.precision import has_bf16
from recency.pipeline.recipe.resolve import resolve
from recency.plumbing.seeds import stream
from recency.training.rounding import safe_attention
from recency.training.step import Stepper

WARM_UP = 3
Batches = list[list[Example]]


def too_far(ours: list[float], autocast: list[float]) -> list[int]:
    """Return the steps whose gradient's error is beyond the margin. No gradient at all has 1."""
    pairs = enumerate(zip(ours, autocast, strict=True))
    return [step for step, (own, plain) in pairs if not own <= min(2 * plain + 0.05, 0.75)]


@contextmanager
def training(work: Workload, name: str, batches: Batches) -> Iterator[Stepper]:
    examples = [example for batch in batches for example in batch]
    with (
        ours(work, copy.deepcopy(work.model), name) as stepper,
        safe_attention(stepper.runner, examples, name),
    ):
        stepper.runner.model.train()
        yield stepper


def follow(work: Workload, batches: Batches) -> Iterator[dict[str, float]]:
    """Each step's seconds in both precisions, and bf16's relative errors."""
    plain = Plain(work, None, "bf16")

    def rows(whole: torch.Tensor, compact: torch.Tensor) -> slice | list[int] | None:
        return slice(None) if whole.shape == compact.shape else work.vocabulary

    with training(work, "bf16", batches) as low, training(work, "float32", batches) as full:
        twins = list(zip(plain.model.parameters(), full.runner.model.parameters(), strict=True))
        for batch in batches:
            with torch.no_grad():
                for theirs, ours_now in twins:
                    theirs[rows(theirs, ours_now)] = ours_now
            plain.step(batch)
            low.runner.model.load_state_dict(full.runner.model.state_dict())
            seconds, loss = timed(low.step, batch, work.recipe.train.lr)
            plain_seconds, expected = timed(full.step, batch, work.recipe.train.lr)
            pairs = zip(low.weights, full.weights, strict=True)
            yield {
                "ours": seconds,
                "float32": plain_seconds,
                "loss": relative([(loss, expected)]),
                "gradient": relative((a.grad, b.grad) for a, b in pairs),
                "autocast": relative((a.grad[rows(a, b)], b.grad) for a, b in twins),
            }


def memory(work: Workload, batches: Batches) -> Iterator[float]:
    """Gigabytes after each step. Kernels are kept by shape, and all blocks have the same shapes."""
    del work.model.model.layers[1:]
    work.model.config.num_hidden_layers = 1
    with training(work, "bf16", batches) as stepper:
        for batch in batches:
            stepper.step(batch, work.recipe.train.lr)
            yield psutil.Process().memory_info().rss / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--memory", type=int, default=1000, metavar="STEPS")
    options = parser.parse_args()
    if not has_bf16(DEVICE):
        raise SystemExit("This device has no bf16 instructions, so there is nothing to measure.")
    recipe = resolve({"model": "entities-cpu"})
    folder = base_folder(recipe.base)
    tokenizer, model = load_tokenizer(folder), load_model(folder).to(DEVICE)
    corpus = build_corpus(generate(recipe.data.entities, stream(0)), tokenizer, recipe.data, 0)
    work = Workload("smollm2", recipe, corpus, tokenizer, model)

    steps = list(follow(work, batches_of(work, options.steps, seed=1)))
    held = list(memory(work, batches_of(work, options.memory)))
    early, late = (max(part) for part in np.array_split(held, 2))
    errors = {name: [step[name] for step in steps] for name in ("loss", "gradient", "autocast")}
    gradient, worst = errors["gradient"], int(np.argmax(errors["gradient"]))
    failed = too_far(gradient, errors["autocast"])
    result = summary(
        work.size,
        {name: median(step[name] for step in steps[WARM_UP:]) for name in ("ours", "float32")},
        max(errors["loss"]) < 0.01
        and median(gradient) < 0.1
        and not failed
        and late < 1.05 * early,
        relative_errors={
            name: {"median": round(median(each), 4), "largest": round(max(each), 4)}
            for name, each in errors.items()
        },
        worst_step={name: round(each[worst], 4) for name, each in errors.items()},
        failed_steps={
            n: [round(errors[k][n], 4) for k in ("gradient", "autocast")] for n in failed
        },
        memory_gb={"first_half": round(early, 3), "second_half": round(late, 3)},
    )
    finish(result)


if __name__ == "__main__":
    main()
