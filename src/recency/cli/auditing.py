"""The commands `audit` and `date`, which work on the user's own model and data."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import click

from recency.auditing.options import DateOptions, Options
from recency.plumbing.errors import RecencyError


def _with_options(declared: type) -> Callable[[click.Command], click.Command]:
    """Give a command one option for each field of the dataclass `declared`."""

    def decorate(command: click.Command) -> click.Command:
        for option in fields(declared):
            how = dict(option.metadata)
            flag = how.pop("flag") or f"--{option.name.replace('_', '-')}"
            if "choices" in how:
                how["type"] = click.Choice(how.pop("choices"))
            if option.default is MISSING:
                how["required"] = True
            elif option.default is not None:
                how |= {"default": option.default, "show_default": "flag_value" not in how}
            command.params.append(click.Option([flag, option.name], **how))
        return command

    return decorate


@_with_options(Options)
@click.command()
def audit(**options: Any) -> None:
    """Say what training changed in your own model, and what it kept and forgot."""
    from recency.auditing.run import audit
    from recency.models.processes import join_until_exit

    metrics = audit(distributed=True, **options)
    if join_until_exit(options["device"]).leads:
        click.echo(metrics.summary())
        out = options["out"]
        click.echo(
            f"Report: {Path(out, 'report.html')}" if out else "Add --out FOLDER for a report."
        )


@_with_options(DateOptions)
@click.command()
def date(**options: Any) -> None:
    """Print each item's recency score and cohort probabilities."""
    from recency.auditing.dating import date
    from recency.tables.writing import write_csv

    frame = date(**options)
    write_csv(frame, sys.stdout)
    calibration = frame.attrs["calibration"]
    click.echo(
        f"The audit's verdict on the probe: {frame.attrs['verdict']}. On its "
        f"{calibration['entities']} held-out items: accuracy {calibration['accuracy']:.2f}, "
        f"expected calibration error {calibration['expected_error']:.2f}.",
        err=True,
    )


def compare_audits(folders: Sequence[str], out: Path) -> None:
    """Do the work of `recency compare` when it is given the folders of audits."""
    from recency.auditing import comparing
    from recency.tables.writing import write_csv

    if len(folders) != 2:
        raise RecencyError("Name the folders of exactly two audits.")
    table = comparing.compare_audits(*map(Path, folders))
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "audits.csv")
    click.echo(f"{comparing.describe(table, *folders)}\nTable: {out / 'audits.csv'}")
