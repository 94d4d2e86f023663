"""Train Pythia-14M on real documents under several schedules, and audit each run by its own log.

Each run is also tested against 100 shuffles of its log, and with its two halves given backwards.
Usage: python tests/schedules.py DOCUMENTS.jsonl [RUN...]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from matplotlib.figure import Figure

import recency
from recency.auditing import job
from recency.auditing.inputs.items import Rates
from recency.auditing.verdicts.matching import judge_log
from recency.auditing.verdicts.ordering import judge_order
from recency.evidence.verdicts import show

MODEL, TOKENS, HELD_OUT = "EleutherAI/pythia-14m", 32, 100
RUNS = {  # the documents, and what differs from the Trainer's defaults with one epoch
    "linear": (400, {}),
    "cosine, warm-up": (400, {"lr_scheduler_type": "cosine", "warmup_steps": 10}),
    "linear, three epochs": (240, {"num_train_epochs": 3}),
    "constant": (800, {"lr_scheduler_type": "constant"}),
    "constant, 5e-4": (800, {"lr_scheduler_type": "constant", "learning_rate": 5e-4}),
}


def train(texts, count, changes, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    data = [
        tokenizer(text, truncation=True, max_length=TOKENS) for text in texts[: count + HELD_OUT]
    ]
    usual = {
        "num_train_epochs": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        transformers.TrainingArguments(folder, **{**usual, **changes}),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        data[HELD_OUT:],
        data[:HELD_OUT],
    )
    recency.log_exposures(trainer, folder / "log.jsonl")
    trainer.train()
    return trainer.model, tokenizer


def shuffled_matches(readers):
    items, matches = readers.items, 0
    for seed in range(100):
        dealt = np.random.default_rng(seed).permutation(len(items.times))
        rates = Rates(items.rates.last[dealt], items.rates.doses[dealt], "")
        exposures = [items.exposures[at] for at in dealt]
        other = replace(items, times=items.times[dealt], exposures=exposures, rates=rates)
        matches += judge_log(replace(readers, items=other), False)["log"] == "matches"
    return matches


def backwards(readers):
    items = readers.items
    halves = 2.0 - (items.times > np.median(items.times))
    other = replace(readers, items=replace(items, times=halves, exposures=None, rates=None))
    return judge_order(other, other.correlations(), False)["order"]


if __name__ == "__main__":
    Figure.savefig, seen = lambda *_, **__: None, []
    job.judge_log = lambda readers, differs: seen.append(readers) or judge_log(readers, differs)
    texts = list(pd.read_json(sys.argv[1], lines=True)["text"].sample(frac=1, random_state=0))
    for name in sys.argv[2:] or RUNS:
        with tempfile.TemporaryDirectory() as temporary:
            model, tokenizer = train(texts, *RUNS[name], Path(temporary))
            log = Path(temporary) / "log.jsonl"
            metrics = recency.audit(
                model, documents=log, baseline_model=MODEL, tokenizer=tokenizer, losses_only=True
            )
        verdict, readers = metrics["verdict"], metrics["readers"]
        print(
            f"{name}: log {verdict['log']}, p = {verdict['log_p_value']}; order {verdict['order']}"
        )
        print(f"  {verdict['order_reason']}")
        print(f"  same tokens {show(readers['same_tokens']['adjusted'])}")
        print(f"  imprint {show(metrics['kept']['imprint'])}")
        print(f"  {shuffled_matches(seen[-1])} of 100 shuffled logs match")
        print(f"  halves given backwards: {backwards(seen[-1])}", flush=True)
