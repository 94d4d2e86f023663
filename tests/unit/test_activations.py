import copy
import json

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import special, stats
from support import toys

from recency.activations import store
from recency.activations.cache import Cache, Cell
from recency.activations.capture import capture
from recency.activations.positions import Frame, Probed, prompt_frame
from recency.corpus.encoding import encode
from recency.models.anatomy import at_block_outputs, blocks, reset_to, trimmed
from recency.models.runner import Runner
from recency.plumbing.errors import RecencyError
from recency.settings.layers import fixed_layer

SEQUENCES = [[3, 4, 5 + i % 3, *range(10 + i, 13 + i + i % 4)] for i in range(11)]
POSITIONS = np.array([[1, 2, len(s) - 1] for s in SEQUENCES])


def make_cache(model, folder, vocabulary=None):
    capture(
        Runner(model, vocabulary),
        [Probed(SEQUENCES, POSITIONS)],
        [0, 1, 2],
        folder / "staged",
        batch=4,
    )
    frame = Frame(3, [0, 1, 2], [1, 2, 3], ["<|", "$", "\n"], [False, True, True], 3)
    labels = store.Labels(frame, [f"é{i}" for i in range(11)], ["D1", "D2"] * 5 + ["D1"], {})
    store.write_store(folder / "c.zarr", folder / "staged", labels)
    return folder / "c.zarr"


@pytest.mark.parametrize("kind", toys.CONFIGS)
@torch.no_grad()
def test_a_cache_holds_each_blocks_output_as_for_the_prompt_alone(kind, tmp_path):
    """Covers padding, blocks that return tuples (BLOOM), and the final norm."""
    model = toys.make_model(kind)
    data = xr.open_zarr(make_cache(model, tmp_path))
    assert data.resid.dims == ("entity", "layer", "token", "hidden")
    assert data.resid.encoding["chunks"] == (11, 1, 1, 32)
    assert {"alias", "cohort", "token_text"} <= set(data.coords)
    last = []
    blocks(model)[-1].register_forward_hook(
        lambda *a: last.append(a[2] if torch.is_tensor(a[2]) else a[2][0])
    )
    for number, (sequence, where) in enumerate(zip(SEQUENCES, POSITIONS, strict=True)):
        states = model(torch.tensor([sequence]), output_hidden_states=True).hidden_states
        expected = torch.cat([*states[1:-1], last[-1]])[:, where]
        np.testing.assert_allclose(data.resid[number], expected, rtol=2e-3, atol=2e-3)
        assert not np.allclose(data.resid[number, -1], states[-1][0, where], atol=0.05)


