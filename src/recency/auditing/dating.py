"""`recency date`: score new entities with a probe that an audit saved."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from recency.activations.prompts import Prompt
from recency.auditing.calibrated import load_probe
from recency.auditing.entities import read_columns
from recency.auditing.target import find_target
from recency.errors import RecencyError
from recency.files import MANIFEST


def date(
    probe: str | os.PathLike[str],
    model: str | os.PathLike[str],
    entities: str | os.PathLike[str] | Sequence[str],
    *,
    revision: str | None = None,
    force: bool = False,
    device: str = "auto",
) -> pd.DataFrame:
    """One row per entity: `score` (higher is more recent), the likeliest cohort, and `p_<cohort>`.

    `entities` is a table with an `entity` column, or a list of names. The frame's `attrs` hold the
    probe's calibration and its audit's verdict.
    """
    folder = next(
        (p for p in (Path(probe) / "probe", Path(probe)) if (p / MANIFEST).is_file()), None
    )
    if folder is None:
        raise RecencyError(f"{probe} holds no probe. Name the folder that `recency audit` wrote.")
    probe, record = load_probe(folder)
    if isinstance(entities, str | os.PathLike):
        entities = [name for (name,) in read_columns(Path(entities), "entity")]
    names = [" ".join(name.split()) for name in entities if name.strip()]
    if not names:
        raise RecencyError("There are no entities to date. List some under `entity`.")
    target = find_target(model, revision, device)
    if target.weights != record["weights_hash"] and not force:
        raise RecencyError(
            f"This probe was fitted on other weights ({record['model']}), and its scores mean "
            "nothing on these. Audit this model, or pass --force."
        )
    layers = [cell.layer for cell in probe.cells]
    with TemporaryDirectory() as temporary:
        path, prompt = Path(temporary) / "new.zarr", Prompt(**record["prompt"])
        cache = target.cache(path, prompt, names, [""] * len(names), layers, device)
        if cache.data.sizes["hidden"] != probe.weights.shape[1]:
            raise RecencyError("This probe is for a model of another width. Audit this model.")
        scores = probe.scores(cache)
    chances = probe.probabilities(scores)
    frame = pd.DataFrame(
        {
            "entity": names,
            "score": scores[:, 0],
            "cohort": np.array(probe.order)[chances.argmax(1)],
            **{f"p_{name}": chances[:, at] for at, name in enumerate(probe.order)},
        }
    )
    frame.attrs = {"calibration": record["calibration"], "verdict": record["verdict"]}
    return frame
