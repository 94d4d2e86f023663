"""Each fast path against the plain one."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lion_pytorch import Lion
from support import toys
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recency.corpus.encoding import Example
from recency.models import packing, precision
from recency.models.packing import along_paths, pack
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.models.scoring import predict, run_targets, score, token_losses
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Lora, Train
from recency.training import adafactor, compiling
from recency.training import step as step_module
from recency.training.compact import compacted
from recency.training.cross_entropy import head_loss
from recency.training.lora import add_adapter
from recency.training.replay import Replay
from recency.training.rounding import rounding_error, safe_attention
from recency.training.step import Stepper, make_optimizer

CPU = ProcessGroup(torch.device("cpu"))
VOCABULARY = list(range(3, 120, 2))


def batch(seed=0, size=12):
    """Unequal lengths, shared openings, and one sample twice."""
    rng = np.random.default_rng(seed)
    openings = ([3, 5, 7], [3, 5, 9, 11], [13])
    tokens = [
        openings[i % 3] + rng.choice(VOCABULARY, rng.integers(3, 9)).tolist() for i in range(size)
    ]
    return [Example(t, range(1, 2), len(t) - 2) for t in [*tokens, tokens[0]]]


def plain_loss(model, examples, answer_only=False, vocabulary=None):
    """One sample at a time through the model's own forward."""
    losses = []
    for example in examples:
        logits = model(torch.tensor([example.tokens])).logits[0, :-1]
        targets = example.tokens[1:]
        if vocabulary:
            logits, targets = logits[:, vocabulary], [vocabulary.index(t) for t in targets]
        each = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="none")
        losses.append(each[example.answer - 1 :] if answer_only else each)
    return torch.cat(losses).mean()


def stepper(model, train=None, full_rows=None, vocabulary=None, **options):
    optimizer = make_optimizer(model, train or Train(), full_rows or {})
    return Stepper(Runner(model, vocabulary), optimizer, CPU, **options)


def assert_same_gradients(model, reference):
    for (name, ours), theirs in zip(model.named_parameters(), reference.parameters(), strict=True):
        if theirs.requires_grad:
            torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-5, rtol=1e-3, msg=name)


@pytest.mark.parametrize("kind", toys.CONFIGS)
@pytest.mark.parametrize(("answer_only", "micro_batch"), [(False, None), (True, None), (False, 5)])
def test_loss_and_gradients_are_the_plain_ones_however_the_batch_is_split(
    kind, answer_only, micro_batch
):
    model = toys.make_model(kind)
    reference = copy.deepcopy(model)
    ours = stepper(model, answer_only=answer_only, micro_batch=micro_batch)
    assert ours.runner.packed == (kind in toys.PACKABLE)
    expected = plain_loss(reference, batch(), answer_only)
    expected.backward()
    assert ours.gradient(batch()).item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(model, reference)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])  # tied and untied
@pytest.mark.parametrize("answer_only", [False, True])
def test_batches_padded_for_a_cuda_graph_keep_their_loss_and_gradients(kind, answer_only):
    model, batches = toys.make_model(kind), [batch(1, 3), batch(2), batch(3, 1), batch(4)]
    reference, replay = (
        copy.deepcopy(model),
        Replay(stepper(model, answer_only=answer_only), batches),
    )
    for examples in batches:  # Each must leave nothing behind for a smaller one.
        replay.load(examples)
        reference.zero_grad()
        (expected := plain_loss(reference, examples, answer_only)).backward()
        assert replay.run().item() == pytest.approx(expected.item(), rel=1e-5)
        assert_same_gradients(model, reference)


@pytest.mark.parametrize("low", [False, True])
def test_a_negative_target_adds_nothing_to_the_loss_or_its_gradients(low):
    def run(nodes, targets):
        torch.manual_seed(0)
        hidden, head = (torch.randn(rows, 8, requires_grad=True) for rows in (5, 11))
        with torch.autocast("cpu", torch.bfloat16, enabled=low):
            loss = head_loss(hidden, head, torch.tensor(nodes), torch.tensor(targets))
        return loss, *torch.autograd.grad(loss, (hidden, head))

    torch.testing.assert_close(run([0, 3, 0, 2, 0], [4, 0, -1, -1, 0]), run([0, 3, 0], [4, 0, 0]))


