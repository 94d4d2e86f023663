"""The commands `audit` and `date`, which work on the user's own model and data."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

option = click.option
_text_column = option("--text-column", default="text", show_default=True)


def _model_options(command: Callable[..., None]) -> Callable[..., None]:
    for add in reversed(
        [
            option("--model", required=True, help="A hub id, a folder or a PEFT adapter."),
            option("--revision", help="Of a hub id."),
            option("--tokenizer", help="A hub id or a folder, instead of the model's own."),
            option(
                "--adapter-base", help="The model under an adapter, instead of the one it names."
            ),
            option("--dtype", help="float32 (an audit's default), bfloat16 or float16."),
            option("--batch-size", type=int, help="Items in one forward pass."),
            option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto"),
            option(
                "--device-map",
                type=click.Choice(["auto", "balanced", "balanced_low_0", "sequential", "cpu"]),
                help="Spread the model over GPUs and the CPU, as transformers does.",
            ),
        ]
    ):
        command = add(command)
    return command


@click.command()
@_model_options
@option("--documents", help="A log of texts, tokens or conversations, with their step or date.")
@option("--entities", help="A table with the column entity and, without --documents, cohort.")
@option("--held-out", help="Documents that were never trained on; by default those beside the log.")
@option("--shuffled", is_flag=True, help="The order of training was random.")
@option("--losses-only", is_flag=True, help="Keep no activations and fit no probe.")
@option(
    "--no-text",
    "report_text",
    flag_value=False,
    default=True,
    help="Leave your training text out of report.html.",
)
@option("--out", required=True, type=click.Path(file_okay=False))
@option("--baseline-model", help="The model before fine-tuning.")
@option("--baseline-revision")
@option("--control-model", help="One trained on the same data, shuffled.")
@option("--control-revision")
@option(
    "--checkpoints",
    multiple=True,
    help="A Trainer's output folder, a model's folder, or a revision of --model; repeatable.",
)
@option("--order", help="A table's cohorts, oldest first, separated by commas.")
@option("--bins", help="Cohorts by year, quarter or month, or this many equal ones.")
@option("--covariate", "covariates", multiple=True, help="Adjust for this column; repeatable.")
@_text_column
@option("--step-column")
@option("--date-column")
@option("--date-format", help="How dates are written, such as %y-%m-%d.")
@option("--max-tokens", type=int, help="To score in a document; by default 128 of plain text.")
@option("--max-documents", type=int, default=10_000, show_default=True, help="To sample.")
@option("--prompt", help="The whole prompt, with {entity} in it.")
@option("--chat", is_flag=True, help="Send the prompt through the model's chat template.")
@option("--layer", "layers", type=int, multiple=True, help="Keep this layer; repeatable.")
@option("--C", "C", type=float, default=0.1, show_default=True)
@option("--features", type=click.Choice(["standardised", "raw"]), default="standardised")
@option("--seed", type=int, default=0, help="Of the sample, the folds and the permutations.")
def audit(order: str | None, dtype: str | None, **options: Any) -> None:
    """Test your own model for the order in which it was trained on your documents or entities."""
    from recency.auditing import wording
    from recency.auditing.readers.crew import join
    from recency.auditing.run import audit

    cohorts = order.split(",") if order else None
    metrics = audit(order=cohorts, dtype=dtype or "float32", distributed=True, **options)
    if not join(options["device"]).leads:
        return
    for reason, count in metrics["dropped_rows"].items():
        click.echo(f"Dropped {count} rows: {reason}.", err=True)
    said = wording.sentences(metrics)
    click.echo(f"{said['read']}\n\n{said['log']}\n")
    for name, plain, adjusted, _ in wording.reader_rows(metrics):
        parts = filter(None, [plain, adjusted and f"adjusted {adjusted}"])
        click.echo(f"{name}: {'; '.join(parts)}")
    click.echo(f"{said['order']}\n\n{said['kept']}\n")
    for name, accuracy, _, verdict in wording.rows(metrics):
        click.echo(f"{name}: {accuracy or verdict}")
    click.echo(f"{said['found']}\n\nSee {Path(options['out']) / 'report.html'}.")


@click.command()
@option("--probe", required=True, help="The folder that `recency audit` wrote.")
@_model_options
@option("--entities", help="A table with the column entity.")
@option("--documents", help="For a probe of documents, a table with the column text.")
@_text_column
@option("--force", is_flag=True, help="Use a probe that was fitted on another model.")
def date(**options: Any) -> None:
    """Print each item's recency score and cohort probabilities."""
    from recency.auditing.dating import date
    from recency.tables.writing import write_csv

    frame = date(**options)
    write_csv(frame, sys.stdout)
    calibration, order = frame.attrs["calibration"], frame.attrs["order_verdict"] or "not tested"
    click.echo(
        f"The audit's verdict: {frame.attrs['verdict']}; on order: {order}. On its "
        f"{calibration['entities']} held-out items: accuracy {calibration['accuracy']:.2f}, "
        f"expected calibration error {calibration['expected_error']:.2f}.",
        err=True,
    )
