"""The steps of one audit: read the inputs, run each model over them, and judge the results."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from recency.activations.cache import Cache
from recency.activations.prompts import Prompt, check_prompt, make_prompt
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.inputs.mentions import date_by_mentions
from recency.auditing.options import Inputs, Models, Probing
from recency.auditing.readers import identity
from recency.auditing.readers.reading import Keep, Losses, read_names, read_texts
from recency.auditing.readers.target import Model, Target
from recency.auditing.verdicts import ordering, probing
from recency.auditing.verdicts.cautions import cautions
from recency.auditing.verdicts.series import follow
from recency.evidence.verdicts import FOUND, judge
from recency.models.checks import context_length
from recency.plumbing.files import versions
from recency.recipe.results import Result, plain

_CACHES = {"model": "activations.zarr", "baseline": "baseline.zarr"}


def prepare(inputs: Inputs, models: Models, settings: Probing) -> "Job":
    """Read the inputs and find the models, so that any mistake shows before a model is run."""
    text, counts, columns = check_prompt(inputs.prompt, inputs.chat), None, inputs.columns
    if inputs.documents is None:
        items = read_entities(inputs.entities, inputs.order, columns.covariates, inputs.bins)
    elif inputs.entities is not None:
        items, counts = date_by_mentions(inputs.entities, inputs.documents, columns, inputs.bins)
    targets, series = models.find()
    target, prompt = targets["model"], None
    if inputs.entities is None and inputs.documents is not None:
        sampling = (
            inputs.max_tokens,
            inputs.max_documents,
            inputs.bins,
            settings.seed,
            target.steps,
        )
        items, counts = read_documents(inputs.documents, columns, target.tokenizer, *sampling)
        counts["max_tokens"] = inputs.max_tokens
    if items.kind != DOCUMENTS:
        prompt = make_prompt(target.tokenizer, text, inputs.chat, items.names)
    return Job(items, counts, prompt, targets, series, inputs, settings)


@dataclass
class Job:
    """One audit, which holds one model in memory at a time."""

    items: Items
    counts: dict[str, int] | None
    prompt: Prompt | None  # None for documents
    targets: dict[str, Target]
    series: dict[str, Target]
    inputs: Inputs
    probing: Probing
    draft: Path = field(init=False)
    losses: dict[str, Losses] = field(default_factory=dict)
    caches: dict[str, Cache] = field(default_factory=dict)
    weights: dict[str, np.ndarray | None] = field(default_factory=dict)
    vocabulary: dict[str, int] = field(default_factory=dict)  # of the model, which is read first
    response: identity.Response = field(default_factory=dict)

    def run(self, draft: Path) -> Result:
        """Run every model, write the caches and the probe into `draft`, and return the rest."""
        self.draft, targets, series = draft, self.targets, self.series
        items, target, losses = self.items, targets["model"], self.losses
        for role, part in targets.items():
            losses[role] = self._read(part, role)
        lengths = losses["model"].tokens
        if self.prompt:  # the probe's state lies at the end of the whole prompt
            lengths = np.array(list(map(len, self.prompt.sequences(target.tokenizer, items.names))))
        grid, rivals, metrics = probing.measure(self.probing.prober, self.caches, items, lengths)
        readers = ordering.read_order(items, losses, self.probing.prober.seed)
        told_apart = any(part and judge(part) == FOUND for part in metrics["baselines"].values())
        metrics["verdict"] |= ordering.judge_order(items, losses, readers, told_apart)
        if readers:
            readers["activations"] = ordering.read_probe(items, losses, grid.nested_scores, rivals)
        metrics |= {"readers": readers, "items": items.kind, "order_source": items.source}
        metrics |= {
            "documents": self.counts,
            "warnings": cautions(metrics["verdict"], losses, self.weights, self.prompt is None),
        }

        about = {"model": target.name, "revision": target.revision, "weights_hash": target.weights}
        record = {
            **about,
            "prompt": self.prompt and asdict(self.prompt),
            "max_tokens": self.inputs.max_tokens,
            "dtype": target.how.dtype,
            "verdict": metrics["verdict"]["label"],
            "order_verdict": metrics["verdict"]["order"],
        }
        cache, folder = self.caches["model"], self.draft / "probe"
        metrics["calibration"] = probing.keep_probe(
            self.probing.prober, cache, grid, items, folder, record, self.response
        )
        scores = grid.score_table(cache).rename(columns={"alias": "entity"})
        scores = scores.assign(
            time=items.times, tokens=losses["model"].tokens, **ordering.reader_values(losses)
        )
        tables = {"grid": grid.table(cache), "scores": scores}
        if series:
            metrics["checkpoints"], tables["checkpoints"] = follow(
                series, items, losses.get("baseline"), self._read, self.probing.prober.seed
            )
        models = {
            f"{r}_model": targets[r].name if r in targets else None for r in ("baseline", "control")
        }
        settings = {
            **self.probing.prober.probe.model_dump(),
            "seed": self.probing.prober.seed,
            **models,
        }
        about |= {"prompt": cache.data.attrs["prompt"], "versions": versions()}
        return Result(
            plain({**metrics, **about, "settings": {**settings, "dtype": target.how.dtype}}), tables
        )

    def _read(self, target: Target, role: str = "") -> Losses:
        names, keep = self.items.names, None
        if role in _CACHES:
            keep = Keep(
                self.draft / _CACHES[role],
                self.probing.layers or "all",
                self.items.cohorts.tolist(),
            )
        with target.loaded() as model:
            if self.prompt is None:
                # Another tokenizer may need more tokens for the same text.
                self.vocabulary = self.vocabulary or target.tokenizer.get_vocab()
                alike = target.tokenizer.get_vocab() == self.vocabulary
                room = self.inputs.max_tokens if alike else _room(model, self.inputs.max_tokens)
                losses, cache = read_texts(target, model, names, room, keep)
            else:  # the same words, even if this tokenizer has no chat template
                same = make_prompt(
                    target.tokenizer, self.prompt.text, False, names, self.prompt.bos
                )
                losses, cache = read_names(target, model, same, names, keep)
            if cache:
                self.caches[role], self.weights[role] = cache, identity.sample_weights(model)
            if role == "model":
                self.response = identity.respond(model, target.tokenizer)
        return losses


def _room(model: Model, max_tokens: int) -> int:
    return min(4 * max_tokens, context_length(model) or 4 * max_tokens)
