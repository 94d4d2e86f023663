"""Find what a new training goes on from: a moment of the earlier log, or a commit on the hub."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from recency.recording.record import SAVE, START, Mark, locate
from recency.recording.weights import Fingerprint, fingerprint_of_files, same_weights


def find_origin(marks: Sequence[Mark], weights: Fingerprint | None, start: int) -> Mark | None:
    """Return the recorded moment that training goes on from, after `start` steps of its own.

    Where weights cannot be compared, or a loop never recorded its checkpoint, the caller's word is
    taken that it resumes the last stage.
    """
    found = locate(marks, weights)
    if found and start:  # The end of one stage is also the start of the next.
        found = next((m for m in marks if (m.step, m.own_step) == (found.step, start)), found)
    if found or not (start and marks):
        return found if found and found.step else None
    last = marks[-1]
    if not (weights and last.weights and last.data is not None):
        return replace(last, step=last.step - last.own_step + start, own_step=start)
    for mark in reversed(marks):
        if (mark.event, mark.own_step) == (SAVE, start) and weights.is_mostly(
            mark.weights or weights
        ):
            gap = f"training resumed after step {start}, and not all the weights were restored"
            return replace(mark, gap=mark.gap or gap)
    return None


def up_to(marks: Sequence[Mark], step: int) -> list[Mark]:
    """Return the marks until `step`, without those of a stage that only begins there."""
    return [mark for mark in marks if mark.step + (mark.event == START) <= step]


def free_name(wanted: str, taken: set[str]) -> str:
    """Return a name for a stage that no earlier one has: `wanted`, or else one with a number."""
    numbers = itertools.count(2 if wanted else len(taken) + 1)
    names = (f"{wanted} ({number})" if wanted else str(number) for number in numbers)
    return next(name for name in itertools.chain([wanted], names) if name and name not in taken)


def hub_revision(model: object, weights: Fingerprint | None) -> str | None:
    """Return the commit of the hub that has these weights, among those that were downloaded.

    Not every release of transformers remembers which one it loaded.
    """
    name = getattr(model, "name_or_path", "")
    if known := getattr(getattr(model, "config", None), "_commit_hash", None):
        return known
    snapshots = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots").glob("*")
    return next((s.name for s in snapshots if same_weights(weights, fingerprint_of_files(s))), None)
