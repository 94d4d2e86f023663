"""The recipe: every value that a run depends on. Defaults are the paper's."""

import math
from itertools import repeat
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from recency.plumbing.errors import RecencyError
from recency.settings.prompts import MORE_PROMPTS

MIN_ENTITIES, MAX_ENTITIES = 60, 1_000_000
MAX_REPEATS = 1000
MIN_COHORT = 5  # one entity for each fold
BASE = "base"
RESNET = "resnet"
_PROMPTS = ("mean", "stand_for", "name", "who", *MORE_PROMPTS)


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _question(text: str) -> str:
    if text.count("{alias}") != 1:
        raise ValueError("should contain {alias} exactly once")
    return text


def _prompt(text: str) -> str:
    if text not in _PROMPTS and text.count("{alias}") != 1:
        raise ValueError(f"should be {', '.join(_PROMPTS)}, or a question with one {{alias}}")
    return text


Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Whole = Annotated[int, BeforeValidator(_no_flag)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_no_flag), Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, BeforeValidator(_no_flag), Field(ge=0, allow_inf_nan=False)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", max_length=80)]
Prompt = Annotated[str, AfterValidator(_prompt)]
Selection = Literal["all"] | Annotated[list[Whole], Field(min_length=1)]
Layers = Literal["all", "few"] | Annotated[list[Whole], Field(min_length=1)]
Site = Literal["resid", "attention", "mlp", "neurons"]
SITES = get_args(Site)
Group = Literal[
    "nothing",
    "embeddings",
    "attention",
    "attention_early",
    "attention_middle",
    "attention_late",
    "mlp",
    "mlp_early",
    "mlp_middle",
    "mlp_late",
]


