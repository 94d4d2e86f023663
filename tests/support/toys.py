"""Tiny random-weight models with a tokenizer of their own, so that no test downloads anything."""

import sys
from pathlib import Path

import torch
import transformers

# The benchmarks share the tokenizer, and scripts that run without pytest must find it too.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from offline import make_tokenizer  # noqa: E402

_SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
_GROUPED = {**_SIZES, "intermediate_size": 48, "num_key_value_heads": 2}
CONFIGS = {
    "llama": {**_GROUPED, "tie_word_embeddings": True},
    "qwen2": {**_GROUPED, "tie_word_embeddings": True},
    "gpt_neox": {**_SIZES, "intermediate_size": 48},
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 128},
    # These two do not fit the packed path.
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
    "gemma2": {**_GROUPED, "head_dim": 8},
}
PACKABLE = ["llama", "qwen2", "gpt_neox", "gpt2"]


def make_model(kind, seed=0, **changes):
    torch.manual_seed(seed)
    settings = {"vocab_size": 2048, "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.1}
    config = transformers.AutoConfig.for_model(kind, **{**settings, **CONFIGS[kind], **changes})
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_model(folder, kind="qwen2", seed=0, tokenizer=None, dtype=torch.float32):
    make_model(kind, seed).to(dtype).save_pretrained(folder)
    (tokenizer or make_tokenizer()).save_pretrained(folder)
    return folder
