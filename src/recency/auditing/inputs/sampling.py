"""Draw a seeded sample of a log's distinct documents, each with all of its exposures."""

import hashlib
import heapq
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs import forms
from recency.auditing.inputs.encoding import cut_texts
from recency.auditing.inputs.logs import Log, Row
from recency.corpus.encoding import CHARACTERS_PER_TOKEN
from recency.plumbing.errors import RecencyError
from recency.recording.samples import Sample, decode

_LONGEST = 2**17  # tokens, for a model that names no limit


@dataclass
class Document:
    """A distinct document, with the time, learning rate, stage and labels of each of its rows.

    Attributes:
        text: Its text, as far as it is scored.
        sample: Its tokens, unless it came as plain text.
        content: What its first row held, as text, by which a copy in a like table is known.
        whole: The hash and the length of all that its first row held.
    """

    text: str
    sample: Sample | None
    content: str
    whole: tuple[int, int]
    times: array = field(default_factory=lambda: array("d"))
    rates: array = field(default_factory=lambda: array("d"))
    stages: list[str] = field(default_factory=list)
    labels: list[tuple[str, ...]] = field(default_factory=list)


def content_of(row: Row) -> str:
    """Return what a row holds as text, without tokenizing it."""
    return row.text or " ".join(str(cell) for cell in row.cells if cell is not None)


@dataclass
class Sampler:
    """Keeps the `size` documents with the least seeded hashes, whatever the order of the rows.

    Attributes:
        tokenizer: The audited model's tokenizer.
        max_tokens: The most tokens to score in a document. By default text is cut at the models'
            contexts, a conversation where TRL cuts it, and tokens nowhere.
        size: The most documents to keep.
        seed: The seed of the sample.
        contexts: The tokenizer and the context length of each model that is to read the text.
        shortened: How many documents of the last log were cut.
    """

    tokenizer: PreTrainedTokenizerBase
    max_tokens: int | None
    size: int
    seed: int
    contexts: Sequence[tuple[PreTrainedTokenizerBase, int]] = ()
    shortened: int = 0

    @property
    def longest(self) -> int:
        """The most tokens that a document of plain text keeps."""
        own = (length for tokenizer, length in self.contexts if tokenizer is self.tokenizer)
        return self.max_tokens or min(own, default=_LONGEST)

    def read(self, log: Log, notice: Callable[[Row], None] | None = None) -> list[Document]:
        """Sample `log`, and show every one of its rows to `notice`."""
        documents: dict[object, Document] = {}
        drawn, self.shortened = self._draw(log, notice), 0
        for document, (key, is_cut) in zip(drawn, self._cut(drawn, log.form), strict=True):
            if key is None:
                log.dropped["too short to score"] += len(document.times)
            elif (first := documents.setdefault(key, document)) is document:
                self.shortened += is_cut
            else:  # Its tokens and labels are the same, though they were written another way.
                first.times += document.times
                first.rates += document.rates
                first.stages += document.stages
                first.labels += document.labels
        if not documents:
            raise RecencyError(
                f"No document in {log.table.path} has two tokens. Check its text column."
            )
        return list(documents.values())

    def _hash(self, content: str) -> int:
        salt = str(self.seed).encode()
        return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=12, key=salt).digest())

    def _draw(self, log: Log, notice: Callable[[Row], None] | None) -> list[Document]:
        kept: dict[int, Document] = {}
        heap: list[int] = []
        characters = self.longest * CHARACTERS_PER_TOKEN
        for row in log:
            text = row.text if row.cells else row.text[:characters]
            key = self._hash(repr(row.cells) if row.cells else row.text)
            if key not in kept:
                if notice:
                    notice(row)
                if len(heap) == self.size and key > -heap[0]:
                    continue
                where, sample = f"{log.table.path}, line {row.line}", None
                if row.cells:
                    sample = forms.make_sample(log.form, self.tokenizer, row.cells, where)
                kept[key] = Document(text, sample, text or content_of(row), (key, len(row.text)))
                heapq.heappush(heap, -key)
                if len(heap) > self.size:
                    del kept[-heapq.heappop(heap)]
            document = kept[key]
            document.times.append(row.time)
            document.rates.append(row.rate)
            document.stages.append(row.stage)
            document.labels.append(row.labels)
        documents = [kept[key] for key in sorted(kept)]
        _require_same_tokenizer(documents, self.tokenizer, log)
        return documents

    def _cut(self, documents: list[Document], form: forms.Form) -> Iterator[tuple[object, bool]]:
        """Cut each document, and yield what identifies the whole of it and whether it was cut.

        One in which nothing is scored has the identity None.
        """
        texts: list[Any] = [document.text for document in documents if document.sample is None]
        others = [pair for pair in self.contexts if pair[0] is not self.tokenizer]
        for tokenizer, length in [(self.tokenizer, self.longest), *others]:
            texts = list(cut_texts(tokenizer, (text or "" for text in texts), length))
        plain = iter(texts)
        for document in documents:
            if (whole := document.sample) is None:
                document.text = (text := next(plain)) or document.text
                yield text and document.whole, len(document.text) < document.whole[1]
                continue
            trained = Sample(whole.ids[: form.longest], whole.labelled[: form.longest])
            document.sample = sample = whole.cut(self.max_tokens) if self.max_tokens else trained
            shorter = len(sample.ids) < len(whole.ids)
            if shorter or not document.text:
                document.text = sample.text(self.tokenizer)
            yield whole.key if sample.labelled.any() else None, shorter


def _require_same_tokenizer(
    documents: list[Document], tokenizer: PreTrainedTokenizerBase, log: Log
) -> None:
    """Refuse a log whose tokens do not spell its own texts under the model's tokenizer."""
    spelt = [
        document.text.strip() in decode(tokenizer, document.sample.ids)
        for document in documents[:100]
        if document.sample and document.text
    ]
    if 2 * sum(spelt) < len(spelt):
        raise RecencyError(
            f"The tokens in {log.table.path} do not spell its texts under this model's tokenizer. "
            "Name the one that it was trained with, by --tokenizer, or remove the column input_ids."
        )
