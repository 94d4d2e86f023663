"""Train the vision model on `vision.source`, and write activations/resnet.zarr."""

from dataclasses import replace

from recency.activations.store import write_store
from recency.pipeline import chain, layout
from recency.pipeline.graph import Graph
from recency.plumbing.devices import announce, choose_device
from recency.plumbing.files import remove
from recency.plumbing.manifests import ORIGIN
from recency.settings.schema import RESNET
from recency.vision.experiment import train_and_stage


def run() -> None:
    """Train the ResNet on both halves of the classes, and cache its features."""
    with chain.making(Graph.cache, RESNET) as job:
        recipe, staging = job.graph.recipe, layout.SCRATCH / "capture" / RESNET
        remove(staging)
        device = choose_device(recipe.compute.device)
        announce("Training the ResNet", device)
        labels = train_and_stage(recipe.vision, recipe.seed, device, staging)
        labels = replace(labels, attributes={**labels.attributes, ORIGIN: job.origin})
        write_store(layout.cache_path(RESNET), staging, labels)
        remove(staging)
