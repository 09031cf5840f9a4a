"""Newer releases on a real index, held against a fleet."""

import pytest

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.config.packages import Index, Packages
from imagesmith.history.fit import newer_than
from imagesmith.model.platform import AMD64
from imagesmith.resolve.releases import releases_of
from tests.cli_runner import imagesmith
from tests.wheels import wheel

pytestmark = pytest.mark.tools


@pytest.fixture
def publish(index):
    added = []
    yield lambda *given, **more: added.append(wheel(index.folders["simple"], *given, **more))
    for file in added:
        file.unlink()


def test_the_last_of_each_series():
    releases = ["0.0.30", "0.0.31", "0.0.31.post1", "1.9.0", "1.10.0", "1.10.1"]
    assert newer_than("0.0.30", releases, False) == ["1.10.1", "1.9.0", "0.0.31.post1"]
    assert newer_than("1.9", releases, True) == ["1.10.1", "1.10.0"]


def test_a_yanked_file_is_no_release(tmp_path):
    (tmp_path / "index.html").write_text(
        '<a href="x/a-1%2B2-py3-none-any.whl#sha256=0">a</a>'
        '<a data-yanked="" href="a-2-py3-none-any.whl">a</a>'
    )
    files = Packages(indexes=(Index(tmp_path.as_uri(), packages=("a",), flat=True),))
    assert releases_of("a", files, AMD64, Network()) == ["1"]


def test_which_gpu_a_frameworks_release_would_lose(project, matrix, publish):
    publish("torch", "99.0.0")
    publish("torch", "100.0.0rc1")
    publish("torch", "101.0.0", tag="py3-none-win_amd64")
    path = matrix("frameworks: {torch: 2.7.1}\narch: [K80@470, A100@470, H100@580]")
    (torch,) = api.outdated(matrix=path).packages
    assert [each.version for each in torch.newer] == ["99.0.0", "2.13.0", "2.12.0", "2.11.0"]
    (lost,) = torch.newer[-1].loses  # the K80 has no image today
    assert (lost.gpu, lost.reasons[0].code) == ("A100@470", "driver-too-old")
    fits = [each.fits for each in api.outdated(matrix=path, arch="H100@580").packages[0].newer]
    assert fits == ["unconfirmed", "yes", "yes", "yes"]
    ran = imagesmith("outdated", "--matrix", path)
    assert (ran.code, "loses A100@470" in ran.out) == (0, True)


def test_a_gpu_that_another_framework_serves_is_not_lost(project, matrix, publish):
    publish("tensorflow", "2.22.1")
    publish("cuda-toolkit", "12.9.1")
    publish("nvidia-nvjitlink-cu12", "12.9.86")
    path = matrix("frameworks: {torch: 2.11.0, tensorflow: 2.22.0}\narch: [A100, H100]")
    (newer,) = api.outdated("tensorflow", matrix=path).packages[0].newer
    assert (newer.version, newer.fits) == ("2.22.1", "unconfirmed")


def test_a_package_goes_by_the_lock_and_with_scan_by_its_wheels(project):
    lock = project.write("pip: [fast-ops==1.2, tiny]").lock(75).lock
    project.matrix.write_text("pip: [fast-ops==1.2, tiny]")  # a scan would read the base
    held = lock.read_text()
    flags = {"matrix": lock.with_suffix(".yaml"), "arch": "T4,A100"}
    ops, tiny = api.outdated(**flags).packages
    assert (ops.current, [each.version for each in ops.newer], tiny.newer) == (
        ("1.2",),
        ["1.7"],
        (),
    )
    (ops,) = api.outdated("fast_ops", **flags, scan=True, all=True).packages
    lost = {each.version: [gpu.gpu for gpu in each.loses] for each in ops.newer}
    assert lost == {"1.7": ["T4"], "1.6": ["T4"], "1.5": ["T4"], "1.4": [], "1.3": []}
    assert [each.fits for each in ops.newer[-2:]] == ["yes", "conflict"]
    assert "no-such-package" in ops.newer[-1].findings[0].message
    assert lock.read_text() == held
    with pytest.raises(api.InputError, match="does not name"):
        api.outdated("numba", **flags)


def test_an_index_that_fails_is_not_taken_for_no_news(project, matrix, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", "http://127.0.0.1:1/simple")
    ran = imagesmith("outdated", "--matrix", matrix("frameworks: torch\narch: 80"))
    assert (ran.code, "Up to date" in ran.out, "index-unreachable" in ran.out) == (3, False, True)
