"""Peak memory and time of capture and probing as a cache grows, each in a process of its own.

The model is a random-weight GPT-NeoX as wide as the default preset's. `--paper` instead probes
a cache of noise with the paper's 16,000 entities, 2,048 features, 16 layers and 9 varying tokens.
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from peak import peak_bytes

from recency.activations.positions import Frame, Probed
from recency.activations.staging import stage
from recency.activations.store import Labels, write_store

ENTITIES = 3600


def finish_store(path: Path, entities: int, layers: int, tokens: int) -> None:
    frame = Frame(
        layers, list(range(layers)), list(range(tokens)), ["t"] * tokens, [True] * tokens, 0
    )
    labels = Labels(frame, list(map(str, range(entities))), ["D1", "D2"] * (entities // 2), {})
    write_store(path, path.with_suffix(".staged"), labels)


def capturing(path: Path, entities: int, layers: int, tokens: int) -> float:
    import transformers

    from recency.activations.capture import capture
    from recency.models.runner import Runner

    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.GPTNeoXConfig(vocab_size=8000, num_hidden_layers=layers, **sizes)
    runner = Runner(transformers.GPTNeoXForCausalLM(config).eval())
    sequences = np.random.default_rng(0).integers(8000, size=(entities, tokens)).tolist()
    positions = np.tile(np.arange(tokens), (entities, 1))
    start = time.perf_counter()
    capture(runner, [Probed(sequences, positions)], range(layers), path.with_suffix(".staged"))
    finish_store(path, entities, layers, tokens)
    return time.perf_counter() - start


def storing_noise(path: Path, entities: int, layers: int, tokens: int) -> float:
    start, rng = time.perf_counter(), np.random.default_rng(0)
    for at in range(0, entities, 250):
        noise = rng.standard_normal((1, tokens, 250, 2048), np.float32).astype(np.float16)
        stage(path.with_suffix(".staged"), 0, at, noise.repeat(layers, 0), None)
    finish_store(path, entities, layers, tokens)
    return time.perf_counter() - start


def probing(path: Path, checkpoints: int, every: int) -> float:
    from recency.activations.cache import Cache
    from recency.probes.grid import Prober

    start, prober = time.perf_counter(), Prober(device="cpu")
    caches = [Cache.open(path) for _ in range(checkpoints)]
    task = prober.task(caches[0].cohorts, "D1", "D2")
    grids = [prober.grid(cache, task, cache.cells[::every]) for cache in caches]
    assert all(np.isfinite(grid.scores).all() for grid in grids)
    return time.perf_counter() - start


def _measured(work: Callable[..., float], *arguments: object) -> dict[str, float]:
    seconds = work(*arguments)
    return {"seconds": round(seconds, 1), "peak_gb": round(peak_bytes() / 1e9, 2)}


def alone(work: Callable[..., float], *arguments: object) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--paper", action="store_true", help="Needs 20 GB of disk.")
    arguments.add_argument("--every", type=int, default=1, help="Probe every n-th cell only.")
    options = arguments.parse_args()
    paper = options.paper
    cases = {
        "default": (ENTITIES, 6, 9, 1),
        "4x layers": (ENTITIES, 24, 9, 1),
        "4x tokens": (ENTITIES, 6, 36, 1),
        "4x checkpoints": (ENTITIES, 6, 9, 4),
        "10x entities": (10 * ENTITIES, 6, 9, 1),
    }
    results = {}
    for name, (*shape, checkpoints) in ({"paper": (16_000, 16, 9, 1)} if paper else cases).items():
        with TemporaryDirectory() as temporary:
            path = Path(temporary) / "cache.zarr"
            written = alone(storing_noise if paper else capturing, path, *shape)
            results[name] = {
                "write": written,
                "probe": alone(probing, path, checkpoints, options.every),
            }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
