"""Fine-tune a small model on three subjects in turn, with the plain Trainer and its defaults.

Writes the models OUT/people, OUT/networking and OUT/programming, and their one log OUT/log.jsonl.
OUT/data.jsonl has the trained texts with their sources, as one would have them with no log.
With --replay, each later stage also trains on a share of the earlier stages' documents.
docs/audit.md goes on from there.
"""

import argparse
from pathlib import Path

import datasets
import pandas as pd
import torch
import transformers

import recency

STAGES = {
    "people": ["person", "company"],
    "networking": ["networking"],
    "programming": ["programming"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", help="JSON lines with subject and text.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--count", type=int, default=200, help="A fifth of them are held out.")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--replay", type=float, default=0, help="Such as 0.25.")
    options = parser.parse_args()

    every = pd.read_json(options.documents, lines=True, dtype=False).sample(frac=1, random_state=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    def encoded(frame: pd.DataFrame) -> datasets.Dataset:
        tokens = tokenizer(list(frame["text"]), truncation=True, max_length=options.tokens)
        return datasets.Dataset.from_dict({**tokens, "source": list(frame["source"])})

    replayed, texts = [], []
    for stage, subjects in STAGES.items():
        entries = every[every["subject"].isin(subjects)][: options.count].assign(source=stage)
        held_out, trained = entries[: len(entries) // 5], entries[len(entries) // 5 :]
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(options.out / stage, report_to="none"),
            train_dataset=encoded(pd.concat([trained, *replayed])),
            eval_dataset=encoded(held_out),
            data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
            processing_class=tokenizer,
        )
        recency.log_exposures(trainer, options.out / "log.jsonl", stage=stage, keep=["source"])
        trainer.train()
        trainer.save_model()
        replayed.append(trained.sample(frac=options.replay, random_state=0))
        cut = tokenizer.batch_decode(list(encoded(trained)["input_ids"]))
        texts.append(pd.DataFrame({"text": cut, "source": stage}))
    pd.concat(texts).to_json(options.out / "data.jsonl", orient="records", lines=True)


if __name__ == "__main__":
    main()
