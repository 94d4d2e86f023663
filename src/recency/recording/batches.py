"""Take a training batch apart into its samples, however it was padded or packed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from recency.plumbing.errors import RecencyError
from recency.recording.samples import NO_LABEL, Sample


def split_batch(batch: Mapping[str, Any], paired: bool = False) -> Iterator[tuple[int, Sample]]:
    """Yield each sample of a batch that the model learns from, unpadded, after its row's number.

    Args:
        batch: `input_ids`, (row, token), and whichever of `labels`, `attention_mask`,
            `position_ids` and the marks of packing the collator gave. With no `labels` or
            `completion_mask`, every token counts as labelled.
        paired: Whether the second half of the rows are rejected answers, as in DPO. Those are left
            out, as are KTO's undesirable answers and samples with no labelled token.
    """
    if "input_ids" not in batch:
        raise RecencyError("a batch has no input_ids")
    ids = np.atleast_2d(_array(batch["input_ids"]))
    real, labelled = np.ones((2, *ids.shape), bool)
    mask = batch.get("attention_mask")
    if mask is not None and np.ndim(mask) <= 2:
        real = _array(mask).reshape(ids.shape) != 0
    rows = np.arange(len(ids) // 2 if paired else len(ids))
    if batch.get("labels") is not None:
        labelled = _array(batch["labels"]).reshape(ids.shape) != NO_LABEL
    elif "completion_mask" in batch:
        labelled = _array(batch["completion_mask"]) != 0
        rows = rows[_array(batch["label"]).astype(bool)] if "label" in batch else rows
    marks = np.stack(list(_marks(batch, ids.shape)))
    positions = batch.get("position_ids")
    if positions is not None:
        positions = np.atleast_2d(_array(positions))
        positions = np.broadcast_to(positions, (*positions.shape[:-2], *ids.shape))
    for row in rows:
        kept = np.flatnonzero(real[row])
        starts = np.diff(marks[:, row, kept]).any(0)
        if positions is not None and len(kept):
            starts |= _restarts(np.atleast_2d(positions[..., row, :])[:, kept])
        for part in np.split(kept, np.flatnonzero(starts) + 1):
            sample = Sample.of(ids[row, part], labelled[row, part])
            if sample.labelled.any():
                yield int(row), sample


def _array(value: Any) -> np.ndarray:
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def _marks(batch: Mapping[str, Any], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield (row, token) arrays whose value changes wherever a new sample begins."""
    yield np.zeros(shape, int)
    mask = batch.get("attention_mask")
    if mask is not None and np.ndim(mask) == 4:  # a sample's first token does not see the last one
        square = torch.as_tensor(mask)[:, 0]
        apart = square.diagonal(-1, 1, 2) != square.diagonal(0, 1, 2)[:, 1:]
        yield np.broadcast_to(np.pad(_array(apart).cumsum(1), ((0, 0), (1, 0))), shape)
    elif mask is not None and np.ndim(mask) <= 2:  # such as 1, 1, 2, 2, 0
        yield _array(mask).reshape(shape)
    if batch.get("seq_idx") is not None:
        yield _array(batch["seq_idx"]).reshape(shape)
    places = np.arange(np.prod(shape)).reshape(shape)
    for key in ("cu_seq_lens_q", "cu_seqlens", "seq_lengths", "seq_lens"):
        if (given := batch.get(key)) is None:
            continue
        # There is one list for each row, or one for all the rows laid end to end.
        lists = [_array(part) for part in (given if np.ndim(given[0]) else [given])]
        ends = [
            part[part > 0] if key.startswith("cu") else part[part > 0].cumsum() for part in lists
        ]
        if len(ends) == 1:
            yield np.searchsorted(ends[0], places, "right")
        else:
            yield np.stack([np.searchsorted(part, places[0], "right") for part in ends])


def _restarts(positions: np.ndarray) -> np.ndarray:
    """Say of each token but the first whether the (axis, token) positions begin again there.

    An image's tokens step back on one axis at a time, so all axes must do so together.
    """
    at_first = positions[:, 1:] == positions.min(1, keepdims=True)
    return (np.diff(positions) < 0).all(0) | at_first.all(0)
