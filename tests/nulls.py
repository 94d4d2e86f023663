"""Audit tiny models that were trained on both cohorts together, and count the false verdicts.

The cohorts share their facts, have other facts, or have harder and easier ones, by turns.
Usage: python tests/nulls.py [AUDITS]
"""

import contextlib
import io
import sys
from collections import Counter

from matplotlib.figure import Figure
from support import ships, toys

import recency
from recency.evidence.permutation import NO_EVIDENCE, order_verdict

FACTS = {"shared": None, "other": (4, 4), "harder first": (16, 2), "harder last": (2, 16)}

if __name__ == "__main__":
    Figure.savefig = lambda *_, **__: None
    tokenizer = toys.make_tokenizer()
    base, audits, false, unguarded = ships.pretrained(tokenizer), Counter(), Counter(), Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 120):
        kind = list(FACTS)[seed % len(FACTS)]
        log = ships.documents(10_000 + seed, cargoes=FACTS[kind])
        model = ships.trained(base, tokenizer, log["text"], seed=seed)
        with contextlib.redirect_stderr(io.StringIO()):
            metrics = recency.audit(
                model, documents=log, baseline_model=base, tokenizer=tokenizer, layers=[1]
            )
        audits[kind] += 1
        false[kind] += metrics["verdict"]["order"] != NO_EVIDENCE
        first = metrics["readers"]["loss_fall"]["adjusted"]
        unguarded[kind] += order_verdict([first]) != NO_EVIDENCE
    for kind in FACTS:
        print(
            f"{kind}: {false[kind]} of {audits[kind]}; by the first reader alone, {unguarded[kind]}"
        )
