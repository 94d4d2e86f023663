import runpy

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
    found = problem(*machine)
    assert found is None if advice is None else advice in found
