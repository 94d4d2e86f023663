"""Describe or check one stored thing: a cache, checkpoint, corpus or probe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.pipeline.chain import read_origin
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.plumbing.manifests import (
    FORMAT_VERSIONS,
    MANIFEST,
    ORIGIN,
    changed_libraries,
    read_manifest,
    versions,
)

_TOO_LONG = ("files", "history", "curves", "vocabulary", "coordinates", ORIGIN)


def _is_cache(path: Path) -> bool:
    return path.suffix == ".zarr" or (path / "zarr.json").exists()


def _manifest(path: Path, verify: bool) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise RecencyError(
            f"{path} has no {MANIFEST}. Name a cache, checkpoint, corpus or probe folder."
        )
    kind = read_json(path / MANIFEST).get("kind")
    return read_manifest(path, kind if kind in FORMAT_VERSIONS else "checkpoint", verify)


def describe(path: Path) -> str:
    """Return a description of what is stored at `path`, with its origin and training history."""
    facts: dict[str, Any]
    if _is_cache(path):
        cache = Cache.open(path)
        resid = cache.data["resid"]
        facts = {
            **cache.data.attrs,
            "resid": ", ".join(f"{size} {name}" for name, size in resid.sizes.items()),
            "dtype": resid.encoding["stored_dtype"],
            "layers": cache.values("layer").tolist(),
            "tokens": cache.values("token_text").tolist(),
            "entities": pd.Series(cache.cohorts).value_counts().sort_index().to_dict(),
        }
        facts["prompt"] = repr(facts["prompt"])
    else:
        facts = _manifest(path, verify=False)
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    lines = [f"{key}: {value}" for key, value in facts.items() if key not in _TOO_LONG]
    lines.append(f"size: {size / 1e6:.1f} MB")
    if change := changed_libraries(facts.get("versions", versions())):
        lines.append(f"Since it was made, {change}.")
    if origin := read_origin(path):
        lines += [f"identity: {origin['identity']}", "made from:"]
        lines += [f"  {name}: {identity}" for name, identity in origin["inputs"].items()]
    if "history" in facts:
        lines += ["history:", "  base", *map(_history_line, facts["history"])]
    return "\n".join(lines)


def _history_line(row: Mapping[str, Any]) -> str:
    cohorts = ", ".join(f"D{number}" for number in row["cohorts"])
    return (
        f"  {row['name']}: {row['task']} of {cohorts} (of {row['partition']}), "
        f"{row['epochs']} epochs, {row['steps']} steps"
    )


def verify(path: Path) -> str:
    """Read all that is stored at `path`, and say so in a sentence. Damage is a `RecencyError`."""
    if _is_cache(path):
        cache = Cache.open(path)
        said = f"{path} is whole: read {cache.verify()} columns."
        if not cache.data.encoding["placed"]:
            said += (
                " It has no checksums that tie its chunks to their places, so an exchange of two "
                "would not show here; in a project, `dvc status` shows that."
            )
        return said
    return f"{path} is whole: checked {len(_manifest(path, verify=True)['files'])} files."
