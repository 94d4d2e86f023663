"""Check an audit's options, find its models and read its items, before any model is run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import ValidationError

from recency.activations.prompts import check_prompt, make_prompt
from recency.auditing.inputs import forms
from recency.auditing.inputs.binning import check_bins
from recency.auditing.inputs.covariates import SOURCE
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.inputs.labels import rank_labels
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.mentions import as_table, date_by_mentions, log_columns
from recency.auditing.inputs.sampling import Sampler
from recency.auditing.options import Options
from recency.auditing.running.lineage import Lineage, Member
from recency.auditing.running.panel import Panel
from recency.auditing.running.target import Loading
from recency.corpus.copies import copy_groups
from recency.evidence.folds import FOLDS
from recency.models.processes import ProcessGroup
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Prober
from recency.recording.record import held_out_path
from recency.settings.schema import MAX_ENTITIES, Probe
from recency.tables.reading import TableLike

_LOSSES_ONLY = "This audit read losses alone. For a probe, leave out --losses-only."


@dataclass(frozen=True)
class Prepared:
    """One audit, ready to run.

    Attributes:
        options: What was asked for.
        lineage: The models, and where they stand in the run.
        moments: The models before the first stage and at the end of each, by their number.
        members: Every model that is to be read, the audited one first.
        holds_out: Whether any never-trained documents were given or found.
        log: The log, which has been read, if there is one.
        counts: What was read from it.
        panel: The items, and what runs models over them.
        prober: What fits the probes.
        no_probe: Why no probe is fitted, or "" if one is.
    """

    options: Options
    lineage: Lineage
    moments: dict[int, Member]
    members: list[Member]
    holds_out: bool
    log: Log | None
    counts: dict[str, int] | None
    panel: Panel
    prober: Prober
    no_probe: str


def prepare(options: Options, group: ProcessGroup) -> Prepared:
    """Read the inputs and find the models, so that any mistake shows before the long work."""
    _check(options)
    text, bins = check_prompt(options.prompt, options.chat), check_bins(options.bins)
    try:
        probe = Probe.model_validate({"C": options.C, "features": options.features})
    except ValidationError:
        raise RecencyError("C should be positive, and features raw or standardised.") from None
    given = options.covariates
    covariates = [given] if isinstance(given, str) else list(given)
    clocks = options.step_column, options.date_column
    columns = Columns(options.text_column, *clocks, covariates, options.date_format)
    entities = None if options.entities is None else as_table(options.entities)
    order = options.order.split(",") if isinstance(options.order, str) else options.order
    log = counts = held_out = None
    if not isinstance(options.documents, TableLike):
        assert entities is not None
        items = read_entities(entities, order, covariates, bins, options.date_format)
    how = options.device, options.dtype or "float32", options.device_map, options.adapter_base
    lineage = Lineage(options, Loading(*how, options.batch_size, group))
    target, until = lineage.model.target, lineage.place.step if lineage.place else math.inf
    if isinstance(options.documents, TableLike) and entities is not None:
        log = Log(options.documents, log_columns(entities, columns), as_text=True, until=until)
        items, counts = date_by_mentions(entities, log, covariates, bins)
    elif isinstance(options.documents, TableLike):
        kept = dict.fromkeys([*(name for mark in lineage.marks for name in mark.keep), SOURCE])
        log = Log(options.documents, replace(columns, kept=list(kept)), until=until)
        readers = (member.target for member in (lineage.model, lineage.baseline) if member)
        contexts = [(r.tokenizer, length) for r in readers if (length := r.context)]
        drawn = options.max_documents, options.seed
        sampler = Sampler(target.tokenizer, options.max_tokens, *drawn, contexts)
        held_out = _held_out(options, lineage, log)
        rank = partial(_rank_stages, order, lineage, log)
        items, counts = read_documents(log, sampler, bins, held_out, options.general, rank)
    if options.shuffled:
        items = replace(items, stages=[stage._replace(shuffled=True) for stage in items.stages])
    if lineage.baseline and lineage.baseline.mark and lineage.place and items.end is not None:
        items = replace(items, since=lineage.baseline.mark.step)
    prompt, moments = None, {}
    if items.kind != DOCUMENTS:
        prompt = make_prompt(target.tokenizer, text, options.chat, items.names)
    else:
        moments = lineage.moments(items.stages)
        if not options.losses_only and len(items.order) > 1:  # Only the probe's folds need these.
            items = replace(items, blocks=copy_groups(items.names))
    no_probe = _LOSSES_ONLY if options.losses_only else _obstacle(items)
    layers = None if no_probe else options.layers or "all"
    panel = Panel(items, target, prompt, (counts or {}).get("max_tokens"), layers)
    models = lineage, moments, lineage.named(*moments.values())
    prober = Prober(probe, options.seed, options.device)
    return Prepared(options, *models, held_out is not None, log, counts, panel, prober, no_probe)


def _check(options: Options) -> None:
    entities, logged = options.entities, options.documents is not None
    unseen = options.held_out is not None or options.general is not None
    problems = {
        "Give --documents, --entities, or both.": entities is None and not logged,
        "Pass documents as a path, a data frame or a dataset, with the column text.": (
            not isinstance(options.documents, TableLike | None)
        ),
        "A list of names has no cohorts. Pass a table with entity and cohort, or documents too.": (
            not isinstance(entities, TableLike | None) and not logged
        ),
        "--order is for a table's cohorts or stages. Leave it out with mentions or --bins.": (
            options.order and (options.bins or (logged and entities is not None))
        ),
        "--prompt and --chat are for entities. Leave them out, or add --entities.": (
            (options.prompt or options.chat) and entities is None
        ),
        "--max-tokens should be 2 or more.": options.max_tokens is not None
        and options.max_tokens < 2,
        "--held-out and --general are for an audit of documents. Leave out them or --entities.": (
            unseen and entities is not None
        ),
        f"--max-documents should be from 20 to {MAX_ENTITIES:,}.": (
            not 20 <= options.max_documents <= MAX_ENTITIES
        ),
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise RecencyError(problem)


def _held_out(options: Options, lineage: Lineage, log: Log) -> TableLike | None:
    if options.held_out is None and lineage.log and log.form is forms.LOGGED:
        beside = held_out_path(lineage.log)
        return beside if beside.is_file() and beside.stat().st_size else None
    return options.held_out


def _rank_stages(
    order: Sequence[str] | None, lineage: Lineage, log: Log, names: list[str]
) -> list[str]:
    """Put stages in turn as --order or the checkpoints' names say, or else their labels or rows."""
    if not order and (named := lineage.stage_order(names)):
        return named
    try:
        return rank_labels(names, order)[0]
    except RecencyError:
        if order or (log.interleaved and lineage.checkpoints):
            raise
        return names


def _obstacle(items: Items) -> str:
    """Say why no probe can be fitted on these items, or return "" if one can."""
    if len(items.order) < 2:
        return "The documents have one cohort. For a probe, give them a column step, date or stage."
    blocks = np.arange(len(items.names)) if items.blocks is None else items.blocks
    fewest = min(len(set(blocks[items.cohorts == name])) for name in items.order)
    if items.blocks is not None and fewest < 2 * FOLDS:
        return f"A cohort has only {fewest} distinct documents. For a probe, give it {2 * FOLDS}."
    return ""