@pytest.mark.parametrize("vocabulary", [None, list(range(2, 90))])
@torch.no_grad()
def test_logit_statistics_match_scipy(vocabulary, tmp_path):
    model = toys.make_model("llama")
    found = xr.open_zarr(make_cache(model, tmp_path, vocabulary)).logit_stats[7]
    x = model(torch.tensor(SEQUENCES[7:8])).logits[0, POSITIONS[7]].double().numpy()
    x = x[:, vocabulary] if vocabulary else x
    expected = {
        "entropy": stats.entropy(special.softmax(x, 1), axis=1),
        "max": x.max(1),
        "logsumexp": special.logsumexp(x, 1),
        "mean": x.mean(1),
        "std": x.std(1),
        "skewness": stats.skew(x, 1),
        "kurtosis": stats.kurtosis(x, 1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found.sel(statistic=name), values, atol=1e-4)


def test_values_past_float16_are_stored_as_float32_and_nan_is_refused(tmp_path):
    model = toys.make_model("llama")
    model.get_input_embeddings().weight.data[20, 0] = 1e6  # a token of the later batches alone
    resid = xr.open_zarr(make_cache(model, tmp_path / "a")).resid
    assert resid.dtype == np.float32 and 9e5 < resid.max() < np.inf
    model.get_input_embeddings().weight.data[20, 0] = np.nan
    with pytest.raises(RecencyError, match="not finite"):
        make_cache(model, tmp_path / "b")


def test_large_columns_are_split_by_entity(tmp_path, monkeypatch):
    model = toys.make_model("llama")
    whole = xr.open_zarr(make_cache(model, tmp_path / "a")).resid
    monkeypatch.setattr(store, "CHUNK_BYTES", 3 * 32 * 2)
    monkeypatch.setattr(store, "_WRITE_BYTES", 2 * 3 * 32 * 2)
    split = xr.open_zarr(make_cache(model, tmp_path / "b")).resid
    assert split.encoding["chunks"][0] == 3
    np.testing.assert_array_equal(split, whole)


@pytest.mark.parametrize("damage", ["missing", "truncated", "empty", "flipped"])
@pytest.mark.parametrize(
    "chunk", ["resid/c.0.1.1.0", "cohort/c.0", "layer/c.0", "logit_stats/c.0.0.0"]
)
def test_damage_is_an_error(damage, chunk, tmp_path):
    path = make_cache(toys.make_model("llama"), tmp_path)
    assert Cache.open(path).verify() == 9
    data = (path / chunk).read_bytes()
    flipped = data[:-6] + bytes([data[-6] ^ 1]) + data[-5:]
    (path / chunk).write_bytes({"truncated": data[:-9], "flipped": flipped}.get(damage, b""))
    if damage == "missing":
        (path / chunk).unlink()
    with pytest.raises(RecencyError, match="damaged"):
        Cache.open(path).verify()
    if chunk.startswith("resid"):
        with pytest.raises(RecencyError, match="damaged"):
            Cache.open(path).column(Cell(1, 2))
    if (damage, chunk[:5]) == ("missing", "resid"):
        assert np.isnan(xr.open_zarr(path).resid[:, 1, 1]).all()


@pytest.mark.parametrize("source", ["resid/c.0.2.1.0", "../../other/c.zarr/resid/c.0.1.1.0"])
def test_a_whole_chunk_in_the_wrong_place_is_damage(source, tmp_path):
    make_cache(toys.make_model("llama", seed=1), tmp_path / "other")
    path = make_cache(toys.make_model("llama"), tmp_path / "own")
    (path / "resid/c.0.1.1.0").write_bytes((path / source).read_bytes())
    for read in (Cache.verify, lambda cache: cache.column(Cell(1, 2))):
        with pytest.raises(RecencyError, match="resid/c.0.1.1.0 is altered, or belongs elsewhere"):
            read(Cache.open(path))


def test_a_newer_format_is_refused(tmp_path):
    header = make_cache(toys.make_model("llama"), tmp_path) / "zarr.json"
    record = json.loads(header.read_text())
    record["attributes"]["format_version"] += 1
    header.write_text(json.dumps(record))
    with pytest.raises(RecencyError, match="Upgrade recency"):
        Cache.open(header.parent)


def test_choosing_layers_and_tokens(tokenizer):
    assert [fixed_layer(depth) for depth in (16, 6, 1)] == [12, 4, 0]
    prompts = encode(tokenizer, "Who is {alias}?", ["x"])
    frame, positions = prompt_frame(tokenizer, prompts, 6, [-1, 0], [-1, 0])
    assert (frame.layers, frame.texts, frame.varies) == ([0, 5], ["Q", ":"], [False, True])
    assert positions.tolist() == [[0, len(prompts[0].tokens) - 1]]
    for layers, tokens, message in (([6], "all", "no layer 6"), ("all", [0], "alias starts")):
        with pytest.raises(RecencyError, match=message):
            prompt_frame(tokenizer, prompts, 6, layers, tokens)


@pytest.mark.parametrize("kind", toys.PACKABLE)
def test_a_reset_touches_its_group_alone_and_is_undone(kind):
    model, base = toys.make_model(kind, 1), toys.make_model(kind, 2)
    before = copy.deepcopy(dict(model.named_parameters()))

    def changed(group):
        with reset_to(model, trimmed(copy.deepcopy(base), [group]), group):
            return {n for n, w in model.named_parameters() if not torch.equal(w, before[n])}

    assert len(changed("embeddings")) == 1
    assert all("att" in name for name in changed("attention")) and changed("attention")
    assert changed("mlp_late") == {name for name in changed("mlp") if ".2.mlp" in name} != set()
    assert changed("nothing") == set()
    table = model.get_input_embeddings().weight.numel()
    assert trimmed(base, ["nothing", "embeddings"]).num_parameters() == table


@pytest.mark.parametrize("kind", ["llama", "bloom"])
@torch.no_grad()
def test_an_edit_reaches_the_output_and_is_removed(kind):
    model, ids = toys.make_model(kind), torch.tensor([[3, 4], [5, 6]])
    plain = model(ids).logits
    with at_block_outputs(model, {1: lambda rows: rows.flip(1)}):
        assert not torch.allclose(model(ids).logits, plain)
    assert torch.equal(model(ids).logits, plain)
