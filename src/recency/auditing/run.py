"""`recency audit`: does a model show the order in which it was trained on these items?"""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import ValidationError

from recency.activations.cache import Cache
from recency.activations.prompts import Prompt, check_prompt, make_prompt
from recency.auditing import outputs
from recency.auditing.inputs.binning import Bins, check_bins
from recency.auditing.inputs.documents import MAX_TOKENS, SAMPLE, read_documents
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.inputs.logs import Columns
from recency.auditing.inputs.mentions import date_by_mentions
from recency.auditing.readers import identity
from recency.auditing.readers.reading import Keep, Losses, read_names, read_texts
from recency.auditing.readers.target import Loading, ModelLike, Target, find_target
from recency.auditing.report import write_audit
from recency.auditing.verdicts import ordering, probing
from recency.auditing.verdicts.cautions import cautions
from recency.auditing.verdicts.series import find_series, follow, resolve_run
from recency.evidence.verdicts import FOUND, judge
from recency.models.checks import context_length
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import versions
from recency.probes.grid import Prober
from recency.recipe.results import Result, plain
from recency.recipe.schema import MAX_ENTITIES, Probe
from recency.tables import TableLike

_CACHES = {"model": "activations.zarr", "baseline": "baseline.zarr"}


def audit(
    model: ModelLike,
    entities: TableLike | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    documents: TableLike | None = None,
    revision: str | None = None,
    baseline_model: ModelLike | None = None,
    baseline_revision: str | None = None,
    control_model: ModelLike | None = None,
    control_revision: str | None = None,
    checkpoints: Sequence[ModelLike] | str | os.PathLike[str] = (),
    order: Sequence[str] | None = None,
    bins: Bins = None,
    covariates: Sequence[str] | str = (),
    text_column: str = "text",
    step_column: str | None = None,
    date_column: str | None = None,
    max_tokens: int = MAX_TOKENS,
    max_documents: int = SAMPLE,
    prompt: str | None = None,
    chat: bool = False,
    layers: Sequence[int] | None = None,
    C: float = 0.1,
    features: str = "standardised",
    seed: int = 0,
    tokenizer: Any = None,
    adapter_base: str | os.PathLike[str] | None = None,
    dtype: Any = "float32",
    batch_size: int | None = None,
    device: str = "auto",
    device_map: Any = None,
) -> dict[str, Any]:
    """Test `model` for the order of its training, write the folder `out`, and return the metrics.

    Each argument is an option of `recency audit`, which docs/audit.md explains. A model may be one
    in memory, which is left as it was, and a table may be a data frame.

    Returns:
        Nested dicts. `verdict["order"]` is supported, reversed or no evidence, and
        `verdict["found"]` says only whether a probe tells the cohorts apart.
    """
    if out is not None:
        outputs.check_folder(Path(out))
    prober, bins = _prober(C, features, seed, device), check_bins(bins)
    how = Loading(device, dtype, device_map, adapter_base, batch_size)
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    columns = Columns(text_column, step_column, date_column, names)
    _check_options(entities, documents, order, bins, prompt or chat, max_tokens, max_documents)
    text, counts = check_prompt(prompt, chat), None
    model, series = resolve_run(model, checkpoints)

    if documents is None:
        items = read_entities(entities, order, names, bins)
    elif entities is not None:
        items, counts = date_by_mentions(entities, documents, columns, bins)
    target = find_target(model, revision, how, tokenizer)
    if entities is None and documents is not None:
        sampling = (max_tokens, max_documents, bins, seed, target.steps)
        items, counts = read_documents(documents, columns, target.tokenizer, *sampling)
        counts["max_tokens"] = max_tokens
    targets = {"model": target}
    others = {
        "baseline": (baseline_model, baseline_revision),
        "control": (control_model, control_revision),
    }
    for role, (other, at) in others.items():
        if other is not None:
            targets[role] = find_target(other, at, how, spare=target.tokenizer)
    steps = find_series(series, model, target)
    asked = None
    if items.kind != DOCUMENTS:
        asked = make_prompt(target.tokenizer, text, chat, items.names)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()) if out is None else out)
        draft = stack.enter_context(outputs.drafting(folder))
        job = _Job(items, asked, max_tokens, layers or "all", prober, draft)
        result = job.run(targets, steps, counts)
        write_audit(result, items.order, draft)
    for warning in result.metrics["warnings"].values():
        print(f"Warning: {warning}", file=sys.stderr)
    return result.metrics


def _prober(C: float, features: str, seed: int, device: str) -> Prober:
    try:
        return Prober(Probe.model_validate({"C": C, "features": features}), seed, device)
    except ValidationError:
        raise RecencyError("C should be positive, and features raw or standardised.") from None


