"""Two processes that each hold half of the model train as one process does."""

import json
import multiprocessing
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import projects, toys

from recency.activations.tracking import Tracker
from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.models.checkpoints import Checkpoint
from recency.models.processes import ProcessGroup
from recency.plumbing.manifests import read_manifest
from recency.plumbing.seeds import stream
from recency.training import sharding
from recency.training.job import train_checkpoint

pytestmark = pytest.mark.xdist_group("sharding")
CASES = {
    "adafactor": ["train.softmax=corpus", "train.embedding_lr_scale=3"],
    "adamw": ["train.optimizer=adamw", "train.loss=answer"],
    "lora": ["train.method=lora", "train.lora.rank=3", "train.lora.dropout=0"],
}
# 120 samples: the last batch has one, so the second process has nothing for its passes.
SETTINGS = ["data.entities=60", "data.aliases=words", "train.epochs=3", "train.batch_size=119"]
SETTINGS += ["train.lr=0.001", "train.eval_entities=6", "compute.micro_batch=40"]
SETTINGS += ["checkpoints.d1.track=true"]


class Killed(Exception):
    pass


def train(folder, case, processes, die_after=None):
    more = ["compute.processes=2", "compute.sharding=fsdp"] * (processes.size > 1)
    recipe = projects.recipe(f"model={folder / 'model'}", *SETTINGS, *CASES[case], *more)
    parent = Checkpoint("base", recipe.base, "", [])
    corpus = build_corpus(generate(60, stream(0)), parent.tokenizer(), recipe.data, 0)
    tracker, epochs = Tracker(corpus, parent.tokenizer()), []

    def track(runner, compact, epoch, where):
        if epoch - 1 == die_after:
            raise Killed
        epochs.append(epoch)
        tracker(runner, compact, epoch, where)

    scratch = folder / f"{case}-{processes.size}"
    scratch.mkdir(exist_ok=True)
    train_checkpoint("d1", recipe, corpus, parent, processes, scratch, track)
    return epochs


def work(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    state = SimpleNamespace(wait_for_everyone=torch.distributed.barrier)
    processes, held = ProcessGroup(torch.device("cpu"), rank, 2, state), {}
    clip = sharding.ShardedStepper.clip

    def measured(stepper):
        weights = [w.to_local() for w in stepper.runner.model.parameters()]
        whole = sum(w.numel() for w in stepper.runner.model.parameters())
        for name, parts in (("weights", weights), ("gradients", [w.grad for w in stepper.weights])):
            held.setdefault(name, sum(part.numel() for part in parts) / whole)
        clip(stepper)

    sharding.ShardedStepper.clip = measured
    with pytest.raises(Killed):
        train(folder, "adafactor", processes, die_after=2)
    if rank:  # as if it had died before it wrote
        (folder / "adafactor-2/state-1-of-2-2.safetensors").unlink()
    processes.wait()
    held["epochs"] = {case: train(folder, case, processes) for case in CASES}
    (folder / f"{rank}.json").write_text(json.dumps(held))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    """Tied embeddings, and no count of rows that two divides."""
    folder = tmp_path_factory.mktemp("sharding")
    sizes = {"vocab_size": 2049, "intermediate_size": 47, "hidden_size": 33, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 8}
    toys.make_model("llama", **sizes, **heads).save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=work, args=(folder, rank)) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(200)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0, 0]
    return folder


@pytest.mark.parametrize("case", CASES)
def test_the_weights_match_one_processs(case, folder):
    train(folder, case, ProcessGroup(torch.device("cpu")))
    alone, shared = (folder / f"{case}-{size}/checkpoint" for size in (1, 2))
    expected, found = (load_file(next(f.glob("*model.safetensors"))) for f in (alone, shared))
    start = load_file(folder / "model/model.safetensors")
    assert found.keys() == expected.keys()
    record = read_manifest(shared, "checkpoint")
    assert (record["device"], record["precision"]) == ("cpu", "float32")  # the recipe says auto
    for name, weight in expected.items():
        moved = (weight - start.get(name, 0)).norm()
        assert moved > 0 and (found[name] - weight).norm() < 2e-3 * moved, name
    ours, theirs = (np.load(f / "tracked/3-0.resid.npy").astype(float) for f in (shared, alone))
    np.testing.assert_allclose(ours, theirs, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("rank", [0, 1])
def test_each_holds_half_and_resumes_from_the_last_epoch_that_both_have(rank, folder):
    held = json.loads((folder / f"{rank}.json").read_text())
    assert (held["weights"], held["gradients"]) == pytest.approx((0.5, 0.5), abs=0.01)
    assert held["epochs"]["adafactor"] == [2, 3] and held["epochs"]["adamw"] == [0, 1, 2, 3]
