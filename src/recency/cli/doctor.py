"""The `recency doctor` command."""

import textwrap

import click


@click.command()
@click.option(
    "-S", "--set-param", "overrides", multiple=True, metavar="KEY=VALUE", help="As for dvc exp run."
)
def doctor(overrides: tuple[str, ...]) -> None:
    """Check in seconds that this machine has what a recipe will need."""
    from recency.pipeline.workspace import current_graph

    graph = current_graph(overrides)  # a mistake shows before torch is imported
    from recency.project.doctor import examine

    failed = []
    for finding in examine(graph):
        text = textwrap.indent(finding.text, " " * 16).lstrip()
        click.echo(f"{finding.status:<8}{finding.topic:<8}{text}")
        if finding.status == "FAILED":
            failed.append(finding.topic)
    if failed:
        raise click.ClickException(f"Put right what failed above: {', '.join(failed)}.")
