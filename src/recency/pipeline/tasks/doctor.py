"""Check that this machine has what a recipe will need, before any weights or data are downloaded.

Each check returns a sentence about what it saw, or raises a `RecencyError` that names the fix.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import requests
import torch

from recency.corpus import cvdb
from recency.models import loading
from recency.models.memory import total_memory
from recency.models.precision import precision_name
from recency.models.processes import require_gpus
from recency.pipeline.dvc.parallel import lanes
from recency.pipeline.graph import Graph
from recency.pipeline.needs import Needs, shape_of, size_text, unbuilt
from recency.pipeline.outputs import require_no_links
from recency.pipeline.workspace import needed_for
from recency.plumbing import nvidia
from recency.plumbing.devices import choose_device, describe
from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import locate

_TIMEOUT = 10  # seconds to wait for a server


@dataclass(frozen=True)
class Finding:
    """The outcome of one check.

    Attributes:
        topic: What was checked: device, model, data, memory, disk or git.
        status: Whether it passed. It is skipped if it needs what an earlier check failed to find.
        text: What the check saw and, after a failure, how to put it right.
    """

    topic: str
    status: Literal["ok", "FAILED", "skipped"]
    text: str


def examine(graph: Graph) -> Iterator[Finding]:
    """Run every check on the recipe of `graph`, and yield each outcome as soon as it is known."""
    machine = _Examination(graph)
    checks: dict[str, Callable[[], str | None]] = {
        "device": machine.check_device,
        "model": machine.check_model,
        "data": machine.check_data,
        "memory": machine.check_memory,
        "disk": machine.check_disk,
        "git": _check_git,
    }
    for topic, check in checks.items():
        try:
            text = check()
        except RecencyError as error:
            yield Finding(topic, "FAILED", str(error))
        else:
            yield Finding(topic, "ok" if text else "skipped", text or "It needs what failed above.")


class _Examination:
    """The checks of one recipe, and what the earlier ones found out for the later ones."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.recipe = graph, graph.recipe
        self.device: torch.device | None = None

    @cached_property
    def needs(self) -> Needs | None:
        stages = unbuilt(needed_for(self.graph, self.recipe.studies).values())
        with suppress(RecencyError):  # The check of the model says why.
            return Needs(self.recipe, shape_of(self.recipe), stages)
        return None

    def check_device(self) -> str:
        require_gpus(self.recipe.compute)
        self.device = device = choose_device(self.recipe.compute.device)
        precision = precision_name(device, self.recipe.train.precision)
        text = f"Training runs on {describe(device)}, in {precision}. torch is {torch.__version__}"
        _, *driver = nvidia.query().split(", ")
        return f"{text}, and NVIDIA's driver is {driver[0]}." if driver else f"{text}."

    def check_model(self) -> str:
        base = self.recipe.base
        folder = loading.base_folder(base, weights=False)
        shape_of(self.recipe)
        loading.load_tokenizer(folder)
        if size := loading.download_size(base):
            return f"{base.source} is within reach, with {size_text(size)} to download."
        loading.weight_files(folder)
        return f"{base.source} is on this machine."

    def check_data(self) -> str:
        source = self.recipe.data.documents or self.recipe.data.source
        if source == "generated":
            return "The entities are generated, so there is nothing to download."
        if source != "cvdb":
            if not os.access(locate(source), os.R_OK):
                raise RecencyError(f"Cannot read {source}. Put it back, or name another.")
            return f"{source} is on this machine."
        if (cvdb.cache_folder() / cvdb.FILE).is_file():
            return "CVDB is on this machine."
        reasons = []
        for url in cvdb.sources():
            try:
                with requests.get(url, stream=True, timeout=_TIMEOUT) as response:
                    response.raise_for_status()
                    cvdb.refuse_web_page(next(response.iter_content(200), b""))
            except OSError as error:
                reasons.append(first_line(error))
            else:
                return f"CVDB is within reach at {url}, with {size_text(cvdb.SIZE)} to download."
        raise cvdb.unavailable(cvdb.URL, reasons)

    def check_memory(self) -> str | None:
        if self.needs is None or self.device is None:
            return None
        self.needs.require_memory(self.device)
        peak = lanes(self.recipe.compute) * max(self.needs.memory(self.device).values())
        return f"The run needs about {size_text(peak)} of {size_text(total_memory(self.device))}."

    def check_disk(self) -> str | None:
        require_no_links()
        return self.needs.require_disk() if self.needs else None


def _check_git() -> str:
    """Require a name and an address, without which DVC cannot stash the workspace's changes."""
    if not shutil.which("git"):
        raise RecencyError("git is not installed, and DVC's experiments need it. Install git.")
    commands = []
    for key, example in (("name", "'Your Name'"), ("email", "you@example.com")):
        given = all(os.environ.get(f"GIT_{who}_{key.upper()}") for who in ("AUTHOR", "COMMITTER"))
        setting = subprocess.run(["git", "config", f"user.{key}"], capture_output=True).stdout
        if not given and not setting.strip():
            commands.append(f"git config --global user.{key} {example}")
    if commands:
        problem = "git does not know who you are, so a second `dvc exp run` would fail. Run:"
        raise RecencyError("\n".join([problem, *commands]))
    return "git has your name and address."
