"""Declare an audit's claims with their premises, and turn them into its verdicts."""

from collections.abc import Mapping
from typing import Any

from recency.evidence.permutation import NO_EVIDENCE, REVERSED, SUPPORTED
from recency.evidence.verdicts import FOUND, INCONCLUSIVE, LEVEL, NOT_RUN, WITHHELD, Claim, judge

MATCHES, SAME_ORDER = "matches", "same order"
PREMISES = {
    "trained": "The model has been trained",
    "log": "The log is the model's own, as far as the model goes",
    "baseline": "The baseline is the model's ancestor",
    "learned": "The model knows the newest items better than the baseline does",
    "control": "Any control model learned the same items",
    "comparable": "Early and late items can be compared",
    "sequence": "A pattern in time shows the order, and not only the groups",
    "rates": "The learning rates are known",
    "schedule": "The optimizer does not explain the trend",
    "agreement": "The trend is not one of particular words",
    "held_out": "Only chance parted the held-out documents from the trained ones",
}
BASELINES = {"text": "the text alone", "model": "the baseline model"}


def _needs(*names: str) -> tuple[str, ...]:
    return tuple(f"premises.{name}" for name in names)


_MODELS = ("trained", "log", "baseline", "learned")
LOG = Claim(
    "The model was trained in the log's order",
    "log_test",
    "describe",
    premises=_needs("trained", "baseline", "learned", "control", "comparable", "sequence"),
)
KNOWN_BETTER = Claim(
    "Earlier and later items are not known equally well",
    "order_test",
    "away",
    null=0,
    premises=_needs(*_MODELS, "control"),
)
ORDER = Claim(
    "Items are known better or worse because they are later",
    "order_test",
    "away",
    null=0,
    premises=_needs(*_MODELS, "control", "comparable", "rates", "schedule", "agreement"),
)
CHANGES = Claim("Each stage changed the losses", "stages", "describe", premises=_needs(*_MODELS))
KEPT = Claim(
    "The model kept its documents",
    "kept.imprint",
    "describe",
    premises=_needs(*_MODELS, "held_out"),
)
PROBE = Claim(
    "A probe tells the cohorts apart",
    "probe",
    controls=tuple(f"baselines.{name}" for name in BASELINES),
    premises=_needs("trained", "log", "baseline"),
)
CLAIMS = {"log": LOG, "order": ORDER, "stages": CHANGES, "kept": KEPT, "probe": PROBE}


def log_verdict(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Say whether the log is the model's. Only the record of its weights can confirm that."""
    p_value, step, premises = metrics["log_test"], metrics["recorded_step"], metrics["premises"]
    doubts, items = LOG.doubts(metrics), metrics["items"]
    verdict, reason = (
        NO_EVIDENCE,
        f"How well the model knows the {items} does not follow their order.",
    )
    if step is not None and premises["trained"]["holds"] and premises["log"]["holds"]:
        verdict, reason = (
            MATCHES,
            f"The model has the weights that the run recorded at step {step}.",
        )
    elif doubts:
        reason = doubts[0]
    elif p_value <= LEVEL:
        verdict, reason = SAME_ORDER, "The model was trained in this order."
    if verdict != MATCHES and not doubts and not premises["log"]["holds"]:
        reason += f" {premises['log']['reason']}"
    return {"log": verdict, "log_reason": reason, "log_p_value": None if doubts else p_value}


def order_verdict(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Say whether later items are known better. A premise can only withdraw that verdict."""
    estimate, items, side = metrics["order_test"], metrics["items"], None
    if estimate and KNOWN_BETTER.verdict(metrics) == FOUND:
        side = "later" if estimate["value"] > 0 else "earlier"
    doubts, of_cohorts = ORDER.doubts(metrics), not metrics["documents"]
    reason = f"Neither earlier nor later {items} are clearly known better."
    if side:
        reason = f"The model knows the {side} {items} better."
    if side and of_cohorts:
        reason += " A table of cohorts does not say how each was taught, so the cause is open."
    if doubts:
        reason = f"{reason} {doubts[0]}" if side and of_cohorts else doubts[0]
    found = side and ORDER.verdict(metrics) == FOUND
    return {
        "order": NO_EVIDENCE if not found else SUPPORTED if side == "later" else REVERSED,
        "order_reason": reason,
        "order_withheld": bool(doubts),
        "known_better": side if of_cohorts else None,
        "p_value": estimate and estimate["p_value"],
    }


def probe_verdict(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Say whether the probe tells the cohorts apart, beyond their text and the baseline model.

    Every baseline must be beaten, so their number needs no correction.
    """
    if "probe" not in metrics:
        return {"found": None, "label": NOT_RUN, "reason": metrics["no_probe"]}
    label, baselines = PROBE.verdict(metrics), metrics["baselines"]
    unbeaten = [] if judge(metrics["probe"]) == FOUND else ["chance"]
    unbeaten += [BASELINES[name] for name, part in baselines.items() if part and not part["passed"]]
    if label == WITHHELD:
        label, reason = INCONCLUSIVE, PROBE.doubts(metrics)[0]
    elif unbeaten:
        reason = f"The model is not clearly above {' or '.join(unbeaten)}."
    elif not baselines["model"]:
        reason = "Without --baseline-model, what the texts mean could explain any accuracy."
    else:
        reason = f"The model is above {' and '.join(['chance', *BASELINES.values()])}."
    return {"found": label == FOUND, "label": label, "reason": reason}
