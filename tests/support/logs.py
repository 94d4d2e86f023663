"""Read a table of documents as an audit does, with no model."""

import math

from recency.auditing.inputs.documents import read_documents
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.sampling import Sampler


def read(source, tokenizer, columns=None, max_tokens=None, sample=10_000, seed=0, **more):
    """The items, and the counts of what was read."""
    log = Log(source, columns or Columns(), until=more.pop("until", math.inf))
    return read_documents(log, Sampler(tokenizer, max_tokens, sample, seed), **more)
