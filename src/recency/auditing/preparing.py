"""Check an audit's options, find its models and read its items, before any model is run."""

import math
from dataclasses import dataclass, replace

from pydantic import ValidationError

from recency.activations.prompts import check_prompt, make_prompt
from recency.auditing.inputs import forms
from recency.auditing.inputs.binning import check_bins
from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.mentions import as_table, date_by_mentions, log_columns
from recency.auditing.inputs.sampling import MAX_TOKENS, Sampler
from recency.auditing.options import Options
from recency.auditing.running.lineage import Lineage, log_file
from recency.auditing.running.panel import Panel
from recency.auditing.running.target import Loading
from recency.auditing.running.trainer_state import steps_of, with_trainer_rates
from recency.auditing.verdicts import premises, probing
from recency.corpus.copies import copy_groups
from recency.models.processes import ProcessGroup
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Prober
from recency.recording.record import held_out_path, read_record
from recency.settings.schema import MAX_ENTITIES, Probe
from recency.tables.reading import TableLike


@dataclass(frozen=True)
class Prepared:
    """One audit, ready to run.

    Attributes:
        options: What was asked for.
        lineage: The models, and where they stand in the run.
        log: The log, which has been read, if there is one.
        counts: What was read from it.
        panel: The items, and what runs models over them.
        prober: What fits the probes.
        no_probe: Why no probe is fitted, or "" if one is.
    """

    options: Options
    lineage: Lineage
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
    log = counts = None
    if not isinstance(options.documents, TableLike):
        assert entities is not None
        order = options.order.split(",") if isinstance(options.order, str) else options.order
        items = read_entities(entities, order, covariates, bins, options.date_format)
    elif entities is not None:
        log = Log(options.documents, log_columns(entities, columns), as_text=True)
    else:
        log = Log(options.documents, replace(columns, kept=_kept_columns(options)))
    lineage = Lineage(options, loading(options, group))
    if log:
        log.until = _models_step(lineage, log)
        if entities is not None:
            items, counts = date_by_mentions(entities, log, covariates, bins)
            if doubt := premises.uncut_log(lineage, log, items):
                raise RecencyError(doubt)  # A name's date may be of a mention that came too late.
        else:
            size = options.max_tokens, options.max_documents
            sampler = Sampler(lineage.model.tokenizer, *size, options.seed)
            items, counts = read_documents(
                log, sampler, bins, _held_out(lineage, log), options.general
            )
        items = _placed(items, lineage)
    prompt = None
    if items.kind != DOCUMENTS:
        prompt = make_prompt(lineage.model.tokenizer, text, options.chat, items.names)
    elif not options.losses_only:  # Only the probe's folds need these, and finding them is costly.
        items = replace(items, blocks=copy_groups(items.names))
    no_probe = "This audit read losses alone." if options.losses_only else probing.obstacle(items)
    layers = None if no_probe else options.layers or "all"
    panel = Panel(
        items, lineage.model, prompt, (counts or {}).get("max_tokens", MAX_TOKENS), layers
    )
    prober = Prober(probe, options.seed, options.device)
    return Prepared(options, lineage, log, counts, panel, prober, no_probe)


def loading(options: Options, group: ProcessGroup) -> Loading:
    """Return how the options say that models are to be loaded and run."""
    how = options.device, options.dtype or "float32", options.device_map, options.adapter_base
    return Loading(*how, options.batch_size, group)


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
        "--order is for the cohorts of a table. Leave it out with --documents or --bins.": (
            options.order and (logged or options.bins)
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


def _kept_columns(options: Options) -> list[str]:
    marks = read_record(log) if (log := log_file(options)) else []
    return list(dict.fromkeys(name for mark in marks for name in mark.keep))


def _models_step(lineage: Lineage, log: Log) -> float:
    """Return the step after which the log's rows came too late for the model, or infinity."""
    if lineage.place:
        return lineage.place.step if lineage.place.step > lineage.marks[0].step else math.inf
    state = lineage.state if log.column else {}
    taken, planned = steps_of(state)
    return taken if 0 < taken < planned and (log.last_step() or math.inf) <= planned else math.inf


def _held_out(lineage: Lineage, log: Log) -> TableLike | None:
    given = lineage.options.held_out
    if "baseline" not in lineage.targets and not lineage.checkpoints:
        if given is not None or lineage.options.general is not None:
            needs = "--held-out and --general measure a change, so they need --baseline-model."
            raise RecencyError(premises.unrecorded(lineage) or needs)
        return None
    if given is None and lineage.log and log.form is forms.LOGGED:
        beside = held_out_path(lineage.log)
        return beside if beside.is_file() and beside.stat().st_size else None
    return given


def _placed(items: Items, lineage: Lineage) -> Items:
    """Add to a log's items what the models and the user say about the run."""
    if lineage.options.shuffled:
        items = replace(items, stages=[stage._replace(shuffled=True) for stage in items.stages])
    if lineage.since and items.end is not None:
        items = replace(items, since=lineage.since)
    return items if items.rates or items.end is None else with_trainer_rates(items, lineage.state)
