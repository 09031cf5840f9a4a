import json
from types import SimpleNamespace

import pytest

from imagesmith.config.conda_request import archive_parts
from tests import wheels
from tests.conda.channel import fill_forge, package, tool
from tests.resolve.projects import project  # noqa: F401


@pytest.fixture(scope="session")
def judges(home):
    return SimpleNamespace(micromamba=tool("micromamba"), pixi=tool("pixi"))


@pytest.fixture(scope="session")
def _channels(_served_index, tmp_path_factory):
    folder = _served_index.files / "conda"
    fill_forge(folder / "conda-forge")
    package(folder / "lab", "aligner", "3.3")
    package(folder / "lab", "sequencer", "1.0", depends=["aligner"])
    links = _served_index.folders["beside-conda"] = tmp_path_factory.mktemp("beside-conda")
    for version in ("1.0", "2.0", "3.0"):
        wheels.wheel(links, "arrays", version, {"arrays/__init__.py": "FROM = 'pip'\n"})
    wheels.wheel(links, "plots", "1.0")
    wheels.wheel(links, "tables", "1.0", requires=["arrays"])
    wheels.wheel(links, "frames", "1.0", requires=["arrays>=3"])
    wheels.wheel(links, "vision", "1.0", requires=["torch>=2", "arrays[plots]"])
    return folder


@pytest.fixture
def channels(_channels, index, monkeypatch):
    """Puts made-up channels, which need a password, in the place of all the public channels."""
    monkeypatch.setenv("IMAGESMITH_CONDA_CHANNEL", f"{index.address()}/files/conda/conda-forge")
    monkeypatch.setenv("IMAGESMITH_EXTRA_INDEX_URL", f"{index.address()}/beside-conda")
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    return _channels


def locked_conda(project, **flags):  # noqa: F811
    """Locks a project, and names each conda package of its one image as NAME-VERSION-BUILD."""
    project.packages(**flags)
    (environment,) = json.loads(project.text)["environments"].values()
    return sorted("-".join(archive_parts(file["name"])) for file in environment["packages"])
