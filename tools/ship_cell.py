"""Copy the paper's layer and token of a project's `d1_d2` and `mixed` into examples/headline.

For example, `python tools/ship_cell.py ../run`. Git keeps every version of these files, so run it
only when another run leads the README.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from recency.activations.cache import Cache
from recency.activations.positions import Frame
from recency.activations.staging import stage
from recency.activations.store import Labels, write_store
from recency.pipeline import layout
from recency.plumbing.files import read_json


def ship_cell(project: Path, name: str, target: Path) -> None:
    """Write one cell of a cache, with the settings under which the project probed it."""
    cache = Cache.open(project / layout.ACTIVATIONS / f"{name}.zarr")
    recipe, data, cell = read_json(project / layout.RECIPE), cache.data, cache.require_fixed_cell()
    text = cache.token_texts[cell.token]
    frame = Frame(data.attrs["depth"], [cell.layer], [cell.token], [text], [True], cell.token)
    others = (key for key, part in data.coords.items() if part.dims == ("entity",))
    # With the whole cache's origin, a pipeline would take this one for it.
    attributes = {key: value for key, value in data.attrs.items() if key != "origin"}
    labels = Labels(
        frame,
        cache.aliases.tolist(),
        cache.cohorts.tolist(),
        {**attributes, "probed_with": {"seed": recipe["seed"], **recipe["probe"]}},
        coordinates={key: (("entity",), data[key].values) for key in others},
    )
    column = cache.column(cell).astype(data["resid"].encoding["stored_dtype"])
    with TemporaryDirectory() as staging:
        stage(Path(staging), 0, 0, column[np.newaxis, np.newaxis], None)
        write_store(target / f"{name}.zarr", Path(staging), labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    options = parser.parse_args()
    for checkpoint in ("d1_d2", "mixed"):
        ship_cell(options.project, checkpoint, Path("examples/headline"))
