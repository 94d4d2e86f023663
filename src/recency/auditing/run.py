"""`recency audit`: what did a model keep of its training, and does it show the order?"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from recency.auditing import outputs
from recency.auditing.concluding import conclude
from recency.auditing.metrics import AuditMetrics
from recency.auditing.options import Options, PathLike
from recency.auditing.preparing import Prepared, prepare
from recency.auditing.report import write_audit
from recency.auditing.running.panel import Reading
from recency.auditing.running.target import ModelLike
from recency.models.processes import ProcessGroup, join_until_exit
from recency.tables.reading import TableLike


def audit(
    model: ModelLike,
    entities: TableLike | Sequence[str] | None = None,
    out: PathLike | None = None,
    *,
    distributed: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Audit `model`, write the folder `out`, and return the metrics.

    The `options` are those of `recency audit`, which `recency.auditing.options.Options` declares
    and docs/audit-reference.md explains. A model may be one in memory, which is left as it was, and
    a table may be a data frame. With `distributed`, every process of a launcher makes this call,
    and they share the documents.

    Returns:
        Nested dicts. `verdict["log"]` is matches, same order or no evidence; `verdict["order"]` is
        supported, reversed or no evidence; `stages` and `kept` measure what was forgotten and kept;
        and `verdict["found"]` says only whether a probe tells the cohorts apart.
    """
    given = Options(model=model, entities=entities, out=out, **options)
    if out is not None:
        outputs.check_folder(Path(out))
    group = join_until_exit(given.device) if distributed else ProcessGroup(torch.device("cpu"))
    prepared = prepare(given, group)

    def finish() -> dict[str, Any]:
        result = conclude(prepared, readings, followed, draft)
        if out is not None:
            write_audit(result, prepared.panel, readings, draft, given.report_text)
        return result.metrics

    with (
        group.folder(
            TemporaryDirectory if out is None else lambda: nullcontext(Path(out))
        ) as folder,
        group.folder(lambda: outputs.drafting(folder)) as draft,
    ):
        readings, followed = _read(prepared, draft, folder / outputs.FINISHED)
        return AuditMetrics(group.from_leader(finish))


def _read(
    prepared: Prepared, draft: Path, finished: Path
) -> tuple[dict[str, Reading], dict[str, Reading]]:
    """Run every model once, and return their losses by role and the checkpoints' by label.

    Caches go into `draft`, and each checkpoint's losses into `finished`, which outlives a kill.
    """
    panel, lineage = prepared.panel, prepared.lineage
    readings = {role: panel.read(target, role, draft) for role, target in lineage.targets.items()}
    known = {lineage.place.step: readings["model"]} if lineage.place else {}
    if lineage.since is not None:
        known[lineage.since] = readings["baseline"]
    followed = {
        label: known.get(lineage.steps.get(label, -1)) or panel.read_checkpoint(target, finished)
        for label, target in lineage.checkpoints.items()
    }
    return readings, followed
