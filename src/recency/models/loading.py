"""Load models, whole or not at all, with no pickle and no remote code."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub import utils as hub
from safetensors import SafetensorError

from recency.models.anatomy import Model
from recency.models.checks import require_causal
from recency.models.sites import site_width
from recency.plumbing.devices import is_out_of_memory
from recency.plumbing.errors import RecencyError, first_line, unreachable
from recency.plumbing.files import locate, read_json
from recency.plumbing.hashing import hash_file, hash_value
from recency.plumbing.progress import download_progress
from recency.settings.footprint import Shape
from recency.settings.schema import Base

ADAPTER_CONFIG = "adapter_config.json"
_NAME_THE_BASE = "Name its base model in base_model_name_or_path, or in an audit by --adapter-base."


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the warnings and progress bars of transformers and the hub until the context ends.

    We check what we load and explain any fault ourselves. The caller's own settings come back
    afterwards. It also works as a decorator: `@quiet()`.
    """
    logging = transformers.logging
    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        # transformers switches the hub's bars along with its own, so the hub's are restored last.
        hub_off = hub.are_progress_bars_disabled()
        restore.callback(hub.disable_progress_bars if hub_off else hub.enable_progress_bars)
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield


def _allowed(what: str) -> bool:
    """Return whether the user allows a risk. A shared project's files cannot turn that on."""
    return os.environ.get(f"RECENCY_ALLOW_{what}") == "1"


def hub_patterns(weights: bool) -> dict[str, Any]:
    """Return the arguments of `snapshot_download` that choose a model's files."""
    patterns = ["*.json", "*.txt", "*.model", "*.jinja"]
    if _allowed("REMOTE_CODE"):
        patterns.append("*.py")
    if weights:
        patterns.append("*model*.safetensors")
    if weights and _allowed("PICKLE"):
        patterns.append("*model*.bin")
    return {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}


@quiet()
def find_model(source: str, revision: str | None = None, weights: bool = True) -> Path:
    """Return the folder of a model, which is downloaded first if it is on the hub.

    Args:
        source: A local folder or a hub id.
        revision: A branch, tag or commit on the hub.
        weights: Whether to download the weights, or just the configuration and the tokenizer.
    """
    if locate(source).is_dir():
        return locate(source)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise RecencyError(f"There is no folder {source}, and it is no hub id. Check the path.")
    try:
        options = {
            **hub_patterns(weights),
            "tqdm_class": download_progress(f"Downloading {source}"),
        }
        return Path(snapshot_download(source, revision=revision, **options))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise unreachable(source, error) from None


def base_folder(base: Base, weights: bool = True) -> Path:
    """Return the folder of a recipe's pretrained model. Without `weights` it may lack them."""
    if base.local and not locate(base.source).is_dir():
        raise RecencyError(f"The model folder {base.source} is missing. Put it back.")
    return find_model(base.source, base.revision, weights)


@quiet()
def download_size(base: Base) -> int:
    """Return the bytes of a pretrained model that are still to be downloaded."""
    folder = base_folder(base, weights=False)
    if base.local and not is_adapter(folder):
        return 0
    source, revision = _under(folder) if base.local else (base.source, base.revision)
    with suppress(RecencyError):
        weight_files(find_model(source, revision, weights=False))
        return 0
    try:
        files = snapshot_download(source, revision=revision, dry_run=True, **hub_patterns(True))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise unreachable(source, error) from None
    return sum(file.file_size or 0 for file in files if file.will_download)


