"""`clean` frees what is ours, with real engines."""

import subprocess

import pytest

from imagesmith._util import paths, scratch
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.embedded import launcher
from imagesmith.store.tags import temporary_tag
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in

pytestmark = pytest.mark.engine


@pytest.fixture
def clean(engine, tmp_path, monkeypatch):
    """In a home of its own, which shares the engine's tools and images."""
    if engine.name == "embedded":
        monkeypatch.setenv("PATH", str(launcher().parent), prepend=":")
    monkeypatch.setenv("IMAGESMITH_ENGINE", engine.name.replace("embedded", "podman"))
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))

    def run(*flags):
        found = imagesmith("clean", "--json", *flags).json["images"]
        return {image["id"]: image["kept"] for image in found}

    return run


@PODMAN_IS_SLOW
def test_it_frees_ours_and_nothing_else(engine, clean, index, matrix, derive, home, tmp_path):
    text = f"frameworks: torch==2.11.0\ncuda: 13.0\narch: 75, 80, 86, 89, 90\nbase: {PYTHON_BASE}"
    results = imagesmith("build", "--matrix", matrix(text, "tidy.yaml"), "--json").json["results"]
    plain, named, used, _, certified = (result["image_id"] for result in results)
    engine.tag(named, "team/kept:1")
    create = [engine.program(), "create", "--name=users", "--network=none", used]
    subprocess.run(create, check=True, capture_output=True)
    with pytest.MonkeyPatch.context() as patch:  # or this process would count as one at work
        patch.setenv("IMAGESMITH_HOME", str(home))
        child = derive(results[3]["image"], "ENV MINE=1", tag="imagesmith:mine")
    store_record(digest=certified)
    ran = imagesmith("certify", child, "--arch", 80, "--json")
    assert (ran.code, ran.result["verdict"]) == (1, "inspected")
    notes = paths.cache_dir() / "notes.txt"
    notes.write_text("a user's")
    record = {path: path.read_bytes() for path in paths.state_dir().rglob("*.json")}
    before = engine.image_ids()

    assert clean("--dry-run")[plain] is None and engine.image_ids() == before
    kept = clean()
    assert "team/kept:1" in kept[named] and "container" in kept[used]
    assert (kept[certified], engine.image(plain)) == ("it is certified", None)
    assert engine.image(certified) and not (paths.cache_dir() / "layers").exists()

    subprocess.run([engine.program(), "rm", "users"], check=True, capture_output=True)
    clean("--all")
    assert not (engine.image(used) or engine.image(certified))
    assert engine.image(PYTHON_BASE) and engine.image("team/kept:1")
    assert run_in(engine, child, "python", "-c", "import torch; print('whole')") == "whole\n"
    assert notes.exists() and all(path.read_bytes() == data for path, data in record.items())
    again = imagesmith("build", "--matrix", tmp_path / "tidy.yaml", "--arch", 75, "--json")
    assert again.result["verdict"] == "inspected"


def test_it_waits_for_no_other_run_and_harms_none(own_record):
    scratch.process_folder()
    (layers := paths.cache_dir() / "layers").mkdir()
    ran = imagesmith("clean", "--json")
    assert (ran.code, ran.json["error"]["code"], layers.exists()) == (3, "in-progress", True)


def test_a_home_that_other_programs_share(own_record):
    names = ("uv/x", "conda/x", "tmp/x", "tools/mine/x", "runs/exp-1/checkpoints/x", "runs/1-2/x")
    for name in names:
        paths.write_atomically(paths.cache_dir() / name, "theirs")
    assert (
        imagesmith("clean", "--all", "--engine", "auto", "--dry-run", "--json").json["folders"]
        == []
    )
    assert all((paths.cache_dir() / name).exists() for name in names)


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_the_name_of_a_matrix_certifies_nothing(engine, clean, index, matrix):
    text = f"frameworks: torch==2.11.0\ncuda: 13.0\narch: 80\nbase: {PYTHON_BASE}"
    built = imagesmith("build", "--matrix", matrix(text, "team-certified.yaml"), "--json").result
    assert (built["verdict"], clean()[built["image_id"]]) == ("inspected", None)
    assert engine.image(built["image_id"]) is None


def test_what_an_interrupted_build_left_is_known(engine, clean, tmp_path):
    """The engine finishes a load or a build though imagesmith has ended, or fails afterwards."""
    images = []
    for tag in (temporary_tag("sha256:" + "c" * 64), None):
        (tmp_path / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\nENV LEFT={tag}\n")
        job = BuildJob(tmp_path, tag, {}, offline=True)
        with pytest.MonkeyPatch.context() as patch:  # or this process would count as one at work
            patch.setattr(scratch, "process_folder", lambda: tmp_path)
            images.append(
                engine.image(engine.build(job, print)) if tag else engine.built(job, print)
            )
    assert {image.id for image in images} <= clean("--all", "--dry-run").keys()
    clean()
    assert not any(engine.image(image.id) for image in images)
