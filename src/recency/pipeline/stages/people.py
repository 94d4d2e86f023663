"""Write data/people.jsonl from what `data.source` or `data.documents` names."""

import sys

import pandas as pd

from recency.corpus import cvdb
from recency.corpus.documents import choose_documents
from recency.corpus.generated import generate
from recency.corpus.people import choose, read_people
from recency.corpus.store import write_rows
from recency.pipeline import chain, layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import locate, replacing
from recency.plumbing.seeds import stream
from recency.settings.schema import Recipe


def run() -> None:
    """Generate or read the entities, and keep `data.entities` of them."""
    making = chain.making(lambda graph: graph.corpus().after[-1])
    with making as job, replacing(layout.PEOPLE) as draft:
        write_rows(_entities(job.graph.recipe), draft)


def _entities(recipe: Recipe) -> pd.DataFrame:
    data, rng = recipe.data, stream(recipe.seed, "people")
    if data.documents:
        return choose_documents(locate(data.documents), data, recipe.seed)
    if data.source == "generated":
        frame = generate(data.entities, rng)
        if unknown := sorted(set(data.questions) - set(frame.columns[1:])):
            raise RecencyError(
                f"data.questions.{unknown[0]}: generated entities have no such fact. Set "
                "data.source to a table with that column."
            )
        return frame
    path = cvdb.fetch() if data.source == "cvdb" else locate(data.source)
    people = read_people(path, data.name_column, data.questions, data.aliases == "none")
    print(people.summary(), file=sys.stderr)
    return choose(people, data.entities, rng)
