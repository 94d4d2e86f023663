"""Say whether the record of a run confirms that a log is the whole of a model's training."""

from typing import NamedTuple

from recency.auditing.inputs.items import Items
from recency.auditing.inputs.logs import Log
from recency.auditing.running.lineage import Lineage
from recency.evidence.permutation import NO_EVIDENCE

MATCHES, PARTIAL = "matches", "partial"


class Confirmation(NamedTuple):
    """The verdict on the log, with its reason."""

    verdict: str
    reason: str


def confirm(lineage: Lineage, log: Log | None, items: Items) -> Confirmation:
    """Compare the model's weights and the log's rows with those that the run recorded."""
    place, marks = lineage.place, lineage.marks
    if log is None or not lineage.has_weights:
        reason = (
            "No record of a run confirms what this model was trained on. To get one, call "
            "recency.log_exposures before you train, and give that log as --documents."
        )
        return Confirmation(NO_EVIDENCE, reason)
    if lineage.model.mark and not place:
        reason = "The model has the weights from which the run started, so it saw none of the log."
        return Confirmation(NO_EVIDENCE, reason)
    if not place:
        adapter = (
            " If this adapter was trained on another model than it names, give --adapter-base."
        )
        reason = (
            "The model's weights are not among those that the run recorded, so the log may be "
            f"another run's.{adapter if lineage.model.target.base else ''}"
        )
        return Confirmation(NO_EVIDENCE, reason)
    if place.digest != log.digest:
        reason = "The log's rows are not those that the run recorded, so it has been edited or cut."
        return Confirmation(NO_EVIDENCE, reason)
    gap = place.gap
    if not gap and marks[0].step:
        gap = f"it begins after step {marks[0].step}"
    # One last step may have no rows because float16 skipped it.
    if not gap and items.end is not None and items.end < place.step - 1:
        gap = f"it ends at step {items.end:.0f}, and the model has had {place.step}"
    if gap:
        return Confirmation(PARTIAL, f"The log covers only part of what made this model: {gap}.")
    reason = f"The model has the weights that the run recorded at step {place.step}."
    return Confirmation(MATCHES, reason)
