"""Derive the stages that studies and caches need, each with its inputs, outputs and identity."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from recency.pipeline import layout
from recency.pipeline.methods import Methods
from recency.pipeline.recipe.catalogue import HISTORY, Outline, blamed, split_kind
from recency.plumbing.hashing import hash_value
from recency.settings.schema import BASE, RESNET, Recipe


@dataclass(frozen=True)
class Stage:
    """One DVC stage. It reruns when its `identity` or the content of one of its `deps` changes.

    Attributes:
        name: What DVC calls it, such as train@d1.
        command: The arguments of `recency stage` that run it.
        after: The stages whose outputs it reads.
        outs: What it writes. Later stages read the first.
        method: The identity of its code, from `Methods.of`.
        settings: The values of the recipe that can change its output, as plain JSON.
    """

    name: str
    command: str
    after: tuple["Stage", ...]
    outs: tuple[Path, ...]
    method: str
    settings: Any

    @property
    def kind(self) -> str:
        """The name of the module in `recency.pipeline.stages` that does this stage's work."""
        return self.command.split()[0]

    @property
    def deps(self) -> list[str]:
        """The paths that this stage reads: the first output of each stage before it."""
        return [stage.outs[0].as_posix() for stage in self.after]

    @property
    def identity(self) -> str:
        """The stage's method, followed by a hash of the settings that can change its output."""
        return f"{self.method}-{hash_value(self.settings)[:12]}"

    def upstream(self) -> dict[str, "Stage"]:
        """Return this stage and all that lead to it, by name, in an order that can run."""
        stages, waiting = {}, [self]
        while waiting:
            if (stage := waiting.pop()).name not in stages:
                stages[stage.name] = stage
                waiting += stage.after
        before = {name: [earlier.name for earlier in stage.after] for name, stage in stages.items()}
        return {name: stages[name] for name in TopologicalSorter(before).static_order()}


