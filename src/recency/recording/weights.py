"""Know a model by a few of its weights, however it was saved, sharded, rounded or merged.

A fingerprint holds 64 values from the start of every parameter, and one from each of the last
rows of the tables of tokens, where added tokens are. Rounding to half precision moves each value by
a known share of itself, so the small values still tell two runs apart.
"""

import base64
import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

_PLACES = np.arange(64) * 7919 % 2**14  # Tokens that are added to a vocabulary move none of them.
_WRAPPERS = {
    *("base_model", "model", "module", "_orig_mod", "_checkpoint_wrapped_module"),
    *("language_model", "text_model", "modules_to_save", "token_adapter", "default"),
}
# The relative error of two roundings. That of float32 allows for another order of summation.
_ROUNDING = {torch.bfloat16: 2.0**-7, torch.float16: 2.0**-10, torch.float32: 2.0**-16}
_SUBNORMAL = 2.0**-13  # Below this, float16 has a fixed spacing.
_LAST_BLOCKS = 16  # of 64 rows each, in a table of tokens
_OF_LORA = ".lora_"


@dataclass(frozen=True)
class Fingerprint:
    """A sample of the weights that a model computes with.

    Attributes:
        names: The parameters, without the names of any wrappers. A block of a table's rows is
            named as in `embed_tokens.weight[64:128]`.
        values: Their sampled weights with any adapter merged in, (parameter, place).
        rounding: The relative error that each parameter's precision allows, (parameter,).
        adapted: The most that an adapter added to each parameter's values, (parameter,). Rounding
            in a merge is relative to the terms, which may be larger than their sum.
    """

    names: list[str]
    values: np.ndarray
    rounding: np.ndarray
    adapted: np.ndarray

    @property
    def is_quantised(self) -> bool:
        """Whether an adapter lay on layers whose own weights could not be read."""
        return not {_adapted_weight(name) for name in self.names if _OF_LORA in name} <= {
            *self.names
        }

    def _gaps(self, other: "Fingerprint") -> tuple[np.ndarray, np.ndarray]:
        """Compare the parameters that both have. LoRA's own count only where it is not merged.

        Returns:
            Each one's mean gap, (parameter,), and whether rounding explains it, (parameter,). Both
            are empty if the two share only constants, as any two new models do.
        """
        names, ours, theirs = np.intersect1d(self.names, other.names, return_indices=True)
        shared = set(names)
        used = [_OF_LORA not in name or _adapted_weight(name) not in shared for name in names]
        ours, theirs = ours[used], theirs[used]
        if not np.ptp(self.values[ours], axis=1).any():
            return np.zeros(0), np.zeros(0, bool)
        gaps = np.abs(self.values[ours] - other.values[theirs])
        rounding = np.maximum(self.rounding[ours], other.rounding[theirs])[:, None]
        adapted = np.maximum(self.adapted[ours], other.adapted[theirs])[:, None]
        allowed = rounding * (np.abs(self.values[ours]) + 8 * adapted + _SUBNORMAL)
        return gaps.mean(1), (gaps <= allowed).all(1)

    def distance(self, other: "Fingerprint") -> float:
        """Return the mean gap between the weights, or infinity if rounding cannot explain it."""
        gaps, explained = self._gaps(other)
        return float(gaps.mean()) if len(gaps) and explained.all() else np.inf

    def without_blocks(self) -> "Fingerprint":
        """Return just the values from the start of each parameter."""
        kept = [at for at, name in enumerate(self.names) if "[" not in name]
        numbers = np.column_stack([self.values, self.rounding, self.adapted])[kept]
        return self.of([self.names[at] for at in kept], numbers)

    def is_mostly(self, other: "Fingerprint") -> bool:
        """Say whether most whole parameters are equal, as when only a head was not restored."""
        explained = self.without_blocks()._gaps(other)[1]
        return bool(4 * explained.sum() > 3 * len(explained))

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


def _adapted_weight(name: str) -> str:
    return f"{name.partition(_OF_LORA)[0]}.weight"


def is_sharded(model: torch.nn.Module) -> bool:
    """Say whether the weights are spread over processes, so that all must take a fingerprint."""
    return any(hasattr(p, "full_tensor") or hasattr(p, "ds_id") for p in model.parameters())


