"""conda's packages have names in a scan and in a diff, before a build and after an installation."""

import pytest

from imagesmith import api
from tests.conda.channel import run_tool

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("channels")]


@pytest.fixture
def boosting(project):
    project.write("project: .", {"environment.yml": "dependencies: ['boost=*=cuda13']"})
    project.matrix.write_text("project: .")
    return project


def test_a_project_and_its_lock_are_scanned_before_a_build(boosting, monkeypatch):
    monkeypatch.setattr("imagesmith.builder.renderer.Renderer.lock_system", lambda *_, **__: None)
    boosting.lock(arch=[80, 90])
    for target in (boosting.matrix, boosting.folder / "imagesmith.lock"):
        (row,) = api.scan([target], arch=[80, 90]).targets
        assert [cell.verdict for cell in row.cells.values()] == ["unsupported", "native"]
        assert row.cells["80"].findings[0].package == "boost"


def test_an_installed_package_is_named_and_can_be_waived(channels, judges, tmp_path):
    create = [judges.micromamba, "create", "--yes", "--no-rc", "-c", channels / "conda-forge"]
    for name, spec in (("old", "boost=*=cuda12"), ("new", "boost=*=cuda13")):
        run_tool([*create, "--prefix", tmp_path / name, spec], tmp_path, "13")
    (row,) = api.scan([tmp_path / "new"], arch=80).targets
    assert row.cells["80"].findings[0].message.startswith("boost: lib/libboost.so ")
    for waiver in ("package:boost", "package:lib"):
        (row,) = api.scan([tmp_path / "new"], arch=80, waive=[waiver]).targets
        assert row.cells["80"].verdict != "unsupported"
    changes = api.diff(str(tmp_path / "old"), str(tmp_path / "new")).changes
    assert ("cuda-version", "12.9", "13.0") in [(c.name, c.before, c.after) for c in changes]
