"""A Docker daemon of its own is killed, or its disk is full."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cli_runner import codes, imagesmith
from tests.engines import Daemon, docker_with_base
from tests.faults.conftest import containers
from tests.waiting import until

pytestmark = [pytest.mark.engine, pytest.mark.slow]

WAITS = "import os, time\nwhile not os.path.exists('/go'): time.sleep(0.1)"


@pytest.fixture(scope="module")
def daemon(embedded):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        disk, data = Path(folder, "disk"), Path(folder, "data")
        data.mkdir()
        for line in (
            f"truncate -s 12G {disk}",
            f"mkfs.ext4 -qm0 {disk}",
            f"mount -o loop {disk} {data}",
        ):
            subprocess.run(line.split(), check=True)
        try:
            with Daemon(folder) as started:
                patch.setenv("DOCKER_HOST", started.address)
                started.engine = docker_with_base(embedded)
                yield started
        finally:
            for mount in (data, *Path(folder).glob("run/netns/*")):
                subprocess.run(["umount", "--recursive", "--lazy", mount], capture_output=True)


@pytest.fixture
def engine(daemon):
    return daemon.engine


def test_it_dies_in_a_build(daemon, engine, index, fresh, start):
    cell = fresh(engine)
    index.faults[cell.package] = "stall"
    process = start("build", *cell.flags)
    until(cell.is_asked_for)
    daemon.process.kill()
    (result,) = json.loads(process.communicate()[0])["results"]
    daemon.process.wait()
    index.faults.clear()
    daemon.start()
    assert (process.returncode, result["verdict"], codes(result)) == (3, "error", ["engine-error"])
    assert imagesmith("build", *cell.flags).result["verdict"] == "inspected"


def test_it_dies_in_a_certification(daemon, engine, with_torch, start):
    process = start("certify", with_torch(code=WAITS), "--arch", 80, "--engine", "docker", "--json")
    until(lambda: containers(engine, running=True))
    daemon.process.kill()
    error = json.loads(process.communicate()[0])["error"]
    daemon.process.wait()
    daemon.start()
    assert (process.returncode, error["code"]) == (3, "engine-error")
    again = imagesmith("certify", with_torch(), "--arch", 80, "--engine", "docker", "--json")
    assert (again.result["verdict"], containers(engine)) == ("inspected", [])


def test_its_disk_is_full(engine, fresh, with_torch):
    cell, image, filler = fresh(engine), with_torch("ENV A=full"), engine.storage() / "filler"
    subprocess.run(["fallocate", "--length=12G", filler], capture_output=True)
    assert imagesmith("build", *cell.flags).json["error"]["code"] == "disk-full"
    result = imagesmith("build", *cell.flags, "--no-disk-check").result
    assert (result["verdict"], codes(result), engine.image(cell.tag)) == (
        "error",
        ["disk-full"],
        None,
    )
    ran = imagesmith("certify", image, "--arch", 80, "--engine", "docker", "--json")
    assert (ran.code, ran.result["verdict"]) == (3, "error")
    filler.unlink()
    assert imagesmith("build", *cell.flags).result["verdict"] == "inspected"
    assert not containers(engine)
