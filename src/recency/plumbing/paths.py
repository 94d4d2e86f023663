"""Shorten paths for a page that will be sent to others, so that it names none of one's folders."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

_ROOTED = re.compile(r"(~|\.{1,2}|[A-Za-z]:|\w+:/)?[/\\]")
_NESTED = re.compile(r"[/\\].*([^\W\d].*[/\\]|\.[A-Za-z]\w*$)")
# An address's query or fragment, and the name and password before its host.
_SECRETS = re.compile(r"(?<=\S)[?#][\w%.-]+=\S*|(?<=://)[^/\s]+@")


def is_path(value: str) -> bool:
    """Say whether a whole value is a path. A hub id, a date and N/A are not."""
    return bool(_ROOTED.match(value) or ("\n" not in value and _NESTED.search(value)))


def endings(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its shortest ending that no other has, such as `wiki/train.jsonl`."""
    parts = {path: tuple(re.findall(r"[^/\\]+", path)) or (path,) for path in paths}
    counts = Counter(own[at:] for own in set(parts.values()) for at in range(len(own)))
    return {
        path: "/".join(
            next((own[at:] for at in range(len(own))[::-1] if counts[own[at:]] == 1), own)
        )
        for path, own in parts.items()
    }


def short_labels(labels: Iterable[str]) -> list[str]:
    """Return the values of one column, with those that are paths cut to their distinct endings.

    An address loses its query and its password. Those that differed in nothing else are numbered.
    """
    labels = list(labels)
    bare = {label: _without_secrets(label) for label in sorted(set(labels))}
    short, counts = endings(filter(is_path, bare.values())), Counter(bare.values())
    shown, seen = {}, Counter[str]()
    for label, text in bare.items():
        seen[text] += 1
        shown[label] = short.get(text, text) + f" ({seen[text]})" * (counts[text] > 1)
    return [shown[label] for label in labels]


def _without_secrets(label: str) -> str:
    return re.sub(r"(://[^\s?#]*)[?#]\S*", r"\1", _SECRETS.sub("", label))


def short_settings(value: Any) -> Any:
    """Return nested settings in which each value that is a path is cut to its last part."""
    if isinstance(value, Mapping):
        return {key: short_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(short_settings, value))
    return short_labels([value])[0] if isinstance(value, str) else value
