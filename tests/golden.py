"""Small runs whose numbers show whether a method version still computes what it did.

`python tests/golden.py` records the numbers of the versions that tests/stored/golden.json lacks.
It never replaces any: numbers that have changed need a new version. The ResNet has no case, since
rounding alone moves its features by 7%.
"""

import contextlib
import hashlib
import json
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import xarray as xr
from safetensors.numpy import load_file

import recency

STORED = Path(__file__).with_name("stored") / "golden.json"
_LANGUAGE = ("base", "people", "corpus", "train", "capture")
_PARAMS = {
    "data": {"entities": 120, "aliases": "words"},
    "train": {"epochs": 2, "lr": 0.003, "batch_size": 64, "softmax": "corpus", "eval_entities": 12},
    "compute": {"device": "cpu"},
    "checkpoints": {
        "d1": {"parent": "base", "partition": 2, "cohorts": [1]},
        "d1_d2": {"parent": "d1", "partition": 2, "cohorts": [2]},
    },
}
_SGD = {"optimizer": "sgd", "lr": 0.5}  # Adafactor hides a gradient's scale, and SGD shows it
# For each case: what it changes in _PARAMS, and the methods that decide its numbers.
CASES = {
    "default": ({}, _LANGUAGE),
    # Dropout draws other random numbers on ARM than on x86.
    "lora": (
        {"train": {"method": "lora", "lora": {"rank": 4, "alpha": 8, "dropout": 0}}},
        _LANGUAGE,
    ),
    "letters": ({"data": {"aliases": "letters"}}, _LANGUAGE),
    "balanced": ({"data": {"aliases": "balanced", "alias_pool": 6}}, _LANGUAGE),
    "documents": ({"data": {"aliases": None, "documents": "texts.jsonl"}}, _LANGUAGE),
    "random weights": ({"train": {"init": "random"}}, _LANGUAGE),
    "full softmax": ({"train": {"softmax": "full"}}, _LANGUAGE),
    "sgd": ({"train": _SGD}, _LANGUAGE),
    "bf16": ({"train": {**_SGD, "precision": "bf16"}}, (*_LANGUAGE, "bf16")),
}


def version_of(case):
    """The key of a case's numbers, such as "base 1, people 1, ..."."""
    table = json.loads((Path(recency.__file__).parent / "pipeline/methods.json").read_text())
    return ", ".join(f"{method} {table['versions'][method]}" for method in CASES[case][1])


def save_model(folder, tokenizer):
    """A toy model from NumPy's random numbers, which no library's update changes."""
    from support import toys

    model, rng = toys.make_model("qwen2"), np.random.RandomState(0)
    for name, weight in sorted(model.named_parameters()):
        values = rng.normal(float("norm" in name), 0.1, weight.shape)
        weight.data = torch.tensor(values, dtype=torch.float32)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def numbers(case, model):
    """Run a case's stages in this process, and return its texts' hashes and some of its arrays."""
    changes = CASES[case][0]
    params = {key: {**value, **changes.get(key, {})} for key, value in _PARAMS.items()}
    params |= {"model": str(model), "studies": ["d1_d2"], "views": {"base": {"checkpoint": "base"}}}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch("recency.models.precision.has_bf16", lambda device: True),  # or emulate it
    ):
        Path("params.yaml").write_text(json.dumps(params))
        _write_documents(Path("texts.jsonl"))
        _run("recipe", "base", "people", "corpus", "train d1", "train d1_d2", "capture d1_d2")
        cache = xr.open_zarr("activations/d1_d2.zarr")
        texts = ("data/people.jsonl", "data/corpus/entities.jsonl", "data/corpus/samples.jsonl")
        curves = json.loads(Path("models/d1_d2/recency.json").read_text())["curves"]
        first, last = (load_file(*Path("models", n).glob("*.safetensors")) for n in ("d1", "d1_d2"))
        # A key's bias has next to no gradient, and Adafactor scales its rounding noise up.
        names = [name for name in sorted(last) if not name.endswith("k_proj.bias")]
        steps = np.concatenate([(last[name] - first[name]).ravel() for name in names])
        return {
            "texts": _hash(b"".join(Path(name).read_bytes() for name in texts)),
            "last_step": _hash(str(cache.last_step.values.tolist()).encode()),
            "losses": _some([point["value"] for point in curves if "loss" in point["measure"]]),
            "steps": _some(steps),
            "resid": _some(cache.resid.values),
            "logit_stats": _some(cache.logit_stats.values),
        }


def _write_documents(path):
    """Random words, of which the first ten texts are there twice with another ending."""
    from support import ships

    texts = list(map(" ".join, np.random.RandomState(0).choice(sorted(ships.WORDS), (120, 24))))
    texts += [f"{text} again" for text in texts[:10]]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def _run(*commands):
    for kind, *arguments in map(str.split, commands):
        import_module(f"recency.pipeline.stages.{kind}").run(*arguments)


def _hash(data):
    return hashlib.sha256(data).hexdigest()[:16]


def _some(array):
    """Twelve random projections. They keep distances, so every value of the array counts."""
    values = np.asarray(array, dtype=np.float64).ravel()
    directions = np.random.RandomState(0).normal(size=(12, values.size))
    return [float(f"{x:.7g}") for x in directions @ values]


def distances(now, then):
    """How far each array has moved, relative to its size. For a hash, 0 or 1."""
    return {
        key: float(value != then[key])
        if isinstance(value, str)
        else float(np.linalg.norm(np.subtract(value, then[key])) / np.linalg.norm(then[key]))
        for key, value in now.items()
    }


def record(cases):
    from support import toys

    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        model = save_model(Path(folder), toys.make_tokenizer())
        for case in cases:
            if version_of(case) not in stored.setdefault(case, {}):
                stored[case][version_of(case)] = numbers(case, model)
                print(f"Recorded {case}: {version_of(case)}")
    lines = json.dumps(stored, indent=2)
    STORED.write_text(re.sub(r"\[[^]]*\]", lambda row: "".join(row[0].split()), lines) + "\n")


if __name__ == "__main__":
    record(sys.argv[1:] or CASES)
