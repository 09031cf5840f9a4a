"""Downloads, caches and suites that go wrong, and two imagesmiths at once."""

import json
from pathlib import Path

import pytest

from imagesmith._util import paths
from tests.cli_runner import codes, imagesmith
from tests.faults.conftest import containers
from tests.scan.made import library

pytestmark = pytest.mark.engine

EVENTS = "import os, sys; events = int(sys.argv[-1])\n"


@pytest.fixture
def engine(docker):
    return docker


@pytest.mark.parametrize(
    ("fault", "code"),
    [pytest.param("cut", "index-unreachable", marks=pytest.mark.slow), ("wrong", "hash-mismatch")],
)
def test_a_bad_download(engine, index, fresh, tmp_path, fault, code):
    cell, house = fresh(engine), tmp_path / "wheels"
    index.faults[cell.package] = fault
    ran = imagesmith("build", *cell.flags)
    assert (ran.code, ran.result["verdict"], codes(ran.result)) == (3, "error", [code])
    assert engine.image(cell.tag) is None
    ran = imagesmith("wheelhouse", *cell.flags, "--out", house)
    assert (ran.code, list(house.glob(f"*{cell.package}*"))) == (3, []), ran.out
    index.faults.clear()
    assert imagesmith("wheelhouse", *cell.flags, "--out", house).code == 0
    assert imagesmith("build", *cell.flags).result["verdict"] == "inspected"


def test_two_at_once(engine, fresh, start):
    cell = fresh(engine)
    (lock := cell.flags[1].with_suffix(".lock")).unlink()
    both = [start("build", *cell.flags, "--arch", archs) for archs in ("80,90", "90,80")]
    results = [r for process in both for r in json.loads(process.communicate()[0])["results"]]
    assert [result["verdict"] for result in results] == ["inspected"] * 4
    assert all(json.loads(Path(result["certificate"]).read_text()) for result in results)
    assert (len(json.loads(lock.read_text())["stacks"]), containers(engine)) == (1, [])


def test_every_cache_file_and_certificate_is_spoiled(engine, fresh, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))
    cell = fresh(engine)
    assert imagesmith("build", *cell.flags).code == 0
    for path in filter(Path.is_file, (tmp_path / "home").rglob("*")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + b"\xff\0")
    assert imagesmith("build", *cell.flags).result["verdict"] == "inspected"
    assert imagesmith("list").code == 0


def test_a_changed_digit_in_the_cache_changes_no_verdict(engine, with_torch):
    scan = ("scan", with_torch(kernels=library("75")), "--arch", 80, "--engine", "docker", "--json")
    assert imagesmith(*scan).json["verdict"] == "unsupported"
    layers = filter(Path.is_file, (paths.cache_dir() / "layers").rglob("*"))
    changed = [
        p.write_bytes(new)
        for p in layers
        if (new := p.read_bytes().replace(b'"75"', b'"80"')) != p.read_bytes()
    ]
    assert changed and imagesmith(*scan).json["verdict"] == "unsupported"


@pytest.mark.parametrize(
    ("line", "code", "verdict", "finding"),
    [
        ("", EVENTS + "os.write(events, b'\\xff garbage\\n')", "failed", "crash"),
        ("", EVENTS + "os.write(events, b'[]\\n')", "error", "suite-broke-off"),
        ("", "while True: print('x' * 100_000)", "error", "suite-broke-off"),
        ('ENTRYPOINT ["yes"]', "", "error", "suite-broke-off"),
        ("", "raise SystemExit(0)", "failed", "crash"),
        ("", "import os; os.kill(os.getpid(), 15)", "error", "host-trouble"),
    ],
    ids=["garbage", "no-event", "flood", "entrypoint-flood", "exit-0", "terminated"],
)
def test_a_suite_that_does_not_report(engine, with_torch, line, code, verdict, finding):
    image = with_torch(line, code=code)
    result = imagesmith("certify", image, "--arch", 80, "--engine", "docker", "--json").result
    assert (result["verdict"], codes(result)[0], containers(engine)) == (verdict, finding, [])
