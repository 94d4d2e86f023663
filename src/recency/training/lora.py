"""Make the one LoRA adapter that is trained from the root of a history to its end."""

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from recency.plumbing.errors import RecencyError, first_line
from recency.settings.schema import Base, Lora


def add_adapter(model: PreTrainedModel, lora: Lora, seed: int) -> PeftModel:
    """Wrap `model` with a fresh adapter on all its linear layers, initialised from `seed`."""
    torch.manual_seed(seed)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    try:
        return get_peft_model(model, config).eval()
    except ValueError as error:  # Mamba uses some layers' weights without calling them
        raise RecencyError(
            f"PEFT cannot adapt all linear layers of this model: {first_line(error)}\nSet "
            "train.method=full."
        ) from None


def make_portable(model: PeftModel, base: Base) -> None:
    """Make the adapter's saved configuration the same on every machine.

    It names the base as the recipe does rather than by a local path, and sorts the target modules.
    """
    for config in model.peft_config.values():
        config.base_model_name_or_path = base.source
        config.revision = None if base.local else base.revision
        config.target_modules = sorted(config.target_modules)
