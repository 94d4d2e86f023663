"""Tell that the recipe stage has nothing to do, without parsing anything or hashing a model.

Its last run noted the state of every file that it reads or writes, as it found them. If they are
still in that state, that run changed nothing, and nor would another. A file's state is its inode,
size and times, which DVC trusts too.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from recency.plumbing import layout
from recency.plumbing.files import hash_value, write_json

_NOTE = layout.SCRATCH / "unchanged.json"
_OWN = (layout.PARAMS, layout.RECIPE, layout.CODE, layout.PIPELINE.parent, layout.REDEFINED)


class State:
    """The files as they are now. `request` is whatever else the stage was given."""

    def __init__(self, request: Sequence[str]) -> None:
        try:
            note = json.loads(_NOTE.read_bytes())
        except (OSError, ValueError):
            note = {"inputs": [], "state": None}
        roots = [*_OWN, layout.SOURCE, layout.package(), *map(layout.locate, note["inputs"])]
        # An output that has become a link may now lead to an input.
        outputs = list(map(os.path.realpath, [*layout.OUTPUTS, *sorted(layout.MODELS.glob("*"))]))
        self._state = hash_value([list(request), note["inputs"], outputs, list(_states(roots))])
        self.unchanged: bool = self._state == note["state"]

    def note(self, inputs: Sequence[str]) -> None:
        """After a run that succeeded. `inputs` are the recipe's values that may name a path."""
        write_json(_NOTE, {"inputs": list(inputs), "state": self._state})


def _states(roots: Iterable[Path]) -> Iterator[object]:
    for root in roots:
        yield os.path.realpath(root), os.path.isdir(root) or _state(root)
        for folder, folders, files in os.walk(root, followlinks=True):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            yield folder, [(name, _state(f"{folder}/{name}")) for name in sorted(files)]


def _state(path: Path | str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