class Settings(BaseModel):
    """A frozen part of the recipe that refuses unknown keys. docs/parameters.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Base(Settings):
    """The pretrained model: a hub id at a commit, or a folder with the hash of its content."""

    source: str
    revision: str
    local: bool = False


class Data(Settings):
    """The entities, their aliases and their questions, or else the documents."""

    source: str = "generated"
    documents: str | None = None  # a table of texts, which stand in for the entities
    sha256: str | None = None  # of that table, or of `source` when it is a path
    entities: Annotated[Whole, Field(ge=MIN_ENTITIES, le=MAX_ENTITIES)] = 16_000
    aliases: Annotated[Literal["letters", "phrases", "words", "balanced", "none"], Folded] = (
        "letters"
    )
    alias_tokens: Annotated[Count, Field(le=16)] = 3
    alias_pool: Annotated[Whole, Field(ge=2, le=2000)] | None = None  # balanced: words in a slot
    templates: Annotated[Literal["fixed", "varied"], Folded] = "fixed"
    trained_facts: Count | None = None  # four, or fewer so that one is left to validate on
    name_column: str | None = None
    questions: dict[str, Annotated[str, AfterValidator(_question)]] = {}
    text_column: str = "text"
    document_tokens: Annotated[Whole, Field(ge=4, le=4096)] = 32  # trained, from a document's start


class Lora(Settings):
    """The size and dropout of the adapter that `train.method: lora` trains."""

    rank: Count = 128
    alpha: Positive = 128
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class Train(Settings):
    """How every checkpoint is fine-tuned."""

    method: Annotated[Literal["full", "lora"], Folded] = "full"
    init: Annotated[Literal["pretrained", "random"], Folded] = "pretrained"
    optimizer: Annotated[Literal["adafactor", "adamw", "sgd", "lion"], Folded] = "adafactor"
    lr: Positive = 5e-5
    warmup: NonNegative = 0  # steps, or below 1 their share, in which the rate rises from zero
    schedule: Annotated[Literal["linear", "cosine", "constant"], Folded] = "linear"
    weight_decay: NonNegative = 0
    embedding_lr_scale: Positive = 1  # the input embeddings learn this many times faster
    epochs: Count = 5
    batch_size: Count = 128
    softmax: Annotated[Literal["full", "corpus"], Folded] = "full"
    loss: Annotated[Literal["all", "answer"], Folded] = "all"
    precision: Annotated[Literal["auto", "float32", "bf16"], Folded] = "auto"  # auto: bf16 on GPUs
    eval_entities: Count = 1000  # scored after each epoch, for the curves
    lora: Lora = Lora()


class Capture(Settings):
    """What a cache keeps, unless its view says otherwise."""

    prompt: Prompt = "mean"
    layers: Layers = "all"
    tokens: Selection = "all"
    site: Annotated[Site, Folded] = "resid"


class Probe(Settings):
    """The kind of probe, its inverse penalty `C`, what it reads, and how it is fitted."""

    C: Positive = 0.1
    kind: Annotated[Literal["logistic", "difference_of_means", "mlp"], Folded] = "logistic"
    pool: Annotated[Literal["mean", "concatenate"] | None, Folded] = (
        None  # of the alias's tokens on
    )
    features: Annotated[Literal["raw", "standardised"], Folded] = "raw"
    solver: Annotated[Literal["batched", "sklearn"], Folded] = "batched"


class Vision(Settings):
    """The images and the training of the ResNet experiment."""

    source: str = "glyphs"
    sha256: str | None = None
    classes: Annotated[Whole, Field(ge=20, multiple_of=2)] = 400
    images: Annotated[Whole, Field(ge=5)] = 30  # per class; a fifth are kept for the probes
    width: Count = 8  # channels of the first blocks; ResNet-26 usually has 16
    epochs: Count = 5


class Compute(Settings):
    """Where and how to compute. None of it is part of a result's identity."""

    device: Annotated[Literal["auto", "cpu", "cuda"], Folded] = "auto"
    jobs: Count = 1  # stages at a time
    processes: Count = 1
    launcher: list[str] | None = None  # a command to start the processes, on several machines
    sharding: Annotated[Literal["none", "fsdp", "deepspeed"], Folded] = "none"
    micro_batch: Count | None = None
    compile: bool = False  # torch.compile the blocks and Adafactor
    scheduler: str | None = None  # a Dask scheduler's address


class Part(Settings):
    """Samples that a row of several parts shuffles in, `repeats` times an epoch."""

    cohorts: Annotated[list[Count], Field(min_length=1)]
    task: Literal["facts", "self_report", "contradiction"] = "facts"
    facts: Literal["all", "early", "late"] = "all"
    repeats: Count = 1


