"""The size of the largest reports, and how soon headless Chromium has drawn their main picture.

One has the core study's pictures for the paper's 16,000 entities, 16 layers and 9 tokens, from
narrow activations of noise. The other is an audit of 10,000 documents of 128 tokens by a tiny
random model. The budgets are 15 MB and 3 seconds. There is no baseline, so `speedup` is null.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from audit import random_words
from common import hardware, random_model
from offline import make_tokenizer
from playwright.sync_api import sync_playwright
from scale import finish_store

import recency
from recency.activations.staging import stage
from recency.report.page import Opening, Section, write_page
from recency.report.views import views_of
from recency.studies import explanations

LAYERS, TOKENS = 16, 9
FACTS = "What was the gender of it? Male.\nWhen was it born? 19 century.\n" * 2


def entities_page(folder: Path, count: int) -> Path:
    rng, path = np.random.default_rng(0), folder / "cache.zarr"
    noise = rng.standard_normal((LAYERS, TOKENS, count, 8)).astype(np.float16)
    stage(path.with_suffix(".staged"), 0, 0, noise, None)
    finish_store(path, count, LAYERS, TOKENS)
    cache = recency.Cache.open(path)
    probed = recency.probe(cache, kind="difference_of_means")
    probed.controls(mixed=cache, untrained=cache)
    readers = {name: rng.random((count, 3)) for name in ("alias_loss", "answer_entropy")}
    readers |= {"exposures": np.full(count, 20), "facts": np.full(count, FACTS)}
    grid, *views = views_of(explanations.tables(probed, readers))
    core = Section("core", "noise", [], views=views)
    write_page(page := folder / "entities.html", "Noise", [], (), [core], Opening(picture=grid))
    return page


def documents_page(folder: Path, count: int) -> Path:
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder / "tokenizer")
    texts = [tokenizer.decode(row) for row in random_words(folder / "tokenizer", count)]
    model, baseline = (random_model("llama-3.2-1b", "tiny") for _ in range(2))
    log = pd.DataFrame({"text": texts, "step": range(count), "lr": 1e-4})
    options = {"baseline_model": baseline, "tokenizer": tokenizer, "max_documents": count}
    recency.audit(model, documents=log, out=folder / "audit", losses_only=True, **options)
    return folder / "audit/report.html"


def opened(path: Path) -> dict[str, float]:
    """Return the size of the page and its text, and the seconds until a picture is painted."""
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, start = browser.new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".chart :is(svg, canvas)").first.wait_for()
        page.evaluate("new Promise(requestAnimationFrame)")
        seconds = time.perf_counter() - start
        points = page.locator("[data-kind=items] script").evaluate(
            "script => JSON.parse(script.textContent).rows.length"
        )
    megabytes = sum(f.stat().st_size for f in (path, *path.parent.glob("*-text.js"))) / 1e6
    return {"megabytes": round(megabytes, 1), "seconds": round(seconds, 1), "points": points}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=16_000)
    parser.add_argument("--documents", type=int, default=10_000)
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        pages = {
            "entities": opened(entities_page(Path(temporary), options.entities)),
            "documents": opened(documents_page(Path(temporary), options.documents)),
        }
    print(json.dumps({"hardware": hardware(), **pages, "speedup": None}))


if __name__ == "__main__":
    main()
