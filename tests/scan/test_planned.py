"""Scanning a package, a project or a lock, before any image is built."""

import pytest

from imagesmith import api
from tests.cli_runner import codes, imagesmith
from tests.engines import PYTHON_BASE
from tests.wheels import write_files

pytestmark = pytest.mark.tools


def test_a_package(project):
    assert api.scan("fast-ops==1.4", arch="75,90").archs == {"75": "native", "90": "native"}
    scanned = api.scan(None, package="fast-ops==1.5", arch="75,90")
    assert scanned.archs == {"75": "unsupported", "90": "native"}
    assert (scanned.kind, scanned.findings[0].code) == ("package", "arch-not-built")
    with pytest.raises(api.UnsatisfiableError, match="no-such-package"):
        api.scan("fast-ops==1.3", arch=75)


def test_a_package_comes_with_all_that_it_needs(project):
    assert [file.package for file in api.scan("timm==1.0", arch=80).files] == ["torch"]


def test_a_project_and_its_files_stay_as_they_are(project, tmp_path):
    folder = write_files(tmp_path / "app", {"requirements.txt": "torch==2.11.0\nold-ops\n"})
    for scanned in (
        api.scan(None, project=folder, arch=80),
        api.scan(folder / "requirements.txt", arch=80),
    ):
        assert (scanned.verdict, "old-ops" in scanned.findings[0].message) == ("unsupported", True)
    assert [path.name for path in folder.iterdir()] == ["requirements.txt"]


def test_a_lock_is_judged_as_it_is_on_another_gpu(project):
    project.write("frameworks: {torch: 2.11.0}\npip: [fast-ops==1.6]")
    lock = project.lock().lock
    assert api.scan(lock, arch="75,80").archs == {"75": "unsupported", "80": "native"}


def test_a_matrix_gives_a_row_for_each_image_and_for_each_that_cannot_be(project, matrix):
    path = matrix("frameworks: {torch: 2.11.0}\narch: [35, 80]\npython: [3.11, 3.12]")
    rows = [dict(row.archs) for row in api.scan(path).targets]
    assert rows == [{"80": "native"}] * 2 + [{"35": "unsupported"}] * 2


def test_a_matrix_that_excludes_every_image_says_so(project, matrix):
    path = matrix("frameworks: {torch: 2.11.0}\narch: 80\nexclude: [{arch: 80}]")
    with pytest.raises(api.InputError, match="leave no image"):
        api.scan(path)
    with pytest.raises(api.InputError, match="leave no image"):
        api.diff(path, path)


def test_what_only_a_build_shows_is_unknown(project, matrix):
    scanned = api.scan(matrix("frameworks: {torch: 2.11.0}\nrun: [pip install more]"), arch=80)
    assert (scanned.verdict, scanned.findings[0].code) == ("unknown", "not-scanned")


@pytest.mark.engine
def test_the_built_image_gets_the_same(docker, index, matrix):
    path = matrix(
        f"frameworks: {{torch: 2.11.0}}\npip: [old-ops]\nbase: {PYTHON_BASE}", "same.yaml"
    )
    flags = ["--arch", "80", "--json", "--engine", "docker"]
    before = imagesmith("scan", path, *flags).json
    anyway = ["--no-certify", "--waive=package:old-ops"]  # or its plan would exclude it
    image = imagesmith("build", "--matrix", path, *anyway, *flags).result["image"]
    after = imagesmith("scan", image, *flags).json
    assert (before["verdict"], codes(before)[0]) == ("unsupported", "arch-not-built")
    assert before | {"target": image, "kind": "image"} == after
