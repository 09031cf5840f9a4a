"""Ctrl-C, a closed terminal, `kill -9` and a reboot, with real engines."""

import os
import shutil
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from imagesmith._util import paths
from imagesmith.engine.embedded import launcher
from imagesmith.store.ledger import read_ledger
from tests.cli_runner import imagesmith
from tests.engines import PYTHON_BASE, run_in
from tests.faults.conftest import SLEEPER, containers, processes
from tests.waiting import until

pytestmark = pytest.mark.engine

SLOW = pytest.mark.slow


def end(process, number):
    """A terminal signals the whole group, and `kill` one process."""
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    err = process.communicate()[1]
    assert process.returncode == (-9 if number == signal.SIGKILL else 130), err
    assert "Traceback" not in err


def folders_of(process):
    return sorted((paths.cache_dir() / "runs").glob(f"{process.pid}-*"))  # and their locks


def steps(engine):
    """The processes of the engine's builds that install the extras."""
    store, found = os.fsencode(engine.storage()), []
    for pid in processes("/run/extras.txt"):
        with suppress(OSError):  # it has just ended
            if store in Path(f"/proc/{pid}/mountinfo").read_bytes():
                found.append(pid)
    return found


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=SLOW), signal.SIGKILL])
def test_in_a_build(engine, index, fresh, start, number):
    cell, earlier = fresh(engine), set(containers(engine))
    index.faults[cell.package] = "stall"
    process = start("build", *cell.flags)
    until(cell.is_asked_for)
    assert steps(engine) and list(folders_of(process)[0].glob("*/network"))
    end(process, number)
    until(lambda: not steps(engine), 30)
    until(lambda: set(containers(engine)) <= earlier, 30)
    with suppress(AssertionError):
        until(lambda: not folders_of(process), 30)
    left = [path for folder in folders_of(process) for path in (folder, *folder.rglob("*"))]
    assert left == [], [path.read_text() for path in left if path.suffix == ".chore"]
    assert not engine.image(cell.tag)
    index.faults.clear()
    assert imagesmith("build", *cell.flags).result["verdict"] == "inspected"


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        signal.SIGKILL,
        *(pytest.param(n, marks=SLOW) for n in (signal.SIGTERM, signal.SIGHUP)),
    ],
)
def test_in_a_certification(engine, with_torch, start, number):
    image = engine.image(with_torch(code=SLEEPER))
    process = start("certify", image.id, "--arch", 80, "--engine", engine.name)
    until(lambda: containers(engine, running=True))
    end(process, number)
    until(lambda: not (containers(engine) or folders_of(process)), 30)
    assert image.id not in read_ledger().standing()


def test_the_next_run_removes_what_a_power_cut_left_and_no_more(engine, with_torch, start):
    image = with_torch("CMD []", code=SLEEPER)  # with no command to start, a run has one container
    flags = ("certify", image, "--arch", 80, "--engine", engine.name)
    living = start(*flags)
    (spared,) = until(lambda: containers(engine, running=True))
    dying = start(*flags)
    until(lambda: len(containers(engine, running=True)) == 2)
    (cleaner,) = processes("cleanup_process", folders_of(dying)[0])
    os.kill(cleaner, signal.SIGKILL)
    end(dying, signal.SIGKILL)
    assert len(containers(engine)) == 2
    imagesmith("certify", "no-such:/image", "--engine", engine.name)
    assert (containers(engine), folders_of(dying)) == ([spared], [])
    end(living, signal.SIGINT)
    until(lambda: not containers(engine), 30)


def test_the_embedded_engine_outlives_a_reboot(embedded):
    (launcher().parent / "run/libpod/alive").write_text(f"{uuid.uuid4()}\n")
    assert run_in(embedded, PYTHON_BASE, "echo", "up") == "up\n"


def test_and_the_loss_of_its_temporary_folders(embedded):
    for name in ("tmp", "run/user"):
        shutil.rmtree(launcher().parent / name, ignore_errors=True)
    assert run_in(embedded, PYTHON_BASE, "echo", "up") == "up\n"
