"""Warm-up, schedules and weight decay against transformers, and tracking inside an epoch."""

import copy

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import projects, toys
from test_training import plain_loss

from recency.activations.tracking import Tracker, read_scores
from recency.corpus.build import build_corpus
from recency.corpus.generated import generate
from recency.corpus.samples import encode_samples
from recency.corpus.schedule import Schedule
from recency.models.checkpoints import Checkpoint
from recency.models.processes import ProcessGroup
from recency.plumbing.seeds import stream
from recency.settings.schema import Data, Row, Train
from recency.training.job import train_checkpoint

SETTINGS = ["data.entities=60", "train.batch_size=30", "train.lr=0.002", "train.eval_entities=6"]
SETTINGS += ["train.epochs=2", "train.softmax=corpus"]
CPU = ProcessGroup(torch.device("cpu"))


@pytest.mark.parametrize("warmup", [0, 3, 0.22, 500])
@pytest.mark.parametrize("kind", ["linear", "cosine", "constant"])
def test_the_rates_are_those_of_transformers(kind, warmup, tokenizer):
    corpus = build_corpus(generate(60, stream(0)), tokenizer, Data(), 0)
    train = Train(lr=0.01, warmup=warmup, schedule=kind, batch_size=16)
    ours = Schedule(corpus, Row(parent="base", partition=2, cohorts=[1], epochs=3), train, 0, 0)
    steps = transformers.TrainingArguments(warmup_steps=warmup, use_cpu=True).get_warmup_steps(24)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.01)
    name = "constant_with_warmup" if kind == "constant" else kind
    theirs = transformers.get_scheduler(name, optimizer, steps, ours.steps)
    for step in range(ours.steps):
        assert ours.lr(step) == pytest.approx(theirs.get_last_lr()[0], abs=1e-12)
        optimizer.step(), theirs.step()


class Run:
    def __init__(self, folder, model, *settings):
        self.recipe = projects.recipe(f"model={model}", *SETTINGS, *settings)
        self.parent, self.folder = Checkpoint("base", self.recipe.base, "", []), folder
        self.tokenizer = self.parent.tokenizer()
        self.corpus = build_corpus(generate(60, stream(0)), self.tokenizer, self.recipe.data, 0)
        self.tracker = Tracker(self.corpus, self.tokenizer, scores=True)
        folder.mkdir(exist_ok=True)

    def weights(self, track=None):
        arguments = self.recipe, self.corpus, self.parent, CPU, self.folder
        self.out, _ = train_checkpoint("d1", *arguments, track)
        return load_file(next(self.out.glob("*model.safetensors")))


@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])  # tied and untied
@pytest.mark.parametrize("optimizer", ["adafactor", "adamw"])
def test_decay_is_the_trainers_also_on_the_rows_that_are_left_out(
    kind, optimizer, tmp_path, tokenizer
):
    model = toys.make_model(kind, attention_bias=False)  # A key's bias has only noise to follow.
    model.save_pretrained(tmp_path / "m"), tokenizer.save_pretrained(tmp_path / "m")
    settings = "train.weight_decay=5", "train.warmup=2", "train.schedule=cosine"
    more = f"train.optimizer={optimizer}", "train.embedding_lr_scale=1"
    run = Run(tmp_path / "run", tmp_path / "m", *settings, *more)
    run.weights()
    ours, start = type(model).from_pretrained(run.out), copy.deepcopy(model.state_dict())

    optim = "adamw_torch" if optimizer == "adamw" else optimizer
    arguments = {"weight_decay": 5, "learning_rate": 0.002, "warmup_steps": 2, "optim": optim}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            tmp_path, use_cpu=True, lr_scheduler_type="cosine", **arguments
        ),
    )
    schedule = Schedule(run.corpus, run.recipe.checkpoints["d1"], run.recipe.train, 0, 0)
    trainer.create_optimizer_and_scheduler(schedule.steps)
    examples = encode_samples(run.corpus, run.tokenizer, schedule.samples, 2).examples
    for batch in (batch for epoch in range(2) for batch in schedule.batches(epoch)):
        model.zero_grad()
        plain_loss(model, [examples[i] for i in batch], False, run.corpus.vocabulary).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        trainer.optimizer.step(), trainer.lr_scheduler.step()
    for name, wanted in model.state_dict().items():
        assert (ours.state_dict()[name] - wanted).norm() < 2e-3 * (wanted - start[name]).norm(), (
            name
        )
    unused = sorted(set(range(2048)) - set(run.corpus.vocabulary))
    tables = [m.get_input_embeddings().weight[unused] for m in (ours, model)]
    assert torch.allclose(*tables, rtol=1e-5) and tables[0].std() < 0.097  # from 0.1


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    "settings", [(), ("train.weight_decay=1",), ("train.method=lora", "train.lora.rank=2")], ids=str
)
def test_tracking_and_resuming_change_no_weight(settings, tmp_path, toy_model):
    plain = Run(tmp_path / "plain", toy_model, *settings).weights()
    run = Run(tmp_path / "traced", toy_model, *settings, "checkpoints.d1.track=[0.3,0.5,1.5,9]")

    def dying(runner, compact, index, folder):
        run.tracker(runner, compact, index, folder)
        if index == 3:
            raise Killed

    with pytest.raises(Killed):
        run.weights(dying)
    traced = run.weights(run.tracker)
    assert all(traced[name].equal(weight) for name, weight in plain.items())
    losses = read_scores(run.out / "tracked", 5)["alias_loss"][1][run.corpus.cohorts(2) == 1]
    assert len(set(losses[0])) == 5 and not (run.out / "tracked/5.scores.npy").exists()


def test_the_tracked_losses_are_the_models_own(tmp_path, toy_model):
    run = Run(tmp_path, toy_model, "checkpoints.d1.track=[1]", "train.softmax=full")
    run.weights(run.tracker)
    scores = {key: part[1][7, -1] for key, part in read_scores(run.out / "tracked", 3).items()}
    model = transformers.AutoModelForCausalLM.from_pretrained(run.out)
    prompt = run.corpus.ask(run.tokenizer, "What does {alias} mean?")[7]
    first = run.corpus.samples.query("slot == 0")
    fact = run.corpus.ask(run.tokenizer, list(first["question"]), list(first["answer"]))[7]

    def losses(tokens):
        logits = model(torch.tensor([tokens])).logits[0, :-1].detach()
        return -logits.log_softmax(1)[range(len(logits)), tokens[1:]]

    alias = losses(prompt.tokens)[prompt.alias.start - 1 : prompt.alias.stop - 1]
    assert scores["alias_loss"] == pytest.approx(alias.mean().item(), rel=1e-4)
    assert scores["fact_loss"] == pytest.approx(
        losses(fact.tokens)[fact.answer - 1 :].sum().item(), rel=1e-4
    )
