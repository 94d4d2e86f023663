"""Rewrite the docs' results from metrics/reference. Run it in the checkout.

Under each heading it replaces the first table, together with a shipped figure just above that.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from recency.evidence.intervals import centre
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import NOT_RUN, Claim, look_up, together
from recency.figures.style import chance, panels, styled, with_intervals
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.pipeline.recipe.resolve import draft_recipe
from recency.pipeline.tasks.reference import (
    PAPER_PRESETS,
    PRESETS,
    reference_figures,
    reference_runs,
    strongest_shipped,
)
from recency.settings.presets import find_preset

ROOT, DEFAULT, ENTITIES = Path(__file__).parents[1], "pythia-14m", "entities-cpu"
# The folders of the entities-cpu recipe's results, by model.
SIZES = {
    "pythia-14m": f"{ENTITIES}/pythia-14m",
    "pythia-70m": f"{ENTITIES}/pythia-70m",
    "SmolLM2-135M": ENTITIES,
}
DOCUMENTS = {"Pretrained": f"{DEFAULT}/foldoc", "From scratch": f"{DEFAULT}/foldoc-random"}
READINGS = {
    "The probe": "probe",
    "Its controls that passed": "controls",
    "The probe at the paper's layer and token": "fixed_cell",
    "The most that memory of single tokens could score": "token_ceiling",
    "The probe on names whose tokens were mostly seen in the other cohort": "misled",
    "The probe once the input embeddings are put back": "embeddings_reset",
    "No probe, only the loss on the alias": "readers.alias_loss",
}
OF_DOCUMENTS = {
    "The probe": "probe",
    "Its controls that passed": "controls",
    "The probe on the trained text": "parts.trained_text",
    "The probe on the untrained rest": "parts.rest",
    "The probe on a prompt about the title": "parts.title",
    "The probe once the input embeddings are put back": "embeddings_reset",
    "The probe among entries that are matched on their losses": "matched",
    "No probe, only the loss on the trained text": "readers.alias_loss",
}
READERS = {
    "Probe": "probe",
    "Loss on the alias": "readers.alias_loss",
    "Entropy of the answer": "readers.answer_entropy",
    "Both": "readers.both",
}


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def replicated(folder: str, study: str, path: str) -> Replication:
    """Return a study's first claim about `path`, with the shipped runs in `folder`."""
    claim = next(claim for claim in load_study(study).claims if claim.path == path)
    return Replication(claim, reference_runs(folder, study))


def verdict(claim: Replication) -> str:
    """Return one verdict: that on the mean over seeds, or the only seed's."""
    return claim.overall or claim.verdict


def seeds(count: int) -> str:
    return f"{count} seed{'s' * (count > 1)}"


class Exhibit(NamedTuple):
    """One of the paper's figures, tables or findings, and what answers it here.

    Attributes:
        heading: Its heading in docs/results.md.
        study: The study that repeats it.
        figure: The name of that study's figure.
        paths: The paths of the claims that must all hold, with spaces between. The least is shown.
        measure: What that number is.
        paper: What the paper has for it.
        main: Whether the opening table has a row for it.
    """

    heading: str
    study: str
    figure: str
    paths: str
    measure: str
    paper: str
    main: bool = True

    def cells(self, preset: str) -> tuple[str, ...]:
        parts = [replicated(preset, self.study, path) for path in self.paths.split()]
        least = parts[0]
        if len(parts) > 1:
            least = min(
                parts, key=lambda p: fmean(centre(look_up(r, p.claim.path)) for r in p.runs)
            )
        judged = together(list(map(verdict, parts))) if len(parts) > 1 else verdict(least)
        run = f"`{preset}`, {seeds(len(least.measured))}"
        if self.study == "vision":  # It has no language model.
            run = f"ResNet-26, {seeds(len(least.measured))}"
        return self.measure, self.paper, least.estimate, run, judged

    def section(self) -> str:
        """Draw the first preset's figure, and tabulate every run with the paper's aliases."""
        nearest = strongest_shipped(self.study)
        drawn = reference_figures(nearest, self.study)
        (figure,) = (path for path in drawn if path.stem == self.figure)
        picture = f"![{self.heading}](../{figure.as_posix()})\n\n"
        presets = [name for name in PAPER_PRESETS if reference_runs(name, self.study)]
        return picture + markdown(COLUMNS, map(self.cells, presets or [nearest]))

    def row(self) -> tuple[str, ...]:
        anchor = re.sub(r"[^\w -]", "", self.heading.lower()).replace(" ", "-")
        return f"[{self.heading}](#{anchor})", *self.cells(strongest_shipped(self.study))


