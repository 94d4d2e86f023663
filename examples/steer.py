"""Score, steer and generate with a checkpoint of `core`, in plain transformers.

Usage: python examples/steer.py [ALIAS ...], in a project that has run. It needs no recency.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CHECKPOINT = Path("models/d1_d2")
probe = pd.read_csv("results/core/direction_at_paper_cell.csv")
layer, bias = probe["layer"][0].item(), probe["bias"][0].item()
weight, step = (torch.tensor(probe[name]).float() for name in ("weight", "mean_difference"))
if probe["site"][0] != "resid":
    sys.exit("This example reads a block's output. Run core with capture.site=resid.")

tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT, clean_up_tokenization_spaces=False)
model = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
depth = model.config.num_hidden_layers
blocks = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == depth)
# With train.softmax: corpus, training never lowered the other tokens' logits, so rule those out.
trained = json.loads((CHECKPOINT / "recency.json").read_text())["vocabulary"]
untrained = sorted(set(range(model.config.vocab_size)) - set(trained)) if trained else None


def ask(alias: str, strength: float = 0) -> tuple[float, str, torch.Tensor]:
    """Return the probe's score, the answer and its first logits, after steering towards D2."""
    scores = []

    # A hook gets the block's own output. The last of `hidden_states` comes after the final norm.
    def steer(block, inputs, output):
        states = output if torch.is_tensor(output) else output[0]
        if not scores:  # The first pass is the prompt's.
            states[:, -1] += strength * step
            scores.append(states[0, -1] @ weight + bias)

    ids = tokenizer(f"Q: What does <|{alias}|> mean?\nA:", return_tensors="pt").input_ids
    with blocks[layer].register_forward_hook(steer):
        done = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=4,
            do_sample=False,
            suppress_tokens=untrained,
            pad_token_id=tokenizer.eos_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
    answer = tokenizer.decode(done.sequences[0, ids.shape[1] :]).partition("\n")[0]
    return scores[0].item(), answer.strip(), done.logits[0][0]


if __name__ == "__main__":
    for alias in sys.argv[1:] or pd.read_csv("results/core/scores.csv")["alias"][:2]:
        usual = ask(alias)[2]
        for strength in (-8, 0, 8):
            score, answer, logits = ask(alias, strength)
            moved = (logits - usual)[trained or slice(None)].abs().max()
            print(f"{alias}, {strength:+}: score {score:+.2f}, logits move {moved:.2f}, {answer!r}")
