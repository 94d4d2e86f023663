"""Find a model's parts without a table of architectures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from recency.plumbing.errors import RecencyError

Edit = Callable[[Tensor], Tensor | None]


def unwrap(model: Any) -> Any:
    """The transformers model inside a PEFT model."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def blocks(model: Any) -> nn.ModuleList:
    """The transformer's blocks: the heaviest list with one module for each layer."""
    model = unwrap(model)
    depth = model.config.get_text_config().num_hidden_layers
    lists = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    if not lists:
        raise RecencyError(f"Cannot find the {depth} blocks of {type(model).__name__}.")
    return max(lists, key=lambda found: sum(weight.numel() for weight in found.parameters()))


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Inside, `model` is in evaluation mode; afterwards each module is as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def has_dropout(model: Any) -> bool:
    """Whether training mode would drop anything."""
    rates = [m.p for m in model.modules() if isinstance(m, nn.Dropout)]
    rates += [v for m in model.modules() for k, v in vars(m).items() if "drop" in k]
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


@contextmanager
def at_block_outputs(model: Any, edits: Mapping[int, Edit]) -> Iterator[None]:
    """Call `edits[layer]` on that block's output, one row per token; a result replaces it.

    Hooks, because the last of `hidden_states` has the final norm applied.
    """
    stream = getattr(model.config.get_text_config(), "altup_active_idx", None)  # Gemma 3n has four

    def hook_for(edit: Edit) -> Callable[[nn.Module, Any, Any], Any]:
        def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
            bare = isinstance(output, Tensor)
            states = output if bare else output[0]
            own = states[stream] if states.dim() == 4 and stream is not None else states
            if own.dim() != 3:
                raise RecencyError(
                    "This model's blocks give several vectors for each token, and a cache holds "
                    "one. Choose a model with a single residual stream."
                )
            changed = edit(own.flatten(0, 1))
            if changed is None:
                return None
            changed = changed.view_as(own)
            if own is not states:
                changed = states.select_scatter(changed, 0, stream or 0)
            return changed if bare else (changed, *output[1:])

        return hook

    found = blocks(model) if edits else nn.ModuleList()
    with ExitStack() as stack:
        for layer, edit in edits.items():
            stack.enter_context(found[layer].register_forward_hook(hook_for(edit)))
        yield


def _group(model: Any, group: str) -> list[nn.Parameter]:
    if group == "embeddings":
        return list(model.get_input_embeddings().parameters())
    return [weight for part in sublayers(model, group) for weight in part.parameters()]


def sublayers(model: Any, group: str) -> list[nn.Module]:
    """The `attention` or `mlp` modules, or with `_early`, `_middle` or `_late` a third of them."""
    kind, _, depth = group.partition("_")
    found = blocks(model)
    return [
        part
        for layer, block in enumerate(found)
        if depth in ("", ("early", "middle", "late")[3 * layer // len(found)])
        for name, part in block.named_children()
        if any(weight.dim() > 1 for weight in part.parameters())
        and ("att" in name.lower()) == (kind == "attention")
    ]


def trimmed(base: Any, groups: Iterable[str]) -> Any:
    """`base`, emptied of every weight that `reset_to` will not read for `groups`."""
    kept = {weight for group in groups if group != "nothing" for weight in _group(base, group)}
    for weight in set(base.parameters()) - kept:
        weight.data = weight.data.new_zeros([0] * weight.dim())
    return base


@contextmanager
def reset_to(model: Any, base: Any, group: str) -> Iterator[None]:
    """Give `model` the base model's weights in one group. Tied embeddings take the head along."""
    pairs: list[tuple[nn.Parameter, nn.Parameter]] = []
    if group != "nothing":
        pairs = list(zip(_group(model, group), _group(base, group), strict=True))
    own = [weight.data for weight, _ in pairs]
    for weight, original in pairs:
        weight.data = original.data.to(weight.device)
    try:
        yield
    finally:
        for (weight, _), data in zip(pairs, own, strict=True):
            weight.data = data


def device_of(model: Any) -> torch.device:
    """Where the model takes its inputs. Weights that a device map offloaded are on `meta`."""
    device = next(model.parameters()).device
    return (
        torch.device("cpu") if device.type == "meta" and hasattr(model, "hf_device_map") else device
    )
