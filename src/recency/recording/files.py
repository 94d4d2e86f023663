"""Write and cut back the three files of a log: its rows, its record and its held-out samples."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recency.plumbing.files import back_up, hide_from_git, replacing
from recency.recording.record import FIRST_STAGE, Mark, add_row, held_out_path, record_path

Row = dict[str, Any]


def _line(row: Mapping[str, Any]) -> bytes:
    return (json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=str) + "\n").encode()


def append(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Add rows to a file of JSON lines, in one write."""
    with path.open("ab") as file:
        file.write(b"".join(map(_line, rows)))


def rewrite(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Replace a file of JSON lines, whole or not at all. `rows` may stream from that file."""
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(map(_line, rows))


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a file that the logger wrote, but not a last line that a kill cut off."""
    if path.is_file():
        with path.open("rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n") and line.strip())


def stage_of(row: Row) -> str:
    """Return a row's stage, in any format of the log."""
    return row.get("stage", FIRST_STAGE)


def cut_back(log: Path, step: int, marks: Sequence[Mark]) -> tuple[int, int, Path | None]:
    """Leave in a log's files what belongs to its steps up to `step`, with `marks` as its record.

    Returns:
        The last step that is left, the hash of the rows, and the copy of the log if it lost any.
    """
    hide_from_git(log.parent, log.name, held_out_path(log).name, record_path(log).name)
    log.touch()
    last, digest, size, stages = 0, 0, 0, {mark.stage for mark in marks}
    with log.open("rb") as file:
        for line in file if step else ():
            if not line.endswith(b"\n") or (row := json.loads(line))["step"] > step:
                break
            last, size = row["step"], size + len(line)
            digest = add_row(digest, last, row.get("input_ids", ()), row.get("labelled", ()))
            stages.add(stage_of(row))
    loses_rows = size < log.stat().st_size
    copy = back_up(log, record_path(log), held_out_path(log)) if loses_rows else None
    with log.open("r+b") as file:
        file.truncate(size)
    rewrite(record_path(log), (mark.to_json() for mark in marks))
    if not step:
        held_out_path(log).unlink(missing_ok=True)
    elif (held_out := held_out_path(log)).is_file():
        rewrite(held_out, (row for row in read_rows(held_out) if stage_of(row) in stages))
    return last, digest, copy
