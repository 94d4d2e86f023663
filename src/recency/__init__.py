"""Does a language model know when it learned something? docs/python.md describes this API."""

from importlib import import_module
from typing import Any

# Each public name's module. It loads on first use, so that the command line starts quickly.
HOMES = {
    "RecencyError": "recency.plumbing.errors",
    "open_activations": "recency.pipeline.dvc.caches",
    "capture": "recency.activations.live",
    "probe": "recency.probes.nested",
    "ProbeResult": "recency.probes.nested",
    "regress": "recency.probes.regression",
    "RegressionResult": "recency.probes.regression",
    "plot_grid": "recency.figures.plots",
    "plot_scores": "recency.figures.plots",
    "plot_centroids": "recency.figures.plots",
    "Study": "recency.evidence.declarations",
    "Measurement": "recency.evidence.declarations",
    "LoadedCheckpoint": "recency.measurements.loaded",
    "Finding": "recency.evidence.declarations",
    "Claim": "recency.evidence.verdicts",
    "Result": "recency.evidence.results",
    "Cache": "recency.activations.cache",
    "Prober": "recency.probes.grid",
    "audit": "recency.auditing.run",
    "log_exposures": "recency.recording.trainers",
    "ExposureLog": "recency.recording.log",
    "date": "recency.auditing.dating",
}
__all__ = list(HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("recency")
    if name not in HOMES:
        raise AttributeError(f"module 'recency' has no attribute {name!r}")
    return getattr(import_module(HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
