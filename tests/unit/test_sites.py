"""Each site of a cache is what a plain hook on that module gives."""

import numpy as np
import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from support import toys

import recency
from recency.models.sites import site_width

NAMES = ["Ada", "Grace Hopper", "Alan M. Turing"]
_SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 2048}
_EXPERTS = {"num_key_value_heads": 2, "intermediate_size": 48, "num_local_experts": 4}
MORE = {
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "falcon": {},
    "phi3": {"intermediate_size": 48, "pad_token_id": 0},
    "mixtral": _EXPERTS,
    "mamba": {},
}
_LLAMA = "model.layers.1", "self_attn", "mlp", "mlp.down_proj"
# A block, and in it the attention, the MLP and the MLP's last projection.
PATHS = {
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "gemma2": _LLAMA,
    "phi3": _LLAMA,
    "gpt_neox": ("gpt_neox.layers.1", "attention", "mlp", "mlp.dense_4h_to_h"),
    "gpt2": ("transformer.h.1", "attn", "mlp", "mlp.c_proj"),
    "falcon": ("transformer.h.1", "self_attention", "mlp", "mlp.dense_4h_to_h"),
    "opt": ("model.decoder.layers.1", "self_attn", "fc2", "fc2"),
    "bloom": ("transformer.h.1", "self_attention.dense", *["mlp.dense_4h_to_h"] * 2),
}


def make(kind):
    if kind not in MORE:
        return toys.make_model(kind)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SMALL, **MORE[kind], initializer_range=0.1)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def hooked(model, module, tokenizer, reads_input):
    """The module's input or output at each prompt's last token, from one prompt at a time."""
    rows = []

    def keep(_, inputs, output):
        states = inputs[0] if reads_input else output if torch.is_tensor(output) else output[0]
        rows.append(states.flatten(0, -2)[-1].clone())

    with module.register_forward_hook(keep), torch.no_grad():
        for name in NAMES:
            model(tokenizer(f"Who is {name}?", return_tensors="pt").input_ids)
    return torch.stack(rows).numpy()


def last(model, tokenizer, site):
    data = recency.capture(model, tokenizer, NAMES, prompt="Who is {entity}?", site=site)
    assert data.attrs["site"] == site and data.sizes["hidden"] == site_width(model, site)
    return data.resid.values[:, :, -1]


def close(ours, theirs):
    return np.linalg.norm(ours - theirs) < 2e-3 * np.linalg.norm(theirs)


@pytest.mark.parametrize("kind", PATHS)
def test_sites_are_what_plain_hooks_give(kind, tokenizer):
    model, (block, *parts) = make(kind), PATHS[kind]
    found = {site: last(model, tokenizer, site) for site in ("attention", "mlp", "neurons")}
    for (site, ours), part in zip(found.items(), parts, strict=True):
        module = model.get_submodule(f"{block}.{part}")
        assert close(ours[:, 1], hooked(model, module, tokenizer, site == "neurons")), site
    written = np.diff(last(model, tokenizer, "resid"), axis=1)
    adds_up = close((found["attention"] + found["mlp"])[:, 1:], written)
    assert adds_up == (kind != "gemma2")  # which has a norm after each part


def test_an_adapters_share_is_in_the_site(tokenizer):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = get_peft_model(toys.make_model("llama"), config).eval()
    ours = {site: last(model, tokenizer, site) for site in ("attention", "mlp", "neurons")}
    merged = model.merge_and_unload()
    assert all(close(part, last(merged, tokenizer, site)) for site, part in ours.items())


def test_experts_have_an_output_but_no_neurons(tokenizer):
    model = make("mixtral")
    wanted = hooked(model, model.model.layers[1].mlp, tokenizer, False)
    assert close(last(model, tokenizer, "mlp")[:, 1], wanted)
    with pytest.raises(recency.RecencyError, match="no single site neurons"):
        last(model, tokenizer, "neurons")


def test_a_site_that_is_not_there_is_refused(tokenizer):
    with pytest.raises(recency.RecencyError, match="no single site mlp"):
        site_width(make("mamba"), "mlp")
    with pytest.raises(recency.RecencyError, match="Choose from resid"):
        last(make("llama"), tokenizer, "heads")
