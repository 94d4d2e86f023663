"""Define claims, and the one rule that turns an interval into a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

MARGIN = 0.05  # The smallest effect on an accuracy that is worth the name.
UNTESTED = "not tested"  # What stands for the paper's result where it has none.
FOUND, NOT_FOUND, INCONCLUSIVE = "found", "not found", "inconclusive"
PASSED, FAILED = "passed", "failed"
NOT_APPLICABLE, NOT_RUN = "not applicable", "not run"
DESCRIBED, WITHHELD = "no verdict", "withheld"
LEVEL = 0.05
CONFOUND = "confound"  # In metrics, why the run is not the experiment that the study is about.

_TOO_FEW = "too few to measure"
Rule = Literal["above", "below", "away", "at", "control", "describe"]


def judge(
    estimate: Mapping[str, Any] | None,
    rule: Rule = "above",
    null: float = 0.5,
    margin: float = MARGIN,
) -> str:
    """Decide from its interval whether an estimate is above, below, away from or at `null`.

    An effect is found when the interval excludes `null` and the estimate's `p_value`, if it has
    one, is at most 0.05. It is not found when the interval rules out one of size `margin`. Being at
    `null` is an equivalence test: the whole interval must lie within `margin` of it.

    Returns:
        `FOUND`, `NOT_FOUND` or `INCONCLUSIVE`. A missing estimate or interval is inconclusive.
    """
    if not estimate or estimate["ci_low"] is None or estimate["ci_high"] is None:
        return INCONCLUSIVE
    low, high = estimate["ci_low"] - null, estimate["ci_high"] - null
    if rule == "below":
        low, high = -high, -low
    apart, near = not low <= 0 <= high, max(-low, high) < margin
    present, absent = {"away": (apart, near), "at": (near, apart)}.get(
        rule, (low > 0, high < margin)
    )
    if present and estimate.get("p_value", 0) <= LEVEL:
        return FOUND
    return NOT_FOUND if absent else INCONCLUSIVE


def together(verdicts: list[str]) -> str:
    """Combine the verdicts on parts of a claim that needs all of them to be found.

    Requiring every part needs no correction for their number.
    """
    if all(verdict == FOUND for verdict in verdicts):
        return FOUND
    return NOT_FOUND if NOT_FOUND in verdicts else INCONCLUSIVE


def control(
    estimate: Mapping[str, Any],
    corrected: Mapping[str, Any],
    advantage: Mapping[str, Any],
    null: float = 0.5,
    margin: float = MARGIN,
) -> dict[str, Any]:
    """Decide whether a control passes or fails, and return its metrics.

    It fails when it is clearly away from `null` and not within `margin` of it. Otherwise it passes
    if the probe's paired lead is above zero, which noise cannot bring about.

    Args:
        estimate: The control's estimate with its plain interval, which decides `at_chance`.
        corrected: The same estimate, with its interval corrected for the number of controls.
        advantage: The estimate of the probe's paired lead over the control.
        null: The value that chance would give.
        margin: How near `null` the whole interval must lie for the control to be at chance.

    Returns:
        `corrected`, together with `advantage` and the flags `passed`, `failed` and `at_chance`.
    """
    at_chance = judge(estimate, "at", null, margin) == FOUND
    failed = not at_chance and judge(corrected, "away", null) == FOUND
    passed = not failed and judge(advantage, null=0) == FOUND
    flags = {"passed": passed, "failed": failed, "at_chance": at_chance}
    return {**corrected, **flags, "advantage": dict(advantage)}


def premise(doubt: str | None) -> dict[str, Any]:
    """Return the metrics of a premise, which holds unless there is a `doubt`, given in words."""
    return {"holds": not doubt, "reason": doubt or None}


def look_up(metrics: Mapping[str, Any], path: str) -> Any:
    """Return the value at a dotted `path` of nested metrics, or None if there is none."""
    value: Any = metrics
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def holds(metrics: Mapping[str, Any], path: str) -> bool:
    """Say whether `metrics` answer the dotted `path`. A null on the way to it is an answer too."""
    value: Any = metrics
    for key in path.split("."):
        if value is not None and not (isinstance(value, Mapping) and key in value):
            return False
        value = value and value[key]
    return True


def show(estimate: Mapping[str, Any] | None, if_null: str = _TOO_FEW) -> str:
    """Format an estimate and its interval as text, such as `0.674 [0.654, 0.693]`."""
    if not estimate or estimate["ci_low"] is None or estimate["ci_high"] is None:
        return if_null
    value, low, high = (
        estimate.get("accuracy", estimate.get("value")),
        estimate["ci_low"],
        estimate["ci_high"],
    )
    digits = 3 if high - low > 0.01 or high == low else 4
    note = ", at chance" if estimate.get("at_chance") else ""
    note += f", p = {estimate['p_value']:.3f}" if "p_value" in estimate else ""
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]{note}"


@dataclass(frozen=True)
class Claim:
    """A statement about one estimate of a study's metrics, which `judge` decides.

    Attributes:
        text: The statement, as the report prints it.
        path: The dotted key of an estimate: a dict with `ci_low` and `ci_high`.
        rule: How it lies to `null`. With "control", `path` is a control, which passes or fails.
            With "describe", the estimate is shown and gets no verdict.
        null: A number, or the dotted key of one.
        margin: An effect is not found once one of this size is ruled out.
        controls: Dotted keys of controls that must pass for the claim to be found.
        applies: The dotted key of a flag. Where it is false the claim is not applicable.
        paper: What the paper reports.
        premises: Dotted keys of what `premise` returned. Unless all hold, the verdict is withheld.
        optional: Whether it is left out, rather than refused, for a run that has no such estimate.
        if_null: What to show where the estimate is null, which says why that can be.
    """

    text: str
    path: str
    rule: Rule = "above"
    null: float | str = 0.5
    margin: float = MARGIN
    controls: tuple[str, ...] = ()
    applies: str | None = None
    paper: str = UNTESTED
    premises: tuple[str, ...] = ()
    optional: bool = False
    if_null: str = _TOO_FEW

    def __post_init__(self) -> None:
        if self.rule not in get_args(Rule):
            raise ValueError(f"rule should be one of {', '.join(get_args(Rule))}")
        if isinstance(self.controls, str):
            raise TypeError(f'controls should be a tuple, such as ("{self.controls}",)')

    @property
    def keys(self) -> list[str]:
        """The dotted keys of the metrics that the claim reads, with its estimate's first."""
        named = (self.path, self.null, self.applies, *self.controls, *self.premises)
        return [key for key in named if isinstance(key, str)]

    def verdict(self, metrics: Mapping[str, Any] | None) -> str:
        """Judge the claim on one run's metrics, and return one of this module's verdicts.

        A claim whose controls did not all pass is never found. Without metrics, or with metrics
        that lack the claim's keys, the verdict is "not run".
        """
        if metrics is None or not self._was_measured(metrics):
            return NOT_RUN
        if self.doubts(metrics):
            return WITHHELD
        if self.rule == "describe":
            return DESCRIBED
        if self.applies and look_up(metrics, self.applies) is False:
            return NOT_APPLICABLE
        if CONFOUND in metrics:
            return WITHHELD
        estimate = look_up(metrics, self.path)
        if self.rule == "control":
            flags = estimate or {}
            return (
                PASSED if flags.get("passed") else FAILED if flags.get("failed") else INCONCLUSIVE
            )
        null = look_up(metrics, self.null) if isinstance(self.null, str) else self.null
        if null is None:
            return INCONCLUSIVE
        verdict = judge(estimate, self.rule, null, self.margin)
        passed = all(look_up(metrics, f"{path}.passed") for path in self.controls)
        return INCONCLUSIVE if verdict == FOUND and not passed else verdict

    def concerns(self, runs: Sequence[Mapping[str, Any]]) -> bool:
        """Say whether the claim is worth a row beside the metrics of `runs`."""
        return not self.optional or any(look_up(metrics, self.path) for metrics in runs)

    def doubts(self, metrics: Mapping[str, Any]) -> list[str]:
        """Return the reason of each premise that does not hold, or that was never checked."""
        given = [
            look_up(metrics, key) or premise(f"{key} was not checked.") for key in self.premises
        ]
        return [part["reason"] for part in given if not part["holds"]]

    def shown(self, metrics: Mapping[str, Any] | None) -> str:
        """Format the claim's estimate as text, followed by its null if that is measured too."""
        if metrics is None or not self._was_measured(metrics):
            return ""
        null = look_up(metrics, self.null) if isinstance(self.null, str) else None
        shown = show(look_up(metrics, self.path), self.if_null)
        return shown + ("" if null is None else self.bar(null))

    def bar(self, null: float) -> str:
        """Say what the estimate has to be, in words that follow it, where that was measured."""
        side = {"away": "away from", "at": "near"}.get(self.rule, self.rule)
        return f", and should be {side} {null:.3f}"

    def _was_measured(self, metrics: Mapping[str, Any]) -> bool:
        """Results from before a study gained this claim lack its keys."""
        return all(holds(metrics, key) for key in (self.path, self.applies) if key)