class Graph:
    """Makes the stages of one recipe.

    Attributes:
        recipe: The resolved and pinned parameters.
        outlines: What each study that it may be asked for needs, by the study's name.
        methods: The identities of the code.
        refusals: Why each other study that it was asked about cannot run, by the study's name.
    """

    def __init__(self, recipe: Recipe, outlines: Mapping[str, Outline], methods: Methods) -> None:
        self.recipe, self.outlines, self.methods = recipe, outlines, methods
        self.refusals: dict[str, str] = {}

    def _settings(self, *keys: str) -> dict[str, Any]:
        return {key: self.methods.settings(getattr(self.recipe, key)) for key in keys}

    def _rows(self, names: list[str]) -> dict[str, Any]:
        return {name: self.methods.settings(self.recipe.checkpoints[name]) for name in names}

    def _single(self, kind: str, after: tuple[Stage, ...], out: Path, settings: Any) -> Stage:
        return Stage(kind, kind, after, (out,), self.methods.of(kind), settings)

    def _study_method(self, kind: str, study: str) -> str:
        """Identify a stage that runs a study's code, which may read the study's files."""
        outline = self.outlines[study]
        if study in self.recipe.studies:  # any other is merely out of date without its files
            with blamed(study):
                outline.require_files()
        return self.methods.of(kind, outline.module, files=outline.files)

    def corpus(self) -> Stage:
        """Return the stage that writes the corpus. It follows the people, not their source."""
        data = self._settings("data")["data"]
        # After the base model, so that one which cannot run is refused before any download.
        people = self._single(
            "people", (self.checkpoint(BASE),), layout.PEOPLE, self._settings("seed", "data")
        )
        made = {key: value for key, value in data.items() if key not in ("source", "sha256")}
        if "documents" in made:
            made["documents"] = True
        return self._single(
            "corpus", (*people.after, people), layout.CORPUS, [self.recipe.seed, made]
        )

    def checkpoint(self, name: str) -> Stage:
        """Return the stage that writes models/<name>."""
        recipe = self.recipe
        if name == BASE:
            settings = {**self._settings("base"), "method": recipe.train.method}
            if recipe.train.init == "random":
                settings["seed"] = recipe.seed
            return self._single(BASE, (), layout.MODELS / BASE, settings)
        rows = self._rows(recipe.lineage(name))
        row, settings = recipe.checkpoints[name], self._settings("seed", "base", "train")
        if row.track:
            read = self.methods.settings(recipe.capture)
            settings |= {key: read[key] for key in ("prompt", "site") if key in read}
        return Stage(
            f"train@{name}",
            f"train {name}",
            (self.corpus(), self.checkpoint(row.parent)),
            (layout.MODELS / name, layout.CURVES / f"{name}.csv"),
            self.methods.of("train", variant=recipe.train.precision),
            [settings, rows],
        )

    def cache(self, name: str) -> Stage:
        """Return the stage that writes activations/<name>.zarr."""
        recipe, path = self.recipe, layout.cache_path(name)
        if name == RESNET:
            return self._single(RESNET, (), path, self._settings("seed", "vision"))
        view = recipe.view(name)
        return Stage(
            f"{'view' if name in recipe.views else 'capture'}@{name}",
            f"capture {name}",
            (self.corpus(), self.checkpoint(view.checkpoint)),
            (path,),
            self.methods.of("capture"),
            [self._settings("base", "capture"), recipe.train.softmax, self.methods.settings(view)],
        )

    def measurement(self, kind: str, *checkpoints: str) -> Stage:
        """Return the stage that takes a built-in or a study's own measurement of `checkpoints`."""
        recipe, (study, _) = self.recipe, split_kind(kind)
        prompt = self.methods.settings(recipe.capture)["prompt"]
        return Stage(
            f"measure__{kind}@{'__'.join(checkpoints)}",  # a study may have the name `kind`
            f"measure {kind} {' '.join(checkpoints)}",
            (self.corpus(), *map(self.checkpoint, checkpoints)),
            (layout.measurement_path(kind, *checkpoints),),
            self._study_method("measure", study)
            if study
            else self.methods.of("measure", f"recency.measurements.{kind}"),
            [self._settings("seed", "base"), recipe.train.softmax, prompt],
        )

    def _inputs(self, study: str) -> tuple[Stage, ...]:
        outline = self.outlines[study]
        measured = (self.measurement(*parts) for parts in outline.measurements.values())
        return (*map(self.cache, outline.caches.values()), *measured)

    def analysis(self, study: str) -> Stage:
        """Return the stage that writes results/<study>."""
        return Stage(
            f"history@{study}" if self.outlines[study].module == HISTORY else study,
            f"analyse {study}",
            self._inputs(study),
            (layout.RESULTS / study,),
            self._study_method("analyse", study),
            self.stamp(study),
        )

    def study(self, name: str) -> Stage:
        """Return the last stage of a study, which writes its metrics and figures."""
        outs: tuple[Path, ...] = (layout.METRICS / f"{name}.json", layout.FIGURES / name)
        outs += (layout.SUMMARIES / f"{name}.json",)
        method = self._study_method("publish", name)
        return Stage(
            f"publish@{name}", f"publish {name}", (self.analysis(name),), outs, method, None
        )

    def ingredients(self, study: str) -> dict[str, Any]:
        """Return the part of the recipe that can change the study's numbers."""
        recipe, outline = self.recipe, self.outlines[study]
        caches = [name for name in outline.caches.values() if name != RESNET]
        parts = self._settings("seed", "probe")
        if RESNET in outline.caches.values():
            parts |= self._settings("vision")
        if outline.uses_language:
            parts |= self._settings("base", "data", "train", "capture")
            parts["checkpoints"] = self._rows(outline.trains(recipe))
            parts["views"] = {name: self.methods.settings(recipe.view(name)) for name in caches}
        return parts

    def stamp(self, study: str) -> dict[str, str]:
        """Return what ties a study's result to its model, its recipe and all the code behind it."""
        outline = self.outlines[study]
        stages = (stage for end in self._inputs(study) for stage in end.upstream().values())
        code = {
            stage.name.split("@")[0].replace("view", "capture"): stage.method for stage in stages
        }
        code["analyse"] = self._study_method("analyse", study)
        # The letters keep YAML and DVC from reading a hash as a number.
        return {
            "model": self.recipe.base.source if outline.uses_language else "resnet-26",
            "recipe": "r" + hash_value(self.ingredients(study))[:12],
            "code": "c" + hash_value(code)[:12],
        }


def is_current(metrics: Mapping[str, Any], stamp: Mapping[str, str]) -> bool:
    """Say whether a study's metrics carry every part of `stamp`."""
    return all(metrics.get("stamp", {}).get(key) == value for key, value in stamp.items())
