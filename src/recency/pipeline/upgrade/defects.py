"""Find what an earlier release computed wrongly in this project, so that an upgrade redoes it."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.upgrade.adoption import Built
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import locate, read_json
from recency.plumbing.seeds import stream
from recency.settings.presets import find_preset
from recency.settings.schema import Recipe, Row, Train

_TESTED = ("gpt2", "gpt_neox", "llama", "qwen2")


def find_faults(
    recipe: Recipe, built: Mapping[str, Built], later: Mapping[str, Built], doubts: list[str]
) -> dict[str, str]:
    """Return why each wrong output is wrong, by the name of its stage.

    Args:
        recipe: The project's recipe, which the lock says that all of `built` were made with.
        built: The outputs of releases 0.1 and 0.2, by the name of their stage.
        later: The people, corpus and checkpoints that later releases made or adopted, likewise.
        doubts: Gains a sentence for each thing that may be wrong and cannot be told from here.
    """
    faults: dict[str, str] = {}
    checks = [(check, built) for check in (_mislabelled, _misread_table, _misrun_model)]
    for check, outputs in [*checks, (_parted_copies, later), (_misread_table, later)]:
        try:
            faults |= check(recipe, outputs)
        except RecencyError as error:
            doubts.append(f"An earlier release's work is kept without one of its checks. {error}")
    later = {name: output for name, output in later.items() if output.stage.kind == "train"}
    if absent := sorted(name for name, output in later.items() if not output.record):
        doubts.append(
            f"DVC's cache lacks {', '.join(absent)}. If a release before 0.3 trained those on a "
            "GPU, run `dvc pull` and upgrade again, which checks them."
        )
    present = {name: output for name, output in later.items() if output.record}
    return dict(_wrongly_rounded(recipe, {**built, **present})) | faults


def _wrongly_rounded(recipe: Recipe, built: Mapping[str, Built]) -> Iterator[tuple[str, str]]:
    """Before 0.3, a GPU trained in bf16 with wrong gradients, and no manifest named the device."""
    for name, output in built.items():
        record = output.record
        precision = record.get("train", {}).get(
            "precision", "auto" if record else recipe.train.precision
        )
        unknown = "precision" not in record and "+cpu" not in record.get("versions", "")
        if output.stage.kind == "train" and precision == "auto" and unknown:
            yield name, "a GPU may have trained it, on which that release rounded gradients wrongly"


def _mislabelled(recipe: Recipe, built: Mapping[str, Built]) -> Iterator[tuple[str, str]]:
    """A second run or a change of branch could record an output under another recipe's name."""
    for name, output in built.items():
        if (record := output.record) and output.stage.kind == "train":
            rows = [recipe.checkpoints[row] for row in recipe.lineage(name.partition("@")[2])]
            history = [
                Row(**{key: row[key] for key in row.keys() - {"name", "steps"}})
                for row in record["history"]
            ]
            if (record["seed"], Train(**record["train"]), history) != (
                recipe.seed,
                recipe.train,
                rows,
            ):
                yield name, "its manifest has other settings than it was recorded under"
        elif record and (source := built.get(output.stage.after[-1].name)):
            weights = source.record.get("weights")  # the base model has no manifest
            if weights and weights != record["weights_hash"]:
                yield name, f"it was captured from other weights than those of {source.stage.name}"


def _misread_table(recipe: Recipe, built: Mapping[str, Built]) -> Iterator[tuple[str, str]]:
    """Read the user's table again, and compare the people with those that were stored."""
    data = recipe.data
    if "people" not in built or not data.sha256 or data.documents:
        return
    if not (table := locate(data.source)).is_file():
        raise RecencyError(f"{data.source} is not here, so it cannot be read again.")
    from recency.corpus.people import choose, read_people
    from recency.corpus.store import write_rows

    try:
        people = read_people(table, data.name_column, data.questions, data.aliases == "none")
        chosen = choose(people, data.entities, stream(recipe.seed, "people"))
    except RecencyError as error:
        yield "people", f"{data.source} was misread. {str(error).rstrip('.')}"
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, layout.PEOPLE.name)
        write_rows(chosen, path)
        if hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() != built["people"].md5:
            yield "people", f"{data.source} was misread, as some dates and repeated names were"


def _parted_copies(recipe: Recipe, built: Mapping[str, Built]) -> Iterator[tuple[str, str]]:
    """Release 0.4 took many forms that differ in a field, such as a number, for a template."""
    if "corpus" not in built or not recipe.data.documents:
        return
    from recency.corpus.copies import copy_groups
    from recency.corpus.store import load_corpus, read_rows

    corpus = load_corpus(layout.CORPUS)
    groups = copy_groups(list(read_rows(layout.PEOPLE)["text"]), list(corpus.trained()["answer"]))
    if corpus.entities["rank"].groupby(groups).nunique().max() > 1:
        yield "corpus", "copies of one document were dealt into different cohorts or folds"


def _misrun_model(recipe: Recipe, built: Mapping[str, Built]) -> Iterator[tuple[str, str]]:
    """Release 0.1 ran some architectures wrongly, so only those that it was tested on are kept."""
    made = [
        n for n, o in built.items() if o.by_first_release and o.stage.kind in ("train", "capture")
    ]
    if not made or find_preset(recipe.base.source):
        return
    from recency.models.loading import base_folder

    kind = read_json(base_folder(recipe.base, weights=False) / "config.json")["model_type"]
    if kind not in _TESTED:
        yield from ((name, f"release 0.1 may have run a {kind} model wrongly") for name in made)
