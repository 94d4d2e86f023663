"""`recency doctor` and CVDB's two sources, on made-up machines and a local server."""

import hashlib
import http.server
import shutil
import subprocess
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import constants
from support.machines import machine
from support.projects import DEFAULT_PARAMS

from recency.cli.experiments import doctor as command
from recency.corpus import cvdb
from recency.models import loading
from recency.plumbing.errors import RecencyError

TABLE = b"name,gender,birth\nOne,female,1961\n"
COPY = f"/datasets/{cvdb.MIRROR}/resolve/main/{cvdb.FILE}"


@pytest.fixture(scope="module")
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.server.files.get(self.path)
            self.send_response(200 if body else 403)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def served(server, monkeypatch, tmp_path):
    """The files of both of CVDB's sources, by path. At first the authors' server sends a page."""
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(cvdb, "URL", f"{address}/official")
    monkeypatch.setattr(cvdb, "cache_folder", lambda: tmp_path / "cache")
    server.files = {"/official": b"<!doctype html>Are you a robot?", COPY: TABLE}
    return server.files


def test_cvdbs_copy_is_tried_second_under_the_same_checksum(served, capsys):
    digest = hashlib.sha256(TABLE).hexdigest()
    served[COPY] = TABLE + b"Two,male,1900\n"
    with pytest.raises(RecencyError, match="web page.*copy.*wrong checksum.*data.source"):
        cvdb.fetch(sha256=digest)
    assert not list(cvdb.cache_folder().iterdir())
    served[COPY] = TABLE
    assert cvdb.fetch(sha256=digest).read_bytes() == TABLE and COPY in capsys.readouterr().err
    shutil.rmtree(cvdb.cache_folder())
    served["/official"] = TABLE
    assert cvdb.fetch(sha256=digest).read_bytes() == TABLE and COPY not in capsys.readouterr().err


@pytest.fixture
def examine(toy_model, served, monkeypatch, tmp_path):
    """Runs the command in a healthy project with no GPU, whose hub has only small files so far."""
    (project := tmp_path / "project").mkdir()
    shutil.copy(DEFAULT_PARAMS, project / "params.yaml")
    monkeypatch.chdir(project)
    machine(monkeypatch, tmp_path)
    (tmp_path / "git").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "git"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for key in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{key}", raising=False)
    small = tmp_path / "small"
    shutil.copytree(toy_model, small, ignore=shutil.ignore_patterns("*.safetensors"))

    def download(source, revision, allow_patterns, ignore_patterns, dry_run=False, **_):
        assert dry_run or "*model*.safetensors" not in allow_patterns
        return [SimpleNamespace(file_size=3 * 10**9, will_download=True)] if dry_run else small

    monkeypatch.setattr(loading, "snapshot_download", download)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))

    def run(*overrides, failing=()):
        settings = [f"-S{text}" for text in (f"model={toy_model}", *overrides)]
        result = CliRunner().invoke(command, settings, catch_exceptions=False)
        lines = [line.split() for line in result.stdout.splitlines() if line[0] != " "]
        assert [words[1] for words in lines] == "device model data memory disk git".split()
        assert [words[1] for words in lines if words[0] == "FAILED"] == list(failing), result.stdout
        assert result.exit_code == bool(failing)
        assert [path.name for path in project.iterdir() if path.name != ".git"] == ["params.yaml"]
        return result.stdout

    return run


def test_a_healthy_machine_passes(examine):
    text = examine()
    assert "on the CPU" in text and "is on this machine" in text and "skipped" not in text


def test_every_fault_is_named_in_one_run(examine, served, monkeypatch, tmp_path):
    machine(monkeypatch, tmp_path, "NVIDIA A10, 535.104.05, 8.6", "13.0")
    monkeypatch.setattr(loading, "snapshot_download", Mock(side_effect=OSError("403: gated")))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    (tmp_path / "git").write_text("")
    del served[COPY]
    text = examine("model=llama-3.2-1b", failing=("device", "model", "data", "disk", "git"))
    fixes = ["TORCH=cu126", "hf auth login", "data.source", "capture.layers", "user.email"]
    assert [fix for fix in fixes if fix not in text] == [] and "skipped memory" in text


def test_downloads_count_against_the_disk_and_none_is_made(examine, monkeypatch):
    text = examine("model=pythia-14m", "data.source=cvdb")
    assert "3.0 GB to download" in text and COPY in text and not cvdb.cache_folder().exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * 10**9))
    examine("model=pythia-14m", failing=["disk"])
    examine()


@pytest.mark.parametrize(
    ("model", "host", "advice"),
    [("qwen2.5-1.5b", 64, None), ("qwen2.5-3b", 64, "method=lora"), ("qwen2.5-1.5b", 4, "Loading")],
)
def test_memory_on_a_card_of_24_gb(model, host, advice, examine, monkeypatch, tmp_path):
    machine(monkeypatch, tmp_path, "NVIDIA L4, 580.65.06, 8.9", "13.0", True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "NVIDIA L4")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    for module in ("models.memory", "pipeline.tasks.doctor"):
        size = lambda device, *_: 1e9 * (24 if device.type == "cuda" else host)  # noqa: E731
        monkeypatch.setattr(f"recency.{module}.total_memory", size)
    text = examine(f"model={model}", failing=["memory"] * bool(advice))
    assert "NVIDIA L4 (cuda), in bf16" in text and "driver is 580.65.06" in text
    assert (advice or "of 24.0 GB") in text


def test_a_git_identity_may_come_from_the_project_or_the_environment(
    examine, monkeypatch, tmp_path
):
    (tmp_path / "git").write_text("")
    subprocess.run("git init -q && git config user.name Tester", shell=True, check=True)
    assert "user.name" not in examine(failing=["git"])
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "tester@example.com")
    examine()
