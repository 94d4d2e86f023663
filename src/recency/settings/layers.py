"""Choose layers and tokens by number, with no heavy import, so that recipes are checked fast."""

from collections.abc import Sequence

from recency.plumbing.errors import RecencyError

ANCHORS = 3  # the tokens of `positions.anchors`


def fixed_layer(depth: int) -> int:
    """Return the block 13/16 of the way up, from 0. The paper's "layer 13/16" is block 12 of 16."""
    return max(0, int(depth * 13 / 16 + 0.5) - 1)


def select(wanted: Sequence[int] | str, size: int, what: str) -> list[int]:
    """Turn a user's choice of layers or tokens into sorted, distinct indexes.

    Args:
        wanted: "all", "few" for `tracked_layers`, or numbers. Negative ones count from the end.
        size: The number of layers or tokens that there are.
        what: "layer" or "token", for the message if a number is out of range.
    """
    if wanted == "few":
        return tracked_layers(size)
    if isinstance(wanted, str):
        return list(range(size))
    if outside := [number for number in wanted if not -size <= number < size]:
        raise RecencyError(f"There is no {what} {outside[0]}. Choose {what}s from 0 to {size - 1}.")
    return sorted({number % size for number in wanted})


def tracked_layers(depth: int) -> list[int]:
    """Return four evenly spaced blocks and the paper's, which is what `layers: few` keeps.

    Checkpoints with `track: true` keep these blocks after every epoch.
    """
    return sorted({*(round(step * (depth - 1) / 3) for step in range(4)), fixed_layer(depth)})
