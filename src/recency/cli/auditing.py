"""Commands on a model and entities of the user's own."""

import sys
from pathlib import Path
from typing import Any

import click

_model = click.option("--model", required=True, help="A hub id, a folder or a PEFT adapter.")
_revision = click.option("--revision", help="Of a hub id.")
_device = click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")


@click.command()
@_model
@_revision
@click.option("--entities", required=True, help="A table with the columns entity and cohort.")
@click.option("--out", required=True, type=click.Path(file_okay=False))
@click.option("--baseline-model", help="The model before fine-tuning; a verdict needs it.")
@click.option("--baseline-revision")
@click.option("--order", help="The cohorts, oldest first, separated by commas.")
@click.option("--prompt", help="The whole prompt, with {entity} in it.")
@click.option("--chat", is_flag=True, help="Send the prompt through the model's chat template.")
@click.option("--layer", "layers", type=int, multiple=True, help="Keep this layer; repeatable.")
@click.option("--C", "C", type=float, default=0.1, show_default=True)
@click.option("--features", type=click.Choice(["standardised", "raw"]), default="standardised")
@click.option("--seed", type=int, default=0, help="Of the folds.")
@_device
def audit(order: str | None, **options: Any) -> None:
    """Probe your own model for the cohorts of your own entities."""
    from recency.auditing.report import rows
    from recency.auditing.run import audit

    metrics = audit(order=order.split(",") if order else None, **options)
    for reason, count in metrics["dropped_rows"].items():
        click.echo(f"Dropped {count} rows: {reason}.", err=True)
    click.echo(f"Cohorts, oldest first: {metrics['order']}")
    for name, accuracy, _, verdict in rows(metrics):
        click.echo(f"{name}: {accuracy or verdict}")
    click.echo(f"Verdict: {metrics['verdict']['label']}. {metrics['verdict']['reason']}")
    click.echo(f"See {Path(options['out']) / 'report.html'}.")


@click.command()
@click.option("--probe", required=True, help="The folder that `recency audit` wrote.")
@_model
@_revision
@click.option("--entities", required=True, help="A table with the column entity.")
@click.option("--force", is_flag=True, help="Use a probe that was fitted on other weights.")
@_device
def date(**options: Any) -> None:
    """Print each entity's recency score and cohort probabilities."""
    from recency.auditing.dating import date
    from recency.tables import write_csv

    frame = date(**options)
    write_csv(frame, sys.stdout)
    calibration = frame.attrs["calibration"]
    click.echo(
        f"The audit's verdict: {frame.attrs['verdict']}. On its {calibration['entities']} held-out "
        f"entities: accuracy {calibration['accuracy']:.2f}, expected calibration error "
        f"{calibration['expected_error']:.2f}.",
        err=True,
    )
