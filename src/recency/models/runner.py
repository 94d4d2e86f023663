"""Run batches through a model: packed where that gives the model's own logits, else padded."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from recency.models.anatomy import (
    Model,
    at_block_outputs,
    device_of,
    evaluating,
    has_dropout,
    unwrap,
)
from recency.models.checks import context_length
from recency.models.packing import Past, pack, run_tree
from recency.models.precision import autocast
from recency.models.sites import at_site
from recency.plumbing.devices import is_out_of_memory, send
from recency.plumbing.errors import RecencyError, first_line

_CHECK_STEP = 32  # tokens

Tokens = Sequence[Sequence[int]]
Edits = Mapping[int, Callable[[Tensor, Tensor], Tensor]]  # layer -> (paths, states) -> states


@dataclass(frozen=True)
class Pass:
    """The outputs of one forward pass, with the batch flattened into rows.

    Attributes:
        rows: Final hidden states, (row, hidden), if the batch was packed, and logits, (row,
            vocabulary), if it was padded. `Runner.logits` reads either.
        paths: The row of each token, (sequence, token), here and in `blocks`.
        blocks: The output of each block that was asked for, (row, hidden), by layer.
    """

    rows: Tensor
    paths: Tensor
    blocks: dict[int, Tensor]


class Runner:
    """Runs batches of token ids through a model, packed into a prefix tree where that is exact.

    A model that cannot be packed runs padded, and the reason is printed once.

    Args:
        model: The model, already on its device.
        vocabulary: The token ids that logits are to cover, in order. By default they cover all.
        fast: Whether to try packing.

    Attributes:
        model: The transformers model, without any PEFT wrapper.
        device: Where the model takes its inputs.
        packed: Whether batches are packed. A longer batch than any before may turn this off.
    """

    def __init__(self, model: Model, vocabulary: Sequence[int] | None = None, fast: bool = True):
        self.model, self._adapted = unwrap(model), model
        self.device = device_of(model)
        self._dropout = has_dropout(self.model)
        self._columns = None if vocabulary is None else {t: i for i, t in enumerate(vocabulary)}
        self._vocabulary = None if vocabulary is None else self.tensor(vocabulary)
        self.packed, self._checked = fast, 0
        if fast and (reason := _obstacle(model)):
            self._fall_back(reason)
        self.check_packing(1)

    def move(self, device: torch.device) -> None:
        """Record that the model's weights are on `device` from now on. It does not move them."""
        self.device = device
        self._vocabulary = None if self._vocabulary is None else self._vocabulary.to(device)

    def tensor(self, numbers: Sequence[int]) -> Tensor:
        """Return `numbers` as an int64 tensor on the model's device."""
        return send(numbers, self.device)

    def columns(self, tokens: Sequence[int]) -> Tensor:
        """Return the column of the logits that belongs to each of the token ids `tokens`."""
        if self._columns is None:
            return self.tensor(tokens)
        try:
            return self.tensor([self._columns[token] for token in tokens])
        except KeyError as error:
            raise RecencyError(
                f"Token {error} is not among the corpus's tokens. Set train.softmax=full."
            ) from None

    def tokens(self, columns: Tensor) -> list[int]:
        """Return the token id that belongs to each of these `columns` of the logits."""
        return (columns if self._vocabulary is None else self._vocabulary[columns]).tolist()

    def run(
        self,
        sequences: Tokens,
        layers: Sequence[int] = (),
        edits: Edits | None = None,
        site: str = "resid",
    ) -> Pass:
        """Run one forward pass over a batch.

        Args:
            sequences: The token ids of each sequence. Their lengths may differ.
            layers: The blocks whose outputs to keep, after any edit.
            edits: A function for each layer to change. It gets the pass's `paths` and the block's
                output, (row, hidden), and returns the new output.
            site: What to keep of those blocks, as in the setting `capture.site`.
        """
        self.check_packing(max(map(len, sequences)))
        return self._run(sequences, layers, edits or {}, site)

    def extend(self, sequences: Tokens, past: Past) -> Pass:
        """Run sequences that have each grown since the last call with `past`, or are its first.

        A packed model runs only the new tokens.
        """
        self.check_packing(max(map(len, sequences)))
        if not self.packed:
            return self.run(sequences)
        tree = pack(sequences, self.device, past=past)
        return Pass(run_tree(self.model.base_model, tree), tree.paths, {})

    def _run(
        self,
        sequences: Tokens,
        layers: Sequence[int],
        edits: Edits,
        site: str = "resid",
        rows: int = 0,
    ) -> Pass:
        if self.packed:
            tree = pack(sequences, self.device, not (self.model.training and self._dropout), rows)
            paths = tree.paths
        else:
            # Padding on the right leaves every real token at the position it has alone.
            ids = pad_sequence([self.tensor(s) for s in sequences], batch_first=True)
            lengths = self.tensor([len(s) for s in sequences])
            mask = torch.arange(ids.shape[1], device=self.device) < lengths[:, None]
            paths = torch.arange(ids.numel(), device=self.device).view_as(ids)
        kept: dict[int, Tensor] = {}
        changes = {layer: partial(edit, paths) for layer, edit in edits.items()}
        keepers = {layer: partial(kept.__setitem__, layer) for layer in layers}
        with at_block_outputs(self.model, changes), at_site(self.model, site, keepers):
            if self.packed:
                return Pass(run_tree(self.model.base_model, tree), paths, kept)
            output = self._adapted(input_ids=ids, attention_mask=mask.long(), use_cache=False)

        def real(rows: Tensor) -> Tensor:
            """Drop the rows of the virtual tokens that an adapter may put first."""
            return (
                rows.unflatten(0, (len(ids), -1))[:, -ids.shape[1] :].flatten(0, 1).to(self.device)
            )

        return Pass(real(output.logits.flatten(0, 1)), paths, {k: real(v) for k, v in kept.items()})

    def logits_in_chunks(self, done: Pass, rows: Tensor) -> Iterator[Tensor]:
        """Yield the logits of `rows` in chunks that stay in a CPU's cache, or fill a GPU."""
        head = self.head()
        step = max(64, (2**19 if self.device.type == "cpu" else 2**26) // len(head))
        for part in rows.split(step):
            yield done.rows[part] @ head.T if self.packed else self.logits(done, part)

    def head(self) -> Tensor:
        """Return the output weights of the runner's vocabulary, (vocabulary, hidden)."""
        return self._restricted(self.model.get_output_embeddings().weight, 0)

    def logits(self, done: Pass, rows: Tensor) -> Tensor:
        """Return the logits, (row, vocabulary), of some `rows` of the pass `done`."""
        if self.packed:
            with autocast(self.device, "float32"):  # bf16 would make ties
                return done.rows[rows] @ self.head().T
        return self._restricted(done.rows[rows], 1)

    def _restricted(self, whole: Tensor, dim: int) -> Tensor:
        if self._vocabulary is None or whole.shape[dim] == len(self._vocabulary):  # see Compact
            return whole
        return whole.index_select(dim, self._vocabulary)

    @torch.no_grad()
    def check_packing(self, length: int) -> None:
        """Stay packed only if that gives the model's own logits on sequences of `length` tokens.

        Length matters, since a window or a chunk of attention may live in the model's mask alone.
        """
        if not self.packed or length <= self._checked:
            return
        rounded = -(-length // _CHECK_STEP) * _CHECK_STEP
        self._checked = max(length, min(rounded, context_length(self._adapted) or rounded))
        known = list(self._columns or range(1, 100))
        tokens = [known[(7 * at * at + at) % len(known)] for at in range(self._checked)]
        sequences = [tokens, tokens[:2] + tokens[-1:], tokens[-1:] + tokens[1:4]]
        answers = []
        # Both sides must round alike, or a model as sensitive as Pythia fails on rounding alone. A
        # GPU picks its attention kernel by the mask, and its matrix kernels by the number of rows.
        one_kernel, rows = sdpa_kernel(SDPBackend.MATH), len(sequences) * max(map(len, sequences))
        try:
            with evaluating(self.model), autocast(self.device, "float32"), one_kernel:
                for self.packed in (False, True):
                    done = self._run(sequences, (), {}, rows=rows)
                    ends = [
                        path[: len(s)][-8:] for path, s in zip(done.paths, sequences, strict=True)
                    ]
                    answers.append(self.logits(done, torch.cat(ends)))
            plain, packed = answers
            limit = 1e-3 * plain.std() + 1e-5 * plain.abs().max()
            if not (gap := (plain - packed).abs().max()) <= limit:
                self._fall_back(f"at {self._checked} tokens, packing moves a logit by {gap:.2g}")
        except Exception as error:
            self._checked, self.packed = 0, True
            if not answers or is_out_of_memory(error):
                raise
            self._fall_back(f"packing fails with: {first_line(error)}")

    def _fall_back(self, reason: str) -> None:
        self.packed = False
        name = type(self.model).__name__
        print(f"{name} runs padded, which is slower than packed: {reason}.", file=sys.stderr)


def _obstacle(model: Model) -> str | None:
    """Return what rules out packing this model before it is even tried, or None if nothing does."""
    inner = unwrap(model)
    config, head = inner.config.get_text_config(), inner.get_output_embeddings()
    if type(head) is not torch.nn.Linear or head.bias is not None:
        return "its head is not a bare matrix"
    if head.weight.dtype.itemsize < 4 or hasattr(inner, "_hf_hook"):
        return "checking that needs float32 weights on one device"
    if any(getattr(config, name, 0) for name in ("final_logit_softcapping", "alibi")):
        return "it caps its logits or uses ALiBi"
    adapters = getattr(model, "peft_config", {}).values()
    if any(a.peft_type != "LORA" or getattr(a, "alora_invocation_tokens", 0) for a in adapters):
        return "its adapter works in the PEFT model's own forward pass"
    return None
