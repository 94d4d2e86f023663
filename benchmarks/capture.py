"""From token ids to a finished store: ours against hooks and `xarray.to_zarr`.

Both record every block's output at every token, and Appendix D's logit statistics.
"""

import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import xarray as xr
from common import DEVICE, Workload, finish, parser, summary, timed, workload

from recency.activations.capture import capture
from recency.activations.positions import Probed, prompt_frame
from recency.activations.store import Labels, write_store
from recency.corpus.encoding import Example, encode
from recency.corpus.templates import PROMPTS
from recency.models.anatomy import blocks
from recency.models.runner import Runner
from recency.settings.footprint import CAPTURE_BATCH


def prompts_of(work: Workload) -> list[Example]:
    return encode(work.tokenizer, PROMPTS["mean"], work.corpus.entities["alias"].tolist())


def ours(work: Workload, prompts: list[Example], path: Path, statistics: bool = True) -> None:
    frame, positions = prompt_frame(work.tokenizer, prompts, len(blocks(work.model)), "all", "all")
    runner, staging = Runner(work.model, work.vocabulary), path.with_suffix(".staged")
    sequences = [prompt.tokens for prompt in prompts]
    capture(runner, [Probed(sequences, positions)], frame.layers, staging, statistics=statistics)
    cohorts = [f"D{number}" for number in work.corpus.cohorts(2)]
    write_store(path, staging, Labels(frame, work.corpus.entities["alias"].tolist(), cohorts, {}))
    shutil.rmtree(staging)


def plain_statistics(logits: torch.Tensor) -> torch.Tensor:
    log_probs, std = logits.log_softmax(-1), logits.std(-1, correction=0)
    z = (logits - logits.mean(-1, keepdim=True)) / std[..., None]
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    parts = [entropy, logits.amax(-1), logits.logsumexp(-1), logits.mean(-1), std]
    return torch.stack([*parts, (z**3).mean(-1), (z * z).square().mean(-1) - 3], -1)


@torch.no_grad()
def hooks(work: Workload, prompts: list[Example], path: Path, statistics: bool = True) -> None:
    outputs: list[torch.Tensor] = []
    handles = [b.register_forward_hook(lambda *a: outputs.append(a[2])) for b in blocks(work.model)]
    head = work.model.get_output_embeddings().weight[work.vocabulary or slice(None)]
    resid, stats = [], []
    for ids in torch.tensor([prompt.tokens for prompt in prompts], device=DEVICE).split(
        CAPTURE_BATCH
    ):
        hidden = work.model.base_model(ids, use_cache=False)[0]
        resid.append(torch.stack(outputs, 1).half().cpu().numpy())
        outputs.clear()
        if statistics:
            stats.append(plain_statistics(hidden @ head.T).cpu().numpy())
    for handle in handles:
        handle.remove()
    data = xr.Dataset({"resid": (("entity", "layer", "token", "hidden"), np.concatenate(resid))})
    if statistics:
        data["logit_stats"] = (("entity", "token", "statistic"), np.concatenate(stats))
    data.to_zarr(path, encoding={"resid": {"chunks": (len(prompts), 1, 1, data.sizes["hidden"])}})


def lens_check(work: Workload, prompts: list[Example], path: Path) -> tuple[float, float]:
    """The time of `run_with_cache` alone, which writes nothing, and its distance from our store."""
    from transformer_lens.model_bridge import TransformerBridge

    lens = TransformerBridge.boot_transformers(work.recipe.base.source, device=DEVICE)
    names = [f"blocks.{layer}.hook_resid_post" for layer in range(len(blocks(work.model)))]
    wanted = names + [name.replace("hook_resid_post", "hook_out") for name in names]

    @torch.no_grad()
    def run() -> np.ndarray:
        parts = []
        for ids in torch.tensor([prompt.tokens for prompt in prompts], device=DEVICE).split(
            CAPTURE_BATCH
        ):
            cache = lens.run_with_cache(ids, names_filter=wanted, stop_at_layer=len(names))[1]
            parts.append(torch.stack([cache[name] for name in names], 1).cpu().numpy())
        return np.concatenate(parts)

    seconds, theirs = timed(run)
    return seconds, distance(xr.open_zarr(path).resid.values, theirs)


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest relative error of any one vector."""
    error = np.linalg.norm(actual.astype(np.float32) - expected, axis=-1)
    return float((error / np.linalg.norm(expected.astype(np.float32), axis=-1)).max())


def measure(work: Workload, bare: bool = True, lens: bool = False) -> dict[str, Any]:
    """`bare` also times both without the logit statistics."""
    prompts, more = prompts_of(work), {}
    warnings.filterwarnings("ignore", "Consolidated metadata")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        hooks(work, prompts[:CAPTURE_BATCH], folder / "warm.zarr")
        runs = {"ours": ours, "hooks": hooks}
        seconds = {k: timed(run, work, prompts, folder / f"{k}.zarr")[0] for k, run in runs.items()}
        first, second = (xr.open_zarr(folder / f"{name}.zarr") for name in runs)
        layers = first.layer.values[:: -max(1, first.sizes["layer"] // 4)]
        gaps = [distance(*(d.resid[:, n].values for d in (first, second))) for n in layers]
        gaps.append(distance(first.logit_stats.values, second.logit_stats.values))
        if bare:
            more["seconds_without_statistics"] = {
                name: round(timed(run, work, prompts, folder / f"{name}2.zarr", False)[0], 3)
                for name, run in runs.items()
            }
        if lens:
            seconds["run_with_cache"], gap = lens_check(work, prompts, folder / "ours.zarr")
            more["distance_from_lens"] = gap
            gaps.append(gap)
    gap = float(np.max(gaps))
    return summary(work.size, seconds, gap < 5e-3, largest_relative_gap=gap, **more)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--lens", action="store_true", help="Needs transformer-lens; cpu size.")
    options = arguments.parse_args()
    finish(measure(workload(options.size, options.entities), lens=options.lens))


if __name__ == "__main__":
    main()
