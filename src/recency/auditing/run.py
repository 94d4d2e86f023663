"""`recency audit`: does a model show the order in which it was trained on these items?"""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PreTrainedTokenizerBase

from recency.auditing import outputs
from recency.auditing.inputs.binning import Bins
from recency.auditing.inputs.documents import SAMPLE
from recency.auditing.inputs.logs import Columns
from recency.auditing.job import Job, prepare
from recency.auditing.metrics import AuditMetrics
from recency.auditing.options import Inputs, Models, Probing
from recency.auditing.readers.crew import Crew, join
from recency.auditing.readers.target import DeviceMap, Dtype, Loading, ModelLike
from recency.auditing.report import write_audit
from recency.tables.reading import TableLike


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
    max_tokens: int | None = None,
    max_documents: int = SAMPLE,
    prompt: str | None = None,
    chat: bool = False,
    layers: Sequence[int] | None = None,
    C: float = 0.1,
    features: str = "standardised",
    seed: int = 0,
    tokenizer: PreTrainedTokenizerBase | str | os.PathLike[str] | None = None,
    adapter_base: str | os.PathLike[str] | None = None,
    dtype: Dtype = "float32",
    batch_size: int | None = None,
    device: str = "auto",
    device_map: DeviceMap = None,
    date_format: str | None = None,
    held_out: TableLike | None = None,
    shuffled: bool = False,
    losses_only: bool = False,
    report_text: bool = True,
    distributed: bool = False,
) -> dict[str, Any]:
    """Test `model` for the order of its training, write the folder `out`, and return the metrics.

    Each argument is an option of `recency audit`, which docs/audit.md explains, and
    `report_text=False` is `--no-text`. A model may be one in memory, which is left as it was, and a
    table may be a data frame. With `distributed`, every process of a launcher makes this call, and
    they share the documents.

    Returns:
        Nested dicts. `verdict["log"]` is matches or no evidence; `verdict["order"]` is supported,
        reversed or no evidence; `kept` measures what the model kept; and `verdict["found"]` says
        only whether a probe tells the cohorts apart.
    """
    if out is not None:
        outputs.check_folder(Path(out))
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    columns = Columns(text_column, step_column, date_column, names, date_format)
    inputs = Inputs(
        entities,
        documents,
        columns,
        order,
        bins,
        max_tokens,
        max_documents,
        prompt,
        chat,
        held_out,
        shuffled,
    )
    named = {
        "model": (model, revision),
        "baseline": (baseline_model, baseline_revision),
        "control": (control_model, control_revision),
    }
    crew = join(device) if distributed else Crew()
    how = Loading(device, dtype, device_map, adapter_base, batch_size, crew)
    probing = Probing(layers, C, features, seed, device, losses_only)
    job = prepare(inputs, Models(named, checkpoints, tokenizer, how), probing)
    return AuditMetrics(_run(job, crew, out, report_text))


def _run(
    job: Job, crew: Crew, out: str | os.PathLike[str] | None, report_text: bool
) -> dict[str, Any]:
    """Let all processes read the models, and the leader judge and write."""

    def conclude() -> dict[str, Any]:
        result = job.judge(readings, followed, draft)
        write_audit(result, job.panel.items.order, draft, job.tokens(readings), report_text)
        for warning in result.metrics["warnings"].values():
            print(f"Warning: {warning}", file=sys.stderr)
        return result.metrics

    with (
        crew.folder(
            TemporaryDirectory if out is None else lambda: nullcontext(Path(out))
        ) as folder,
        crew.folder(lambda: outputs.drafting(folder)) as draft,
    ):
        readings, followed = job.read(draft, folder / outputs.FINISHED)
        return crew.from_leader(conclude)
