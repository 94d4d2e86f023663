"""Test whether later items are known better, by readers whose sign is fixed in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recency.auditing.inputs.items import DOCUMENTS, FEWEST, Items
from recency.auditing.running.reading import Losses
from recency.auditing.verdicts.content import Shift, shift
from recency.evidence import permutation
from recency.evidence.intervals import Estimate
from recency.evidence.verdicts import FOUND, judge

# Higher means more recent in each. The verdict rests on the first that the audit's models give.
READERS = {
    "control_gap": "The control model's loss less the model's",
    "loss_fall": "The fall in loss from the baseline model",
    "loss": "The model's loss, negated",
    "same_tokens": "The same, comparing each token only with its own other uses",
    "baseline_loss": "The baseline model's loss, negated (should show nothing)",
}
# What makes early and late items comparable, so that content cannot pass for time.
RANDOM, STEADY, CONTROLLED, WITHIN = (
    "random order",
    "steady content",
    "control model",
    "within stages",
)


@dataclass(frozen=True)
class Readers:
    """The readers that an audit's losses give, and their tests against time.

    Attributes:
        items: What was read.
        losses: The losses of the "model", and of any "baseline" and "control".
        seed: The seed of the permutations.
        ground: `RANDOM`, `STEADY`, `CONTROLLED` or `WITHIN`, or "" if none of those holds.
        differs: Whether content was found to change with time.
        themes: Further regressors, (item, theme), which stand for the items' texts.
    """

    items: Items
    losses: Mapping[str, Losses]
    seed: int
    ground: str = ""
    differs: bool = False
    themes: np.ndarray | None = None

    @property
    def values(self) -> dict[str, np.ndarray]:
        """Each of `READERS` that the models give, (item,), in nats a token of the model's."""
        losses, model = self.losses, self.losses["model"]
        rival = losses.get("control") or losses.get("baseline")
        sums = {
            "loss": -model.total,
            "same_tokens": (rival.relative if rival else 0) - model.relative,
        }
        if "control" in losses:
            sums["control_gap"] = losses["control"].total - model.total
        if "baseline" in losses:
            sums["loss_fall"] = losses["baseline"].total - model.total
            sums["baseline_loss"] = -losses["baseline"].total
        return {name: sums[name] / np.maximum(model.tokens, 1) for name in READERS if name in sums}

    @property
    def first(self) -> str:
        """The name of the reader that the verdicts rest on."""
        return next(iter(self.values))

    @property
    def testable(self) -> bool:
        """Whether enough items were trained on after the baseline, and at more than one time."""
        times = self.items.times[self.items.fresh]
        return len(times) >= 2 * FEWEST and len(set(times)) > 1

    @property
    def strata(self) -> np.ndarray:
        """Numbers, (item,), that are equal for the items that are compared with each other."""
        return self.items.last_stages if self.ground == WITHIN else np.zeros(len(self.items.times))

    def covariates(self, reader: str = "") -> dict[str, np.ndarray]:
        """Return what `reader` is adjusted for, each (item,), leaving out whatever is constant."""
        tokens = np.maximum(self.losses["model"].tokens, 1)
        covariates = {"length in tokens": tokens}
        if baseline := self.losses.get("baseline"):
            # The regressor of `same_tokens` must leave out the cohorts' own tokens, as it does.
            total = baseline.relative if reader == "same_tokens" else baseline.total
            covariates["the baseline's loss"] = total / tokens
        covariates |= {
            "the stage": self.strata.astype(str),
            **self.items.covariates,
        }
        return {name: part for name, part in covariates.items() if len(set(part.tolist())) > 1}

    def regressors(self, rows: np.ndarray, reader: str = "") -> np.ndarray:
        """Return the covariates of `reader` as (item, column) regressors for the mask `rows`."""
        columns = _design(self.covariates(reader), rows)
        return columns if self.themes is None else np.hstack([columns, self.themes[rows]])

    def groups(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the ids of the items in the mask `rows` that count as one, if any do."""
        return None if self.items.groups is None else self.items.groups[rows]

    def test(self, names: Sequence[str], rows: np.ndarray, adjusted: bool = True) -> list[Estimate]:
        """Return the correlation with time, among `rows`, of readers with the same covariates."""
        values = self.values
        regressors = self.regressors(rows, names[0]) if adjusted else _design({}, rows)
        readers = np.column_stack([values[name][rows] for name in names])
        strata = self.strata[rows] if adjusted else None
        times, groups = self.items.times[rows], self.groups(rows)
        return permutation.association(readers, times, regressors, self.seed, groups, strata)

    def correlations(self) -> dict[str, Any]:
        """Return each reader's rank correlation with time, with the `adjusted` one inside it."""
        if not self.testable:
            return {}
        rows, names = self.items.fresh, list(self.values)
        usual = [name for name in names if name not in ("same_tokens", "baseline_loss")]
        adjusted = dict(zip(usual, self.test(usual, rows), strict=True))
        (adjusted["same_tokens"],) = self.test(["same_tokens"], rows)
        plain = zip(names, self.test(names, rows, adjusted=False), strict=True)
        return {name: {**estimate, "adjusted": adjusted.get(name)} for name, estimate in plain}

    def probe(self, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Treat a probe's held-out (item,) `scores` as a reader, and say what they add to losses.

        The `rivals` are the scores of the text and of the baseline model, which hold what content
        alone would add.
        """
        rows, covariates = self.items.fresh, self.covariates()

        def partial(among: Mapping[str, np.ndarray]) -> Estimate:
            times, regressors = self.items.times[rows], _design(among, rows)
            return permutation.beyond(scores[rows], times, regressors, self.groups(rows))

        others = {f"reader {name}": part for name, part in {**self.values, **rivals}.items()}
        beyond = partial(covariates | others)
        adds = judge(beyond, null=0) == FOUND
        return {**partial({}), "adjusted": partial(covariates), "beyond_loss": beyond, "adds": adds}

    def shift(self, strata: np.ndarray) -> Shift:
        """Test whether content changes with time within (item,) `strata`.

        Of the items that got their time from one document, one stands for all.
        """
        items, values = self.items, self.values
        rows = np.flatnonzero(items.fresh)
        if items.groups is not None:
            rows = rows[np.unique(items.groups[rows], return_index=True)[1]]
        numbers = [self.losses["model"].tokens[rows]]
        if "baseline_loss" in values:
            numbers.append(values["baseline_loss"][rows])
        texts, by_word = [items.names[row] for row in rows], items.kind == DOCUMENTS
        found = shift(texts, by_word, items.times[rows], numbers, strata[rows], self.seed)
        themes = np.tile(found.themes.mean(0), (len(items.names), 1))
        themes[rows] = found.themes
        return found._replace(themes=themes)


def _design(covariates: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    return permutation.design({name: part[rows] for name, part in covariates.items()}, rows.sum())


def grounded(readers: Readers, recorded: bool) -> tuple[Readers, bool]:
    """Choose what makes early and late items comparable.

    Args:
        readers: The readers, with no ground yet.
        recorded: Whether a Trainer's own record shows how the samples were drawn. Any other claim
            that they were shuffled is checked against their content.

    Returns:
        The readers with their ground, and whether each stage's order was random.
    """
    items, losses = readers.items, readers.losses
    if not readers.testable:
        return readers, False
    stages = np.unique(items.last_stages[items.fresh])
    random = bool(items.stages) and all(items.stages[stage].shuffled for stage in stages)
    if random and not recorded:
        random = not readers.shift(items.last_stages).differs
    if random and len(stages) == 1:
        return replace(readers, ground=RANDOM), True
    whole = readers.shift(np.zeros(len(items.names)))
    if not whole.differs and len(losses) > 1:
        return replace(readers, ground=STEADY, themes=whole.themes), random
    ground = CONTROLLED if len(losses) == 3 else WITHIN if random else ""
    return replace(readers, ground=ground, differs=whole.differs), random


def incomparable(readers: Readers) -> str:
    """Doubt that early and late items can be compared, if the readers have no ground."""
    items, losses = readers.items, readers.losses
    if items.clock.kind == "none":
        return (
            "The documents have no steps or dates. Name them with --step-column or --date-column."
        )
    if not readers.testable:
        return f"Too few {items.kind} were first trained on after the baseline, at different times."
    if readers.ground:
        return ""
    if not readers.differs:
        return (
            f"With no second model and no random order, some {items.kind} may simply be easier. "
            "Give --baseline-model, or --shuffled if the order was random."
        )
    if "control" in losses:
        return (
            f"Later {items.kind} differ from earlier ones in content, and only --baseline-model "
            "can show that the control model learned them too. Give that."
        )
    also = "" if "baseline" in losses else ", with --baseline-model"
    return (
        f"Later {items.kind} differ from earlier ones in content, and that can pass for time. Give "
        f"--control-model a model that was trained on the same data shuffled{also}, or train in a "
        "random order."
    )


def disagreement(readers: Readers, first: Estimate, second: Estimate) -> str:
    """Doubt the `first` reader's sign if the `second`, among uses of the same tokens, denies it.

    Two runs differ by chance on the words that only some of the items have, so beside a control
    model both readers must show the sign. So must they for a reversed order of documents.
    """
    sign, other = (permutation.order_verdict([estimate]) for estimate in (first, second))
    backwards = sign == permutation.REVERSED and readers.items.kind == DOCUMENTS
    optional = () if readers.ground == CONTROLLED or backwards else (permutation.NO_EVIDENCE,)
    if sign == permutation.NO_EVIDENCE or other in (sign, *optional):
        return ""
    return "The trend does not show when each token is compared only with its own other uses."
