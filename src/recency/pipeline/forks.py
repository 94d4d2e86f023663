"""Import torch and transformers once for all the stages that run side by side.

DVC still starts each stage's command. That hands its arguments, streams, folder and environment to
a fork of a process that has the imports, and ends as the fork does.
"""

import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from recency.plumbing.cores import SHARING, take_share
from recency.plumbing.errors import RecencyError

ADDRESS = "RECENCY_FORKS"
_PRELOADED = (*(f"recency.stages.{kind}" for kind in SHARING), "transformers.modeling_utils")
_STREAMS = (0, 1, 2)
_STARTED = b"+"
Command = Callable[[Sequence[str]], object]


@contextmanager
def serving(command: Command, jobs: int) -> Iterator[dict[str, str]]:
    """Variables under which `hand_over` runs `command(arguments)` in a fork.

    Each fork has one of `jobs` shares of the cores. Enter this before any thread starts.
    """
    if sys.platform != "linux":  # elsewhere the system's libraries do not survive a fork
        yield {}
        return
    import multiprocessing  # every stage's command imports this module, and few come here
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as folder:  # private, and short enough for a socket
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"{folder}/socket")
            listener.listen()
            context = multiprocessing.get_context("fork")
            server = context.Process(target=_serve, args=(listener, command, jobs))
            server.start()
        try:
            yield {ADDRESS: address}
        finally:
            server.kill()
            server.join()


def hand_over(arguments: Sequence[str]) -> None:
    """Run in a fork and exit with its status. If none is on offer, just return."""
    if not (address := os.environ.pop(ADDRESS, None)):
        return
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as answers:
        try:
            link.connect(address)
            socket.send_fds(link, [_STARTED], _STREAMS)
            link.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
            if answers.read(1) != _STARTED:
                return
        except OSError:
            return
        if not (status := answers.read(1)):
            raise RecencyError(
                "The stage was killed. If memory ran out, free some or set compute.jobs=1."
            )
    sys.exit(status[0])


def _serve(listener: socket.socket, command: Command, jobs: int) -> None:
    from multiprocessing import connection, parent_process

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    take_share(jobs)
    gc.disable()
    for module in _PRELOADED:
        import_module(module)
    gc.freeze()
    gc.enable()
    if import_module("torch").cuda.is_available():  # a fork could not use the GPU
        return
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    parent = parent_process()
    while parent and connection.wait([listener, parent.sentinel]) == [listener]:
        with listener.accept()[0] as link:
            if os.fork() == 0:
                try:
                    listener.close()
                    _run(link, command)
                finally:
                    os._exit(0)


def _run(link: socket.socket, command: Command) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for own, given in zip(_STREAMS, socket.recv_fds(link, 1, len(_STREAMS))[1], strict=True):
        os.dup2(given, own)
    # The old streams remember what kind of file they were opened on.
    sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, errors="backslashreplace") for n in _STREAMS[1:])
    arguments, folder, environment = json.loads(link.makefile().readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    link.sendall(_STARTED)
    threading.Thread(target=_end_with, args=(link,), daemon=True).start()
    status = 0
    try:
        command(arguments)
    except SystemExit as stop:
        status = int(bool(stop.code))
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    link.sendall(bytes([status]))


def _end_with(link: socket.socket) -> None:
    """A stage must not write on once its command has been killed."""
    with suppress(OSError):
        link.recv(1)
    os._exit(1)
