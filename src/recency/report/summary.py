"""A study's verdicts, for the terminal."""

from collections.abc import Mapping
from typing import Any

from recency.report.claims import claim_rows, show


def summarise(study: str, metrics: Mapping[str, Any]) -> str:
    rows = claim_rows(study, metrics)
    lines = [f"{study} on {metrics['stamp']['model']} (95% intervals over entities)"]
    if study != "core":
        return "\n".join(
            lines + [f"  {verdict:<13} {text}: {ours}" for text, _, ours, verdict in rows]
        )
    probe = metrics["probe"]
    lines.append(
        f"  Training order: {rows[0][3]}. Accuracy {show(probe)}, mostly at layer "
        f"{probe['layer']}, token {probe['token']}."
    )
    for name, control in metrics["controls"].items():
        outcome = "passed" if control["passed"] else "FAILED"
        lines.append(f"  Control {name}: {outcome}, {show(control)}.")
    lines.append(f"  With the input embeddings reset: {show(metrics['embeddings_reset'])}.")
    return "\n".join(lines)
