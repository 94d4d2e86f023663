"""Find the files of a table that is kept as a folder or a pattern of shards."""

import glob
import re
from pathlib import Path

from recency.plumbing.errors import RecencyError
from recency.tables.rows import kind_of

_KINDS = (".arrow", ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv")


def find_shards(path: Path) -> list[Path]:
    """Return the one file at `path`, or those of a folder or a pattern, in their numbers' order.

    A folder's files must have one name but for its numbers, so that a test set or an earlier log
    beside the shards is never taken for trained data.
    """
    if path.is_file():
        return [path]
    if not path.is_dir():
        files = [
            Path(name) for name in glob.glob(str(path), recursive=True) if Path(name).is_file()
        ]
    elif (path / "dataset_dict.json").is_file():
        raise RecencyError(f"{path} holds several splits. Name one's folder, as in {path}/train.")
    else:
        saved = (path / "dataset_info.json").is_file() and (path / "state.json").is_file()
        names = path.glob("data-*.arrow" if saved else "[!._]*")
        files = [file for file in names if file.is_file() and kind_of(file) in _KINDS]
        kinds = {re.sub(r"[0-9a-f]{16,}|\d+", "", file.name): file.name for file in sorted(files)}
        if len(kinds) > 1:
            raise RecencyError(
                f"{path} holds unlike tables, such as {' and '.join(list(kinds.values())[:2])}. "
                f"Name one, or give a pattern in quotes, such as '{path}/train-*'."
            )
    if not files:
        named = path / "*" if path.is_dir() else path
        raise RecencyError(f"There is no file {named} with a table. Check the path.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
