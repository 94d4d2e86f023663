"""Make a transformers `Trainer` write the log that `recency audit --documents` reads."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.utils.data import RandomSampler
from transformers import PreTrainedTokenizerBase, Trainer, TrainerCallback

from recency.plumbing.errors import RecencyError
from recency.recording import examples, watching
from recency.recording.batches import split_batch
from recency.recording.log import Batch, ExposureLog, kept_columns, log_path, rate
from recency.recording.refusals import require_loggable
from recency.recording.weights import is_sharded

# A forward pass costs a third of a training step, so watching takes about 1 / 48 of the time.
_TRAINED_PER_WATCHED = 16  # tokens
_MOST_POINTS = 100  # in one stage


def log_exposures(
    trainer: Trainer,
    path: str | os.PathLike[str],
    stage: str | None = None,
    keep: Sequence[str] = (),
    *,
    watch: bool = False,
    tokenizer: PreTrainedTokenizerBase | None = None,
    dataset: Any = None,
) -> None:
    """Make a trainer log each sample that it trains on. Call this before `trainer.train()`.

    It reads the batches that the model really gets, so shuffling, accumulation, epochs, packing and
    several processes need no care. The evaluation set and a record of the weights are written
    beside the log. Training from the weights on which the log ended adds a stage to it.

    Args:
        trainer: A `Trainer`, or TRL's `SFTTrainer`, `DPOTrainer` or `KTOTrainer`.
        path: A JSON lines file. An earlier log that loses rows is kept as `<name>.old1`.
        stage: The name of this stage of training; by default its number. Call this function again
            to name the next `train()` of the same trainer.
        keep: Columns of the datasets, such as a source or an id, to carry into the log.
        watch: Whether to add the loss on each earlier stage and source to the trainer's own logs.
        tokenizer: By default the trainer's `processing_class`, or its collator's tokenizer.
        dataset: Under TRL's packing, which drops the columns to keep, the dataset that the trainer
            was given, or a list of it and the evaluation sets.
    """
    path, keep = log_path(path), kept_columns(keep)
    require_loggable(trainer)
    tokenizer = (
        tokenizer or trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    )
    if tokenizer is None:
        raise RecencyError(
            "This trainer has no tokenizer. Pass it: log_exposures(trainer, path, tokenizer=...)."
        )
    logging = next((c for c in trainer.callback_handler.callbacks if isinstance(c, _Logging)), None)
    if logging and logging.log is None:
        raise RecencyError("This trainer already has a log. Call log_exposures once for a stage.")
    (logging or _Logging(trainer)).prepare(path, tokenizer, stage, keep, watch, dataset)


class _Logging(TrainerCallback):
    """Drives an `ExposureLog` from a trainer's events, and from three of its methods."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.log: Any = None  # the ExposureLog of the latest stage
        self._paired = any(kind.__name__.endswith("DPOTrainer") for kind in type(trainer).__mro__)
        self._lr: float | None = None
        self._watched: watching.Watched = {}
        self._watched_at = self._watched_tokens = 0

    def prepare(
        self,
        path: Path,
        tokenizer: PreTrainedTokenizerBase,
        stage: str | None,
        keep: list[str],
        watch: bool,
        unpacked: Any,
    ) -> None:
        """Set what the next stage is to log, and attach to the trainer if that is not done yet."""
        self._keep, self._watches = keep, watch
        self._unpacked = unpacked if isinstance(unpacked, list | tuple | None) else [unpacked]
        self._columns: dict[int, tuple[Any, examples.KeptColumns]] = {}
        for data in (self._trainer.train_dataset, *self._evaluation_sets()):
            self._columns_of(data)
        self._open = functools.partial(ExposureLog, path, tokenizer, stage=stage, keep=keep)
        if self not in self._trainer.callback_handler.callbacks:
            self._attach()

    def _attach(self) -> None:
        trainer = self._trainer
        step, loop, save = trainer.training_step, trainer._inner_training_loop, trainer.save_model

        def training_step(model: torch.nn.Module, inputs: Batch, *more: Any, **named: Any) -> Any:
            self.log.add(inputs, self._paired)
            return step(model, inputs, *more, **named)

        @functools.wraps(loop)
        def training_loop(*given: Any, **named: Any) -> Any:
            """Record where an interrupt or a lack of memory left the weights."""
            earlier = self.log
            try:
                return loop(*given, **named)
            except BaseException:
                # The other processes may not have stopped, and so would not send their shards.
                if self.log is not earlier and not is_sharded(trainer.model):
                    self.log.saved(last=True)
                raise

        @functools.wraps(save)
        def save_model(output_dir: str | None = None, *more: Any, **named: Any) -> Any:
            done = save(output_dir, *more, **named)
            if self.log and not trainer.is_in_train:
                self.log.saved(output_dir or trainer.args.output_dir, last=True)
            return done

        trainer.training_step, trainer.save_model = training_step, save_model
        trainer._inner_training_loop = training_loop
        trainer.add_callback(self)

    def _evaluation_sets(self) -> list[Any]:
        given = self._trainer.eval_dataset
        return list(given.values()) if isinstance(given, dict) else [] if given is None else [given]

    def _columns_of(self, data: Any) -> examples.KeptColumns | None:
        if not self._keep:
            return None
        if id(data) not in self._columns:
            found = examples.KeptColumns(
                self._trainer, data, self._keep, self._paired, self._unpacked
            )
            self._columns[id(data)] = data, found
        return self._columns[id(data)][1]

    def _held_out(self) -> Iterator[Batch]:
        """Yield each sample of the evaluation sets as a batch of its own, with its columns."""
        for data in self._evaluation_sets():
            columns = self._columns_of(data)
            for example in examples.examples(data):
                for _, sample in split_batch(
                    examples.collated(self._trainer, example), self._paired
                ):
                    kept = {name: [v] for name, v in columns(sample).items()} if columns else {}
                    yield {"input_ids": [sample.ids], "completion_mask": [sample.labelled], **kept}

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        trainer = self._trainer
        self._train_columns = self._columns_of(trainer.train_dataset)
        start, data = trainer.state.global_step, examples.identity(trainer.train_dataset)
        self.log = self._open(start, _shuffles(trainer), model=trainer.model, data=data)
        self.log.warn_unless_kept_outside(trainer.args.output_dir)
        self.log.hold_out(self._held_out())
        shared: list[watching.Watched] = [{}]
        if self._watches and trainer.is_world_process_zero():
            with self.log.forgiving("earlier stages are not watched"):
                shared = [watching.draw(self.log.path, self.log.stage)]
        if self._watches and distributed.is_initialized():
            distributed.broadcast_object_list(shared)
        self._watched = shared[0]
        self._watch()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        with self.log.forgiving("the learning rate is not logged"):
            self._lr = rate(self._trainer.optimizer)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        trainer, state = self._trainer, self._trainer.state
        self.log.step(self._lr, trainer.accelerator.optimizer_step_was_skipped, self._train_columns)
        size = sum(len(sample.ids) for group in self._watched.values() for sample in group)
        trained = (self.log.tokens - self._watched_tokens) / trainer.args.world_size
        spaced = _MOST_POINTS * (state.global_step - self._watched_at) >= state.max_steps
        if trainer.control.should_training_stop or (
            spaced and trained >= _TRAINED_PER_WATCHED * size
        ):
            self._watch()

    def _watch(self) -> None:
        trainer = self._trainer
        self._watched_at, self._watched_tokens = trainer.state.global_step, self.log.tokens
        if not self._watched:
            return
        with self.log.forgiving("earlier stages are not watched"):
            batch = trainer.args.per_device_train_batch_size
            losses = watching.measure(trainer.model, self._watched, batch)
            due = trainer.control.should_log  # Any call of `log` would cancel the trainer's own.
            Trainer.log(trainer, losses)
            trainer.control.should_log = due

    def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.log.saved(Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def on_train_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if args.load_best_model_at_end and state.best_model_checkpoint:
            with self.log.forgiving("the best step is not recorded"):
                self.log.go_back(int(state.best_model_checkpoint.rpartition("-")[2]))
        self.log.saved(args.output_dir, last=True)


def _shuffles(trainer: Trainer) -> bool:
    """Say whether single samples come in a random order; those packed beforehand come together."""
    data = trainer.train_dataset
    try:
        plain = trainer.get_train_dataloader.__func__.__qualname__.startswith("Trainer.")
        single = plain and not (examples.is_packed(data) or examples.is_stream(data))
        return single and type(trainer._get_train_sampler()) is RandomSampler
    except Exception:  # a subclass may sample in any way, and then nothing is claimed
        return False
