"""Define the commands that work on one table, cache, checkpoint, corpus or probe."""

import json
import sys
from pathlib import Path

import click

from recency.plumbing.errors import RecencyError

_path = click.argument("path", type=click.Path(exists=True, path_type=Path))


@click.command()
@_path
@click.option("--name-column", help="By default data.name_column of params.yaml, or `name`.")
def people(path: Path, name_column: str | None) -> None:
    """Print a table's entities and facts as read, as CSV."""
    from recency.corpus.people import read_people
    from recency.pipeline.layout import PARAMS
    from recency.pipeline.recipe.resolve import read_params, resolve_data
    from recency.tables.writing import write_csv

    data = resolve_data(read_params(PARAMS) if PARAMS.exists() else {})
    table = read_people(
        path, name_column or data.name_column, data.questions, data.aliases == "none"
    )
    write_csv(table.frame, sys.stdout)
    click.echo(table.summary(), err=True)


@click.command()
@_path
@click.option("-S", "--set-param", "overrides", multiple=True, metavar="probe.KEY=VALUE")
@click.option("--cohorts", nargs=2, metavar="EARLY LATE", help="By default the first and the last.")
def probe(path: Path, overrides: tuple[str, ...], cohorts: tuple[str, str] | None) -> None:
    """Probe one cache with the project's settings, or elsewhere the default ones.

    A cache that was cut to one layer and token brings the settings of its own run.
    """
    from recency.activations.cache import Cache
    from recency.evidence.results import plain
    from recency.pipeline import layout
    from recency.pipeline.recipe.resolve import draft_recipe, read_params, with_overrides
    from recency.probes.grid import Prober
    from recency.probes.nested import probe
    from recency.settings.presets import presets

    params = read_params(layout.PARAMS) if layout.is_project() else {"model": presets()[0].names[0]}
    cache = Cache.open(path)
    if own := dict(cache.data.attrs.get("probed_with", {})):
        params |= {"seed": own.pop("seed"), "probe": own}
    recipe = draft_recipe(with_overrides(params, overrides))
    if cache.data["resid"].ndim != 4:
        raise RecencyError(
            "This cache has several rows for each entity. Run the study that reads it."
        )
    if cohorts is None and "cohort_names" not in cache.data.attrs:
        raise RecencyError("Name the two cohorts with --cohorts.")
    prober = Prober(recipe.probe, recipe.seed, recipe.compute.device, recipe.compute.scheduler)
    result = probe(cache, "cohort", *(cohorts or ()), prober=prober)
    headline = {**result.estimate, "early": result.early, "late": result.late}
    metrics = {"probe": headline, "fixed_cell": result.fitted.fixed_cell(result.cache)}
    click.echo(json.dumps(plain(metrics), indent=2))


@click.command()
@_path
def inspect(path: Path) -> None:
    """Describe a cache or checkpoint, and its history."""
    from recency.pipeline.tasks.inspection import describe

    click.echo(describe(path))


@click.command()
@_path
def verify(path: Path) -> None:
    """Check all of a cache, checkpoint, corpus or probe."""
    from recency.pipeline.tasks.inspection import verify

    click.echo(verify(path))
