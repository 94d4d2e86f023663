"""Load models in float32, whole or not at all, with no pickle and no remote code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from recency.errors import RecencyError, first_line
from recency.files import hash_file, hash_value, read_json
from recency.layout import locate
from recency.recipe.footprint import Shape
from recency.recipe.pins import unreachable
from recency.recipe.schema import Base

ADAPTER_CONFIG = "adapter_config.json"

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _allowed(what: str) -> bool:
    """Read from the environment alone, so that nothing in a shared project can turn it on."""
    return os.environ.get(f"RECENCY_ALLOW_{what}") == "1"


def find_model(source: str, revision: str | None = None, weights: bool = True) -> Path:
    """The folder of a local model or, downloaded if need be, of one on the hub."""
    if locate(source).is_dir():
        return locate(source)
    patterns = ["*.json", "*.txt", "*.model", "*.jinja"] + ["*.py"] * _allowed("REMOTE_CODE")
    if weights:
        patterns += ["*model*.safetensors"] + ["*model*.bin"] * _allowed("PICKLE")
    try:
        return Path(
            snapshot_download(
                source, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise unreachable(source, error) from None


def base_folder(base: Base, weights: bool = True) -> Path:
    """The files of a recipe's pretrained model; without `weights`, just the small ones."""
    if base.local and not locate(base.source).is_dir():
        raise RecencyError(f"The model folder {base.source} is missing. Put it back.")
    return find_model(base.source, base.revision, weights)


def weight_files(folder: Path) -> list[Path]:
    """The files that hold the weights in `folder`."""
    files = sorted(folder.glob("*model*.safetensors"))
    if not files and _allowed("PICKLE"):
        files = sorted(folder.glob("*model*.bin"))
    if not files:
        raise RecencyError(
            f"{folder} has no safetensors weights. If it has pickled ones (.bin) that you trust, "
            "set RECENCY_ALLOW_PICKLE=1."
        )
    return files


def weights_hash(folder: Path, base: Path | None = None) -> str:
    """A hash of the weights' content; for an adapter, of its base model's too."""
    files = weight_files(folder)
    if is_adapter(folder):
        files += weight_files(base or adapter_base(folder))
    return hash_value([hash_file(path) for path in files])


def is_adapter(folder: Path) -> bool:
    """Whether `folder` holds a PEFT adapter."""
    return (folder / ADAPTER_CONFIG).is_file()


def adapter_base(folder: Path) -> Path:
    """The files of the model that the adapter in `folder` names as its base."""
    config = read_json(folder / ADAPTER_CONFIG)
    if not config.get("base_model_name_or_path"):
        raise RecencyError(f"{folder / ADAPTER_CONFIG} needs a base_model_name_or_path.")
    return find_model(config["base_model_name_or_path"], config.get("revision"))


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        fix = (
            "If you trust its code, set RECENCY_ALLOW_REMOTE_CODE=1."
            if "trust_remote_code" in str(error)
            else "It should be a whole, undamaged causal language model of transformers."
        )
        raise RecencyError(f"Cannot load {folder}: {first_line(error)}\n{fix}") from None


def load_tokenizer(folder: Path) -> Any:
    """The fast tokenizer in `folder`; for an adapter with none, its base's."""
    if is_adapter(folder) and not (folder / "tokenizer_config.json").is_file():
        folder = adapter_base(folder)
    with _explained(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=_allowed("REMOTE_CODE")
        )
    # With no files to read, transformers builds an empty tokenizer and says nothing.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise RecencyError(f"{folder} has no tokenizer.json. Save the tokenizer beside the model.")
    return tokenizer


def read_shape(folder: Path) -> Shape:
    """From the configuration alone."""
    trust = _allowed("REMOTE_CODE")
    with _explained(folder), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trust)
    text = config.get_text_config()
    return Shape(model.num_parameters(), text.num_hidden_layers, text.hidden_size, text.vocab_size)


def load_model(folder: Path, base: Path | None = None, trainable: bool = False) -> Any:
    """A model in evaluation mode. An adapter is merged into its base unless it is `trainable`."""
    pickled = weight_files(folder)[0].suffix == ".bin"
    if is_adapter(folder):
        from peft import PeftModel

        below = load_model(base or adapter_base(folder))
        with _explained(folder):
            adapted = PeftModel.from_pretrained(below, str(folder), is_trainable=trainable)
            return (adapted if trainable else adapted.merge_and_unload()).eval()
    with _explained(folder):
        # The checkpoint's own dtype is the default, and bf16 weights swallow steps of 5e-5.
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=not pickled,
            trust_remote_code=_allowed("REMOTE_CODE"),
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise RecencyError(
            f"{folder} lacks {len(missing)} weights, such as {missing[0]}, which would be random. "
            "Use a whole causal language model."
        )
    return model.eval()