def test_lora_gradients_are_the_plain_ones():
    model = add_adapter(toys.make_model("llama"), Lora(rank=4), 0)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.001)
    reference = copy.deepcopy(model)
    stepper(model).gradient(batch())
    plain_loss(reference, batch()).backward()
    assert_same_gradients(model, reference)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])  # tied and untied
@pytest.mark.parametrize("vocabulary", [None, VOCABULARY])
@pytest.mark.parametrize("optimizer", ["adafactor", "adamw", "sgd", "lion"])
def test_updates_are_those_of_the_reference_optimizers(kind, vocabulary, optimizer):
    # A key's bias has no true gradient, and these optimizers blow its rounding noise up.
    model = toys.make_model(kind, attention_bias=False).double()
    reference, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    embedding = reference.get_input_embeddings().weight
    rest = [weight for weight in reference.parameters() if weight is not embedding]
    groups = [{"params": rest}, {"params": [embedding], "lr": 3e-3}]
    theirs = {
        "adafactor": lambda: transformers.Adafactor(
            groups, 1e-3, scale_parameter=False, relative_step=False
        ),
        "adamw": lambda: torch.optim.AdamW(groups, 1e-3, weight_decay=0),
        "lion": lambda: Lion(groups, 1e-3),
        "sgd": lambda: torch.optim.SGD(groups, 1e-3),
    }[optimizer]()
    with compacted(model, vocabulary) as compact:
        ours = stepper(
            model, Train(optimizer=optimizer, embedding_lr_scale=3), compact.full_rows, vocabulary
        )
        for seed in range(4):
            ours.step(batch(seed), 1e-3)
            theirs.zero_grad()
            plain_loss(reference, batch(seed), vocabulary=vocabulary).backward()
            torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
            theirs.step()
    for name, expected in reference.state_dict().items():
        moved = (expected - start[name]).norm()
        assert moved > 0 and (model.state_dict()[name] - expected).norm() < 1e-3 * moved, name


@pytest.mark.parametrize("chunk", [2**20, 2**24])
@pytest.mark.parametrize("low", [False, True])
def test_chunked_cross_entropy(low, chunk, monkeypatch):
    monkeypatch.setattr("recency.training.cross_entropy._CHUNK_LOGITS", {"cpu": chunk})
    torch.manual_seed(0)
    hidden, head = (torch.randn(n, 8, requires_grad=True) for n in (400, 9000))
    nodes, targets = torch.randint(400, (700,)), torch.randint(9000, (700,))
    expected = torch.nn.functional.cross_entropy((hidden @ head.T)[nodes], targets, reduction="sum")
    with torch.autocast("cpu", torch.bfloat16, enabled=low):
        ours = head_loss(hidden, head, nodes, targets)
    pairs = zip(
        *(torch.autograd.grad(0.5 * x, (hidden, head)) for x in (ours, expected)), strict=True
    )
    for found, wanted in ((ours, expected), *pairs):
        assert (found - wanted).norm() < (2e-2 if low else 1e-5) * wanted.norm()


@pytest.mark.parametrize("chunk", [2**10, 2**24])
def test_bf16_is_as_exact_as_plain_autocast_on_confident_tokens(chunk, monkeypatch):
    monkeypatch.setattr("recency.training.cross_entropy._CHUNK_LOGITS", {"cpu": chunk})
    torch.manual_seed(0)
    head = torch.nn.functional.normalize(torch.randn(1500, 64))
    head, nodes = head - head.mean(0), torch.randint(300, (400,))
    hidden, targets = 13 * head[:300] + 0.1 * torch.randn(300, 64), nodes
    assert (hidden @ head.T).softmax(1).diagonal().median() > 0.97

    def plain(hidden, head, nodes, targets):
        logits = (hidden @ head.T)[nodes]
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")

    def results(loss_of, dtype):
        inputs = [part.to(dtype, copy=True).requires_grad_() for part in (hidden, head)]
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.float32):
            loss = loss_of(*inputs, nodes, targets)
        return loss, *torch.autograd.grad(loss, inputs)

    runs = (head_loss, torch.float32), (plain, torch.float32), (plain, torch.float64)
    for ours, autocast, exact in zip(*(results(*run) for run in runs), strict=True):
        assert (ours - exact).norm() < 1.2 * (autocast - exact).norm() + 1e-4 * exact.norm()


