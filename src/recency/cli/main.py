"""The `recency` command."""

import errno
import io
import sys
from typing import Any

import click

from recency.cli import auditing, project, stages, stored
from recency.errors import RecencyError, first_line

_DISK_FULL = (
    "The disk is full. Free some space (`dvc gc` removes unused caches) and run the command "
    "again; training resumes from its last whole epoch."
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecencyError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except Exception as error:
            # safetensors and numpy report a full disk in words rather than by its number.
            words = ("No space left on device", "Disk quota exceeded", "requested and ")
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if full or any(phrase in str(error) for phrase in words):
                raise click.ClickException(_DISK_FULL) from None
            if isinstance(error, OSError):
                raise click.ClickException(first_line(error)) from None
            raise


@click.group(cls=_Commands)
@click.version_option(package_name="recency")
def main() -> None:
    """Does a language model know when it learned something?"""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables are UTF-8 in any locale


for command in (
    *(project.init, project.plan, project.studies, project.build, project.report, project.compare),
    *(stored.people, stored.probe, stored.inspect, stored.verify),
    *(auditing.audit, auditing.date, stages.stage),
):
    main.add_command(command)
