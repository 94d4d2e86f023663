"""Train one checkpoint from its parent, and write models/<name> and curves/<name>.csv."""

import sys

from recency.activations.positions import check_capture
from recency.activations.tracking import Tracker
from recency.corpus.store import load_corpus
from recency.models.checkpoints import TRACKED, open_checkpoint
from recency.models.loading import base_folder, read_shape
from recency.models.memory import fitting_batch
from recency.models.precision import precision_name
from recency.models.processes import join
from recency.pipeline import chain, layout
from recency.pipeline.graph import Graph
from recency.pipeline.needs import Needs
from recency.pipeline.stages.launching import delegate
from recency.plumbing.devices import announce
from recency.plumbing.disk import require_disk
from recency.plumbing.files import read_json, remove, remove_drafts, replacing, write_json
from recency.plumbing.hashing import hash_value
from recency.plumbing.manifests import MANIFEST, ORIGIN
from recency.settings.footprint import tracked_disk, training_disk
from recency.training.job import train_checkpoint


def run(name: str) -> None:
    """Train the row `name`, resuming if a run of the same recipe was killed."""
    with chain.making(Graph.checkpoint, name) as job:
        if not delegate(job.graph.recipe.compute, "train", name):
            _train(name, job)


def _train(name: str, job: chain.Making) -> None:
    recipe = job.graph.recipe
    processes, row = join(recipe.compute), recipe.checkpoints[name]
    shape = read_shape(base_folder(recipe.base, weights=False), [recipe.capture.site])
    Needs(recipe, shape, [job.graph.checkpoint(name)]).require_memory(processes.device)
    # Sharded processes must agree on their number of passes, so there the user chooses.
    chosen = recipe.compute.micro_batch or recipe.compute.sharding == "fsdp"
    if not chosen and (size := fitting_batch(shape, recipe, processes.device)):
        print(f"To fit the free memory, {size} samples go at a time.", file=sys.stderr)
        compute = recipe.compute.model_copy(update={"micro_batch": size})
        recipe = recipe.model_copy(update={"compute": compute})
    corpus, parent = load_corpus(layout.CORPUS), open_checkpoint(layout.MODELS / row.parent)
    tokenizer = parent.tokenizer()
    check_capture(recipe.capture, corpus, tokenizer, shape.layers)

    # DVC deletes outputs before a stage runs, so unfinished work waits in a folder whose name
    # covers everything that the weights depend on.
    home = layout.SCRATCH / "train" / name
    precision = precision_name(processes.device, recipe.train.precision)
    scratch = home / hash_value([job.origin, corpus.digest, parent.weights, precision])[:16]
    if processes.leads:
        announce(f"Training {name}", processes.device, precision)
        for stale in set(home.glob("*")) - {scratch}:
            remove(stale)
        scratch.mkdir(parents=True, exist_ok=True)
        for folder in (scratch, scratch / TRACKED):
            remove_drafts(folder)
    tracked = tracked_disk(shape, len(corpus.entities), row, recipe.capture.site)
    saved = sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file())
    needed = training_disk(shape, recipe.train, tracked) - saved
    require_disk(scratch, needed, f"Training {name}", "choose a smaller model")

    tracker = Tracker(
        corpus, tokenizer, recipe.capture, row.track is not True, recipe.train.precision
    )
    track = tracker if row.track else None
    folder, curves = train_checkpoint(name, recipe, corpus, parent, processes, scratch, track)
    if processes.leads:
        with replacing(layout.CURVES / f"{name}.csv") as draft:
            curves.to_csv(draft, index=False, float_format="%.5g")
        write_json(folder / MANIFEST, {**read_json(folder / MANIFEST), ORIGIN: job.origin})
        with replacing(layout.MODELS / name) as draft:
            folder.rename(draft)
        remove(home)
    processes.leave()