def test_a_shared_nodes_gradients_are_summed_in_float32():
    """A sum of ones in bf16 stops at 256. On a CPU attention is float32, so this asks for bf16."""
    states = torch.ones(1, 2, 3, 4, dtype=torch.bfloat16, requires_grad=True)
    batch = along_paths(states, torch.tensor([[0, 2]] * 1024), torch.bfloat16)
    batch.sum().backward()
    assert batch.dtype == torch.bfloat16 and batch.shape == (1024, 2, 2, 4)
    assert states.grad[0, 1, :, 0].tolist() == [1024, 0, 1024]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=8))
def test_a_tree_has_one_node_for_each_distinct_prefix(sequences):
    tree = pack(sequences, torch.device("cpu"))
    assert len(tree.tokens) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})
    for path, sequence in zip(tree.paths, sequences, strict=True):
        assert tree.tokens[path[: len(sequence)]].tolist() == sequence
        assert tree.positions[path[: len(sequence)]].tolist() == list(range(len(sequence)))


def gradient_error(model, options):
    """Of a bf16 step against the plain float32 one."""
    reference = copy.deepcopy(model)
    plain_loss(reference, batch(), **options).backward()
    stepper(model, precision="bf16", **options).gradient(batch())
    ours, theirs = (
        torch.cat([w.grad.flatten() for w in m.parameters()]) for m in (model, reference)
    )
    return ((ours - theirs).norm() / theirs.norm()).item()


@pytest.fixture
def bf16(monkeypatch):
    monkeypatch.setattr(precision, "has_bf16", lambda device: True)  # emulated where it is absent


@pytest.mark.parametrize("answer_only", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])
def test_bf16_gives_nearly_the_float32_gradient(kind, answer_only, bf16):
    model = toys.make_model(kind)
    if kind == "gpt_neox":  # as in Pythia, all logits share a large offset
        model.get_output_embeddings().weight.data += 30
    assert 1e-4 < gradient_error(model, {"answer_only": answer_only}) < 0.05


@pytest.mark.parametrize("window", [3, 32])
def test_short_rows_attend_by_products_as_by_the_fused_kernel(window):
    paths = torch.tensor([[0, 1, 2, 3, 4], [0, 1, 5, 6, 7]])
    states = [torch.randn(1, heads, 8, 4) for heads in (4, 2, 2)]
    ours, fused = (
        attend(states, paths, torch.float32, window, None, 0.0)
        for attend in (packing._by_products, packing._fused)
    )
    torch.testing.assert_close(ours, fused)


def test_bf16_on_a_cpu_uses_few_shapes_and_auto_is_float32(bf16):
    runner, sizes = Runner(toys.make_model("llama")), {"bf16": set(), "auto": set()}
    for name, seen in sizes.items():
        with precision.autocast(CPU.device, name):
            seen |= {len(runner.run([e.tokens for e in batch(s)]).rows) for s in range(30)}
    assert sizes["bf16"] <= {64, 96} and len(sizes["auto"]) > 8


def test_attention_stays_float32_where_bf16_would_spoil_it(bf16, capsys):
    model = toys.make_model("gpt_neox")
    model.get_output_embeddings().weight.data *= 4  # logits as far apart as a trained model's
    with safe_attention(Runner(model), batch(), "bf16"):
        assert capsys.readouterr().err == ""
    for block in model.gpt_neox.layers:  # keys that are huge where no rotation reaches them
        block.attention.query_key_value.bias.data.view(4, 3, 8)[:, 1, 2:] = 2000
    spoilt = rounding_error(Runner(model), batch())
    with safe_attention(Runner(model), batch(), "bf16"):
        assert rounding_error(Runner(model), batch()) < spoilt / 10
    assert "stays float32" in capsys.readouterr().err


def test_prefixes_are_not_shared_under_dropout():
    for kind, rows in (("gpt2", 6), ("llama", 3)):
        assert len(Runner(toys.make_model(kind).train()).run([[1, 2, 3]] * 2).rows) == rows


