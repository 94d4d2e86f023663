"""Compare each trained document with never-trained ones that only chance parted from it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import FEWEST, HELD_OUT, Items
from recency.auditing.running.panel import Reading
from recency.auditing.verdicts.content import shift
from recency.evidence import intervals
from recency.evidence.intervals import Estimate

FEWEST_HELD_OUT = 20
_PARTS = 20  # of the jackknife
_MOST_COMPARED = 2000  # documents on each side of a test of content
RANDOM_SPLIT = (
    "Split one dataset at random into the trained and the held-out documents, or name the column "
    "that they differ in with keep= and --covariate."
)


class Pool(NamedTuple):
    """The documents of one stage, each of which is compared with those of its own kind.

    Attributes:
        stage: The stage's name.
        trained: The places of the documents that were first trained on in that stage.
        held_out: The places of its held-out documents.
        kinds: A number for each of `trained` and then of `held_out`, which is equal for those with
            the same labels. Labels that too few held-out documents have share the number -1.
        labels: Those labels, in the same rows.
    """

    stage: str
    trained: np.ndarray
    held_out: np.ndarray
    kinds: np.ndarray
    labels: pd.DataFrame


def pools(items: Items) -> list[Pool]:
    """Return the pool of each stage that brought new documents after the baseline model."""
    assert items.members
    rows, labels = items.members
    first = items.members.first_trained
    found = []
    for place, stage in enumerate(items.stages):
        own = rows["stage"] == place
        trained, held_out = rows[own & first], rows[own & (rows["documents"] == HELD_OUT)]
        if not len(trained) or stage.last <= items.since:
            continue
        both = labels.loc[[*trained.index, *held_out.index]]
        shared = [n for n in both if is_grouping(both[n]) and (both[n][len(trained) :] != "").any()]
        kinds = both.groupby(shared).ngroup().to_numpy() if shared else np.zeros(len(both), int)
        enough = np.bincount(kinds[len(trained) :], minlength=kinds.max() + 1) >= FEWEST
        ours, theirs = (part["document"].to_numpy() for part in (trained, held_out))
        kinds = np.where(enough[kinds], kinds, -1)
        found.append(Pool(stage.name, ours, theirs, kinds, both[shared]))
    return found


def told_apart(
    items: Items,
    baseline: Reading,
    model: Reading,
    pool: Pool,
    seed: int,
    rows: np.ndarray | None = None,
) -> bool:
    """Say whether a pool's held-out documents differ in content from its trained ones.

    With the (item,) mask `rows`, only those of the trained ones are compared.
    """
    assert items.held_out and baseline.held_out and model.held_out
    chosen = np.arange(len(pool.trained)) if rows is None else np.flatnonzero(rows[pool.trained])
    chosen = chosen[:_MOST_COMPARED]  # They are in the order of their hashes.
    alike = np.isin(pool.kinds[len(pool.trained) :], pool.kinds[chosen])
    if not np.isin(pool.kinds[chosen], pool.kinds[len(pool.trained) :]).all():
        alike[:] = True
    partners = np.flatnonzero(alike)[: _MOST_COMPARED if rows is None else _MOST_COMPARED // 4]
    trained, never = pool.trained[chosen], pool.held_out[partners]
    kinds = pool.kinds[[*chosen, *(len(pool.trained) + partners)]]
    # A kind with no held-out documents of its own is compared with all of them.
    kinds = kinds if np.isin(kinds, kinds[len(trained) :]).all() else np.zeros(len(kinds))

    def joined(reading: Reading, name: str) -> np.ndarray:
        return np.r_[getattr(reading.items, name)[trained], getattr(reading.held_out, name)[never]]

    tokens = joined(model, "tokens")
    before = joined(baseline, "total") / tokens
    texts = [*(items.names[at] for at in trained), *(items.held_out.names[at] for at in never)]
    sides = np.arange(len(texts)) < len(trained)
    return shift(texts, True, sides.astype(float), [tokens, before], kinds, seed).differs


def unsound(items: Items, baseline: Reading, model: Reading, pool: Pool, seed: int) -> str:
    """Doubt a pool whose held-out documents are too few, or are no control for its trained ones."""
    where = f" of stage {pool.stage}" if len(items.stages) > 1 else ""
    if len(pool.held_out) < FEWEST_HELD_OUT:
        return (
            f"There are {len(pool.held_out)} held-out documents{where} that are no copies of "
            f"trained ones. Give the trainer an evaluation set of {FEWEST_HELD_OUT} or more, or "
            "--held-out."
        )
    if told_apart(items, baseline, model, pool, seed):
        return (
            f"The held-out documents{where} can be told from the trained ones by their text or by "
            f"the baseline's loss, so they are no control. {RANDOM_SPLIT}"
        )
    return ""


class Imprints:
    """Each document's imprint in each of several models, in nats a token.

    The imprint is the fall in loss from the baseline model, less the fall that a linear fit to the
    never-trained documents expects at the same baseline loss and length, in the same stage and
    kind. It leaves out what any such document gained.

    Args:
        baseline: The reading of the model before training.
        models: The readings of the models to measure.
        sound: The pools whose documents get an imprint.

    Attributes:
        values: The imprints, (document, model); NaN for documents in none of the pools.
    """

    def __init__(self, baseline: Reading, models: Sequence[Reading], sound: Sequence[Pool]) -> None:
        falls, regressors = [], []
        for before, *after in zip(*(reading[:2] for reading in (baseline, *models)), strict=True):
            tokens = after[0].tokens  # The trained documents come first, and then the held-out.
            falls.append(np.column_stack([(before.total - a.total) / tokens for a in after]))
            regressors.append(np.column_stack([before.total / tokens, np.log(tokens)]))

        def without(part: int) -> np.ndarray:
            imprints = np.full(falls[0].shape, np.nan)
            for pool in sound:
                own = np.vstack([regressors[0][pool.trained], regressors[1][pool.held_out]])
                own = np.hstack([own, pool.kinds[:, None] == np.unique(pool.kinds)])
                trained, never = np.split(own, [len(pool.trained)])
                used = np.arange(len(never)) % _PARTS != part
                known, centre = falls[1][pool.held_out[used]], never[used].mean(0)
                slopes = np.linalg.lstsq(
                    (never[used] - centre).round(12), known - known.mean(0), 1e-9
                )[0]
                expected = known.mean(0) + (trained - centre) @ slopes
                imprints[pool.trained] = falls[0][pool.trained] - expected
            imprints[np.arange(len(imprints)) % _PARTS == part] = np.nan
            return imprints

        # Documents are in the order of their hashes, so every twentieth is a random part.
        self.values, self._without = without(-1), list(map(without, range(_PARTS)))

    def estimates(self, statistics: Callable[[np.ndarray], np.ndarray]) -> list[Estimate]:
        """Return statistics with intervals that cover the trained and the held-out documents.

        `statistics` gets imprints shaped like `values`, with NaN for documents that are left out.
        """
        errors = np.sqrt((_PARTS - 1) * np.var(list(map(statistics, self._without)), axis=0))
        reach = intervals.critical(freedom=_PARTS - 1) * errors
        return list(map(intervals.around, statistics(self.values).tolist(), reach.tolist()))

    def mean(self, rows: np.ndarray) -> Estimate:
        """Return the mean imprint in the first model of the documents in an (item,) mask."""
        return self.estimates(lambda imprints: np.nanmean(imprints[rows, :1], 0))[0]
