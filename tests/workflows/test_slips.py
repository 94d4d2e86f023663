"""After ordinary slips, a result that counts as current is the one that a fresh build gives."""

import pytest
from oracle import Oracle
from slips import Session

pytestmark = [pytest.mark.xdist_group("slips"), pytest.mark.long]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory, environment, toy_model):
    return Oracle(tmp_path_factory.mktemp("oracle"), environment, toy_model)


@pytest.fixture
def session(oracle, tmp_path):
    return Session(oracle, tmp_path / "project")


def test_a_second_run_and_a_branch_switch_leave_no_wrong_parent(session, oracle):
    assert oracle.metrics(0.003, 0, "child") != oracle.metrics(0.001, 0, "child")
    session.project.set({"compute.jobs": 1})
    session.second_run("train d1", {"train.lr": 0.001})
    assert session.counts["second runs refused"] == 1
    assert session.counts["runs that stopped with an error"] == 0
    session.repro()

    session.switch()  # to two jobs and the first rate, which the run cache has by now
    session.repro()
    session.switch()  # models/d1 is still the other branch's
    session.project.set({"studies": ["parent", "child"], "compute.jobs": 2})
    session.repro()


def test_random_slips(session):
    counts = session.wander(5)
    assert counts["results compared"] and counts["kill"] and counts["second_run"]
