"""Train one row of the tree from its parent, and write the checkpoint."""

import operator
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recency.corpus.samples import EncodedSamples, encode_samples, samples_for
from recency.corpus.schedule import Schedule
from recency.corpus.store import Corpus
from recency.models.checkpoints import LAST_STEP, TRACKED, Checkpoint
from recency.models.checks import require_readable
from recency.models.loading import base_folder, quiet, weights_hash
from recency.models.precision import precision_name
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.files import remove, versions, write_manifest
from recency.recipe.schema import BASE, Recipe
from recency.training.compact import Compact, compacted
from recency.training.curves import Evaluator, watched
from recency.training.loop import train_epochs
from recency.training.resume import Saved
from recency.training.rounding import safe_attention
from recency.training.step import Stepper, make_optimizer

# Called after every epoch with the compacted model, and a folder that ends up in the checkpoint.
Tracker = Callable[[Runner, Compact, int, Path], None]


def train_checkpoint(
    name: str,
    recipe: Recipe,
    corpus: Corpus,
    parent: Checkpoint,
    processes: ProcessGroup,
    scratch: Path,
    track: Tracker | None = None,
) -> tuple[Path, pd.DataFrame]:
    """Returns the finished checkpoint's folder, inside `scratch`, and its curves."""
    row, train = recipe.checkpoints[name], recipe.train
    model, tokenizer = _starting_model(recipe, parent), parent.tokenizer()
    vocabulary = corpus.softmax_tokens(train.softmax)
    require_readable(model, [corpus.vocabulary[-1:]])
    # A self-report's one answer token would be a twentieth of a loss on every token.
    answer_only = train.loss == "answer" or row.task == "self_report"

    def encoded(samples: pd.DataFrame) -> EncodedSamples:
        return encode_samples(corpus, tokenizer, samples, row.partition)

    first_step = sum(earlier["steps"] for earlier in parent.history)
    schedule = Schedule(corpus, row, train, recipe.seed, first_step)
    watch = (
        watched(corpus, part, row.partition, train.eval_entities)
        for part in samples_for(corpus, row)
    )
    evaluator = Evaluator(
        encoded(next(watch)), encoded(next(watch)), answer_only, train.softmax, train.precision
    )
    sharded = recipe.compute.sharding == "fsdp" and processes.size > 1
    if not sharded:  # shards are cut on the host, since the whole may not fit
        model.to(processes.device)
    with compacted(model, None if sharded else vocabulary) as compact, ExitStack() as stack:
        runner, examples = Runner(model, vocabulary), encoded(schedule.samples).examples
        runner.check_packing(max(len(example.tokens) for example in examples))
        settings = (processes, answer_only, recipe.compute.micro_batch, train.precision)
        together: Callable[[Callable[[], Any]], Any] = operator.call
        if sharded:
            from recency.training.sharding import ShardedStepper, Shards

            shards = Shards(model, processes)
            runner.move(processes.device)
            optimizer = make_optimizer(model, train, shards.full_rows, shards.own, processes.add_up)
            stepper: Stepper = ShardedStepper(shards, runner, optimizer, *settings)
            together = torch.no_grad()(shards.call)
        else:
            stepper = Stepper(runner, make_optimizer(model, train, compact.full_rows), *settings)

        def after_epoch(epoch: int) -> list[dict[str, Any]]:
            if track:  # with shards, the other processes run along
                track(
                    runner,
                    compact,
                    epoch,
                    scratch / (TRACKED if processes.leads else f"spare{processes.rank}"),
                )
            return evaluator.evaluate(runner, epoch)

        together(lambda: stack.enter_context(safe_attention(runner, examples, train.precision)))
        if recipe.compute.compile:
            from recency.training.compiling import compiled

            stack.enter_context(compiled(stepper, [examples[i] for i in schedule.batches(0)[0]]))
        saved = Saved(scratch, processes, sharded)
        curves = train_epochs(
            name, schedule, examples, stepper, saved, lambda n: together(partial(after_epoch, n))
        )
    if sharded:
        model = _starting_model(recipe, parent) if processes.leads else None
        shards.copy_to(model)
        processes.wait()

    folder = scratch / "checkpoint"
    if processes.leads:
        _save_model(model, tokenizer, recipe, folder)
        np.save(folder / LAST_STEP, schedule.last_steps(parent.last_step(len(corpus.entities))))
        if track:
            shutil.copytree(scratch / TRACKED, folder / TRACKED)
        below = base_folder(recipe.base) if train.method == "lora" else None
        record = {
            "base": recipe.base.model_dump(),
            "weights": weights_hash(folder, below),
            "history": [
                *parent.history,
                {"name": name, **row.model_dump(), "steps": schedule.steps},
            ],
            "train": train.model_dump(),
            "seed": recipe.seed,
            "corpus": corpus.digest,
            "versions": versions(),
            "device": processes.device.type,
            "precision": precision_name(processes.device, train.precision),
            "curves": curves,
            "vocabulary": vocabulary,
        }
        write_manifest(folder, "checkpoint", record)
    return folder, pd.DataFrame(curves)


def _starting_model(recipe: Recipe, parent: Checkpoint) -> Any:
    model = parent.model(trainable=True)
    if recipe.train.method == "lora" and parent.name == BASE:
        from recency.training.lora import add_adapter

        return add_adapter(model, recipe.train.lora, recipe.seed)
    return model


@quiet()
def _save_model(model: Any, tokenizer: Any, recipe: Recipe, folder: Path) -> None:
    remove(folder)
    if recipe.train.method == "lora":
        from recency.training.lora import make_portable

        make_portable(model, recipe.base)
        model.save_pretrained(folder, save_embedding_layers=False)
        remove(folder / "README.md")  # a blank model card that names a local path
    else:
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
