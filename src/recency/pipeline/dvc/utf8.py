"""Run DVC's command line so that `exp run --temp` works under a path with letters outside ASCII.

DVC 3.67 writes the path of the project's cache into the temporary copy's configuration as ASCII,
and fails if it cannot. It reads that file as UTF-8.
"""

import sys
from functools import partial

from dvc.cli import main
from dvc.repo.experiments.executor import local

if __name__ == "__main__":
    local.ConfigObj = partial(local.ConfigObj, default_encoding="utf-8")
    sys.exit(main(sys.argv[1:]))
