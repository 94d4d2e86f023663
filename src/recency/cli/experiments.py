"""Define the commands that make, check, plan, build, report on and compare a DVC project."""

import json
import os
import textwrap
from pathlib import Path

import click

from recency.cli.auditing import compare_audits
from recency.plumbing.errors import RecencyError

_FOLDER = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)
_overrides = click.option(
    "-S", "--set-param", "overrides", multiple=True, metavar="KEY=VALUE", help="As for dvc exp run."
)


@click.command()
@click.argument("folder", type=_FOLDER)
@click.option("--upgrade", is_flag=True, help="Refresh a project and keep all that it has built.")
def init(folder: Path, upgrade: bool) -> None:
    """Make a DVC project that runs the installed package."""
    from recency.pipeline.tasks.scaffold import init_project
    from recency.pipeline.upgrade.refreshing import upgrade_project

    if upgrade:
        click.echo("\n".join([*upgrade_project(folder), "The pipeline is up to date."]))
    else:
        init_project(folder)
        click.echo(f"Made {folder}. There, run `dvc repro`; commit before `dvc exp run`.")


@click.command()
@_overrides
def doctor(overrides: tuple[str, ...]) -> None:
    """Check in seconds that this machine has what a recipe will need."""
    from recency.pipeline.workspace import current_graph

    graph = current_graph(overrides)  # a mistake shows before torch is imported
    from recency.pipeline.tasks.doctor import examine

    failed = []
    for finding in examine(graph):
        text = textwrap.indent(finding.text, " " * 16).lstrip()
        click.echo(f"{finding.status:<8}{finding.topic:<8}{text}")
        if finding.status == "FAILED":
            failed.append(finding.topic)
    if failed:
        raise click.ClickException(f"Put right what failed above: {', '.join(failed)}.")


@click.command()
@_overrides
@click.option("--json", "as_json", is_flag=True, help="With disk_bytes, memory_bytes and seconds.")
def plan(overrides: tuple[str, ...], as_json: bool) -> None:
    """Say what a recipe trains, and the disk, memory and time that it needs here."""
    from recency.pipeline.workspace import current_graph

    graph = current_graph(overrides)  # a mistake shows before torch is imported
    from recency.pipeline.tasks.plan import estimate, from_nothing, plan

    click.echo(
        json.dumps(estimate(graph, from_nothing(graph)), indent=2) if as_json else plan(graph)
    )


@click.command()
def status() -> None:
    """Say whether each listed study's result is current. It runs, pulls and writes nothing."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # A model that no run has pinned has no result either.
    from recency.pipeline.tasks.status import staleness

    reasons = staleness()
    for name, reason in reasons.items():
        click.echo(f"{name}: stale. {reason}" if reason else f"{name}: current")
    if any(reasons.values()):
        raise click.ClickException("Run `dvc repro`, and commit what it writes.")


@click.command()
@click.option("--histories", is_flag=True, help="List the built-in checkpoints and views instead.")
def studies(histories: bool) -> None:
    """List the studies, your own included."""
    if histories:
        from recency.pipeline.recipe.resolve import BUILT_IN

        click.echo(BUILT_IN.read_text(encoding="utf-8"), nl=False)
        return
    from recency.pipeline.recipe.catalogue import load_study, study_modules

    declared = {name: load_study(name) for name in study_modules()}
    for name in sorted(declared, key=lambda name: (declared[name].place, name)):
        click.echo(f"{name:<14} {declared[name].question}")


@click.command("new-study")
@click.argument("name")
def new_study(name: str) -> None:
    """Write src/studies/NAME.py, a working study to make your own."""
    from recency.pipeline.tasks.new_study import new_study

    click.echo(f"Wrote {new_study(name)}. Run it with: dvc exp run -S 'studies=[core,{name}]'")


@click.command()
@click.argument("names", nargs=-1)
def build(names: tuple[str, ...]) -> None:
    """Build the named studies or views, or all studies that can run, through DVC."""
    from recency.pipeline.tasks.build import build

    build(names)


@click.command()
@click.option("--out", type=_FILE, default="report.html", show_default=True)
def report(out: Path) -> None:
    """Write one HTML page that sets your results beside the paper's."""
    from recency.pipeline.tasks.currency import own_results
    from recency.pipeline.tasks.overview import report_graph, write_report

    graph = report_graph()
    write_report(graph, results := own_results(graph), out)
    click.echo(f"Wrote {out}. Studies with results for the current recipe: {len(results)}.")


