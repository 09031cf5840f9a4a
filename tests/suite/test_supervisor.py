"""The supervisor with real child processes. A script plays the worker, so no GPU is needed."""

import ast
import os
import select
import shlex
import sys
import time

import pytest

from imagesmith.certify.causes import cause_of
from imagesmith.model.record import Outcome
from imagesmith.runners.suite_files import suite_files
from imagesmith.suite import switches
from imagesmith.suite.supervisor import Supervisor
from tests.waiting import busy

WORKER = """
import ctypes, json, os, sys, time
from imagesmith.suite.worker import sender
task, send = json.loads(sys.argv[2]), sender(*sys.argv[3:])
seen = {name: os.environ.get(name) for name in task["switches"]}
send("start", status="passed", seen=seen)
for name in task["checks"]:
    if name == "crash":
        ctypes.CDLL(None).puts(b"from C")
        ctypes.CDLL(None).fflush(None)
        os.abort()
    if name == "hang":
        time.sleep(600)
    if name.startswith("spin "):
        os.system(name[5:])
    if name == "flood":
        print("x" * 10**7)
    while name == "deluge":
        print("x" * 10**6)
    if name == "slow":
        time.sleep(1)
    needs_jit = name == "ptx" and os.environ["CUDA_DISABLE_PTX_JIT"] == "1"
    send("check", check=name, status="raised" if needs_jit else "passed")
"""


@pytest.fixture
def lane(tmp_path):
    def run(*names):
        (tmp_path / "worker.py").write_text(WORKER)
        job = {"scratch": str(tmp_path), "timeout": 3, "gpu": "GPU-1"}
        supervisor, events = Supervisor(str(tmp_path / "worker.py"), job), []
        supervisor.emit = events.append
        supervisor._run_lane("torch", list(names), jit=False)
        return [[e for e in events if e["event"] == kind] for kind in ("process", "attempt")]

    return run


def test_a_crash_or_hang_fails_one_check_and_the_rest_go_on(lane):
    _, attempts = lane("first", "crash", "hang", "flood", "last")
    assert [(a["check"], a["status"], a["process"]) for a in attempts] == [
        ("first", "passed", 0),
        ("crash", "crashed", 0),
        ("hang", "hung", 1),
        ("flood", "passed", 2),
        ("last", "passed", 2),
        ("crash", "crashed", 3),
    ]
    assert max(len(a["output"]) for a in attempts) <= 3000


def test_a_crash_keeps_its_last_words_though_the_supervisor_lags(lane, monkeypatch):
    real = select.select
    monkeypatch.setattr(select, "select", lambda *pipes: time.sleep(0.2) or real(*pipes))
    _, attempts = lane("first", "crash")
    assert [a["output"] for a in attempts] == ["", "from C\n", "from C\n"]


def test_output_with_no_end_is_cut_off(lane):
    _, attempts = lane("deluge", "last")
    assert (attempts[0]["flooded"], attempts[1]["status"]) == (True, "passed")


def test_a_pause_of_the_container_is_no_hang(lane, monkeypatch):
    real, began = time.monotonic, time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: real() + 3600 * (real() - began > 0.5))
    assert [attempt["status"] for attempt in lane("slow")[1]] == ["passed"]


def test_every_process_gets_its_own_cache_whatever_the_image_sets(lane, monkeypatch):
    for name, value in (("CUDA_DISABLE_PTX_JIT", "0"), ("CUDA_FORCE_PTX_JIT", "1")):
        monkeypatch.setenv(name, value)
    processes, attempts = lane("ptx")
    assert [a["status"] for a in attempts] == ["raised", "passed", "raised"]
    assert [p["seen"]["CUDA_DISABLE_PTX_JIT"] for p in processes] == ["1", "0", "1"]
    assert {p["seen"]["CUDA_FORCE_PTX_JIT"] for p in processes} == {None}
    assert len({p["seen"]["CUDA_CACHE_PATH"] for p in processes}) == 3


def test_a_change_behind_pythons_back_is_seen(monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_PATH", "/empty")
    assert switches.intact({"CUDA_CACHE_PATH": "/empty"})
    os.putenv("CUDA_CACHE_PATH", "/warm")
    assert not switches.intact({"CUDA_CACHE_PATH": "/empty"})


@pytest.mark.parametrize("path", [path for path in suite_files() if path.endswith(".py")])
def test_suite_stands_alone_and_parses_as_python_36(path):
    nodes = list(ast.walk(ast.parse(suite_files()[path], feature_version=(3, 6))))
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    sent = {name[:-3].removesuffix("/__init__").replace("/", ".") for name in suite_files()}
    allowed = sys.stdlib_module_names - {"dataclasses", "__future__"}
    assert {name.partition(".")[0] for name in imported - sent} <= allowed


def test_a_check_whose_child_gets_no_cpu_has_not_hung(lane):
    spin = ["taskset", "-c", str(min(os.sched_getaffinity(0))), "sh", "-c", "while :; do :; done"]
    with busy(spin):
        _, (starved,) = lane("spin " + shlex.join(spin))
    _, (hung,) = lane("hang")
    causes = [cause_of(Outcome(**each), "it").finding.code for each in (starved, hung)]
    assert causes == ["cpu-starved", "hang"]
