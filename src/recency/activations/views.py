"""Stage and label the cache that a view of a checkpoint asks for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from recency.activations import tracking
from recency.activations.capture import capture
from recency.activations.positions import Frame, Probed, probed_texts
from recency.activations.store import Labelled, Labels, require_room
from recency.corpus.schedule import Schedule, count_exposures
from recency.corpus.store import ALIASES, Corpus, cohort_name
from recency.corpus.templates import fill, probe_prompt
from recency.models.anatomy import blocks, reset_to, trimmed
from recency.models.checkpoints import TRACKED, Checkpoint
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.models.sites import site_width
from recency.plumbing.disk import require_disk
from recency.plumbing.manifests import read_manifest
from recency.settings.layers import select
from recency.settings.schema import Group, Recipe, View

_BASE_PARTITION = 2


@dataclass
class ViewJob:
    """The work of capturing one view of one checkpoint.

    Attributes:
        view: The prompt, layers, tokens and resets that the cache should hold.
        checkpoint: The checkpoint that the view names.
        corpus: The entities to ask about.
        recipe: The recipe that trained the checkpoint, which also has the capture's defaults.
        processes: The processes that share out the batches.
        staging: The folder into which every process writes its batches.
    """

    view: View
    checkpoint: Checkpoint
    corpus: Corpus
    recipe: Recipe
    processes: ProcessGroup
    staging: Path

    def run(self) -> tuple[Path, Labels]:
        """Run the model, and return the folder of staged batches and the labels of their cache."""
        if self.view.by == "epoch":
            return self.checkpoint.folder / TRACKED, self._epochs()
        return self.staging, self._samples() if self.view.by == "sample" else self._prompts()

    @cached_property
    def _runner(self) -> Runner:
        vocabulary = self.corpus.softmax_tokens(self.recipe.train.softmax)
        return Runner(self.checkpoint.model().to(self.processes.device), vocabulary)

    def _prompts(self) -> Labels:
        view, defaults = self.view, self.recipe.capture
        prompt = probe_prompt(view.prompt or defaults.prompt)
        groups, base = list(get_args(Group)) if view.by else [view.reset], None
        if groups != ["nothing"]:  # first, so that two whole models are never held
            base = trimmed(self.checkpoint.first_model(self.recipe.train.init), groups)
        tokenizer, model = self.checkpoint.tokenizer(), self._runner.model
        tokens = view.tokens or (None if view.by else defaults.tokens)
        kept = len(blocks(model)), view.layers or defaults.layers, tokens
        frame, texts = probed_texts(self.corpus, tokenizer, prompt, *kept, whole=not view.prompt)
        self._require_room(frame, len(groups))
        for index, group in enumerate(groups):
            with reset_to(model, base, group):
                self._capture(texts, frame, index)
        return self._labels(frame, prompt, ("reset", groups) if view.by else None)

    def _samples(self) -> Labels:
        depth, trained = len(blocks(self._runner.model)), self.corpus.trained()
        layers = select(self.view.layers or self.recipe.capture.layers, depth, "layer")
        texts = ["[alias end]", "[prompt end]", "[sample end]"]
        frame = Frame(depth, layers, [0, 1, 2], texts, [True] * 3, last_token=2)
        slots, tokenizer = range(self.corpus.trained_facts), self.checkpoint.tokenizer()
        self._require_room(frame, len(slots))
        for slot in slots:
            part = trained[trained["slot"] == slot]
            examples = self.corpus.ask(tokenizer, list(part["question"]), list(part["answer"]))
            ends = [[e.alias.stop - 1, e.answer - 1, len(e.tokens) - 1] for e in examples]
            self._capture([Probed([e.tokens for e in examples], np.array(ends))], frame, slot)
        halves = {half: set(self.corpus.trained(half)["slot"]) for half in ("early", "late")}
        phases = [next((h for h in halves if slot in halves[h]), "neither") for slot in slots]
        more = {
            "fact": (("entity", "sample"), trained["fact"].to_numpy().reshape(-1, len(slots))),
            "phase": (("sample",), phases),
        }
        return self._labels(frame, None, ("sample", list(slots)), more)

    def _epochs(self) -> Labels:
        tracked = self.checkpoint.folder / TRACKED
        size = sum(path.stat().st_size for path in tracked.iterdir())
        require_disk(self.staging, size, "This activation cache", "lower data.entities")
        frame, prompt = tracking.read_frame(tracked)
        row = self.recipe.checkpoints[self.view.checkpoint]
        if row.track is not True:
            schedule = Schedule(self.corpus, row, self.recipe.train, self.recipe.seed, 0)
            epochs = np.array(schedule.tracked_steps) / schedule.steps_per_epoch
            scores = tracking.read_scores(tracked, len(epochs))
            return self._labels(frame, prompt, ("epoch", epochs.astype(np.float32)), scores)
        curves = pd.DataFrame(read_manifest(self.checkpoint.folder, "checkpoint", False)["curves"])
        losses = curves[curves["measure"] == "validation_loss"]
        losses = losses.pivot(index="epoch", columns="cohort", values="value")
        more = {f"validation_loss_{name}": (("epoch",), losses[name]) for name in losses}
        return self._labels(frame, prompt, ("epoch", list(losses.index)), more)

    def _require_room(self, frame: Frame, slices: int) -> None:
        hidden = site_width(self._runner.model, self.recipe.site(self.view))
        smaller = "lower data.entities, or keep fewer capture.layers or capture.tokens"
        require_room(self.staging, frame, slices * len(self.corpus.entities), hidden, smaller)

    def _capture(self, texts: list[Probed], frame: Frame, index: int) -> None:
        capture(
            self._runner,
            texts,
            frame.layers,
            self.staging,
            index,
            site=self.recipe.site(self.view),
            statistics=self.view.by is None,
            processes=self.processes,
            batch=self.recipe.compute.micro_batch,
            label=self.view.checkpoint if self.processes.leads else None,
        )

    def _labels(
        self, frame: Frame, prompt: str | None, by: Any, more: Labelled | None = None
    ) -> Labels:
        checkpoint, aliases = self.checkpoint, self.corpus.entities["alias"].tolist()
        partition = checkpoint.history[-1]["partition"] if checkpoint.history else _BASE_PARTITION
        marked = self.corpus.subjects == ALIASES
        attributes = {
            "prompt": fill(prompt, "{alias}", marked)[0] if prompt else "[each training sample]",
            "model": checkpoint.base.source,
            "revision": checkpoint.base.revision,
            "weights_hash": checkpoint.weights,
            "checkpoint": checkpoint.name,
            "reset": self.view.reset,
            "site": self.recipe.site(self.view),
            "history": checkpoint.history,
            "softmax": self.recipe.train.softmax,
            "cohort_names": [cohort_name(number + 1) for number in range(partition)],
        }
        if not marked:
            attributes["subjects"] = self.corpus.subjects
        cohorts = [cohort_name(number) for number in self.corpus.cohorts(partition)]
        by_entity = count_exposures(
            self.corpus, checkpoint.history, self.recipe.train, self.recipe.seed
        )
        by_entity["last_step"] = checkpoint.last_step(len(aliases))
        if self.corpus.blocks is not None:
            by_entity["block"] = self.corpus.blocks
        coordinates = {name: (("entity",), values) for name, values in by_entity.items()}
        return Labels(frame, aliases, cohorts, attributes, by, {**coordinates, **(more or {})})
