"""Find a model's parts without a table of architectures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor, nn

from recency.plumbing.errors import RecencyError

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel

Model: TypeAlias = "PreTrainedModel | PeftModel"  # a causal language model, or an adapter on one
Edit = Callable[[Tensor], Tensor | None]


def unwrap(model: Model) -> "PreTrainedModel":
    """Return the transformers model inside a PEFT model, or `model` itself if it has no adapter."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def blocks(model: Model) -> nn.ModuleList:
    """Return the transformer's blocks: the heaviest list that has one module for each layer."""
    model = unwrap(model)
    depth = model.config.get_text_config().num_hidden_layers
    reads_images = model.config.get_text_config() is not model.config
    text = model.get_decoder() if reads_images else model  # A vision tower has blocks too.
    lists = [m for m in text.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    if not lists:
        raise RecencyError(f"Cannot find the {depth} blocks of {type(model).__name__}.")
    return max(lists, key=lambda modules: sum(weight.numel() for weight in modules.parameters()))


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """Put `model` in evaluation mode, and afterwards give each module its earlier mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def has_dropout(model: Model) -> bool:
    """Return whether the model drops anything in training mode."""
    rates = [m.p for m in model.modules() if isinstance(m, nn.Dropout)]
    rates += [v for m in model.modules() for k, v in vars(m).items() if "drop" in k]
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


@contextmanager
def at_block_outputs(model: Model, edits: Mapping[int, Edit]) -> Iterator[None]:
    """Read or change the outputs of some blocks in every forward pass inside this context.

    It uses hooks, because the last of transformers' `hidden_states` has the final norm applied.

    Args:
        model: The model to hook.
        edits: A function for each chosen layer. It gets the block's output, (token, hidden), with
            the batch flattened. If it returns a tensor, that replaces the output.
    """
    stream = getattr(model.config.get_text_config(), "altup_active_idx", None)  # Gemma 3n has four

    def hook_for(edit: Edit) -> Callable[[nn.Module, Any, Any], Any]:
        def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
            bare = isinstance(output, Tensor)
            states = output if bare else output[0]
            residual = states[stream] if states.dim() == 4 and stream is not None else states
            if residual.dim() != 3:
                raise RecencyError(
                    "This model's blocks give several vectors for each token, and a cache holds "
                    "one. Choose a model with a single residual stream."
                )
            changed = edit(residual.flatten(0, 1))
            if changed is None:
                return None
            changed = changed.view_as(residual)
            if residual is not states:
                changed = states.select_scatter(changed, 0, stream or 0)
            return changed if bare else (changed, *output[1:])

        return hook

    layers = blocks(model) if edits else nn.ModuleList()
    with ExitStack() as stack:
        for layer, edit in edits.items():
            stack.enter_context(layers[layer].register_forward_hook(hook_for(edit)))
        yield


def _group(model: Model, group: str) -> list[nn.Parameter]:
    if group == "embeddings":
        return list(model.get_input_embeddings().parameters())
    return [weight for part in sublayers(model, group) for weight in part.parameters()]


def sublayers(model: Model, group: str) -> list[nn.Module]:
    """Return the blocks' attention or MLP modules.

    Args:
        model: The model to look in.
        group: `attention` or `mlp`. The suffix `_early`, `_middle` or `_late` keeps a third of the
            blocks.
    """
    kind, _, depth = group.partition("_")
    layers = blocks(model)
    return [
        part
        for layer, block in enumerate(layers)
        if depth in ("", ("early", "middle", "late")[3 * layer // len(layers)])
        for part in parts_of(block, kind)
    ]


def parts_of(block: nn.Module, kind: str) -> list[nn.Module]:
    """Return the children of one block that make up its `attention` or its `mlp`."""
    named = {part: "att" in name.lower() for name, part in block.named_children()}
    return [part for part in with_matrices(block) if named[part] == (kind == "attention")]


def with_matrices(module: nn.Module) -> list[nn.Module]:
    """Return the children of `module` that hold a matrix, which leaves out norms."""
    return [part for part in module.children() if any(w.dim() > 1 for w in part.parameters())]


def trimmed(base: Model, groups: Iterable[str]) -> Model:
    """Free every weight of `base` that `reset_to` will not read for `groups`, and return it."""
    kept = {weight for group in groups if group != "nothing" for weight in _group(base, group)}
    for weight in set(base.parameters()) - kept:
        weight.data = weight.data.new_zeros([0] * weight.dim())
    return base


@contextmanager
def reset_to(model: Model, base: Model, group: str) -> Iterator[None]:
    """Give `model` the weights of `base` in one group, until the context ends.

    `group` is `nothing`, `embeddings`, or a group of `sublayers`. Resetting tied embeddings resets
    the head too.
    """
    pairs: list[tuple[nn.Parameter, nn.Parameter]] = []
    if group != "nothing":
        pairs = list(zip(_group(model, group), _group(base, group), strict=True))
    trained = [weight.data for weight, _ in pairs]
    for weight, original in pairs:
        weight.data = original.data.to(weight.device)
    try:
        yield
    finally:
        for (weight, _), data in zip(pairs, trained, strict=True):
            weight.data = data


def device_of(model: Model) -> torch.device:
    """Return the device of the model's inputs. Weights that were offloaded count as the CPU's."""
    device = next(model.parameters()).device
    return (
        torch.device("cpu") if device.type == "meta" and hasattr(model, "hf_device_map") else device
    )