def weight_files(folder: Path) -> list[Path]:
    """List the weight files in `folder`, and refuse a set that is incomplete or ambiguous."""
    files = sorted(folder.glob("*model*.safetensors"))
    if not files and _allowed("PICKLE"):
        files = sorted(folder.glob("*model*.bin"))
    index = folder / "model.safetensors.index.json"
    shards = set(read_json(index)["weight_map"].values()) if index.is_file() else set()
    absent = sorted(name for name in shards if not (folder / name).is_file())
    if folder / "model.safetensors" in files:
        if len(absent) < len(shards - {"model.safetensors"}):
            raise RecencyError(
                f"{folder} has both model.safetensors and shards, and transformers would take the "
                "former even if it is stale. Move whichever is older out of the folder."
            )
    elif absent or not files:
        fetch = "If it is partly downloaded, fetch the rest: for a hub id, run again online"
        pickled = "If it has pickled weights (.bin) that you trust, set RECENCY_ALLOW_PICKLE=1"
        raise RecencyError(
            f"{folder} lacks {absent[0]}. {fetch}."
            if absent
            else f"{folder} has no safetensors weights. {fetch}. {pickled}."
        )
    return files


def weights_hash(folder: Path, base: Path | None = None) -> str:
    """Hash the weights in `folder`. An adapter's hash covers its `base` model's weights too."""
    files = weight_files(folder)
    while is_adapter(folder):
        folder, base = base or adapter_base(folder), None
        files += weight_files(folder)
    return hash_value([hash_file(path) for path in files])


def is_adapter(folder: Path) -> bool:
    """Return whether `folder` holds a PEFT adapter."""
    return (folder / ADAPTER_CONFIG).is_file()


def _under(folder: Path) -> tuple[str, str | None]:
    config = read_json(folder / ADAPTER_CONFIG)
    if not (named := config.get("base_model_name_or_path")):
        raise RecencyError(f"{folder / ADAPTER_CONFIG} names no base model. {_NAME_THE_BASE}")
    if locate(named).resolve() == folder.resolve():
        raise RecencyError(f"{folder / ADAPTER_CONFIG} names its own folder. {_NAME_THE_BASE}")
    return named, config.get("revision")


def adapter_base(folder: Path, weights: bool = True) -> Path:
    """Return the folder of the model that the adapter in `folder` names as its base."""
    named, revision = _under(folder)
    try:
        return find_model(named, revision, weights)
    except RecencyError as error:
        problem = f"{folder} is an adapter of {named}. {error}"
        raise RecencyError(f"{problem}\n{_NAME_THE_BASE}") from None


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError, ImportError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise RecencyError(
                f"Memory ran out while loading {folder}. Free some, or choose a smaller model."
            ) from None
        fix = (
            "If you trust its code, set RECENCY_ALLOW_REMOTE_CODE=1."
            if "trust_remote_code" in str(error)
            else "It should be a whole, undamaged causal language model of transformers."
        )
        raise RecencyError(f"Cannot load {folder}: {first_line(error)}\n{fix}") from None


@quiet()
def load_tokenizer(folder: Path, base: Path | None = None) -> transformers.PreTrainedTokenizerBase:
    """Load the fast tokenizer in `folder`. An adapter that has none gets that of its `base`."""
    if is_adapter(folder) and not (folder / "tokenizer_config.json").is_file():
        return load_tokenizer(base or adapter_base(folder, weights=False))
    with _explained(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=_allowed("REMOTE_CODE")
        )
    # With no files to read, transformers builds an empty tokenizer and says nothing.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise RecencyError(
            f"{folder} has no tokenizer.json. Save the tokenizer beside the model, or for an audit "
            "name it with --tokenizer."
        )
    return tokenizer


def _model_class(config: transformers.PretrainedConfig) -> Any:
    """A model that reads images too is loaded whole, if there is no class for its text alone."""
    kind = type(config)
    with_images = kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if with_images and kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


@quiet()
def read_config(folder: Path) -> transformers.PretrainedConfig:
    """Read the configuration of the model in `folder`, or of the one under an adapter."""
    while is_adapter(folder):
        folder = adapter_base(folder, weights=False)
    with _explained(folder):
        trust = _allowed("REMOTE_CODE")
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)


