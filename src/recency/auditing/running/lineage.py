"""Find an audit's models, and where each of them stands in the run.

Only the record beside a log can confirm a model. Without one, the user's word places it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recency.auditing.inputs.items import Phase
from recency.auditing.options import Options
from recency.auditing.running.target import Loading, ModelLike, Target, find_target
from recency.models.loading import is_adapter
from recency.plumbing.errors import RecencyError
from recency.plumbing.paths import endings
from recency.recording.record import START, Mark, locate, read_record
from recency.recording.weights import same_weights


@dataclass(eq=False)
class Member:
    """One of an audit's models.

    Attributes:
        target: What loads it.
        mark: The moment at which the record has its weights, if it has them.
        name: The shortest ending of its path that tells it from the others, or its hub id.
    """

    target: Target
    mark: Mark | None
    name: str = ""


class Lineage:
    """The models of one audit.

    Attributes:
        log: The file of the documents, if they are given as one.
        marks: The record beside it; empty if there is none.
        model: The model under audit.
        baseline: The model to compare it with, if one was given or found.
        checkpoints: The other models that the user named, in that order.
    """

    def __init__(self, options: Options, how: Loading) -> None:
        if options.model is None:
            raise RecencyError("Name the model to audit.")
        self._options, self._how, self._found = options, how, dict[Path, Member]()
        given = options.documents
        self.log = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
        self.marks = read_record(self.log) if self.log else []
        named = options.checkpoints
        named = [named] if isinstance(named, str | os.PathLike) else list(named)
        self._tokenizer = None
        self.model = self._last_of(options.model, options.revision)
        self._tokenizer = self.model.target.tokenizer
        if not _holds_model(options.model) and trainer_checkpoints(options.model):
            named = named or [options.model]
        self.baseline = None
        if options.baseline_model is not None:
            self.baseline = self._last_of(options.baseline_model, options.baseline_revision)
        elif self.marks and not (self.model.mark and not self.place):
            self.baseline = self._recorded(self.marks[0])
        self._named = named
        self.checkpoints = list(dict.fromkeys(m for part in named for m in self._expanded(part)))

    @property
    def place(self) -> Mark | None:
        """The model's mark, if the record confirms that the logged training made it."""
        mark = self.model.mark
        return mark if mark and mark.step > self.marks[0].step else None

    @property
    def has_weights(self) -> bool:
        """Whether the record has any weights after the run's start, and so can deny a model."""
        return any(mark.weights and mark.step > self.marks[0].step for mark in self.marks)

    @property
    def is_descent(self) -> bool:
        """Whether the model was trained from the baseline, by the record or else by the user."""
        before = self.baseline and self.baseline.mark
        return not self.has_weights or bool(self.place and before and before.step < self.place.step)

    def moments(self, stages: Sequence[Phase]) -> dict[int, Member]:
        """Return the models that there are: 0 is before the stages, and n the end of the nth."""
        found: dict[int, Member | None] = {0: self.baseline}
        if self.place:
            starts = {mark.stage: mark for mark in self.marks if mark.event == START}
            starts[stages[0].name] = self.marks[0]
            found = {n: self._recorded(starts.get(s.name)) for n, s in enumerate(stages)}
        elif not self.has_weights:
            found |= self._by_word(stages[:-1])
        return {n: member for n, member in {**found, len(stages): self.model}.items() if member}

    def named(self, *others: Member) -> list[Member]:
        """Give every model its name, and return each once, with the audited one first."""
        every = [self.model, self.baseline, *self.checkpoints, *others]
        members = list(dict.fromkeys(filter(None, every)))
        local = {
            m: os.path.abspath(os.path.expanduser(m.target.name))
            for m in members
            if not m.target.revision
        }
        short = endings(local.values())
        for number, member in enumerate(members):
            name = short[local[member]] if member in local else member.target.name
            if name in [other.name for other in members[:number]]:
                name += f" ({member.target.revision[:7] or number + 1})"
            member.name = name
        return members

    def stage_order(self, names: Sequence[str]) -> list[str] | None:
        """Return the stages in turn, if each but the last has a checkpoint named after it."""
        known = {name.casefold(): name for name in names}
        ends = [known[n] for n in map(_folder_name, self._named) if n in known]
        rest = [name for name in names if name not in ends]
        return [*ends, *rest] if len(rest) <= 1 else None

    def _by_word(self, stages: Sequence[Phase]) -> dict[int, Member | None]:
        """Place the user's checkpoints at the ends of stages by name, by step, or else in turn."""
        ends = [(_folder_name(part), self._last_of(part)) for part in self._named]
        ends = [(name, end) for name, end in ends if end not in (self.model, self.baseline)]
        names = dict(ends)
        if len(self._named) == 1:  # Only within one Trainer's folder are these the log's steps.
            names |= {_folder_name(m.target.source): m for m in self.checkpoints}
        found = {
            number: names.get(stage.name.casefold()) or names.get(f"checkpoint-{stage.last:.0f}")
            for number, stage in enumerate(stages, 1)
        }
        if not any(found.values()) and len(ends) == len(stages):
            return {number: end for number, (_, end) in enumerate(ends, 1)}
        return found

    def _member(self, model: ModelLike, revision: str | None = None) -> Member:
        """Find a model and its mark. A folder that is named twice is one member."""
        own = None if self._tokenizer else self._options.tokenizer
        target = find_target(model, revision, self._how, own, self._tokenizer)
        key = target.source.resolve() if isinstance(target.source, Path) else Path(str(id(model)))
        if key not in self._found:
            mark = None
            if self.has_weights:
                mark = locate(self.marks, target.fingerprint)
                if not mark and same_weights(target.fingerprint, self.marks[0].weights):
                    mark = self.marks[0]  # the base under an adapter that cannot be merged
            self._found[key] = Member(target, mark)
        return self._found[key]

    def _last_of(self, model: ModelLike, revision: str | None = None) -> Member:
        """Take a Trainer's folder that holds no model for its last checkpoint of this run."""
        saved = [] if _holds_model(model) else trainer_checkpoints(model)
        recorded = (m for m in map(self._member, saved[::-1] if self.has_weights else ()) if m.mark)
        return next(recorded, None) or self._member(saved[-1] if saved else model, revision)

    def _expanded(self, part: ModelLike) -> Iterator[Member]:
        """Yield the models of a Trainer's folder, or one model, which may be a revision."""
        saved = trainer_checkpoints(part)
        yield from map(self._member, saved)
        if not isinstance(part, str | os.PathLike) or _holds_model(part):
            yield self._member(part)
        elif not saved and self.model.target.revision:
            yield self._member(self._options.model, str(part))
        elif not saved:
            raise RecencyError(f"{part} is no model's folder, and only a hub id has revisions.")

    def _recorded(self, start: Mark | None) -> Member | None:
        """Return a model with the weights at which a stage began: a known one, or one on disk."""
        if start is None or self.log is None:
            return None

        def fits(member: Member) -> bool:
            placed = member.mark and member.mark.step == start.step
            return bool(placed and same_weights(member.target.fingerprint, start.weights))

        if known := next(filter(fits, self._found.values()), None):
            return known
        places = [
            (m.model, m.revision) for m in self.marks[::-1] if m.step == start.step and m.model
        ]
        if base := self.model.target.base:  # An adapter's own stage began from the model under it.
            places.append((str(base), None))
        for name, revision in places:
            if name.startswith("./"):
                name = os.path.normpath(self.log.absolute().parent / name)
            with suppress(RecencyError):  # It may have been deleted, overwritten or never saved.
                if fits(member := self._member(name, revision)):
                    return member
        return None


def trainer_checkpoints(folder: object) -> list[Path]:
    """Return the checkpoint-N folders in a Trainer's output folder, oldest first, if it is one."""
    if not isinstance(folder, str | os.PathLike):
        return []
    paths = Path(folder).expanduser().glob("checkpoint-*")
    numbered = [path for path in paths if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(numbered, key=lambda path: int(path.name.partition("-")[2]))


def _folder_name(model: object) -> str:
    return Path(model).name.casefold() if isinstance(model, str | os.PathLike) else ""


def _holds_model(model: object) -> bool:
    folder = Path(model).expanduser() if isinstance(model, str | os.PathLike) else None
    return bool(folder and ((folder / "config.json").is_file() or is_adapter(folder)))
