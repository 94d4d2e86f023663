"""Each method version still computes the numbers that were recorded for it."""

import json

import golden
import pytest

STORED = json.loads(golden.STORED.read_text())


def limit(case):
    """Between AVX2 and plain SSE kernels, float32 runs moved by 1.5e-5 and bf16 runs by 9e-3."""
    return 3e-2 if case == "bf16" else 5e-4


def recorded(case):
    assert golden.version_of(case) in STORED[case], "Record it with `python tests/golden.py`."
    return STORED[case][golden.version_of(case)]


@pytest.fixture(scope="module")
def model(tmp_path_factory, tokenizer):
    return golden.save_model(tmp_path_factory.mktemp("golden"), tokenizer)


@pytest.mark.parametrize("case", golden.CASES)
def test_the_numbers_are_those_of_their_version(case, model):
    numbers = golden.numbers(case, model)
    moved = golden.distances(numbers, recorded(case))
    assert max(moved.values()) < limit(case), (
        f"{moved}. Undo the change, or run `python -m recency.pipeline.methods --new-version`."
    )
    if case == "bf16":  # its wide limit would also pass a run that fell back to float32
        assert max(golden.distances(numbers, recorded("sgd")).values()) > limit("sgd")


@pytest.mark.parametrize(("case", "clip"), [("default", 2.0), ("bf16", 1.1)])
def test_another_gradient_clip_would_be_caught(case, clip, model, monkeypatch):
    monkeypatch.setattr("recency.training.step.MAX_GRADIENT_NORM", clip)
    assert golden.distances(golden.numbers(case, model), recorded(case))["steps"] > limit(case)
