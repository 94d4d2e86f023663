"""Declare the options of `audit` and `date` once, for Python and for the command line alike.

The command line reads this file whenever it starts, so it imports nothing heavy.
"""

import os
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from recency.auditing.running.target import DeviceMap, Dtype, ModelLike
    from recency.tables.reading import TableLike

SAMPLE = 10_000
PathLike = str | os.PathLike[str]


def _option(default: Any, meaning: str, flag: str | None = None, **parsing: Any) -> Any:
    """Declare an option with its help. `parsing` goes to click, with `choices` for a `Choice`."""
    return field(default=default, metadata={"help": meaning, "flag": flag, **parsing})


@dataclass(frozen=True, kw_only=True)
class Common:
    """The options of both commands: the model, how to run it, and the items."""

    model: "ModelLike" = _option(MISSING, "A hub id, a folder or a PEFT adapter.")
    documents: "TableLike | Sequence[str] | None" = _option(
        None, "A log, or a table of texts, tokens or conversations."
    )
    entities: "TableLike | Sequence[str] | None" = _option(None, "A table with the column entity.")
    text_column: str | None = _option(None, "The column that holds the documents.")
    revision: str | None = _option(None, "The revision of --model, if that is a hub id.")
    tokenizer: "PreTrainedTokenizerBase | PathLike | None" = _option(
        None, "A hub id or a folder, instead of the model's own tokenizer."
    )
    adapter_base: PathLike | None = _option(
        None, "The model under an adapter, instead of the one that it names."
    )
    dtype: "Dtype | None" = _option(None, "float32 (an audit's default), bfloat16 or float16.")
    batch_size: int | None = _option(None, "The items in one forward pass.", type=int)
    device: str = _option("auto", "Where to run.", choices=["auto", "cpu", "cuda"])
    device_map: "DeviceMap" = _option(
        None,
        "Spread the model over GPUs and the CPU, as transformers does.",
        choices=["auto", "balanced", "balanced_low_0", "sequential", "cpu"],
    )


@dataclass(frozen=True, kw_only=True)
class Options(Common):
    """The options of an audit."""

    out: PathLike | None = _option(None, "A folder for the report, the tables and the probe.")
    baseline_model: "ModelLike | None" = _option(
        None, "The model before fine-tuning; by default the one that the log's record names."
    )
    baseline_revision: str | None = _option(None, "The revision of --baseline-model.")
    checkpoints: "Sequence[ModelLike] | PathLike" = _option(
        (),
        "A Trainer's output folder, a model's folder, or a revision of --model; repeatable.",
        multiple=True,
    )
    held_out: "TableLike | None" = _option(
        None, "Documents of the same kind that were never trained on; by default the log's own."
    )
    general: "TableLike | None" = _option(
        None, "Text that no stage trained on, which shows what the base model lost."
    )
    shuffled: bool = _option(False, "Each stage was trained in a random order.", is_flag=True)
    losses_only: bool = _option(False, "Keep no activations and fit no probe.", is_flag=True)
    report_text: bool = _option(
        True, "Do not write report-text.js beside the report.", "--no-text", flag_value=False
    )
    order: Sequence[str] | str | None = _option(
        None, "A table's cohorts or stages, oldest first, separated by commas."
    )
    bins: str | int | None = _option(
        None, "Make cohorts by year, quarter or month, or this many equal ones."
    )
    covariates: Sequence[str] | str = _option(
        (), "Adjust for this column, and report by it; repeatable.", "--covariate", multiple=True
    )
    step_column: str | None = _option(None, "The column of steps; by default step.")
    date_column: str | None = _option(None, "The column of dates; by default date.")
    date_format: str | None = _option(
        None, "How dates are written, such as %d/%m/%y, or %s for Unix time."
    )
    max_tokens: int | None = _option(
        None, "The most tokens to score in a document; by default the model's context.", type=int
    )
    max_documents: int = _option(SAMPLE, "The size of the sample of documents.", type=int)
    prompt: str | None = _option(None, "For entities, the whole prompt, with {entity} in it.")
    chat: bool = _option(False, "Send the prompt through the model's chat template.", is_flag=True)
    layers: Sequence[int] | None = _option(
        (), "Keep only this layer; repeatable.", "--layer", type=int, multiple=True
    )
    C: float = _option(0.1, "The inverse of the probe's penalty.", type=float)
    features: str = _option("standardised", "The probe's input.", choices=["standardised", "raw"])
    seed: int = _option(0, "The seed of the sample, the folds and the permutations.", type=int)


@dataclass(frozen=True, kw_only=True)
class DateOptions(Common):
    """The options of `date`."""

    probe: PathLike = _option(MISSING, "The folder that `recency audit` wrote.")
    force: bool = _option(False, "Use a probe that was fitted on another model.", is_flag=True)
