"""Know a model by what it computes: its tokens, its embeddings, and its states on fixed inputs."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from transformers import PreTrainedTokenizerBase

from recency.auditing.running.target import Model
from recency.models.anatomy import blocks, unwrap
from recency.models.checks import context_length
from recency.models.loading import quiet
from recency.models.runner import Runner
from recency.plumbing.hashing import hash_value

FILE = "response.safetensors"
_TEXT = "Who is Zoë O'Neil-Ådahl?  In 1999, THE ship_42 (née 東京) cost $1,250.\nA:\t<|end|>"
_SEQUENCES, _LENGTH = 4, 32
_TOLERANCE = {True: 1e-3, False: 5e-2}  # by whether both ran in float32

Response = dict[str, np.ndarray]


@quiet()
def respond(model: Model, tokenizer: PreTrainedTokenizerBase) -> Response:
    """Return the arrays that identify a model, which must be in evaluation mode, and its tokens."""
    vocabulary = sorted(tokenizer.get_vocab().items())
    text = _TEXT + tokenizer.decode([token for _, token in vocabulary[::7]])
    tokens = tokenizer(text, verbose=False)["input_ids"]
    runner, embed = Runner(model, fast=False), model.get_input_embeddings()
    size = model.config.get_text_config().vocab_size
    length = min(_LENGTH, context_length(model) or _LENGTH)
    ids = np.arange(1, 1 + _SEQUENCES * length) * 7919 % size
    last = len(blocks(model)) - 1
    states = runner.run(ids.reshape(_SEQUENCES, -1).tolist(), [last]).blocks[last]
    rows = (embed(part).float() for part in torch.arange(size, device=runner.device).split(4096))
    sums = [part @ torch.arange(part.shape[1], device=part.device).cos() for part in rows]
    return {
        "tokenizer": np.frombuffer(hash_value([vocabulary, tokens]).encode(), np.uint8),
        "embeddings": torch.cat(sums).cpu().numpy(),
        "states": states.float().cpu().numpy(),
        "bytes": np.array([unwrap(model).dtype.itemsize]),
    }


def save_response(response: Response, folder: Path) -> None:
    """Write a model's response into the folder of the probe that was fitted on it."""
    save_file(response, folder / FILE)


def difference(folder: Path, now: Response) -> str:
    """Say in words how a response differs from the one stored in `folder`; "" if it does not."""
    then = load_file(folder / FILE)
    limit = _TOLERANCE[min(then["bytes"][0], now["bytes"][0]) >= 4]
    if not np.array_equal(then["tokenizer"], now["tokenizer"]):
        return "with another tokenizer"
    if all(then[key].shape == now[key].shape for key in ("embeddings", "states")):
        moved = np.abs(then["embeddings"] - now["embeddings"]).max() / then["embeddings"].std()
        error, size = (
            np.linalg.norm(x, axis=1) for x in (then["states"] - now["states"], then["states"])
        )
        if moved <= limit and (error / size).mean() <= limit:
            return ""
    return "on other weights or settings"
