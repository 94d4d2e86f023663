"""Make aliases in which no single token says anything about the cohort.

Each slot (word position) of an alias has a pool of single-token words. A block is as many aliases
as a pool has words, and uses each word of each slot once. Any union of blocks therefore holds every
token equally often.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment

from recency.corpus.encoding import encode
from recency.corpus.templates import PROMPTS
from recency.plumbing.errors import RecencyError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_COMMON = 14_000  # a tokenizer's first words are its commonest
_ROUND = 500


def balanced_aliases(
    tokenizer: "PreTrainedTokenizerBase",
    tokens: int,
    pool: int,
    blocks: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw distinct aliases in blocks, each of which uses every word of every slot once.

    Args:
        tokenizer: The tokenizer under which each word must be one token, in every probe prompt.
        tokens: The number of words in an alias.
        pool: The number of words that each slot draws on, which is also the size of a block.
        blocks: The number of blocks.
        rng: The source of the words and of their arrangement.

    Returns:
        The aliases as strings, of shape (block, pool).
    """
    words = _pools(tokenizer, tokens, pool, rng)
    design = block_design(tokens, pool, blocks, rng)
    aliases = [" ".join(words[range(tokens), row]) for row in design.reshape(-1, tokens)]
    for prompt in PROMPTS.values():
        encoded = [
            e.tokens[e.alias.start : e.alias.stop] for e in encode(tokenizer, prompt, aliases)
        ]
        whole = all(len(alias) == tokens for alias in encoded)
        if not whole or any(len(set(slot)) != pool for slot in zip(*encoded, strict=True)):
            raise RecencyError(
                "This tokenizer merges words across spaces, so aliases cannot be balanced. Set "
                "data.aliases=letters."
            )
    return np.array(aliases, object).reshape(blocks, pool)


def block_design(tokens: int, pool: int, blocks: int, rng: np.random.Generator) -> np.ndarray:
    """Choose which word of its slot's pool stands in each slot of each alias.

    Each slot is filled by a random matching that prefers the least used beginnings of aliases. A
    cyclic design would be simpler, but would make the cohort a function that a model could learn.
    The arguments are those of `balanced_aliases`.

    Returns:
        Indexes into the pools, of shape (block, pool, token). Within a block, each token's indexes
        are a permutation of the pool.
    """
    uses: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(pool))
    design = np.empty((blocks, pool, tokens), int)
    for block in design:
        block[:, 0] = rng.permutation(pool)
        for slot in range(1, tokens):
            counts = [uses[tuple(row)] for row in block[:, :slot].tolist()]
            costs = pool * np.square(counts) + rng.random((pool, pool))
            block[:, slot] = linear_sum_assignment(costs)[1]
            for count, word in zip(counts, block[:, slot], strict=True):
                count[word] += 1
    if len(np.unique(design.reshape(-1, tokens), axis=0)) < blocks * pool:
        raise RecencyError(
            f"{tokens} slots of {pool} words give too few distinct balanced aliases for "
            f"{blocks * pool:,} entities. Raise data.alias_tokens or data.alias_pool."
        )
    return rng.permutation(design)


def _pools(
    tokenizer: "PreTrainedTokenizerBase", tokens: int, pool: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each slot's single-token words, (token, pool). No word stands in two slots."""
    candidates = _candidates(tokenizer, rng)
    first = _fitting(tokenizer, candidates, "", pool)
    others = [word for word in candidates if word not in first]
    rest = _fitting(tokenizer, others, f"{first[0]} ", pool * (tokens - 1)) if first else []
    if len(first) + len(rest) < pool * tokens:
        raise RecencyError(
            f"This tokenizer has too few single-token words for {tokens} slots of {pool}. Lower "
            "data.alias_pool, or set data.aliases=letters."
        )
    return np.array(first + rest).reshape(tokens, pool)


def _candidates(tokenizer: "PreTrainedTokenizerBase", rng: np.random.Generator) -> list[str]:
    """List common words in random order, then other runs of letters for small vocabularies."""
    ids = sorted(set(tokenizer.get_vocab().values()))
    anchor = tokenizer("a", add_special_tokens=False)["input_ids"]
    # After another token, since decoders drop the space that starts a text.
    pairs = [[*anchor, token] for token in ids]
    texts = [text[1:] for text in tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)]
    words = [text[1:] for text in texts if re.fullmatch(" [a-z]{3,}", text)][:_COMMON]
    pieces = [text.strip() for text in texts if re.fullmatch(" ?[A-Za-z]+", text)]
    return list(dict.fromkeys([*rng.permutation(words).tolist(), *pieces]))


def _fitting(
    tokenizer: "PreTrainedTokenizerBase", words: Sequence[str], before: str, count: int
) -> list[str]:
    """Return the first `count` words that add exactly one token after the text `before`."""
    accepted: list[str] = []
    for start in range(0, len(words), _ROUND):
        if len(accepted) >= count:
            break
        part = list(words[start : start + _ROUND])
        for prompt in PROMPTS.values():
            examples = encode(tokenizer, prompt, [before + word for word in part])
            pairs = zip(part, examples, strict=True)
            part = [word for word, e in pairs if e.clean and len(e.alias) == 1 + bool(before)]
        accepted += part
    return accepted[:count]
