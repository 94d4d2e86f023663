"""Capture activations from a model in memory, about names of any length."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr

from recency.activations import capture as batches
from recency.activations.cache import Cache
from recency.activations.positions import Frame, Probed
from recency.activations.prompts import Prompt, check_prompt, make_prompt
from recency.activations.store import Labelled, Labels, require_room, write_store
from recency.models.anatomy import blocks, evaluating
from recency.models.checks import require_causal, require_readable
from recency.models.runner import Runner
from recency.models.sites import site_width
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import draft_prefix, hide_from_git
from recency.plumbing.names import in_order_of
from recency.settings.layers import select
from recency.settings.schema import SITES

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

BATCH = 64


def capture(
    model: "PreTrainedModel | PeftModel",
    tokenizer: "PreTrainedTokenizerBase",
    entities: Sequence[str],
    cohorts: Sequence[object] | None = None,
    *,
    prompt: str | None = None,
    chat: bool = False,
    layers: Sequence[int] | None = None,
    site: str = "resid",
    batch_size: int = BATCH,
    out: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """Capture each block's output for a prompt about each entity, and leave the model as it was.

    Args:
        model: A causal language model of transformers, with or without a PEFT adapter.
        tokenizer: Its fast tokenizer.
        entities: Names, of any length.
        cohorts: One label for each entity, kept as the coordinate `cohort`.
        prompt: The whole text, with `{entity}` once; by default as in `recency audit`.
        chat: Send the prompt as a user's message through the chat template.
        layers: Blocks to keep, from 0; negative numbers count from the end. By default all.
        site: What to keep of each block: its output `resid`, the output of its `attention` or of
            its `mlp`, or the MLP's `neurons`. The variable is called `resid` for all four.
        batch_size: Prompts in one forward pass.
        out: A new path for a cache on disk, which stays lazy. By default it is all in memory.

    Returns:
        A dataset with `resid(entity, layer, token, hidden)`. Token 0 is each name's last token, and
        the others are those that follow it in the prompt.
    """
    names = [] if isinstance(entities, str) else [str(name).strip() for name in entities]
    labels = [""] * len(names) if cohorts is None else list(map(str, in_order_of(names, cohorts)))
    if not names or not all(names) or len(labels) != len(names):
        raise RecencyError("Pass a list of names, none of them empty, and as many cohorts if any.")
    if out is not None and Path(out).exists():
        raise RecencyError(f"{out} exists. Choose a new path.")
    if site not in SITES:
        raise RecencyError(f"There is no site {site!r}. Choose from {', '.join(SITES)}.")
    model = bare(model)
    with evaluating(model):
        require_causal(model, type(model).__name__)
    asked = make_prompt(tokenizer, check_prompt(prompt, chat), chat, names)
    about = {"model": getattr(model, "name_or_path", ""), "revision": "", "weights_hash": ""}
    about["site"] = site
    with TemporaryDirectory() as temporary:
        path = Path(temporary) / "live.zarr" if out is None else Path(out)
        hide_from_git(path.parent, path.name)
        kept = "all" if layers is None else list(layers)
        cache = cache_names(model, tokenizer, path, asked, names, labels, kept, about, batch_size)
        return cache.data.load() if out is None else cache.data


def bare(model: torch.nn.Module) -> "PreTrainedModel | PeftModel":
    """Return the model inside any wrappers of torch.compile and of data parallelism."""
    wrappers = ("OptimizedModule", "DistributedDataParallel", "DataParallel")
    while type(model).__name__ in wrappers:
        model = next(model.children())
    return model


def cache_names(
    model: "PreTrainedModel | PeftModel",
    tokenizer: "PreTrainedTokenizerBase",
    path: Path,
    prompt: Prompt,
    names: Sequence[str],
    cohorts: Sequence[str],
    layers: Sequence[int] | str,
    attributes: Mapping[str, Any],
    batch: int = BATCH,
    coordinates: Labelled | None = None,
) -> Cache:
    """Capture the activations of a prompt about each name, write them as a cache, and open it.

    Args:
        model: A causal language model, without the wrappers that `bare` removes.
        tokenizer: Its fast tokenizer.
        path: The folder of the new cache.
        prompt: The prompt, as `make_prompt` prepared it for this tokenizer.
        names: The entities' names, which become the coordinate `alias`.
        cohorts: One label for each name.
        layers: The blocks to keep, as numbers, "all" or "few".
        attributes: Further attributes of the cache, such as its model and its `site`.
        batch: The number of prompts in one forward pass.
        coordinates: Further coordinates of the cache.
    """
    site, depth = attributes.get("site", "resid"), len(blocks(model))
    sequences, tokens = prompt.sequences(tokenizer, names), range(len(prompt.tail) + 1)
    require_readable(model, sequences)
    tail = [tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in prompt.tail]
    texts = ["[entity end]", *tail]
    kept = select(layers, depth, "layer")
    frame = Frame(depth, kept, list(tokens), texts, [True] * len(tokens), tokens[-1])
    positions = np.array([[len(s) - len(tokens) + t for t in tokens] for s in sequences])
    require_room(path, frame, len(names), site_width(model, site), "keep fewer layers")
    labels = Labels(
        frame, names, cohorts, {"prompt": prompt.text, **attributes}, None, coordinates or {}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=draft_prefix(), dir=path.parent) as staging, evaluating(model):
        options: Any = {"statistics": False, "label": "capturing", "setting": "the batch size"}
        batches.capture(
            Runner(model),
            [Probed(sequences, positions)],
            kept,
            Path(staging),
            site=site,
            batch=batch,
            **options,
        )
        write_store(path, Path(staging), labels)
    return Cache.open(path)
