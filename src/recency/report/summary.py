"""A study's verdicts, for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from recency.evidence.seeds import Replication
from recency.recipe.declarations import Study


def summarise(name: str, study: Study, *runs: Mapping[str, Any]) -> str:
    """One line for each claim, from the metrics of one seed or of several."""
    over = "one seed; 95% intervals over entities"
    if len(runs) > 1:
        over = f"means and 95% intervals over {len(runs)} seeds"
    found = [Replication(claim, runs) for claim in study.claims]
    width = max((len(part.verdict) for part in found), default=0)
    lines = [f"  {part.verdict:<{width}}  {part.claim.text}: {part.estimate}" for part in found]
    return "\n".join(
        [f"{name} on {runs[0]['stamp']['model']} ({over})", *lines, *headline(study, runs)]
    )


def headline(study: Study, runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The study's opening sentence, if it has one; for several seeds, each one's."""
    sentences = [study.headline(metrics) for metrics in runs] if study.headline else []
    if len(sentences) == 1:
        return sentences
    return [f"Run {n} of {len(runs)}: {sentence}" for n, sentence in enumerate(sentences, 1)]
