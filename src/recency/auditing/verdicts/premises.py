"""Check what all of an audit's answers rest on: that the log and the models belong together.

Each function returns its doubt in words, with the way to settle it, or "" if it has none.
"""

from collections.abc import Mapping

import numpy as np

from recency.auditing.inputs.items import Items
from recency.auditing.inputs.logs import Log
from recency.auditing.running.lineage import Lineage
from recency.auditing.running.reading import Losses
from recency.auditing.running.trainer_state import read_state, same_run, steps_of
from recency.recording.record import record_path
from recency.recording.weights import same_weights

_NAME_BASELINE = "Give --baseline-model the model that this run started from."


def untrained(lineage: Lineage) -> str:
    """Doubt a model that has had none of the log's steps."""
    if lineage.place and lineage.place.step == lineage.marks[0].step:
        return "The model has the weights from which the run started. Audit the trained one."
    return ""


def unrecorded(lineage: Lineage) -> str:
    """Doubt a model whose weights the log's record lacks, though it has the run's."""
    if lineage.place or not (lineage.has_weights and lineage.log):
        return ""
    adapter = " If this adapter was trained on another model than it names, give --adapter-base."
    return (
        f"The model's weights are not among those in {record_path(lineage.log).name}, so the log "
        "may be another run's. Audit a model that this run saved, unquantised."
        f"{adapter if lineage.model.base else ''}"
    )


def foreign_log(lineage: Lineage, log: Log | None, items: Items) -> str:
    """Doubt a log that is not the whole of what the model was trained on in its run."""
    if log is None:
        return ""
    if lineage.has_weights and lineage.log:
        record = record_path(lineage.log).name
        if lineage.place is None:
            return unrecorded(lineage)
        if lineage.place.digest != log.digest and not untrained(lineage):
            return (
                f"The log's rows are not those that {record} recorded. Restore the log, or move "
                "the record away to vouch for these rows yourself."
            )
        return ""
    if doubt := uncut_log(lineage, log, items):
        return doubt
    ends = items.end if log.logged else None
    if ends is not None and ends < (taken := lineage.state.get("global_step", 0)) - 1:
        return (
            f"The model has had {taken} steps, and the log ends at {ends:.0f}. If the run went "
            "back to its best checkpoint, audit that one; otherwise give the whole log."
        )
    return ""


def uncut_log(lineage: Lineage, log: Log, items: Items) -> str:
    """Doubt a log that may go on past an unfinished run's model, and has no steps to be cut at."""
    state = lineage.state if log.column and not lineage.has_weights else {}
    taken, planned = steps_of(state)
    if taken >= planned or (items.end is not None and items.end <= taken):
        return ""
    return (
        f"The model is from step {taken} of {planned}, and the log's times are not those steps, so "
        "it may not have seen every row. Audit the run's last checkpoint, or give the log a column "
        "step. If it did see them all, move its trainer_state.json away."
    )


def foreign_baseline(lineage: Lineage, items: Items) -> str:
    """Doubt a baseline that cannot be the model's ancestor, or may be from inside its run."""
    baseline = lineage.targets.get("baseline")
    if baseline is None or lineage.since is not None:
        return ""
    ours, theirs = lineage.model.fingerprint, baseline.fingerprint
    if ours and theirs and not ours.is_related(theirs):
        return f"The baseline's weights are unrelated to the model's. {_NAME_BASELINE}"
    starts = [mark.weights for mark in lineage.marks[:1] if mark.weights and not mark.step]
    if theirs and starts and not same_weights(theirs, starts[0]):
        return f"The baseline does not have the weights at which the log starts. {_NAME_BASELINE}"
    state = {} if theirs and starts else read_state(baseline.source)
    taken, planned = steps_of(state)
    if 0 < taken < planned and (
        len(items.stages) > 1 or not lineage.state or same_run(state, lineage.state)
    ):
        return (
            f"The baseline is from step {taken} of {planned} of a run that may be this one. "
            f"{_NAME_BASELINE} If it is that model, move its trainer_state.json away."
        )
    return ""


def nothing_learned(lineage: Lineage, items: Items, losses: Mapping[str, Losses]) -> str:
    """Doubt an unrecorded baseline that knows the newest items as well as the model does."""
    if "baseline" not in losses or lineage.since is not None:
        return ""
    newest = items.cohorts == items.order[-1]
    if (losses["baseline"].total - losses["model"].total)[newest].sum() > 0:
        return ""
    if same_weights(lineage.model.fingerprint, lineage.targets["baseline"].fingerprint):
        return f"The baseline is the model itself. {_NAME_BASELINE}"
    return (
        f"The baseline knows the newest {items.kind} better than the model does, so the two may be "
        f"swapped. {_NAME_BASELINE}"
    )


def idle_control(items: Items, losses: Mapping[str, Losses]) -> str:
    """Doubt a control model that was not trained on these items, or is the model itself."""
    if "control" not in losses:
        return ""
    advice = "Give --control-model one trained with the same data and settings, shuffled."
    if np.array_equal(losses["control"].total, losses["model"].total):
        return f"The control is the model itself. {advice}"
    if "baseline" not in losses:
        return ""
    ours, theirs = (
        (losses["baseline"].total - losses[role].total)[items.fresh].sum()
        for role in ("model", "control")
    )
    if theirs <= max(ours / 2, 0):
        return f"The control has learned less than half as much of these {items.kind}. {advice}"
    return ""
