"""The locks of each release are still current, and give the same pins with no index."""

import json
import re

import pytest

from tests import internals
from tests.cli_runner import imagesmith, in_new_python
from tests.released.conftest import RELEASES, contains, for_each_entry, with_plugins

LOCKED_MATRICES = [
    pytest.param(release, lock.parent.name, id=f"{release.name}-{lock.parent.name}")
    for release in RELEASES
    for lock in sorted(release.glob("*/imagesmith.lock"))
]


def run_in(folder, *words):
    if (folder / "site").exists():
        return in_new_python(*words, "--json", cwd=folder, env=with_plugins(folder))
    return imagesmith(*words, "--json", cwd=folder)


def marks_of_pins(lock):
    """Yields the name of each pin in a lock, with the words that show it in a rendered folder."""
    for name, base in lock["bases"].items():
        yield name, {base["digest"]}
    for entry in lock.get("apt", {}).values():
        for package in entry["packages"]:
            yield package, {package}
    for entry in lock["conda"].values():
        for package in entry["packages"]:
            yield package["name"], {package["sha256"]}
    for stack in lock["stacks"].values():
        for package in stack["packages"]:
            hashes = {f"sha256:{file['sha256']}" for file in package["files"]}
            yield f"{package['name']}=={package['version']}", hashes


def rendered_pins(lock_path, images):
    """Returns, by image, the pins of the lock that its rendered folder holds."""
    lock = json.loads(lock_path.read_text())
    pins = {}
    for folder in sorted(images.iterdir()):
        files = [path for path in folder.rglob("*") if path.is_file()]
        text = "\n".join(path.read_text(errors="replace") for path in files)
        words = set(re.findall(r"\b\w{64}\b|[\w.+:-]+=[\w.+:~-]+", text))
        words |= set(re.findall(r"sha256:\w+", text))
        pins[folder.name] = sorted({name for name, marks in marks_of_pins(lock) if marks <= words})
    return pins


@pytest.mark.parametrize(("release", "name"), LOCKED_MATRICES)
def test_a_lock_opens_whole(release, name, tmp_path):
    path = release / name / "imagesmith.lock"
    internals.copy_lock(path, tmp_path / "copy.lock")
    assert json.loads((tmp_path / "copy.lock").read_text()) == json.loads(path.read_text())


@pytest.mark.parametrize(("release", "name"), LOCKED_MATRICES)
def test_a_lock_is_current(stored, offline, name):
    lock = stored / name / "imagesmith.lock"
    before = lock.read_bytes()
    ran = run_in(lock.parent, "lock", "--locked")
    assert (ran.code, offline) == (0, []), ran.out
    assert lock.read_bytes() == before


@for_each_entry("pins")
def test_a_lock_renders_the_same_pins(stored, offline, name, released):
    ran = run_in(stored / name, "render", "--locked", "--out", stored / "images")
    assert (ran.code, offline) == (0, []), ran.out
    assert rendered_pins(stored / name / "imagesmith.lock", stored / "images") == released


@for_each_entry("plans")
def test_a_matrix_gives_the_same_images(stored, offline, name, released):
    assert contains(run_in(stored / name, "plan").json, released)
