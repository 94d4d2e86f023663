"""What a process of a run tells those that it starts, in the one variable RECENCY_RUN.

DVC passes nothing but the environment to a stage. docs/architecture.md describes this hand-over,
together with pipeline/pending.txt, which is the only other one.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

VARIABLE = "RECENCY_RUN"


@dataclass(frozen=True)
class Handover:
    """What this process was told. One that a user started has the defaults.

    Attributes:
        also: The studies and caches that `recency build` wants, beside the listed studies.
        within: The ids of the processes that this one must not outlive.
        nested: Whether the extend stage started the DVC that runs this stage.
        launched: Whether this is one of several processes that share the work of one stage.
    """

    also: Sequence[str] = ()
    within: Sequence[int] = ()
    nested: bool = False
    launched: bool = False


def received() -> Handover:
    """Read this process's hand-over."""
    return Handover(**json.loads(os.environ.get(VARIABLE) or "{}"))


def text_of(handover: Handover) -> str:
    """Return the value of the variable that holds `handover`."""
    return json.dumps(asdict(handover))


def child_environment(**changes: Any) -> dict[str, str]:
    """Return an environment in which stages get these `changes`, and end when this process does."""
    given = received()
    passed = replace(given, within=[*given.within, os.getpid()], **changes)
    return {**os.environ, VARIABLE: text_of(passed)}
