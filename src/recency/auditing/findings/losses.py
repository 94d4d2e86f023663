"""Measure how the loss changed, what each stage taught, and which later stage took it away.

Every figure compares a document with itself under two models, so none needs a control.
"""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import EVERY, HELD_OUT, TRAINED, Items
from recency.auditing.running.panel import Reading
from recency.evidence import intervals
from recency.evidence.intervals import Estimate

BEFORE = "before training"  # the moment before the first stage, and the stage of general text
REPLAYED, REPEATED = "replayed later", "replayed here"
LOSS, ANSWERS, PROMPTS, RIGHT = "loss", "answers", "prompts", "answered_right"
_KINDS = [TRAINED, REPLAYED, REPEATED, HELD_OUT]


class Group(NamedTuple):
    """Some documents: their stage, a column and one of its values, their kind and their number."""

    stage: str
    covariate: str
    level: str
    documents: str
    count: int  # type: ignore[assignment]


class Change(NamedTuple):
    """A group's mean under the baseline and under the model, and the paired difference."""

    before: float | None
    now: float
    change: Estimate | None


class Course(NamedTuple):
    """What became of a group through the stages.

    Attributes:
        learned: The fall in loss during its stage.
        lost: The rise since.
        left: The share of the fall that remains.
        taken_by: The later `stage` in which the loss rose most, with that rise.
        across: The stages that stand in for its own, where a model between them is gone.
    """

    learned: Estimate | None
    lost: Estimate | None
    left: Estimate | None
    taken_by: dict[str, Any] | None
    across: str | None


def estimate(values: np.ndarray) -> Estimate | None:
    """Return the mean of the values that are known. If they are all one, it has no interval."""
    known = values[np.isfinite(values)]
    if len(set(known)) > 1:
        return intervals.mean(known)
    return {"value": known[0], "ci_low": None, "ci_high": None} if len(known) else None


def sign(found: Estimate | None) -> int:
    """Return 1 if an estimate is clearly above zero, -1 if it is clearly below, and else 0."""
    if not found or found["ci_low"] is None:
        return 0
    return int(found["ci_low"] > 0) - int(found["ci_high"] < 0)


def kinds(rows: pd.DataFrame, key: str) -> pd.Series:
    """Tell replayed documents from the others, in rows that have each one's stages in turn."""
    trained, pair = rows["documents"] == TRAINED, ["documents", key]
    later, earlier = (trained & rows.duplicated(pair, keep) for keep in ("last", "first"))
    return rows["documents"].mask(later, REPLAYED).mask(earlier, REPEATED)


def groups(rows: pd.DataFrame, labels: pd.DataFrame) -> Iterator[tuple[Group, np.ndarray]]:
    """Yield each group of rows, by their columns `stage` and `documents`, with its places."""
    kind = pd.Categorical(rows["documents"], _KINDS)
    for stage in rows["stage"].unique():
        for covariate, column in {EVERY: pd.Series(EVERY, rows.index), **labels}.items():
            levels = column.where((rows["stage"] == stage) & (column != ""))
            places = pd.Series(range(len(rows)), rows.index).groupby([levels, kind], observed=True)
            for (level, documents), own in places:
                yield Group(stage, covariate, level, documents, len(own)), own.to_numpy()


