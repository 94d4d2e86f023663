"""Read a trainer's datasets outside its training: their samples, their columns, their identity."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import IterableDataset

from recency.plumbing.errors import RecencyError
from recency.recording.batches import split_batch
from recency.recording.log import Batch, plain, undisturbed
from recency.recording.samples import Sample

if TYPE_CHECKING:
    from transformers import Trainer

_TRIED = 32  # examples, by which a dataset is known


def is_stream(data: Any) -> bool:
    """Say whether a dataset can only be iterated over."""
    return isinstance(data, IterableDataset) or not hasattr(data, "__len__")


def examples(data: Any) -> Iterable[Any]:
    """Return a dataset's examples, in order."""
    return data if is_stream(data) else map(data.__getitem__, range(len(data)))


def collated(trainer: "Trainer", example: Any) -> Batch:
    """Return the batch that a trainer makes of one example."""
    return trainer._get_collator_with_removed_columns(trainer.data_collator)([example])


def is_packed(data: Any) -> bool:
    """Say whether TRL has joined a dataset's samples into rows, which drops its other columns."""
    return "seq_lengths" in (getattr(data, "column_names", None) or ())


def identity(data: Any) -> str:
    """Hash a dataset's length and some of its examples. All streams count as one."""
    if is_stream(data):
        return "stream"
    with undisturbed():
        some = [data[at] for at in np.linspace(0, len(data) - 1, _TRIED).astype(int).tolist()]
    ids = [plain(e.get("input_ids", dict(e))) if isinstance(e, Mapping) else e for e in some]
    return hashlib.sha256(repr([len(data), ids]).encode()).hexdigest()[:32]


def _key(sample: Sample) -> bytes:
    """Hash the tokens up to the last label, which neither padding nor packing changes."""
    ids = sample.ids[: np.flatnonzero(sample.labelled)[-1] + 1]
    return hashlib.blake2b(ids.tobytes(), digest_size=12).digest()


class KeptColumns:
    """Finds a dataset's own columns for a sample by its tokens, which is all that a batch has left.

    Args:
        trainer: The trainer whose collator makes the samples.
        data: One of its datasets.
        names: The columns to find.
        paired: Whether each example has a rejected answer too.
        unpacked: The datasets as they were before packing, which are read if `data` is packed.
    """

    def __init__(
        self,
        trainer: "Trainer",
        data: Any,
        names: Sequence[str],
        paired: bool,
        unpacked: Sequence[Any] | None = None,
    ) -> None:
        self._trainer, self._names, self._paired = trainer, list(names), paired
        if is_stream(data):
            raise RecencyError(
                "keep needs a dataset with a length, and this one is a stream. Leave out keep, or "
                "train each source as a stage of its own."
            )
        with undisturbed():
            missing = [name for name in names if name not in data[0]]
            if missing and not getattr(trainer.args, "packing", False):
                raise RecencyError(
                    f"The trainer's dataset has no column {missing[0]} to keep. It has "
                    f"{', '.join(data[0])}. Leave that column in when you tokenize."
                )
            self._values = (
                self._before_packing(data, unpacked or ())
                if missing
                else self._index(examples(data))
            )

    def __call__(self, sample: Sample) -> dict[str, Any]:
        """Return a sample's columns. Rows that have the same tokens take turns."""
        rows = self._values.get(_key(sample)) or [(None,) * len(self._names)]
        rows.append(rows.pop(0))
        return dict(zip(self._names, rows[-1], strict=True))

    def _keys(self, example: Any) -> Iterator[bytes]:
        return (_key(s) for _, s in split_batch(collated(self._trainer, example), self._paired))

    def _index(self, rows: Iterable[Any]) -> dict[bytes, list[tuple[Any, ...]]]:
        index: dict[bytes, list[tuple[Any, ...]]] = {}
        for example in rows:
            for key in self._keys(example):
                index.setdefault(key, []).append(tuple(plain(example[n]) for n in self._names))
        return index

    def _before_packing(
        self, packed: Any, unpacked: Sequence[Any]
    ) -> dict[bytes, list[tuple[Any, ...]]]:
        """Take the columns from the user's datasets, tokenized as the trainer tokenized them."""
        trainer, names = self._trainer, ", ".join(self._names)
        how = trainer.processing_class, trainer.args, False
        formatting = getattr(trainer, "_formatting_func", None)
        found = self._index(
            example
            for data in unpacked
            if {*self._names} <= {*data.column_names}
            for example in examples(trainer._prepare_dataset(data, *how, formatting, "kept"))
        )
        wanted = {key for example in examples(packed) for key in self._keys(example)}
        if 2 * len(wanted & found.keys()) <= len(wanted):
            raise RecencyError(
                f"Packing has dropped the columns {names}. Pass the datasets that have them, as in "
                "log_exposures(..., dataset=[train, evaluation]), and pack with the strategy bfd, "
                "which keeps samples whole."
            )
        return found
