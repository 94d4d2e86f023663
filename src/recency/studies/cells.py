"""Answer a question twice: at the paper's fixed cell, and at a cell that the probe chooses.

The paper reads the last token at 13/16 of the depth, and another model may hold its signal
elsewhere. Each fold's cell is chosen on the other folds of the two cohorts that the probe is fitted
on, so the choice never sees an entity that it is judged on.
"""

from collections.abc import Iterable
from dataclasses import replace

from recency.evidence.verdicts import UNTESTED, Claim

CHOSEN = "chosen_cell"  # the key of the metrics that are measured there


def at_chosen_cell(claims: Iterable[Claim], same_paper: bool = False) -> list[Claim]:
    """Return each of `claims` as it reads under the key `CHOSEN`.

    With `same_paper`, the paper's result is set beside these too.
    """

    def moved(path: str) -> str:
        return f"{CHOSEN}.{path}"

    return [
        replace(
            claim,
            text=f"At the best layer and token: {claim.text}",
            path=moved(claim.path),
            null=moved(claim.null) if isinstance(claim.null, str) else claim.null,
            applies=claim.applies and moved(claim.applies),
            paper=claim.paper if same_paper else UNTESTED,
        )
        for claim in claims
    ]
