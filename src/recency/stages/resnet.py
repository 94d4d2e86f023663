"""vision.source -> activations/resnet.zarr."""

from recency.activations.store import write_store
from recency.plumbing import layout
from recency.plumbing.devices import choose_device
from recency.plumbing.files import remove
from recency.recipe.schema import load_recipe
from recency.vision.experiment import train_and_stage


def run() -> None:
    """Train the ResNet on both halves of the classes, and cache its features."""
    recipe, staging = load_recipe(), layout.SCRATCH / "capture" / "resnet"
    remove(staging)
    device = choose_device(recipe.compute.device)
    labels = train_and_stage(recipe.vision, recipe.seed, device, staging)
    write_store(layout.cache_path("resnet"), staging, labels)
    remove(staging)
