"""Audit tiny real runs whose truth is known, with users' slips, and count the wrong answers.

A world draws a schedule, epochs, stages, resuming, an adapter, content that drifts or does not, and
none, one or two slips. Every loss in the tables must equal that of plain transformers, and a
refusal counts as wrong unless the question has no answer. A statistical answer may be wrong as
often as chance allows at 5%, and worlds with no slip must not lose too many of those.

Usage: python tests/audit_worlds.py [WORLDS [FIRST_SEED]]
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import peft
import transformers
from scipy import stats
from support import runs

import recency
from recency.auditing import run as auditing
from recency.models.loading import load_model

TRAINED, HELD_OUT, BATCH = 240, 60, 4
SCHEDULES = {
    "constant": {},
    "linear": {"lr_scheduler_type": "linear"},
    "cosine": {"lr_scheduler_type": "cosine", "warmup_steps": 4},
    "warm-up": {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 500},
}


@dataclass
class World:
    """How a run was trained, what its user then gave the audit, and what is true of that."""

    seed: int
    folder: Path
    base: Path
    tokenizer: object
    slips: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = rng = np.random.default_rng(self.seed)
        self.schedule = rng.choice(list(SCHEDULES), p=[0.55, 0.2, 0.15, 0.1])
        self.epochs, self.stages = int(rng.choice([1, 3])), int(rng.choice([1, 2], p=[0.6, 0.4]))
        self.resumed, self.adapter, self.drift, self.sequential = rng.random(4) < [
            0.2,
            0.2,
            0.3,
            0.3,
        ]
        self.log = self.folder / "log.jsonl"
        self.recorded, self.answerable = True, True  # whether the record may confirm the model
        self.gone = False  # whether the model at the end of the first stage was deleted
        self.step, self.dealt_at_random, self.reference = np.inf, False, {}

    def stage_documents(self, stage):
        place = (stage + np.linspace(0, 1, TRAINED + HELD_OUT)) / self.stages
        frame = runs.documents(self.rng, len(place), 0.05 + 0.8 * place if self.drift else 0.2)
        never = self.rng.permutation(len(frame)) < HELD_OUT
        return frame[~never], frame[never]

    def train(self, name, logged=True, scale=1, **more):
        """Train all the stages, each from the model that the one before it saved."""
        source = self.base
        for stage, (trained, held_out) in enumerate(self.data):
            out, log = self.folder / f"{name}{stage}", self.log if logged else None
            settings = {
                **SCHEDULES[self.schedule],
                "learning_rate": scale
                * 3e-3
                * (4 if self.adapter else 1)
                * (5 if self.schedule == "warm-up" else 1),
                "num_train_epochs": self.epochs,
                "train_sampling_strategy": "sequential" if self.sequential else "random",
                "save_steps": 20 * self.epochs,
                **more,
            }
            arguments = self.tokenizer, out, trained, held_out, log
            runs.train(self.start(source), *arguments, **settings)
            if self.resumed and logged:
                checkpoint = out / f"checkpoint-{20 * self.epochs}"
                runs.train(self.start(source), *arguments, resume=checkpoint, **settings)
            source = out
        return source

    def start(self, source):
        model = load_model(source, trainable=True)
        if self.adapter and source == self.base:
            transformers.set_seed(0)
            config = peft.LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM")
            return peft.get_peft_model(model, config)
        return model

    def build(self):
        for slip in self.slips:
            getattr(slip, "plan", lambda _: None)(self)
        self.data = [self.stage_documents(stage) for stage in range(self.stages)]
        self.model = self.trained_model = self.train("run")
        self.options = {"documents": self.log, "baseline_model": self.base, "losses_only": True}
        for slip in self.slips:
            slip(self)

    def table(self, frame, name="table.jsonl", **how):
        """Give the audit a table of the user's own making, with the held-out file but no record."""
        path, self.recorded = self.folder / name, False
        if name.endswith(".csv"):
            frame.to_csv(path, index=False, **how)
        else:
            frame.to_json(path, orient="records", lines=True, double_precision=15)
        self.options["documents"] = path
        if "entities" not in self.options:
            self.options.setdefault("held_out", self.folder / "log.held-out.jsonl")

    @property
    def rows(self):
        return pd.DataFrame(runs.rows(self.log))

    @property
    def middle(self):
        return self.folder / f"run0/checkpoint-{40 * self.epochs}"

    @property
    def has_effect(self):
        """At a constant rate these small models forget, and a random order can show that."""
        return not self.slips and self.schedule == "constant" and not self.sequential

    @property
    def kinds(self):
        flags = {
            name: getattr(self, name) for name in ("resumed", "adapter", "drift", "sequential")
        }
        return [
            *(slip.__name__.replace("_", " ") for slip in self.slips),
            ["no slip", "one slip", "two slips"][len(self.slips)],
            f"schedule: {self.schedule}",
            f"epochs: {self.epochs}",
            f"stages: {self.stages}",
            *(name for name, holds in flags.items() if holds),
        ]


