"""`recency audit`: what did training change in a model, and what has it kept?"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from recency.auditing import outputs
from recency.auditing.concluding import Readings, conclude, metrics_of
from recency.auditing.exploring import tokens_of
from recency.auditing.metrics import AuditMetrics
from recency.auditing.options import Options, PathLike
from recency.auditing.preparing import Prepared, prepare
from recency.auditing.report import write_audit
from recency.auditing.running.target import ModelLike
from recency.auditing.wording import Account, account
from recency.models.processes import ProcessGroup, join_until_exit
from recency.tables.reading import TableLike


def audit(
    model: ModelLike,
    entities: TableLike | Sequence[str] | None = None,
    out: PathLike | None = None,
    *,
    distributed: bool = False,
    **options: Any,
) -> AuditMetrics:
    """Audit `model`, write the folder `out`, and return the metrics.

    The `options` are those of `recency audit`, which `recency.auditing.options.Options` declares
    and docs/audit-reference.md explains. A model may be one in memory, which is left as it was, and
    a table may be a data frame. With `distributed`, every process of a launcher makes this call,
    and they share the documents.

    Returns:
        Nested dicts. `change` has the loss under the baseline and the model, `stages` what each
        stage taught and lost, and `kept` the imprints. `verdict["log"]` says whether the record
        confirms the model, and `verdict["order"]` is None unless its test is exact.
    """
    given = Options(model=model, entities=entities, out=out, **options)
    if out is not None:
        outputs.check_folder(Path(out))
    group = join_until_exit(given.device) if distributed else ProcessGroup(torch.device("cpu"))
    prepared = prepare(given, group)

    def finish() -> tuple[dict[str, Any], Account]:
        found, lineage = conclude(prepared, readings, draft), prepared.lineage
        metrics, said = metrics_of(found), account(found)
        if out is not None:
            baseline = readings.get(lineage.baseline)
            tokens = tokens_of(prepared.panel, readings[lineage.model], baseline)
            write_audit(found, said, metrics, tokens, draft)
        return metrics, said

    with (
        group.folder(
            TemporaryDirectory if out is None else lambda: nullcontext(Path(out))
        ) as folder,
        group.folder(lambda: outputs.drafting(folder)) as draft,
    ):
        readings = _read(prepared, draft, folder / outputs.FINISHED)
        return AuditMetrics(*group.from_leader(finish))


def _read(prepared: Prepared, draft: Path, finished: Path) -> Readings:
    """Run every model once.

    Caches go into `draft`, and each checkpoint's losses into `finished`, which outlives a kill.
    """
    panel, lineage = prepared.panel, prepared.lineage
    caches = {lineage.baseline: "baseline.zarr", lineage.model: "activations.zarr"}
    return {
        member: panel.read(member.target, draft / caches[member])
        if member in caches
        else panel.read_checkpoint(member.target, finished)
        for member in prepared.members
    }
