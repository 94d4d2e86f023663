"""Several processes share an audit, and give the numbers of one."""

import json
import os
import socket

import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import ships, toys
from support.forks import in_two_processes

import recency
from recency.auditing.running import reading
from recency.models.processes import ProcessGroup, join_until_exit


@given(st.integers(1, 200), st.integers(1, 9))
def test_the_shares_are_one_processs_batches(count, size):
    shares = [ProcessGroup(None, rank, size).share(count) for rank in range(size)]
    assert [batch for share in shares for batch in share] == list(range(count))


def audits(folder, out, **options):
    log = ships.documents(0, 60)
    options |= {"baseline_model": folder / "run/checkpoint-1", "batch_size": 7, "layers": [0]}
    never = ships.documents(1, 25)[["text"]]
    table = log.rename(columns={"step": "cohort"})
    return [
        recency.audit(folder / "run", out=folder / out, documents=log, held_out=never, **options),
        recency.audit(folder / "run/checkpoint-2", table, **options),
    ]


def _member(rank, port, folder):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    join_until_exit.cache_clear()
    losses, read = reading.token_losses, []
    reading.token_losses = lambda *given: read.extend(given[2]) or losses(*given)
    metrics = audits(folder, "two", distributed=True)

    def refuse():
        raise recency.RecencyError("The leader refuses.")

    with pytest.raises(recency.RecencyError, match="refuses"):
        join_until_exit("auto").from_leader(refuse)
    (folder / f"{rank}.json").write_text(json.dumps([metrics, len(read)]))


def test_two_processes_give_the_numbers_of_one(tmp_path, tokenizer):
    for step in (1, 2):
        toys.save_model(tmp_path / f"run/checkpoint-{step}", seed=step, tokenizer=tokenizer)
    alone = audits(tmp_path, "one")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    in_two_processes(_member, port, tmp_path)
    (first, some), (second, others) = (
        json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)
    )
    assert first == second == alone
    # Each of two models reads 85 documents and 60 names.
    assert some + others == 2 * 85 + 2 * 60 and min(some, others) > 0.4 * (some + others)
    one, two = tmp_path / "one", tmp_path / "two"
    assert sorted(os.listdir(one)) == sorted(os.listdir(two))
    pd.testing.assert_frame_equal(*(pd.read_csv(out / "scores.csv") for out in (one, two)))
    xr.testing.assert_equal(*(xr.open_zarr(out / "activations.zarr") for out in (one, two)))
