"""A training step in bf16 against the same step in float32, with the entities-cpu recipe.

Both runs start from the same weights and take the same batches. Single steps' losses part ways, so
the check is on the first loss and on the mean of the curve's second half. Then bf16 runs `--memory`
more steps, cut to one block, and its memory must stay flat.
"""

import argparse
import copy
from collections.abc import Iterator
from statistics import median

import numpy as np
import psutil
from common import DEVICE, Workload, finish, summary, timed

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.models.precision import has_bf16
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.recipe.resolve import resolve
from recency.seeds import stream
from recency.training.compact import compacted
from recency.training.rounding import safe_attention
from recency.training.samples import encode_samples
from recency.training.step import Stepper, make_optimizer

WARM_UP = 3


def steps(work: Workload, precision: str, count: int) -> Iterator[tuple[float, float]]:
    """Each step's seconds and loss."""
    model, train = copy.deepcopy(work.model), work.recipe.train
    examples = encode_samples(work.corpus, work.tokenizer, work.corpus.trained(), 2).examples
    with compacted(model, work.vocabulary) as compact:
        runner = Runner(model, work.vocabulary)
        optimizer = make_optimizer(model, train, compact.full_rows)
        stepper = Stepper(runner, optimizer, ProcessGroup(DEVICE), precision=precision)
        with safe_attention(runner, examples, precision):
            model.train()
            for rows in stream(0).choice(len(examples), (count, train.batch_size)):
                seconds, loss = timed(stepper.step, [examples[row] for row in rows], train.lr)
                yield seconds, loss.item()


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

    # In turns, so that a busy moment slows both alike: (step, precision, seconds and loss).
    runs = (steps(work, precision, options.steps) for precision in ("bf16", "float32"))
    seconds, losses = np.array(list(zip(*runs, strict=True))).transpose(2, 1, 0)
    gaps, settled = np.abs(losses[0] / losses[1] - 1), losses[:, options.steps // 2 :].mean(1)

    # Kernels are kept by shape, and all blocks have the same shapes.
    del model.model.layers[1:]
    model.config.num_hidden_layers = 1
    memory = [psutil.Process().memory_info().rss for _ in steps(work, "bf16", options.memory)]
    early, late = (max(part) / 1e9 for part in np.array_split(memory, 2))
    found = summary(
        work.size,
        {"ours": median(seconds[0, WARM_UP:]), "float32": median(seconds[1, WARM_UP:])},
        gaps[0] < 0.01 and abs(settled[0] / settled[1] - 1) < 0.05 and late < 1.05 * early,
        loss_gaps={"first": round(gaps[0], 4), "largest": round(gaps.max(), 4)},
        second_half_losses={"bf16": round(settled[0], 3), "float32": round(settled[1], 3)},
        memory_gb={"first_half": round(early, 3), "second_half": round(late, 3)},
    )
    finish(found)


if __name__ == "__main__":
    main()
