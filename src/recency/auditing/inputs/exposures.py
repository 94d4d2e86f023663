"""Write the log that `recency audit --documents` reads, from a `Trainer` or from a plain loop."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed
from torch.utils.data import IterableDataset, RandomSampler
from transformers import PreTrainedTokenizerBase, TrainerCallback

from recency.auditing.inputs.batches import split_batch
from recency.auditing.inputs.samples import LOG_FORMAT, Sample, held_out_path
from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import back_up, replacing

if TYPE_CHECKING:
    from transformers import Trainer

_MOST_HELD_OUT = 10_000
Batch = Mapping[str, Any]


class ExposureLog:
    """The log of a training loop of your own. No fault of it stops the training: it warns instead.

    Call `add` with each batch, and `step` after each step of the optimizer, before the scheduler's.
    Under `torch.distributed`, every process makes the same calls and the first one writes.

    Args:
        path: A JSON lines file. An earlier log that loses rows is kept as `<name>.old1`.
        tokenizer: The tokenizer that made the batches.
        start: The steps already taken, when resuming. Later rows of an earlier log are dropped.
        shuffled: Whether the samples come in a random order, which makes an audit's tests exact.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: PreTrainedTokenizerBase,
        start: int = 0,
        shuffled: bool = False,
    ) -> None:
        self._path, self._steps, self._shuffled = _log_path(path), start, shuffled
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        self._waiting: list[dict[str, Any]] = []
        self._faults: set[str] = set()
        self._writes = False
        if not distributed.is_initialized() or distributed.get_rank() == 0:
            with self.forgiving("nothing will be logged"):
                _keep_until(self._path, start)
                if not start and held_out_path(self._path).exists():  # it is an earlier run's
                    back_up(held_out_path(self._path))
                    held_out_path(self._path).unlink()
                self._writes = True

    @contextmanager
    def forgiving(self, outcome: str) -> Iterator[None]:
        """Turn any error inside into a warning that ends in `outcome`, once for each outcome."""
        try:
            yield
        except Exception as error:  # whatever it is, the user's training matters more
            if outcome not in self._faults:
                self._faults.add(outcome)
                warnings.warn(f"{self._path}: {first_line(error)}; {outcome}.", stacklevel=4)

    def add(self, batch: Batch, paired: bool = False) -> None:
        """Note a batch of the current step.

        Args:
            batch: What the model gets: `input_ids`, (row, token), with any `labels`,
                `attention_mask` and `position_ids`.
            paired: Whether the second half of the rows are rejected answers, which are left out.
        """
        with self.forgiving("such batches are missing from the log"):
            self._waiting += list(map(self._row, split_batch(batch, paired)))

    def step(self, lr: float | torch.optim.Optimizer | None, skipped: bool = False) -> None:
        """Write the batches noted since the last call, as the next step.

        Args:
            lr: The step's learning rate, or the optimizer, whose first group gives it.
            skipped: Whether the step changed no weight, as after an overflow in float16.
        """
        rows, self._waiting, self._steps = self._waiting, [], self._steps + 1
        with self.forgiving("some steps are missing from the log"):
            if distributed.is_initialized():
                shares: list[Any] = [None] * distributed.get_world_size()
                distributed.all_gather_object(shares, rows)
                rows = [row for share in shares for row in share]
            if self._writes and not skipped:
                about = {"step": self._steps, "lr": _rate(lr), "shuffled": self._shuffled}
                with self._path.open("a", encoding="utf-8") as file:
                    file.write("".join(_line(about | row) for row in rows))

    def hold_out(self, batches: Iterable[Batch], paired: bool = False) -> None:
        """Write the first 10,000 samples of batches that are never trained on, beside the log."""
        if not self._writes:
            return
        # Going through a data loader draws a random number, which would change the training.
        with self.forgiving("no held-out samples are written"), torch.random.fork_rng([]):
            samples = (sample for batch in batches for sample in split_batch(batch, paired))
            text = "".join(_line(self._row(sample)) for sample in islice(samples, _MOST_HELD_OUT))
            if (path := held_out_path(self._path)).exists() and path.read_bytes() != text.encode():
                back_up(path)
            with replacing(path) as draft:
                draft.write_bytes(text.encode())

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, because the model went back to its weights of that step."""
        if self._writes and step < self._steps:
            with self.forgiving(f"the log still goes on past step {step}"):
                _keep_until(self._path, step)
        self._steps = step

    def _row(self, sample: Sample) -> dict[str, Any]:
        tokens = {"input_ids": sample.ids.tolist(), "labelled": sample.spans()}
        return {"text": sample.text(self._tokenizer), **tokens, "format_version": LOG_FORMAT}


def log_exposures(
    trainer: "Trainer",
    path: str | os.PathLike[str],
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> None:
    """Make a trainer log each sample that it trains on. Call this before `trainer.train()`.

    It reads the batches that the model really gets, so shuffling, accumulation, epochs, packing and
    several processes need no care. The evaluation set is written beside the log, as never trained.
    docs/logs.md describes both files.

    Args:
        trainer: A `Trainer`, or a subclass whose batches have `input_ids`, such as TRL's.
        path: A JSON lines file. An earlier log that loses rows is kept as `<name>.old1`.
        tokenizer: By default the trainer's `processing_class`, or its collator's tokenizer.
    """
    tokenizer = (
        tokenizer or trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    )
    if tokenizer is None:
        raise RecencyError(
            "This trainer has no tokenizer. Pass it: log_exposures(trainer, path, tokenizer)."
        )
    if any(isinstance(callback, _Logging) for callback in trainer.callback_handler.callbacks):
        raise RecencyError("This trainer already has a log. Call log_exposures once.")
    callback, step = _Logging(trainer, _log_path(path), tokenizer), trainer.training_step

    def training_step(model: torch.nn.Module, inputs: Batch, *more: Any, **named: Any) -> Any:

        callback.log.add(inputs, callback.paired)
        return step(model, inputs, *more, **named)

    trainer.training_step = training_step
    trainer.add_callback(callback)


class _Logging(TrainerCallback):
    """Drives an `ExposureLog` from a trainer's events."""

    log: ExposureLog

    def __init__(self, trainer: "Trainer", path: Path, tokenizer: PreTrainedTokenizerBase) -> None:
        self._trainer, self._path, self._tokenizer = trainer, path, tokenizer
        self._lr: float | None = None
        self.paired = any(kind.__name__ == "DPOTrainer" for kind in type(trainer).__mro__)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        start, shuffled = self._trainer.state.global_step, _shuffles(self._trainer)
        self.log = ExposureLog(self._path, self._tokenizer, start, shuffled)
        if self._trainer.eval_dataset is not None:
            self.log.hold_out(_evaluation_batches(self._trainer), self.paired)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        with self.log.forgiving("the learning rate is not logged"):
            self._lr = _rate(self._trainer.optimizer)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.log.step(self._lr, self._trainer.accelerator.optimizer_step_was_skipped)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        best = self._trainer.state.best_model_checkpoint
        if self._trainer.args.load_best_model_at_end and best:
            with self.log.forgiving("the log goes on past the best step"):
                self.log.rewind(int(best.rpartition("-")[2]))


