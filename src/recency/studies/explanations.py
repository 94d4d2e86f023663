"""A probe with its controls, and what it may be reading: tokens, confidence or entities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Finding
from recency.evidence.tokens import misled_task, token_ceiling
from recency.evidence.verdicts import (
    FOUND,
    MARGIN,
    NOT_FOUND,
    UNTESTED,
    Claim,
    judge,
    look_up,
    show,
)
from recency.measurements.arrays import Arrays
from recency.probes import confounds
from recency.probes.nested import ProbeResult

_CONTROLS = {
    "mixed": "mixed training",
    "shuffled": "shuffled labels",
    "untrained": "the model before fine-tuning",
}
CONTROLS = tuple(f"controls.{name}" for name in _CONTROLS)
_SHOWS = "the model's activations show which entities it learned first"
_UNDER_CEILING = "the probe's {probe} is {standing} the token ceiling of {ceiling:.3f}"
# For each explanation, from the one that settles least: what it supports, on what grounds, and the
# same in plain words. A run is undecided either about tokens or, beyond them, about confidence.
_FINDINGS = {
    "none": (
        "none of the three explanations (tokens, confidence, entities)",
        "no probe of training order passes its controls (it reads {probe})",
        f"there is no reliable sign that {_SHOWS}",
    ),
    "undecided about tokens": (
        "a signal of training order, with its explanation undecided",
        f"{_UNDER_CEILING}, and {{misled}}{{reset}}",
        f"{_SHOWS}, perhaps only because it remembers single words of their names",
    ),
    "tokens": (
        "recency of single tokens",
        f"{_UNDER_CEILING}, and {{failure}}",
        f"{_SHOWS}, but only because it remembers single words of their names",
    ),
    "undecided": (
        "a signal beyond single tokens, with confidence or entities undecided",
        "the probe's {probe} {beyond}, but {matched}",
        f"{_SHOWS}, but that may only reflect how well it knows them",
    ),
    "confidence": (
        "confidence",
        "the probe's {probe} {beyond}, but the losses and entropies read {readers}, and {matched}",
        f"{_SHOWS}, but not among entities that it knows equally well",
    ),
    "entities": (
        "recency of entities, beyond single tokens and beyond the losses",
        "the probe's {probe} {beyond}, and {matched}",
        f"{_SHOWS}, even among entities that it knows equally well",
    ),
}


def confidence(readers: Arrays) -> np.ndarray:
    """Return the losses and entropies of the measurement `readers` as one (entity, statistic)."""
    return np.hstack([readers["alias_loss"], readers["answer_entropy"]])


def explain(
    probed: ProbeResult,
    mixed: Cache | None,
    base: Cache,
    readers: Arrays,
    strata: np.ndarray | None = None,
    reset: Cache | None = None,
) -> dict[str, Any]:
    """Return the metrics that `claims` judges, with the `explanation` that they support.

    Args:
        probed: The probe to explain.
        mixed: The cache of the control that saw the same samples shuffled together, if any.
        base: The cache of the model before fine-tuning.
        readers: The measurement "readers" of the probed checkpoint.
        strata: (entity,) labels. Entities are matched only with others of their own stratum.
        reset: The probed checkpoint's cache with its input embeddings put back, if there is one.
    """
    task, scores = probed.fitted.task, probed.fitted.nested_scores
    values = {name: readers[name] for name in ("alias_loss", "answer_entropy")}
    values["both"] = confidence(readers)
    read = {name: confounds.reader_scores(part, task) for name, part in values.items()}
    pairs = confounds.matched_task(values["both"], task, strata)
    misled = misled_task(readers["alias_tokens"], task)
    controls = probed.controls(untrained=base, **({"mixed": mixed} if mixed else {}))
    metrics = {
        "probe": probed.estimate,
        "fixed_cell": probed.fitted.fixed_cell(probed.cache),
        "controls": controls,
        "token_ceiling": token_ceiling(readers["alias_tokens"], task),
        "misled": misled and {**intervals.accuracy(misled, scores), "rows": misled.used.sum()},
        "readers": {
            name: {
                **intervals.accuracy(task, reader),
                "advantage": intervals.advantage(task, scores, reader),
            }
            for name, reader in read.items()
        },
        "matched": pairs and {**intervals.accuracy(pairs, scores), "rows": pairs.used.sum()},
    }
    if reset:
        after = probed.on(reset).nested_scores
        metrics["embeddings_reset"] = {
            **intervals.accuracy(task, after),
            "fall_beyond_half": intervals.most_lost(task, scores, after),
        }
        metrics["embeddings_trained"] = reset.differs_from(probed.cache)  # never under LoRA
    signal = judge(probed.estimate) == FOUND and all(part["passed"] for part in controls.values())
    return {"found": signal, "explanation": explanation(metrics) if signal else "none", **metrics}


def tables(probed: ProbeResult, readers: Arrays) -> dict[str, pd.DataFrame]:
    """Return the tables of the report's grid, and `points`, which has a row for each entity."""
    points = probed.scores[["alias", "cohort", "score"]].assign(
        exposures=readers.get("exposures"),
        alias_loss=readers["alias_loss"].sum(1),
        answer_entropy=readers["answer_entropy"][:, -1],
        facts=readers.get("facts"),
    )
    return {**probed.tables(), "points": points}


