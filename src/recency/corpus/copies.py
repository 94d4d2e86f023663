"""Find the copies and near-copies of documents, by the runs of three words that they share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import numpy as np

# Thai, kana and Han are written with no spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowels, which \w lacks
_WORD = rf"(?:[^\W{_UNSPACED}]+|[{_MARKS}])+"
_WORDS, _WORDS_AND_SIGNS = re.compile(rf"{_WORD}|[{_UNSPACED}]"), re.compile(rf"{_WORD}|\S")
_DIGIT = re.compile(r"\d")
_ALIKE = 0.7  # the share of the shorter text's runs that a near-copy has too
_SHORTEST = 10  # runs; a text with fewer is too short to be a near-copy of a longer one
_FIELD = 4  # words; more in a row, apart from numbers, are a passage of the text's own
_READ = 4096  # characters

Words = tuple[str, ...]


def words(text: str, signs: bool = True) -> Words:
    """Split a text into words, and with `signs` punctuation, ignoring case and spacing."""
    tidy = unicodedata.normalize("NFC", text).replace("\u2019", "'").casefold()
    return tuple((_WORDS_AND_SIGNS if signs else _WORDS).findall(tidy))


def _runs(parts: Words) -> list[Words]:
    return list(zip(parts, parts[1:], parts[2:], strict=False))


def _common_runs(texts: Iterable[Words], most: int) -> set[Words]:
    counts = Counter(run for parts in texts for run in set(_runs(parts)))
    return {run for run, count in counts.items() if count > most}


def _blank_form(parts: Words, common: Collection[Words]) -> Words | None:
    """Return a text without its fields if it is a filled-in form, and otherwise None.

    A text that only opens like many others goes on in words of its own. A form has nothing of its
    own but short fields: either a single number, or fields after which the shared text goes on.
    """
    shared = [run in common for run in _runs(parts)]
    if all(shared) or sum(shared) < _ALIKE * len(shared):
        return None
    own = [not any(shared[max(0, at - 2) : at + 1]) for at in range(len(parts))]
    is_number = [bool(_DIGIT.search(word)) for word in parts]
    numbers = [at for at in range(len(parts)) if own[at] and is_number[at]]
    rare = [at for at, known in enumerate(shared) if not known]
    one_number = numbers and numbers[-1] - numbers[0] < len(numbers)
    if one_number and numbers[0] - 2 <= rare[0] and rare[-1] <= numbers[-1]:
        return tuple(word for word, dropped in zip(parts, is_number, strict=True) if not dropped)
    fields = (places for is_own, places in groupby(range(len(parts)), own.__getitem__) if is_own)
    longest = max((sum(not is_number[at] for at in places) for places in fields), default=0)
    rest = shared[rare[0] :]
    if longest <= _FIELD and sum(rest) >= _ALIKE * max(len(rest), _SHORTEST):
        return tuple(word for at, word in enumerate(parts) if not (own[at] or is_number[at]))
    return None


class Copies:
    """A search for the copies of some texts, in time and memory proportional to their length.

    Runs that many different texts share, such as a system prompt, are a template and do not count.
    Forms that differ only in their fields are one text, however many of them there are.

    Attributes:
        kinds: For each text, a number that it shares with the texts that are equal to it.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        most = min(max(3, len(texts) // 100), 50)
        distinct = {text: words(text[:_READ], signs=False) for text in texts}
        self._common = _common_runs(set(distinct.values()), most)
        self._kinds: dict[Words | str, int] = {}
        contents: dict[int, Words] = {}
        kind_of: dict[str, int] = {}
        for text, parts in distinct.items():
            whole, content = self._reduced(text, parts)
            kind_of[text] = self._kinds.setdefault(whole, len(self._kinds))
            contents[kind_of[text]] = content
        self.kinds = [kind_of[text] for text in texts]
        self._template = _common_runs(contents.values(), most) if self._common else set()
        self._holders: dict[Words, list[int]] = {}
        self._sizes: dict[int, int] = {}
        for kind, content in contents.items():
            runs = set(_runs(content)) - self._template
            self._sizes[kind] = len(runs)
            for run in runs:
                self._holders.setdefault(run, []).append(kind)

    def _reduced(self, text: str, parts: Words) -> tuple[Words | str, Words]:
        """Return what equal texts have in common, and the words by which near-copies are found."""
        if self._common and (form := _blank_form(parts, self._common)):
            return form, form
        return parts if parts and len(text) <= _READ else text, parts

    def of(self, text: str) -> set[int]:
        """Return the `kinds` of the texts of which `text` is a copy or a near-copy."""
        whole, content = self._reduced(text, words(text[:_READ], signs=False))
        runs = set(_runs(content)) - self._template
        shared = Counter(kind for run in runs for kind in self._holders.get(run, ()))
        size = max(len(runs), _SHORTEST)
        near = {k for k, count in shared.items() if count >= _ALIKE * min(self._sizes[k], size)}
        return near | {self._kinds[whole]} if whole in self._kinds else near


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
    links: list[list[int]] = []
    for texts in versions:
        copies = Copies(texts)
        first: dict[int, int] = {}
        links += ([first.setdefault(kind, at), at] for at, kind in enumerate(copies.kinds))
        links += ([at, *(first[kind] for kind in copies.of(texts[at]))] for at in first.values())
    return joined(len(versions[0]), links)
