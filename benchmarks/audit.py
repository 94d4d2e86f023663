"""An audit of documents of 128 tokens on pythia-14m, against both models' plain forward passes.

The budget is 1.5 times their time, which is a `speedup` of 0.67, in 2 GB.
"""

import argparse
import re
import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import DEVICE, finish, preset, summary, timed

import recency
from recency.models.loading import base_folder, load_model, load_tokenizer
from recency.plumbing.seeds import stream

TOKENS, BATCH = 128, 16


@torch.no_grad()
def plain(folder: Path, ids: torch.Tensor) -> torch.Tensor:
    """Forward passes alone. Returns the first batch's losses, to compare."""
    for _ in ("model", "baseline"):
        model = load_model(folder).to(DEVICE)
        for batch in ids.to(DEVICE).split(BATCH)[::-1]:
            logits = model(batch, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits[:, :-1].mT, batch[:, 1:], reduction="none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000)
    parser.add_argument("--plain", type=int, help="Time the baseline on this many, and scale it.")
    parser.add_argument("--model", default="pythia-14m")
    options = parser.parse_args()
    folder, count = base_folder(preset(options.model).base), options.documents
    tokenizer = load_tokenizer(folder)
    words = sorted(n for text, n in tokenizer.get_vocab().items() if re.fullmatch("Ġ[a-z]+", text))
    ids = torch.from_numpy(stream(0).choice(words, (count, TOKENS)))
    with tempfile.TemporaryDirectory() as temporary:
        log, out = Path(temporary) / "log.jsonl", Path(temporary) / "audit"
        texts = [tokenizer.decode(row) for row in ids]
        pd.DataFrame({"text": texts, "step": range(count)}).to_json(
            log, orient="records", lines=True
        )
        ours, _ = timed(
            lambda: recency.audit(
                folder, out=out, documents=log, baseline_model=folder, max_documents=count
            )
        )
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        scores = pd.read_csv(out / "scores.csv").set_index("time")
    theirs, losses = timed(plain, folder, ids[: options.plain])
    agree = np.allclose(-scores["loss"][np.arange(BATCH)], losses.mean(1).cpu(), rtol=1e-3)
    seconds = {"ours": ours, "plain": theirs * count / len(ids[: options.plain])}
    finish(summary("cpu", seconds, agree, documents=count, audit_memory_gb=round(memory, 2)))


if __name__ == "__main__":
    main()
