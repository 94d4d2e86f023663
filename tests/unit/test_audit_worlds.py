"""A short run of the worlds whose truth is known: each slip once. The long one is run by hand."""

import audit_worlds
import pytest

import recency
from recency.auditing.findings import losses


@pytest.mark.long
@pytest.mark.parametrize("half", [0, 1])
def test_no_slip_gets_a_wrong_answer(half):
    seeds = range(1 + 3 * half, 3 * len(audit_worlds.SLIPS), 6)
    counts = audit_worlds.explore(seeds, print)
    assert counts["all"]["worlds"] == len(seeds) and not audit_worlds.failures(counts)
    assert counts["all"]["wrong"] == 0  # The seeds are fixed, and one try shows no rate.


@pytest.mark.long
def test_honest_runs_keep_their_answers():
    counts = audit_worlds.explore(range(0, 12, 3), print)
    order = counts.pop("the order, with a real effect")  # Two worlds cannot show a rate of 80%.
    assert order["missed"] < order["worlds"] and not audit_worlds.failures(counts)


def test_one_slip_gets_no_wrong_answer():
    counts = audit_worlds.explore([1], print)
    assert counts["all"]["worlds"] == 1 and counts["all"]["wrong"] == counts["all"]["faults"] == 0


def test_an_audit_that_refuses_or_is_slightly_off_fails(monkeypatch):
    def refuse(*_):
        raise recency.RecencyError("Who knows?")

    estimate = losses.estimate
    monkeypatch.setattr(losses, "estimate", lambda values: estimate(1.01 * values))
    assert audit_worlds.explore([6])["all"]["faults"]
    monkeypatch.setattr("recency.auditing.run.prepare", refuse)
    assert "all" in audit_worlds.failures(audit_worlds.explore([6]))
