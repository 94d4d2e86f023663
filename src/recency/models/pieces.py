"""Run a long sequence a piece at a time, so that its logits and attention are never held whole."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from recency.models.anatomy import at_block_outputs
from recency.models.runner import Pass, Runner
from recency.plumbing.devices import is_out_of_memory

PIECE = 512  # tokens
_TRIAL = [3 + 7 * at % 60 for at in range(12)]


def cache_argument(model: torch.nn.Module) -> str:
    """Return what this model, in this version of transformers, calls its keys and values."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class Pieces:
    """Runs sequences through the model's own cache of keys and values, where that is exact."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(self, tokens: Sequence[int], layers: Sequence[int] = ()) -> Iterator[tuple[int, Pass]]:
        """Yield the position at which each piece starts, and its pass, as `Runner.run` gives it."""
        return self._run(tokens, layers, PIECE if self._is_exact else len(tokens))

    def _run(
        self, tokens: Sequence[int], layers: Sequence[int], size: int
    ) -> Iterator[tuple[int, Pass]]:
        runner, past = self._runner, None
        if size >= len(tokens):
            yield 0, runner.run([tokens], layers)
            return
        model = runner.model.base_model if runner.packed else runner.model
        key = cache_argument(model)
        for start in range(0, len(tokens), size):
            ids = runner.tensor(tokens[start : start + size])[None]
            kept: dict[int, Tensor] = {}
            with at_block_outputs(runner.model, {n: partial(kept.__setitem__, n) for n in layers}):
                output = model(input_ids=ids, use_cache=True, **{key: past})
            past, paths = output[key], torch.arange(ids.shape[1], device=ids.device)
            rows = output.last_hidden_state if runner.packed else output.logits
            states = {layer: part.to(runner.device) for layer, part in kept.items()}
            yield start, Pass(rows[0].to(runner.device), paths[None], states)

    @cached_property
    def _is_exact(self) -> bool:
        """Try it, since a recurrent model or an adapter's virtual tokens may not survive a cut."""
        runner = self._runner
        positions = str(getattr(runner.model.config.get_text_config(), "rope_parameters", ""))
        if "dynamic" in positions or "longrope" in positions:  # these follow the whole length
            return False
        try:
            whole, pieces = (
                torch.cat([runner.logits(d, d.paths[0]) for _, d in self._run(_TRIAL, (), size)])
                for size in (len(_TRIAL), 5)
            )
        except Exception as error:  # Each architecture refuses a cache in its own way.
            if is_out_of_memory(error):
                raise
            return False
        rounding = max(1e-3, 8 * torch.finfo(whole.dtype).eps)
        return bool((whole - pieces).float().norm() <= rounding * whole.float().norm())