def test_a_window_shorter_than_a_sample_is_respected():
    model = toys.make_model("qwen2", use_sliding_window=True, sliding_window=8, max_window_layers=0)
    expected = plain_loss(model, batch()).item()
    assert stepper(model).gradient(batch()).item() == pytest.approx(expected, rel=1e-5)


def test_the_packed_check_is_not_failed_by_a_gpus_choice_of_kernels(monkeypatch, capsys):
    """Pythia makes so much of a kernel's rounding that here the kernels just differ by 1%."""
    attend, linear = F.scaled_dot_product_attention, F.linear

    def by_mask(query, key, value, attn_mask=None, **options):
        other = attn_mask is None and torch.backends.cuda.flash_sdp_enabled()
        return attend(query, key, value, attn_mask, **options) * (1.01 if other else 1)

    def by_rows(states, weight, bias=None):
        other = states.dim() == 3 and states.shape[:2].numel() < 64
        return linear(states, weight, bias) * (1.01 if other else 1)

    model = toys.make_model("gpt_neox")
    monkeypatch.setattr(F, "scaled_dot_product_attention", by_mask)
    monkeypatch.setattr(F, "linear", by_rows)
    assert Runner(model).packed and capsys.readouterr().err == ""
    # Either difference alone would fail it.
    for name, unmended in (("sdpa_kernel", nullcontext), ("pack", lambda *a: pack(*a[:3]))):
        with monkeypatch.context() as patch:
            patch.setattr(f"recency.models.runner.{name}", unmended)
            assert not Runner(model).packed and "moves a logit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "dtype", "reason"),
    [
        ("gemma2", torch.float32, "caps its logits"),
        ("bloom", torch.float32, "packing"),
        ("llama", torch.bfloat16, "float32 weights"),
    ],
)
def test_a_fallback_to_padding_is_printed_once_with_its_reason(kind, dtype, reason, capsys):
    model = toys.make_model(kind).to(dtype)
    Runner(model, fast=False)
    Runner(model).run([list(range(3, 60))])
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "runs padded" in line]
    assert reason in line


def test_out_of_memory_means_smaller_micro_batches_and_the_same_gradient(monkeypatch):
    model, real, room = toys.make_model("qwen2"), step_module.summed_loss, [4]
    reference = copy.deepcopy(model)

    def cramped(runner, examples, answer_only):
        loss = real(runner, examples, answer_only)
        if len(examples) > room[0]:
            loss.backward()  # leaves gradients behind, which must be thrown away
            raise torch.OutOfMemoryError
        return loss

    monkeypatch.setattr(step_module, "summed_loss", cramped)
    ours = stepper(model)
    ours.gradient(batch())
    plain_loss(reference, batch()).backward()
    assert ours.micro_batch == 4
    assert_same_gradients(model, reference)
    room[0] = 0
    with pytest.raises(RecencyError, match="One sample does not fit"):
        ours.gradient(batch())


def test_scores_match_the_plain_loss_and_greedy_decoding():
    model = toys.make_model("gpt_neox")
    greedy = model.generate(torch.tensor([[3, 5, 7]]), max_new_tokens=2, do_sample=False)[
        0
    ].tolist()
    examples = [*batch(), Example(greedy, range(1, 2), 3)]
    scores = score(Runner(model), examples)
    assert scores.loss.sum() / scores.tokens.sum() == pytest.approx(
        plain_loss(model, examples).item()
    )
    assert -scores.answer_log_prob.mean() / 2 == pytest.approx(
        plain_loss(model, examples, True).item()
    )
    assert scores.recalled.tolist() == [False] * len(batch()) + [True]
    restricted = score(Runner(model, VOCABULARY), batch())
    expected = plain_loss(model, batch(), vocabulary=VOCABULARY).item()
    assert restricted.loss.sum() / restricted.tokens.sum() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])  # packed and padded
@torch.no_grad()
def test_every_way_to_a_tokens_loss_gives_the_models_own(kind):
    model, examples = toys.make_model(kind), batch()
    runner, sequences = Runner(model), [example.tokens for example in examples]
    logits = torch.cat([model(torch.tensor([tokens])).logits[0, :-1] for tokens in sequences])
    done, rows, targets, _ = run_targets(runner, examples, False)
    expected, predicted = (
        F.cross_entropy(logits, targets, reduction="none"),
        predict(runner, done, rows),
    )
    tiled, greedy = token_losses(runner, runner.run(sequences), sequences, [1] * len(sequences))
    torch.testing.assert_close((predicted.losses(targets), tiled), (expected, expected))
    assert greedy.equal(logits.argmax(1) == targets)
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    torch.testing.assert_close(predicted.entropies(), entropies)
    sums = [part.sum().item() for part in expected.split([len(s) - 1 for s in sequences])]
    assert score(runner, examples).loss == pytest.approx(sums, rel=1e-5)


