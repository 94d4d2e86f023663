"""Rows with repeats and rates of their own, and the exposures that each entity gets from them."""

import numpy as np
import pytest
import torch
from support import toys
from support.projects import graph, recipe

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.schedule import Schedule, count_exposures
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Data, Row, Train


def row_with(text):
    return f"checkpoints.mine={{parent: three_d1, partition: 3, cohorts: [2, 1], {text}}}"


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("[3, 1]", [3, 1]),
        ("{2: 3}", [3, 1]),
        ("{d1: 2, D2: 3}", [3, 2]),
        ("{'1': 4}", [1, 4]),
        ("2", [2, 2]),
        ("[1, 1]", None),
    ],
)
def test_repeats_as_people_write_them(text, repeats):
    assert recipe(row_with(f"repeats: {text}")).checkpoints["mine"].repeats == repeats


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeats: [3]", "one number for each of cohorts"),
        ("repeats: {3: 2}", "only those that the row trains on"),
        ("repeats: {1: 2, D1: 3}", "at most once"),
        ("repeats: [0, 1]", "repeats.0: should be greater than or equal to 1"),
        ("repeats: [true, true]", "should be a number"),
        ("repeats: 1000000", "less than or equal to 1000"),
        ("lr: -1", "lr: should be greater than 0"),
    ],
)
def test_a_mistake_in_a_row_is_refused_by_name(text, message):
    with pytest.raises(RecencyError, match=f"checkpoints.mine.*{message}"):
        recipe(row_with(text))


def test_repeats_and_a_rate_count_in_the_identity_only_where_they_are_set():
    texts = ("epochs: 2", "repeats: 1", "lr: null", "repeats: [1, 2]", "lr: 1e-5")
    identities = [graph(row_with(text)).checkpoint("mine").identity for text in texts]
    assert len(set(identities[:3])) == 1 and len(set(identities)) == 3


def test_a_twin_has_the_repeats_and_the_mean_rate_of_its_history():
    made = graph(row_with("repeats: [2, 1], lr: 1e-4"), "studies=[mine]").recipe
    twin = made.checkpoints[made.twins["mine"]]
    passes = {c: twin.epochs * part.repeats for part in twin.mixture for c in part.cohorts}
    assert passes == {1: 4, 2: 4} and twin.lr == pytest.approx((2 * 5e-4 + 6 * 1e-4) / 8)


def test_the_counted_exposures_are_those_that_the_optimizer_was_given(tokenizer, tmp_path):
    from recency.corpus.samples import encode_samples
    from recency.training.loop import train_epochs
    from recency.training.resume import Saved
    from recency.training.step import Stepper, make_optimizer

    corpus, train = build_corpus(generate(60, stream(0)), tokenizer, Data(), 0), Train(lr=0.01)
    rows = [
        Row(parent="base", partition=4, cohorts=[1], epochs=2),
        Row(parent="a", partition=4, cohorts=[3, 1, 2], repeats=[3, 1, 2], lr=0.002, epochs=1),
    ]
    model, group, steps = toys.make_model("llama"), ProcessGroup(torch.device("cpu")), []

    class Recorder(Stepper):
        def step(self, batch, lr):
            steps.append(([entity_of[tuple(example.tokens)] for example in batch], lr))
            return torch.zeros(())

    for row in rows:
        schedule = Schedule(corpus, row, train, 5, len(steps))
        encoded = encode_samples(corpus, tokenizer, schedule.samples, 4)
        tokens = (tuple(example.tokens) for example in encoded.examples)
        entity_of = dict(zip(tokens, encoded.entities, strict=True))
        stepper = Recorder(Runner(model), make_optimizer(model, train, {}), group)
        saved = Saved(tmp_path / row.parent, group, False)
        train_epochs("row", schedule, encoded.examples, stepper, saved, lambda epoch: [])

    counted = count_exposures(corpus, [{"name": "a", **r.model_dump()} for r in rows], train, 5)
    for entity in range(60):
        given = [(n, lr) for n, (batch, lr) in enumerate(steps) for e in batch if e == entity]
        assert counted["exposures"][entity] == len(given)
        assert counted["first_step"][entity] == (given[0][0] if given else -1)
        assert counted["lr_sum"][entity] == pytest.approx(sum(lr for _, lr in given))
    by_cohort = [set(counted["exposures"][corpus.cohorts(4) == k]) for k in (1, 2, 3, 4)]
    assert by_cohort == [{12}, {8}, {12}, {0}]
    np.testing.assert_allclose(
        [lr for _, lr in steps], [0.01, 0.005, 0.002, 0.002 * 2 / 3, 0.002 / 3]
    )
