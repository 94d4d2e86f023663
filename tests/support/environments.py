"""Environments for the commands that tests run."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

_WARM = Path(__file__).with_name("warm.py")


def cold(folder):
    """The real commands, no hub, and none of the user's git or DVC settings."""
    (folder / "git").write_text("[user]\nname = toy\nemail = toy@example.org\n")
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(folder / "hub"),
        "GIT_CONFIG_GLOBAL": str(folder / "git"),
        "DVC_GLOBAL_CONFIG_DIR": str(folder),
        "DVC_SITE_CACHE_DIR": str(folder / "site"),
        "DVC_NO_ANALYTICS": "1",
        "DVC_TEST": "1",  # no check for updates
        "AWS_EC2_METADATA_DISABLED": "true",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }


@contextmanager
def warm(environment):
    """The same, with the commands of warm.py."""
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        address = f"{folder}/socket"
        call = f'exec "{sys.executable}" -S "{_WARM}" "{address}"'
        scripts = {name: f'{call} {name} "$@"' for name in ("recency", "dvc")}
        # What the forks take for sys.executable, so that their `python -m` is warm too.
        scripts["interpreter"] = (
            f'[ "$1" = -u ] && shift\n[ "$1" = -m ] && shift && {call} "$@"\n'
            f'exec "{sys.executable}" "$@"'
        )
        scripts["python"] = f'case "$1" in *.py) {call} "$@";; esac\n{scripts["interpreter"]}'
        for name, text in scripts.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{text}\n")
            Path(folder, name).chmod(0o755)
        command = [sys.executable, _WARM, address]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout.readline() == "ready\n"
                yield {**environment, "PATH": f"{folder}:{environment['PATH']}"}
            finally:
                server.kill()
