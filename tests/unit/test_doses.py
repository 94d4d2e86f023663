"""A study's verdicts follow the rows that were really trained."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import toys
from support.projects import graph, recipe

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.schedule import count_exposures
from recency.evidence import doses
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import FOUND, WITHHELD, Claim
from recency.pipeline.recipe.catalogue import study_modules
from recency.pipeline.recipe.resolve import as_declared, built_in
from recency.plumbing.seeds import stream
from recency.settings.schema import Data, Row, Train

CORPUS = build_corpus(generate(240, stream(0)), toys.make_tokenizer(), Data(), 0)


def departure(study, *changes):
    made = graph(f"studies=[{study}]", *(f"checkpoints.{change}" for change in changes))
    outline = made.outlines[study]
    design = as_declared(made.recipe, outline.checkpoints)
    return doses.departure(made.recipe, design, outline.trains(made.recipe), built_in()["controls"])


@pytest.mark.parametrize("study", study_modules())
def test_every_study_as_it_is_declared_keeps_its_verdicts(study):
    assert departure(study) is None


@pytest.mark.parametrize(
    ("study", "changes", "kind", "words"),
    [
        ("core", ["d1_d2.epochs=3"], "exposures", "in d1_d2, D1 and D2 had 2 and 3 exposures"),
        ("core", ["d1.lr=1e-3"], "rates", "D1 and D2 met learning rates"),
        ("core", ["d1.decay=false"], "rates", "D1 and D2"),
        ("core", ["mixed.epochs=1"], "exposures", "of its control, mixed"),
        ("core", ["d1.cohorts=[1,2]", "d1_d2.cohorts=[1,2]"], "order", "D1 = D2"),
        ("self_report", ["d1_d2.repeats=2"], "exposures", "d1_d2"),
        ("statistics", ["d1_d2.epochs=3"], "exposures", "d1_d2"),
        ("washout", ["d1_d2_washed.repeats=[1,2]"], "exposures", "d1_d2_washed"),
        ("washout", ["mixed_washed.epochs=1"], "exposures", "of its control, mixed_washed"),
        ("three_cohorts", ["three_d3.epochs=4"], "exposures", "D1 and D3"),
        ("reexposure", ["three_d1.epochs=4"], "exposures", "D1 and D2"),
        ("six_cohorts", ["six_d4.epochs=1"], "exposures", "D1 and D4"),
        ("six_cohorts", ["six_d1.cohorts=[2]", "six_d2.cohorts=[1]"], "order", "trained as D2"),
        ("datapoints", ["facts_late.epochs=5"], "exposures", "the early and late facts"),
    ],
)
def test_a_change_that_confounds_a_study_is_named(study, changes, kind, words):
    found = departure(study, *changes)
    assert found[0] == kind and words in found[1]


@pytest.mark.parametrize(
    ("study", "changes"),
    [
        ("core", ["d1.epochs=3", "d1_d2.epochs=3"]),
        ("core", ["d1.epochs=4", "d1_d2.repeats=2"]),
        ("washout", ["d1_d2_washed.epochs=11"]),
        ("self_report", ["d1_d2_asked.lr=1e-3"]),
        ("reexposure", ["three_d2_again.epochs=1"]),
        ("three_cohorts", ["d1_d2.epochs=3"]),
    ],
)
def test_a_change_that_keeps_the_design_keeps_the_verdicts(study, changes):
    assert departure(study, *changes) is None


def test_a_mixed_control_follows_the_rows_that_it_controls():
    assert recipe().checkpoints == as_declared(recipe(), {}).checkpoints
    made = recipe("checkpoints.d1_d2.epochs=6", "checkpoints.d1_d2_washed.lr=0.01")
    for control, name in built_in()["controls"].items():
        ours, theirs = (
            doses.planned([made.checkpoints[row] for row in made.lineage(end)], made.train)
            for end in (name, control)
        )
        np.testing.assert_allclose(list(ours.values()), list(theirs.values()))


@given(
    st.permutations([1, 2, 3]),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from([{"order": "sequential"}, {"repeats": [1, 3, 2]}, {"lr": 0.1}]),
)
def test_the_planned_doses_are_those_of_the_batches(cohorts, epochs, decay, more):
    row = Row(parent="base", partition=3, cohorts=cohorts, epochs=epochs, decay=decay, **more)
    train = Train(batch_size=4)
    counted = count_exposures(CORPUS, [row.model_dump()], train, 0)
    for (cohort, _), dose in doses.planned([row], train).items():
        each = [counted[key][CORPUS.cohorts(3) == cohort].mean() / 4 for key in dose._fields]
        assert dose == pytest.approx(each, rel=0.08)


def test_a_confounded_run_has_no_verdict_alone_or_over_seeds():
    estimate = {"accuracy": 0.9, "ci_low": 0.8, "ci_high": 1.0}
    clean, claim = {"probe": estimate, "found": True, "explanation": "tokens"}, Claim("", "probe")
    marked = doses.confounded(clean, "exposures", "why")
    assert (claim.verdict(clean), claim.verdict(marked)) == (FOUND, WITHHELD)
    assert (marked["probe"], marked["found"], marked["explanation"]) == (
        estimate,
        False,
        "exposures",
    )
    assert Replication(claim, [marked] * 3).verdict == WITHHELD
    assert Replication(claim, [marked, clean, clean]).overall == WITHHELD
