"""What `recency.audit` returns: nested dicts that also show their verdicts in Jupyter."""

from typing import Any

import yaml
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from recency.auditing.wording import answer, scorecard
from recency.plumbing.display import card


class AuditMetrics(dict[str, Any]):
    """An audit's metrics. They are copied, pickled and dumped as the plain dict that they are."""

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        rows = [
            (asked, f"{verdict} ({why})" if why else verdict)
            for asked, why, verdict in scorecard(self)
        ]
        warnings = " ".join(f"Warning: {text}" for text in self["warnings"].values())
        return card(answer(self), rows, warnings)


# YAML's dumpers look a value's exact type up, and would refuse a subclass of dict.
for _dumper in (yaml.SafeDumper, yaml.Dumper, SafeRepresenter, RoundTripRepresenter):
    _dumper.add_representer(AuditMetrics, lambda dumper, value: dumper.represent_dict(value))
