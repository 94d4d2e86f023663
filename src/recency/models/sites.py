"""Read what a block's attention or MLP writes, or the MLP's neurons."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from recency.models.anatomy import Model, at_block_outputs, blocks, parts_of, with_matrices
from recency.plumbing.errors import RecencyError

Keep = Callable[[Tensor], None]


def _is_projection(module: nn.Module) -> bool:
    return getattr(getattr(module, "weight", None), "ndim", 0) == 2


def _writers(block: nn.Module, site: str) -> list[nn.Module]:
    """Return the modules of which the last to run gives a block's attention or MLP its output.

    Those are its projections where it has nothing else, since Bloom's parts add the residual stream
    to their own output.
    """
    parts = parts_of(block, "attention" if site == "attention" else "mlp")
    inner = with_matrices(parts[0]) if len(parts) == 1 else parts
    if parts_of(block, "attention"):
        if inner and all(map(_is_projection, inner)):
            return inner
        if len(parts) == 1 and site != "neurons":
            return parts
    raise RecencyError(
        f"A {type(block).__name__} has no single site {site}, as with experts or recurrent blocks. "
        "Choose another site."
    )


def site_width(model: Model, site: str) -> int:
    """Return the number of features at a site, and refuse one that some block lacks."""
    hidden = model.config.get_text_config().hidden_size
    writers = [_writers(block, site) for block in blocks(model) if site != "resid"]
    if site != "neurons":
        return hidden
    widths = {min(part.weight.numel() for part in each) // hidden for each in writers}  # type: ignore[operator]
    if len(widths) > 1:
        raise RecencyError("This model's blocks differ in their number of neurons. Choose mlp.")
    return widths.pop()


@contextmanager
def at_site(model: Model, site: str, keepers: Mapping[int, Keep]) -> Iterator[None]:
    """Give each chosen layer's states at `site`, (token, feature), to its keeper.

    A keeper may be called several times in one forward pass, and the last call counts.
    """

    def hook(keep: Keep, _: nn.Module, inputs: Any, output: Any) -> None:
        states = inputs[0] if site == "neurons" else output
        # Falcon goes on to add to its MLP's output in place.
        keep((states if isinstance(states, Tensor) else states[0]).flatten(0, -2).clone())

    with ExitStack() as stack:
        if site == "resid":
            stack.enter_context(at_block_outputs(model, keepers))
        else:
            layers = blocks(model)
            for layer, keep in keepers.items():
                for module in _writers(layers[layer], site):
                    stack.enter_context(module.register_forward_hook(partial(hook, keep)))
        yield
