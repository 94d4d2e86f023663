"""Refuse a model or an input that would give numbers with another meaning."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, PretrainedConfig

from recency.models.anatomy import Model, device_of, unwrap
from recency.plumbing.errors import RecencyError


@torch.no_grad()
def require_causal(model: Model, name: object) -> None:
    """Refuse `model` unless it predicts each token from the earlier ones alone.

    The model must be in evaluation mode. `name` is what the message calls it.
    """
    inner = unwrap(model)
    config = getattr(inner, "config", None)
    causal = config is not None and inner.get_output_embeddings() is not None
    causal = causal and not getattr(config, "is_encoder_decoder", False)
    if causal and type(config) in MODEL_FOR_MASKED_LM_MAPPING:
        causal = getattr(config, "is_decoder", False)
    if causal:
        ids = torch.tensor([[3, 4, 5, 6], [3, 4, 5, 7]], device=device_of(model))
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        change = (logits[0] - logits[1]).float().norm(dim=1)
        rounding = max(1e-3, 16 * torch.finfo(inner.dtype).eps)
        causal = not change[:-1].max() > rounding * change[-1] + 1e-6 * logits[0, -1].norm()
    if not causal:
        raise RecencyError(
            f"{name} is not a causal language model: an encoder such as BERT sees later tokens. "
            "Name a decoder with its language-model head."
        )


def require_readable(model: Model, sequences: Sequence[Sequence[int] | np.ndarray]) -> None:
    """Refuse tokens that `model` has no embedding for, and sequences longer than its context."""
    config = unwrap(model).config.get_text_config()
    rows = max(config.vocab_size, getattr(model.get_input_embeddings(), "num_embeddings", 0))
    if (token := max(map(np.max, sequences))) >= rows:
        raise RecencyError(
            f"The tokenizer gives token {token}, and the model has {rows} embeddings. Use the "
            "tokenizer that it was trained with, or save the model with its resized embeddings."
        )
    if (length := max(map(len, sequences))) > (limit := context_length(model) or length):
        raise RecencyError(
            f"A text has {length} tokens, and this model reads {limit}. Shorten the prompt, or "
            "lower --max-tokens."
        )


def context_length(model: Model) -> int | None:
    """Return how many tokens `model` reads, less an adapter's virtual ones; None if unlimited."""
    virtual = getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", 0)
    return context_of(unwrap(model).config, virtual)


def context_of(config: PretrainedConfig, virtual: int = 0) -> int | None:
    """Return the `context_length` of a model with this configuration and these virtual tokens."""
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    return limit - virtual if limit and limit > 0 else None
