"""The hashes in a requirements file are enforced as pip enforces them."""

import hashlib
import subprocess
import sys

import pytest

from imagesmith import api
from tests import wheels

pytestmark = pytest.mark.tools

WRONG = "sha256:" + "0" * 64


def hash_of(path, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, path.read_bytes()).hexdigest()}"


@pytest.fixture
def words(index):
    public = index.folders["simple"]
    parent = wheels.wheel(public, "parent", "1.0", requires=["tiny"])
    tiny, remote = public / "tiny-1.0-py3-none-any.whl", wheels.wheel(index.files, "remote", "2.0")
    return {
        "tiny": hash_of(tiny),
        "tiny512": hash_of(tiny, "sha512"),
        "parent": hash_of(parent),
        "wrong": WRONG,
        "wrong512": "sha512:" + "0" * 128,
        "url": f"{index.address()}/files/{remote.name}",
        "file": remote.as_uri(),
        "remote": hash_of(remote),
        "fragment": hash_of(remote).replace(":", "="),
        "wrong_fragment": WRONG.replace(":", "="),
    }


ACCEPTED = [
    "tiny==1.0 --hash={wrong} --hash={tiny}",
    "tiny==1.0 --hash={tiny512}",
    "parent==1.0 --hash={parent}\ntiny==1.0 --hash={tiny}",
    "tiny==1.0 --hash={tiny}\nnumpy==1.0 ; os_name == 'nt' --hash={wrong}",
    "remote @ {url}#{fragment}\ntiny",
    "{url}#{fragment}\ntiny==1.0 --hash={tiny}",
    "{file}#{fragment}",
    "{url} --hash={remote}",
]
MISMATCHED = [
    "tiny==1.0 --hash={wrong}",
    "tiny==1.0 --hash={wrong512}",
    "tiny==1.0 --hash={tiny}\nnumpy==1.0 ; os_name == 'posix'",
    "parent==1.0 --hash={parent}",
    "remote @ {url}#{wrong_fragment}",
    "remote @ {url}#md5=00000000000000000000000000000000",
    "{file}#{wrong_fragment}",
    "{url} --hash={wrong}",
]
REFUSED = {
    "tiny==1.0 --hash={tiny}\nnumpy==1.0": r"r\.txt:2: numpy has no --hash",
    "--require-hashes\ntiny==1.0": r"r\.txt:2: tiny has no --hash",
    "tiny>=1 --hash={tiny}": r"r\.txt:1: tiny has a hash, but is not pinned",
    "tiny==1.0 --hash=md5:00": r"r\.txt:1: --hash takes sha256",
}


def write(project, text, words):
    return project.write("requirements: r.txt", {"r.txt": text.format(**words)})


@pytest.mark.parametrize("text", ACCEPTED)
def test_listed_files_are_locked(project, words, text):
    assert write(project, text, words).packages() == project.packages(locked=True)


@pytest.mark.parametrize("text", MISMATCHED)
def test_other_files_are_never_locked(project, words, text):
    finding = write(project, text, words).refusal()
    assert finding.code == "hash-mismatch" and "s3cret" not in finding.message


@pytest.mark.parametrize("text", REFUSED)
def test_one_hash_asks_for_all(project, words, text):
    with pytest.raises(api.InputError, match=REFUSED[text]):
        write(project, text, words).lock()


@pytest.mark.slow
@pytest.mark.parametrize("text", [*ACCEPTED, *MISMATCHED, *REFUSED])
def test_pip_agrees(project, index, words, text, monkeypatch):
    monkeypatch.setenv("PIP_CERT", str(index.ca))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(index.ca))
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "-I", "--no-cache-dir"]
    command += ["-i", f"{index.address()}/simple", "-r", "r.txt"]
    ran = subprocess.run(command, cwd=write(project, text, words).folder, capture_output=True)
    assert (ran.returncode == 0) == (text in ACCEPTED), ran.stderr


@pytest.mark.parametrize(
    "text",
    ["tiny==1.0 --hash={wrong}", "tiny==1.0 --hash={wrong512}", "parent==1.0 --hash={parent}"],
)
def test_an_existing_lock_is_held_to_them(project, words, text):
    write(project, text.partition(" ")[0], words).packages()
    assert write(project, text, words).refusal().code == "hash-mismatch"
    assert project.refusal(locked=True).code in ("hash-mismatch", "lock-outdated")


def test_a_lock_that_agrees_stays_as_it_is(project, words):
    before = write(project, "tiny==1.0", words).packages()
    assert write(project, "tiny==1.0 --hash={tiny}", words).packages(locked=True) == before


def test_only_the_listed_wheel_of_a_release_is_locked(project, index):
    listed = wheels.wheel(index.folders["simple"], "several", "1.0")
    wheels.wheel(index.folders["simple"], "several", "1.0", tag=wheels.LINUX)
    files = {"r.txt": "-c pins.txt\nseveral", "pins.txt": f"several==1.0 --hash={hash_of(listed)}"}
    locked = project.write("requirements: r.txt\npip: [numpy]", files).packages()
    assert [file["name"] for file in locked["several"]["files"]] == [listed.name]
    assert "numpy" in locked
