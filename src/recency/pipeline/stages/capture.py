"""Capture a checkpoint's activations into activations/<name>.zarr."""

from dataclasses import replace

from recency.activations.store import write_store
from recency.activations.views import ViewJob
from recency.corpus.store import load_corpus
from recency.models.checkpoints import open_checkpoint
from recency.models.processes import join
from recency.pipeline import chain, layout
from recency.pipeline.graph import Graph
from recency.pipeline.stages.launching import delegate
from recency.plumbing.devices import announce
from recency.plumbing.files import remove
from recency.plumbing.manifests import ORIGIN


def run(name: str) -> None:
    """Write the cache of the checkpoint or view `name`."""
    with chain.making(Graph.cache, name) as job:
        if not delegate(job.graph.recipe.compute, "capture", name):
            _capture(name, job)


def _capture(name: str, job: chain.Making) -> None:
    recipe, view = job.graph.recipe, job.graph.recipe.view(name)
    processes, staging = join(recipe.compute), layout.SCRATCH / "capture" / name
    if processes.leads:
        announce(f"Capturing {name}", processes.device)
        remove(staging)
    processes.wait()
    checkpoint, corpus = (
        open_checkpoint(layout.MODELS / view.checkpoint),
        load_corpus(layout.CORPUS),
    )
    try:
        staged, labels = ViewJob(view, checkpoint, corpus, recipe, processes, staging).run()
        processes.wait()
        processes.leave()
        if processes.leads:
            labels = replace(labels, attributes={**labels.attributes, ORIGIN: job.origin})
            write_store(layout.cache_path(name), staged, labels)
    finally:
        if processes.leads:
            remove(staging)
