"""A stand-in for the `recency` and `dvc` commands that forks from a process with torch loaded.

A toy stage takes a fraction of a second and its imports take six, so this is what lets the tests
run whole pipelines. Only other people's libraries are preloaded: each fork imports recency itself
from its own PYTHONPATH, as the real command does.
"""

import json
import os
import signal
import socket
import sys


def call(address, command):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        socket.send_fds(link, [b"!"], [0, 1, 2])
        link.sendall(json.dumps([command, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        sys.exit(int(link.recv(16) or 1))


def serve(address):
    import gc
    import importlib

    libraries = """torch._dynamo transformers.models.qwen2.modeling_qwen2 peft xarray zarr pooch
        transformers.models.qwen2.tokenization_qwen2 sklearn.linear_model scipy.stats dask.array
        matplotlib.figure matplotlib.backends.backend_pdf concept_erasure dvc.repo dvc.stage
        dvc.cli.parser dvc.repo.experiments scmrepo.git networkx ruamel.yaml click pydantic.main
        dvc.repo.reproduce dvc.repo.index dvc.parsing dvc.schema dvc_data.index pygit2
        scmrepo.git.backend.dulwich dulwich.porcelain transformers.quantizers fsspec.compression
        torch.distributed.run accelerate dvc.cli dvc.repo.experiments.queue.celery dvc_task.app
        dvc.repo.experiments.executor.local dvc.repo.experiments.run dvc.repo.checkout
        dvc.repo.scm_context dvc.dependency dvc.utils.serialize dvc.utils.strictyaml dvc.fs
        dvc_data.hashfile.db.local dvc_data.hashfile.checkout dvc_data.index.checkout diskcache
        scmrepo.git.backend.pygit2 scmrepo.git.backend.gitpython git rich.console psutil jinja2
        huggingface_hub._snapshot_download safetensors.torch hydra dvc.repo.plots dvc.repo.datasets
        pyarrow.vendored.version pydantic.dataclasses"""
    for name in libraries.split():
        importlib.import_module(name)
    _warm_up()
    gc.freeze()
    gc.set_threshold(100_000)
    sys.executable = os.path.join(os.path.dirname(address), "interpreter")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while True:
            link, _ = server.accept()
            if os.fork() == 0:
                _run(link)
            link.close()


def _warm_up():
    """Libraries fill caches on first use. Figures are drawn in the formats of TOY_DRAWS alone."""
    import tempfile
    from pathlib import Path

    import pydantic
    import torch
    import transformers
    from matplotlib.figure import Figure

    pydantic.create_model("Warm", x=(list[int] | None, None))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 8}
    config = transformers.Qwen2Config(**sizes, num_attention_heads=1, num_key_value_heads=1)
    with tempfile.TemporaryDirectory() as folder:
        transformers.logging.disable_progress_bar()
        transformers.Qwen2ForCausalLM(config).save_pretrained(folder)
        transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([[1, 2]]))
    draw = Figure.savefig
    Figure.savefig = lambda figure, path, **options: (
        draw(figure, path, **{**options, "dpi": 30})
        if Path(path).suffix[1:] in os.environ.get("TOY_DRAWS", "").split()
        else Path(path).touch()
    )


def _cheapen(arguments):
    """Give the two stages that draw a body that does not, unless TOY_DRAWS asks for pictures.

    They are the dearest of a toy build, and no test of what DVC runs looks at what they draw. A
    user's study is still drawn, since its figures are the user's code.
    """
    if "TOY_DRAWS" in os.environ or arguments[:1] != ["stage"]:
        return
    if arguments[1:2] == ["publish"] and not os.path.exists(f"src/studies/{arguments[2]}.py"):
        from recency.figures import style

        style.save_figures = lambda draw, folder: folder.mkdir(parents=True, exist_ok=True)
    if arguments[1:] == ["report"]:
        from recency.report import drawing

        drawing.drawing = lambda *arguments: {}


def _run(link):
    import runpy
    import threading
    import traceback

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate(socket.recv_fds(link, 1, 3)[1]):
        os.dup2(descriptor, number)
    sys.argv, folder, environment = json.loads(link.makefile().readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    path = environment.get("PYTHONPATH")
    sys.path[:1] = [os.path.abspath(entry) for entry in path.split(":")] if path else []
    # The fork stands for its caller, so it ends when that is killed.
    threading.Thread(target=lambda: link.recv(1) or os._exit(1), daemon=True).start()
    code = 0
    try:
        _cheapen(sys.argv[1:])
        run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
        run(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    link.sendall(str(code).encode())
    os._exit(0)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        serve(sys.argv[1])
    call(sys.argv[1], sys.argv[2:])
