"""`dvc repro` of the default recipe, from nothing and with nothing to do, against release 0.1.

Each runs its own source in a fresh clone, with this environment's libraries. Leave the machine
otherwise idle.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from recency.cores import cores

ROOT = Path(__file__).parents[1]
REVISIONS = {"ours": "HEAD", "released": "d104ed2739b1811b9f3dc56ecf6d8b6d050110d1"}


def repro(folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["dvc", "repro"], cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    with tempfile.TemporaryDirectory() as temporary:
        folders = {name: Path(temporary, name) for name in REVISIONS}
        for name, folder in folders.items():
            subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
            subprocess.run(["git", "checkout", "--quiet", REVISIONS[name]], cwd=folder, check=True)
        building = {name: repro(folder) for name, folder in folders.items()}
        turns = [{name: repro(folder) for name, folder in folders.items()} for _ in range(7)]
        probes = {
            name: json.loads((folder / "metrics/core.json").read_text())["probe"]["accuracy"]
            for name, folder in folders.items()
        }
    idle = {name: median(turn[name] for turn in turns) for name in folders}
    found = {
        "cores": cores(),
        "seconds": {name: round(value, 1) for name, value in building.items()},
        "speedup": round(building["released"] / building["ours"], 2),
        "idle_seconds": {name: round(value, 2) for name, value in idle.items()},
        "idle_speedup": round(idle["released"] / idle["ours"], 2),
        "accuracy": probes,
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