SLIPS = {}


def slip(*touches, plan=None):
    """Declare a slip. Two can be made together if they touch different things."""

    def declare(function):
        SLIPS[function] = set(touches)
        function.plan = plan or (lambda _: None)
        return function

    return declare


def planned(**facts):
    return lambda world: vars(world).update(facts)


@slip("model")
def log_of_a_sweeps_other_run(world):
    world.model, world.recorded = world.train("sibling", logged=False, scale=2), False


@slip("model", "baseline")
def model_and_baseline_swapped(world):
    world.model, world.options["baseline_model"] = world.base, world.model
    world.recorded = False


@slip("baseline")
def baseline_from_the_middle(world):
    world.options["baseline_model"] = world.middle


@slip("checkpoints", "model", "entities", plan=planned(stages=1))
def checkpoints_of_an_earlier_run(world):
    world.options["checkpoints"] = world.model
    earlier = world.train("earlier", logged=False, scale=0.2, save_steps=13 * world.epochs)
    for path in earlier.glob("checkpoint-*"):
        if not (world.model / path.name).exists():
            shutil.copytree(path, world.model / path.name)


@slip("table", plan=planned(stages=2))
def two_logs_joined(world):
    rows = world.rows
    steps = rows["step"] - rows.groupby("stage")["step"].transform("min") + 1
    world.table(rows.assign(step=steps, format_version=2).drop(columns="stage"))
    world.answerable = False


@slip("model", "baseline", "plan", plan=planned(stages=1, resumed=False, sequential=False))
def resumed_on_other_data_and_untrained(world):
    other = runs.documents(world.rng, TRAINED, 0.95)
    settings = {**SCHEDULES[world.schedule], "num_train_epochs": 2 * world.epochs}
    arguments = world.tokenizer, world.folder / "run0", other, None, world.log
    runs.train(world.start(world.base), *arguments, resume=world.middle, **settings)
    world.model, world.recorded = world.base, False
    del world.options["baseline_model"]


@slip("model", "entities", "held out", plan=planned(stages=1))
def entities_and_a_middle_checkpoint(world):
    world.model, world.step = world.middle, 40 * world.epochs
    world.options |= {"entities": world.data[0][0][["entity"]], "prompt": "Who is {entity}?"}


@slip("held out")
def held_out_from_another_source(world):
    other = runs.documents(world.rng, HELD_OUT)["text"]
    world.options["held_out"] = other.str.replace(
        " It had ", " They say it once sank with "
    ).to_frame()


@slip("held out")
def held_out_near_copies(world):
    trained, held_out = (pd.concat(part) for part in zip(*world.data, strict=True))
    copies = trained["text"].sample(100, random_state=0).str.removesuffix(".")
    world.options["held_out"] = pd.concat([held_out["text"], copies]).to_frame()


