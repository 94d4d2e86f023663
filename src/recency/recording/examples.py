"""Read a trainer's datasets outside its training: their samples, their columns, their identity."""

import gc
import hashlib
import itertools
import sys
import uuid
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
    """Hash a dataset's length and some of its examples. A stream is never the same twice."""
    if is_stream(data):
        return uuid.uuid4().hex
    with undisturbed():
        some = [data[at] for at in np.linspace(0, len(data) - 1, _TRIED).astype(int).tolist()]
    ids = [plain(e.get("input_ids", dict(e))) if isinstance(e, Mapping) else e for e in some]
    return hashlib.sha256(repr([len(data), ids]).encode()).hexdigest()[:32]


def _key(sample: Sample) -> bytes:
    """Hash the tokens up to the last label, which neither padding nor packing changes."""
    ids = sample.ids[: np.flatnonzero(sample.labelled)[-1] + 1]
    return hashlib.blake2b(ids.tobytes(), digest_size=12).digest()


class Columns:
    """Finds a dataset's own columns for a sample by its tokens, which is all that a batch has left.

    Args:
        trainer: The trainer whose collator makes the samples.
        data: One of its datasets.
        names: The columns to find.
        paired: Whether each example has a rejected answer too.
    """

    def __init__(self, trainer: "Trainer", data: Any, names: Sequence[str], paired: bool) -> None:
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
            self._values = self._before_packing(data) if missing else self._index(data)

    def __call__(self, sample: Sample) -> dict[str, Any]:
        """Return a sample's columns. Rows that have the same tokens take turns."""
        rows = self._values.get(_key(sample)) or [(None,) * len(self._names)]
        rows.append(rows.pop(0))
        return dict(zip(self._names, rows[-1], strict=True))

    def _keys(self, example: Any) -> Iterator[bytes]:
        return (_key(s) for _, s in split_batch(collated(self._trainer, example), self._paired))

    def _index(self, data: Any) -> dict[bytes, list[tuple[Any, ...]]]:
        index: dict[bytes, list[tuple[Any, ...]]] = {}
        for example in examples(data):
            for key in self._keys(example):
                index.setdefault(key, []).append(tuple(plain(example[n]) for n in self._names))
        return index

    def _before_packing(self, packed: Any) -> dict[bytes, list[tuple[Any, ...]]]:
        """Take the columns from the datasets in memory whose examples tokenize to these samples.

        TRL keeps no reference to the dataset that it was given, so that has to be searched for.
        """
        wanted = {key for example in examples(packed) for key in self._keys(example)}
        kind = sys.modules["datasets"].Dataset
        found: dict[bytes, list[tuple[Any, ...]]] = {}
        for data in [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]:
            if not {*self._names} <= {*data.column_names} or not self._may_hold(data, wanted):
                continue
            for key, rows in self._index(self._tokenized(data)).items():
                if key in wanted and not any(row in rows for row in found.setdefault(key, rows)):
                    raise RecencyError(
                        f"Two datasets in memory give one sample different values of "
                        f"{', '.join(self._names)}. Delete the one that you do not train on."
                    )
        if 2 * len(found) <= len(wanted):
            raise RecencyError(
                f"Packing has dropped the columns {', '.join(self._names)}, and no dataset in "
                "memory has them for these samples. Hold the dataset in a variable until "
                "log_exposures is called, and pack with the strategy bfd, which keeps samples "
                "whole."
            )
        return found

    def _may_hold(self, data: Any, wanted: set[bytes]) -> bool:
        places = np.unique(np.linspace(0, len(data) - 1, _TRIED).astype(int))
        try:
            some = self._tokenized(data.select(places))
            return not wanted.isdisjoint(itertools.chain(*map(self._keys, examples(some))))
        except Exception:  # It is some other dataset, which this trainer cannot even read.
            return False

    def _tokenized(self, data: Any) -> Any:
        trainer = self._trainer
        return trainer._prepare_dataset(
            data, trainer.processing_class, trainer.args, False, None, "kept"
        )
