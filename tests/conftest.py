import os

# The tests run in two processes on as few as two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from support import toys  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer():
    return toys.make_tokenizer()


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory, tokenizer):
    return toys.save_model(tmp_path_factory.mktemp("qwen2"), tokenizer=tokenizer)
