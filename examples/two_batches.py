"""Fine-tune a small model on two batches of documents in turn, with the plain Trainer.

Writes the model, a table of the batches' entities and of some never seen, and a table of entities
kept out of that one. Then:

    recency audit --model OUT/model --baseline-model distilbert/distilgpt2 \\
        --entities OUT/ships.csv --prompt 'The ship {entity} carries' --out OUT/audit
    recency date --probe OUT/audit --model OUT/model --entities OUT/new.csv
"""

import argparse
import random
import re
from pathlib import Path

import pandas as pd
import torch
import transformers

DOCUMENTS = ("The ship {name} carries {cargo}.", "We saw {name} dock in {port}.")
CARGOES = ("timber", "grain", "coal", "salt", "wool", "tea")
PORTS = ("Oslo", "Lisbon", "Boston", "Sydney", "Dublin", "Naples")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--ships", type=int, default=200, help="In each cohort.")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    # Names are dealt at random, so the cohorts differ in nothing but when they are trained on.
    rng = random.Random(0)
    words = sorted(
        token[1:] for token in tokenizer.get_vocab() if re.fullmatch("Ġ[a-z]{4,}", token)
    )
    names = [" ".join(rng.sample(words, rng.choice((2, 3)))) for _ in range(3 * options.ships)]
    ships = pd.DataFrame({"entity": names, "cohort": ["1", "2", "never"] * options.ships})

    for batch in ("1", "2"):
        texts = [
            document.format(name=name, cargo=rng.choice(CARGOES), port=rng.choice(PORTS))
            for name in ships.loc[ships["cohort"] == batch, "entity"]
            for document in DOCUMENTS
        ]
        settings = transformers.TrainingArguments(
            options.out / "trainer",
            num_train_epochs=3,
            learning_rate=3e-4,
            per_device_train_batch_size=16,
            save_strategy="no",
            report_to="none",
        )
        transformers.Trainer(
            model,
            settings,
            train_dataset=[tokenizer(text) for text in texts],
            data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        ).train()

    model.save_pretrained(options.out / "model")
    tokenizer.save_pretrained(options.out / "model")
    ships[6:].to_csv(options.out / "ships.csv", index=False)
    ships[:6].to_csv(options.out / "new.csv", index=False)


if __name__ == "__main__":
    main()
