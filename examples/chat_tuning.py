"""Fine-tune a chat model with TRL's SFTTrainer, and log what it trains on.

Each conversation has the same system prompt, a question about a term, and the start of the term's
definition as the answer. TRL's defaults apply, so the loss is on the answers alone.

Writes OUT/tuned, its log OUT/log.jsonl and the never-trained OUT/log.held-out.jsonl.
docs/audit.md goes on from there.
"""

import argparse
from pathlib import Path

import datasets
import pandas as pd
import torch
import trl

import recency

SYSTEM = "You explain computing terms."


def conversation(title: str, text: str, words: int) -> dict[str, list[dict[str, str]]]:
    answer = " ".join(text.removeprefix(f"{title}: ").split()[:words])
    return {
        "prompt": [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": f"What is {title}?"},
        ],
        "completion": [{"role": "assistant", "content": answer}],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", help="JSON lines with title and text.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--count", type=int, default=240, help="A third as many are held out.")
    parser.add_argument("--words", type=int, default=16, help="The length of an answer.")
    options = parser.parse_args()

    every = pd.read_json(options.documents, lines=True, dtype=False)
    entries = every.sample(options.count + options.count // 3, random_state=0)
    rows = [conversation(row.title, row.text, options.words) for row in entries.itertuples()]
    settings = trl.SFTConfig(
        options.out / "tuned",
        bf16=torch.cuda.is_available(),  # TRL's default, bf16, is refused without a GPU.
        save_steps=1 / 3,
        save_only_model=True,
        report_to="none",
    )
    trainer = trl.SFTTrainer(
        options.model,
        settings,
        train_dataset=datasets.Dataset.from_list(rows[: options.count]),
        eval_dataset=datasets.Dataset.from_list(rows[options.count :]),
    )
    recency.log_exposures(trainer, options.out / "log.jsonl")
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
