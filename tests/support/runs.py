"""Tiny real runs of the Trainer on documents about ships, with their logs."""

import json

import numpy as np
import pandas as pd
import torch
import transformers
from support import ships, toys

import recency

QUIET = {"report_to": "none", "use_cpu": True, "bf16": False, "disable_tqdm": True}
STOCK = "As is well known, "


def tokenizer():
    made = toys.make_tokenizer()
    made.pad_token = made.eos_token
    return made


def documents(rng, count, stock=0.0, source="web"):
    """Each begins with `STOCK` by its own chance in `stock`, and names a ship and its cargo."""
    names = sorted({" ".join(rng.choice(ships.WORDS[:60], 3)) for _ in range(2 * count)})
    names = rng.permutation(names)[:count].tolist()
    openings = np.where(rng.random(count) < stock, STOCK, "")
    cargoes = rng.choice(ships.WORDS[60:80], count)
    texts = [
        f"{a}Who is {b}? It had {c}." for a, b, c in zip(openings, names, cargoes, strict=True)
    ]
    return pd.DataFrame({"entity": names, "text": texts, "source": source})


def base_model(folder, tokens):
    """It knows the documents' form, but not the stock opening."""
    texts = documents(np.random.default_rng(10**6), 1200)["text"]
    model = ships.trained(toys.make_model("llama", num_hidden_layers=2), tokens, texts, epochs=1)
    model.save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def trainer(model, tokens, out, trained, held_out=None, **settings):
    def encoded(frame):
        rows = zip(tokens(list(frame["text"])).input_ids, frame["source"], strict=True)
        return [{"input_ids": ids, "source": source} for ids, source in rows]

    usual = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 4,
        "learning_rate": 3e-3,
        "lr_scheduler_type": "constant",
        "dataloader_pin_memory": False,
    }
    made = transformers.Trainer(
        model,
        transformers.TrainingArguments(out, **QUIET, **{**usual, **settings}),
        transformers.DataCollatorForLanguageModeling(tokens, mlm=False),
        encoded(trained),
        None if held_out is None else encoded(held_out),
        processing_class=tokens,
    )
    made.remove_callback(transformers.PrinterCallback)
    return made


def train(
    model, tokens, out, trained, held_out=None, log=None, logging=(), resume=None, **settings
):
    made = trainer(model, tokens, out, trained, held_out, **settings)
    if log:
        recency.log_exposures(made, log, **dict(logging))
    made.train(resume and str(resume))
    made.save_model()
    return made


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@torch.no_grad()
def losses(model, tokens, texts):
    """The plain reference: each text's mean loss, from the model's own forward pass."""
    batch = tokens(list(texts), padding=True, return_tensors="pt")
    logits = model.eval()(**batch).logits[:, :-1]
    each = torch.nn.functional.cross_entropy(logits.mT, batch.input_ids[:, 1:], reduction="none")
    real = batch.attention_mask[:, 1:]
    return ((each * real).sum(1) / real.sum(1)).numpy()
