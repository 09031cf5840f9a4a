"""A new private key stays out of the user's commits."""

import subprocess

import pytest

from imagesmith import api


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True)


@pytest.mark.parametrize("name", ["team", "our keys/[a]*"])
def test_git_adds_only_the_public_key(tmp_path, name):
    git(tmp_path, "init", "--quiet")
    (tmp_path / ".git/info/exclude").write_text("notes.txt")  # with no end of line
    for other in ("notes.txt", "our keys/ab.key"):
        (tmp_path / other).parent.mkdir(exist_ok=True)
        (tmp_path / other).touch()
    api.keygen(out=tmp_path / name)
    git(tmp_path, "add", "--all")
    assert set(git(tmp_path, "ls-files").splitlines()) == {f"{name}.pub", "our keys/ab.key"}
