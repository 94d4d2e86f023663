"""What a study's file declares. The pipeline, the report and `recency studies` follow from it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from recency.evidence.verdicts import Claim, look_up

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from recency.evidence.results import Result

_MOST_LEADING = 3


@dataclass(frozen=True, init=False)
class Measurement:
    """Arrays that need live models, which a stage of their own takes and stores.

    Attributes:
        kind: The name of a module in `recency.measurements`, such as "readers", or a function of
            your own. That takes one `LoadedCheckpoint` for each of `checkpoints` and then the
            recipe's seed, and returns arrays by name.
        checkpoints: The names of the rows to load, or "base".
    """

    kind: str | Callable[..., Mapping[str, Any]]
    checkpoints: tuple[str, ...]

    def __init__(self, kind: str | Callable[..., Mapping[str, Any]], *checkpoints: str) -> None:
        if not checkpoints or not all(isinstance(name, str) for name in checkpoints):
            raise TypeError('a Measurement names its checkpoints: Measurement(measure, "d1_d2")')
        if not isinstance(kind, str):
            try:
                inspect.signature(kind).bind(*checkpoints, "seed")
            except TypeError as error:
                wanted = ", ".join([*checkpoints, "seed"])
                raise TypeError(f"a measurement should take ({wanted}): {error}") from None
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "checkpoints", checkpoints)


class Finding(NamedTuple):
    """One study's part in the sentence that opens a report on several.

    Attributes:
        weight: How much it settles. The report concludes with the weightiest finding.
        supports: That conclusion, worded to follow "these studies support".
        because: What this study measured, as a clause that stands without the others.
        answer: The conclusion for someone who has not read the paper, as a clause that starts in
            lower case. It is the report's first sentence.
    """

    weight: int
    supports: str
    because: str
    answer: str = ""

    @property
    def sentence(self) -> str:
        """The finding as one study's own headline."""
        return f"This run supports {self.supports}: {self.because}."


@dataclass(frozen=True)
class Study:
    """One question put to activation caches. A study's file binds it to the name `STUDY`.

    Attributes:
        question: One sentence, for `recency studies` and the report.
        needs: For each keyword of `analyse`, a checkpoint's or view's name, which arrives as a
            `Cache`, or a `Measurement`, which arrives as a dict of arrays.
        analyse: Takes the project's `Prober` and those keywords, and returns a `Result`.
        claims: What the report judges. The first is the headline of `recency compare`.
        figures: Takes the `Result` and returns matplotlib figures by name.
        checkpoints: Rows of the tree that it needs; those of params.yaml take precedence.
        views: Likewise for views.
        headline: Takes the metrics and returns a sentence to open the report with.
        plots: Tables for `dvc plots`, each drawn with the template pipeline/<table>.json.
        place: Where it stands in the report.
        finding: Takes the metrics and returns its `Finding`. Where several studies with one have
            results, the report opens with what they support together.
        files: Files or folders that it reads, by their paths from the project's root. It runs
            again when their content changes. Those under src/studies count without being named.
        summary: The few metrics that DVC's own commands compare, as dotted keys by plain names. By
            default they are the values of its first claims.
        leads: The `path` of the claims that the terminal and the report show, most important first.
            The first three that the run could measure lead, and the others stand behind a fold of
            the report. By default they are all the claims that are no control.
        needs_direction: Whether it needs a linear probe's direction at one token. It is then
            refused with `probe.kind: mlp` or any `probe.pool`, before anything trains.
    """

    question: str
    needs: Mapping[str, str | Measurement]
    analyse: Callable[..., "Result"]
    claims: Sequence[Claim] = ()
    figures: Callable[["Result"], Mapping[str, "Figure"]] | None = None
    checkpoints: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    views: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    headline: Callable[[Mapping[str, Any]], str] | None = None
    plots: Sequence[str] = ()
    place: int = 100
    finding: Callable[[Mapping[str, Any]], Finding] | None = None
    files: Sequence[str | Path] | str | Path = ()
    summary: Mapping[str, str] | None = None
    leads: Sequence[str] = ()
    needs_direction: bool = False

    def leading(self, runs: Sequence[Mapping[str, Any]] = ()) -> list[Claim]:
        """Return the claims to lead with. One that none of `runs` could measure gives way.

        No verdict has a say in this. Of two claims with one path, `leads` means the first.
        """
        named = [next(c for c in self.claims if c.path == path) for path in self.leads]
        named = named or [c for c in self.claims if c.rule != "control"] or list(self.claims)
        unmeasured = [c for c in named[1:] if not any(look_up(run, c.path) for run in runs)]
        chosen = sorted(named, key=lambda claim: claim in unmeasured)[:_MOST_LEADING]
        return [claim for claim in named if claim in chosen]

    def summarised(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of `summary`, or the point values of up to ten of the claims."""
        if self.summary is not None:
            return {name: look_up(metrics, key) for name, key in self.summary.items()}
        paths = list(dict.fromkeys(claim.path for claim in self.claims))[:10]
        estimates = {path.replace(".", "_"): look_up(metrics, path) or {} for path in paths}
        values = {name: part.get("accuracy", part.get("value")) for name, part in estimates.items()}
        return values or {k: v for k, v in metrics.items() if not isinstance(v, Mapping)}

    def __post_init__(self) -> None:
        if not isinstance(self.needs, Mapping) or not all(
            isinstance(need, str | Measurement) for need in self.needs.values()
        ):
            raise TypeError('needs should name each argument\'s cache, as in {"trained": "d1_d2"}')
        if not isinstance(self.claims, Sequence) or not all(
            isinstance(claim, Claim) for claim in self.claims
        ):
            raise TypeError("claims should be a list of Claim")
        if not set(self.leads) <= {c.path for c in self.claims}:
            raise ValueError("leads should list the paths of some of the claims")
        try:
            inspect.signature(self.analyse).bind("prober", **self.needs)
        except TypeError as error:
            wanted = ", ".join(["prober", *self.needs])
            raise TypeError(f"analyse should take ({wanted}): {error}") from None
