"""Put studies' verdicts into words, for the terminal and for the top of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from recency.evidence.declarations import Finding, Study
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import CONFOUND, FAILED, PASSED

_SUBJECTS = {
    "names": "In this run each alias is the entity's real name.",
    "documents": "In this run an entity is a document, its alias is its trained text, and an "
    "answer is the next token.",
}


def summarise(name: str, study: Study, *runs: Mapping[str, Any], headed: bool = True) -> str:
    """Return the leading claims, the controls and perhaps the headline, from one seed or more."""
    over = "one seed; 95% intervals over entities"
    if len(runs) > 1:
        over = f"means and 95% intervals over {len(runs)} seeds"
    judged = [Replication(claim, runs) for claim in study.leading(runs) if claim.concerns(runs)]
    width = max((len(part.verdict) for part in judged), default=0)
    lines = [f"  {part.verdict:<{width}}  {part.claim.text}: {part.estimate}" for part in judged]
    return "\n".join(
        [
            f"{name} on {runs[0]['stamp']['model']} ({over})",
            *key_to_terms(runs),
            *lines,
            *(f"  {line}" for line in controls(study, runs)),
            *(headline(study, runs) if headed else ()),
        ]
    )


def controls(study: Study, runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a sentence on the study's controls, if it has any. It names each that did not pass."""
    runs = [run for run in runs if CONFOUND not in run]
    checks = [Replication(claim, runs) for claim in study.claims if claim.rule == "control"]
    verdicts = [[check.claim.verdict(run) for run in runs] for check in checks]
    others = "".join(
        f" {check.claim.text} reads {check.estimate}: {check.verdict}."
        for check, own in zip(checks, verdicts, strict=True)
        if set(own) - {PASSED}
    )
    counts = Counter(verdict for own in verdicts for verdict in own)
    if others and not counts[FAILED]:
        others = f" To pass, one must be clearly below the result that it checks.{others}"
    return [f"Controls: {counts[PASSED]} of {counts.total()} passed.{others}"] if counts else []


def headline(study: Study, runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the study's opening sentence, if it has one. Several seeds get one each."""
    said = [m.get(CONFOUND) or (study.headline or partial(_doubts, study))(m) for m in runs]
    return _numbered(list(filter(None, said)))


def _doubts(study: Study, metrics: Mapping[str, Any]) -> str:
    return " ".join(
        dict.fromkeys(doubt for c in study.leading([metrics]) for doubt in c.doubts(metrics))
    )


def opening(
    studies: Mapping[str, Study], results: Mapping[str, Sequence[Mapping[str, Any]]]
) -> list[str]:
    """Return the sentence that opens a report, or for several seeds one for each.

    It says what the studies with a `finding` support together. With fewer than two of those, it is
    the first study's headline.

    Args:
        studies: The studies that have results, by name, in the report's order.
        results: Their metrics by name, one for each seed, with the same seeds for all.
    """
    findings = _findings(studies, results)
    if len(findings) < 2:
        return next(filter(None, (headline(studies[n], results[n]) for n in studies)), [])
    *others, last = findings
    return _numbered(
        [
            f"Together, the studies {', '.join(others)} and {last} support {max(parts).supports}: "
            f"{'; '.join(part.because for part in parts)}."
            for parts in zip(*findings.values(), strict=True)
        ]
    )


def answer(studies: Mapping[str, Study], results: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """Return a report's first sentence, which is the weightiest finding in plain words.

    Seeds that disagree get a sentence for each answer. Where no study words an answer, this is the
    verdict on the first claim. The arguments are those of `opening`.
    """
    findings = _findings(studies, results)
    weightiest = [max(parts) for parts in zip(*findings.values(), strict=True)]
    if not weightiest:
        if reason := next((r[CONFOUND] for n in studies for r in results[n] if CONFOUND in r), ""):
            return reason
        firsts = (Replication(c, results[name]) for name, s in studies.items() for c in s.leading())
        first = next(firsts, None)
        return f"{first.claim.text}: {first.verdict}, at {first.estimate}." if first else ""
    answers = Counter(part.answer or f"the results support {part.supports}" for part in weightiest)
    *others, last = findings
    lead = f"taking the studies {', '.join(others)} and {last} together, " if others else ""
    sentences = []
    for text, count in answers.most_common():
        seeds = f"in {count} of {len(weightiest)} seeds, " if len(weightiest) > 1 else ""
        sentence, lead = f"{lead}{seeds}{text}.", ""
        sentences.append(sentence[0].upper() + sentence[1:])
    return " ".join(sentences)


def key_to_terms(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Say what a study's words stand for, in a run on documents or on real names."""
    subjects = {run.get("stamp", {}).get("subjects") for run in runs}
    return [text for kind, text in _SUBJECTS.items() if kind in subjects]


def _findings(
    studies: Mapping[str, Study], results: Mapping[str, Sequence[Mapping[str, Any]]]
) -> dict[str, list[Finding]]:
    return {
        name: list(map(study.finding, results[name]))
        for name, study in studies.items()
        if study.finding and not any(CONFOUND in run for run in results[name])
    }


def _numbered(sentences: list[str]) -> list[str]:
    if len(sentences) == 1:
        return sentences
    return [f"Run {n} of {len(sentences)}: {sentence}" for n, sentence in enumerate(sentences, 1)]