@click.command()
@click.argument("count", type=click.IntRange(2, 1000))
@_overrides
@click.option("--jobs", type=click.IntRange(1), default=1, help="Seeds to run at once.")
@click.option("--out", type=_FILE, default="report.html", show_default=True)
def seeds(count: int, overrides: tuple[str, ...], jobs: int, out: Path) -> None:
    """Run COUNT seeds, from `seed` up, as DVC experiments, and report on them together."""
    from recency.pipeline.recipe.catalogue import load_study
    from recency.pipeline.tasks.overview import report_graph, write_report
    from recency.pipeline.tasks.replication import run_seeds
    from recency.report.summary import summarise

    graph = report_graph(overrides)
    others = [text for text in overrides if not text.lstrip("+").startswith("seed=")]
    results = run_seeds(graph, range(graph.recipe.seed, graph.recipe.seed + count), others, jobs)
    write_report(graph, results, out)
    for name, runs in results.items():
        click.echo(summarise(name, load_study(name, graph.recipe), *runs))
    click.echo(f"Wrote {out}.")


@click.command()
@click.argument("revisions", nargs=-1)
@click.option("--study", default="core", show_default=True)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    help="A dotted key of the study's metrics; repeatable.  [default: its headline]",
)
@click.option(
    "--all-commits", is_flag=True, help="Take every commit's experiments, not just HEAD's."
)
@click.option(
    "--x",
    "across",
    metavar="SETTING",
    help="The figure's x axis.  [default: the first number that varies]",
)
@click.option("--out", type=_FOLDER, default="comparison", show_default=True)
def compare(
    revisions: tuple[str, ...],
    study: str,
    metrics: tuple[str, ...],
    all_commits: bool,
    across: str | None,
    out: Path,
) -> None:
    """Compare experiments over their seeds, or the folders of two audits by document."""
    if any(Path(name, "scores.csv").is_file() for name in revisions):
        compare_audits(revisions, out)
        return
    from recency.figures.style import save_figures
    from recency.pipeline.tasks import compare
    from recency.pipeline.tasks.comparison_figure import comparison
    from recency.pipeline.tasks.runs import gather
    from recency.plumbing.files import write_text
    from recency.tables.writing import write_csv

    runs, skipped = gather(study, revisions, all_commits)
    if not runs:
        raise RecencyError(
            f"No experiment here has a current result of the study {study}. Run it with "
            "`dvc repro` or `dvc exp run`, name revisions, or add --all-commits."
        )
    if skipped:
        click.echo(f"Left out, with no {study} result of their own: {', '.join(skipped)}", err=True)
    chosen = list(dict.fromkeys(metrics)) or [compare.default_metric(study, runs)]
    groups = compare.group_runs(runs)
    means, gaps = compare.summarise(groups, chosen), compare.differences(groups, chosen)
    save_figures(lambda: comparison(groups, chosen, across), out)
    write_csv(means, out / "comparison.csv")
    write_csv(gaps, out / "differences.csv")
    write_csv(compare.by_seed(groups, chosen), out / "seeds.csv")
    write_text(out / "comparison.tex", compare.latex(groups, chosen))
    click.echo(f"{study}: {', '.join(chosen)}, with 95% intervals over seeds")
    click.echo(compare.describe(groups, means, gaps))
    click.echo(f"The tables and figures are in {out}.", err=True)
