"""Check that this machine has what a recipe will need, before any weights or data are downloaded.

Each check returns a sentence about what it saw, or raises a `RecencyError` that names the fix.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import requests
import torch
from huggingface_hub import constants, snapshot_download

from recency.corpus import cvdb
from recency.models import loading
from recency.models.memory import require_memory, total_memory
from recency.models.precision import precision_name
from recency.models.processes import require_gpus
from recency.pipeline import layout
from recency.pipeline.costs import remaining_disk
from recency.pipeline.graph import Graph
from recency.pipeline.tasks.plan import memory_needs, size_text
from recency.plumbing import nvidia
from recency.plumbing.devices import choose_device, describe
from recency.plumbing.errors import RecencyError, first_line, unreachable
from recency.plumbing.files import locate
from recency.settings.footprint import Shape, floor_per_device
from recency.settings.presets import find_preset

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
        preset = find_preset(self.recipe.model)
        self.shape: Shape | None = preset.shape if preset else None
        self.device: torch.device | None = None
        self.downloads: dict[Path, int] = {}  # the bytes still to come, by their folder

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
        self.shape = self.shape or loading.read_shape(folder)
        loading.load_tokenizer(folder)
        try:
            loading.weight_files(folder)
        except RecencyError:
            if base.local or not (size := self._download_size()):
                raise
            self.downloads[Path(constants.HF_HUB_CACHE)] = size
            return f"{base.source} is within reach, with {size_text(size)} to download."
        return f"{base.source} is on this machine."

    @loading.quiet()
    def _download_size(self) -> int:
        base = self.recipe.base
        try:
            files = snapshot_download(
                base.source, revision=base.revision, dry_run=True, **loading.hub_patterns(True)
            )
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            raise unreachable(base.source, error) from None
        return sum(file.file_size or 0 for file in files if file.will_download)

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
                self.downloads[cvdb.cache_folder()] = cvdb.SIZE
                return f"CVDB is within reach at {url}, with {size_text(cvdb.SIZE)} to download."
        raise cvdb.unavailable(cvdb.URL, reasons)

    def check_memory(self) -> str | None:
        recipe, shape, device = self.recipe, self.shape, self.device
        if shape is None or device is None:
            return None
        floor = floor_per_device(shape, recipe.train, recipe.compute)
        require_memory(floor, device, f"Training {recipe.model}")
        if device.type != "cpu":  # each process first loads the float32 weights on the host
            copies = recipe.compute.jobs * recipe.compute.processes
            purpose = f"Loading {recipe.model}"
            require_memory(4 * shape.parameters * copies, torch.device("cpu"), purpose, "")
        peak = max(memory_needs(self.graph, shape, device).values())
        require_memory(peak, device, "This run", "lower compute.jobs or compute.micro_batch, ")
        return f"The run needs about {size_text(peak)} of {size_text(total_memory(device))}."

    def check_disk(self) -> str | None:
        if self.shape is None:
            return None
        needs = {layout.SCRATCH: remaining_disk(self.graph, self.shape), **self.downloads}
        disks: dict[int, tuple[Path, int]] = {}  # folders on one file system share its room
        for folder, size in needs.items():
            nearest = next(p for p in (folder.resolve(), *folder.resolve().parents) if p.exists())
            place, earlier = disks.get(nearest.stat().st_dev, (nearest, 0))
            disks[nearest.stat().st_dev] = place, earlier + size
        free = {place: shutil.disk_usage(place).free for place, _ in disks.values()}
        text = " ".join(
            f"The run needs {size_text(size)} at {place}, where {size_text(free[place])} is free."
            for place, size in disks.values()
        )
        if any(size > free[place] for place, size in disks.values()):
            raise RecencyError(
                f"{text} Free some, set capture.layers=few, or point HF_HOME at a larger disk."
            )
        return text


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
