"""The studies, what each reads, and the stamp that ties a result to its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recency.errors import RecencyError
from recency.files import hash_value
from recency.recipe.schema import Recipe

RESNET = "resnet"
MEASURED = {
    "self_report": ("d1_d2_asked", "mixed_asked"),
    "steering": ("d1_d2", "d1_d2_asked"),
    "conflict": ("d1_d2_contradicted", "d1_d2"),
}


@dataclass(frozen=True)
class Study:
    """`recency.studies.<module>.run` takes the caches, then the measurements, in this order."""

    question: str
    caches: tuple[str, ...] = ()
    measurements: tuple[str, ...] = ()


STUDIES = {
    "core": Study(
        "Can a probe tell early entities from late ones?",
        ("d1_d2", "mixed", "base", "d1_d2__embeddings_reset"),
    ),
    "six_cohorts": Study(
        "Does one direction order six cohorts?",
        ("six_d6", "six_d6__stand_for", "six_d6__name", "six_d6__who"),
    ),
    "three_cohorts": Study(
        "Does any pair's probe order three cohorts, and where do unseen entities fall?",
        ("three_d3", "three_d2"),
    ),
    "reexposure": Study("First exposure, or most recent?", ("three_d3", "three_d2_again")),
    "washout": Study("Does mixed training erase the signal?", ("d1_d2_washed__epochs",)),
    "statistics": Study("Do norms, angles or principal components differ?", ("d1_d2",)),
    "balancing": Study("Does the signal survive balancing simple statistics?", ("d1_d2",)),
    "datapoints": Study(
        "Are single training samples dated too?", ("facts_late__samples", "facts_washed__samples")
    ),
    "self_report": Study("Can the model say when it learned an alias?", (), ("self_report",)),
    "vision": Study("Does a ResNet date its classes?", (RESNET,)),
    "intervention": Study(
        "Does the model use the direction?", ("d1_d2_contradicted",), ("steering", "conflict")
    ),
    "origin": Study(
        "Which weights hold the signal, and how fine is the clock?",
        ("d1_d2__resets", "one_pass", "base"),
    ),
}


def find_study(recipe: Recipe, name: str) -> Study:
    if name in STUDIES:
        return STUDIES[name]
    if name in recipe.checkpoints:
        return Study(f"In which order does {name} hold its cohorts?", (name,))
    raise RecencyError(
        f"There is no study {name!r}. Choose from {', '.join(STUDIES)}, or name a checkpoint."
    )


def checkpoints_for(recipe: Recipe, name: str) -> list[str]:
    """Every checkpoint that the study trains, parents first."""
    study = find_study(recipe, name)
    ends = [recipe.view(cache).checkpoint for cache in study.caches if cache != RESNET]
    ends += [end for measurement in study.measurements for end in MEASURED[measurement]]
    return list(dict.fromkeys(step for end in ends for step in recipe.lineage(end)))


def ingredients(recipe: Recipe, name: str) -> dict[str, Any]:
    """The part of the recipe that can change the study's numbers."""
    if name == "vision":
        return recipe.model_dump(include={"seed", "vision", "probe"})
    parts = recipe.model_dump(include={"seed", "base", "data", "train", "capture", "probe"})
    rows = {row: recipe.checkpoints[row].model_dump() for row in checkpoints_for(recipe, name)}
    views = {view: recipe.view(view).model_dump() for view in find_study(recipe, name).caches}
    return {**parts, "checkpoints": rows, "views": views}


def stamp(recipe: Recipe, name: str) -> dict[str, str]:
    model = "resnet-26" if name == "vision" else recipe.base.source
    # The letter keeps YAML and DVC from reading a hash as a number.
    return {"model": model, "recipe": "r" + hash_value(ingredients(recipe, name))[:12]}


def is_current(metrics: Mapping[str, Any], recipe: Recipe, name: str) -> bool:
    return metrics.get("stamp", {}).get("recipe") == stamp(recipe, name)["recipe"]