def test_a_corpus_softmax_with_a_second_embedding_table():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    per_layer = {"vocab_size_per_layer_input": 200, "hidden_size_per_layer_input": 4}
    rest = {"num_kv_shared_layers": 0, "laurel_rank": 4, "activation_sparsity_pattern": [0.0, 0.0]}
    config = transformers.Gemma3nTextConfig(vocab_size=200, **sizes, **per_layer, **rest)
    model = transformers.Gemma3nForCausalLM(config).eval()
    reference = copy.deepcopy(model)
    expected = plain_loss(reference, batch(), vocabulary=VOCABULARY)
    (wanted,) = torch.autograd.grad(expected, reference.model.embed_tokens_per_layer.weight)
    table = model.model.embed_tokens_per_layer.weight
    with compacted(model, VOCABULARY):
        loss = stepper(model, vocabulary=VOCABULARY).gradient(batch())
    torch.testing.assert_close((loss, table.grad), (expected, wanted), atol=1e-5, rtol=1e-3)
    assert Runner(model).run([[3, 5, 7]], [0]).blocks[0].shape == (3, 32)


class Watched(TorchDispatchMode):
    """Counts the operations that compute, and refuses one that mixes devices."""

    kernels = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.dim()]
        assert len({tensor.device for tensor in tensors}) <= 1, operation
        self.kernels += not operation.is_view
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("answer_only", [False, True])
def test_a_step_mixes_no_devices_and_never_waits_for_the_host(lora, answer_only):
    """The meta device has no values, so asking for one, or for a size that needs one, raises."""
    model = toys.make_model("llama")
    model = add_adapter(model, Lora(rank=4), 0) if lora else model
    runner = Runner(model, VOCABULARY)
    runner.move(meta := torch.device("meta"))
    optimizer = make_optimizer(model.to(meta).train(), Train(), {})
    ours = Stepper(runner, optimizer, ProcessGroup(meta), answer_only, micro_batch=7)
    with Watched():
        loss = ours.step(batch(), 1e-3)
    assert runner.packed and loss.is_meta and all(w.grad.is_meta for w in ours.weights)
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()


def test_adafactor_stacks_matrices_of_one_shape_and_takes_the_same_steps(monkeypatch):
    found, kernels = [], []
    for room in (0, 2**20):
        monkeypatch.setitem(adafactor.STACKED, "cpu", room)
        torch.manual_seed(0)
        weights = [torch.randn(shape) for shape in [(4, 32), (32, 4), (2, 3, 5), (7,)] * 30]
        optimizer = adafactor.Adafactor(weights, 0.1)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight) * torch.rand(())
            with Watched() as watch:
                optimizer.step()
        found.append(weights)
        kernels.append(watch.kernels)
    torch.testing.assert_close(*found)
    assert kernels[1] < kernels[0] / 10


def wrong(method):
    return lambda *inputs, **options: 1.05 * method(*inputs, **options)


def broken(method):
    def fail(*inputs, **options):
        raise torch._dynamo.exc.TorchDynamoException("no compiler")

    return fail


@pytest.mark.parametrize(("spoil", "said"), [(wrong, "step differs"), (broken, "no compiler")])
def test_a_compiled_step_that_fails_its_check_is_dropped(spoil, said, monkeypatch, capsys):
    def spoil_blocks(method):
        return spoil(method) if method.__name__ == "forward" else method

    model = toys.make_model("llama")
    reference, ours = copy.deepcopy(model), stepper(model)
    monkeypatch.setattr(compiling, "_compile", spoil_blocks)
    with compiling.compiled(ours, batch()) as kept:
        model.train()
        ours.gradient(batch())
    plain_loss(reference, batch()).backward()
    assert not kept and said in capsys.readouterr().err
    assert_same_gradients(model, reference)
