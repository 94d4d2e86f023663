"""`recency date`: score new entities or documents with a probe that an audit saved."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from transformers import PreTrainedTokenizerBase

from recency.activations.prompts import Prompt
from recency.auditing.inputs.entities import read_columns
from recency.auditing.inputs.logs import plain_text
from recency.auditing.inputs.samples import cut_texts, encode_texts
from recency.auditing.readers import identity
from recency.auditing.readers.calibrated import load_probe
from recency.auditing.readers.reading import Keep, read_names, read_samples
from recency.auditing.readers.target import (
    DeviceMap,
    Dtype,
    Loading,
    Model,
    ModelLike,
    Target,
    find_target,
)
from recency.plumbing.errors import RecencyError
from recency.plumbing.manifests import MANIFEST
from recency.settings.schema import MAX_ENTITIES
from recency.tables.reading import TableLike, read_table
from recency.tables.rows import column_key


def date(
    probe: str | os.PathLike[str],
    model: ModelLike,
    entities: TableLike | Sequence[str] | None = None,
    *,
    documents: TableLike | Sequence[str] | None = None,
    text_column: str = "text",
    revision: str | None = None,
    force: bool = False,
    tokenizer: PreTrainedTokenizerBase | str | os.PathLike[str] | None = None,
    adapter_base: str | os.PathLike[str] | None = None,
    dtype: Dtype | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    device_map: DeviceMap = None,
) -> pd.DataFrame:
    """Score new entities or documents with the probe that an audit saved.

    The arguments that are not listed here are as for `audit`.

    Args:
        probe: The folder that the audit wrote.
        model: The model that was audited.
        entities: For a probe of entities, a table with the column entity, or a list of names.
        documents: For a probe of documents, a table with `text_column`, or a list of texts.
        force: Use the probe even if it was fitted on another model.
        dtype: The weights' type; by default the audit's.

    Returns:
        One row for each item, with `score` (higher is more recent), the likeliest `cohort` and each
        cohort's probability as `p_<cohort>`. The frame's `attrs` hold the probe's calibration and
        its audit's verdicts.
    """
    folder = next(
        (p for p in (Path(probe) / "probe", Path(probe)) if (p / MANIFEST).is_file()), None
    )
    if folder is None:
        raise RecencyError(f"{probe} holds no probe. Name the folder that `recency audit` wrote.")
    fitted, record = load_probe(folder)
    kind, given = ("entities", entities) if record["prompt"] else ("documents", documents)
    if given is None or (entities is not None and documents is not None):
        raise RecencyError(f"This probe was fitted on {kind}. Give it --{kind}, and only those.")
    names = _names(given) if record["prompt"] else _texts(given, text_column)
    if not names:
        raise RecencyError(f"There are no {kind} to date. List some under the column's name.")
    dtype = dtype or record.get("dtype", "float32")
    target = find_target(
        model, revision, Loading(device, dtype, device_map, adapter_base, batch_size), tokenizer
    )
    with TemporaryDirectory() as temporary, target.loaded() as loaded:
        if not force:
            _require_same(folder, record, target, loaded)
        keep = Keep(
            Path(temporary) / "new.zarr", [cell.layer for cell in fitted.cells], [""] * len(names)
        )
        if record["prompt"]:
            _, cache = read_names(target, loaded, Prompt(**record["prompt"]), names, keep)
        else:
            shortened = cut_texts(target.tokenizer, names, record["max_tokens"])
            names = [text or whole for text, whole in zip(shortened, names, strict=True)]
            samples = encode_texts(target.tokenizer, names, record["max_tokens"])
            _, cache = read_samples(target, loaded, samples, keep)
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
        differs = "on other weights" * (target.weights != record["weights_hash"])
    if differs:
        raise RecencyError(
            f"This probe was fitted {differs} ({record['model']}), and its scores mean nothing "
            "here. Audit this model, or pass --force."
        )