def explanation(metrics: Mapping[str, Any]) -> str:
    """Say what a probe that has passed its controls reads: tokens, confidence or entities.

    Each needs evidence of its own. A probe under the token ceiling need not read tokens, and losses
    that tell the cohorts apart so well that nothing can be matched do not show that it reads those.
    """
    if not _beyond_tokens(metrics):
        return "tokens" if _fails(metrics, "misled") or _fails_after_reset(metrics) else "undecided"
    matched = judge(metrics["matched"])
    if matched == FOUND:
        return "entities"
    readable = judge(metrics["readers"]["both"]) == FOUND
    return "confidence" if readable and matched == NOT_FOUND else "undecided"


def _beats_ceiling(metrics: Mapping[str, Any]) -> bool:
    return judge(metrics["probe"], null=metrics["token_ceiling"]) == FOUND


def _beyond_tokens(metrics: Mapping[str, Any]) -> bool:
    return _beats_ceiling(metrics) or judge(metrics["misled"]) == FOUND


def _fails(metrics: Mapping[str, Any], key: str) -> bool:
    """Say whether the estimate `key` rules an effect out, and lies clearly below the probe's."""
    bound = min(0.5 + MARGIN, metrics["probe"]["ci_low"])
    return bool(metrics.get(key)) and metrics[key]["ci_high"] < bound


def _fails_after_reset(metrics: Mapping[str, Any]) -> bool:
    """Say whether the reset rules an effect out, or clearly takes most of the signal away."""
    most = judge(look_up(metrics, "embeddings_reset.fall_beyond_half"), null=0) == FOUND
    return metrics.get("embeddings_trained", False) and (
        most or _fails(metrics, "embeddings_reset")
    )


def finding(metrics: Mapping[str, Any], setting: str = "") -> Finding:
    """Put the metrics of `explain` into words. `setting` says when they were measured."""
    key, ceiling = metrics["explanation"], metrics["token_ceiling"]
    if key == "undecided" and not _beyond_tokens(metrics):
        key = "undecided about tokens"
    supports, grounds, answer = _FINDINGS[key]
    misled = _reading(metrics["misled"], "whose tokens were mostly seen in the other cohort")
    reset = f"it reads {show(metrics.get('embeddings_reset'))} once the embeddings are put back"
    grounds = grounds.format(
        probe=show(metrics["probe"]),
        ceiling=ceiling,
        readers=show(metrics["readers"]["both"]),
        matched=_reading(metrics["matched"], "that are paired for like losses and entropies"),
        misled=misled,
        reset=f"; {reset}" if metrics.get("embeddings_trained") else "",
        failure=reset if _fails_after_reset(metrics) else misled,
        beyond=f"is above the token ceiling of {ceiling:.3f}"
        if _beats_ceiling(metrics)
        else f"is beyond single tokens, since {misled}",
        standing=_standing(metrics["probe"]["ci_high"], ceiling),
    )
    weight = list(_FINDINGS).index(key)
    return Finding(weight, supports, f"{setting}, {grounds}" if setting else grounds, answer)


def _reading(estimate: Mapping[str, Any] | None, which: str) -> str:
    if not estimate:
        return f"there are too few entities {which}"
    return f"it reads {show(estimate)} on {estimate['rows']:,} entities {which}"


def _standing(highest: float, ceiling: float) -> str:
    if highest >= ceiling:
        return "not clearly above"
    return "far below" if ceiling - highest > 0.1 else "below"


def sentence(metrics: Mapping[str, Any]) -> str:
    """Say in one sentence which explanation the metrics of `explain` support."""
    return finding(metrics).sentence


def claims(headline: str, paper: str = UNTESTED, chance: str = UNTESTED) -> tuple[Claim, ...]:
    """Return the claim `headline`, its controls, and those that tell the explanations apart.

    `paper` and `chance` are what the paper reports for the headline and for the controls.
    """
    return (
        Claim(headline, "probe", controls=CONTROLS, paper=paper),
        *(
            Claim(f"Control: {text}", f"controls.{name}", "control", paper=chance)
            for name, text in _CONTROLS.items()
        ),
        Claim(
            "The probe beats the token ceiling, the most that memory of single tokens could score",
            "probe",
            null="token_ceiling",
            margin=0.02,
            controls=CONTROLS,
        ),
        Claim(
            "The probe works on the entities whose tokens were mostly seen in the other cohort",
            "misled",
            controls=CONTROLS,
        ),
        Claim(
            "The probe works on pairs of an early and a late entity with like losses and entropies",
            "matched",
            controls=CONTROLS,
        ),
        Claim("With no probe, the loss on the alias tells the cohorts apart", "readers.alias_loss"),
        Claim(
            "With no probe, the entropy of the answer tells the cohorts apart",
            "readers.answer_entropy",
        ),
        Claim(
            "With no probe, that loss and that entropy together tell the cohorts apart",
            "readers.both",
        ),
    )


def only_if(flag: str, some: Sequence[Claim]) -> list[Claim]:
    """Return the claims `some`, each made not applicable where the metric `flag` is false."""
    return [replace(claim, applies=flag) for claim in some]