class Ledger:
    """The documents of each stage, in which the readings of any model can be looked up.

    Attributes:
        names: The moments: before training, and the end of each stage.
        rows: A row for each general text, and then for each document and stage, as in `Members`.
        labels: The columns that sort those rows into groups, such as their source.
    """

    def __init__(self, items: Items, model: Reading) -> None:
        assert items.members
        self._items, self._model = items, model
        self.names = [BEFORE, *(stage.name for stage in items.stages)]
        rows, labels = items.members
        starts = np.cumsum([len(part.names) for part in items.texts])
        rows = rows[~rows["borrowed"]]
        rows = rows.assign(document=rows["document"] + starts[0] * (rows["documents"] == HELD_OUT))
        general = {"documents": HELD_OUT, "document": range(starts[1], starts[2]), "stage": -1}
        rows = pd.concat(
            [rows, pd.DataFrame(general).set_axis(-1 - np.arange(starts[2] - starts[1]))]
        )
        rows = rows.sort_values("stage", kind="stable")
        self.rows = rows.assign(stage=np.array(self.names)[rows["stage"] + 1])
        grouping = [name for name in labels if is_grouping(labels[name])]
        self.labels = labels[grouping].reindex(rows.index, fill_value="")

    def _values(self, reading: Reading) -> dict[str, np.ndarray]:
        """Return each row's measures. Losses are in nats for each of the audited model's tokens."""
        own, ours = (part.losses.iloc[self.rows["document"]] for part in (reading, self._model))
        prompted = ours["answer_tokens"] < ours["tokens"]
        values = {
            LOSS: own["total"] / ours["tokens"],
            ANSWERS: own["answer_total"] / ours["answer_tokens"].where(prompted),
            PROMPTS: (own["total"] - own["answer_total"])
            / (ours["tokens"] - ours["answer_tokens"]).where(prompted),
            RIGHT: own["right"],
        }
        return {name: column.to_numpy(float) for name, column in values.items()}

    def changes(self, baseline: Reading | None) -> dict[Group, dict[str, Change]]:
        """Compare the model with the baseline, with each document counted once."""
        first = ~self.rows.duplicated("document")
        rows = self.rows.assign(stage=self.rows["stage"].where(self.rows["stage"] == BEFORE, EVERY))
        now, before = self._values(self._model), baseline and self._values(baseline)
        found: dict[Group, dict[str, Change]] = {}
        for group, places in groups(rows[first], self.labels[first]):
            places = np.flatnonzero(first)[places]
            for name, values in now.items():
                if mean := estimate(values[places]):
                    change = estimate((values - before[name])[places]) if before else None
                    start = mean["value"] - change["value"] if change else None
                    found.setdefault(group, {})[name] = Change(start, mean["value"], change)
        return found

    def through(
        self, moments: Mapping[int, Reading]
    ) -> tuple[dict[Group, dict[str, Course]], dict[str, pd.DataFrame]]:
        """Follow each group through the `moments`, and return its courses and three tables."""
        values = {moment: self._values(moments[moment]) for moment in sorted(moments)}
        courses: dict[Group, dict[str, Course]] = {}
        curves, rises = [], []
        rows = self.rows.assign(documents=kinds(self.rows, "document"))
        for group, places in groups(rows, self.labels):
            own = self.names.index(group.stage)
            for name in (LOSS, ANSWERS):
                losses = {moment: part[name][places] for moment, part in values.items()}
                if np.isfinite(losses[max(losses)]).any():
                    courses.setdefault(group, {})[name] = self._course(losses, own)
            for moment, part in values.items():
                cell = {**group._asdict(), "measured": self.names[moment]}
                curves.append(cell | (estimate(part[LOSS][places]) or {}))
                if moment > own and own in values:
                    rises.append(cell | (estimate((part[LOSS] - values[own][LOSS])[places]) or {}))
        columns = ["stage", "measured", *Group._fields[1:], "value", "ci_low", "ci_high"]
        return courses, {
            "stages": pd.DataFrame(curves, columns=columns),
            "forgetting": pd.DataFrame(rises, columns=columns),
            "documents": self._documents({n: part[LOSS] for n, part in values.items()}),
        }

    def _course(self, losses: Mapping[int, np.ndarray], own: int) -> Course:
        """Sum up the losses, by moment, of documents whose stage ended at the moment `own`."""
        start = max((moment for moment in losses if moment < own), default=None)
        later = [moment for moment in losses if moment >= own]
        end, now = later[0], later[-1]
        learned = None if start is None else estimate(losses[start] - losses[end])
        lost = estimate(losses[now] - losses[end]) if end < now else None
        left = taker = None
        if start is not None and lost and sign(learned) > 0:
            kept, gained = losses[start] - losses[now], losses[start] - losses[end]
            share = np.nanmean(kept) / np.nanmean(gained)  # Its interval is a linear approximation.
            left = estimate(share + (kept - share * gained) / np.nanmean(gained))
        if sign(lost) > 0:
            a, b = max(pairwise(later), key=lambda ab: np.nanmean(losses[ab[1]] - losses[ab[0]]))
            taker = {"stage": " or ".join(self.names[a + 1 : b + 1])}
            taker |= estimate(losses[b] - losses[a]) or {}
        span = self.names[own if start is None else start + 1 : end + 1]
        return Course(learned, lost, left, taker, " and ".join(span) if len(span) > 1 else None)

    def _documents(self, losses: Mapping[int, np.ndarray]) -> pd.DataFrame:
        """Return each row's losses before its stage, after it and in the end, for `compare`.

        The id is a hash of what was scored, so two audits pair only documents that they read alike.
        """
        keys = [
            texts.samples[at].key if texts.samples else name.encode()
            for texts in self._items.texts
            for at, name in enumerate(texts.names)
        ]
        # Different documents may have been cut to the same text.
        copies = pd.Series(keys).groupby(keys).cumcount()
        keys = [key + str(copy or "").encode() for key, copy in zip(keys, copies, strict=True)]
        own, places = self.rows["stage"].map(self.names.index).to_numpy(), self.rows["document"]
        table = {
            "id": [f"d{hashlib.blake2b(keys[at], digest_size=8).hexdigest()}" for at in places],
            "documents": self.rows["documents"],
            "stage": self.rows["stage"],
            "loss_before": np.select([own - 1 == n for n in losses], [*losses.values()], np.nan),
            "loss_after": np.select([own == n for n in losses], [*losses.values()], np.nan),
            "loss_now": losses[max(losses)],
            "verbatim": self._model.losses["verbatim"].to_numpy()[places],
        }
        return pd.DataFrame(table).join(self.labels.add_prefix("by "))
