"""Certificates and tags under a full disk, a dead engine and a race. The runs are captured ones."""

import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.engine.docker import Docker
from imagesmith.engine.interface import EngineError
from imagesmith.model.errors import HostError, as_error
from imagesmith.model.progress import Progress
from imagesmith.store.ledger import next_time, read_ledger, store_withdrawal
from imagesmith.store.save import save
from tests.certify.records import captured
from tests.cli_runner import imagesmith
from tests.engines import PYTHON_BASE, unavailable
from tests.waiting import until

pytestmark = pytest.mark.engine

KILLED_AS_IT_UNTAGS = """
import os, sys
from imagesmith.engine.docker import Docker
from imagesmith._util.network import Network
from imagesmith.model.progress import Progress
from tests.faults.test_record import run
Docker.untag = lambda *_: os.kill(os.getpid(), 9)
engine = Docker(Network(), Progress())
run(engine, engine.image(sys.argv[1]), "crash")
"""


@pytest.fixture
def engine(docker):
    return docker


@pytest.fixture
def image(engine, derive):
    return engine.image(derive(PYTHON_BASE, f"ENV A={os.urandom(4).hex()}"))


@pytest.fixture
def fill(tmp_path_factory, monkeypatch):
    """Puts the home on a small disk, and gives the function that fills that."""
    tmp_path = tmp_path_factory.mktemp("small")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path]).returncode:
        unavailable("a small disk takes the right to mount")
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path))
    yield lambda: subprocess.run(
        ["dd", "if=/dev/zero", f"of={tmp_path}/filler"], capture_output=True
    )
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def run(engine, image, name, asked=None):
    certificate = captured(name)
    certificate.image.config_digest, certificate.image.name = image.id, "app"
    certificate.created = next_time(image.id, 90)
    return save(engine, image, certificate, None, asked or certificate.created)


def state(engine, image):
    last = read_ledger().standing().get(image.id, {}).get(90)
    return last and last.verdict, any("certified" in tag for tag in engine.image(image.id).tags)


def test_a_pass_that_cannot_be_stored_gets_no_tag(engine, image, fill):
    fill()
    with pytest.raises(OSError) as raised:
        run(engine, image, "torch")
    assert (as_error(raised.value).finding.code, state(engine, image)) == (
        "disk-full",
        (None, False),
    )
    assert not list(paths.state_dir().rglob("*.partial"))


def test_a_fault_that_cannot_be_stored_still_counts(engine, image, fill):
    path = run(engine, image, "torch").path
    before = path.read_bytes()
    fill()
    with pytest.raises(OSError):
        run(engine, image, "crash")
    assert (state(engine, image), path.read_bytes()) == (("withdrawn", False), before)


def test_a_command_on_a_full_disk(engine, with_torch, fill):
    flags = ("certify", with_torch(), "--arch", 80, "--engine", "docker", "--json")
    fill()
    ran = imagesmith(*flags)
    assert (ran.code, ran.json["error"]["code"]) == (3, "disk-full")
    (paths.state_dir().parent / "filler").unlink()
    assert imagesmith(*flags).result["verdict"] == "inspected"


def test_a_fault_is_stored_though_the_engine_has_gone(engine, image, monkeypatch, tmp_path):
    run(engine, image, "torch")
    (tmp_path / "s").symlink_to(os.environ["DOCKER_HOST"].removeprefix("unix://"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    gone = Docker(Network(), Progress())
    (tmp_path / "s").unlink()
    gone._api.close()
    with pytest.raises(EngineError):
        run(gone, engine.image(image.id), "crash")
    assert state(engine, image)[0] == "failed"


def test_killed_between_the_certificate_and_the_tags(engine, image):
    run(engine, image, "torch")
    assert subprocess.run([sys.executable, "-c", KILLED_AS_IT_UNTAGS, image.id]).returncode == -9
    until(lambda: state(engine, image) == ("failed", False), 30)


def test_a_fault_takes_the_tags_that_another_run_gave_meanwhile(engine, image):
    run(engine, image, "torch")
    assert state(engine, image) == ("certified", True)
    run(engine, image, "crash")  # `image` is as it was before the pass
    assert state(engine, image) == ("failed", False)


@pytest.mark.parametrize("word", ["failed", "withdrawn"])
def test_a_pass_does_not_lift_what_was_found_while_it_ran(engine, image, word):
    run(engine, image, "torch")
    began = datetime.now(UTC)
    run(engine, image, "crash") if word == "failed" else store_withdrawal(image.id, 90, "")
    with pytest.raises(HostError, match="since this run was asked for"):
        run(engine, image, "torch", asked=began)
    assert state(engine, image)[0] == word
