"""Keep the import paths of release 0.2 working, since a user's study or script may name them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "recency.activations.layers": "recency.recipe.layers",
    "recency.auditing.binning": "recency.auditing.inputs.binning",
    "recency.auditing.calibrated": "recency.auditing.readers.calibrated",
    "recency.auditing.cautions": "recency.auditing.verdicts.cautions",
    "recency.auditing.documents": "recency.auditing.inputs.documents",
    "recency.auditing.entities": "recency.auditing.inputs.entities",
    "recency.auditing.exposures": "recency.auditing.inputs.exposures",
    "recency.auditing.identity": "recency.auditing.readers.identity",
    "recency.auditing.items": "recency.auditing.inputs.items",
    "recency.auditing.labels": "recency.auditing.inputs.labels",
    "recency.auditing.logs": "recency.auditing.inputs.logs",
    "recency.auditing.mentions": "recency.auditing.inputs.mentions",
    "recency.auditing.ordering": "recency.auditing.verdicts.ordering",
    "recency.auditing.probing": "recency.auditing.verdicts.probing",
    "recency.auditing.reading": "recency.auditing.readers.reading",
    "recency.auditing.series": "recency.auditing.verdicts.series",
    "recency.auditing.target": "recency.auditing.readers.target",
    "recency.auditing.text_baseline": "recency.auditing.readers.text_baseline",
    "recency.auditing.timeline": "recency.auditing.inputs.timeline",
    "recency.auditing.verdict": "recency.auditing.verdicts.controls",
    "recency.cli.project": "recency.cli.experiments",
    "recency.cores": "recency.plumbing.cores",
    "recency.declarations": "recency.recipe.declarations",
    "recency.devices": "recency.plumbing.devices",
    "recency.errors": "recency.plumbing.errors",
    "recency.figures.comparison": "recency.project.comparison_figure",
    "recency.files": "recency.plumbing.files",
    "recency.layout": "recency.plumbing.layout",
    "recency.pipeline.project": "recency.pipeline.workspace",
    "recency.probes.explanations": "recency.studies.explanations",
    "recency.probes.splits": "recency.evidence.folds",
    "recency.progress": "recency.plumbing.progress",
    "recency.report.project": "recency.report.overview",
    "recency.results": "recency.recipe.results",
    "recency.rows": "recency.tables.rows",
    "recency.rows.records": "recency.tables.rows.records",
    "recency.rows.sheets": "recency.tables.rows.sheets",
    "recency.rows.text": "recency.tables.rows.text",
    "recency.seeds": "recency.plumbing.seeds",
    "recency.training.samples": "recency.corpus.samples",
}


class Redirect:
    """An import hook that answers each old path with the module that now stands in its place."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Claim the module `name` if it has moved, and leave every other to Python."""
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make the placeholder that `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        """Register the moved module under its old name too, so that both names are one object."""
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
