"""Find the copies and near-copies of documents, by the runs of three words that they share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

# Thai, kana and Han are written with no spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowels, which \w lacks
_WORD = rf"(?:[^\W{_UNSPACED}]+|[{_MARKS}])+"
_WORDS, _WORDS_AND_SIGNS = re.compile(rf"{_WORD}|[{_UNSPACED}]"), re.compile(rf"{_WORD}|\S")
_ALIKE = 0.7  # the share of the shorter text's runs that a near-copy has too
_SHORTEST = 10  # runs; a text with fewer is too short to be a near-copy of a longer one
_READ = 4096  # characters

Words = tuple[str, ...]


def words(text: str, signs: bool = True) -> Words:
    """Split a text into words, and with `signs` punctuation, ignoring case and spacing."""
    tidy = unicodedata.normalize("NFC", text).replace("\u2019", "'").casefold()
    return tuple((_WORDS_AND_SIGNS if signs else _WORDS).findall(tidy))


def _runs(parts: Words) -> set[Words]:
    return set(zip(parts, parts[1:], parts[2:], strict=False))


class Copies:
    """A search for the copies of some texts.

    Runs that many of them share, such as a system prompt, are a template, and do not count.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._equal: dict[Words | str, list[int]] = {}
        holders: dict[Words, list[int]] = {}
        for number, text in enumerate(texts):
            parts = words(text[:_READ], signs=False)
            same = self._equal.setdefault(self._whole(text, parts), [])
            for run in () if same else _runs(parts):
                holders.setdefault(run, []).append(number)
            same.append(number)
        most = min(max(3, len(texts) // 100), 50)
        self._holders = {run: numbers for run, numbers in holders.items() if len(numbers) <= most}
        self._template = holders.keys() - self._holders.keys()
        self._sizes = Counter(number for numbers in self._holders.values() for number in numbers)
        self._twins = {numbers[0]: numbers for numbers in self._equal.values()}

    @staticmethod
    def _whole(text: str, parts: Words) -> Words | str:
        return parts if parts and len(text) <= _READ else text

    def of(self, text: str) -> set[int]:
        """Return the places of the texts of which `text` is a copy or a near-copy."""
        parts = words(text[:_READ], signs=False)
        runs = _runs(parts) - self._template
        shared = Counter(n for run in runs & self._holders.keys() for n in self._holders[run])
        size = max(len(runs), _SHORTEST)
        near = (n for n, count in shared.items() if count >= _ALIKE * min(self._sizes[n], size))
        equal = self._equal.get(self._whole(text, parts), ())
        return {*equal, *(twin for number in near for twin in self._twins[number])}


def joined(count: int, links: Iterable[Iterable[int]]) -> np.ndarray:
    """Return (item,) ids of groups, in which the items of each of `links` are together."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    pairs = [
        (first, other) for first, *others in filter(None, map(list, links)) for other in others
    ]
    starts, ends = np.array(pairs, int).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(pairs), bool), (starts, ends)), (count, count))
    return connected_components(graph, directed=False)[1]


def copy_groups(*versions: Sequence[str]) -> np.ndarray:
    """Return (text,) ids that are equal for texts that are copies or near-copies in any version."""
    searches = [(Copies(texts), texts) for texts in versions]
    links = ([n, *copies.of(text)] for copies, texts in searches for n, text in enumerate(texts))
    return joined(len(versions[0]), links)
