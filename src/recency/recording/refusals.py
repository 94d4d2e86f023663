"""Refuse a trainer whose log would be empty or wrong, before it trains."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import transformers

from recency.plumbing.errors import RecencyError
from recency.recording.examples import collated, examples, is_stream
from recency.recording.log import undisturbed

if TYPE_CHECKING:
    from transformers import Trainer

_OF_TRL = ("SFTTrainer", "DPOTrainer", "KTOTrainer")
_COPIED = "_Unsloth"  # Unsloth copies each of TRL's trainers, as in _UnslothSFTTrainer.
_OWN_LOOP = "Log the samples that it learns from with recency.ExposureLog, or train without a log."


def require_loggable(trainer: "Trainer") -> None:
    """Refuse a trainer unless each process's batches are whole samples of a causal model."""
    kinds = [
        kind.__name__.removeprefix(_COPIED)
        for kind in type(trainer).__mro__
        if kind.__module__.startswith("trl.") or kind.__name__.startswith(_COPIED)
    ]
    if kinds and kinds[0] not in _OF_TRL:
        raise RecencyError(
            f"{kinds[0]} does not train on the text of its batches as it stands. Of TRL's "
            f"trainers, {', '.join(_OF_TRL)} can be logged. {_OWN_LOOP}"
        )
    if not _is_causal(trainer.model):
        raise RecencyError(
            f"{type(trainer.model).__name__} is not a causal language model, and an audit reads "
            "only those. Train without a log."
        )
    if split := _splitting(trainer):
        raise RecencyError(
            f"Under {split} parallelism, a process's batch is not its own whole samples, so the "
            "log would be wrong. Use data parallelism or FSDP, or train without a log."
        )
    data = trainer.train_dataset
    if data is None or (is_stream(data) and not hasattr(data, "with_format")):
        return  # Looking into a stream of the user's own might use up its first example.
    with undisturbed():
        batch = collated(trainer, next(iter(examples(data))))
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        raise RecencyError(f"This trainer's batches have no input_ids. {_OWN_LOOP}")


def _is_causal(model: object) -> bool:
    config = getattr(model, "config", None)
    if not isinstance(config, transformers.PretrainedConfig):
        return True  # A module of the user's own says nothing about itself.
    if getattr(config, "is_encoder_decoder", False):
        return False
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return getattr(config, "is_decoder", False)
    return getattr(model, "get_output_embeddings", lambda: model)() is not None


def _splitting(trainer: "Trainer") -> str | None:
    """Name the kind of parallelism in use that shares one sample among processes, if any."""
    plan = getattr(trainer.accelerator, "parallelism_config", None)
    plugin = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    deepspeed = plugin.deepspeed_config if plugin else {}
    sizes = {
        "tensor": [
            getattr(plan, "tp_size", 1),
            getattr(trainer.model, "_tp_size", 1),
            deepspeed.get("tensor_parallel", {}).get("autotp_size"),
        ],
        "sequence": [
            getattr(plan, "sp_size", 1),
            getattr(plan, "cp_size", 1),
            getattr(trainer.args, "sequence_parallel_degree", 1),
            deepspeed.get("sequence_parallel_size"),
        ],
    }
    return next((kind for kind, given in sizes.items() if any((n or 1) > 1 for n in given)), None)