def both_gaps(path: str) -> str:
    return f"{path}.last_gap {path}.older_gap"


COLUMNS = ("Measure", "Paper", "Here", "Run", "Verdict")
GAP, RANKS = "The smaller step between cohorts, in SDs", "Rank correlation of D2 to D5 with time"
LOST = "Accuracy lost once both cohorts are alike in them"
# fmt: off
EXHIBITS = (
    Exhibit("Figure 1: a probe tells early from late", "core", "grid", "probe",
            "Accuracy", "0.897"),
    Exhibit("Figure 2: one direction orders six cohorts", "six_cohorts", "projections",
            "logistic.middle_rank_correlation", RANKS, "1"),
    Exhibit("Figure 3: distant cohorts are easier to tell apart", "six_cohorts", "pairwise",
            "distance_effect", "Accuracy on D1 and D6, less that on D3 and D4", "above 0"),
    Exhibit("Section 3.2: a cohort that is seen again comes last", "reexposure", "projections",
            both_gaps("after"), GAP, "above 0"),
    Exhibit("Figure 4: the signal outlasts mixed training", "washout", "decay", "probe",
            "Accuracy", "0.63"),
    Exhibit("Section 3.5: a probe tells early samples from late ones", "datapoints", "questions",
            "before_mixing", "Accuracy", "about 0.60"),
    Exhibit("Section 3.6: the model can name the stage", "self_report", "accuracy", "sequential",
            "Accuracy", "0.798"),
    Exhibit("Figure 5: any pair's probe orders three cohorts", "three_cohorts", "after_d3",
            both_gaps("every_probe"), GAP, "above 0"),
    Exhibit("Figure 6: so does any pair's difference of means", "three_cohorts", "after_d3",
            both_gaps("difference_of_means.every_probe"), GAP, "above 0", main=False),
    Exhibit("Figure 7: unseen entities look oldest", "three_cohorts", "before_d3",
            both_gaps("before_d3.logistic.D1_D2"), GAP, "above 0"),
    Exhibit("Figure 8: a difference of means orders six cohorts", "six_cohorts", "projections",
            "difference_of_means.middle_rank_correlation", RANKS, "1"),
    Exhibit("Figure 9: the centroids lie near one line", "six_cohorts", "centroids", "straightness",
            "The line's share of their variance, without noise", "0.72, with noise"),
    Exhibit("Table 2: early activations have smaller norms", "statistics", "statistics",
            "norms.last_token.percent", "D1 less D2, in percent", "-4.5"),
    Exhibit("Table 3: mean directions hardly differ", "statistics", "statistics", "cosines.excess",
            "Cosine within cohorts, less that between", "0.007"),
    Exhibit("Figure 11: logit statistics differ between cohorts", "balancing", "spread",
            "logit.alone", "Accuracy from those alone", "above 0.5", main=False),
    Exhibit("Figure 12: activation statistics do not explain it", "balancing", "bins_activation",
            "activation.binned.loss", LOST, "little"),
    Exhibit("Figure 13: logit statistics do not explain it", "balancing", "bins_logit",
            "logit.binned.loss", LOST, "little"),
    Exhibit("Figure 14: the probes share a direction", "six_cohorts", "cosines",
            "cosine_with_disjoint_probes", "Mean cosine with the probes that share no cohort",
            "not tested", main=False),
    Exhibit("Appendix E: a ResNet shows nothing", "vision", "layers", "probe", "Accuracy", "0.5"),
)
# fmt: on


def opening() -> str:
    """Tabulate the main exhibits, each with a link to its section."""
    return markdown(("In the paper", *COLUMNS), (e.row() for e in EXHIBITS if e.main))


