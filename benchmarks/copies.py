"""Time and peak memory of grouping copies, on documents of 100 random words.

A quarter of them are one text, and another quarter one form with a number in it.
"""

import json
import sys
import time

import numpy as np
from peak import peak_bytes

from recency.corpus.copies import copy_groups

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 36_000
    words = np.random.default_rng(0).integers(26**4, size=(count // 2 + 2, 100))
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    spelt = letters[words[..., None] // 26 ** np.arange(4) % 26].view("U4")[..., 0]
    same, form, *others = map(" ".join, spelt)
    texts = [*others, *[same] * (count // 4), *(f"Ticket {n}: {form}" for n in range(count // 4))]
    start = time.perf_counter()
    groups = len(set(copy_groups(texts)))
    seconds, memory = round(time.perf_counter() - start, 1), round(peak_bytes() / 1e9, 2)
    agree = groups == len(others) + 2
    print(json.dumps({"documents": count, "seconds": seconds, "memory_gb": memory, "agree": agree}))
    sys.exit(not agree)
