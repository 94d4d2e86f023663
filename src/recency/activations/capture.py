"""Run prompts through a model, and stage its block outputs and logit statistics."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recency.activations.positions import Probed
from recency.activations.staging import HALF_MAX, stage
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.settings.footprint import CAPTURE_BATCH


def logit_statistics(logits: Tensor) -> Tensor:
    """Summarise each row of (row, vocabulary) `logits`, which are overwritten to save memory.

    Returns:
        The seven statistics of the paper's Appendix D, (row, 7), in the order of
        `store.LOGIT_STATISTICS`.
    """
    mean, top = logits.mean(1, keepdim=True), logits.amax(1, keepdim=True)
    centred = logits.sub_(mean)
    square = centred.square()
    variance = square.mean(1)
    scratch = square * centred
    skewness = scratch.mean(1) / variance**1.5
    kurtosis = square.square_().mean(1) / variance**2 - 3
    shifted = centred.sub_(top - mean)
    odds = torch.exp(shifted, out=scratch)
    total = odds.sum(1)
    entropy = total.log() - odds.mul_(shifted).sum(1) / total
    top, mean = top[:, 0], mean[:, 0]
    return torch.stack(
        [entropy, top, top + total.log(), mean, variance.sqrt(), skewness, kurtosis], 1
    )


@torch.no_grad()
def capture(
    runner: Runner,
    texts: Sequence[Probed],
    layers: Sequence[int],
    folder: Path,
    index: int = 0,
    *,
    site: str = "resid",
    statistics: bool = True,
    processes: ProcessGroup | None = None,
    batch: int | None = None,
    label: str | None = None,
    setting: str = "compute.micro_batch",
) -> None:
    """Run sequences through a model in batches, and write their block outputs to a folder.

    Args:
        runner: The model to run.
        texts: One or more texts for each entity, whose kept positions are joined in turn.
        layers: The blocks whose outputs to keep.
        folder: The staging folder, which `store.write_store` turns into a cache.
        index: The slice of the view's extra dimension that these sequences fill.
        site: What to keep of those blocks, as in the setting `capture.site`.
        statistics: Whether to stage `logit_statistics` at those positions too.
        processes: The processes that share out the batches, if there are several.
        batch: The number of sequences in one forward pass, or None for the usual.
        label: The progress bar's label. Without one, no bar is shown.
        setting: What the user calls `batch`, for the message when memory runs out.
    """
    size = batch or CAPTURE_BATCH
    starts = range(0, len(texts[0].sequences), size)
    starts = starts[processes.rank :: processes.size] if processes else starts
    folder.mkdir(parents=True, exist_ok=True)
    pending: Future | None = None

    def read(part: Probed, start: int) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            done = runner.run(part.sequences[start : start + size], layers, site=site)
        except torch.OutOfMemoryError:
            raise RecencyError(f"The GPU ran out of memory. Set {setting} below {size}.") from None
        where = torch.from_numpy(part.positions[start : start + size]).to(runner.device)
        rows = done.paths.gather(1, where)
        resid = narrowed([done.blocks[layer] for layer in layers], rows.T)
        if not statistics:
            return resid, None
        distinct, back = rows.unique(return_inverse=True)
        chunks = runner.logits_in_chunks(done, distinct)
        return resid, torch.cat([logit_statistics(c.float()) for c in chunks])[back].cpu().numpy()

    with ThreadPoolExecutor(1) as writer:
        for start in progress(starts, label):
            resids, summaries = zip(*(read(part, start) for part in texts), strict=True)
            resid = resids[0] if len(texts) == 1 else np.concatenate(resids, axis=1)
            stats = np.concatenate(summaries, axis=1) if statistics else None
            if pending:
                pending.result()
            pending = writer.submit(stage, folder, index, start, resid, stats)
        if pending:
            pending.result()


def narrowed(outputs: list[Tensor], rows: Tensor) -> np.ndarray:
    """Gather some rows of each layer's states, in float16 unless any state would overflow it.

    Args:
        outputs: The states of each layer, each (row, hidden).
        rows: The indexes of the rows to keep, in any shape.

    Returns:
        An array of shape (layer, *rows.shape, hidden), in float16 or else float32.
    """
    largest = torch.stack([torch.stack(states.aminmax()) for states in outputs]).abs().max()
    if not largest.isfinite():
        raise RecencyError("The model's activations are not finite. Check or retrain its weights.")
    dtype = torch.float16 if largest < HALF_MAX else torch.float32
    resid = outputs[0].new_empty((len(outputs), rows.numel(), outputs[0].shape[1]), dtype=dtype)
    for target, states in zip(resid, outputs, strict=True):
        torch.index_select(states.to(dtype), 0, rows.flatten(), out=target)
    return resid.unflatten(1, rows.shape).cpu().numpy()