def _check_options(
    entities: Any, documents: Any, order: Any, bins: Bins, prompt: Any, tokens: int, sample: int
) -> None:
    problems = {
        "Give --documents, --entities, or both.": entities is None and documents is None,
        "A list of names has no cohorts. Pass a table with entity and cohort, or documents too.": (
            not isinstance(entities, TableLike | None) and documents is None
        ),
        "--order is for the cohorts of a table. Leave it out with --documents or --bins.": (
            order and (documents is not None or bins)
        ),
        "--prompt and --chat are for entities. Leave them out, or add --entities.": (
            prompt and entities is None
        ),
        "--max-tokens should be 2 or more.": tokens < 2,
        f"--max-documents should be from 20 to {MAX_ENTITIES:,}.": not 20 <= sample <= MAX_ENTITIES,
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise RecencyError(problem)


@dataclass
class _Job:
    """One audit. It has one model in memory at a time."""

    items: Items
    prompt: Prompt | None  # None for documents
    max_tokens: int
    layers: Sequence[int] | str
    prober: Prober
    draft: Path
    losses: dict[str, Losses] = field(default_factory=dict)
    caches: dict[str, Cache] = field(default_factory=dict)
    weights: dict[str, np.ndarray | None] = field(default_factory=dict)
    vocabulary: dict[str, int] = field(default_factory=dict)  # of the model, which is read first
    response: identity.Response = field(default_factory=dict)

    def run(self, targets: dict[str, Target], series: dict[str, Target], counts: Any) -> Result:
        items, target, losses = self.items, targets["model"], self.losses
        for role, part in targets.items():
            losses[role] = self._read(part, role)
        lengths = losses["model"].tokens
        if self.prompt:  # the probe's state lies at the end of the whole prompt
            lengths = np.array(list(map(len, self.prompt.sequences(target.tokenizer, items.names))))
        grid, rivals, metrics = probing.measure(self.prober, self.caches, items, lengths)
        readers = ordering.read_order(items, losses, self.prober.seed)
        told_apart = any(part and judge(part) == FOUND for part in metrics["baselines"].values())
        metrics["verdict"] |= ordering.judge_order(items, losses, readers, told_apart)
        if readers:
            readers["activations"] = ordering.read_probe(items, losses, grid.nested_scores, rivals)
        metrics |= {"readers": readers, "items": items.kind, "order_source": items.source}
        metrics |= {
            "documents": counts,
            "warnings": cautions(metrics["verdict"], losses, self.weights, self.prompt is None),
        }

        about = {"model": target.name, "revision": target.revision, "weights_hash": target.weights}
        record = {
            **about,
            "prompt": self.prompt and asdict(self.prompt),
            "max_tokens": self.max_tokens,
            "dtype": target.how.dtype,
            "verdict": metrics["verdict"]["label"],
            "order_verdict": metrics["verdict"]["order"],
        }
        cache, folder = self.caches["model"], self.draft / "probe"
        metrics["calibration"] = probing.keep_probe(
            self.prober, cache, grid, items, folder, record, self.response
        )
        scores = grid.score_table(cache).rename(columns={"alias": "entity"})
        scores = scores.assign(
            time=items.times, tokens=losses["model"].tokens, **ordering.reader_values(losses)
        )
        tables = {"grid": grid.table(cache), "scores": scores}
        if series:
            metrics["checkpoints"], tables["checkpoints"] = follow(
                series, items, losses.get("baseline"), self._read, self.prober.seed
            )
        models = {
            f"{r}_model": targets[r].name if r in targets else None for r in ("baseline", "control")
        }
        settings = {**self.prober.probe.model_dump(), "seed": self.prober.seed, **models}
        about |= {"prompt": cache.data.attrs["prompt"], "versions": versions()}
        return Result(
            plain({**metrics, **about, "settings": {**settings, "dtype": target.how.dtype}}), tables
        )

    def _read(self, target: Target, role: str = "") -> Losses:
        names, keep = self.items.names, None
        if role in _CACHES:
            keep = Keep(self.draft / _CACHES[role], self.layers, self.items.cohorts.tolist())
        with target.loaded() as model:
            if self.prompt is None:
                # Another tokenizer may need more tokens for the same text.
                self.vocabulary = self.vocabulary or target.tokenizer.get_vocab()
                alike = target.tokenizer.get_vocab() == self.vocabulary
                room = self.max_tokens if alike else _room(model, self.max_tokens)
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


def _room(model: Any, max_tokens: int) -> int:
    return min(4 * max_tokens, context_length(model) or 4 * max_tokens)
