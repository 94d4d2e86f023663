"""Copy a project's results into metrics/reference, with their figures. Run it in the checkout.

For example, `python tools/ship.py ../run learned-cpu/seed0 core`. Then run tools/results.py.
"""

import argparse
import shutil
from pathlib import Path

from PIL import Image

from recency.pipeline import layout
from recency.plumbing.files import read_json, replacing


def ship(project: Path, target: Path, study: str) -> None:
    metrics, figures = project / layout.METRICS / f"{study}.json", project / layout.FIGURES / study
    if read_json(metrics)["stamp"] != read_json(figures / "stamp.json"):
        raise SystemExit(f"The figures of {study} are of another run than its metrics.")
    with replacing(target / "figures" / study) as draft:
        draft.mkdir(exist_ok=True)
        for path in figures.glob("*.png"):  # With a palette they take a third of the space.
            Image.open(path).convert("RGB").quantize(256).save(draft / path.name, optimize=True)
    shutil.copyfile(metrics, target / metrics.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("folder", help="under metrics/reference, such as learned-cpu/seed0")
    parser.add_argument("studies", nargs="+")
    options = parser.parse_args()
    for name in options.studies:
        ship(options.project, layout.REFERENCE / options.folder, name)
