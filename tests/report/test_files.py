"""The files of a report, and its summary."""

import pytest

from imagesmith import api
from imagesmith._util import paths
from tests.cli_runner import imagesmith
from tests.report import sample
from tests.wheels import write_files

pytestmark = pytest.mark.usefixtures("own_record")


@pytest.fixture
def out(tmp_path):
    sample.fill()
    assert imagesmith("report", "--out", tmp_path / "report").code == 0
    return tmp_path / "report"


def test_the_summary(out):
    sample.add("crash", sample.TORCH.removeprefix("vision-"), days=1)
    summary = api.report(out=out).summary.read_text()
    assert "| sm_80 (A100, A30) |" in summary
    assert "| ❌ failed, ✅ certified (earlier build) |" in summary
    assert f"`docker pull {sample.PINNED}`" in summary and "withdrawn: superseded" in summary


def test_a_matrix_adds_what_was_not_built(out, matrix, tmp_path):
    path = matrix("frameworks: {torch: 2.11.0}\ncuda: 13.0\narch: [70, 86, 90]")
    counts = imagesmith("report", "--out", out, "--matrix", path, "--json").json["counts"]
    assert (counts["excluded"], counts["not built"], counts["failed"]) == (1, 1, 1)
    (tmp_path / "index.html").write_text("mine")
    assert imagesmith("report", "--out", tmp_path).code == 2


def test_a_pass_that_list_drops_as_damaged_is_left_out(tmp_path):
    sample.add("torch", "torch")
    (path,) = paths.state_dir().glob("certificates/*/*")
    path.write_text(path.read_text().replace('"status": "native"', '"status": "failed"', 1))
    ran = imagesmith("report", "--out", tmp_path / "out", "--json")
    assert (ran.json["counts"], api.list_().images) == ({}, ())
    assert path.name in ran.err and path.name in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize(
    "name", ["index.html", "summary.md", "pages/grid-2.html", "pages/evidence-2.js"]
)
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    text = "## CUDA images\n\nMade by imagesmith, and described by me.\n"
    folder = write_files(tmp_path / "out", {name: text})
    with pytest.raises(api.InputError, match="is not a report of imagesmith's"):
        api.report(out=folder)
    assert [path.read_text() for path in folder.rglob("*.*")] == [text]


def test_only_an_unchanged_report_is_replaced(out):
    write_files(out, {"pages/grid-notes.html": "mine"})
    summary = api.report(out=out).summary
    assert (out / "pages/grid-notes.html").read_text() == "mine"
    summary.write_text(summary.read_text() + "\nMy notes.\n")
    with pytest.raises(api.InputError, match=r"summary\.md is not"):
        api.report(out=out)


def test_a_smaller_report_leaves_no_file_of_a_larger_one(out, monkeypatch):
    write_files(out, {"pages/grid-2.html": (out / "index.html").read_text()})
    with monkeypatch.context() as patch:
        patch.setattr("imagesmith.report.page._CELLS_A_FILE", 3)
        api.report(out=out)
    assert {path.name for path in out.glob("pages/*")} == {f"evidence-{n}.js" for n in range(3)}
    api.report(out=out)
    assert list(out.glob("pages/*")) == []
