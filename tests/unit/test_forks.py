"""Commands that hand over to a fork. Each case has a process of its own, with no threads."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

CLIENT = """
import sys
from recency.pipeline.forks import hand_over
hand_over(sys.argv[1:])
print("cold")
"""
SERVER = """
import os, signal, subprocess, sys, time, types
from recency.pipeline import forks

def command(arguments):
    sys.stdout.reconfigure(encoding="utf-8")
    print(os.path.basename(os.getcwd()), os.environ["WORD"], SHARE, *arguments, flush=True)
    if arguments == ["refuse"]:
        sys.exit(1)
    if arguments == ["die"]:
        os.kill(os.getpid(), signal.SIGKILL)
    if arguments == ["orphan"]:
        time.sleep(20)
        print("wrote on")

def has_gpu():
    global SHARE
    SHARE = os.environ["OMP_NUM_THREADS"]
    return sys.argv[3] == "gpu"

forks._PRELOADED = ()
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_available=has_gpu))
with forks.serving(command, 2) as offer:
    client = subprocess.Popen(
        [sys.executable, "-c", *sys.argv[1:3]],
        cwd="there",
        env={**os.environ, **offer, "WORD": "own"},
        stdout=subprocess.PIPE,
        text=True,
    )
    said = client.stdout.readline()
    if sys.argv[2] == "orphan":
        client.kill()
    print(said + client.stdout.read(), client.wait(), sep="", end="")
"""


@pytest.mark.parametrize(
    ("argument", "device", "expected"),
    [
        ("work", "cpu", "there own 3 work\n0"),
        ("refuse", "cpu", "there own 3 refuse\n1"),
        ("die", "cpu", "there own 3 die\n1"),
        ("orphan", "cpu", "there own 3 orphan\n-9"),
        ("work", "gpu", "cold\n0"),
    ],
)
def test_a_fork_stands_in_for_the_command_and_ends_with_it(argument, device, expected, tmp_path):
    (tmp_path / "there").mkdir()
    log = (tmp_path / "log").open("w")  # a file, where the fork's own output is a pipe
    done = subprocess.run(
        [sys.executable, "-c", SERVER, CLIENT, argument, device],
        cwd=tmp_path,
        env={**os.environ, "OMP_NUM_THREADS": "6"},
        stdout=log,
        stderr=subprocess.PIPE,
        text=True,
        timeout=60,
    )
    log.close()
    assert (tmp_path / "log").read_text() == expected, done.stderr
    assert ("was killed" in done.stderr) == (argument == "die")
