"""Fresh builds of a toy project, with which the results of careless use are compared."""

import shutil

from support import projects

from recency.corpus.generated import generate
from recency.plumbing.seeds import stream

# Their one metric is a hash of the activations, so that any other weights show.
STUDY = """\
import hashlib

import recency


def analyse(prober, cache):
    digest = hashlib.sha256(cache.data.resid.values.tobytes()).hexdigest()
    return recency.Result({"activations": "h" + digest})


STUDY = recency.Study(question="Which weights?", needs={"cache": "%s"}, analyse=analyse)
"""
STUDIES = {"parent": "d1", "child": "d1_d2"}
TABLE = "data/mine.csv"


def write_table(project, number):
    """Table 1 is table 0 with twenty rows corrected."""
    people, path = generate(60, stream(1)), project.folder / TABLE
    people.loc[: 20 * number - 1, "occupation"] = "corrector"
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)  # DVC has linked it to its cache.
    people.to_csv(path, index=False)


class Oracle:
    """Fresh builds, with one job and one run, of a project that has the two studies."""

    def __init__(self, folder, environment, model):
        self.folder, self.builds = folder, {}
        # Two lanes of one thread each, since the warm commands' torch has one thread anyway.
        self.blank = projects.checkout(
            folder / "blank", {**environment, "OMP_NUM_THREADS": "2"}, model
        )
        shutil.rmtree(self.blank.folder / "src/recency")
        (self.blank.folder / "src/studies").mkdir()
        for name, cache in STUDIES.items():
            (self.blank.folder / f"src/studies/{name}.py").write_text(STUDY % cache)
        self.blank.set({"data.entities": 60, "train.epochs": 1, "capture.layers": [2]})
        self.blank.set({"capture.tokens": [-1], "compute.jobs": 1, "studies": list(STUDIES)})
        self.blank.commit()

    def metrics(self, lr, seed, study, table=None):
        """`table` is a number for `write_table`, or None for generated people."""
        if (key := (lr, seed, table)) not in self.builds:
            build = self.builds[key] = self.blank.copy(self.folder / f"fresh-{lr}-{seed}-{table}")
            build.set({"train.lr": lr, "seed": seed})
            if table is not None:
                write_table(build, table)
                build.set({"data.source": TABLE})
            build.run("dvc repro")
        return self.builds[key].json(f"metrics/{study}.json")
