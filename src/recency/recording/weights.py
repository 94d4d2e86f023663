"""Know a model by a few of its weights, however it was saved, sharded, rounded or merged.

A fingerprint holds 64 values from the start of every parameter. Rounding to half precision moves
each value by a known share of itself, so the small values still tell two runs apart.
"""

import base64
import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_PLACES = np.arange(64) * 7919 % 2**14  # Tokens that are added to a vocabulary move none of them.
_WRAPPERS = {
    *("base_model", "model", "module", "_orig_mod", "_checkpoint_wrapped_module"),
    *("language_model", "text_model", "modules_to_save", "token_adapter", "default"),
}
# The relative error of two roundings. That of float32 allows for another order of summation.
_ROUNDING = {torch.bfloat16: 2.0**-7, torch.float16: 2.0**-10, torch.float32: 2.0**-16}
_SUBNORMAL = 2.0**-13  # Below this, float16 has a fixed spacing.
_RELATED = 0.15  # Fine-tunes of one model correlate near 1, and independent runs near 0.


@dataclass(frozen=True)
class Fingerprint:
    """A sample of the weights that a model computes with.

    Attributes:
        names: The parameters, without the names of any wrappers.
        values: Their sampled weights with any adapter merged in, (parameter, place).
        rounding: The relative error that each parameter's precision allows, (parameter,).
        adapted: The most that an adapter added to each parameter's values, (parameter,). Rounding
            in a merge is relative to the terms, which may be larger than their sum.
    """

    names: list[str]
    values: np.ndarray
    rounding: np.ndarray
    adapted: np.ndarray

    def _shared(self, other: "Fingerprint") -> tuple[np.ndarray, np.ndarray] | None:
        """Return the places in each of the parameters that both have, or None if those are few."""
        _, ours, theirs = np.intersect1d(self.names, other.names, return_indices=True)
        return (ours, theirs) if 2 * len(ours) > min(len(self.names), len(other.names)) else None

    def distance(self, other: "Fingerprint") -> float:
        """Return the mean gap between the weights, or infinity if rounding cannot explain it."""
        if (shared := self._shared(other)) is None:
            return np.inf
        ours, theirs = shared
        gaps = np.abs(self.values[ours] - other.values[theirs])
        rounding = np.maximum(self.rounding[ours], other.rounding[theirs])[:, None]
        adapted = np.maximum(self.adapted[ours], other.adapted[theirs])[:, None]
        allowed = rounding * (np.abs(self.values[ours]) + 8 * adapted + _SUBNORMAL)
        return float(gaps.mean()) if (gaps <= allowed).all() else np.inf

    def is_related(self, other: "Fingerprint") -> bool:
        """Say whether one of the two models could have been fine-tuned from the other."""
        if (shared := self._shared(other)) is None:
            return False
        ours, theirs = (
            _centred_units(self.values[shared[0]]),
            _centred_units(other.values[shared[1]]),
        )
        varied = ours.any(1) & theirs.any(1)
        return bool((ours * theirs)[varied].sum() >= _RELATED * varied.sum())

    def to_json(self) -> dict[str, Any]:
        """Return the fingerprint as plain values, with its numbers as base64 of float32."""
        numbers = np.column_stack([self.values, self.rounding, self.adapted]).astype("<f4")
        return {"names": self.names, "numbers": base64.b64encode(numbers.tobytes()).decode()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Fingerprint":
        """Read what `to_json` returned."""
        numbers = np.frombuffer(base64.b64decode(stored["numbers"]), "<f4")
        return cls.of(stored["names"], numbers.reshape(len(stored["names"]), -1))

    @classmethod
    def of(cls, names: list[str], numbers: np.ndarray) -> "Fingerprint":
        """Make a fingerprint from one row for each name: its values, rounding and adapted."""
        return cls(names, numbers[:, :-2], numbers[:, -2], numbers[:, -1])


def same_weights(first: Fingerprint | None, second: Fingerprint | None) -> bool:
    """Say whether both fingerprints could be taken, and are equal within rounding."""
    return bool(first and second and first.distance(second) < np.inf)


def _centred_units(rows: np.ndarray) -> np.ndarray:
    centred = rows.astype(float) - rows.astype(float).mean(1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)


def is_sharded(model: torch.nn.Module) -> bool:
    """Say whether the weights are spread over processes, so that all must take a fingerprint."""
    return any(hasattr(p, "full_tensor") or hasattr(p, "ds_id") for p in model.parameters())


@torch.no_grad()
def fingerprint(model: torch.nn.Module) -> Fingerprint | None:
    """Sample the weights of `model`, or return None under FSDP 1, whose shards have no shapes."""
    if any(type(part).__name__ == "FullyShardedDataParallel" for part in model.modules()):
        return None
    rows = {
        ".".join(part for part in name.split(".") if part and part not in _WRAPPERS): row
        for name, row in _rows(model, "")
    }
    return Fingerprint.of(list(rows), np.stack(list(rows.values()))) if rows else None


def _rows(module: torch.nn.Module, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each parameter's name and numbers. A quantised layer shows its adapter's instead."""
    if _is_adapter_layer(module) and all(map(_is_readable, module.parameters())):
        yield from _merged_rows(module, prefix)
        return
    for name, parameter in module.named_parameters(recurse=False):
        if _is_readable(parameter):
            values = _sampled(_whole(parameter))
            yield f"{prefix}.{name}", _row(values, values)
    for name, child in module.named_children():
        if name != "original_module":  # PEFT keeps it beside the copy that it trains.
            yield from _rows(child, f"{prefix}.{name}")


def _merged_rows(layer: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """Let PEFT merge a float32 copy of one adapted layer, and sample that."""
    copies = {
        id(part): torch.nn.Parameter(_whole(part).to(torch.float32, copy=True), False)
        for part in layer.parameters()
    }
    merged = copy.deepcopy(layer, copies)
    base = merged.get_base_layer()
    before = {name: _sampled(part) for name, part in base.named_parameters()}
    with warnings.catch_warnings(action="ignore"):  # It may be merged already.
        while _is_adapter_layer(merged):
            merged.merge()
            merged = merged.base_layer
    for name, part in base.named_parameters():
        yield f"{prefix}.{name}", _row(_sampled(part), before[name])


def _is_adapter_layer(module: torch.nn.Module) -> bool:
    return hasattr(type(module), "get_base_layer") and hasattr(type(module), "merge")


def _is_readable(parameter: torch.Tensor) -> bool:
    quantised = parameter.dtype not in _ROUNDING or hasattr(parameter, "quant_state")
    return (
        not (quantised or parameter.is_meta)
        and getattr(parameter, "ds_numel", parameter.numel()) > 0
    )


def _whole(parameter: Any) -> torch.Tensor:
    if hasattr(parameter, "ds_id"):
        import deepspeed

        with deepspeed.zero.GatheredParameters(parameter):
            return parameter.detach().clone()
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter.detach()


def _sampled(weights: torch.Tensor) -> torch.Tensor:
    places = torch.from_numpy(_PLACES % weights.numel()).to(weights.device)
    return weights.flatten()[places].float().cpu()


def _row(values: torch.Tensor, stored: torch.Tensor) -> np.ndarray:
    """The precision is read from the `stored` values, since a model may be widened on loading."""
    exact = (error for kind, error in _ROUNDING.items() if stored.to(kind).float().equal(stored))
    rounding, adapted = next(exact, 0.0), (values - stored).abs().max().item()
    return np.append(values.numpy(), [rounding, adapted]).astype(np.float32)
