"""Test whether the content of some items depends on when, or on whether, they were trained on.

Where it does, a difference in loss may be one of content. The test permutes the items, so it is
exact, and it looks at each word, at all the words together, at their main themes, at the length and
at the baseline model's loss. It reads nothing of the trained model, whose gains follow even the
chance differences between early and late items.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd

from recency.auditing.running.text_baseline import WORD
from recency.evidence import permutation

LEVEL = 0.01
_FEATURES, _THEMES = 5000, 10
_COMMON = 8  # the items that a word must be in to count by itself


def differs(
    texts: Sequence[str],
    positions: np.ndarray,
    numbers: Sequence[np.ndarray],
    strata: np.ndarray,
    seed: int,
) -> bool:
    """Test whether documents differ in content by their positions. Every array is (item,).

    Args:
        texts: The documents.
        positions: Each item's time, or whether it was trained on.
        numbers: Facts that training cannot change, such as the length and the baseline's loss.
        strata: Numbers that are equal for the items that are compared with each other.
        seed: The seed of the permutations.
    """
    words, apart = _features(texts), np.unique(strata)[None] == strata[:, None]
    progress = permutation.progress_within(positions, strata)
    waves = (
        [np.cos(np.pi * turns * progress) for turns in (2, 3)] if len(set(positions)) > 2 else []
    )
    patterns = permutation.unit_residuals(np.column_stack([progress, *waves]), apart)
    count = min(_THEMES, 1 + len(texts) // 20, words.shape[1])
    themes = randomized_svd(words, count, random_state=0)[0]
    ranks = np.column_stack([themes, *map(rankdata, numbers)])
    dense = permutation.unit_residuals(ranks, apart)
    spread = np.sqrt(np.maximum(words.power(2).sum(0) - words.sum(0) ** 2 / len(texts), 1e-9))
    common, by_feature = (words != 0).sum(0) >= _COMMON, sparse.csr_array((words / spread).T)

    def statistics(orders: np.ndarray) -> np.ndarray:
        """Return (statistic, draw) for (draw, item) orders: of the trend, then of any shape."""
        parts = []
        for pattern in patterns.T:
            dealt = pattern[orders.T]
            squares = (by_feature @ dealt) ** 2
            top, along = squares[common].max(0, initial=0), (dense.T @ dealt) ** 2
            parts.append(np.vstack([squares.sum(0), top, along[:count].max(0), along[count:]]))
        return np.vstack([parts[0], sum(parts)])

    orders = [np.arange(len(texts))[None]], permutation.permutations(strata, seed)
    drawn = np.hstack([statistics(block) for part in orders for block in part])
    rarest = rankdata(-drawn.round(9), "max", axis=1).min(0)
    return bool((rarest <= rarest[0]).mean() <= LEVEL)


def _features(texts: Sequence[str]) -> sparse.csr_array:
    how = {"token_pattern": WORD, "sublinear_tf": True}
    marked = [f"\x02{text}\x03" for text in texts]  # so that some feature is in every text
    return sparse.csr_array(
        TfidfVectorizer(min_df=2, max_features=_FEATURES, **how).fit_transform(marked)
    )
