"""Run a function in the two processes of a group."""

import multiprocessing


def in_two_processes(work, *arguments):
    """Call `work(rank, *arguments)` in two forks, and require both to succeed."""
    start = multiprocessing.get_context("fork").Process
    members = [start(target=work, args=(rank, *arguments), daemon=True) for rank in (0, 1)]
    for member in members:
        member.start()
    for member in members:
        member.join(120)
    assert [member.exitcode for member in members] == [0, 0]
