import json

import pytest
from filelock import FileLock
from support import environments, projects


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    with environments.warm(environments.cold(tmp_path_factory.mktemp("settings"))) as made:
        yield made


@pytest.fixture
def fresh(tmp_path, environment, toy_model):
    return projects.checkout(tmp_path / "fresh", environment, toy_model)


@pytest.fixture(scope="session")
def built(shared_folder, environment, toy_model):
    """The core study, built once for all workers and committed. Tests change only copies of it."""
    project, said = projects.Project(shared_folder / "built", environment), shared_folder / "said"
    with FileLock(shared_folder / "built.lock"):
        if not said.exists():
            projects.checkout(project.folder, environment, toy_model)
            outputs = project.run("dvc repro", TOY_DRAWS="png pdf"), project.run("recency compare")
            project.commit()
            said.write_text(json.dumps(outputs))
    project.output, project.compared = json.loads(said.read_text())
    return project


@pytest.fixture
def project(built, tmp_path):
    return built.copy(tmp_path / "project")
