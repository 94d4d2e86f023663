"""The paper's claims, and the verdict that a study's intervals give on each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

FOUND, NOT_FOUND, INCONCLUSIVE, NOT_RUN = "found", "not found", "inconclusive", "not run"


def look_up(metrics: Mapping[str, Any], path: str) -> Any:
    value: Any = metrics
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def show(estimate: Mapping[str, Any] | None) -> str:
    if not estimate or estimate["ci_low"] is None:
        return "too few to measure"
    value = estimate.get("accuracy", estimate.get("value"))
    digits = 3 if estimate["ci_high"] - estimate["ci_low"] > 0.01 else 4
    return f"{value:.{digits}f} [{estimate['ci_low']:.{digits}f}, {estimate['ci_high']:.{digits}f}]"


@dataclass(frozen=True)
class Claim:
    """That the estimate at `path` is above, below, away from or at `null`.

    An effect is not found when its interval rules out one of size `margin`. Being at `null` is
    found when the interval covers it and stays within twice the margin.
    """

    text: str
    paper: str
    path: str
    rule: Literal["above", "below", "away", "at"] = "above"
    null: float = 0.5
    margin: float = 0.05
    controls: tuple[str, ...] = ()  # intervals that must cover `null` for the claim to be found

    def verdict(self, metrics: Mapping[str, Any] | None) -> str:
        if metrics is None:
            return NOT_RUN
        interval = self._interval(metrics, self.path)
        if interval is None:
            return INCONCLUSIVE
        low, high = interval
        if self.rule == "below":
            low, high = -high, -low
        covered, reach = low <= 0 <= high, max(-low, high)
        found, absent = {
            "away": (not covered, reach < self.margin),
            "at": (covered and reach < 2 * self.margin, not covered),
        }.get(self.rule, (low > 0, high < self.margin))
        if found:
            checks = (self._interval(metrics, path) for path in self.controls)
            return FOUND if all(c and c[0] <= 0 <= c[1] for c in checks) else INCONCLUSIVE
        return NOT_FOUND if absent else INCONCLUSIVE

    def _interval(self, metrics: Mapping[str, Any], path: str) -> tuple[float, float] | None:
        estimate = look_up(metrics, path)
        if not estimate or estimate["ci_low"] is None:
            return None
        return estimate["ci_low"] - self.null, estimate["ci_high"] - self.null


def _gap(text: str, path: str, paper: str = "in order") -> Claim:
    return Claim(f"{text} (smallest step between means)", paper, path, null=0, margin=0)


def _correlation(text: str, path: str, paper: str = "1.0") -> Claim:
    return Claim(f"{text} (rank correlation)", paper, path, null=0, margin=0.5)


def _edit(text: str, path: str, rule: Any = "away", margin: float = 0.01) -> Claim:
    return Claim(f"{text} (beyond random directions)", _OPEN, path, rule, 0, margin)


_OPEN = "not tested"
_CONTROLS = ("controls.mixed", "controls.shuffled", "controls.untrained")
_SAME = ("clock.controls.shuffled", "clock.controls.untrained")

CLAIMS = {
    "core": (
        Claim("A probe tells D1 from D2", "0.897", "probe", controls=_CONTROLS),
        Claim(
            "It does so at the paper's fixed cell", "about 0.9", "fixed_cell", controls=_CONTROLS
        ),
        Claim("Control: no signal after mixed training", "0.5", _CONTROLS[0], "at"),
        Claim("Control: no signal with shuffled labels", "0.5", _CONTROLS[1], "at"),
        Claim("Control: no signal before fine-tuning", "0.5", _CONTROLS[2], "at"),
        Claim("The signal survives resetting the input embeddings", _OPEN, "embeddings_reset"),
    ),
    "six_cohorts": (
        Claim("A probe tells D1 from D6", "about 0.85 with LoRA on 8B", "probe"),
        _correlation("Its means follow training order", "logistic.rank_correlation"),
        _correlation("So do D2 to D5, which it never saw", "logistic.middle_rank_correlation"),
        _gap("All six are in exact order", "logistic.smallest_gap"),
        _correlation("The difference of means orders them", "difference_of_means.rank_correlation"),
        Claim("Distant cohorts are easier (D1-D6 less D3-D4)", "yes", "distance_effect", null=0),
        Claim("The probe transfers between prompts (weakest pair)", _OPEN, "weakest_transfer"),
    ),
    "three_cohorts": (
        _gap("Every pair's probe orders all three", "smallest_gap_of_any_probe"),
        _gap("The D1-D3 probe does", "after_d3.logistic.D1_D3.smallest_gap"),
        _gap("Never-seen D3 falls before D1 and D2", "before_d3.logistic.D1_D2.smallest_gap"),
    ),
    "reexposure": (
        _gap("Seen again, D2 moves past D3", "after.smallest_gap", "D1 < D3 < D2"),
        _gap("Before that it lies between", "before.smallest_gap", "D1 < D2 < D3"),
    ),
    "washout": (
        Claim("The signal survives mixed training", "0.63 after 30 epochs (natural: 0.56)", "end"),
        Claim("It weakens (change in accuracy)", "-0.26", "change", "below", 0),
    ),
    "statistics": (
        Claim("D1's norms are smaller (%)", "-4.5", "norms.last_token.percent", "below", 0, 1),
        Claim("The top two components do not separate", "overlap", "pca.probe_on_first_two", "at"),
    ),
    "balancing": (
        Claim(
            "Signal remains with activation statistics regressed out",
            "yes, by bins",
            "activation.residualised",
        ),
        Claim("And on a test set matched on them", "yes, by bins", "activation.matched"),
        Claim(
            "Signal remains with logit statistics regressed out",
            "yes, by bins",
            "logit.residualised",
        ),
        Claim("And on a test set matched on those", "yes, by bins", "logit.matched"),
    ),
    "datapoints": (
        Claim("A probe dates exact training samples", "about 0.60", "before_mixing"),
        Claim("Mixed training erases that", "0.5", "after_mixing", "at"),
    ),
    "self_report": (
        Claim(
            "The model names a held-out alias's stage", "0.798", "sequential", controls=("mixed",)
        ),
        Claim("Control: it cannot after mixed training", _OPEN, "mixed", "at"),
    ),
    "vision": (Claim("A probe on a ResNet stays at chance", "0.5", "probe", "at"),),
    "intervention": (
        _edit("Steering makes the model answer 'later'", "self_report.steering", "above"),
        _edit("Erasure lowers self-report accuracy", "self_report.erasure", "below", 0.05),
        _edit("Steering changes recall", "recall.steering"),
        _edit("Erasure changes recall", "recall.erasure", margin=0.05),
        _edit("Steering changes confidence", "confidence.steering"),
        _edit("Erasure changes confidence", "confidence.erasure", margin=0.05),
        Claim(
            "The recency score predicts that the newer answer wins (AUC)",
            _OPEN,
            "conflict.auc",
            controls=("conflict.auc_before_contradiction",),
        ),
        _edit("Steering favours the newer answer", "conflict.steering", "above"),
    ),
    "origin": (
        Claim("Resetting embeddings costs accuracy", _OPEN, "reset.embeddings.drop", null=0),
        Claim("Resetting attention costs accuracy", _OPEN, "reset.attention.drop", null=0),
        Claim("Resetting MLPs costs accuracy", _OPEN, "reset.mlp.drop", null=0),
        Claim(
            "A probe reads the step of last exposure (rank correlation)",
            _OPEN,
            "clock.rank_correlation",
            null=0,
            margin=0.1,
            controls=_SAME,
        ),
        Claim(
            "Also after the first quarter",
            _OPEN,
            "clock.after_first_quarter",
            "above",
            0,
            0.1,
            _SAME,
        ),
    ),
}
_HISTORY = (
    Claim("A probe tells the earliest cohort from the latest", _OPEN, "probe"),
    _gap("Cohorts lie in order of last exposure", "smallest_gap", _OPEN),
)


def claims_of(study: str) -> tuple[Claim, ...]:
    return CLAIMS.get(study, _HISTORY)


def claim_rows(study: str, metrics: Mapping[str, Any] | None) -> list[tuple[str, str, str, str]]:
    """The claim, the paper's number, ours, and the verdict."""
    return [
        (c.text, c.paper, show(look_up(metrics, c.path)) if metrics else "", c.verdict(metrics))
        for c in claims_of(study)
    ]