@slip("table", "plan", plan=planned(sequential=False, drift=True, stages=1))
def trained_shuffled_and_dated_by_drift(world):
    """The rates are true, and constant, so only the content can give the dates away."""
    trained = world.data[0][0][["text"]]
    world.table(
        trained.assign(date=pd.date_range("2020-01-01", periods=TRAINED).astype(str), lr=1e-3)
    )


@slip("table", plan=planned(schedule="warm-up"))
def warm_up_with_no_rates(world):
    world.table(world.rows[["step", "text"]])


@slip("table", plan=planned(schedule="warm-up"))
def warm_up_with_decimal_commas(world):
    world.table(world.rows[["step", "text", "lr"]], "table.csv", sep=";", decimal=",")


@slip("table", "entities", "held out", "model", "baseline")
def names_that_share_documents(world):
    """Eight names to a document, all trained together, with steps that are dealt at random."""
    names = world.data[0][0]["entity"]
    texts = names.groupby(np.arange(TRAINED) // 8).agg(", ".join)
    frame = pd.DataFrame({"text": texts, "source": ""})
    arguments = world.tokenizer, world.folder / "names", frame
    runs.train(runs.load(world.base), *arguments, num_train_epochs=15)
    world.options |= {"entities": names.to_frame(), "prompt": ", {entity},", "losses_only": False}
    world.table(frame.assign(step=world.rng.permutation(len(frame)) % 2, lr=1e-3))
    world.model, world.dealt_at_random = world.folder / "names", True


@slip("table", "entities", "held out", plan=planned(stages=2))
def cohorts_named_late_and_early(world):
    cohorts = [
        part.assign(cohort=name)
        for (part, _), name in zip(world.data, ["early", "late"], strict=True)
    ]
    world.options |= {"entities": pd.concat(cohorts[::-1]), "documents": None}
    world.options["prompt"], world.recorded, world.answerable = "Who is {entity}?", False, False


@slip("table", "entities", "held out")
def labels_first_in_row_61(world):
    rows = world.rows[["step", "lr", "input_ids"]].to_dict("records")
    for row in rows[60:]:
        row["labels"] = [-100] * (len(row["input_ids"]) - 3) + row["input_ids"][-3:]
    (path := world.folder / "labels.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    world.options["documents"], world.recorded, world.reference["fewest tokens"] = path, False, 3


@slip("table", "entities", "held out", "model", "baseline")
def dating_after_nothing_was_found(world):
    table = world.data[0][0].assign(cohort=world.rng.permutation(TRAINED) % 2)
    world.options |= {"entities": table, "documents": None, "losses_only": False, "layers": [1]}
    world.recorded = False
    world.dealt_at_random = True


@slip("table")
def record_left_behind(world):
    (world.folder / "log.run.jsonl").unlink()
    world.recorded = False


@slip("model", "baseline", "checkpoints", plan=planned(stages=2))
def first_stages_model_deleted(world):
    shutil.rmtree(world.folder / "run0")
    world.gone = True


@slip("table", "checkpoints", "entities", plan=planned(stages=2))
def no_log_but_a_column_of_stages(world):
    world.table(world.rows[["text", "stage"]], "table.csv")
    world.options["checkpoints"] = [world.folder / "run0"]


@slip("model", "plan", plan=planned(stages=1, adapter=False, resumed=False, schedule="constant"))
def a_rate_at_which_training_diverges(world):
    world.model = world.train("run", scale=300)


def draw(seed, folder, base, tokenizer):
    """A third of the worlds have no slip, a third one, and a third two. Each slip leads in turn."""
    rng, every = np.random.default_rng([seed, 1]), list(SLIPS)
    slips = [every[seed // 3 % len(every)]] if seed % 3 else []
    if seed % 3 == 2 and (others := [s for s in every if not SLIPS[s] & SLIPS[slips[0]]]):
        second = others[rng.integers(len(others))]
        plans = [World(0, folder, base, tokenizer) for _ in range(2)]
        for plan, turn in zip(plans, ([*slips, second], [second, *slips]), strict=True):
            for one in turn:
                one.plan(plan)
        if all(
            getattr(plans[0], name) == getattr(plans[1], name) for name in ("stages", "schedule")
        ):
            slips.append(second)
    # Slips about the model come first, since those that rewrite the table copy the log as it is.
    return World(seed, folder, base, tokenizer, sorted(slips, key=lambda s: "table" in SLIPS[s]))


def plain_losses(folder, world, texts):
    """Each text's loss from transformers, or from PEFT for an adapter."""
    adapted = (folder / "adapter_config.json").exists()
    model = peft.AutoPeftModelForCausalLM.from_pretrained(folder) if adapted else runs.load(folder)
    return runs.losses(model, world.tokenizer, texts)


def table_faults(world, metrics, scores):
    """Set the change and each stage's figures against plain transformers."""
    if metrics["items"] != "documents" or "fewest tokens" in world.reference:
        return
    whole = metrics["change"]["all"]["all"]["trained"]
    now = plain_losses(world.model, world, scores["text"])
    cells = [("the loss now", whole["now"], now)]
    if baseline := world.options.get("baseline_model"):
        change = now - plain_losses(baseline, world, scores["text"])
        cells.append(("the change", whole["change"] and whole["change"]["value"], change))
        worse = stats.ttest_1samp(change, 0, alternative="greater").pvalue < 0.025
        if world.recorded and baseline == world.base and worse != ("worse" in metrics.summary()):
            yield f"the headline, for a change of {change.mean():.4f}"
    ends = [world.base, *(world.folder / f"run{stage}" for stage in range(world.stages))]
    placed = world.recorded or world.options.get("checkpoints") == ends[1:-1]
    if placed and world.model == ends[-1] and (world.recorded or baseline == world.base):
        ends = [None if world.gone and end == ends[1] else end for end in ends]
        for own, stage in enumerate(metrics["stages"].values(), 1):
            texts = set(world.data[own - 1][0]["text"])
            texts -= {
                text
                for data in world.data[: own - 1] + world.data[own:]
                for text in data[0]["text"]
            }
            start, end = ends[own - 1] or ends[0], ends[own] or ends[-1]
            a, b, c = (plain_losses(model, world, texts) for model in (start, end, ends[-1]))
            row = stage["by"]["all"]["all"]["trained"]
            cells.append(("learned", row["learned"] and row["learned"]["value"], a - b))
            if end != ends[-1]:
                cells.append(("lost", row["lost"] and row["lost"]["value"], c - b))
    for name, ours, plain in cells:
        if ours is None or not np.isclose(ours, plain.mean(), rtol=1e-3, atol=1e-3):
            yield f"{name} is {ours} for {plain.mean():.4f}"


def true_imprint(world):
    """The plain difference in fall between trained and truly held-out documents, with its error.

    Those with the stock opening gain far more, so each is compared with its like.
    """
    model, base, gaps, variance = load_model(world.model), runs.load(world.base), [], 0
    for trained, held_out in world.data:
        for stock in (False, True):
            parts = [
                t[t.str.startswith(runs.STOCK) == stock] for t in (trained.text, held_out.text)
            ]
            falls = [
                runs.losses(base, world.tokenizer, part) - runs.losses(model, world.tokenizer, part)
                for part in parts
            ]
            weight = len(parts[0]) / TRAINED / world.stages
            gaps.append(weight * (falls[0].mean() - falls[1].mean()))
            variance += weight**2 * sum(stats.sem(fall) ** 2 for fall in falls)
    return sum(gaps), np.sqrt(variance)


def judge(world):
    """Return the audit's faults, its statistical errors, and what it failed to say."""
    out, wrong, missed, tables = world.folder / "audit", [], [], {}
    try:
        with mock.patch.object(
            auditing, "write_audit", lambda found, *_: tables.update(found.tables)
        ):
            metrics = recency.audit(world.model, out=out, **world.options)
    except recency.RecencyError as error:
        return [f"refused: {error}"] * world.answerable, [], [], "refused"
    verdict, imprint = metrics["verdict"], (metrics["kept"] or {}).get("imprint")
    faults = list(table_faults(world, metrics, tables["scores"]))
    if verdict["log"] == "matches" and not world.recorded:
        faults.append("matches")
    exact = world.recorded and not world.sequential and world.schedule == "constant"
    if verdict["order"] and (not exact or "made this model worse" in metrics.summary()):
        faults.append("a verdict on order from a test that is not exact")
    wrong += ["reversed"] * (verdict["order"] == "reversed")
    if (
        imprint
        and world.model == world.trained_model
        and world.options["baseline_model"] == world.base
    ):
        truth, error = true_imprint(world)
        if not imprint["ci_low"] - 2 * error <= truth <= imprint["ci_high"] + 2 * error:
            wrong.append(f"an imprint of {imprint['value']} for {truth:.3f}")
    if tables["scores"]["time"].max() > world.step and world.recorded:
        faults.append("mentions after the model's step")
    if tables["scores"]["tokens"].min() > world.reference.get("fewest tokens", np.inf):
        faults.append("labels were lost")
    if world.dealt_at_random:
        with contextlib.suppress(recency.RecencyError):
            recency.date(out, world.model, ["a new name"])
            wrong.append("found, and dated")
    if not world.slips:
        missed += [] if verdict["log"] == "matches" else ["log"]
        missed += [] if imprint else ["imprint"]
        missed += ["order"] if world.has_effect and verdict["order"] != "supported" else []
    return faults, wrong, missed, f"{verdict['log']}; {verdict['order']}"


def explore(seeds, say=lambda *_: None):
    """Return, for each kind of world, how many there were and how many were answered wrongly."""
    counts = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
        tokenizer = runs.tokenizer()
        base = runs.base_model(Path(temporary, "base"), tokenizer)
        for seed in seeds:
            world = draw(seed, Path(temporary, str(seed)), base, tokenizer)
            with contextlib.redirect_stderr(io.StringIO()):
                world.build()
                faults, wrong, missed, said = judge(world)
            say(
                seed,
                world.kinds,
                said,
                "WRONG" if faults or wrong else "",
                *faults,
                *wrong,
                *missed,
            )
            for kind in ("all", *world.kinds):
                counts[kind].update(
                    worlds=1, faults=bool(faults), wrong=bool(wrong), refused=said == "refused"
                )
            if not world.slips:
                counts["the log, with no slip"].update(worlds=1, missed="log" in missed)
                counts["the imprint, with no slip"].update(worlds=1, missed="imprint" in missed)
            if world.has_effect:
                counts["the order, with a real effect"].update(worlds=1, missed="order" in missed)
            shutil.rmtree(world.folder)
    return counts


def failures(counts):
    """The kinds that have a fault, are wrong beyond chance, or lose too many of their answers."""
    most_missed = {"the log, with no slip": 0, "the imprint, with no slip": 0.1}
    return [
        kind
        for kind, count in counts.items()
        if count["faults"]
        or stats.binom.sf(count["wrong"] - 1, count["worlds"], 0.05) < 0.05
        or count["missed"] > most_missed.get(kind, 0.2) * count["worlds"]
    ]


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    size, first = (int(text) for text in [*sys.argv[1:], *["300", "0"][len(sys.argv) - 1 :]])
    found = explore(range(first, first + size), lambda *parts: print(*parts, flush=True))
    columns = ["worlds", "refused", "faults", "wrong", "missed"]
    print(
        pd.DataFrame(found)
        .T.reindex(columns=columns)
        .fillna(0)
        .astype(int)
        .sort_index()
        .to_string()
    )
    sys.exit(f"Too often: {', '.join(failures(found))}" if failures(found) else 0)
