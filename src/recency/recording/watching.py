"""Measure, while a stage trains, the loss on a fixed sample of what earlier stages learned."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from recency.recording import files, record
from recency.recording.samples import NO_LABEL, Sample

SAMPLES = 16  # of each stage and source, trained and held out
_MOST_SOURCES = 20  # A column with more values, such as an id, is no source.
Watched = Mapping[str, Sequence[Sample]]


def draw(log: Path, stage: str) -> Watched:
    """Choose the samples to watch, by the names under which their losses are to be logged.

    They are those with the least hashes, so every later stage watches the same ones.
    """
    keep = {mark.stage: mark.keep for mark in record.read_record(log)}
    groups: dict[tuple[str, str, str], dict[str, dict[bytes, Sample]]] = {}
    for kind, path in (("trained", log), ("held_out", record.held_out_path(log))):
        for row in files.read_rows(path):
            if (earlier := files.stage_of(row)) == stage or "input_ids" not in row:
                continue
            sample = Sample.spanned(row["input_ids"], row["labelled"])
            key = hashlib.blake2b(sample.key, digest_size=12).digest()
            for column in ("", *keep.get(earlier, ())):
                levels = groups.setdefault((earlier, kind, column), {})
                if len(levels) <= _MOST_SOURCES:
                    chosen = levels.setdefault(str(row.get(column, "all")), {})
                    chosen[key] = sample
                    if len(chosen) > SAMPLES:
                        del chosen[max(chosen)]
    sources = {key: levels for key, levels in groups.items() if len(levels) <= _MOST_SOURCES}
    by_source = {(earlier, kind) for earlier, kind, column in sources if column}
    watched: dict[str, list[Sample]] = {}
    for (earlier, kind, column), levels in sources.items():
        for level, chosen in levels.items() if column or (earlier, kind) not in by_source else ():
            parts = (earlier, f"{column}_{level}" if column else level, kind)
            name = "/".join(re.sub(r"[^\w-]+", "_", part) for part in parts)  # It may name a file.
            watched[f"eval_recency/{name}"] = [chosen[key] for key in sorted(chosen)]
    return watched


@torch.no_grad()
def measure(model: torch.nn.Module, watched: Watched, batch: int) -> dict[str, float]:
    """Return each group's mean loss in nats a token, and leave the model's modes as they were."""
    modes, device = {part: part.training for part in model.modules()}, _device(model)
    distinct = {sample.key: sample for group in watched.values() for sample in group}
    samples, losses = sorted(distinct.values(), key=lambda sample: len(sample.ids)), {}
    model.eval()
    try:
        for at in range(0, len(samples), batch):
            some = samples[at : at + batch]
            rows = [torch.from_numpy(sample.ids).long() for sample in some]
            ids = pad_sequence(rows, batch_first=True).to(device)
            mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True).to(device)
            logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
            for sample, row, own in zip(some, rows, logits[:, -ids.shape[1] :], strict=True):
                labels = row.masked_fill(~torch.from_numpy(sample.labelled), NO_LABEL)[1:]
                predicted = own[: len(labels)].float()
                loss = torch.nn.functional.cross_entropy(predicted, labels.to(own.device))
                losses[sample.key] = loss.item()
    finally:
        for part, training in modes.items():
            part.training = training
    return {
        name: sum(losses[sample.key] for sample in group) / len(group)
        for name, group in watched.items()
    }


def _device(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device
