import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import projects, warm


@pytest.fixture(scope="session")
def cold(tmp_path_factory):
    """An environment with the real commands, no hub, and none of the user's git or DVC settings."""
    home = tmp_path_factory.mktemp("settings")
    (home / "git").write_text("[user]\nname = toy\nemail = toy@example.org\n")
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "GIT_CONFIG_GLOBAL": str(home / "git"),
        "DVC_GLOBAL_CONFIG_DIR": str(home),
        "DVC_SITE_CACHE_DIR": str(home / "site"),
        "DVC_NO_ANALYTICS": "1",
        "DVC_TEST": "1",  # no check for updates
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }


@pytest.fixture(scope="session")
def environment(cold):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        address = f"{folder}/socket"
        for name in ("recency", "dvc"):
            command = f'exec "{sys.executable}" -S "{warm.__file__}" "{address}" {name} "$@"'
            Path(folder, name).write_text(f"#!/bin/sh\n{command}\n")
            Path(folder, name).chmod(0o755)
        command = [sys.executable, warm.__file__, address]
        with subprocess.Popen(command, env=cold, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout.readline() == "ready\n"
            yield {**cold, "PATH": f"{folder}:{cold['PATH']}"}
            server.kill()


@pytest.fixture
def fresh(tmp_path, environment, toy_model):
    return projects.checkout(tmp_path / "fresh", environment, toy_model)


@pytest.fixture(scope="session")
def built(tmp_path_factory, environment, toy_model):
    """The core study, built once and committed. Tests change only copies of it."""
    project = projects.checkout(
        tmp_path_factory.mktemp("built") / "project", environment, toy_model
    )
    project.output = project.run("dvc repro")
    project.commit()
    return project


@pytest.fixture
def project(built, tmp_path):
    return built.copy(tmp_path / "project")
