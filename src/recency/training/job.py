"""Train one row of the checkpoint tree from its parent, and write the checkpoint."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import PreTrainedTokenizerBase

from recency.corpus.samples import EncodedSamples, encode_samples, samples_for
from recency.corpus.schedule import Schedule
from recency.corpus.store import Corpus
from recency.models.anatomy import Model
from recency.models.checkpoints import LAST_STEP, TRACKED, Checkpoint
from recency.models.checks import require_readable
from recency.models.loading import base_folder, quiet, weights_hash
from recency.models.precision import precision_name
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.files import remove
from recency.plumbing.manifests import versions, write_manifest
from recency.settings.schema import BASE, Recipe
from recency.training.compact import Compact
from recency.training.curves import Curves, Evaluator, watched
from recency.training.loop import train_epochs
from recency.training.placement import Placement
from recency.training.resume import Saved
from recency.training.rounding import safe_attention

# A tracker is called at each of a schedule's `tracked_steps`. It gets the model, its shortened
# vocabulary, the number of earlier calls, and a folder that ends up in the checkpoint.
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
    """Train one row of the checkpoint tree, resuming from `scratch` if a run was killed there.

    Args:
        name: The row of `recipe.checkpoints` to train.
        recipe: The resolved settings.
        corpus: The entities and their samples.
        parent: The checkpoint to start from.
        processes: The processes that train together. All of them must make this call.
        scratch: A folder for the state after each epoch, and for the result.
        track: What to call at the tracked steps, to capture activations.

    Returns:
        The finished checkpoint's folder, inside `scratch`, and its curves.
    """
    first_step = sum(earlier["steps"] for earlier in parent.history)
    schedule = Schedule(corpus, recipe.checkpoints[name], recipe.train, recipe.seed, first_step)
    training = _Training(name, recipe, corpus, parent, parent.tokenizer(), schedule, processes)
    placement = training.place(_starting_model(recipe, parent))
    curves, graphs = training.train(placement, scratch, track)
    model = placement.gather(partial(_starting_model, recipe, parent))
    folder = scratch / "checkpoint"
    if processes.leads:
        _save_model(model, training.tokenizer, recipe, folder)
        np.save(folder / LAST_STEP, schedule.last_steps(parent.last_step(len(corpus.entities))))
        if track:
            shutil.copytree(scratch / TRACKED, folder / TRACKED)
        write_manifest(folder, "checkpoint", training.record(folder, curves, graphs))
    return folder, pd.DataFrame(curves)


@dataclass(frozen=True)
class _Training:
    """What the parts of `train_checkpoint` all read."""

    name: str
    recipe: Recipe
    corpus: Corpus
    parent: Checkpoint
    tokenizer: PreTrainedTokenizerBase
    schedule: Schedule
    processes: ProcessGroup

    @property
    def answer_only(self) -> bool:
        # A self-report's one answer token would be a twentieth of a loss on every token.
        return self.recipe.train.loss == "answer" or self.schedule.row.task == "self_report"

    def place(self, model: Model) -> Placement:
        require_readable(model, [self.corpus.vocabulary[-1:]])
        if self.recipe.compute.sharding == "fsdp" and self.processes.size > 1:
            from recency.training.sharding import Shards

            return Shards(model, self.processes)
        return Placement(model, self.processes)

    def train(
        self, placement: Placement, scratch: Path, track: Tracker | None
    ) -> tuple[Curves, int]:
        train, compute, group = self.recipe.train, self.recipe.compute, self.processes
        examples, evaluator = self._encoded(self.schedule.samples).examples, self._evaluator()
        vocabulary = self.corpus.softmax_tokens(train.softmax)
        # With shards the other processes must run the tracker too, but their files are not kept.
        tracked = scratch / (TRACKED if group.leads else f"spare{group.rank}")

        schedule = self.schedule

        def evaluate(step: int) -> Curves:
            compact.decay(stepper.left_after(map(schedule.lr, range(step))))
            if track and step in schedule.tracked_steps:
                index = schedule.tracked_steps.index(step)
                placement.evaluate(partial(track, runner, compact, index, tracked))
            epoch, inside = divmod(step, schedule.steps_per_epoch)
            return [] if inside else placement.evaluate(partial(evaluator.evaluate, runner, epoch))

        with placement.placed(vocabulary) as compact, ExitStack() as stack:
            runner = Runner(placement.model, vocabulary)
            runner.check_packing(max(len(example.tokens) for example in examples))
            stepper = placement.stepper(
                runner, compact, train, self.answer_only, compute.micro_batch
            )
            attention = safe_attention(runner, examples, train.precision)
            placement.evaluate(partial(stack.enter_context, attention))
            if compute.compile:
                from recency.training.compiling import compiled

                first_batch = [examples[i] for i in self.schedule.batches(0)[0]]
                stack.enter_context(compiled(stepper, first_batch))
            saved = Saved(scratch, group, placement.sharded)
            trained = train_epochs(self.name, schedule, examples, stepper, saved, evaluate)
            compact.decay(stepper.left_after(map(schedule.lr, range(schedule.steps))))
            return trained

    def record(self, folder: Path, curves: Curves, graphs: int) -> dict[str, Any]:
        """Return the manifest of the checkpoint whose weights are in `folder`."""
        recipe, schedule, device = self.recipe, self.schedule, self.processes.device
        below = base_folder(recipe.base) if recipe.train.method == "lora" else None
        latest = {"name": self.name, **schedule.row.model_dump(), "steps": schedule.steps}
        return {
            "base": recipe.base.model_dump(),
            "weights": weights_hash(folder, below),
            "history": [*self.parent.history, latest],
            "train": recipe.train.model_dump(),
            "seed": recipe.seed,
            "corpus": self.corpus.digest,
            "versions": versions(),
            "device": device.type,
            "precision": precision_name(device, recipe.train.precision),
            "cuda_graph_epochs": graphs,
            "curves": curves,
            "vocabulary": self.corpus.softmax_tokens(recipe.train.softmax),
        }

    def _encoded(self, samples: pd.DataFrame) -> EncodedSamples:
        return encode_samples(self.corpus, self.tokenizer, samples, self.schedule.row.partition)

    def _evaluator(self) -> Evaluator:
        row, train = self.schedule.row, self.recipe.train
        trained, held_out = (
            self._encoded(watched(self.corpus, samples, row.partition, train.eval_entities))
            for samples in samples_for(self.corpus, row)
        )
        return Evaluator(trained, held_out, self.answer_only, train.softmax, train.precision)


def _starting_model(recipe: Recipe, parent: Checkpoint) -> Model:
    model = parent.model(trainable=True)
    if recipe.train.method == "lora" and parent.name == BASE:
        from recency.training.lora import add_adapter

        return add_adapter(model, recipe.train.lora, recipe.seed)
    return model


@quiet()
def _save_model(
    model: Model, tokenizer: PreTrainedTokenizerBase, recipe: Recipe, folder: Path
) -> None:
    remove(folder)
    if recipe.train.method == "lora":
        from recency.training.lora import make_portable

        make_portable(model, recipe.base)
        model.save_pretrained(folder, save_embedding_layers=False)
        remove(folder / "README.md")  # a blank model card that names a local path
    else:
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
