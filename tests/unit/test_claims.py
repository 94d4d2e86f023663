"""Every declared claim is found where it holds, and not in a near miss where it is false."""

from functools import cache

import pytest
from support.worlds import WORLDS

from recency.evidence.results import plain
from recency.evidence.verdicts import FOUND, PASSED
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.probes.grid import Prober
from recency.studies import history

STUDIES = {
    name: load_study(name) for name, module in study_modules().items() if "recency." in module
}
STUDIES["history"] = history.declare("mine", "mine_mixed")
STUDIES["documents"] = STUDIES["core"]  # Its optional claims are those about documents.


def key_of(claim):
    return f"{claim.path} {claim.null}" if isinstance(claim.null, str) else claim.path


CLAIMS = [
    pytest.param(name, claim, id=f"{name}-{key_of(claim)}", marks=pytest.mark.xdist_group(name))
    for name, study in STUDIES.items()
    for claim in study.claims
    if claim.optional == (name == "documents")
]


@cache
def metrics_in(name, /, **changes):
    return analysed(name, changes)


def analysed(name, changes):
    world = WORLDS[name][0](**changes)
    assert set(world) == set(STUDIES[name].needs)
    return plain(STUDIES[name].analyse(Prober(), **world).metrics)


@pytest.mark.parametrize(("name", "claim"), CLAIMS)
def test_a_claim_that_holds_is_found(name, claim):
    assert claim.verdict(metrics_in(name)) == (PASSED if claim.rule == "control" else FOUND)


@pytest.mark.parametrize(("name", "claim"), CLAIMS)
def test_a_near_miss_is_not(name, claim):
    misses, key = WORLDS[name][1], key_of(claim)
    miss = misses.get(key) or misses[key.replace("chosen_cell.", "")]
    metrics = analysed(name, miss()) if callable(miss) else metrics_in(name, **miss)
    assert claim.verdict(metrics) not in (FOUND, PASSED), claim.shown(metrics)
