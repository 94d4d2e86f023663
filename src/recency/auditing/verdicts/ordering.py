"""Judge whether later items are known better, by readers whose sign is fixed in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.readers.reading import Losses
from recency.auditing.verdicts import schedule
from recency.evidence import permutation
from recency.evidence.intervals import Estimate
from recency.evidence.permutation import NO_EVIDENCE, REVERSED, SUPPORTED
from recency.evidence.verdicts import FOUND, judge, show

# Higher means more recent in each. The verdict rests on the first that the audit's models give.
READERS = {
    "control_gap": "The control model's loss less the model's",
    "loss_fall": "The fall in loss from the baseline model",
    "loss": "The model's loss, negated",
    "same_tokens": "The first reader, comparing each token only with its other uses",
    "baseline_loss": "The baseline model's loss, negated (should show nothing)",
}
ONE_TIME = "All the trained items have one time, so there is no order to test."
UNCOMPARED = (
    "There is no baseline or control model, and no sign that the order was random, so some items "
    "may simply be easier. Give --baseline-model, or --shuffled if the order was random."
)
_CONTENT_LEVEL = 0.01
_SIDES = {SUPPORTED: "later", REVERSED: "earlier"}


@dataclass(frozen=True)
class Readers:
    """The readers that an audit's losses give, and their tests against time.

    Attributes:
        items: What was read.
        losses: The losses of the "model", and of any "baseline" and "control".
        seed: The seed of the permutations.
    """

    items: Items
    losses: Mapping[str, Losses]
    seed: int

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
    def trained(self) -> np.ndarray:
        """Whether each item has a time, (item,)."""
        return np.isfinite(self.items.times)

    @property
    def uncompared(self) -> bool:
        """Whether nothing parts training from difficulty: no second model and no random order."""
        return len(self.losses) == 1 and not self.items.shuffled

    def covariates(self, reader: str = "") -> dict[str, np.ndarray]:
        """Return what `reader` is adjusted for, each (item,), leaving out whatever is constant."""
        tokens = np.maximum(self.losses["model"].tokens, 1)
        covariates = {"length in tokens": tokens}
        if baseline := self.losses.get("baseline"):
            # The regressor of `same_tokens` must leave out the cohorts' own tokens, as it does.
            total = baseline.relative if reader == "same_tokens" else baseline.total
            covariates["the baseline's loss"] = total / tokens
        covariates |= self.items.covariates
        return {name: part for name, part in covariates.items() if len(set(part.tolist())) > 1}

    def test(self, names: Sequence[str], rows: np.ndarray, adjusted: bool = True) -> list[Estimate]:
        """Return the correlation with time, among `rows`, of readers with the same covariates."""
        items, values = self.items, self.values
        regressors = _design(self.covariates(names[0]) if adjusted else {}, rows)
        readers = np.column_stack([values[name][rows] for name in names])
        groups = None if items.groups is None else items.groups[rows]
        return permutation.association(readers, items.times[rows], regressors, self.seed, groups)

    def correlations(self) -> dict[str, Any]:
        """Return each reader's rank correlation with time, with the `adjusted` one inside it.

        The result is empty if the trained items have fewer than two times.
        """
        rows, names = self.trained, list(self.values)
        if len(set(self.items.times[rows])) < 2:
            return {}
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
        rows, covariates = self.trained, self.covariates()

        def partial(among: Mapping[str, np.ndarray]) -> Estimate:
            return permutation.beyond(scores[rows], self.items.times[rows], _design(among, rows))

        others = {f"reader {name}": part for name, part in {**self.values, **rivals}.items()}
        beyond = partial(covariates | others)
        adds = judge(beyond, null=0) == FOUND
        return {**partial({}), "adjusted": partial(covariates), "beyond_loss": beyond, "adds": adds}


def _design(covariates: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    return permutation.design({name: part[rows] for name, part in covariates.items()}, rows.sum())


def content_differs(items: Items, correlations: Mapping[str, Any], told_apart: bool) -> bool:
    """Say whether content changes with time, by the baseline's loss or by a rival's `told_apart`.

    In an order that is known to be random, that can only be chance.
    """
    p_value = correlations.get("baseline_loss", {}).get("p_value", 1)
    return not items.shuffled and bool(told_apart or p_value <= _CONTENT_LEVEL)


def judge_order(readers: Readers, correlations: Mapping[str, Any], differs: bool) -> dict[str, Any]:
    """Return the keys of the verdict that concern order.

    The first reader proposes a verdict, and each further check can only withdraw it, so the test
    keeps its level.

    Args:
        readers: The audit's readers.
        correlations: Their `correlations`.
        differs: Whether content changes with time, so that it could pass for time. The sign must
            then also show among uses of the same tokens.
    """
    if not correlations:
        return {"order": NO_EVIDENCE, "order_reason": ONE_TIME}
    items, name = readers.items, readers.first
    first, second = correlations[name]["adjusted"], correlations["same_tokens"]["adjusted"]
    verdict = permutation.order_verdict([first])

    def agree(first: Estimate, second: Estimate) -> bool:
        # Names share few tokens, so there the second reader need only not point the other way.
        both = differs or (verdict == REVERSED and items.kind == DOCUMENTS)
        opposed = verdict == REVERSED and second["value"] > 0
        return not opposed and permutation.order_verdict([first, second][: 1 + both]) == verdict

    def holds(rows: np.ndarray) -> bool:
        return agree(*readers.test([name], rows), *readers.test(["same_tokens"], rows))

    doubt = ""
    if readers.uncompared:
        doubt = UNCOMPARED
    elif verdict != NO_EVIDENCE:
        doubt = schedule.explanation(items, first["value"], holds)
        if not agree(first, second):
            cause = "Content may explain that" if differs else "The readers do not agree"
            doubt = f"{cause}: among uses of the same tokens it is {show(second)}. {doubt}".strip()
    adjusted = ", ".join(readers.covariates())
    reason = [f"{READERS[name]} has a rank correlation with time of {show(first)}"]
    reason[0] += f", adjusted for {adjusted}." if adjusted else "."
    if doubt or verdict != NO_EVIDENCE:
        reason.append(doubt or f"The model knows the {_SIDES[verdict]} {items.kind} better.")
    if not items.rates:
        reason.append("The learning rates are unknown.")
    return {
        "order": NO_EVIDENCE if doubt else verdict,
        "order_reason": " ".join(reason),
        "order_reader": name,
        "p_value": max(first["p_value"], second["p_value"]) if differs else first["p_value"],
        "adjusted_for": adjusted,
        "content_differs": differs,
        "rates": items.rates.source if items.rates else "unknown",
        "rate_trend": schedule.rate_trend(items),
    }
