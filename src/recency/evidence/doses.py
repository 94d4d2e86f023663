"""Check that two cohorts differ in time alone, before any study calls their difference order.

A probe finds any difference that was taught. If D2 was trained for three epochs and D1 for one, it
may tell them apart by that.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from recency.evidence.verdicts import CONFOUND
from recency.settings.schema import Recipe, Row, Train

_SAME = 0.1  # Two doses count as equal within this share.
_HALVES = ("early", "late")
Turn = tuple[int, int]


class Dose(NamedTuple):
    """How often something was trained on, and the sum of the learning rates at which it was."""

    exposures: float
    lr_sum: float

    def differs_in(self, other: "Dose") -> str | None:
        """Return `exposures` or `rates` if that is clearly unlike `other`'s, and otherwise None."""
        for kind, ours, theirs in zip(("exposures", "rates"), self, other, strict=True):
            if not math.isclose(ours, theirs, rel_tol=_SAME):
                return kind
        return None

    def beside(self, other: "Dose") -> str:
        """Say how two unequal doses differ, in words that follow the names of who got them."""
        if self.differs_in(other) == "exposures":
            return f"had {self.exposures:g} and {other.exposures:g} exposures"
        return f"met learning rates that add up to {self.lr_sum:.3g} and {other.lr_sum:.3g}"


def last_turns(history: Sequence[Mapping[str, Any]]) -> dict[str, Turn]:
    """Return each trained cohort's last row, and its place within that row if it is sequential."""
    return {
        f"D{cohort}": (number, place if row["order"] == "sequential" else 0)
        for number, row in enumerate(history)
        for place, cohort in enumerate(row["cohorts"])
    }


def planned(history: Sequence[Row], train: Train) -> dict[tuple[int, str], Dose]:
    """Return the dose of one fact, by its cohort and by whether it is an early or a late fact.

    It leaves out the warm-up, which needs the number of steps.
    """
    totals = {key: np.zeros(2) for key in product(range(1, history[0].partition + 1), _HALVES)}
    for row in history:
        for part in row.mixture:
            for cohort in part.cohorts:
                turns = row.cohorts if row.order == "sequential" else [cohort]
                middles = np.arange(row.epochs) + (turns.index(cohort) + 0.5) / len(turns)
                shares = sum(row.share_of_peak(train, at) for at in middles / row.epochs)
                dose = part.repeats * np.array([row.epochs, (row.lr or train.lr) * shares])
                for half in _HALVES if part.facts == "all" else [part.facts]:
                    totals[cohort, half] += dose
    return {key: Dose(*total) for key, total in totals.items()}


def departure(
    run: Recipe, design: Recipe, checkpoints: Sequence[str], controls: Mapping[str, str]
) -> tuple[str, str] | None:
    """Find where a run's rows have lost an equality or an order that a study was written for.

    Args:
        run: The recipe that was trained.
        design: The same, without the user's changes to the rows that recency or the study declares.
        checkpoints: The checkpoints that the study needs, parents first.
        controls: The row that each mixed control stands beside, by the control's name.

    Returns:
        None if all holds. Otherwise `exposures`, `rates` or `order`, and the reason in words.
    """
    for name in checkpoints:
        names = [controls[name], name] if controls.get(name) in checkpoints else [name]
        meant, made = (_doses(recipe, names) for recipe in (design, run))
        for a, b in combinations([key for key in meant if key in made], 2):
            equal = meant[a].exposures and np.allclose(meant[a], meant[b], atol=0)
            if equal and (kind := made[a].differs_in(made[b])):
                return kind, f"{_both(a, b)} {made[a].beside(made[b])} for each fact"
        if (order := _order(run, name)) != (wanted := _order(design, name)):
            return "order", f"{name} was trained as {order}, and the study is about {wanted}"
    return None


def _doses(recipe: Recipe, names: Sequence[str]) -> dict[tuple[str, int, str], Dose]:
    histories = {name: [recipe.checkpoints[row] for row in recipe.lineage(name)] for name in names}
    return {
        (name, *key): dose
        for name, history in histories.items()
        for key, dose in planned(history, recipe.train).items()
    }


def _both(a: tuple[str, int, str], b: tuple[str, int, str]) -> str:
    if a[0] != b[0]:
        return f"D{a[1]} of {a[0]} and D{b[1]} of its control, {b[0]},"
    return f"in {a[0]}, " + (f"D{a[1]} and D{b[1]}" if a[1] != b[1] else "the early and late facts")


def _order(recipe: Recipe, name: str) -> str:
    turns = last_turns([recipe.checkpoints[row].model_dump() for row in recipe.lineage(name)])
    together = (sorted(c for c in turns if turns[c] == turn) for turn in sorted({*turns.values()}))
    return " < ".join(map(" = ".join, together))


def confounded(metrics: Mapping[str, Any], kind: str, reason: str) -> dict[str, Any]:
    """Return a study's metrics with the mark that withholds its verdicts. Its estimates stay."""

    def unfound(part: Any) -> Any:
        if not isinstance(part, Mapping):
            return part
        inner = {key: unfound(value) for key, value in part.items()}
        return inner | {"found": False, "explanation": kind} if "explanation" in part else inner

    sentence = f"This run says nothing about training order: {reason}."
    return {**unfound(metrics), "only_time_differs": False, CONFOUND: sentence}
