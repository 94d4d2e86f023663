"""Put a saved PEFT adapter on its base model: every one of its weights, or an error.

PEFT skips a key that it cannot place, which leaves the base model to be audited instead.
"""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import peft
import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from recency.plumbing.errors import RecencyError

# What torch.compile, DDP, FSDP, a second PEFT wrapper or a multimodal model adds to a key.
_WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_WRAPPERS |= {"base_model", "model", "language_model", "text_model"}


def attach(base: PreTrainedModel, folder: Path, trainable: bool = False) -> peft.PeftModel:
    """Put the adapter in `folder` on `base`, which is changed in place.

    Args:
        base: The model that the adapter was trained on.
        folder: The adapter, as PEFT saves it.
        trainable: Whether the adapter's weights are to get gradients.
    """
    config = peft.PeftConfig.from_pretrained(str(folder))
    config.inference_mode = not trainable
    if config.task_type not in (None, "CAUSAL_LM"):
        raise RecencyError(f"{folder} is an adapter for {config.task_type}. Name a causal one.")
    saved = peft.load_peft_weights(str(folder), device="cpu")
    _fit_vocabulary(base, saved, folder)
    with warnings.catch_warnings(), TemporaryDirectory() as renamed:
        warnings.simplefilter("ignore")  # the result is checked below
        model = peft.PeftModelForCausalLM(base, config)
        wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        weights = _renamed(saved, [*model.state_dict(), *wanted], folder)
        save_file(weights, Path(renamed) / "adapter_model.safetensors")
        result = model.load_adapter(renamed, "default", is_trainable=trainable, torch_device="cpu")
    if stray := [*result.unexpected_keys, *result.missing_keys]:
        raise RecencyError(
            f"The adapter in {folder} and its base model do not match in {len(stray)} weights, "
            f"such as {stray[0]}. Name the model that it was trained on with --adapter-base, or "
            "merge it there and save the whole model."
        )
    return model


@torch.no_grad()
def merged(model: peft.PeftModel, folder: Path) -> PreTrainedModel:
    """Return a plain model that computes what `model` does, with every weight trainable."""
    ids = torch.arange(3, 11, device=model.device)[None]
    expected = model(input_ids=ids).logits.float()
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if embedding.weight is head.weight and any(map(_is_adapted, (embedding, head))):
        # Merging into one of two tied tables would change the other too.
        table = getattr(head, "base_layer", head)
        table.weight = torch.nn.Parameter(table.weight.clone())
    plain = None if model.active_peft_config.is_prompt_learning else model.merge_and_unload()
    rounding = max(1e-2, 8 * torch.finfo(model.dtype).eps) * expected.std()
    if plain is None or not (plain(input_ids=ids).logits - expected).std() <= rounding:
        raise RecencyError(
            f"The adapter in {folder} cannot be merged into its base model's weights, so nothing "
            "can be trained on top of it. Name a whole model, or a LoRA adapter."
        )
    is_tied = plain.get_input_embeddings().weight is plain.get_output_embeddings().weight
    plain.config.tie_word_embeddings = is_tied
    return plain.requires_grad_()


def _is_adapted(module: torch.nn.Module) -> bool:
    return hasattr(module, "base_layer")


def _bare(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _renamed(saved: Mapping[str, Tensor], known: list[str], folder: Path) -> dict[str, Tensor]:
    """Respell each saved key as the one key of this model that differs only in its wrappers."""
    spellings: dict[str, set[str]] = {}
    for key in known:
        spellings.setdefault(_bare(key), set()).add(key)
    renamed = {}
    for key, weight in saved.items():
        if ".modules_to_save." in key and key.replace(".modules_to_save.", ".") in saved:
            continue  # PEFT saves resized embeddings twice
        matches = spellings.get(_bare(key), set())
        if (key := min(matches) if len(matches) == 1 else key) in renamed:
            raise RecencyError(f"{folder} holds {key} twice. Save the adapter again.")
        renamed[key] = weight.clone().contiguous()
    return renamed


def _fit_vocabulary(base: PreTrainedModel, saved: Mapping[str, Tensor], folder: Path) -> None:
    """Resize `base` for an adapter with added tokens, which carries whole embeddings."""
    names = {module: _bare(name) for name, module in base.named_modules()}
    embedding, head = base.get_input_embeddings(), base.get_output_embeddings()
    rows, head_rows = (_saved_rows(saved.items(), names[part]) for part in (embedding, head))
    size = rows or head_rows
    if size is None or size == len(embedding.weight):
        return
    if embedding.weight is not head.weight and rows != head_rows:
        raise RecencyError(
            f"The adapter in {folder} has {size} tokens, and holds the embeddings or the head of "
            "them but not both, so some weights would be random. Save it with "
            "save_embedding_layers=True."
        )
    base.resize_token_embeddings(size, mean_resizing=False)


def _saved_rows(saved: Iterable[tuple[str, Tensor]], module: str) -> int | None:
    whole = [
        f"{module}{inner}.weight" for inner in ("", ".base_layer", ".token_adapter.base_layer")
    ]
    return next((len(weight) for key, weight in saved if _bare(key) in whole), None)
