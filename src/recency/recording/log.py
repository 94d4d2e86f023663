"""Write the log that `recency audit --documents` reads, with the record of the run beside it."""

import itertools
import os
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from transformers import PreTrainedTokenizerBase

from recency.plumbing.errors import RecencyError, first_line
from recency.recording import files, record
from recency.recording.batches import split_batch
from recency.recording.origins import find_origin, free_name, hub_revision, up_to
from recency.recording.record import END, LOG_FORMAT, SAVE, START, Mark
from recency.recording.samples import Sample
from recency.recording.weights import Fingerprint, fingerprint

_MOST_HELD_OUT = 10_000
_OWN_COLUMNS = "step stage lr shuffled text input_ids labelled format_version".split()
_FAULT = "a fault of the logger left some samples out"
Batch = Mapping[str, Any]


class ExposureLog:
    """The log of a training loop of your own. No fault of it stops the training: it warns instead.

    Call `add` with each batch, `step` after each step of the optimizer and before the scheduler's,
    and `saved` whenever you save the model. Under `torch.distributed`, every process makes the same
    calls and the first one writes.

    Args:
        path: A JSON lines file. An earlier log that loses rows is kept as `<name>.old1`.
        tokenizer: The tokenizer that made the batches.
        start: The steps already taken, when resuming. Later rows of an earlier log are dropped.
        shuffled: Whether the samples come in a random order, which makes an audit's tests exact.
        model: The model in training. With it the log records its weights, and goes on as a new
            stage if it ended on those weights.
        stage: The stage's name; by default its number.
        keep: Further keys of each batch to log, with one value for each of its rows.
        data: What identifies the dataset. Resuming with another value begins a new stage.

    Attributes:
        path: The log's whole path.
        tokens: How many tokens all the processes have logged since this object was made.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: PreTrainedTokenizerBase,
        start: int = 0,
        shuffled: bool = False,
        *,
        model: torch.nn.Module | None = None,
        stage: str | None = None,
        keep: Sequence[str] = (),
        data: str | None = None,
    ) -> None:
        self.path, self._model, self._keep = log_path(path), model, kept_columns(keep)
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        self._waiting: list[files.Row] = []
        self._faults: set[str] = set()
        self._marks: list[Mark] = []
        self._writes, self.tokens = False, 0
        name = "" if stage is None else str(stage)
        self._now = Mark(
            START, name, start, start, 0, shuffled=shuffled, data=data, keep=self._keep
        )
        weights = self._weights()
        if not distributed.is_initialized() or distributed.get_rank() == 0:
            with self.forgiving("nothing will be logged"):
                self._begin(weights)
                self._writes = True

    @property
    def stage(self) -> str:
        """The name under which rows are logged. Only the process that writes knows it."""
        return self._now.stage

    @contextmanager
    def forgiving(self, outcome: str, loses_rows: bool = False) -> Iterator[None]:
        """Turn any error inside into a warning that ends in `outcome`, once for each outcome.

        With `loses_rows`, the record says from then on that the log is not whole.
        """
        try:
            yield
        except Exception as error:  # whatever it is, the user's training matters more
            if loses_rows:
                self._now = replace(self._now, gap=self._now.gap or _FAULT)
            if outcome not in self._faults:
                self._faults.add(outcome)
                warnings.warn(f"{self.path}: {first_line(error)}; {outcome}.", stacklevel=4)

    def _weights(self) -> Fingerprint | None:
        with self.forgiving("the weights are not recorded"):
            return None if self._model is None else fingerprint(self._model)
        return None

    def _begin(self, weights: Fingerprint | None) -> None:
        """Find the moment of the earlier log from which this training goes on, and cut it there."""
        now, marks = self._now, record.read_record(self.path)
        origin = find_origin(marks, weights, now.own_step)
        if now.own_step and not marks:  # It resumes a log of format 1 or 2, or has none.
            origin = now
        marks = up_to(marks, origin.step) if origin else []
        step = origin.step if origin else 0
        last, digest, copy = files.cut_back(self.path, step, marks)
        resumes = origin is not None and 0 < now.own_step == origin.own_step
        if copy and not resumes:
            reason = f"those of its step {step}" if step else "not those on which it ended"
            self._say(f"the weights are {reason}, so the earlier log was moved to {copy.name}")
        gap = origin.gap if origin else None
        if now.own_step and last < (step or now.own_step):
            gap = f"training resumed after step {now.own_step}, and the log lacks earlier steps"
        if gap and gap not in {mark.gap for mark in marks}:
            self._say(gap)
        self._marks = marks
        self._now = replace(now, step=step or now.own_step, digest=digest, gap=gap)
        same = origin and marks and now.data == origin.data and now.stage in ("", origin.stage)
        if origin and resumes and same:
            self._now = replace(self._now, stage=origin.stage)
            return
        taken = {mark.stage for mark in marks} or ({record.FIRST_STAGE} if last else set())
        self._now = replace(self._now, stage=free_name(now.stage, taken))
        source = getattr(self._model, "name_or_path", None)
        self._mark(START, weights, source, hub_revision(self._model, weights))

    def _say(self, text: str) -> None:
        warnings.warn(f"{self.path}: {text}.", stacklevel=4)

    def _mark(
        self, event: str, weights: Fingerprint | None, model: Any, revision: str | None = None
    ) -> None:
        if model and Path(model).is_dir():
            model = f"./{Path(os.path.relpath(model, self.path.parent)).as_posix()}"
        elif event != START or not model or Path(model).is_absolute():
            model = None  # Only the model that a stage starts from may be on the hub.
        mark = replace(self._now, event=event, weights=weights, model=model, revision=revision)
        files.append(record.record_path(self.path), [mark.to_json()])
        self._marks.append(mark)

    def add(self, batch: Batch, paired: bool = False) -> None:
        """Note a batch of the current step.

        Args:
            batch: What the model gets: `input_ids`, (row, token), with any `labels`,
                `attention_mask` and `position_ids`, and the keys to keep.
            paired: Whether the second half of the rows are rejected answers, which are left out.
        """
        with self.forgiving("such batches are missing from the log", loses_rows=True):
            self._waiting += list(self._rows(batch, paired))

    def step(
        self,
        lr: float | torch.optim.Optimizer | None,
        skipped: bool = False,
        columns: Callable[[Sample], Mapping[str, Any]] | None = None,
    ) -> None:
        """Write the batches noted since the last call, as the next step.

        Args:
            lr: The step's learning rate, or the optimizer, whose first group gives it.
            skipped: Whether the step changed no weight, as after an overflow in float16.
            columns: What gives a sample its kept columns, if its batch did not have them.
        """
        rows, self._waiting, now = self._waiting, [], self._now
        self._now = now = replace(now, step=now.step + 1, own_step=now.own_step + 1)
        with self.forgiving("some steps are missing from the log", loses_rows=True):
            if distributed.is_initialized():
                shares: list[Any] = [None] * distributed.get_world_size()
                distributed.all_gather_object(shares, (rows, now.gap))
                rows = [row for share, _ in shares for row in share]
                self._now = now = replace(now, gap=next((gap for _, gap in shares if gap), None))
            self.tokens += sum(len(row["input_ids"]) for row in rows)
            if not self._writes or skipped:
                return
            about = {"step": now.step, "stage": now.stage, "lr": rate(lr), "shuffled": now.shuffled}
            digest = now.digest
            for row in rows:
                digest = record.add_row(digest, now.step, row["input_ids"], row["labelled"])
                row |= columns(Sample.spanned(row["input_ids"], row["labelled"])) if columns else {}
            files.append(self.path, (about | row for row in rows))
            self._now = replace(now, digest=digest)

    def saved(self, folder: str | os.PathLike[str] | None = None, last: bool = False) -> None:
        """Record the weights as they are now, and the `folder` that they were saved in, if any.

        An audit can confirm only weights that were recorded, so call this after the last step too,
        with `last`. After that, weights that have changed without the log are not recorded.
        """
        weights = self._weights()
        if not self._writes:
            return
        with self.forgiving("the weights are not recorded"):
            ended = self._marks[-1] if self._marks and self._marks[-1].event == END else None
            if not ended or ended.step != self._now.step:
                self._mark(END if last else SAVE, weights, folder)
            elif record.locate([ended], weights):
                self._mark(END, ended.weights, folder)

    def hold_out(self, batches: Iterable[Batch], paired: bool = False) -> None:
        """Write the first 10,000 samples of batches that are never trained on, beside the log."""
        if not self._writes:
            return
        with self.forgiving("no held-out samples are written"), undisturbed():
            every = (row for batch in batches for row in self._rows(batch, paired))
            rows = [{"stage": self.stage} | row for row in itertools.islice(every, _MOST_HELD_OUT)]
            path = record.held_out_path(self.path)
            others = (row for row in files.read_rows(path) if files.stage_of(row) != self.stage)
            files.rewrite(path, itertools.chain(others, rows))

    def go_back(self, step: int) -> None:
        """Note that the model has gone back to its checkpoint of the trainer's `step`.

        The later rows stay, so that training can still resume from a later checkpoint.
        """
        saves = (mark for mark in self._marks if (mark.stage, mark.own_step) == (self.stage, step))
        self._now = next(saves, self._now)

    def warn_unless_kept_outside(self, folder: str) -> None:
        """Warn if the model from which this stage starts is saved nowhere but in `folder`."""
        now = self._now
        if not self._marks or self._marks[-1].event != START or now.step == self._marks[0].step:
            return
        stale = {mark.model for mark in self._marks if mark.step < now.step}
        names = {m.model for m in self._marks if m.step == now.step and m.model} - stale
        places = [(self.path.parent / name).resolve() for name in names]
        if not any(
            any(place.glob("*.safetensors")) and not place.is_relative_to(Path(folder).resolve())
            for place in places
        ):
            self._say(
                f"the model from which stage {now.stage} starts is saved nowhere outside this "
                "trainer's output_dir, where it can be overwritten or deleted. To have each stage "
                "measured apart, call trainer.save_model(folder) with a new folder after each one"
            )

    def _rows(self, batch: Batch, paired: bool) -> Iterator[files.Row]:
        for row, sample in split_batch(batch, paired):
            kept = {name: plain(batch[name][row]) for name in self._keep if name in batch}
            tokens = {"input_ids": sample.ids.tolist(), "labelled": sample.spans()}
            text = sample.text(self._tokenizer)
            yield {**kept, "text": text, **tokens, "format_version": LOG_FORMAT}


def log_path(path: str | os.PathLike[str]) -> Path:
    """Return the whole path of a log, and refuse one that is not JSON lines."""
    if Path(path).suffix.lower() != ".jsonl":
        raise RecencyError(f"The log is JSON lines. Give {path} the suffix .jsonl.")
    return Path(path).expanduser().absolute()


def kept_columns(keep: Sequence[str]) -> list[str]:
    """Return the columns to keep as a list, and refuse one that a log has of its own."""
    names = [keep] if isinstance(keep, str) else list(keep)
    if clash := next((name for name in names if name.casefold() in _OWN_COLUMNS), None):
        raise RecencyError(f"The log has a column {clash} of its own. Rename yours to keep it.")
    return names


def plain(value: Any) -> Any:
    """Turn a tensor or an array into Python's own values."""
    return value.tolist() if hasattr(value, "tolist") else value


def rate(source: Any) -> float | None:
    """Return a learning rate, given as a number or by an optimizer's first group."""
    given = source.param_groups[0]["lr"] if hasattr(source, "param_groups") else source
    return None if given is None else float(given)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Put back the random numbers that a loader or a collator draws, which training needs."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
