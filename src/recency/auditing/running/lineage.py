"""Find an audit's models, and where each of them stands in the run that the log describes.

With a record, a model is placed by its weights. Without one, only a `Trainer`'s own checkpoints can
be placed, by the state that it saved beside them.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from recency.auditing.options import Options
from recency.auditing.running.target import Loading, ModelLike, Target, find_target
from recency.auditing.running.trainer_state import State, read_state, same_run, trainer_checkpoints
from recency.models.loading import is_adapter
from recency.plumbing.errors import RecencyError
from recency.recording.record import START, Mark, locate, read_record
from recency.recording.weights import same_weights


@dataclass
class Lineage:
    """The models of one audit.

    Attributes:
        options: The audit's options.
        how: How to load and run the models.
        marks: The record beside the log; empty if there is none.
        targets: The "model", and any "baseline" and "control".
        place: The model's own mark, if the record has its weights.
        since: The step at which the baseline stands, if the record confirms it.
        checkpoints: The checkpoints to follow, by label.
        steps: The log's step at each of those that could be placed, by label.
        left_out: Why each other checkpoint is not followed, by label.
    """

    options: Options
    how: Loading
    marks: list[Mark] = field(default_factory=list)
    targets: dict[str, Target] = field(default_factory=dict)
    place: Mark | None = None
    since: int | None = None
    checkpoints: dict[str, Target] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    _folders: dict[Path, Target] = field(default_factory=dict)

    def __post_init__(self) -> None:
        options = self.options
        if options.model is None:
            raise RecencyError("Name the model to audit.")
        self.marks = read_record(self.log) if self.log else []
        model, series = options.model, self._named
        if (saved := trainer_checkpoints(model)) and not _holds_model(saved[0].parent):
            model, series = self._last_of(saved), series or [model]
        self.targets["model"] = find_target(model, options.revision, self.how, options.tokenizer)
        self.place = self._locate(self.model)
        named = {
            "baseline": (options.baseline_model, options.baseline_revision),
            "control": (options.control_model, options.control_revision),
        }
        for role, (other, revision) in named.items():
            if other is not None:
                self.targets[role] = self._find(other, revision)
        if self.place:
            self._place_baseline(self.place)
        for label, target in self._labelled(series):
            self._place_checkpoint(label, target)
        if self.place and options.entities is None:
            self._find_stage_ends(self.place)

    @property
    def log(self) -> Path | None:
        """The log's file, if it is given as one."""
        return log_file(self.options)

    @property
    def _named(self) -> list[ModelLike]:
        given = self.options.checkpoints
        return [given] if isinstance(given, str | os.PathLike) else list(given)

    @property
    def model(self) -> Target:
        """The model under audit."""
        return self.targets["model"]

    @property
    def has_weights(self) -> bool:
        """Whether the record has any weights after the run's start."""
        return any(mark.weights and mark.step > self.marks[0].step for mark in self.marks)

    @cached_property
    def state(self) -> State:
        """The Trainer's state for the model: its own, or that of a checkpoint with its weights."""
        if own := read_state(self.model.source):
            return own
        for folder in (self.model.source, *self._named):
            paths: list[ModelLike] = [*trainer_checkpoints(folder)] or [folder]
            for path in reversed(paths):
                state = read_state(Path(path).expanduser()) if isinstance(path, str | Path) else {}
                if state and same_weights(self.model.fingerprint, self._find(path).fingerprint):
                    return state
        return {}

    def _find(self, model: ModelLike, revision: str | None = None) -> Target:
        if not isinstance(model, str | os.PathLike) or revision or not Path(model).is_dir():
            return find_target(model, revision, self.how, spare=self.model.tokenizer)
        if (folder := Path(model).resolve()) not in self._folders:
            self._folders[folder] = find_target(model, None, self.how, spare=self.model.tokenizer)
        return self._folders[folder]

    def _locate(self, target: Target) -> Mark | None:
        recorded = any(mark.weights for mark in self.marks)
        return locate(self.marks, target.fingerprint) if recorded else None

    def _last_of(self, saved: list[Path]) -> Path:
        """Return the last checkpoint of a Trainer's folder, which two runs may have used."""
        for path in reversed(saved) if self.has_weights else ():
            if self._locate(find_target(path, None, self.how, self.options.tokenizer)):
                return path
        last = read_state(saved[-1])
        if other := next((path for path in saved if not same_run(read_state(path), last)), None):
            raise RecencyError(
                f"{other} and {saved[-1]} are of different runs. Name the checkpoint to audit."
            )
        return saved[-1]

    def _stage_starts(self, place: Mark) -> list[Mark]:
        """Return the marks at which the stages up to the model's began."""
        starts = [mark for mark in self.marks if mark.event == START]
        return [mark for mark in starts if mark.step < place.step] or starts[:1]

    def _place_baseline(self, place: Mark) -> None:
        """Take the baseline from the record, or refuse one at which no stage began."""
        starts = self._stage_starts(place)
        if "baseline" not in self.targets:
            if place.step > starts[0].step and (found := self._recorded(starts[0].step)):
                self.targets["baseline"], self.since = found, starts[0].step
            return
        baseline = self.targets["baseline"]
        if own := self._locate(baseline):
            start = next((m for m in starts if m.step == own.step), None)
        else:
            start = next((m for m in starts if same_weights(baseline.fingerprint, m.weights)), None)
        if start:
            self.since = start.step
            return
        where = "is not in the log's record"
        if own:
            where = f"has the weights of step {own.step}, and the model those of step {place.step}"
        advice = f"Name the model that the run started from, which it knew as {starts[0].model}"
        if own and own.step > place.step:
            advice = "Swap the two"
        raise RecencyError(f"The baseline {baseline.name} {where}. {advice}.")

    def _recorded(self, step: int) -> Target | None:
        """Return a model that still has the weights of `step`, where the record says they were."""
        assert self.log
        marks = sorted((m for m in self.marks if m.step == step), key=lambda m: m.event == START)
        places = [(m.model, m.revision) for m in marks if m.model]
        if self.model.base:  # An adapter's own stage began from the model under it.
            places.append((str(self.model.base), None))
        for name, revision in dict.fromkeys(places):
            with suppress(RecencyError):  # It may have been deleted, overwritten or never saved.
                local = name.startswith("./")
                if local and not (self.log.parent / name).is_dir():
                    continue
                path = os.path.normpath(self.log.parent / name)
                target = self._find(path) if local else self._find(name, revision)
                own = self._locate(target)
                if own.step == step if own else locate(marks, target.fingerprint):
                    return target
        return None

    def _labelled(self, series: Sequence[ModelLike]) -> Iterator[tuple[str, Target]]:
        """Yield checkpoints from Trainer's folders, models, and revisions of the audited model."""
        for part in series:
            models: list[ModelLike] = [*trainer_checkpoints(part)] or [part]
            for one in models:
                number = len(self.checkpoints) + len(self.left_out) + 1
                if not isinstance(one, str | os.PathLike):
                    label, target = f"model {number}", self._find(one)
                elif Path(one).expanduser().is_dir():
                    label, target = Path(one).name, self._find(one)
                elif self.model.revision:
                    label, target = str(one), self._find(self.options.model, str(one))
                else:
                    raise RecencyError(
                        f"There is no folder {one}, and only a hub id has revisions. Check it."
                    )
                taken = label in self.checkpoints or label in self.left_out
                yield f"{label} ({number})" if taken else label, target

    def _place_checkpoint(self, label: str, target: Target) -> None:
        step, doubt = None, ""
        if self.place:
            if (own := self._locate(target)) is None:
                doubt = "its weights are not in the log's record"
            elif (step := own.step) > self.place.step:
                doubt = "it is later than the model"
        elif state := read_state(target.source):
            step = state["global_step"]
            if not self.state:
                doubt = "nothing shows that it is of the model's run, for the log has no record"
            elif not same_run(state, self.state):
                doubt = "its trainer_state.json is of another run"
            elif step > self.state["global_step"]:
                doubt = "it is later than the model"
        if doubt:
            self.left_out[label] = doubt
            return
        self.checkpoints[label] = target
        if step is not None:
            self.steps[label] = step

    def _find_stage_ends(self, place: Mark) -> None:
        """Add the models at which stages began, unless the user has named them."""
        for start in self._stage_starts(place):
            known = start.step == self.since or start.step in self.steps.values()
            if not known and start.step < place.step and (found := self._recorded(start.step)):
                label = f"start of stage {start.stage}"
                self.checkpoints[label], self.steps[label] = found, start.step


def log_file(options: Options) -> Path | None:
    """Return the file of an audit's log, if it is given as one."""
    given = options.documents
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else None


def _holds_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() or is_adapter(folder)
