"""What `recency.audit` returns: nested dicts that also show their verdicts in Jupyter."""

from collections.abc import Mapping
from html import escape
from typing import Any

import yaml
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from recency.auditing.wording import Account, aligned, printed
from recency.plumbing.display import card


class AuditMetrics(dict[str, Any]):
    """An audit's metrics. They are copied, pickled and dumped as the plain dict that they are."""

    def __init__(self, metrics: Mapping[str, Any], said: Account) -> None:
        super().__init__(metrics)
        self._said = said
        # YAML's dumpers look a value's exact type up, so they learn of this one once it is in use.
        for dumper in (yaml.SafeDumper, yaml.Dumper, SafeRepresenter, RoundTripRepresenter):
            dumper.add_representer(type(self), lambda dumper, value: dumper.represent_dict(value))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        said = self._said
        rows = [(answer.question, answer.line) for answer in said.answers]
        tables = (escape("\n".join(aligned(table))) for table in said.tables.values())
        top = card(said.headline, rows, " ".join(said.cautions))
        return top + "".join(f"<pre>{table}</pre>" for table in tables)

    def summary(self) -> str:
        """Return what `recency audit` prints."""
        return printed(self._said)
