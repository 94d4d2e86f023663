"""Commands on a DVC project."""

from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)
_overrides = click.option(
    "-S", "--set-param", "overrides", multiple=True, metavar="KEY=VALUE", help="As for dvc exp run."
)


@click.command()
@click.argument("folder", type=_FOLDER)
@click.option("--upgrade", is_flag=True, help="Refresh a project's pipeline; params.yaml stays.")
def init(folder: Path, upgrade: bool) -> None:
    """Make a DVC project that runs the installed package."""
    from recency.project.scaffold import init_project, upgrade_project

    if upgrade:
        for backup in upgrade_project(folder):
            click.echo(f"Kept the earlier file as {backup}.")
        click.echo("The pipeline is up to date.")
    else:
        init_project(folder)
        click.echo(f"Made {folder}. There, run `dvc repro`; commit before `dvc exp run`.")


@click.command()
@_overrides
def plan(overrides: tuple[str, ...]) -> None:
    """Say what a recipe trains, and the disk and memory it needs."""
    from recency.project.plan import plan
    from recency.stages.recipe import current_recipe

    click.echo(plan(current_recipe(overrides)))


@click.command()
def studies() -> None:
    """List the studies."""
    from recency.recipe.catalogue import STUDIES

    click.echo("\n".join(f"{name:<14} {study.question}" for name, study in STUDIES.items()))


@click.command()
@click.argument("names", nargs=-1)
def build(names: tuple[str, ...]) -> None:
    """Build the named studies, or all of them, through DVC."""
    from recency.project.build import build
    from recency.recipe.catalogue import STUDIES

    build(names or list(STUDIES))


@click.command()
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html")
def report(out: Path) -> None:
    """Write one HTML page that sets every study beside the paper."""
    from recency.report.project import write_report
    from recency.stages.recipe import current_recipe

    count = write_report(current_recipe(), out)
    click.echo(f"Wrote {out}. Studies with results for the current recipe: {count}.")


@click.command()
@click.argument("revisions", nargs=-1)
@click.option("--study", default="core", show_default=True)
@click.option("--metric", help="A dotted key of the study's metrics.  [default: its headline]")
@click.option(
    "--all-commits", is_flag=True, help="Take every commit's experiments, not just HEAD's."
)
@click.option("--out", type=_FOLDER, default="comparison", show_default=True)
def compare(
    revisions: tuple[str, ...], study: str, metric: str | None, all_commits: bool, out: Path
) -> None:
    """Compare experiments: mean and interval over seeds."""
    from recency.project import compare
    from recency.report.figures.comparison import comparison
    from recency.report.figures.style import save_figures
    from recency.tables import write_csv

    runs, skipped = compare.gather(study, revisions, all_commits)
    if skipped:
        click.echo(f"Left out, with no {study} result of their own: {', '.join(skipped)}", err=True)
    chosen, groups = metric or compare.default_metric(study, runs), compare.group_runs(study, runs)
    table = compare.summarise(groups, chosen)
    save_figures(lambda: comparison(table, chosen, groups), out)
    write_csv(table, out / "comparison.csv")
    click.echo(
        f"{study}: {chosen}\n{table.to_string(index=False, na_rep='-', float_format='%.4f')}"
    )
    click.echo(f"The table and its figures are in {out}.", err=True)
