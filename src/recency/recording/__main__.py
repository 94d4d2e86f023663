"""Run a program that builds its own `Trainer`, and log what that trains on.

python -m recency.recording --stage domain log.jsonl llamafactory.cli train sft.yaml
"""

import argparse
import functools
import runpy
import sys
from pathlib import Path
from typing import Any

from transformers import Trainer

from recency.plumbing.errors import RecencyError
from recency.recording.trainers import log_exposures


def main() -> None:
    """Give every trainer of the named program a log, at its first `train()`."""
    parser = argparse.ArgumentParser("python -m recency.recording", description=__doc__)
    parser.add_argument("--stage", help="The name of this stage of training.")
    parser.add_argument("--keep", action="append", default=[], help="A column to log; repeatable.")
    parser.add_argument("--watch", action="store_true", help="Log the loss on earlier stages.")
    parser.add_argument("log", help="A file that ends in .jsonl.")
    parser.add_argument("program", help="A module's name, or a file that ends in .py.")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    path, train, logged = Path(given.log).expanduser().absolute(), Trainer.train, []

    @functools.wraps(train)
    def logging_train(trainer: Trainer, *more: Any, **named: Any) -> Any:
        if not hasattr(trainer, "_recency_log"):
            log_exposures(trainer, path, stage=given.stage, keep=given.keep, watch=given.watch)
            trainer._recency_log = path
            logged.append(path)
        return train(trainer, *more, **named)

    Trainer.train, sys.argv = logging_train, [given.program, *given.arguments]
    try:
        if given.program.endswith(".py"):
            sys.path.insert(0, str(Path(given.program).parent))
            runpy.run_path(given.program, run_name="__main__")
        else:
            runpy.run_module(given.program, run_name="__main__", alter_sys=True)
    except RecencyError as error:
        sys.exit(f"Error: {error}")
    except SystemExit as stop:
        if stop.code:
            raise
    if not logged:
        sys.exit(
            "Error: No Trainer trained in this process, so nothing was logged. If the program "
            "starts processes of its own, launch them yourself: torchrun ... -m recency.recording "
            "..."
        )


if __name__ == "__main__":
    main()
