import gc
import os
from pathlib import Path

# The tests run in several processes on as few as two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["TOKENIZERS_PARALLELISM"] = "false"
gc.set_threshold(100_000)  # Each full collection walks all of torch's and transformers' objects.

import pytest  # noqa: E402
from accelerate.state import AcceleratorState  # noqa: E402
from filelock import FileLock  # noqa: E402
from hypothesis import settings  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from support import toys  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer():
    return toys.make_tokenizer()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """One folder for all of this run's workers."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def toy_model(shared_folder, tokenizer):
    with FileLock(shared_folder / "qwen2.lock"):
        if not (shared_folder / "qwen2").exists():
            toys.save_model(shared_folder / "qwen2", tokenizer=tokenizer)
    return shared_folder / "qwen2"


@pytest.fixture(autouse=True)
def figures_are_saved_on_request(request, monkeypatch):
    """Rendering takes seconds, so only tests marked `draws` do it. All build their figures."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: Path(path).touch())


@pytest.fixture(autouse=True)
def accelerate_starts_afresh():
    """Accelerate remembers a Trainer's single process, which a later test's forks would inherit."""
    AcceleratorState._reset_state(reset_partial_state=True)
