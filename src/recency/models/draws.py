"""Record a sample of a model's random weights, to check that they are drawn alike next time."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.models.anatomy import Model

_PLACES = np.arange(64) * 7919 % 2**14
_ROUNDING = 1e-3


def _sample(model: Model) -> dict[str, np.ndarray]:
    weights = model.named_parameters(remove_duplicate=False)
    return {name: w.detach().flatten().numpy()[_PLACES % w.numel()] for name, w in weights}


def record_draws(model: Model) -> dict[str, Any]:
    """Return each parameter's name, and a row of its values as base64 of float32."""
    sample = _sample(model)
    numbers = np.stack(list(sample.values())).astype("<f4").tobytes()
    return {"names": list(sample), "numbers": base64.b64encode(numbers).decode()}


def same_draws(model: Model, record: Mapping[str, Any]) -> bool:
    """Compare with a record. Each kind of CPU rounds a draw by its own share of the spread."""
    numbers = np.frombuffer(base64.b64decode(record["numbers"]), "<f4")
    recorded = numbers.reshape(len(record["names"]), -1)[:, : len(_PLACES)]
    drawn, spread = np.stack(list(_sample(model).values())), np.abs(recorded).max(1, keepdims=True)
    return drawn.shape == recorded.shape and bool(
        (abs(drawn - recorded) <= _ROUNDING * spread).all()
    )
