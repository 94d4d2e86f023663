"""`dvc repro` of the default recipe, from nothing and with nothing to do, against a release.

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
REVISIONS = {"ours": "HEAD", "released": "483a946"}  # release 0.2; 0.1 is d104ed2


def repro(folder: Path) -> float:
    """Run `dvc repro` in `folder`, and return its seconds."""
    start = time.perf_counter()
    subprocess.run(["dvc", "repro"], cwd=folder, check=True)
    return time.perf_counter() - start


def one_round(revisions: dict[str, str]) -> dict[str, dict[str, float]]:
    """Return for each revision the seconds to build, the median when idle, and the accuracy."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = {name: Path(temporary, name) for name in revisions}
        for name, folder in folders.items():
            subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
            subprocess.run(["git", "checkout", "--quiet", revisions[name]], cwd=folder, check=True)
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
    parser.add_argument("--rounds", type=int, default=1, help="Times are medians over these.")
    parser.add_argument(
        "--released", default=REVISIONS["released"], help="The commit to compare with."
    )
    options = parser.parse_args()
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""
    rounds = [one_round(REVISIONS | {"released": options.released}) for _ in range(options.rounds)]
    building, idle = (
        {name: median(each[key][name] for each in rounds) for name in REVISIONS}
        for key in ("seconds", "idle_seconds")
    )
    summary = {
        "cores": cores(),
        "seconds": building,
        "speedup": round(building["released"] / building["ours"], 2),
        "idle_seconds": idle,
        "idle_seconds_more": round(idle["ours"] - idle["released"], 2),
        "idle_speedup": round(idle["released"] / idle["ours"], 2),
        "accuracy": rounds[-1]["accuracy"],
        "rounds": rounds,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
