"""Write an audit's folder, replacing what an earlier audit wrote there and nothing else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from recency.plumbing.errors import RecencyError
from recency.plumbing.files import (
    draft_prefix,
    hide_from_git,
    read_json,
    remove,
    remove_drafts,
    write_json,
)

_WRITTEN = ".recency-audit.json"  # the list of its files
FINISHED = ".recency-losses"  # those of the checkpoints read so far, until the audit is whole
_WITH_TEXT = (".csv", ".zarr", ".js")  # the endings of what holds documents or names
_LAST = "metrics.json"  # it is there only when the rest is


def _written(folder: Path) -> list[str]:
    listed = read_json(folder / _WRITTEN) if (folder / _WRITTEN).exists() else []
    return [name for name in listed if ".." not in name and not Path(name).is_absolute()]


def check_folder(folder: Path, names: Sequence[str] = ("scores.csv", "report.html", _LAST)) -> None:
    """Refuse a folder in which one of `names`, by default those of every audit, is not its own."""
    ours = _written(folder)
    for name in names:
        blocked = (folder / name).parent.exists() and not (folder / name).parent.is_dir()
        if blocked or ((folder / name).exists() and name not in ours):
            obstacle = (folder / name).parent if blocked else folder / name
            raise RecencyError(
                f"{obstacle} exists, and no audit lists it as its own. Choose another folder."
            )


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a folder to write in. If all goes well, its files replace the last audit's."""
    hide_from_git(folder, FINISHED)
    remove_drafts(folder)
    with TemporaryDirectory(prefix=draft_prefix(), dir=folder) as temporary:
        yield (draft := Path(temporary))
        parts = [
            path
            for top in draft.iterdir()
            for path in (top.iterdir() if top.is_dir() and top.suffix != ".zarr" else [top])
        ]
        names = sorted(
            (p.relative_to(draft).as_posix() for p in parts), key=lambda n: (n == _LAST, n)
        )
        check_folder(folder, names)
        hide_from_git(folder, *(name for name in names if name.endswith(_WITH_TEXT)))
        earlier = _written(folder)
        write_json(folder / _WRITTEN, sorted({*earlier, *names}))
        for name in sorted(earlier, key=lambda name: name != _LAST):
            remove(folder / name)
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (draft / name).rename(folder / name)
        write_json(folder / _WRITTEN, names)
        remove(folder / FINISHED)
