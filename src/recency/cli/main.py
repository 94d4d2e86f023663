"""The `recency` command."""

import errno
import io
import os
import sys
from typing import Any

import click

from recency.cli import auditing, experiments, stages, stored
from recency.pipeline.dvc.handover import received
from recency.plumbing.errors import RecencyError, first_line

_DISK_FULL = (
    "The disk is full. Free some space and run the command again; training resumes from its last "
    "whole epoch."
)
_FILE_TOO_LARGE = (
    "A file would be larger than this shell or file system allows. Raise the limit that "
    "`ulimit -f` shows, or use another file system, and run the command again."
)
_WAY_BACK = (
    "\nThe workspace still has this experiment's settings. To get it back, undo them in "
    "params.yaml (`git checkout HEAD -- params.yaml` drops every uncommitted edit there) and run "
    "`dvc repro`, which takes finished work from DVC's cache."
)


def _refusal(text: str) -> click.ClickException:
    root = os.environ.get("DVC_ROOT", "")
    in_workspace = "DVC_EXP_NAME" in os.environ and os.path.realpath(root) == os.path.realpath(".")
    if in_workspace and not received().nested:
        text += _WAY_BACK
    return click.ClickException(text)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecencyError as error:
            raise _refusal(str(error)) from None
        except BrokenPipeError:
            raise
        except EOFError as error:  # click would take it for Ctrl-D, and say only "Aborted!"
            raise _refusal(f"A file is cut off ({first_line(error)}). Get it again.") from None
        except Exception as error:
            # safetensors and numpy report a full disk in words rather than by its number.
            words = ("No space left on device", "Disk quota exceeded", "requested and ")
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if full or any(phrase in str(error) for phrase in words):
                raise _refusal(_DISK_FULL) from None
            if "File too large" in str(error):
                raise _refusal(_FILE_TOO_LARGE) from None
            if isinstance(error, OSError):
                raise _refusal(first_line(error)) from None
            raise


@click.group(cls=_Commands)
@click.version_option(package_name="recency")
def main() -> None:
    """Does a language model know when it learned something?"""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables are UTF-8 in any locale


for command in (
    *(experiments.init, experiments.doctor, experiments.plan, experiments.status),
    *(experiments.studies, experiments.new_study, experiments.build),
    *(experiments.report, experiments.seeds, experiments.compare),
    *(stored.people, stored.probe, stored.inspect, stored.verify),
    *(auditing.audit, auditing.date, stages.stage),
):
    main.add_command(command)
