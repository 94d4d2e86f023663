"""A probe with its controls, and what it may be reading: tokens, confidence or entities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.tokens import token_ceiling
from recency.evidence.verdicts import FOUND, NOT_FOUND, Claim, judge, show
from recency.measurements.arrays import Arrays
from recency.probes import confounds
from recency.probes.nested import ProbeResult

_CONTROLS = {
    "mixed": "mixed training",
    "shuffled": "shuffled labels",
    "untrained": "the model before fine-tuning",
}
CONTROLS = tuple(f"controls.{name}" for name in _CONTROLS)
_SENTENCES = {
    "none": "This run shows no signal of training order that passes its controls, so it supports "
    "none of the three explanations (tokens, confidence, entities).",
    "tokens": "This run supports recency of single tokens: memory of those alone could reach "
    "{ceiling:.3f}, and the probe's {probe} is not clearly above that.",
    "confidence": "This run supports confidence: the probe's {probe} is beyond single tokens, but "
    "goes with the model's losses and entropies ({readers}).",
    "entities": "This run supports recency of entities: the probe's {probe} is above the token "
    "ceiling of {ceiling:.3f}, and is {matched} among entities with the same losses and entropies.",
    "undecided": "This run is beyond single tokens ({probe} against {ceiling:.3f}), and too small "
    "to tell confidence from entities ({matched} at the same losses and entropies).",
}


def explain(found: ProbeResult, mixed: Cache, base: Cache, readers: Arrays) -> dict[str, Any]:
    """The metrics that `claims` judges. `readers` is the measurement of that name."""
    task, scores = found.fitted.task, found.fitted.nested_scores
    values = {name: readers[name] for name in ("alias_loss", "answer_entropy")}
    values["both"] = np.hstack(list(values.values()))
    read = {name: confounds.reader_scores(own, task) for name, own in values.items()}
    pairs = confounds.matched_task(values["both"], task)
    metrics = {
        "probe": found.estimate,
        "fixed_cell": found.fitted.fixed_cell(found.cache),
        "controls": found.controls(mixed=mixed, untrained=base),
        "token_ceiling": token_ceiling(readers["alias_tokens"], task),
        "readers": {
            name: {
                **intervals.accuracy(task, own),
                "advantage": intervals.advantage(task, scores, own),
            }
            for name, own in read.items()
        },
        "matched": pairs and {**intervals.accuracy(pairs, scores), "rows": pairs.used.sum()},
    }
    signal = claims("")[0].verdict(metrics) == FOUND
    return {"found": signal, "explanation": _explanation(metrics) if signal else "none", **metrics}


def _explanation(metrics: Mapping[str, Any]) -> str:
    if judge(metrics["probe"], null=metrics["token_ceiling"]) != FOUND:
        return "tokens"
    matched = judge(metrics["matched"])
    if matched == FOUND:
        return "entities"
    readable = judge(metrics["readers"]["both"]) == FOUND
    return (
        "confidence"
        if readable and (matched == NOT_FOUND or not metrics["matched"])
        else "undecided"
    )


def sentence(metrics: Mapping[str, Any]) -> str:
    """Which explanation the metrics of `explain` support, in words."""
    return _SENTENCES[metrics["explanation"]].format(
        probe=show(metrics["probe"]),
        ceiling=metrics["token_ceiling"],
        readers=show(metrics["readers"]["both"]),
        matched=show(metrics["matched"]),
    )


def claims(headline: str, paper: str = "not tested") -> tuple[Claim, ...]:
    """`headline`, then the controls and the claims that tell the explanations apart."""
    chance = "not tested" if paper == "not tested" else "0.5"
    return (
        Claim(headline, "probe", controls=CONTROLS, paper=paper),
        *(
            Claim(f"Control: {text}", f"controls.{name}", "control", paper=chance)
            for name, text in _CONTROLS.items()
        ),
        Claim(
            "It is beyond single tokens",
            "probe",
            null="token_ceiling",
            margin=0.02,
            controls=CONTROLS,
        ),
        Claim(
            "It is beyond confidence (matched on losses and entropies)",
            "matched",
            controls=CONTROLS,
        ),
        Claim("The loss on the alias's tokens tells them apart", "readers.alias_loss"),
        Claim("The entropy of the answer does", "readers.answer_entropy"),
        Claim("Both together do", "readers.both"),
    )
