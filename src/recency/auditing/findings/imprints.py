"""Compare each trained document with never-trained ones that only chance parted from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.findings import content
from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import EVERY, FEWEST, HELD_OUT, Items
from recency.auditing.running.panel import Reading
from recency.evidence import intervals
from recency.evidence.intervals import Estimate

_FEWEST_HELD_OUT = 20
_PARTS = 20  # of the jackknife
_MOST_COMPARED = 2000  # documents on each side of a test of content
_BINS = _LISTED = 10


@dataclass
class Kept:
    """What the model kept of single documents.

    Attributes:
        held_out: The number of never-trained documents.
        imprint: The mean imprint, unless it is withheld.
        imprint_reason: Why it is withheld.
        by: The mean imprint by column and value; None where no held-out documents are like those.
    """

    held_out: int
    imprint: Estimate | None = None
    imprint_reason: str | None = None
    by: dict[str, dict[str, Estimate | None]] = field(default_factory=dict)


class Pool(NamedTuple):
    """The documents of one stage, each of which is compared with those of its own kind.

    Attributes:
        stage: The stage's name.
        places: The places in a reading of its new documents, and then of its held-out ones.
        trained: Whether each of those was trained on.
        kinds: A number for each, which is equal for those with the same labels. Labels that too few
            held-out documents have share the number -1.
        columns: The names of those labels.
    """

    stage: str
    places: np.ndarray
    trained: np.ndarray
    kinds: np.ndarray
    columns: list[str]


def _pools(items: Items) -> Iterator[Pool]:
    """Yield the pool of each stage that brought new documents after the baseline model."""
    assert items.members
    rows, labels = items.members
    fresh = items.members.first_trained & rows["document"].isin(np.flatnonzero(items.fresh))
    for place, stage in enumerate(items.stages):
        own = rows[rows["stage"] == place]
        new, never = own[fresh[own.index]], own[own["documents"] == HELD_OUT]
        if (~never["borrowed"]).sum() >= _FEWEST_HELD_OUT:
            never = never[~never["borrowed"]]
        if not len(new):
            continue
        both = labels.loc[[*new.index, *never.index]]
        trained = np.arange(len(both)) < len(new)
        shared = [n for n in both if is_grouping(both[n]) and (both[n][~trained] != "").any()]
        kinds = both.groupby(shared).ngroup().to_numpy() if shared else np.zeros(len(both), int)
        enough = np.bincount(kinds[~trained], minlength=kinds.max() + 1) >= FEWEST
        places = np.r_[new["document"], len(items.names) + never["document"]].astype(int)
        yield Pool(stage.name, places, trained, np.where(enough[kinds], kinds, -1), shared)


class Imprints:
    """Each document's imprint, in nats a token.

    The imprint is the fall in loss from the baseline model, less the fall that a linear fit to the
    never-trained documents expects at the same baseline loss and length, in the same stage and
    kind. It leaves out what any such document gained.

    Attributes:
        values: The imprints, (item,); NaN for documents with no sound control.
    """

    def __init__(self, items: Items, baseline: Reading, model: Reading, seed: int) -> None:
        self._items, self._seed = items, seed
        self._tokens = model.losses["tokens"].to_numpy()
        self._before = baseline.losses["total"].to_numpy() / self._tokens
        self._falls = self._before - model.losses["total"].to_numpy() / self._tokens
        self._doubts = [(pool, self._doubt(pool)) for pool in _pools(items)]
        self._sound = [pool for pool, doubt in self._doubts if not doubt]
        # Documents are in the order of their hashes, so every twentieth is a random part.
        self.values, self._partial = self._without(-1), list(map(self._without, range(_PARTS)))

    def measure(self) -> tuple[Kept, dict[str, pd.DataFrame]]:
        """Return the findings, and the tables `imprint`, against time, and `kept`, of documents."""
        items, none = self._items, "No document was first trained on after the baseline model."
        doubt = next((doubt for _, doubt in self._doubts if doubt), None if self._sound else none)
        kept, curve = Kept(len(items.held_out.names), imprint_reason=doubt), []
        for name, level, rows in _levels(items) if self._sound else ():
            mean = self._mean(rows) if self._is_controlled(name, rows) else None
            if name == EVERY:
                kept.imprint = mean
            else:
                kept.by.setdefault(name, {})[level] = mean
            places = pd.Series(items.times).where(rows).rank(pct=True)
            bins = np.ceil(places * np.clip(rows.sum() // (2 * FEWEST), 1, _BINS)).to_numpy()
            for part in (bins == at for at in np.unique(bins[rows]) if mean):
                about = {"covariate": name, "level": level, "documents": part.sum()}
                when = {"time": items.times[part].mean(), "lr": items.rates[part].mean()}
                curve.append({**about, **when, **self._mean(part)})
        each = pd.DataFrame({"imprint": self.values, "time": items.times, "text": items.names})
        each = each.assign(row=each.index + 1).dropna()
        best, worst = each.nlargest(_LISTED, "imprint"), each.nsmallest(_LISTED, "imprint")
        ends = pd.concat({"best": best, "worst": worst}, names=["kept"]).reset_index("kept")
        tables = {"imprint": pd.DataFrame(curve), "kept": ends}
        return kept, {name: table for name, table in tables.items() if len(table)}

    def _doubt(self, pool: Pool) -> str:
        where = f" of stage {pool.stage}" if len(self._items.stages) > 1 else ""
        if (count := (~pool.trained).sum()) < _FEWEST_HELD_OUT:
            return (
                f"There are {count} held-out documents{where} that are no copies of trained ones. "
                f"Give the trainer an evaluation set of {_FEWEST_HELD_OUT} or more, or --held-out."
            )
        if self._told_apart(pool, pool.trained, _MOST_COMPARED):
            return (
                f"The held-out documents{where} can be told from the trained ones by their text or "
                "by the baseline's loss, so they are no control. Split one dataset at random, or "
                "name the column that they differ in with keep= and --covariate."
            )
        return ""

    def _told_apart(self, pool: Pool, chosen: np.ndarray, most: int) -> bool:
        """Say whether a pool's `chosen` documents differ in content from `most` held-out ones."""
        ours, theirs = np.flatnonzero(chosen)[:_MOST_COMPARED], np.flatnonzero(~pool.trained)
        # A kind with no held-out documents of its own is compared with all of them.
        matched = np.isin(pool.kinds[ours], pool.kinds[theirs]).all()
        theirs = theirs[np.isin(pool.kinds[theirs], pool.kinds[ours])] if matched else theirs
        both = np.r_[ours, theirs[:most]]
        places, names = pool.places[both], [*self._items.names, *self._items.held_out.names]
        texts, numbers = [names[at] for at in places], [self._tokens[places], self._before[places]]
        sides = pool.trained[both].astype(float)
        return content.differs(texts, sides, numbers, pool.kinds[both] * matched, self._seed)

    def _is_controlled(self, column: str, rows: np.ndarray) -> bool:
        """Say whether the held-out documents are a control for the items in the mask `rows`.

        A source that gains more than the others would otherwise seem to have been kept better.
        """
        if np.isnan(self.values[rows]).any():
            return False
        for pool in self._sound:
            own = np.isin(pool.places, np.flatnonzero(rows))
            has_kinds = column in pool.columns and (pool.kinds[own] >= 0).all()
            settled = has_kinds or own.sum() in (0, pool.trained.sum())
            if not settled and self._told_apart(pool, own, _MOST_COMPARED // 4):
                return False
        return True

    def _without(self, part: int) -> np.ndarray:
        """Return the imprints, with one part of the trained and the held-out documents left out."""
        imprints = np.full(len(self._items.names), np.nan)
        for _, places, trained, kinds, _ in self._sound:
            falls, own = self._falls[places], kinds[:, None] == np.unique(kinds)
            facts = np.column_stack([self._before[places], np.log(self._tokens[places]), own])
            used = ~trained & (np.cumsum(~trained) % _PARTS != part)
            facts, falls = facts - facts[used].mean(0), falls - falls[used].mean()
            slopes = np.linalg.lstsq(facts[used].round(12), falls[used], 1e-9)[0]
            imprints[places[trained]] = (falls - facts @ slopes)[trained]
        imprints[np.arange(len(imprints)) % _PARTS == part] = np.nan
        return imprints

    def _mean(self, rows: np.ndarray) -> Estimate:
        """Return the mean imprint of `rows`. Its interval covers the held-out documents too."""
        means: Sequence[float] = [np.nanmean(imprints[rows]) for imprints in self._partial]
        reach = intervals.critical(freedom=_PARTS - 1) * np.sqrt((_PARTS - 1) * np.var(means))
        return intervals.around(float(self.values[rows].mean()), float(reach))


def _levels(items: Items) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each column, value and (item,) mask of the documents that came after the baseline.

    Numbers with many values are cut into thirds. A value of under ten documents is left out.
    """
    yield EVERY, EVERY, (fresh := items.fresh)
    labels = items.first_labels
    kept = {name: labels[name].to_numpy() for name in labels if is_grouping(labels[name])}
    for name, values in (kept | items.covariates).items():
        column = pd.Series(values)[fresh]
        if values.dtype.kind in "fiu" and column.nunique() > _BINS:
            column = pd.qcut(column, 3, duplicates="drop")
        for level, places in column.groupby(column, observed=True).groups.items():
            if FEWEST <= len(places) < len(column):
                yield name, str(level), np.isin(np.arange(len(fresh)), places)
