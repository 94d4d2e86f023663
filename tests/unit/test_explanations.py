"""The share of a probe's gap that is left beside confidence: what it shows, and what it cannot."""

import numpy as np
import pytest
from support.planted import cohorts

from recency.evidence.folds import make_task
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import DESCRIBED, NOT_RUN
from recency.probes import confounds
from recency.studies import explanations

TASK = make_task(cohorts(1200, 2), "D1", "D2", 0)
SIDE = 2 * TASK.late - 1
CLAIM = next(claim for claim in explanations.claims("") if claim.path == "gap_left")


def share_left(read):
    """The cohorts' confidence is six standard deviations apart, so none can be matched."""
    rng = np.random.default_rng(0)
    confidence = 3 * SIDE + rng.standard_normal(1200)
    assert confounds.matched_task(confidence[:, None], TASK) is None
    scores = read(confidence) + rng.standard_normal(1200)
    return confounds.gap_left(scores, confidence[:, None], TASK, 0)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_with_a_linear_reader_it_finds_the_share_that_is_not_confidence(share):
    estimate = share_left(lambda confidence: share * SIDE + (1 - share) * confidence / 3)
    assert estimate["ci_low"] < share < estimate["ci_high"] < estimate["ci_low"] + 0.7


def test_a_noisy_saturating_reader_of_confidence_looks_the_same_so_it_gets_no_verdict():
    estimate = share_left(np.tanh)
    assert estimate["ci_low"] > 0.5
    assert CLAIM.verdict({"gap_left": estimate}) == DESCRIBED


def test_a_probe_at_chance_has_no_gap_to_share():
    assert share_left(np.zeros_like) is None


def test_seeds_from_before_a_claim_existed_did_not_run_it():
    measured = {"gap_left": {"value": 0.9, "ci_low": 0.8, "ci_high": 1.0}}
    earlier, some = Replication(CLAIM, [{}, {}]), Replication(CLAIM, [{}, measured])
    assert (earlier.estimate, earlier.verdict) == ("", NOT_RUN)
    assert (some.estimate, some.verdict) == ("0.900 [0.800, 1.000]", DESCRIBED)
