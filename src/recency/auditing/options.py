"""An audit's options, in three groups that check themselves before any long work."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError
from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs.binning import Bins, check_bins
from recency.auditing.inputs.logs import Columns
from recency.auditing.readers.target import Loading, ModelLike, Target, find_target
from recency.auditing.verdicts.series import find_series, resolve_run
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Prober
from recency.settings.schema import MAX_ENTITIES, Probe
from recency.tables.reading import TableLike


@dataclass
class Inputs:
    """The documents or entities to audit, and how to read them.

    Attributes:
        entities: A table of names with their cohorts or, with `documents`, just the names.
        documents: A log of texts with their steps or dates.
        columns: The names of the log's columns, and of the covariates.
        order: A table's cohorts, oldest first.
        bins: How to group times into cohorts: a unit of the calendar, or a number of equal parts.
        max_tokens: The most tokens to score in a document; None cuts only plain text, at 128.
        max_documents: How many documents are sampled from the log.
        prompt: The text around each entity's name.
        chat: Whether that prompt goes through the model's chat template.
        held_out: A table of documents that the model was never trained on.
        shuffled: Whether the user vouches that the order of training was random.
    """

    entities: TableLike | Sequence[str] | None
    documents: TableLike | None
    columns: Columns
    order: Sequence[str] | None
    bins: Bins
    max_tokens: int | None
    max_documents: int
    prompt: str | None
    chat: bool
    held_out: TableLike | None
    shuffled: bool

    def __post_init__(self) -> None:
        self.bins = check_bins(self.bins)
        entities, logged = self.entities, self.documents is not None
        problems = {
            "Give --documents, --entities, or both.": entities is None and not logged,
            "A list of names has no cohorts. Pass a table with entity and cohort, or documents "
            "too.": not isinstance(entities, TableLike | None) and not logged,
            "--order is for the cohorts of a table. Leave it out with --documents or --bins.": (
                self.order and (logged or self.bins)
            ),
            "--prompt and --chat are for entities. Leave them out, or add --entities.": (
                (self.prompt or self.chat) and entities is None
            ),
            "--max-tokens should be 2 or more.": self.max_tokens is not None
            and self.max_tokens < 2,
            "--held-out is for an audit of documents. Leave out it or --entities.": (
                self.held_out is not None and entities is not None
            ),
            f"--max-documents should be from 20 to {MAX_ENTITIES:,}.": (
                not 20 <= self.max_documents <= MAX_ENTITIES
            ),
        }
        if problem := next((text for text, holds in problems.items() if holds), None):
            raise RecencyError(problem)


@dataclass(frozen=True)
class Models:
    """The models that an audit reads.

    Attributes:
        named: For the roles "model", "baseline" and "control", a model or None, and its revision.
        checkpoints: Checkpoints of the model's run to follow, or a Trainer's folder of them.
        tokenizer: A tokenizer to use instead of the model's own.
        how: How to load and run them all.
    """

    named: Mapping[str, tuple[ModelLike | None, str | None]]
    checkpoints: Sequence[ModelLike] | str | os.PathLike[str]
    tokenizer: PreTrainedTokenizerBase | str | os.PathLike[str] | None
    how: Loading

    def find(self) -> tuple[dict[str, Target], dict[str, Target]]:
        """Locate or download the models by role, and the checkpoints by label, loading none."""
        model, revision = self.named["model"]
        if model is None:
            raise RecencyError("Name the model to audit.")
        model, series = resolve_run(model, self.checkpoints)
        target = find_target(model, revision, self.how, self.tokenizer)
        targets = {"model": target}
        for role, (other, at) in self.named.items():
            if role != "model" and other is not None:
                targets[role] = find_target(other, at, self.how, spare=target.tokenizer)
        return targets, find_series(series, model, target)


@dataclass
class Probing:
    """The settings of the probe on activations.

    Attributes:
        layers: The layers to keep; all if None.
        C: The inverse of the probe's penalty.
        features: "raw" or "standardised".
        seed: The seed of the folds, and also of the audit's sample and permutations.
        device: Where probes are fitted.
        losses_only: Whether to keep no activations and fit no probe.
        prober: What fits probes with these settings.
    """

    layers: Sequence[int] | None
    C: float
    features: str
    seed: int
    device: str
    losses_only: bool
    prober: Prober = field(init=False)

    def __post_init__(self) -> None:
        try:
            probe = Probe.model_validate({"C": self.C, "features": self.features})
        except ValidationError:
            raise RecencyError("C should be positive, and features raw or standardised.") from None
        self.prober = Prober(probe, self.seed, self.device)
