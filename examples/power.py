"""How many documents does the test of order need? Repeat it on random subsets of a finished audit.

Usage: python examples/power.py AUDIT_FOLDER. The audit needs a baseline model.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from recency.evidence import permutation

SIZES, REPEATS = (25, 50, 100, 200, 400), 200


def verdict(part: pd.DataFrame, times: np.ndarray, seed: int) -> str:
    covariates = {name: part[name].to_numpy() for name in ("tokens", "baseline_loss")}
    regressors = permutation.design(covariates, len(part))
    found = permutation.association(part["loss_fall"].to_numpy(), times, regressors, seed)
    return permutation.order_verdict(found)


if __name__ == "__main__":
    scores = pd.read_csv(Path(sys.argv[1]) / "scores.csv").dropna(subset="time")
    print("documents, supported, any verdict with the times shuffled")
    for size in (size for size in SIZES if size < len(scores)):
        true = false = 0
        for seed in range(REPEATS):
            part, rng = scores.sample(size, random_state=seed), np.random.default_rng(seed)
            times = part["time"].to_numpy()
            true += verdict(part, times, seed) == permutation.SUPPORTED
            false += verdict(part, rng.permutation(times), seed) != permutation.NO_EVIDENCE
        print(f"{size}, {true / REPEATS:.2f}, {false / REPEATS:.3f}")
