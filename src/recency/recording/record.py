"""The record of a run, which stands beside its log: which weights followed from which rows.

It is a file of JSON lines, with a mark for the start of each stage, for every save and for each
end. docs/formats.md describes it.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recency.plumbing.errors import RecencyError, first_line
from recency.recording.weights import Fingerprint

LOG_FORMAT = 4
FIRST_STAGE = "1"  # also the stage of rows in formats 1 and 2, which name none
START, SAVE, END = "start", "save", "end"
_MODULUS = 2**128


def held_out_path(log: Path) -> Path:
    """Return the path of the file of never-trained samples that belongs beside a log."""
    return log.with_name(f"{log.name.partition('.jsonl')[0]}.held-out.jsonl")


def record_path(log: Path) -> Path:
    """Return the path of the record that belongs beside a log."""
    return log.with_name(f"{log.name.partition('.jsonl')[0]}.run.jsonl")


def add_row(digest: int, step: int, ids: Sequence[int], spans: Sequence[Sequence[int]]) -> int:
    """Add a row to the hash of a log's rows. It is a sum, so the rows may come in any order."""
    numbers = np.array([step, len(ids), *ids, *(edge for span in spans for edge in span)], "<i8")
    own = hashlib.blake2b(numbers.tobytes(), digest_size=16).digest()
    return (digest + int.from_bytes(own)) % _MODULUS


@dataclass(frozen=True)
class Mark:
    """One moment of a run.

    Attributes:
        event: `START`, `SAVE` or `END`.
        stage: The stage's name.
        step: The log's steps so far, over all stages.
        own_step: The same moment as the trainer counts it, which names its checkpoints.
        digest: The hash of all the rows so far, from `add_row`.
        weights: The model's fingerprint, unless none could be taken.
        model: Where those weights may be found: a hub id, or after `./` a path from the log.
        revision: The commit of such a hub id.
        shuffled: Whether the stage's samples come in a random order.
        data: What identifies a trainer's dataset. A loop of the user's own has none.
        keep: The dataset's columns that the stage's rows carry.
        gap: Why the log is only part of the run up to here, or None if it is all of it.
    """

    event: str
    stage: str
    step: int
    own_step: int
    digest: int
    weights: Fingerprint | None = None
    model: str | None = None
    revision: str | None = None
    shuffled: bool = False
    data: str | None = None
    keep: Sequence[str] = ()
    gap: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the mark as a line of the record holds it."""
        fields = {name: value for name, value in vars(self).items() if name != "weights"}
        fields |= {"digest": f"{self.digest:032x}", "format_version": LOG_FORMAT}
        return {**fields, "weights": self.weights and self.weights.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Mark":
        """Read what `to_json` returned."""
        mark = cls(**{name: value for name, value in stored.items() if name != "format_version"})
        weights = stored["weights"] and Fingerprint.from_json(stored["weights"])
        return replace(mark, digest=int(stored["digest"], 16), weights=weights)


def read_record(log: Path) -> list[Mark]:
    """Return the marks beside a log, oldest first. A last line that a kill cut off is left out."""
    if not (path := record_path(log)).is_file():
        return []
    try:
        *lines, last = path.read_text(encoding="utf-8-sig").split("\n")
        whole = [*lines, last] if last.rstrip().endswith("}}") else lines
        stored = [json.loads(line) for line in whole if line.strip()]
        if any(mark["format_version"] > LOG_FORMAT for mark in stored):
            raise RecencyError(f"{path} is of a later release. Upgrade recency.")
        return list(map(Mark.from_json, stored))
    except (ValueError, KeyError, TypeError) as error:
        raise RecencyError(
            f"{path} is damaged ({first_line(error)}). Get it again, or move it away to treat the "
            "log as one with no record."
        ) from None


def locate(marks: Sequence[Mark], weights: Fingerprint | None) -> Mark | None:
    """Return the latest of the marks whose weights are nearest to `weights`, within rounding.

    A mark with the very same parameters comes before one that has added tokens or an adapter too.
    There is none if the weights fit the start of the run and a later moment equally well, as do
    those of the base model under an adapter that cannot be merged.
    """
    fits = [
        (mark, (len({*weights.names} ^ {*mark.weights.names}), gap))
        for mark in marks
        if weights and mark.weights and (gap := weights.distance(mark.weights)) < math.inf
    ]
    least = min((misfit for _, misfit in fits), default=None)
    nearest = [mark for mark, misfit in fits if misfit == least]
    if not nearest or nearest[0].step == marks[0].step < nearest[-1].step:
        return None
    return nearest[-1]
