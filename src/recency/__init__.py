"""Does a language model know when it learned something?"""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line starts quickly.
_HOMES = {
    "RecencyError": "recency.errors",
    "open_activations": "recency.project.sharing",
    "audit": "recency.auditing.run",
    "date": "recency.auditing.dating",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recency' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