@torch.no_grad()
def fingerprint(model: torch.nn.Module) -> Fingerprint | None:
    """Sample the weights of `model`, or return None under FSDP 1, whose shards have no shapes."""
    if any(type(part).__name__ == "FullyShardedDataParallel" for part in model.modules()):
        return None
    shapes = [getattr(p, "ds_shape", p.shape) for p in model.parameters() if _is_readable(p)]
    tokens = max((shape[0] for shape in shapes if len(shape) == 2), default=0)
    return _named(_rows(model, "", tokens))


def fingerprint_of_files(folder: Path) -> Fingerprint | None:
    """Sample the weights in a model's folder without loading the model."""

    def rows() -> Iterator[tuple[str, np.ndarray]]:
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118, since the file is no mapping
                    if _is_readable(weights := file.get_tensor(name)):
                        yield from _rows_of(name, weights, weights, 0)

    return _named(rows())


def _named(rows: Iterator[tuple[str, np.ndarray]]) -> Fingerprint | None:
    bare = {".".join(p for p in name.split(".") if p and p not in _WRAPPERS): r for name, r in rows}
    return Fingerprint.of(list(bare), np.stack(list(bare.values()))) if bare else None


def _rows(module: torch.nn.Module, prefix: str, tokens: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each parameter's name and numbers, where a table of tokens has `tokens` rows.

    An adapted layer shows its merged weights, unless it is quantised, and LoRA's own beside them.
    """
    merges = _is_adapter_layer(module) and all(map(_is_readable, module.parameters()))
    if merges:
        yield from _merged_rows(module, prefix, tokens)
    for name, parameter in module.named_parameters(recurse=False):
        if _is_readable(parameter) and not merges:
            whole = _whole(parameter)
            yield from _rows_of(f"{prefix}.{name}", whole, whole, tokens)
    for name, child in module.named_children():
        # PEFT keeps `original_module` beside the copy that it trains.
        if name.startswith("lora_") if merges else name != "original_module":
            yield from _rows(child, f"{prefix}.{name}", tokens)


def _merged_rows(layer: Any, prefix: str, tokens: int) -> Iterator[tuple[str, np.ndarray]]:
    """Let PEFT merge a float32 copy of one adapted layer, and sample that."""
    copies = {
        id(part): torch.nn.Parameter(_whole(part).to(torch.float32, copy=True), False)
        for part in layer.parameters()
    }
    merged = copy.deepcopy(layer, copies)
    base = merged.get_base_layer()
    with warnings.catch_warnings(action="ignore"):  # It may be merged already.
        while _is_adapter_layer(merged):
            merged.merge()
            merged = merged.base_layer
    for name, stored in layer.get_base_layer().named_parameters():
        yield from _rows_of(f"{prefix}.{name}", base.get_parameter(name), _whole(stored), tokens)


def _rows_of(
    name: str, weights: torch.Tensor, stored: torch.Tensor, tokens: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Sample one parameter, whose `weights` are those `stored` with any adapter merged in."""
    places = {name: _PLACES % weights.numel()}
    if weights.ndim == 2 and len(weights) == tokens:
        for start in range(0, tokens, len(_PLACES))[-_LAST_BLOCKS:]:
            rows = np.arange(start, min(start + len(_PLACES), tokens))
            places[f"{name}[{start}:{rows[-1] + 1}]"] = (
                np.resize(rows, len(_PLACES)) * weights.shape[1]
            )
    for part, chosen in places.items():
        at = torch.from_numpy(chosen).to(weights.device)
        yield part, _row(*(tensor.flatten()[at].float().cpu() for tensor in (weights, stored)))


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


def _row(values: torch.Tensor, stored: torch.Tensor) -> np.ndarray:
    """The precision is read from the `stored` values, since a model may be widened on loading."""
    exact = (error for kind, error in _ROUNDING.items() if stored.to(kind).float().equal(stored))
    rounding, adapted = next(exact, 0.0), (values - stored).abs().max().item()
    return np.append(values.numpy(), [rounding, adapted]).astype(np.float32)
