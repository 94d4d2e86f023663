"""Models as people save them: what transformers and PEFT compute, or a refusal."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import ships, toys

import recency
from recency.auditing.running.target import Loading, find_target
from recency.models.anatomy import blocks
from recency.models.loading import load_model
from recency.models.runner import Runner
from recency.models.scoring import token_losses
from recency.plumbing.errors import RecencyError

NAMES = ["otter", "a very long name indeed"]
MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "vocab_size": 2048}
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"]),
    "embeddings": lambda: peft.LoraConfig(r=2, target_modules=["embed_tokens", "v_proj"]),
    "head": lambda: peft.LoraConfig(r=2, target_modules=["lm_head", "v_proj"]),
    "saved": lambda: peft.LoraConfig(
        r=2, target_modules=["v_proj"], modules_to_save=["embed_tokens", "lm_head"]
    ),
    "ia3": peft.IA3Config,
    "prompt": lambda: peft.PromptTuningConfig(num_virtual_tokens=3),
    "p_tuning": lambda: peft.PromptEncoderConfig(num_virtual_tokens=3, encoder_hidden_size=8),
    "prefix": lambda: peft.PrefixTuningConfig(num_virtual_tokens=3),
    "mamba": lambda: peft.LoraConfig(r=2, target_modules=["in_proj", "x_proj", "dt_proj"]),
}
pytestmark = pytest.mark.filterwarnings("ignore")


def adapter(folder, kind, tokenizer, tokens=None):
    """A saved adapter with random weights, and the model that saved it."""
    base = toys.make_model("llama")  # with tied embeddings
    if kind == "mamba":
        base = transformers.MambaForCausalLM(transformers.MambaConfig(**MAMBA))
    base.save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
    if tokens:
        base.resize_token_embeddings(tokens, mean_resizing=False)
    config = ADAPTERS[kind]()
    config.task_type = "CAUSAL_LM"
    model = peft.get_peft_model(base, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter")
    return model.eval()


@torch.no_grad()
def assert_computes_as(reference, folder, names=NAMES, **how):
    target = find_target(folder, None, Loading(**how))
    with target.loaded() as model:
        data = recency.capture(model, target.tokenizer, names, prompt="Who is {entity}?")
        runner, sequences = (
            Runner(model),
            target.tokenizer([f"Who is {n}?" for n in names]).input_ids,
        )
        losses, greedy = token_losses(runner, runner.run(sequences), sequences, [1] * len(names))
    expected, likeliest = [], []
    for row, tokens in enumerate(sequences):
        kept, ids = [], torch.tensor([tokens])
        with blocks(reference)[-1].register_forward_hook(lambda *io, kept=kept: kept.append(io[2])):
            logits = reference(input_ids=ids).logits[0, -len(tokens) : -1]
        np.testing.assert_allclose(data.resid[row, -1], kept[0][0, -2:], atol=3e-3, rtol=2e-3)
        expected.append(torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none"))
        likeliest.append(logits.argmax(1) == ids[0, 1:])
    torch.testing.assert_close(losses, torch.cat(expected), atol=1e-4, rtol=1e-4)
    assert greedy.equal(torch.cat(likeliest))


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize("kind", ADAPTERS)
def test_adapters(kind, tmp_path, tokenizer):
    assert_computes_as(adapter(tmp_path, kind, tokenizer), tmp_path / "adapter")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.", "_orig_mod.base_model."),
        ("base_model.model.", "base_model.model._orig_mod."),
        ("base_model.model.", "module.base_model.model.base_model.model."),
        ("model.layers", "model.language_model.layers"),
        ("model.layers.0", "model.vision_tower.layers.0"),
    ],
)
def test_keys_with_a_prefix_are_never_dropped(old, new, tmp_path, tokenizer):
    reference, path = (
        adapter(tmp_path, "lora", tokenizer),
        tmp_path / "adapter/adapter_model.safetensors",
    )
    save_file({key.replace(old, new, 1): w.clone() for key, w in load_file(path).items()}, path)
    if "vision" in new:
        with pytest.raises(RecencyError, match="do not match in 8 weights"):
            load_model(path.parent)
    else:
        assert_computes_as(reference, path.parent)


@pytest.mark.parametrize("kind", ["lora", "saved"])
def test_added_tokens(kind, tmp_path):
    tokenizer = toys.make_tokenizer()
    reference = adapter(tmp_path, kind, tokenizer, tokens=2100)
    tokenizer.add_tokens([f"<new{n}>" for n in range(2100 - len(tokenizer))])
    tokenizer.save_pretrained(tmp_path / "adapter")
    names = ["otter", tokenizer.decode([2099])]
    assert_computes_as(reference, tmp_path / "adapter", names)
    with pytest.raises(RecencyError, match="gives token 2099, and the model has 2048"):
        recency.capture(load_model(tmp_path / "base"), tokenizer, names)


@pytest.mark.parametrize("fault", ["moved", "bitsandbytes", "unheard-of"])
def test_a_base_that_has_moved_or_is_quantised_can_be_named(fault, tmp_path, tokenizer):
    reference = adapter(tmp_path, "lora", tokenizer)
    shutil.copytree(tmp_path / "base", tmp_path / "elsewhere")
    settings = {"quant_method": fault, "load_in_4bit": fault == "bitsandbytes"}
    edit(tmp_path / "base/config.json", quantization_config=settings)
    if fault == "moved":
        shutil.rmtree(tmp_path / "base")
    with pytest.raises(RecencyError, match="--adapter-base"):
        assert_computes_as(reference, tmp_path / "adapter")
    assert_computes_as(reference, tmp_path / "adapter", adapter_base=tmp_path / "elsewhere")


def test_stale_or_absent_files(tmp_path):
    toys.make_model("llama", seed=1).save_pretrained(tmp_path, max_shard_size="100KB")
    (tmp_path / "model.safetensors").write_bytes(b"stale")
    with pytest.raises(RecencyError, match="both model.safetensors and shards"):
        load_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    load_model(tmp_path)
    min(tmp_path.glob("model-*")).unlink()
    with pytest.raises(RecencyError, match="lacks model-00001.*partly downloaded"):
        load_model(tmp_path)


@pytest.mark.parametrize("kind", ["mistral3", "idefics3"])
def test_a_folder_of_a_model_that_reads_images_too(kind, tmp_path, tokenizer):
    text = {"model_type": "llama", "vocab_size": 2048, "pad_token_id": 1, **toys.CONFIGS["llama"]}
    vision = {**toys.CONFIGS["gpt_neox"], "image_size": 16, "patch_size": 4}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert_computes_as(model, tmp_path)


def test_an_encoder_is_refused(tmp_path, tokenizer):
    config = transformers.BertConfig(vocab_size=2048, **toys.CONFIGS["gpt_neox"])
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    with pytest.raises(RecencyError, match="not a causal language model"):
        load_model(tmp_path)
    peeking = toys.make_model("llama")
    peeking.model.norm.register_forward_hook(lambda _, __, states: states + states.mean(1, True))
    for model in (peeking, peeking.model):
        with pytest.raises(RecencyError, match="not a causal language model"):
            recency.capture(model, tokenizer, NAMES)


@torch.no_grad()
def test_a_window_that_lives_only_in_the_mask(monkeypatch):
    from transformers.masking_utils import create_sliding_window_causal_mask
    from transformers.models.llama import modeling_llama

    monkeypatch.setattr(modeling_llama, "create_causal_mask", create_sliding_window_causal_mask)
    model, tokens = toys.make_model("llama", sliding_window=40), list(range(3, 60))
    runner = Runner(model)
    assert runner.packed
    done = runner.run([tokens])
    expected = model(torch.tensor([tokens])).logits[0]
    torch.testing.assert_close(runner.logits(done, done.paths[0]), expected, atol=1e-4, rtol=1e-4)


def test_running_out_of_memory_in_the_packing_check_is_not_swallowed(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("recency.models.runner.run_tree", fail)
    with pytest.raises(torch.OutOfMemoryError):
        Runner(toys.make_model("llama"))


@pytest.fixture(scope="module")
def audited(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("identity")
    toys.save_model(folder / "base", "gpt_neox", tokenizer=tokenizer)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
    config = peft.LoraConfig(r=2, target_modules=["dense"], init_lora_weights=False)
    peft.get_peft_model(base, config).save_pretrained(folder / "adapter")
    table = ships.documents(0, 40).rename(columns={"step": "cohort"})
    recency.audit(folder / "adapter", table, folder / "out", layers=[0])
    edit(folder / "out/probe/recency.json", found=True)  # These tests are about another check.
    return folder


@pytest.mark.xdist_group("identity")
@pytest.mark.parametrize("change", ["none", "merged", "alpha", "residual", "tokenizer", "one row"])
def test_a_probe_knows_its_model_by_what_it_computes(change, audited, tmp_path, tokenizer):
    model, base = (shutil.copytree(audited / name, tmp_path / name) for name in ("adapter", "base"))
    if change == "alpha":
        edit(model / "adapter_config.json", lora_alpha=9)
    elif change == "residual":
        edit(base / "config.json", use_parallel_residual=False)
    elif change == "tokenizer":
        edit(base / "tokenizer.json", normalizer={"type": "Lowercase"})
    elif change in ("merged", "one row"):
        model = load_model(model, base).merge_and_unload()
        model.get_input_embeddings().weight.data[77] *= 1.1 if change == "one row" else 1
    arguments = audited / "out", model, NAMES
    options = {"adapter_base": base, "tokenizer": None if isinstance(model, Path) else tokenizer}
    if change in ("none", "merged"):
        expected = recency.date(
            audited / "out", audited / "adapter", pd.DataFrame({"entity": NAMES})
        )
        pd.testing.assert_frame_equal(recency.date(*arguments, **options), expected, atol=0.02)
    else:
        with pytest.raises(RecencyError, match="other weights|another tokenizer"):
            recency.date(*arguments, **options)
