"""Run batches through a model: packed where that gives the model's own logits, else padded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from recency.errors import RecencyError
from recency.models.anatomy import at_block_outputs, device_of, has_dropout, unwrap
from recency.models.packing import pack, run_tree

Tokens = Sequence[Sequence[int]]
Edits = Mapping[int, Callable[[Tensor, Tensor], Tensor]]  # layer -> (paths, states) -> states


@dataclass(frozen=True)
class Pass:
    """A forward pass. `paths[i, t]` is the row, here and in block outputs, of a token."""

    rows: Tensor  # final hidden states when packed, logits when padded
    paths: Tensor
    blocks: dict[int, Tensor]


class Runner:
    """With a `vocabulary`, logits cover just those tokens, in that order."""

    def __init__(self, model: Any, vocabulary: Sequence[int] | None = None, fast: bool = True):
        self.model = unwrap(model)
        self.device = device_of(model)
        self._dropout = has_dropout(self.model)
        self._columns = None if vocabulary is None else {t: i for i, t in enumerate(vocabulary)}
        self._vocabulary = None if vocabulary is None else self.tensor(vocabulary)
        self.packed = False
        self.packed = fast and self._packing_agrees()

    def tensor(self, numbers: Sequence[int]) -> Tensor:
        """Integers on the model's device."""
        return torch.tensor(numbers, dtype=torch.long, device=self.device)

    def columns(self, tokens: Sequence[int]) -> Tensor:
        """Where `tokens` stand among the logits."""
        if self._columns is None:
            return self.tensor(tokens)
        try:
            return self.tensor([self._columns[token] for token in tokens])
        except KeyError as error:
            raise RecencyError(
                f"Token {error} is not among the corpus's tokens. Set train.softmax=full."
            ) from None

    def tokens(self, columns: Tensor) -> list[int]:
        """The inverse of `columns`."""
        return (columns if self._vocabulary is None else self._vocabulary[columns]).tolist()

    def run(
        self, sequences: Tokens, layers: Sequence[int] = (), edits: Edits | None = None
    ) -> Pass:
        """Keep the outputs of the blocks `layers`, and apply `edits` to theirs."""
        if self.packed:
            tree = pack(sequences, self.device, share=not (self.model.training and self._dropout))
            paths = tree.paths
        else:
            # Padding on the right leaves every real token at the position it has alone.
            ids = pad_sequence([self.tensor(s) for s in sequences], batch_first=True)
            lengths = self.tensor([len(s) for s in sequences])
            mask = torch.arange(ids.shape[1], device=self.device) < lengths[:, None]
            paths = torch.arange(ids.numel(), device=self.device).view_as(ids)
        kept: dict[int, Tensor] = {}
        changes = {layer: partial(edit, paths) for layer, edit in (edits or {}).items()}
        keepers = {layer: partial(kept.__setitem__, layer) for layer in layers}
        with at_block_outputs(self.model, changes), at_block_outputs(self.model, keepers):
            if self.packed:
                return Pass(run_tree(self.model.base_model, tree), paths, kept)
            logits = self.model(input_ids=ids, attention_mask=mask.long(), use_cache=False).logits
            return Pass(logits.flatten(0, 1), paths, kept)

    def logits_in_chunks(self, done: Pass, rows: Tensor) -> Iterator[Tensor]:
        """Chunks that stay in a CPU's cache, or fill a GPU."""
        head = self.head()
        step = max(64, (2**19 if self.device.type == "cpu" else 2**26) // len(head))
        for part in rows.split(step):
            yield done.rows[part] @ head.T if self.packed else self.logits(done, part)

    def head(self) -> Tensor:
        """The output weights, (vocabulary, hidden)."""
        weight = self.model.get_output_embeddings().weight
        return weight if self._vocabulary is None else weight[self._vocabulary]

    def logits(self, done: Pass, rows: Tensor) -> Tensor:
        """(row, vocabulary) for some `rows` of a pass."""
        if self.packed:
            with torch.autocast(self.device.type, enabled=False):  # bf16 would make ties
                return done.rows[rows] @ self.head().T
        return done.rows[rows] if self._vocabulary is None else done.rows[rows][:, self._vocabulary]

    @torch.no_grad()
    def _packing_agrees(self) -> bool:
        """Packing assumes causal attention that can be swapped, and a bare linear head."""
        config = self.model.config.get_text_config()
        head = self.model.get_output_embeddings()
        special = ("final_logit_softcapping", "attention_chunk_size", "alibi")
        if getattr(head, "bias", None) is not None or any(getattr(config, s, 0) for s in special):
            return False
        sequences = [[1, 2, 3, 4, 5, 6], [1, 2, 7], [8, 2, 3, 9]]
        training = self.model.training
        self.model.eval()
        answers = []
        try:
            for self.packed in (False, True):
                done = self.run(sequences)
                rows = torch.cat([done.paths[i, : len(s)] for i, s in enumerate(sequences)])
                answers.append(self.logits(done, rows))
        except Exception:  # whatever an architecture makes of packing, the padded path remains
            return False
        finally:
            self.model.train(training)
        plain, packed = answers
        return bool((plain - packed).abs().max() <= 1e-3 * plain.std() + 1e-5 * plain.abs().max())
