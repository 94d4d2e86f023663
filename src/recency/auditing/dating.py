"""`recency date`: score new entities or documents with a probe that an audit saved."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.prompts import Prompt
from recency.auditing.inputs.encoding import cut_texts, encode_texts
from recency.auditing.inputs.entities import read_columns
from recency.auditing.options import DateOptions
from recency.auditing.running import identity
from recency.auditing.running.calibrated import load_probe
from recency.auditing.running.reading import Keep, read_names, read_samples
from recency.auditing.running.target import Loading, Model, ModelLike, Target, find_target
from recency.evidence.verdicts import NOT_FOUND
from recency.plumbing.errors import RecencyError
from recency.plumbing.manifests import MANIFEST
from recency.settings.schema import MAX_ENTITIES
from recency.tables.cells import plain_text
from recency.tables.reading import TableLike, read_table
from recency.tables.rows import column_key


def date(
    probe: str | os.PathLike[str],
    model: ModelLike,
    entities: TableLike | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Score new entities or documents with the probe that an audit saved, if that found anything.

    Args:
        probe: The folder that the audit wrote.
        model: The model that was audited.
        entities: For a probe of entities, a table with the column entity, or a list of names.
        **options: The other options of `recency date`. For a probe of documents, `documents` is a
            table or a list of texts. `dtype` is by default the audit's.

    Returns:
        One row for each item, with `score` (higher is more recent), the likeliest `cohort` and each
        cohort's probability as `p_<cohort>`. The frame's `attrs` hold the probe's calibration and
        its audit's verdicts.
    """
    how = DateOptions(probe=probe, model=model, entities=entities, **options)
    documents = how.documents
    folder = next(
        (p for p in (Path(probe) / "probe", Path(probe)) if (p / MANIFEST).is_file()), None
    )
    if folder is None:
        raise RecencyError(f"{probe} holds no probe. Name the folder that `recency audit` wrote.")
    fitted, record = load_probe(folder)
    kind, given = ("entities", entities) if record["prompt"] else ("documents", documents)
    if given is None or (entities is not None and documents is not None):
        raise RecencyError(f"This probe was fitted on {kind}. Give it --{kind}, and only those.")
    names = _names(given) if record["prompt"] else _texts(given, how.text_column or "text")
    if not names:
        raise RecencyError(f"There are no {kind} to date. List some under the column's name.")
    if not record.get("found", record["verdict"] != NOT_FOUND):  # Older manifests have no `found`.
        raise RecencyError(
            f"The audit in {probe} did not find that its probe tells the cohorts apart (its "
            f"verdict is {record['verdict']}), so the probabilities would mean nothing. Audit more "
            "items, with --baseline-model."
        )
    dtype = how.dtype or record.get("dtype", "float32")
    loading = Loading(how.device, dtype, how.device_map, how.adapter_base, how.batch_size)
    target = find_target(model, how.revision, loading, how.tokenizer)
    with TemporaryDirectory() as temporary, target.loaded() as loaded:
        if not how.force:
            _require_same(folder, record, target, loaded)
        keep = Keep(
            Path(temporary) / "new.zarr", [cell.layer for cell in fitted.cells], [""] * len(names)
        )
        if record["prompt"]:
            cache = read_names(target, loaded, Prompt(**record["prompt"]), names, keep).cache
        else:
            shortened = cut_texts(target.tokenizer, names, record["max_tokens"])
            names = [text or whole for text, whole in zip(shortened, names, strict=True)]
            samples = encode_texts(target.tokenizer, names, record["max_tokens"])
            cache = read_samples(target, loaded, samples, keep).cache
        if cache is None or cache.data.sizes["hidden"] != fitted.weights.shape[1]:
            raise RecencyError("This probe is for a model of another width. Audit this model.")
        scores = fitted.scores(cache)
    chances = fitted.probabilities(scores)
    frame = pd.DataFrame(
        {
            "entity" if record["prompt"] else "text": names,
            "score": scores[:, 0],
            "cohort": np.array(fitted.order)[chances.argmax(1)],
            **{f"p_{name}": chances[:, at] for at, name in enumerate(fitted.order)},
        }
    )
    frame.attrs = {key: record.get(key) for key in ("calibration", "verdict", "order_verdict")}
    return frame


def _names(given: TableLike | Sequence[str]) -> list[str]:
    if isinstance(given, TableLike):
        given = [name for (name,) in read_columns(given, "entity")]
    return [" ".join(name.split()) for name in given if name.strip()]


def _texts(given: TableLike | Sequence[str], column: str) -> list[str]:
    if not isinstance(given, TableLike):
        given = pd.DataFrame({column: list(given)})
    key = column_key(column)
    texts: list[str] = []
    table = read_table(given, lambda columns: key in columns, f"the column {column}", [key])
    for line, row in table.rows:
        texts += filter(
            None, [plain_text(cell, table.path, line) for cell in row[table.index(key) :][:1]]
        )
        if len(texts) > MAX_ENTITIES:
            raise RecencyError(f"{table.path} has over {MAX_ENTITIES:,} documents. Split it.")
    return texts


def _require_same(folder: Path, record: Mapping[str, Any], target: Target, model: Model) -> None:
    if identity.FILE in record["files"]:
        differs = identity.difference(folder, identity.respond(model, target.tokenizer))
    else:  # release 0.1 kept only a hash of the weights' files
        differs = "" if target.weights == record["weights_hash"] else "on other weights"
    if differs:
        raise RecencyError(
            f"This probe was fitted {differs} ({record['model']}), and its scores mean nothing "
            "here. Audit this model, or pass --force."
        )
