"""models/<checkpoint> -> activations/<name>.zarr."""

from recency.activations.store import write_store
from recency.activations.views import ViewJob
from recency.corpus.store import load_corpus
from recency.models.checkpoints import open_checkpoint
from recency.models.processes import delegate, join
from recency.plumbing import layout
from recency.plumbing.files import remove
from recency.recipe.schema import load_recipe


def run(name: str) -> None:
    """Write the cache of the checkpoint or view `name`."""
    recipe = load_recipe()
    view = recipe.view(name)
    recipe.lineage(view.checkpoint)
    if delegate(recipe.compute, "capture", name):
        return
    processes, staging = join(recipe.compute), layout.SCRATCH / "capture" / name
    if processes.leads:
        remove(staging)
    processes.wait()
    checkpoint, corpus = open_checkpoint(view.checkpoint), load_corpus(layout.CORPUS)
    try:
        staged, labels = ViewJob(view, checkpoint, corpus, recipe, processes, staging).run()
        processes.wait()
        processes.leave()
        if processes.leads:
            write_store(layout.cache_path(name), staged, labels)
    finally:
        if processes.leads:
            remove(staging)
