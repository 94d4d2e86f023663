"""Rules that span several keys of a recipe."""

from recency.errors import RecencyError
from recency.recipe.blocks import check_blocks
from recency.recipe.catalogue import RESNET, STUDIES, checkpoints_for
from recency.recipe.schema import BASE, MIN_COHORT, Recipe


def check_recipe(recipe: Recipe) -> None:
    _check_tree(recipe)
    _check_views(recipe)
    for study in recipe.studies:
        if recipe.studies.count(study) > 1:
            raise RecencyError(f"studies lists {study} twice. Remove one.")
        for name in checkpoints_for(recipe, study):
            needed = recipe.checkpoints[name].partition * MIN_COHORT
            if recipe.data.entities < needed:
                raise RecencyError(f"The study {study} needs data.entities of at least {needed}.")
            if recipe.data.aliases == "balanced":
                check_blocks(recipe.data, recipe.checkpoints[name].partition, study)
    if recipe.compute.sharding != "none":
        reason = (
            "Adafactor averages over whole rows and columns of each matrix, which a shard lacks"
            if recipe.train.optimizer == "adafactor"
            else "each process holds a whole copy of the model"
        )
        raise RecencyError(
            f"compute.sharding: {recipe.compute.sharding} is not supported: {reason}. Use none, "
            "with train.method=lora if the model does not fit on one GPU."
        )


def _check_tree(recipe: Recipe) -> None:
    for name, row in recipe.checkpoints.items():
        if name in (BASE, RESNET, *STUDIES) or "__" in name:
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
            "epoch": ("prompt", "layers", "tokens", "reset"),
            "sample": ("prompt", "tokens"),
            "reset": ("reset",),
        }.get(view.by or "", ())
        for key in unused:
            if getattr(view, key) not in (None, "nothing"):
                raise RecencyError(f"views.{name}: by: {view.by} chooses its own {key}. Remove it.")
