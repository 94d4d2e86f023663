"""The verdict on order, from readers whose sign is fixed before any label is seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.auditing.inputs.items import Items
from recency.auditing.readers.reading import Losses
from recency.evidence import permutation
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
_CONTENT_LEVEL = 0.01
_SIDES = {SUPPORTED: "later", REVERSED: "earlier"}


def reader_values(losses: Mapping[str, Losses]) -> dict[str, np.ndarray]:
    """Each of `READERS` that the models give, (item,), in nats for each of the model's tokens."""
    own, rival = losses["model"], losses.get("control") or losses.get("baseline")
    sums = {"loss": -own.total, "same_tokens": (rival.relative if rival else 0) - own.relative}
    if "control" in losses:
        sums["control_gap"] = losses["control"].total - own.total
    if "baseline" in losses:
        sums["loss_fall"] = losses["baseline"].total - own.total
        sums["baseline_loss"] = -losses["baseline"].total
    return {name: sums[name] / np.maximum(own.tokens, 1) for name in READERS if name in sums}


def _covariates(items: Items, losses: Mapping[str, Losses]) -> dict[str, np.ndarray]:
    tokens = np.maximum(losses["model"].tokens, 1)
    found = {"length in tokens": tokens}
    if "baseline" in losses:
        found["the baseline's loss"] = losses["baseline"].total / tokens
    found |= items.covariates
    return {name: own for name, own in found.items() if len(set(own.tolist())) > 1}


def read_order(items: Items, losses: Mapping[str, Losses], seed: int) -> dict[str, Any]:
    """By reader, its rank correlation with time, and the same `adjusted` for the covariates.

    It is empty if the trained items have fewer than two times.
    """
    rows, values = np.isfinite(items.times), reader_values(losses)
    if len(set(items.times[rows])) < 2:
        return {}
    covariates = _covariates(items, losses)
    groups = None if items.groups is None else items.groups[rows]

    def test(names: list[str], among: Mapping[str, np.ndarray]) -> dict[str, Any]:
        regressors = permutation.design({k: v[rows] for k, v in among.items()}, rows.sum())
        readers = np.column_stack([values[name][rows] for name in names])
        found = permutation.association(readers, items.times[rows], regressors, seed, groups)
        return dict(zip(names, found, strict=True))

    plain = test(list(values), {})
    adjusted = test([name for name in values if name != "baseline_loss"], covariates)
    if "baseline" in losses:  # its own regressor must leave out the cohorts' own tokens too
        relative = losses["baseline"].relative / np.maximum(losses["model"].tokens, 1)
        adjusted |= test(["same_tokens"], {**covariates, "the baseline's loss": relative})
    return {name: {**plain[name], "adjusted": adjusted.get(name)} for name in values}


def read_probe(
    items: Items, losses: Mapping[str, Losses], scores: np.ndarray, rivals: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The probe's held-out `scores` beside the other readers, and what they add to the losses.

    The `rivals`, probes on the text and on the baseline model, hold what content alone would add.
    """
    rows, covariates = np.isfinite(items.times), _covariates(items, losses)

    def partial(among: Mapping[str, np.ndarray]) -> dict[str, Any]:
        regressors = permutation.design({k: v[rows] for k, v in among.items()}, rows.sum())
        return permutation.beyond(scores[rows], items.times[rows], regressors)

    readers = {f"reader {name}": own for name, own in {**reader_values(losses), **rivals}.items()}
    beyond = partial(covariates | readers)
    adds = judge(beyond, null=0) == FOUND
    return {**partial({}), "adjusted": partial(covariates), "beyond_loss": beyond, "adds": adds}


def judge_order(
    items: Items, losses: Mapping[str, Losses], readers: Mapping[str, Any], told_apart: bool
) -> dict[str, Any]:
    """The `order` part of the verdict. `told_apart`: text or baseline tell the cohorts apart.

    Then the order was evidently not random, and content can pass for time. So the reader must also
    show it among uses of the same tokens. That only removes verdicts, so the test stays exact.
    """
    if not readers:
        reason = "All the trained items have one time, so there is no order to test."
        return {"order": NO_EVIDENCE, "order_reason": reason}
    name = next(iter(readers))
    first, second = readers[name]["adjusted"], readers["same_tokens"]["adjusted"]
    differs = told_apart or bool(
        readers.get("baseline_loss", {}).get("p_value", 1) <= _CONTENT_LEVEL
    )
    verdict = permutation.order_verdict([first, second] if differs else [first])
    adjusted = list(_covariates(items, losses))
    reason = f"{READERS[name]} has a rank correlation with time of {show(first)}"
    reason += f", adjusted for {', '.join(adjusted)}." if adjusted else "."
    if verdict != NO_EVIDENCE:
        reason += f" The model knows the {_SIDES[verdict]} {items.kind} better."
    elif permutation.order_verdict([first]) != NO_EVIDENCE:
        reason += f" Content may explain that: among uses of the same tokens it is {show(second)}."
    return {
        "order": verdict,
        "order_reason": reason,
        "order_reader": name,
        "p_value": max(first["p_value"], second["p_value"]) if differs else first["p_value"],
        "adjusted_for": ", ".join(adjusted),
        "content_differs": differs,
    }
