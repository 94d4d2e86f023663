"""Check that the pretrained model can run here, and write models/base, a pointer to it."""

from typing import Any

from recency.corpus import cvdb
from recency.models.draws import record_draws
from recency.models.loading import (
    base_folder,
    load_tokenizer,
    random_model,
    weights_hash,
)
from recency.pipeline import chain, layout
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Graph
from recency.pipeline.needs import Needs
from recency.plumbing.devices import choose_device
from recency.plumbing.files import read_json, write_json
from recency.plumbing.hashing import hash_value
from recency.settings.schema import BASE, Recipe


def run() -> None:
    """Download the model, unless it cannot fit in memory, or its run on the disk."""
    with chain.making(Graph.checkpoint, BASE) as job:
        recipe, people = job.graph.recipe, job.graph.corpus().after[-1]
        folder = base_folder(recipe.base, weights=False)
        needs = Needs.of_pipeline(job.graph)
        needs.require_memory(choose_device(recipe.compute.device))
        needs.require_disk()
        load_tokenizer(folder)
        if recipe.data.source == "cvdb" and Lock().identity(people.name) != people.identity:
            cvdb.fetch()  # the download that is likelier to fail goes before the longer one
        write_json(layout.MODELS / BASE, {**recipe.base.model_dump(), **_weights(recipe)})


def _weights(recipe: Recipe) -> dict[str, Any]:
    """Identify the starting weights. Random ones are drawn again by every stage that needs them."""
    if layout.RECALLED_BASE.exists():  # Another CPU's draws round otherwise, and so would its hash.
        return read_json(layout.RECALLED_BASE)
    if recipe.train.init != "random":
        return {"weights": weights_hash(base_folder(recipe.base))}
    drawn = record_draws(random_model(base_folder(recipe.base, weights=False), recipe.seed))
    record = {"seed": recipe.seed, "fingerprint": drawn}
    return {"weights": hash_value(record), "drawn": record}
