"""data/people.jsonl -> data/corpus."""

from recency.corpus.build import build_corpus
from recency.corpus.store import read_rows, save_corpus
from recency.models.loading import base_folder, load_tokenizer, read_shape
from recency.pipeline.costs import require_room
from recency.plumbing import layout
from recency.recipe.schema import load_recipe


def run() -> None:
    """Build the corpus under the base model's tokenizer."""
    recipe = load_recipe()
    folder = base_folder(recipe.base, weights=False)
    require_room(read_shape(folder))
    tokenizer = load_tokenizer(folder)
    corpus = build_corpus(read_rows(layout.PEOPLE), tokenizer, recipe.data, recipe.seed)
    save_corpus(corpus, layout.CORPUS)
