"""Fine-tune a small model on shuffled documents with the plain Trainer, and log what it trains on.

Writes the model OUT/shuffled and its log, OUT/shuffled.jsonl. docs/audit.md goes on from there.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
import transformers

import recency


def train(options: argparse.Namespace, *parts: pd.DataFrame) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    settings = transformers.TrainingArguments(
        out := options.out / "shuffled",
        num_train_epochs=1,
        learning_rate=options.lr,
        lr_scheduler_type=options.schedule,
        save_steps=0.25,
        save_only_model=True,
        report_to="none",
    )

    def encode(part: pd.DataFrame) -> list[dict]:
        rows = part.to_dict("records")
        return [
            {**row, **tokenizer(row["text"], truncation=True, max_length=options.tokens)}
            for row in rows
        ]

    trained, never = map(encode, parts)
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32),
        settings,
        train_dataset=trained,
        eval_dataset=never,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
    )
    recency.log_exposures(trainer, out.with_suffix(".jsonl"), keep=["subject"])
    trainer.train()
    trainer.save_model(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", help="JSON lines with text, subject and date.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--schedule", default="linear", help="The Trainer's default.")
    parser.add_argument("--lr", type=float, default=5e-5, help="The Trainer's default.")
    options = parser.parse_args()

    every = pd.read_json(options.documents, lines=True, dtype=False)
    frame = every.sample(options.count, random_state=0).sort_values("date", kind="stable")
    never = every.drop(frame.index).sample(frac=1, random_state=0)[: len(frame) // 4]
    train(options, frame, never)


if __name__ == "__main__":
    main()
