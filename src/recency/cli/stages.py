"""The commands that dvc.yaml calls, one for each kind of stage."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module

import click

from recency.pipeline import layout
from recency.pipeline.cores import SHARING, take_share
from recency.plumbing.files import read_json, write_text

_STAGES = {
    "recipe": ((), "Resolve params.yaml into recipe.json, code.json and the pipeline."),
    "extend": ((), "Run the stages that the recipe stage has just added."),
    "base": ((), "Check the pretrained model and pin it."),
    "people": ((), "Generate, download or read the entities."),
    "corpus": ((), "Give the entities aliases, questions and cohorts."),
    "train": (("checkpoint",), "Fine-tune one checkpoint from its parent."),
    "capture": (("cache",), "Write one activation cache."),
    "measure": (("kind", "checkpoints"), "Take a measurement on live checkpoints."),
    "resnet": ((), "Train the vision model and cache its features."),
    "analyse": (("study",), "Answer a study's question from its caches."),
    "publish": (("study",), "Write a study's metrics and figures."),
}


@click.group()
def stage() -> None:
    """Run one stage of the pipeline, as `dvc repro` does."""
    if os.environ.get("PYTHONPATH") == "src:":
        # The user has no PYTHONPATH, and Python reads the empty entry as the project's root.
        os.environ["PYTHONPATH"] = "src"
        sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]


@contextmanager
def _uncollected() -> Iterator[None]:
    """Import with the collector off. It would spend seconds on torch's objects, which all stay."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _command(name: str, arguments: tuple[str, ...], text: str) -> click.Command:
    def run(checkpoints: tuple[str, ...] = (), **given: str) -> None:
        with import_module("recency.pipeline.dvc.ownership").part_of_run():
            with _uncollected():
                if name in SHARING:
                    take_share(read_json(layout.RECIPE)["compute"]["jobs"])
                module = import_module(f"recency.pipeline.stages.{name}")
            # These three spend most of their time in imports that happen as they run.
            with _uncollected() if name in ("recipe", "base", "corpus") else nullcontext():
                module.run(*given.values(), *checkpoints)

    params: list[click.Parameter] = [
        click.Argument([key], nargs=-1 if key == "checkpoints" else 1, required=True)
        for key in arguments
    ]
    return click.Command(name, callback=run, params=params, help=text)


for _name, (_arguments, _text) in _STAGES.items():
    stage.add_command(_command(_name, _arguments, _text))


@stage.command()
@click.argument("study")
def settle(study: str) -> None:
    """End a study, and bring the lock up to date."""
    import_module("recency.pipeline.dvc.extending").settle()
    write_text(layout.ENDED / f"{study}.txt", "The report stage waits for this file.\n")


@stage.command()
def report() -> None:
    """End a run: write report.html, unless it is true as it stands."""
    import_module("recency.pipeline.tasks.closing").close_run()
