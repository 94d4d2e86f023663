import pytest
from support import environments, projects


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    with environments.warm(environments.cold(tmp_path_factory.mktemp("settings"))) as made:
        yield made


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
    project.compared = project.run("recency compare")  # before any commit of its results
    project.commit()
    return project


@pytest.fixture
def project(built, tmp_path):
    return built.copy(tmp_path / "project")
