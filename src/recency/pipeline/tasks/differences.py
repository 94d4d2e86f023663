"""Say how a recipe differs from the paper's, and from the runs that its authors published."""

from recency.plumbing.paths import short_settings
from recency.settings.presets import find_preset
from recency.settings.schema import Data, Probe, Recipe, Train

PAPERS_MODEL = "meta-llama/Llama-3.2-1B"
_SHOWN = {
    "data": ("documents", "source", "entities", "aliases", "alias_tokens", "templates"),
    "train": tuple(name for name in Train.model_fields if name not in ("eval_entities", "lora")),
    "probe": ("C", "kind", "pool", "features"),
}
AUTHORS = (
    "The authors' public configurations add up two batches of 128 for each step, so the paper's "
    "recipe as its text gives it takes twice their steps; `-S train.batch_size=256` gives their "
    "batch. Their code also counts padding in the loss, trains five facts of six on 7,200 entities "
    "a cohort, words some answers differently, and takes activations in bf16."
)
SINGLE_WORDS = (
    "Most words of these aliases belong to one alias, so the signal can be the recency of single "
    "words rather than of entities. `-S data.aliases=balanced` rules that out."
)


def is_papers_model(recipe: Recipe) -> bool:
    """Say whether the paper's numbers are for the recipe's model."""
    preset = find_preset(recipe.model)
    return (preset.names[1] if preset else recipe.model) == PAPERS_MODEL


def differences(recipe: Recipe) -> list[str]:
    """List each setting whose value is not the paper's, with both values."""
    papers = {"data": Data(source="cvdb"), "train": Train(), "probe": Probe()}
    pairs = {
        f"{section}.{name}": (
            getattr(getattr(recipe, section), name),
            getattr(papers[section], name),
        )
        for section, names in _SHOWN.items()
        for name in names
        if not (recipe.data.documents and name in ("source", "aliases"))
    }
    pairs["mixed_epochs"] = recipe.mixed_epochs, Recipe.model_fields["mixed_epochs"].default
    listed = [
        f"{key} is {short_settings(ours)} (the paper: {'none' if theirs is None else theirs})"
        for key, (ours, theirs) in pairs.items()
        if ours != theirs
    ]
    if not is_papers_model(recipe):
        listed.insert(0, f"the model is {short_settings(recipe.model)} (the paper: Llama-3.2-1B)")
    return listed
