"""data.source -> data/people.jsonl."""

import sys

from recency.corpus import cvdb
from recency.corpus.generated import generate
from recency.corpus.people import choose, read_people
from recency.corpus.store import write_rows
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import replacing
from recency.plumbing.seeds import stream
from recency.recipe.schema import load_recipe


def run() -> None:
    """Generate or read the entities, and keep `data.entities` of them."""
    recipe = load_recipe()
    data, rng = recipe.data, stream(recipe.seed, "people")
    if data.source == "generated":
        frame = generate(data.entities, rng)
        if unknown := sorted(set(data.questions) - set(frame.columns[1:])):
            raise RecencyError(
                f"data.questions.{unknown[0]}: generated entities have no such fact. Set "
                "data.source to a table with that column."
            )
    else:
        path = cvdb.fetch() if data.source == "cvdb" else layout.locate(data.source)
        people = read_people(path, data.name_column, data.questions)
        print(people.summary(), file=sys.stderr)
        frame = choose(people, data.entities, rng)
    with replacing(layout.PEOPLE) as draft:
        write_rows(frame, draft)
