"""Measure what each stage taught, how much of it is left, and which later stage took the rest.

Every figure compares a document with itself under two models, so none needs a control.
"""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import EVERY, FEWEST, HELD_OUT, TRAINED, Items, Texts
from recency.auditing.running.panel import Reading
from recency.evidence import intervals
from recency.evidence.intervals import Estimate

BEFORE = "before training"  # the moment before the first stage, and the stage of general text
FORGETTING = ["stage", "measured", "covariate", "level", "documents", "count"]
_BOUNDS = ["value", "ci_low", "ci_high"]
_FEWEST = 2  # documents, for an interval
_FIELDS = {TRAINED: "items", HELD_OUT: "held_out"}


class StageLosses:
    """Each document's loss before the first stage and at the end of every stage.

    Args:
        items: The documents, with their stages and labels.
        moments: The readings that there are: 0 is before training, and n the end of the nth stage.

    Attributes:
        rows: A row for each document and stage, as in `Members`, and then for each general text,
            whose stage is -1.
        labels: The columns that sort those rows into groups, such as their source.
        losses: Their losses in nats a token, (row, moment); NaN where the model was not there.
    """

    def __init__(self, items: Items, moments: Mapping[int, Reading]) -> None:
        assert items.members
        self._items, self.names = items, [BEFORE, *(stage.name for stage in items.stages)]
        rows, labels = items.members
        count = len(items.general.names) if items.general else 0
        general = pd.DataFrame({"documents": HELD_OUT, "document": np.arange(count), "stage": -1})
        self.rows = pd.concat([rows, general], ignore_index=True)
        grouping = [name for name in labels if is_grouping(labels[name])]
        self.labels = labels[grouping].reindex(self.rows.index, fill_value="")
        self._fields = self.rows["documents"].map(_FIELDS).mask(self.rows["stage"] < 0, "general")
        tokens = self._each(last := moments[len(items.stages)], "tokens")
        self._verbatim = self._each(last, "verbatim")
        self.losses = np.full((len(self.rows), len(self.names)), np.nan)
        for moment, reading in moments.items():
            self.losses[:, moment] = self._each(reading, "total") / tokens

    def _each(self, reading: Reading, name: str) -> np.ndarray:
        values = np.zeros(len(self.rows))
        for field, places in self.rows.groupby(self._fields).indices.items():
            of_documents = getattr(getattr(reading, str(field)), name)
            values[places] = of_documents[self.rows["document"].to_numpy()[places]]
        return values

    def trained_again(self, stage: int) -> int:
        """Count the documents of the stage at this place that a later stage trained on too."""
        trained = self.rows[self.rows["documents"] == TRAINED]
        return int(
            (trained.duplicated("document", keep="last") & (trained["stage"] == stage)).sum()
        )

    def table(self) -> pd.DataFrame:
        """Return each row's losses before its stage, after it and in the end, for `compare`."""
        items, stages = self._items, self.rows["stage"].to_numpy()
        texts = {"items": Texts(items.names, items.samples), "held_out": items.held_out}
        texts["general"] = items.general
        ids = [
            _identity(texts[f], at)
            for f, at in zip(self._fields, self.rows["document"], strict=True)
        ]
        every = np.arange(len(stages))
        own = {
            "id": ids,
            "documents": self.rows["documents"],
            "stage": np.array(self.names)[stages + 1],
            "loss_before": np.where(stages < 0, np.nan, self.losses[every, stages]),
            "loss_after": self.losses[every, stages + 1],
            "loss_now": self.losses[:, -1],
            "verbatim": self._verbatim.astype(int),
        }
        return pd.DataFrame(own).join(self.labels.add_prefix("by "))

    def measure(self) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        """Return the metrics by stage, and the tables `stages` and `forgetting`.

        The metrics leave out groups of under ten documents, which the tables have.
        """
        metrics: dict[str, Any] = {}
        curves, rises = [], []
        for (stage, covariate, level, kind), places in groups(self.rows, self.labels):
            losses, name = self.losses[places], self.names[stage + 1]
            about = {"stage": name, "covariate": covariate, "level": level, "documents": kind}
            for moment in np.flatnonzero(np.isfinite(losses[0])).tolist():
                cell = {**about, "measured": self.names[moment], "count": len(places)}
                curves.append({**cell, **intervals.mean(losses[:, moment])})
                if moment > stage + 1 and (rise := _rise(losses, stage + 1, moment)):
                    rises.append({**cell, **rise})
            if len(places) >= FEWEST:
                by_kind = (
                    metrics.setdefault(name, {}).setdefault(covariate, {}).setdefault(level, {})
                )
                by_kind[kind] = self._summary(losses, stage + 1)
        tables = {"stages": curves, "forgetting": rises}
        columns = [*FORGETTING, *_BOUNDS]
        return metrics, {name: pd.DataFrame(rows, columns=columns) for name, rows in tables.items()}

    def _summary(self, losses: np.ndarray, own: int) -> dict[str, Any]:
        """Sum up the (document, moment) losses of a group whose stage ended at the moment `own`."""
        last = len(self.names) - 1
        learned = _rise(losses, own, own - 1) if own else None
        lost = _rise(losses, own, last) if own < last else None
        left = taker = None
        if learned and lost and learned["ci_low"] > 0:
            left = _ratio(losses[:, own - 1] - losses[:, last], losses[:, own - 1] - losses[:, own])
        if lost and lost["ci_low"] > 0:
            known = (own + np.flatnonzero(np.isfinite(losses[0, own:]))).tolist()
            start, stop = max(pairwise(known), key=lambda pair: np.diff(losses[:, pair]).mean())
            taker = {"stage": " or ".join(self.names[start + 1 : stop + 1])}
            taker |= _rise(losses, start, stop) or {}
        return {
            "count": len(losses),
            "learned": learned,
            "lost": lost,
            "left": left,
            "taken_by": taker,
        }


def groups(
    rows: pd.DataFrame, labels: pd.DataFrame
) -> Iterator[tuple[tuple[Any, str, str, str], np.ndarray]]:
    """Yield each stage, covariate, level and kind of documents with the places of its rows."""
    for stage in sorted(rows["stage"].unique()):
        for covariate, column in {EVERY: pd.Series(EVERY, rows.index), **labels}.items():
            for level in sorted(set(column[rows["stage"] == stage]) - {""}):
                for kind in (TRAINED, HELD_OUT):
                    chosen = (
                        (rows["stage"] == stage) & (column == level) & (rows["documents"] == kind)
                    )
                    if chosen.sum() >= _FEWEST:
                        yield (stage, covariate, level, kind), np.flatnonzero(chosen)


def _rise(losses: np.ndarray, start: int, stop: int) -> Estimate | None:
    changes = losses[:, stop] - losses[:, start]
    return intervals.mean(changes) if np.isfinite(changes).all() else None


def _ratio(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    """Return the ratio of two paired means, with the interval of its linear approximation."""
    share = parts.mean() / wholes.mean()
    return intervals.mean(share + (parts - share * wholes) / wholes.mean())


def _identity(texts: Texts | None, place: int) -> str:
    """Hash what was scored, so that two audits pair only documents that they read alike."""
    assert texts
    content = texts.samples[place].key if texts.samples else texts.names[place].encode()
    return f"d{hashlib.blake2b(content, digest_size=8).hexdigest()}"
