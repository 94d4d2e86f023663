"""A first run with a model of one's own fails early or not at all, on made-up machines."""

import copy
import errno
import shutil
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import peft
import pytest
import torch
from support import toys
from support.projects import graph

from recency.activations import staging, store
from recency.activations.positions import Frame
from recency.corpus.encoding import Example
from recency.models import loading
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.pipeline.tasks import forecast, plan
from recency.pipeline.tasks.pace import Pace
from recency.plumbing.devices import describe
from recency.plumbing.errors import RecencyError
from recency.settings import footprint
from recency.settings.schema import Lora, Train
from recency.training import replay
from recency.training.lora import add_adapter
from recency.training.step import Stepper, make_optimizer

CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def nothing_is_built_or_downloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "snapshot_download", Mock(side_effect=OSError("offline")))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))


@pytest.mark.parametrize(
    ("model", "card", "fits"),
    [
        ("qwen2.5-1.5b", 16, False),
        ("qwen2.5-1.5b", 24, True),
        ("llama-3.1-8b-lora", 48, False),
        ("llama-3.1-8b-lora", 80, True),
    ],
)
def test_the_guard_asks_for_what_one_sample_needs(model, card, fits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(
        "recency.models.memory.total_memory", lambda on, *_: 1e9 * (card if on == CUDA else 200)
    )
    with nullcontext() if fits else pytest.raises(RecencyError, match="Training") as refusal:
        plan.from_nothing(graph(f"model={model}")).require_memory(CUDA)
    assert fits or ("method=lora" in str(refusal.value)) != ("lora" in model)


@pytest.mark.parametrize("tail", [5, 6, 7])
@pytest.mark.parametrize("model", ["qwen2.5-1.5b", "llama-3.1-8b-lora", "paper-cpu", "learned-cpu"])
def test_no_stage_asks_for_more_disk_than_the_run_did(model, tail, monkeypatch):
    needs = plan.from_nothing(graph(f"model={model}"))
    recipe, shape, disk, asked = needs.recipe, needs.shape, needs.disk, []
    layers = range(shape.layers) if recipe.capture.layers == "all" else recipe.capture.layers
    varies = [False] * 6 + [True] * (3 + tail)
    frame = Frame(shape.layers, list(layers), list(range(len(varies))), [], varies, 0)
    monkeypatch.setattr(store, "require_disk", lambda _, size, *more: asked.append(size))
    store.require_room(None, frame, recipe.data.entities, shape.hidden, "")
    one = disk.caches["mixed"] * (3 + tail) / 9
    others = sum(disk.checkpoints.values()) + (len(disk.caches) - 1) * one
    assert others + asked[0] <= disk.peak
    others = disk.kept - disk.checkpoints["mixed"]
    assert others + footprint.training_disk(shape, recipe.train, 0) <= disk.peak
    assert sum(needs.downloads.values()) >= 2 * shape.parameters


@pytest.mark.parametrize(("step", "says"), [(1e-3, True), (1e-7, False)])
def test_a_long_run_says_how_long_and_names_the_presets(step, says, monkeypatch, capsys):
    monkeypatch.setattr(plan, "measure_pace", lambda *_: Pace(step, 0, 0, 0))
    made = graph("preset=paper", "compute.device=cpu")
    forecast.forecast(made, plan.from_nothing(made).stages)
    said = capsys.readouterr().err
    words = ("16,000 entities", " h on the CPU", "paper-cpu", "-S preset=pythia-14m")
    assert all(part in said for part in words) if says else not said


def test_a_macs_gpu_is_said_to_be_unused(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "a Mac's GPU is not used" in describe(torch.device("cpu"))


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj", "embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapters_folder_is_a_model(config, tmp_path, tokenizer):
    base = loading.load_model(toys.save_model(tmp_path / "base", "llama", 0, tokenizer))
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **config)).eval()
    for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
        weight.data += 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(folder := tmp_path / "adapter")
    ids = torch.arange(20, 30)[None]
    expected, whole = adapted(ids).logits, loading.load_whole(folder)
    assert all(weight.requires_grad for weight in whole.parameters())
    whole.save_pretrained(tmp_path / "saved")
    add_adapter(copy.deepcopy(whole), Lora(rank=2), 0).save_pretrained(tmp_path / "second")
    saved, stacked = (loading.load_model(tmp_path / n, folder) for n in ("saved", "second"))
    for model in (whole, saved, stacked):
        torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert loading.read_shape(folder) == loading.read_shape(tmp_path / "base")

    before = graph("model=adapter").recipe.base
    toys.save_model(tmp_path / "base", "llama", 1, tokenizer)
    assert graph("model=adapter").recipe.base != before


@pytest.mark.parametrize("fault", [None, "warming", "recording", "rocm"])
def test_a_graph_that_cannot_be_recorded_leaves_the_eager_step(fault, monkeypatch):
    """There is no GPU here, so torch.cuda's part is played by fakes, and the pass is real."""
    model, batch = toys.make_model("llama"), [Example([3, 4, 5, n], range(0), 0) for n in (6, 7)]
    stepper = Stepper(Runner(model), make_optimizer(model, Train(), {}), ProcessGroup(CUDA))
    expected, real, streams, seen = stepper.gradient(batch), replay.Replay(stepper, [batch]), [], []

    @contextmanager
    def on(stream):
        streams.append(stream)
        try:
            yield
        finally:
            streams.pop()

    def run():
        seen.append(streams[-1])
        if fault == {1: "warming", 2: "recording"}[len(streams)]:
            raise RuntimeError("operation not permitted when stream is capturing")
        return real.run()

    fakes = dict.fromkeys(["Stream", "CUDAGraph", "current_stream", "set_sync_debug_mode"], Mock)
    fakes |= {"stream": on, "graph": lambda _, stream: on(stream)}
    fakes |= {"memory_reserved": lambda: 0, "mem_get_info": lambda: (1, 1)}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.version, "hip", "6.4" if fault == "rocm" else None)
    monkeypatch.setattr(replay, "Replay", lambda *_: Mock(padding=1, load=real.load, run=run))

    class Device:
        """It is a GPU to `replayed` alone."""

        def __getattr__(self, name):
            return CUDA if name == "device" else getattr(stepper.runner, name)

    outer = SimpleNamespace(**{**vars(stepper), "runner": Device()})
    with replay.replayed(outer, [batch]) as has_graph:
        assert has_graph == (fault is None) == (outer.graph is not None)
        stepper.graph = outer.graph
        assert stepper.gradient(batch).item() == pytest.approx(expected.item(), rel=1e-5)
    assert outer.graph is None and not streams and len(set(seen)) == (fault != "rocm")


@pytest.mark.parametrize("room", [0, 1, 9, 30, 45])
def test_a_disk_that_fills_under_the_writers_is_named_and_leaves_no_draft(
    room, tmp_path, monkeypatch
):
    from zarr.storage import _local

    put, calls = _local._put, iter(range(10**6))

    def filling(*arguments, **options):
        if next(calls) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        time.sleep(0.01)
        return put(*arguments, **options)

    staging.stage(tmp_path / "staged", 0, 0, np.ones((4, 12, 5, 8), np.float16), None)
    frame = Frame(4, [0, 1, 2, 3], list(range(12)), ["t"] * 12, [True] * 12, 11)
    monkeypatch.setattr(_local, "_put", filling)
    with pytest.raises(OSError, match="No space left"):
        labels = store.Labels(frame, list("abcde"), list("aabba"), {})
        store.write_store(tmp_path / "out/cache.zarr", tmp_path / "staged", labels)
    time.sleep(0.1)
    assert not list((tmp_path / "out").iterdir())
