"""Check the rules that span several keys of a recipe, which the schema alone cannot."""

import json
from contextlib import suppress
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.recipe.catalogue import Outline, split_kind, study_modules
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import locate
from recency.settings.blocks import check_blocks
from recency.settings.layers import select
from recency.settings.presets import find_preset
from recency.settings.schema import BASE, MIN_COHORT, RESNET, Recipe

# The pipeline's own stages, and the folder of shipped results.
RESERVED = (
    *(BASE, RESNET, "people", "corpus", "train", "capture", "view", "history", "publish"),
    *("reference", "summary"),
)
_WITH_NAMES = {"self_report", "conflict"}  # These measurements read names of any length.


def check_study(recipe: Recipe, name: str, outline: Outline) -> None:
    """Refuse a study that this recipe cannot run."""
    if name in RESERVED and name not in recipe.checkpoints or "__" in name:
        raise RecencyError(f"A study cannot be called {name}. Rename it.")
    for kind, *_ in outline.measurements.values():
        files = sorted((layout.package() / "measurements").glob("*.py"))
        kinds = [path.stem for path in files if b"\ndef measure(" in path.read_bytes()]
        if kind not in kinds and split_kind(kind)[0] != name:
            raise RecencyError(f"There is no measurement {kind!r}. Choose from {', '.join(kinds)}.")
    if recipe.data.aliases == "none" and (need := _beyond_names(recipe, outline)):
        setting = "data.documents" if recipe.data.documents else "data.aliases=none"
        raise RecencyError(f"The study {name} needs {need}, so it cannot run with {setting}.")
    if outline.needs_direction and (recipe.probe.kind == "mlp" or recipe.probe.pool):
        setting = f"probe.pool={recipe.probe.pool}" if recipe.probe.pool else "probe.kind=mlp"
        raise RecencyError(
            f"The study {name} needs a linear probe's direction at one token, so it cannot run "
            f"with {setting}."
        )
    for checkpoint in outline.trains(recipe):
        partition = recipe.checkpoints[checkpoint].partition
        if recipe.data.entities < (needed := partition * MIN_COHORT):
            raise RecencyError(f"The study {name} needs data.entities of at least {needed}.")
        if recipe.data.aliases == "balanced":
            check_blocks(recipe.data, partition, name)


def _beyond_names(recipe: Recipe, outline: Outline) -> str | None:
    """Name what a study needs that real names or documents do not have, if anything."""
    kinds = {kind for kind, *_ in outline.measurements.values() if not split_kind(kind)[0]}
    if kinds - {"readers"} - (set() if recipe.data.documents else _WITH_NAMES):
        return "made-up aliases"
    rows = [recipe.checkpoints[name] for name in outline.trains(recipe)]
    by_fact = any(recipe.view(name).by == "sample" for name in outline.caches.values())
    by_fact |= any((part.task, part.facts) != ("facts", "all") for r in rows for part in r.mixture)
    by_fact |= any(isinstance(row.track, list) for row in rows)
    return "aliases with several facts each" if recipe.data.documents and by_fact else None


def check_layers(recipe: Recipe) -> None:
    """Refuse a layer that the pinned model lacks, where its depth is known without loading it."""
    chosen = {"capture.layers": recipe.capture.layers}
    chosen |= {
        f"views.{name}.layers": view.layers for name, view in recipe.views.items() if view.layers
    }
    lists = {key: layers for key, layers in chosen.items() if layers != "all"}
    if not lists or not (depth := _depth(recipe)):
        return
    for key, layers in lists.items():
        try:
            select(layers, depth, "layer")
        except RecencyError as error:
            raise RecencyError(f"{key}: {error}") from None


def _depth(recipe: Recipe) -> int | None:
    """Return the model's number of blocks, or None if only loading the model would tell.

    With None, the layers are checked by the first training stage, which has transformers.
    """
    if preset := find_preset(recipe.model):
        return preset.shape.layers
    path = locate(recipe.model) / "config.json"
    if not recipe.base.local:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(recipe.model, "config.json", revision=recipe.base.revision)
        path = Path(str(cached))
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes()).get("num_hidden_layers")
    return None


def check_recipe(recipe: Recipe) -> None:
    """Refuse values that are each valid but do not go together."""
    _check_tree(recipe)
    _check_views(recipe)
    for study in recipe.studies:
        if recipe.studies.count(study) > 1:
            raise RecencyError(f"studies lists {study} twice. Remove one.")
    if (
        recipe.data.aliases == "none"
        and recipe.data.source == "generated"
        and not recipe.data.documents
    ):
        raise RecencyError(
            "Generated people have no real names. Set data.source to a table or cvdb."
        )
    if recipe.train.init == "random" and recipe.train.method == "lora":
        raise RecencyError("An adapter cannot train random weights. Set train.method=full.")
    compute = recipe.compute
    if compute.sharding == "deepspeed":
        raise RecencyError(
            "compute.sharding: deepspeed is not supported: it flattens matrices, and Adafactor "
            "needs their rows. Use fsdp."
        )
    if compute.sharding == "fsdp" and compute.compile:
        raise RecencyError("compute.compile does not work with compute.sharding. Set it to false.")
    if compute.jobs > 1 and (compute.processes > 1 or compute.launcher):
        raise RecencyError("With several processes, one stage runs at a time. Set compute.jobs=1.")
    if compute.sharding == "fsdp" and compute.processes == 1 and not compute.launcher:
        raise RecencyError(
            "compute.sharding: fsdp spreads a model over several processes. Set compute.processes "
            "to your number of GPUs, or compute.sharding to none."
        )


def _check_tree(recipe: Recipe) -> None:
    taken = (BASE, RESNET, *study_modules())
    for name, row in recipe.checkpoints.items():
        if name in taken or "__" in name:
            raise RecencyError(
                f"checkpoints.{name}: a study has this name, or it has __. Rename it."
            )
        recipe.lineage(name)
        if row.parent != BASE and recipe.checkpoints[row.parent].partition != row.partition:
            raise RecencyError(
                f"checkpoints.{name}: its partition differs from its parent's, so D1 would mean "
                "two groups of entities. Use one partition along a history."
            )


def _check_views(recipe: Recipe) -> None:
    for name, view in recipe.views.items():
        recipe.lineage(view.checkpoint)
        if name != BASE and not name.startswith(f"{view.checkpoint}__"):
            raise RecencyError(f"views.{name}: name it {view.checkpoint}__<view>.")
        row = recipe.checkpoints.get(view.checkpoint)
        if view.by == "epoch" and not (row and row.track):
            raise RecencyError(f"views.{name}: by: epoch needs track: true on its checkpoint.")
        unused = {
            "epoch": ("prompt", "layers", "tokens", "reset", "site"),
            "sample": ("prompt", "tokens"),
            "reset": ("reset",),
        }.get(view.by or "", ())
        for key in unused:
            if getattr(view, key) not in (None, "nothing"):
                raise RecencyError(f"views.{name}: by: {view.by} chooses its own {key}. Remove it.")
