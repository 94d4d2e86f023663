"""Steering and erasure on a live model, against plain hooks."""

import numpy as np
import pytest
import torch
from support import toys

from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.templates import PROMPTS
from recency.measurements.editing import Editor
from recency.measurements.subject import Subject
from recency.models.anatomy import blocks
from recency.models.runner import Runner
from recency.models.scoring import score
from recency.recipe.schema import Data
from recency.seeds import stream

LAYER = 1  # 13/16 of three blocks


@pytest.fixture
def subject(tokenizer):
    corpus = build_corpus(generate(240, stream(0)), tokenizer, Data(), 0)
    return Subject(Runner(toys.make_model("llama")), tokenizer, corpus)


@torch.no_grad()
def gap(subject, examples, edits=None):
    """D2's mean less D1's at the last token, over entities that are not held out."""
    done = subject.runner.run([e.tokens for e in examples], [LAYER], edits)
    states = done.blocks[LAYER][done.paths[:, -1]]
    return states[subject.in_d2 & ~subject.held_out].mean(0) - states[
        ~subject.in_d2 & ~subject.held_out
    ].mean(0)


def test_the_direction_is_the_difference_of_means_and_erasure_removes_it(subject):
    editor, prompts = Editor(subject, subject.in_d2, 0), subject.examples(PROMPTS["mean"])
    torch.testing.assert_close(editor.directions[0], gap(subject, prompts))
    np.testing.assert_allclose(
        [d.norm() for d in editor.directions], editor.directions[0].norm(), rtol=1e-5
    )
    erased = gap(subject, prompts, editor.steer(editor.eraser(prompts))(prompts))
    assert erased.norm() < 1e-3 * editor.directions[0].norm()


@torch.no_grad()
def test_steering_matches_a_plain_hook(subject):
    editor, examples = Editor(subject, subject.in_d2, 0), subject.first_fact()[:9]
    shift, model = 50 * editor.directions[0], subject.runner.model
    found = score(subject.runner, examples, True, editor.steer(lambda states: states + shift))
    assert not np.allclose(found.answer_log_prob, score(subject.runner, examples).answer_log_prob)
    for example, value in zip(examples, found.answer_log_prob, strict=True):
        added = torch.zeros(len(example.tokens), len(shift))
        added[[*example.alias, example.alias.stop, example.answer - 1]] = shift
        with blocks(model)[LAYER].register_forward_hook(lambda m, i, out, added=added: out + added):
            log_probs = model(torch.tensor([example.tokens])).logits[0].log_softmax(1)
        spots = range(example.answer, len(example.tokens))
        assert value == pytest.approx(
            sum(log_probs[t - 1, example.tokens[t]].item() for t in spots), rel=1e-4
        )


def test_a_moved_editor_keeps_its_direction_and_fits_erasers_on_the_given_entities(subject):
    editor, prompts = Editor(subject, subject.in_d2, 0), subject.examples(PROMPTS["mean"])
    child = Subject(Runner(toys.make_model("llama", seed=1)), subject.tokenizer, subject.corpus)
    kept = editor.moved_to(child, ~subject.held_out)
    other = editor.moved_to(child, subject.held_out)
    assert torch.equal(kept.directions[0], editor.directions[0])
    left = [gap(child, prompts, e.steer(e.eraser(prompts))(prompts)).norm() for e in (kept, other)]
    assert left[0] < 0.01 * left[1]