class Headline(NamedTuple):
    """A row of the README: one of the paper's main claims, and how our test of it differs.

    Attributes:
        claim: The claim, in a few words.
        study: The study that tests it.
        path: The path of that study's claim.
        paper: The paper's number.
        differs: What differs in our run, beside its model and its size.
        variant: The folder of a preset's results that holds it, if not the preset's own.
        presets: The presets to take it from, in order.
    """

    claim: str
    study: str
    path: str
    paper: str
    differs: str = ""
    variant: str = ""
    presets: Sequence[str] = PRESETS

    def row(self) -> tuple[str, ...]:
        """Take the first preset that has run the study, whatever it found."""
        folders = {preset: f"{preset}/{self.variant}".rstrip("/") for preset in self.presets}
        preset = next((p for p in folders if reference_runs(folders[p], self.study)), None)
        if not preset:
            return self.claim, self.paper, "", NOT_RUN, ""
        found, recipe = (
            replicated(folders[preset], self.study, self.path),
            draft_recipe({"model": preset}),
        )
        differs = self.differs.format(mixed=recipe.mixed_epochs)
        size = f"{find_preset(preset).names[1].split('/')[1]}, {recipe.data.entities:,} people"
        run = ", ".join(filter(None, [size, seeds(len(found.measured)), differs]))
        return self.claim, self.paper, found.estimate.partition("]")[0] + "]", verdict(found), run


# The rule: the claims of the paper's abstract, its test of mixed training, and its two variants.
# fmt: off
HEADLINES = (
    Headline("A probe tells early from late", "core", "probe", "0.897"),
    Headline("The same, with the paper's epochs and as many people", "core", "probe", "0.897",
             presets=["paper-135m"]),
    Headline("Taught the group of some people, the model can tell it for others", "self_report",
             "sequential", "0.798"),
    Headline("With six groups, one probe puts them in order (rank correlation)", "six_cohorts",
             "logistic.middle_rank_correlation", "1",
             "fitted on the first and last, tested on the rest"),
    Headline("The activations' size does not explain it (accuracy lost by equalising that)",
             "balancing", "activation.binned.loss", "little"),
    Headline("Nor do the last token's logits (likewise)", "balancing",
             "logit.binned.loss", "little"),
    Headline("The signal outlasts training on both groups together", "washout", "probe", "0.63",
             "{mixed} such epochs; the paper has 30"),
    Headline("It works with names made of common words", "core", "probe", "about 0.75",
             variant="natural"),
    Headline("It works with LoRA", "core", "probe", "about 0.85",
             "two groups; the paper has six", "lora"),
)
# fmt: on
# What else tells the cohorts apart, and what is left without it, by study and path.
SIGNAL = {
    "The probe at the paper's layer and token": ("core", "fixed_cell"),
    "No probe, only the loss on the alias": ("core", "readers.alias_loss"),
    "No probe, only the entropy of the answer": ("core", "readers.answer_entropy"),
    "The probe, fitted on a subset in which both cohorts' prompts are about as likely": (
        "balancing",
        "backward.binned",
    ),
    "The probe, fitted on a random subset of that size": (
        "balancing",
        "backward.three_quantile_bins.random",
    ),
    "After mixed training: a new probe": ("washout", "probe"),
    "After mixed training: that probe, on pairs with like losses and entropies": (
        "washout",
        "matched",
    ),
    "After mixed training: only the loss on the alias": ("washout", "readers.alias_loss"),
    "After mixed training: only the entropy of the answer": ("washout", "readers.answer_entropy"),
    "After mixed training: the earlier probe, unchanged (AUC)": (
        "washout",
        "first_probe.unchanged.auc",
    ),
}


def signal(presets: Sequence[str]) -> str:
    """Tabulate `SIGNAL`, with a column for each preset."""

    def cell(preset: str, study: str, path: str) -> str:
        if not (runs := reference_runs(preset, study)):
            return NOT_RUN
        if isinstance(look_up(runs[0], path), float):
            return f"{fmean(look_up(run, path) for run in runs):.3f}"
        several = f", {seeds(len(runs))}" if len(runs) > 1 else ""
        return Replication(Claim("", path), runs).estimate + several

    rows = ((text, *(cell(name, *where) for name in presets)) for text, where in SIGNAL.items())
    return markdown(("What tells D1 from D2", *(f"`{name}`" for name in presets)), rows)


def variants() -> str:
    """Tabulate `core` under each variant that ships, for every preset."""
    papers = {
        "natural": "about 0.75",
        "lora": "about 0.85, on 8B and six cohorts",
        "lion": "not tested",
    }
    rows = (
        (
            f"`{name}`",
            paper,
            found.estimate,
            f"`{preset}`, {seeds(len(found.runs))}",
            verdict(found),
        )
        for name, paper in papers.items()
        for preset in PRESETS
        if (found := replicated(f"{preset}/{name}", "core", "probe")).runs
    )
    return markdown(("Variant", *COLUMNS[1:]), rows)


