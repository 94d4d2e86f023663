"""Derive a training history's twin: a control with the same exposures, shuffled together."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import chain, count
from statistics import fmean

from recency.settings.schema import BASE, Part, Recipe, Row


def with_twin(recipe: Recipe, name: str) -> Recipe:
    """Return `recipe` with `twins[name]` naming the mixed control of the checkpoint `name`.

    The control's rows are added to `checkpoints`, unless equal rows are already there.
    """
    rows = dict(recipe.checkpoints)

    def ensure(row: Row) -> str:
        names = chain([f"{name}_mixed"], (f"{name}_mixed{number}" for number in count(2)))
        same = (key for key, other in rows.items() if other == row)
        chosen = next(chain(same, (key for key in names if key not in rows)))
        rows[chosen] = row
        return chosen

    history = [rows[step] for step in recipe.lineage(name)]
    taught = [row for row in history if row.task != "self_report"]
    twin = ensure(_mixture(taught, recipe.train.lr)) if taught else BASE
    for row in history:
        if row.task == "self_report":  # it has a loss of its own, so it follows the mixture
            twin = ensure(row.model_copy(update={"parent": twin}))
    return recipe.model_copy(update={"checkpoints": rows, "twins": {**recipe.twins, name: twin}})


def with_controls(recipe: Recipe, controls: Mapping[str, str], usual: Mapping[str, Row]) -> Recipe:
    """Return `recipe` with each built-in control derived from the history that it controls.

    Args:
        recipe: The recipe, with the user's changes to any rows.
        controls: The row that each control stands beside, by the control's name, parents first.
        usual: The built-in rows. A control that differs from its own is the user's, and stays.
    """
    rows, control_of = dict(recipe.checkpoints), {row: name for name, row in controls.items()}
    for name, beside in controls.items():
        if rows[name] != usual[name]:
            continue
        if parent := control_of.get(rows[beside].parent):
            rows[name] = rows[beside].model_copy(update={"parent": parent, "track": False})
        else:
            rows[name] = _mixture([rows[step] for step in recipe.lineage(beside)], recipe.train.lr)
    return recipe.model_copy(update={"checkpoints": rows})


def _mixture(history: list[Row], usual_lr: float) -> Row:
    """Return one row with all of the exposures of `history`, at their mean peak learning rate."""
    exposures: Counter[tuple[str, str, int]] = Counter()
    by_rate: Counter[float] = Counter()
    for row in history:
        for part in row.mixture:
            for cohort in part.cohorts:
                exposures[part.task, part.facts, cohort] += row.epochs * part.repeats
                by_rate[row.lr or usual_lr] += row.epochs * part.repeats
    epochs = math.gcd(*exposures.values())
    alike: dict[tuple[str, str, int], list[int]] = {}
    for (task, facts, cohort), times in sorted(exposures.items()):
        alike.setdefault((task, facts, times // epochs), []).append(cohort)
    parts = [
        Part.model_validate({"cohorts": cohorts, "task": task, "facts": facts, "repeats": repeats})
        for (task, facts, repeats), cohorts in alike.items()
    ]
    trained = sorted({cohort for *_, cohort in exposures})
    what = parts[0].model_dump(exclude={"repeats"}) if len(parts) == 1 else {"parts": parts}
    start = {"parent": BASE, "partition": history[0].partition, "decay": history[-1].decay}
    if any(row.lr for row in history):
        start["lr"] = float(f"{fmean(by_rate.keys(), list(by_rate.values())):.6g}")
    return Row.model_validate({**start, "cohorts": trained, "epochs": epochs, **what})
