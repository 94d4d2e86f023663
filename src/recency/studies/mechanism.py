"""Is the signal linear, and which parts of the model write it?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import Task
from recency.evidence.results import Result
from recency.evidence.verdicts import FOUND, MARGIN, Claim, judge, premise
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.plumbing.seeds import stream
from recency.probes.confounds import random_rows
from recency.probes.grid import Prober

_RIVALS = {
    "mlp": "A small neural network on the same activations",
    "concatenate": "A probe on all tokens side by side",
    "mean": "A probe on the mean of the tokens",
    "neurons": "A probe on the neurons of one layer",
}
_SITES = {"attention": "attention", "mlp": "MLP"}
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # of the training rows
_FEWEST_ROWS = 20
_ROUNDING = 0.05  # The parts may miss the whole score by this share of its spread.


def analyse(prober: Prober, trained: Cache, neurons: Cache, attention: Cache, mlp: Cache) -> Result:
    """Set other probes beside the linear probe at the paper's cell, and split its score.

    Args:
        prober: The project's probe settings.
        trained: The blocks' outputs after D1 and D2.
        neurons: The MLPs' neurons at the prompt's last token.
        attention: What each block's attention writes at that token.
        mlp: What each block's MLP writes there.
    """
    task, cell = prober.task(trained, "D1", "D2"), trained.require_fixed_cell()
    column, network = trained.column(cell), prober.changed(kind="mlp")
    scores = {
        "linear": prober.cross_validate(column, task),
        "mlp": network.cross_validate(column, task),
        "neurons": prober.grid(neurons, task).nested_scores,
    }
    for pool in ("concatenate", "mean"):
        pooled = replace(trained, pool=pool).column(Cell(cell.layer, 0))
        scores[pool] = prober.cross_validate(pooled, task)
    probes = {name: intervals.accuracy(task, part) for name, part in scores.items()}
    for name in _RIVALS:
        probes[name]["gain"] = intervals.advantage(task, scores[name], scores["linear"])
    split, parts = _split(prober, task, cell, column, {"attention": attention, "mlp": mlp})
    sizes = [
        {"probe": name, **row}
        for name, fitter in (("linear", prober), ("mlp", network))
        for row in _by_rows(fitter, column, task)
    ]
    metrics = {"probes": probes, "has_signal": judge(probes["linear"]) == FOUND, "split": split}
    return Result({**metrics, **cell._asdict()}, {"rows": pd.DataFrame(sizes), **parts})


def _by_rows(prober: Prober, column: np.ndarray, task: Task) -> list[dict[str, Any]]:
    """Fit on random parts of each fold's training rows, and score every entity as before."""
    rng, masks, rows = stream(prober.seed, "fewer rows"), task.masks(), []
    most = 2 * min((masks & side).sum(1).min() for side in (task.late, ~task.late))
    for count in (int(share * most) for share in _SHARES if share * most >= _FEWEST_ROWS):
        fewer = np.stack([random_rows(task.late, mask, count, rng) for mask in masks])
        scores = task.held_out(prober.fit(column, task.late, fewer).scores(column[None])[0])
        rows.append({"rows": count, **intervals.accuracy(task, scores)})
    return rows


def _split(
    prober: Prober, task: Task, cell: Cell, column: np.ndarray, sites: dict[str, Cache]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Score what each attention and each MLP has added to the cell, with the probe's own weights.

    The last token's embedding is the same for all entities, so centring takes it out.
    """
    weights = prober.fit_linear(column, task.late, task.masks()).weights[0]

    def score(part: np.ndarray) -> np.ndarray:
        return task.held_out(weights @ (part - part.mean(0)).T)

    whole, parts = score(column), {}
    if column.shape[1] == sites["mlp"].width:
        for site, cache in sites.items():
            for layer in range(cell.layer + 1):
                parts[site, layer] = score(cache.column(Cell(layer, cell.token)))
    missing = float((whole - sum(parts.values())).std() / whole.std())
    doubt = (
        "The attention and the MLPs do not add up to the probe's score, and miss by "
        f"{missing:.0%} of its spread. The model may scale them before it adds them, or the last "
        "token may differ between entities."
    )
    adds_up = premise(None if missing <= _ROUNDING else doubt)
    split = {"missing": missing, "adds_up": adds_up, **dict.fromkeys(sites)}
    if not adds_up["holds"]:
        return split, {}
    for site in sites:
        own = np.sum([part for (name, _), part in parts.items() if name == site], axis=0)
        split[site] = intervals.gap(task, own, whole)
    rows = [
        {"site": site, "layer": layer, **intervals.gap(task, part, whole)}
        for (site, layer), part in parts.items()
    ]
    return split, {"parts": pd.DataFrame(rows)}


def figures(result: Result) -> Figures:
    """Draw the probes, their accuracy against the number of rows, and each layer's share."""
    figure, (left, right) = panels(1, 2)
    probes, sizes = result.metrics["probes"], result.tables["rows"]
    style.with_intervals(left, list(probes), pd.DataFrame(probes.values()))
    left.set(title="Probes on the same folds", ylabel="held-out accuracy")
    for name, part in sizes.groupby("probe"):
        style.with_intervals(right, part["rows"].to_numpy(), part, fmt="o-", label=name)
    right.set(title="Fitted on fewer entities", xlabel="training rows", xscale="log")
    right.set_xticks(ticks := sizes["rows"].unique(), list(map(str, ticks)))
    right.minorticks_off()
    right.legend()
    for axes in (left, right):
        style.chance(axes)
    if "parts" not in result.tables:
        return {"probes": figure}
    layers, (axes,) = panels(size=(6.4, 3.2))
    for (site, label), shift in zip(_SITES.items(), (-0.15, 0.15), strict=True):
        part = result.tables["parts"].set_index("site").loc[[site]]
        style.with_intervals(axes, part["layer"].to_numpy() + shift, part, "value", label=label)
    style.chance(axes, 0)
    axes.locator_params(axis="x", integer=True)
    axes.set(title="What writes the gap between the cohorts' scores", xlabel="layer")
    axes.set_ylabel("share of the gap")
    axes.legend()
    return {"probes": figure, "parts": layers}


_LAST = {"checkpoint": "d1_d2", "tokens": [-1]}
STUDY = Study(
    question="Is the signal linear, and which parts of the model write it?",
    needs={"trained": "d1_d2", **{site: f"d1_d2__{site}" for site in ("neurons", *_SITES)}},
    views={
        "d1_d2__neurons": {**_LAST, "site": "neurons"},
        **{f"d1_d2__{site}": {**_LAST, "site": site, "layers": "all"} for site in _SITES},
    },
    analyse=analyse,
    claims=(
        *(
            Claim(
                f"{text} gains under 0.05 in accuracy over the paper's linear probe",
                f"probes.{name}.gain",
                "below",
                MARGIN,
                margin=0,
                applies="has_signal",
            )
            for name, text in _RIVALS.items()
        ),
        Claim(
            "The model's MLPs, and not its attention, write most of what the probe reads (their "
            "share)",
            "split.mlp",
            applies="has_signal",
            premises=("split.adds_up",),
            if_null="not split",
        ),
    ),
    leads=("probes.mlp.gain", "probes.concatenate.gain", "split.mlp"),
    figures=figures,
    place=15,
    needs_direction=True,
)
