"""Turn data/people.jsonl into data/corpus: aliases, cohorts and training samples."""

from recency.corpus.build import build_corpus
from recency.corpus.documents import build_documents
from recency.corpus.store import read_rows, save_corpus
from recency.models.loading import base_folder, load_tokenizer
from recency.pipeline import chain, layout
from recency.pipeline.graph import Graph
from recency.pipeline.needs import Needs
from recency.plumbing.files import replacing, write_json
from recency.plumbing.manifests import ORIGIN_FILE


def run() -> None:
    """Build the corpus under the base model's tokenizer."""
    with chain.making(Graph.corpus) as job, replacing(layout.CORPUS) as draft:
        recipe = job.graph.recipe
        folder = base_folder(recipe.base, weights=False)
        Needs.of_pipeline(job.graph).require_disk()
        people, tokenizer = read_rows(layout.PEOPLE), load_tokenizer(folder)
        build = build_documents if recipe.data.documents else build_corpus
        save_corpus(build(people, tokenizer, recipe.data, recipe.seed), draft)
        # Beside the manifest, whose hash names the corpus by its content alone.
        write_json(draft / ORIGIN_FILE, job.origin)
