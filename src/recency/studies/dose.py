"""Time, or how well it is known? Early and late cohorts, each with few and with many exposures.

In the core study the early cohort is both older and less well known. Here the two are crossed, and
a fifth cohort is never trained on. A closing row trains the four cohorts once together, so that
the early ones are not simply unknown.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Finding, Measurement, Study
from recency.evidence.folds import Task
from recency.evidence.results import Result
from recency.evidence.verdicts import FOUND, Claim, judge, show
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.plumbing.errors import RecencyError
from recency.probes import confounds
from recency.probes.applied import Applied, apply_probe
from recency.probes.grid import Prober
from recency.probes.nested import ProbeResult
from recency.studies import explanations

GROUPS = {
    "D1": "early_few",
    "D2": "early_many",
    "D3": "late_few",
    "D4": "late_many",
    "D5": "never_seen",
}
EARLY, LATE, FEW, MANY = ["D1", "D2"], ["D3", "D4"], ["D1", "D3"], ["D2", "D4"]
_TIME_WEIGHT = 10  # above every finding of a design that leaves the exposures alone


def analyse(prober: Prober, trained: Cache, base: Cache, readers: Arrays) -> Result:
    """Check the manipulation, fit a probe for each factor, and try each on the other's contrast."""
    cohorts, whole = trained.cohorts, prober.task(trained, "D1", "D4")
    _require_crossed(cohorts, readers)

    def contrast(low: Sequence[str], high: Sequence[str]) -> Task:
        """Every contrast has the same folds, and each fold has its share of all five cohorts."""
        return replace(whole, used=np.isin(cohorts, [*low, *high]), late=np.isin(cohorts, high))

    def fit(low: list[str], high: list[str], *names: str) -> tuple[ProbeResult, Applied]:
        labels = np.select([np.isin(cohorts, low), np.isin(cohorts, high)], names, "neither")
        grid = prober.grid(trained, contrast(low, high))
        result = ProbeResult(names[0], names[1], labels, trained, prober, grid)
        return result, apply_probe(prober, grid, trained, trained)

    def weakest(*pairs: tuple[Applied, str, str]) -> intervals.Estimate:
        tasks = [(applied, contrast([low], [high])) for applied, low, high in pairs]
        return intervals.weakest(lambda tests: [a.auc(task, tests) or {} for a, task in tasks])

    time, by_time = fit(EARLY, LATE, "early", "late")
    exposures, by_exposures = fit(FEW, MANY, "few", "many")
    against = contrast(["D2"], ["D3"])
    metrics = {
        "manipulation": _manipulation(
            explanations.confidence(readers),
            contrast(["D1"], ["D2"]),
            [contrast(["D5"], [name]) for name in EARLY],
        ),
        "time": {
            **explanations.explain(time, None, base, readers, np.isin(cohorts, MANY)),
            "at_both_exposures": weakest((by_time, "D1", "D3"), (by_time, "D2", "D4")),
            "on_exposures": by_time.auc(contrast(FEW, MANY)),
        },
        "exposures": {
            "probe": exposures.estimate,
            "controls": exposures.controls(untrained=base),
            "on_time": by_exposures.auc(contrast(EARLY, LATE)),
        },
        "against": {
            "time_probe": by_time.auc(against),
            "exposures_probe": by_exposures.auc(replace(against, late=~against.late)),
            "both": weakest((by_time, "D2", "D3"), (by_exposures, "D3", "D2")),
        },
    }
    if not metrics["manipulation"]["worked"]:
        metrics["time"] |= {"found": False, "explanation": "untested"}
    table = _entity_table(trained, readers, time=by_time.scores, exposures=by_exposures.scores)
    metrics["cohorts"] = table.drop(columns="block").groupby("cohort").mean().to_dict("index")
    return Result(metrics, {"entities": table, **explanations.tables(time, readers)})


def _require_crossed(cohorts: np.ndarray, readers: Arrays) -> None:
    """Refuse rows, redefined in params.yaml, under which the cohorts are not what `GROUPS` says."""
    means = pd.DataFrame({key: readers[key] for key in ("exposures", "first_step")})
    count, first = (column for _, column in means.groupby(cohorts).mean().items())
    if not (
        list(count.index) == list(GROUPS)
        and count["D5"] == 0 < count["D1"] == count["D3"] < count["D2"] == count["D4"]
        and first[EARLY].max() < first[LATE].min()
    ):
        raise RecencyError(
            "The study dose needs five cohorts: D1 and D2 trained before D3 and D4, equally few "
            "exposures for D1 and D3, equally many for D2 and D4, and none for D5. Its rows give "
            f"the exposures {count.round(1).to_dict()}. Change them in params.yaml."
        )


def _manipulation(confidence: np.ndarray, early: Task, seen: Sequence[Task]) -> dict[str, Any]:
    """Ask the losses and entropies whether the early row left anything for time to act on."""
    scores = [confounds.reader_scores(confidence, task) for task in seen]
    checks = {
        "early_exposures": intervals.accuracy(early, confounds.reader_scores(confidence, early)),
        "early_against_unseen": intervals.weakest(
            lambda tests: [
                intervals.accuracy(task, read, tests)
                for task, read in zip(seen, scores, strict=True)
            ]
        ),
    }
    return {**checks, "worked": all(judge(check) == FOUND for check in checks.values())}