def readings(folders: Mapping[str, str], rows: Mapping[str, str]) -> str:
    """Tabulate estimates of `core`, given by their labels, with a column for each folder."""
    runs = {title: reference_runs(folder, "core") for title, folder in folders.items()}

    def cell(path: str, own: Sequence[Mapping]) -> str:
        if path == "controls":
            passed = [control["passed"] for run in own for control in run[path].values()]
            return f"{sum(passed)} of {len(passed)}"
        if path == "token_ceiling":
            return f"{fmean(run[path] for run in own):.3f}"
        found = Replication(Claim("", path), own)
        return found.estimate if len(found.measured) == len(own) else NOT_RUN

    header = (f"{title}, {seeds(len(own))}" for title, own in runs.items())
    cells = ((text, *(cell(path, own) for own in runs.values())) for text, path in rows.items())
    return markdown(("What tells early from late", *header), cells)


def leading(folder: str, studies: Iterable[str], count: int) -> str:
    """Tabulate the first `count` leading claims of each study that ships in `folder`."""
    rows = (
        (f"`{study}`", claim.text, found.estimate, len(found.measured), verdict(found))
        for study in studies
        for claim in load_study(study).leading()[:count]
        if (found := Replication(claim, reference_runs(folder, study))).measured
    )
    return markdown(("Study", "Claim", "Here", "Seeds", "Verdict"), rows)


def sizes() -> str:
    """Tabulate the probe and the simpler readers on each model."""
    runs = {model: reference_runs(folder, "core") for model, folder in SIZES.items()}
    rows = (
        (
            model,
            len(seeded),
            *(Replication(Claim("", p), seeded).estimate for p in READERS.values()),
        )
        for model, seeded in runs.items()
    )
    return markdown(("Model", "Seeds", *READERS), rows)


def sizes_figure() -> Figure:
    """Draw the probe and the simpler readers on each model, with a point for each seed."""
    runs = [reference_runs(folder, "core") for folder in SIZES.values()]
    figure, [axes] = panels(size=(6.4, 3.2))
    for column, (name, path) in enumerate(READERS.items()):
        points = pd.DataFrame(
            {
                **look_up(run, path),
                "x": size + 0.16 * (column - 1.5) + 0.04 * (n - len(seeded) // 2),
            }
            for size, seeded in enumerate(runs)
            for n, run in enumerate(seeded)
        )
        with_intervals(axes, points["x"], points, label=name)
    chance(axes)
    axes.set_xticks(range(len(SIZES)), list(SIZES))
    axes.set(ylabel="held-out accuracy (dotted: token ceiling)")
    figure.legend(loc="outside upper center", ncols=len(READERS))
    return figure


def tables() -> dict[str, dict[str, str]]:
    """Return every table, by page and then by heading."""
    studies = [name for name, module in study_modules().items() if module.startswith("recency.")]
    studies.sort(key=lambda name: (load_study(name).place, name))
    ours = [name for name in studies if name not in {exhibit.study for exhibit in EXHIBITS}]
    return {
        "README.md": {
            "What we found": markdown(
                ("The paper's claim", "Paper", "Here", "Verdict", "Our run"),
                map(Headline.row, HEADLINES),
            )
        },
        "docs/results.md": {
            "Beside the paper": opening(),
            **{exhibit.heading: exhibit.section() for exhibit in EXHIBITS},
            "Section 3.3: other settings": variants(),
            "What is the signal?": signal(["learned-cpu", "paper-cpu"]),
            "What the probe reads": readings({f"`{name}`": name for name in PRESETS}, READINGS),
            "On SmolLM2": leading("learned-cpu", ours, 3),
            "On the tiny model": leading(DEFAULT, ours, 3),
        },
        "docs/entities.md": {"What it finds": leading(ENTITIES, studies, 1), "Model size": sizes()},
        "docs/documents.md": {"What they find": readings(DOCUMENTS, OF_DOCUMENTS)},
    }


def current(text: str, by_heading: Mapping[str, str]) -> str:
    """Return `text` with the first table under each heading replaced."""
    for heading, table in by_heading.items():
        before, after = text.split(f"## {heading}\n")
        start, end = re.search(r"(^!\[.*\(\.\./metrics.*\n\n)?(^\|.*\n)+", after, re.M).span()
        text = f"{before}## {heading}\n{after[:start]}{table}{after[end:]}"
    return text


if __name__ == "__main__":
    for page, by_heading in tables().items():
        (ROOT / page).write_text(current((ROOT / page).read_text(), by_heading))
    with styled():
        sizes_figure().savefig(ROOT / "docs/figures/sizes.png", dpi=150)