@quiet()
def read_shape(folder: Path, sites: Iterable[str] = ()) -> Shape:
    """Work out the sizes of the model in `folder`, and refuse any of `sites` that it lacks."""
    trust = _allowed("REMOTE_CODE")
    with _quantised(folder), _explained(folder), torch.device("meta"):
        config = read_config(folder)
        model = _model_class(config).from_config(config, trust_remote_code=trust)
    text = config.get_text_config()
    total, ends = (
        model.num_parameters(),
        (model.get_input_embeddings(), model.get_output_embeddings()),
    )
    body = total - sum(weight.numel() for weight in {part.weight for part in ends if part})
    widths = {site: site_width(model, site) for site in sites}
    sizes = text.num_hidden_layers, text.hidden_size, text.vocab_size
    return Shape(total, *sizes, body, widths.get("neurons", 0))


@quiet()
def random_model(folder: Path, seed: int) -> Model:
    """Make a model of the shape of the one in `folder`, with its class's own random weights."""
    trust = _allowed("REMOTE_CODE")
    with _explained(folder), torch.random.fork_rng([]):
        config = read_config(folder)
        torch.default_generator.manual_seed(seed)
        kind = _model_class(config)
        return kind.from_config(config, dtype=torch.float32, trust_remote_code=trust).eval()


@quiet()
def load_model(
    folder: Path,
    base: Path | None = None,
    trainable: bool = False,
    dtype: torch.dtype = torch.float32,  # not the checkpoint's: bf16 weights swallow steps of 5e-5
    device_map: str | dict[str, Any] | None = None,
) -> Model:
    """Load a causal language model in evaluation mode, and refuse one that lacks any weight.

    Args:
        folder: A whole model or a PEFT adapter. An adapter is not merged into its base.
        base: The folder of an adapter's base model, if not the one that the adapter names.
        trainable: Whether an adapter's weights are to get gradients.
        dtype: The dtype of the loaded weights, whichever they were saved in.
        device_map: Where transformers is to put the weights. By default they stay on the CPU.
    """
    pickled = weight_files(folder)[0].suffix == ".bin"
    if is_adapter(folder):
        from recency.models.adapters import attach

        below = base or adapter_base(folder)
        with _explained(folder):
            return attach(load_whole(below, dtype, device_map), folder, trainable).eval()
    with _quantised(folder), _explained(folder):
        trust = _allowed("REMOTE_CODE")
        config = read_config(folder)
        model, report = _model_class(config).from_pretrained(
            folder,
            dtype=dtype,
            device_map=device_map,
            use_safetensors=not pickled,
            trust_remote_code=trust,
            output_loading_info=True,
        )
        require_causal(model.eval(), folder)
    if missing := sorted(report["missing_keys"]):
        raise RecencyError(
            f"{folder} lacks {len(missing)} weights, such as {missing[0]}, which would be random. "
            "Use a whole causal language model."
        )
    return model


def load_whole(
    folder: Path,
    dtype: torch.dtype = torch.float32,
    device_map: str | dict[str, Any] | None = None,
) -> transformers.PreTrainedModel:
    """Load a model as `load_model` does, and merge it into its base if it is an adapter."""
    model = load_model(folder, None, False, dtype, device_map)
    if not is_adapter(folder):
        return model
    from recency.models.adapters import merged

    return merged(model, folder)


@contextmanager
def _quantised(folder: Path) -> Iterator[None]:
    """Refuse a quantised model that cannot run here.

    transformers reads the integers of a method that it does not know as if they were weights.
    """
    from transformers.quantizers import AutoHfQuantizer

    path = folder / "config.json"
    settings = read_json(path).get("quantization_config") if path.is_file() else None
    try:
        if settings and not AutoHfQuantizer.supports_quant_method(settings):
            raise RecencyError("transformers does not know its method.")
        yield
    except (RecencyError, ValueError) as error:
        if not settings:
            raise
        raise RecencyError(
            f"{folder} is quantised, and cannot run here. {first_line(error)}\nName an unquantised "
            "copy (for an adapter, with --adapter-base), or pass the loaded model from Python."
        ) from None
