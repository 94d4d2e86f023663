"""What a claim declares. The rule that judges it is in `recency.evidence.verdicts`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

MARGIN = 0.05  # The smallest effect on an accuracy that is worth the name.
UNTESTED = "not tested"  # What stands for the paper's result where it has none.

Rule = Literal["above", "below", "away", "at", "control", "describe"]


@dataclass(frozen=True)
class Statement(ABC):
    """The fields of a `recency.Claim`, whose docstring explains each of them."""

    text: str
    path: str
    rule: Rule = "above"
    null: float | str = 0.5
    margin: float = MARGIN
    controls: tuple[str, ...] = ()
    applies: str | None = None
    paper: str = UNTESTED

    def __post_init__(self) -> None:
        if self.rule not in get_args(Rule):
            raise ValueError(f"rule should be one of {', '.join(get_args(Rule))}")
        if isinstance(self.controls, str):
            raise TypeError(f'controls should be a tuple, such as ("{self.controls}",)')

    @property
    def keys(self) -> list[str]:
        """The dotted keys of the metrics that the claim reads, with its estimate's first."""
        named = (self.path, self.null, self.applies, *self.controls)
        return [key for key in named if isinstance(key, str)]

    @abstractmethod
    def verdict(self, metrics: Mapping[str, Any] | None) -> str:
        """Judge the statement on one run's metrics."""

    @abstractmethod
    def shown(self, metrics: Mapping[str, Any] | None) -> str:
        """Return the estimate that the statement is about, as text."""
