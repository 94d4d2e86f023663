"""Steering and erasure on a live model, against plain hooks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import toys

from recency.corpus.build import build_corpus
from recency.corpus.encoding import encode
from recency.corpus.generated import generate
from recency.corpus.templates import PROMPTS
from recency.measurements import context, readers
from recency.measurements.editing import Editor, recency_directions
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.anatomy import blocks
from recency.models.packing import Past
from recency.models.runner import Runner
from recency.models.scoring import score
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Data

LAYER = 1  # 13/16 of three blocks


@pytest.fixture
def loaded(tokenizer):
    corpus = build_corpus(generate(240, stream(0)), tokenizer, Data(), 0)
    runner = Runner(toys.make_model("llama"))
    return LoadedCheckpoint(lambda: runner, tokenizer, corpus)


def editor_of(loaded):
    return Editor(loaded, loaded.in_d2, recency_directions(loaded, loaded.in_d2, 0))


@torch.no_grad()
def gap(loaded, examples, edits=None):
    """D2's mean less D1's at the last token, over entities that are not held out."""
    done = loaded.runner.run([e.tokens for e in examples], [LAYER], edits)
    states = done.blocks[LAYER][done.paths[:, -1]]
    return states[loaded.in_d2 & ~loaded.held_out].mean(0) - states[
        ~loaded.in_d2 & ~loaded.held_out
    ].mean(0)


def test_the_direction_is_the_difference_of_means_and_erasure_removes_it(loaded):
    editor, prompts = editor_of(loaded), loaded.examples(PROMPTS["mean"])
    torch.testing.assert_close(editor.directions[0], gap(loaded, prompts))
    np.testing.assert_allclose(
        [d.norm() for d in editor.directions], editor.directions[0].norm(), rtol=1e-5
    )
    erased = gap(loaded, prompts, editor.steer(editor.eraser(prompts))(prompts))
    assert erased.norm() < 1e-3 * editor.directions[0].norm()


@torch.no_grad()
def test_steering_matches_a_plain_hook(loaded):
    editor, examples = editor_of(loaded), loaded.first_fact()[:9]
    shift, model = 50 * editor.directions[0], loaded.runner.model
    found = score(loaded.runner, examples, True, editor.steer(lambda states: states + shift))
    assert not np.allclose(found.answer_log_prob, score(loaded.runner, examples).answer_log_prob)
    for example, value in zip(examples, found.answer_log_prob, strict=True):
        added = torch.zeros(len(example.tokens), len(shift))
        added[[*example.alias, example.alias.stop, example.answer - 1]] = shift
        with blocks(model)[LAYER].register_forward_hook(lambda m, i, out, added=added: out + added):
            log_probs = model(torch.tensor([example.tokens])).logits[0].log_softmax(1)
        spots = range(example.answer, len(example.tokens))
        assert value == pytest.approx(
            sum(log_probs[t - 1, example.tokens[t]].item() for t in spots), rel=1e-4
        )


def test_a_moved_editor_keeps_its_direction_and_fits_erasers_on_the_given_entities(loaded):
    editor, prompts = editor_of(loaded), loaded.examples(PROMPTS["mean"])
    runner = Runner(toys.make_model("llama", seed=1))
    child = LoadedCheckpoint(lambda: runner, loaded.tokenizer, loaded.corpus)
    kept = Editor(child, loaded.in_d2, editor.directions, ~loaded.held_out)
    other = Editor(child, loaded.in_d2, editor.directions, loaded.held_out)
    assert torch.equal(kept.directions[0], editor.directions[0])
    left = [gap(child, prompts, e.steer(e.eraser(prompts))(prompts)).norm() for e in (kept, other)]
    assert left[0] < 0.01 * left[1]


def test_the_direction_follows_the_probe_prompt(loaded):
    asking = replace(loaded, prompt=PROMPTS["who"])
    direction = editor_of(asking).directions[0]
    torch.testing.assert_close(direction, gap(asking, asking.examples(PROMPTS["who"])))
    assert not torch.allclose(direction, editor_of(loaded).directions[0], atol=1e-3)


@torch.no_grad()
def test_readers_and_context_match_the_models_own_logits(loaded):
    read, around = readers.measure(loaded, 0), context.measure(loaded, 0)
    model, prompt = loaded.runner.model, loaded.examples(loaded.prompt)[5]

    def predictions(tokens):
        return torch.distributions.Categorical(logits=model(torch.tensor([tokens])).logits[0])

    own, first = predictions(prompt.tokens), prompt.alias.start
    log_probs = own.logits[range(len(prompt.tokens) - 1), prompt.tokens[1:]]
    assert read["alias_tokens"][5].tolist() == prompt.tokens[first : prompt.alias.stop]
    np.testing.assert_allclose(read["alias_loss"][5], -log_probs[first - 1 : first + 2], rtol=1e-4)
    questions = list(loaded.corpus.trained().query("entity == 5")["question"])
    asked = encode(loaded.tokenizer, questions, loaded.corpus.aliases([5] * 4))
    entropies = [own.entropy()[-1], np.mean([predictions(e.tokens).entropy()[-1] for e in asked])]
    np.testing.assert_allclose(read["answer_entropy"][5], entropies, rtol=1e-4)
    expected = [log_probs[first - 1 :].sum(), own.entropy()[first - 1 : -1].sum()]
    np.testing.assert_allclose(around["backward"][5], expected, rtol=1e-4)
    assert around["forward"][5] == pytest.approx([4 * own.entropy()[-1].item(), 1], rel=0.07)
    model.lm_head.weight *= 300  # so sure that every continuation is the same
    entropy, variety = context.measure(loaded, 0)["forward"][5]
    assert entropy < 0.5 and variety <= 1 / 8


@pytest.mark.parametrize("kind", [*toys.PACKABLE, "bloom"])
@torch.no_grad()
def test_growing_sequences_run_each_token_once_and_give_the_models_logits(kind):
    model, past, rng, ran = toys.make_model(kind), Past(), stream(0), []
    runner, sequences = Runner(model), [[3, 5, 7], [3, 5, 7], [3, 5, 9, 11], [13]]
    for _ in range(4):
        with model.get_input_embeddings().register_forward_pre_hook(
            lambda _, ids: ran.append(ids[0].numel())
        ):
            done = runner.extend(sequences, past)
        for path, tokens in zip(done.paths, sequences, strict=True):
            wanted = model(torch.tensor([tokens])).logits[0]
            assert torch.allclose(runner.logits(done, path[: len(tokens)]), wanted, atol=1e-4)
        sequences = [[*tokens, int(rng.integers(3, 6))] for tokens in sequences]
    assert kind == "bloom" or (ran[0] == 6 and max(ran[1:]) <= 4)


def test_context_is_the_same_packed_and_padded(loaded):
    packed = context.measure(loaded, 0)
    loaded.runner.packed = False
    for name, wanted in context.measure(loaded, 0).items():  # Rounding may change a rare draw.
        assert np.isclose(packed[name], wanted, rtol=1e-4).all(1).mean() > 0.95


def test_a_bf16_recipe_rounds_only_the_entropy_of_the_trained_questions(loaded, monkeypatch):
    monkeypatch.setattr("recency.models.precision.has_bf16", lambda _: True)
    exact, fast = (readers.measure(replace(loaded, precision=p), 0) for p in ("float32", "bf16"))
    assert (exact["alias_loss"] == fast["alias_loss"]).all()
    errors = abs(exact["answer_entropy"] - fast["answer_entropy"]).max(0)
    assert errors[0] == 0 < errors[1] < 0.01


def test_a_bf16_recipe_rounds_only_the_sampled_continuations(loaded, monkeypatch):
    monkeypatch.setattr("recency.models.precision.has_bf16", lambda _: True)
    exact, fast = (context.measure(replace(loaded, precision=p), 0) for p in ("float32", "bf16"))
    assert (exact["backward"] == fast["backward"]).all()
    rounding, sampling = (
        (exact["forward"] - other["forward"])[:, 0].std()
        for other in (fast, context.measure(loaded, 1))
    )
    assert 0 < rounding < sampling


@torch.no_grad()
def test_a_hook_gives_each_example_its_own_edit_even_in_a_shared_opening(loaded):
    examples, block = loaded.first_fact(), blocks(loaded.model)[0]

    def push(states, rows):
        return states + torch.as_tensor(rows)[:, None, None] * torch.linspace(0, 0.01, 32)

    column = loaded.read(examples, -2, -1, {0: push})
    scores = loaded.score(examples, {0: push})
    for row in (0, 1, 200):  # The last is in the second batch.
        tokens, start = examples[row].tokens, examples[row].answer
        with block.register_forward_hook(lambda _, __, states, r=row: push(states, [r])):
            output = loaded.model(torch.tensor([tokens]), output_hidden_states=True)
        log_probs = output.logits[0].log_softmax(1)[range(start - 1, len(tokens) - 1)]
        expected = log_probs[range(len(log_probs)), tokens[start:]].sum().item()
        assert scores.answer_log_prob[row] == pytest.approx(expected, abs=1e-3)
        np.testing.assert_allclose(column[row], output.hidden_states[2][0, -1], atol=1e-3)


def test_a_hook_that_only_reads_changes_nothing(loaded):
    prompts, seen = loaded.examples(loaded.prompt), []
    hooked = loaded.read(
        prompts, LAYER, hooks={LAYER: lambda states, _: seen.append(states[:, -1])}
    )
    np.testing.assert_allclose(hooked, loaded.read(prompts, LAYER), atol=1e-4)
    np.testing.assert_array_equal(hooked, torch.cat(seen))
    assert loaded.runner.packed
    with pytest.raises(RecencyError, match="A hook returned the shape"):
        loaded.read(prompts, LAYER, hooks={0: lambda states, _: states[:, -1]})
    with pytest.raises(RecencyError, match="no answers"):
        loaded.score(prompts)