def _entity_table(cache: Cache, readers: Arrays, **scores: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "cohort": [GROUPS[name] for name in cache.cohorts],
            "block": np.arange(len(cache.cohorts)) if cache.blocks is None else cache.blocks,
            "exposures": readers["exposures"],
            "lr_sum": readers["lr_sum"],
            "alias_loss": readers["alias_loss"].sum(1),
            **{f"{name}_score": (s - s.mean()) / max(s.std(), 1e-12) for name, s in scores.items()},
        }
    )


def finding(metrics: Mapping[str, Any]) -> Finding:
    """Say what the crossed design supports, or why it says nothing about time."""
    setting, checks = "with time and exposures crossed", metrics["manipulation"]
    if not checks["worked"]:
        faults = {
            "early_exposures": "the early exposures left no clear trace in the losses",
            "early_against_unseen": "early entities cannot clearly be told from unseen ones",
        }
        failed = (
            f"{t} ({show(checks[k])})" for k, t in faults.items() if judge(checks[k]) != FOUND
        )
        answer = "the early training left too little trace for this run to say anything about time"
        return Finding(-1, "no claim about time", f"{setting}, {' and '.join(failed)}", answer)
    plain = explanations.finding(metrics["time"], f"{setting}, at equal exposures")
    if metrics["time"]["explanation"] != "entities":
        return plain
    apart = "are" if judge(metrics["against"]["both"]) == FOUND else "are not clearly"
    because = f"{plain.because}, and time and exposures {apart} read along different directions"
    supports = "a reading of time at equal exposures and equal losses"
    answer = (
        "the model's activations show when it learned an entity, even among entities that it saw "
        "equally often and knows equally well"
    )
    return Finding(_TIME_WEIGHT, supports, because, answer)


def figures(result: Result) -> Figures:
    """Draw each cohort's mean score on the two probes, beside its loss on the alias."""
    table = result.tables["entities"]
    figure, all_axes = panels(1, 3, (3.6, 3.4))
    titles = {
        "time_score": ("The probe of time", "held-out score, in standard deviations"),
        "exposures_score": ("The probe of exposures", "held-out score, in standard deviations"),
        "alias_loss": ("The loss on the alias", "nats"),
    }
    for axes, (column, (title, unit)) in zip(all_axes, titles.items(), strict=True):
        parts = (table[table["cohort"] == name] for name in GROUPS.values())
        means = pd.DataFrame(
            intervals.mean(
                p[column].to_numpy(), 1, intervals.SCORE_INFLATION, p["block"].to_numpy()
            )
            for p in parts
        )
        style.with_intervals(axes, list(map(style.words, GROUPS.values())), means, "value")
        style.slant(axes)
        axes.set(title=title, ylabel=unit)
    return {"cohorts": figure}


def _controls(factor: str) -> tuple[str, ...]:
    return f"{factor}.controls.shuffled", f"{factor}.controls.untrained"


_ABOUT_TIME = (
    Claim(
        "A probe tells early entities from late ones that were seen equally often",
        "time.probe",
        controls=_controls("time"),
    ),
    Claim(
        "That probe of time beats the token ceiling",
        "time.probe",
        null="time.token_ceiling",
        margin=0.02,
        controls=_controls("time"),
    ),
    Claim(
        "The probe of time works on entities whose tokens were mostly seen in the other cohort",
        "time.misled",
        controls=_controls("time"),
    ),
    Claim(
        "The probe of time works on pairs of an early and a late entity with like losses",
        "time.matched",
        controls=_controls("time"),
    ),
    Claim(
        "The probe of time works on rarely seen entities and on often seen ones (the lower AUC)",
        "time.at_both_exposures",
        controls=_controls("time"),
    ),
    Claim(
        "The probe of time also tells often seen entities from rarely seen ones (AUC)",
        "time.on_exposures",
    ),
    Claim(
        "The probe of exposures also tells late entities from early ones (AUC)", "exposures.on_time"
    ),
    Claim(
        "The two probes disagree, each rightly, on whether an early and often seen entity ranks "
        "above a late and rarely seen one (the lower AUC)",
        "against.both",
        controls=(*_controls("time"), *_controls("exposures")),
    ),
)
_CROSSED = {"partition": 5, "repeats": [1, 3]}

STUDY = Study(
    question="Does the probe read time, or how well an entity is known?",
    needs={
        "trained": "dose_closed",
        "base": "base",
        "readers": Measurement("readers", "dose_closed"),
    },
    checkpoints={
        "dose_early": {"parent": "base", "cohorts": [1, 2], **_CROSSED},
        "dose_late": {"parent": "dose_early", "cohorts": [3, 4], **_CROSSED},
        "dose_closed": {
            "parent": "dose_late",
            "partition": 5,
            "cohorts": [1, 2, 3, 4],
            "epochs": 1,
        },
    },
    analyse=analyse,
    claims=(
        *explanations.only_if("manipulation.worked", _ABOUT_TIME),
        Claim(
            "A probe of exposures tells often seen entities from rarely seen ones of the same age",
            "exposures.probe",
            controls=_controls("exposures"),
        ),
        Claim(
            "Check: the losses still show how often an early entity was seen",
            "manipulation.early_exposures",
        ),
        Claim(
            "Check: the losses tell early entities from unseen ones (the lower accuracy)",
            "manipulation.early_against_unseen",
        ),
        *(
            Claim(f"Control for {factor}: {text}", path, "control")
            for factor in ("time", "exposures")
            for text, path in zip(
                ("shuffled labels", "the model before fine-tuning"), _controls(factor), strict=True
            )
        ),
    ),
    leads=("time.probe", "time.misled", "time.matched"),
    figures=figures,
    headline=lambda metrics: finding(metrics).sentence,
    finding=finding,
    place=6,
)
