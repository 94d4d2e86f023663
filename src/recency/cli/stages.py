"""The commands that dvc.yaml calls."""

from importlib import import_module

import click

_STAGES = {
    "recipe": ((), "Resolve params.yaml into recipe.json and code.json."),
    "base": ((), "Check the pretrained model and pin it."),
    "people": ((), "Generate, download or read the entities."),
    "corpus": ((), "Give the entities aliases, questions and cohorts."),
    "train": (("checkpoint",), "Fine-tune one checkpoint from its parent."),
    "capture": (("cache",), "Write one activation cache."),
    "measure": (("name", "first", "second"), "Take a measurement on two live checkpoints."),
    "resnet": ((), "Train the vision model and cache its features."),
    "analyse": (("study",), "Answer a study's question from its caches."),
    "publish": (("study",), "Write a study's metrics and figures."),
}


@click.group()
def stage() -> None:
    """Run one stage of the pipeline, as `dvc repro` does."""


def _command(name: str, arguments: tuple[str, ...], text: str) -> click.Command:
    def run(**given: str) -> None:
        import_module(f"recency.stages.{name}").run(*(given[key] for key in arguments))

    params: list[click.Parameter] = [click.Argument([key]) for key in arguments]
    return click.Command(name, callback=run, params=params, help=text)


for _name, (_arguments, _text) in _STAGES.items():
    stage.add_command(_command(_name, _arguments, _text))
