import os
import re
import runpy
import shutil
import subprocess

import pytest
from support.projects import ROOT

problem = runpy.run_path(ROOT / "tools/check_platform.py")["problem"]


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        (((3, 11), "Linux", "x86_64", "2.28", ""), None),
        (((3, 14), "Darwin", "arm64", "", "15.1"), None),
        (((3, 10), "Linux", "x86_64", "2.36", ""), "PYTHON=python3.12"),
        (((3, 15), "Linux", "aarch64", "2.36", ""), "PYTHON=python3.12"),
        (((3, 12), "Linux", "x86_64", "2.9", ""), "container"),
        (((3, 12), "Linux", "x86_64", "", ""), "container"),
        (((3, 12), "Darwin", "x86_64", "", "15.1"), "container"),
        (((3, 12), "Windows", "AMD64", "", ""), "WSL"),
    ],
)
def test_a_machine_with_no_wheels_is_told_what_to_do(machine, advice):
    message = problem(*machine)
    assert message is None if advice is None else advice in message


PINNED = re.search(r"^torch==(.*)", (ROOT / "constraints.txt").read_text(), re.M)[1]
# It logs its arguments. Its sources lack CUDA builds, and nobody has cu199.
PROGRAM = """#!/bin/sh
case "$(basename $0) $*" in pip*+cu*|*cu199*) exit 1 ;; esac
echo "$(basename $0) $*" >> log
"""


@pytest.fixture
def make(tmp_path):
    """Runs make where `installed` packages are in .venv, and returns the programs that it ran."""
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    # Apple's make does not search the PATH that a Makefile exports.
    text = (ROOT / "Makefile").read_text()
    (tmp_path / "Makefile").write_text(re.sub(r"(?m)^export PATH.*", "", text))
    for folder in (programs := tmp_path / ".venv/bin", tmp_path / "system"):
        folder.mkdir(parents=True)
    for name in "pip uv dvc recency pytest python ruff lint-imports mypy".split():
        (programs / name).write_text(PROGRAM)
        (programs / name).chmod(0o755)
    (packages := tmp_path / ".venv/lib/python3.11/site-packages").mkdir(parents=True)

    def run(*arguments, installed=(), system="Linux", fails=False):
        (uname := tmp_path / "system/uname").write_text(f"#!/bin/sh\necho {system}")
        uname.chmod(0o755)
        for name in installed:
            (packages / f"{name}.dist-info").mkdir(exist_ok=True)
            (tmp_path / ".venv/installed").touch()
        (tmp_path / "log").write_text("")
        result = subprocess.run(
            [shutil.which("make"), "PYTHON=true", *arguments],
            cwd=tmp_path,
            env={"PATH": f"{uname.parent}{os.pathsep}{os.defpath}"},
            capture_output=True,
        )
        assert bool(result.returncode) == fails, result.stderr
        return (tmp_path / "log").read_text().replace(" --quiet", "").splitlines()

    return run


def test_every_target_runs_the_venvs_programs_and_keeps_its_build_of_torch(make):
    log = make("all", "replicate", "test", "gpu-check", "lint", installed=[f"torch-{PINNED}+cpu"])
    programs = {line.split()[0] for line in log}
    assert programs == {"dvc", "recency", "pytest", "python", "ruff", "lint-imports", "mypy"}
    assert make("install", "TORCH=cpu") == []


@pytest.mark.parametrize(
    ("before", "build", "system", "step"),
    [
        (None, "default", "Linux", None),
        (None, "cpu", "Darwin", None),
        (None, "cpu", "Linux", f"torch=={PINNED}+cpu"),
        ("+cpu", "default", "Linux", f"torch==={PINNED}"),
        ("+cpu", "cu126", "Linux", f"--torch-backend cu126 torch=={PINNED}+cu126"),
    ],
)
def test_torch_is_installed_in_the_build_that_is_named(before, build, system, step, make):
    installed = [f"torch-{PINNED}{before}"] if before else []
    *torch, rest = make("install", f"TORCH={build}", installed=installed, system=system)
    assert "--editable" in rest and (torch[-1].endswith(step) if step else not torch)


def test_the_old_cuda_libraries_go_once_the_new_torch_is_there(make):
    installed = [f"torch-{PINNED}", "nvidia_cudnn_cu13-9.20", "triton-3.7", "numpy-2.3"]
    assert make("install", "TORCH=gpu", installed=installed, fails=True) == []
    assert not any("uninstall" in line for line in make("install", "TORCH=cu199", fails=True))
    assert make("install") == []
    assert make("install", "TORCH=cu126")[-2] == "pip uninstall --yes nvidia_cudnn_cu13 triton"
