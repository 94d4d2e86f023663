"""Make a transformers `Trainer` write the log that `recency audit --documents` reads."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from recency.plumbing.errors import RecencyError
from recency.plumbing.files import back_up, replacing


def log_exposures(trainer: Any, path: str | os.PathLike[str], tokenizer: Any = None) -> None:
    """Before `trainer.train()`: log each trained text with its optimizer step, counted from 1.

    It reads the batches that the model really gets, so shuffling, accumulation, epochs and several
    processes need no care. On resuming, the steps after the checkpoint are dropped. An earlier log
    that loses rows is kept beside it as `<name>.old1`.

    Args:
        trainer: A `Trainer`, or a subclass whose batches have `input_ids`.
        path: A JSON lines file, which gets the keys `step` and `text`.
        tokenizer: By default the trainer's `processing_class`, or its collator's tokenizer.
    """
    tokenizer = (
        tokenizer or trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    )
    if tokenizer is None:
        raise RecencyError(
            "This trainer has no tokenizer. Pass it: log_exposures(trainer, path, tokenizer)."
        )
    if Path(path).suffix.lower() != ".jsonl":
        raise RecencyError(f"The log is JSON lines. Give {path} the suffix .jsonl.")
    if any(isinstance(callback, _Log) for callback in trainer.callback_handler.callbacks):
        raise RecencyError("This trainer already has a log. Call log_exposures once.")
    log, step = _Log(Path(path), getattr(tokenizer, "tokenizer", tokenizer)), trainer.training_step

    def training_step(model: Any, inputs: Mapping[str, Any], *more: Any, **named: Any) -> Any:
        log.note(inputs)
        return step(model, inputs, *more, **named)

    trainer.training_step = training_step
    trainer.add_callback(log)


class _Log(TrainerCallback):
    def __init__(self, path: Path, tokenizer: Any) -> None:
        self._path, self._tokenizer = path, tokenizer
        self._texts: list[str] = []

    def note(self, inputs: Mapping[str, Any]) -> None:
        if "input_ids" not in inputs:
            raise RecencyError("log_exposures needs batches with input_ids.")
        self._texts += (
            self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            for tokens in map(self._trimmed, _sequences(inputs))
        )

    def _trimmed(self, tokens: list[int]) -> list[int]:
        """Without padding, BOS or EOS at its ends. Special tokens inside are part of the text."""
        ends = {getattr(self._tokenizer, f"{kind}_token_id") for kind in ("pad", "bos", "eos")}
        inner = [at for at, token in enumerate(tokens) if token not in ends]
        return tokens[inner[0] : inner[-1] + 1] if inner else []

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._texts = []
        if state.is_world_process_zero:
            _keep_until(self._path, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        texts, self._texts = gather_object(self._texts), []
        if state.is_world_process_zero:
            rows = ({"step": state.global_step, "text": text} for text in texts)
            with self._path.open("a", encoding="utf-8") as file:
                file.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _sequences(inputs: Mapping[str, Any]) -> Iterator[list[int]]:
    """Each sample's tokens. A row of several, packed with no padding, restarts its positions."""
    masks, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    for row, tokens in enumerate(inputs["input_ids"].tolist()):
        real = masks[row].tolist() if masks is not None and masks.dim() == 2 else [1] * len(tokens)
        places = (
            [1] * len(tokens) if positions is None else positions[row % len(positions)].tolist()
        )
        sample: list[int] = []
        for token, kept, place in zip(tokens, real, places, strict=True):
            if sample and place == 0:
                yield sample
                sample = []
            sample += [token] * bool(kept)
        if sample:
            yield sample


def _keep_until(path: Path, step: int) -> None:
    """Leave the whole lines of `path` up to `step`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    last = 0
    with replacing(path) as draft, draft.open("wb") as kept, path.open("rb") as earlier:
        for line in earlier:
            if not step or not line.endswith(b"\n") or (found := json.loads(line)["step"]) > step:
                back_up(path)
                break
            kept.write(line)
            last = found
    if last < step:
        warnings.warn(
            f"Training resumes at step {step}, and {path} ends at {last}. An audit will not know "
            "of the exposures between them.",
            stacklevel=2,
        )