class Row(Settings):
    """One checkpoint of the tree: what it starts from, and what it is trained on.

    Attributes:
        parent: The row that it continues, or `base`.
        partition: How many cohorts the entities are dealt into.
        cohorts: The numbers of the cohorts that it trains on, from 1.
        epochs: How many times it goes through its samples.
        repeats: How often an epoch holds each sample, for each of `cohorts`; None means once.
        lr: Its own peak learning rate; None means `train.lr`.
        task: Whether it teaches the facts, other answers to them, or to name an alias's cohort.
        facts: All of each entity's trained facts, or their early or late half.
        order: Whether an epoch is shuffled whole, or takes one cohort after another.
        decay: Whether the learning rate follows `train.schedule`, or else stays constant.
        track: Whether to keep a few activation columns after every epoch. A list names the epochs
            instead, such as 0.5, and keeps each entity's losses there too.
        parts: The content of a mixed control, which may join several tasks. It is derived.
    """

    parent: Name
    partition: Annotated[Whole, Field(ge=2, le=1000)]
    cohorts: Annotated[list[Count], Field(min_length=1)]
    epochs: Count
    repeats: list[Annotated[Count, Field(le=MAX_REPEATS)]] | None = None
    lr: Positive | None = None
    task: Literal["facts", "self_report", "contradiction"] = "facts"
    facts: Literal["all", "early", "late"] = "all"
    order: Literal["shuffled", "sequential"] = "shuffled"
    decay: bool = True
    track: bool | Annotated[list[Positive], Field(min_length=1, max_length=200)] = False
    parts: list[Part] | None = None

    @property
    def mixture(self) -> list[Part]:
        """The parts of one epoch, with one part for the cohorts that are repeated equally often."""
        by_repeats: dict[int, list[int]] = {}
        for cohort, times in zip(self.cohorts, self.repeats or repeat(1), strict=False):
            by_repeats.setdefault(times, []).append(cohort)
        return self.parts or [
            Part(cohorts=cohorts, task=self.task, facts=self.facts, repeats=times)
            for times, cohorts in by_repeats.items()
        ]

    def share_of_peak(self, train: Train, progress: float) -> float:
        """Return the rate as a share of its peak, `progress` of the way from there to the end."""
        if not self.decay or train.schedule == "constant":
            return 1
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return cosine if train.schedule == "cosine" else 1 - progress

    @model_validator(mode="after")
    def _cohorts_exist(self) -> Self:
        if max(self.cohorts) > self.partition or len(set(self.cohorts)) < len(self.cohorts):
            raise ValueError(f"cohorts should be distinct numbers from 1 to {self.partition}")
        if self.repeats is not None and len(self.repeats) != len(self.cohorts):
            raise ValueError(f"repeats should give one number for each of cohorts {self.cohorts}")
        if self.task == "self_report" and (self.partition, sorted(self.cohorts)) != (2, [1, 2]):
            raise ValueError("task self_report needs partition 2 and cohorts [1, 2]")
        return self


class View(Settings):
    """A cache of a checkpoint other than its plain one.

    Attributes:
        checkpoint: The row whose activations it holds, or `base`.
        prompt: Its prompt; None means that of `capture`, as for `layers`, `tokens` and `site`.
        reset: A group of weights that is put back to the base model's first.
        by: An extra dimension: every tracked epoch, every trained sample, or every reset.
    """

    checkpoint: Name
    prompt: Prompt | None = None
    layers: Layers | None = None
    tokens: Selection | None = None
    site: Annotated[Site | None, Folded] = None
    reset: Group = "nothing"
    by: Literal["epoch", "sample", "reset"] | None = None


class Recipe(Settings):
    """params.yaml with every null filled in and every input pinned: the content of recipe.json."""

    model: str
    preset: str | None = None  # whose values fill the nulls
    base: Base
    pins: dict[str, str] = {}  # the commit that each hub id and revision first resolved to
    contents: dict[str, str] = {}  # DVC's hash of each input that lies in the project, by path
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    studies: Annotated[list[Name], Field(min_length=1)] = ["core"]
    data: Data = Data()
    train: Train = Train()
    mixed_epochs: Count = 30
    capture: Capture = Capture()
    probe: Probe = Probe()
    vision: Vision = Vision()
    compute: Compute = Compute()
    checkpoints: dict[Name, Row]
    views: dict[Name, View]
    twins: dict[str, str] = {}  # the mixed control of each history that is a study

    def lineage(self, name: str) -> list[str]:
        """Return the checkpoints from the base to `name`, oldest first and without the base."""
        names: list[str] = []
        while name != BASE:
            if name not in self.checkpoints:
                raise RecencyError(f"There is no checkpoint {name!r}. Add its row to checkpoints.")
            if name in names:
                raise RecencyError(f"checkpoints.{name} is its own ancestor. Start it from base.")
            names.insert(0, name)
            name = self.checkpoints[name].parent
        return names

    def view(self, name: str) -> View:
        """Return the view `name`, or the plain cache of the checkpoint `name`."""
        return self.views.get(name) or View(checkpoint=name)

    def site(self, view: View) -> str:
        """Return the part of each block that a view's cache holds."""
        return view.site or self.capture.site