def _shuffles(trainer: "Trainer") -> bool:
    """Say whether single samples come in a random order; those packed beforehand come together."""
    try:
        packed = "seq_lengths" in (getattr(trainer.train_dataset, "column_names", None) or ())
        streamed = isinstance(trainer.train_dataset, IterableDataset)
        plain = trainer.get_train_dataloader.__func__.__qualname__.startswith("Trainer.")
        sampler = trainer._get_train_sampler() if plain and not (packed or streamed) else None
    except Exception:  # a subclass may sample in any way, and then nothing is claimed
        return False
    return type(sampler) is RandomSampler


def _evaluation_batches(trainer: "Trainer") -> Iterator[Batch]:
    collate, given = (
        trainer._get_collator_with_removed_columns(trainer.data_collator),
        trainer.eval_dataset,
    )
    for data in given.values() if isinstance(given, dict) else [given]:
        streamed = isinstance(data, IterableDataset)
        for example in data if streamed else map(data.__getitem__, range(len(data))):
            yield collate([example])


def _log_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix.lower() != ".jsonl":
        raise RecencyError(f"The log is JSON lines. Give {path} the suffix .jsonl.")
    return Path(path).expanduser()


def _rate(source: Any) -> float | None:
    rate = source.param_groups[0]["lr"] if hasattr(source, "param_groups") else source
    return None if rate is None else float(rate)


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n"


def _keep_until(path: Path, step: int) -> None:
    """Leave in `path` its whole lines up to `step`, and back it up if that loses any."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    last = 0
    with replacing(path) as draft, draft.open("wb") as kept, path.open("rb") as earlier:
        for line in earlier:
            if not step or not line.endswith(b"\n") or (logged := json.loads(line)["step"]) > step:
                back_up(path)
                break
            kept.write(line)
            last = logged
    if last < step:
        warnings.warn(
            f"Training resumes at step {step}, and {path} ends at {last}. An audit will not know "
            "of the exposures between them.",
            stacklevel=2,
        )
