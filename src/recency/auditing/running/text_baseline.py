"""How well spelling, or a document's words, and length alone tell two cohorts apart."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

from recency.evidence.folds import FOLDS, Task

_PENALTIES = (0.1, 1.0, 10.0, 100.0)
WORD = r"[^\W\u2e80-\u9fff]+|\S"  # In scripts with no spaces, each character is a word.


def text_scores(
    names: Sequence[str], token_counts: Sequence[int], task: Task, by_word: bool = False
) -> np.ndarray:
    """Classify items by their text and length, choosing the penalty inside each training fold.

    Args:
        names: Each item's name or text.
        token_counts: The length of its prompt or text in tokens.
        task: The two cohorts, and the folds that the probe has too.
        by_word: Whether the features are words, as for documents, rather than runs of characters.

    Returns:
        Held-out scores, (item,), which are positive for the later cohort.
    """
    # The features use no label. Marks at both ends let n-grams see prefixes and suffixes.
    marked = [f"\x02{name}\x03" for name in names]
    grams = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, min_df=2)
    if by_word:
        grams = TfidfVectorizer(token_pattern=WORD, min_df=2, sublinear_tf=True)
    sizes = np.column_stack([list(map(len, names)), [len(n.split()) for n in names], token_counts])
    binned = KBinsDiscretizer(12, strategy="uniform").fit_transform(np.vstack([sizes, [0, 0, 0]]))
    parts = [grams.fit_transform(marked), StandardScaler().fit_transform(sizes), binned[:-1]]
    features = sparse.hstack(parts, format="csr")

    def scores(train: np.ndarray, C: float) -> np.ndarray:
        model = LogisticRegression(C=C, class_weight="balanced", solver="liblinear", random_state=0)
        return model.fit(features[train], task.late[train]).decision_function(features)

    fits = np.array([[scores(train, C) for train in task.masks(nested=True)] for C in _PENALTIES])
    inner = np.array([task.inner_accuracy(part) for part in fits])
    return task.held_out(fits[inner.argmax(0), np.arange(FOLDS)])
