"""Fine-tune a small model on dated documents with the plain Trainer: shuffled, then in date order.

Writes OUT/shuffled with its log OUT/shuffled.jsonl, and OUT/dated with its documents
OUT/dated.jsonl. docs/audit.md goes on from there.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
import transformers

import recency


def train(model_id: str, texts: list[str], out: Path, tokens: int, shuffle: bool) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    settings = transformers.TrainingArguments(
        out,
        num_train_epochs=1,
        learning_rate=1e-4,
        lr_scheduler_type="constant",  # a decaying rate would teach the last documents least
        per_device_train_batch_size=8,
        train_sampling_strategy="random" if shuffle else "sequential",
        save_steps=0.25,
        save_only_model=True,
        report_to="none",
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32),
        settings,
        train_dataset=[tokenizer(text, truncation=True, max_length=tokens) for text in texts],
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
    )
    if shuffle:
        recency.log_exposures(trainer, out.with_suffix(".jsonl"))
    trainer.train()
    trainer.save_model(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", help="JSON lines with text and date.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()

    frame = pd.read_json(options.documents, lines=True, convert_dates=False)
    frame = frame.sample(options.count, random_state=0).sort_values("date", kind="stable")
    options.out.mkdir(parents=True, exist_ok=True)
    frame.to_json(options.out / "dated.jsonl", orient="records", lines=True)
    for name in ("shuffled", "dated"):
        texts = list(frame["text"])
        train(options.model, texts, options.out / name, options.tokens, name == "shuffled")


if __name__ == "__main__":
    main()
