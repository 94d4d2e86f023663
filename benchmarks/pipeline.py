"""`dvc repro` of the default recipe, from nothing and with nothing to do, against release 0.1.

Each runs its own source in a fresh clone, with this environment's libraries. Leave the machine
otherwise idle.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from recency.plumbing.cores import cores

ROOT = Path(__file__).parents[1]
REVISIONS = {"ours": "HEAD", "released": "d104ed2739b1811b9f3dc56ecf6d8b6d050110d1"}


def repro(folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["dvc", "repro"], cwd=folder, check=True)
    return time.perf_counter() - start


def one_round() -> dict[str, dict[str, float]]:
    """For each revision: the seconds to build, the median seconds when idle, and the accuracy."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = {name: Path(temporary, name) for name in REVISIONS}
        for name, folder in folders.items():
            subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
            subprocess.run(["git", "checkout", "--quiet", REVISIONS[name]], cwd=folder, check=True)
        building = {name: round(repro(folder), 1) for name, folder in folders.items()}
        turns = [{name: repro(folder) for name, folder in folders.items()} for _ in range(7)]
        probes = {
            name: json.loads((folder / "metrics/core.json").read_text())["probe"]["accuracy"]
            for name, folder in folders.items()
        }
    idle = {name: round(median(turn[name] for turn in turns), 2) for name in folders}
    return {"seconds": building, "idle_seconds": idle, "accuracy": probes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="Times are medians over these.")
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    rounds = [one_round() for _ in range(parser.parse_args().rounds)]
    building, idle = (
        {name: median(own[key][name] for own in rounds) for name in REVISIONS}
        for key in ("seconds", "idle_seconds")
    )
    found = {
        "cores": cores(),
        "seconds": building,
        "speedup": round(building["released"] / building["ours"], 2),
        "idle_seconds": idle,
        "idle_speedup": round(idle["released"] / idle["ours"], 2),
        "accuracy": rounds[-1]["accuracy"],
        "rounds": rounds,
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
