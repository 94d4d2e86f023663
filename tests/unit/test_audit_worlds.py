"""A short run of the worlds whose truth is known: each slip once. The long one is run by hand."""

import audit_worlds
import pytest


@pytest.mark.parametrize("half", [0, 1])
def test_no_slip_gets_a_wrong_answer(half):
    seeds = range(1 + 3 * half, 3 * len(audit_worlds.SLIPS), 6)
    counts = audit_worlds.explore(seeds, print)
    assert counts["all"]["worlds"] == len(seeds) and not counts["all"]["wrong"]


def test_honest_runs_keep_their_answers():
    counts = audit_worlds.explore(range(0, 12, 3), print)
    assert counts["the order, with a real effect"]["worlds"] and not audit_worlds.failures(counts)


def test_an_audit_that_withholds_everything_fails(monkeypatch):
    monkeypatch.setattr("recency.auditing.verdicts.premises.untrained", lambda _: "Who knows?")
    assert len(audit_worlds.failures(audit_worlds.explore([6]))) == 3
