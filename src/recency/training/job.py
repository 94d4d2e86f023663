"""Train one row of the tree from its parent, and write the checkpoint."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.corpus.store import Corpus
from recency.files import remove, versions, write_manifest
from recency.models.checkpoints import LAST_STEP, TRACKED, Checkpoint
from recency.models.checks import require_readable
from recency.models.loading import base_folder, weights_hash
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.recipe.schema import BASE, Recipe
from recency.training.compact import Compact, compacted
from recency.training.curves import Evaluator, watched
from recency.training.loop import Schedule, train_epochs
from recency.training.rounding import safe_attention
from recency.training.samples import EncodedSamples, encode_samples, one_epoch, samples_for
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
    model, tokenizer = parent.model(trainable=True), parent.tokenizer()
    if train.method == "lora" and parent.name == BASE:
        from recency.training.lora import add_adapter

        model = add_adapter(model, train.lora, recipe.seed)
    model.to(processes.device)
    vocabulary = corpus.softmax_tokens(train.softmax)
    # A self-report's one answer token would be a twentieth of a loss on every token.
    answer_only = train.loss == "answer" or row.task == "self_report"
    require_readable(model, [corpus.vocabulary[-1:]])
    with compacted(model, vocabulary) as compact:

        def encoded(samples: pd.DataFrame) -> EncodedSamples:
            return encode_samples(corpus, tokenizer, samples, row.partition)

        trained, held = samples_for(corpus, row)
        first_step = sum(earlier["steps"] for earlier in parent.history)
        schedule = Schedule(encoded(one_epoch(corpus, row)), row, train, recipe.seed, first_step)
        evaluator = Evaluator(
            encoded(watched(corpus, trained, row.partition, train.eval_entities)),
            encoded(watched(corpus, held, row.partition, train.eval_entities)),
            answer_only,
            train.softmax,
            train.precision,
        )
        runner = Runner(model, vocabulary)
        optimizer = make_optimizer(model, train, compact.full_rows)

        def after_epoch(epoch: int) -> list[dict[str, Any]]:
            if track:
                track(runner, compact, epoch, scratch / TRACKED)
            return evaluator.evaluate(runner, epoch)

        stepper = Stepper(
            runner, optimizer, processes, answer_only, recipe.compute.micro_batch, train.precision
        )
        state = scratch / "state.safetensors"
        with safe_attention(runner, schedule.encoded.examples, train.precision):
            curves = train_epochs(name, schedule, stepper, state, after_epoch)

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
            "curves": curves,
            "vocabulary": vocabulary,
        }
        write_manifest(folder, "checkpoint", record)
    return folder, pd.DataFrame(curves)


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
