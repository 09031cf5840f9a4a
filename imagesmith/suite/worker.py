"""One process of a run. It imports a framework once, runs checks, and reports raw outcomes."""

import ctypes
import faulthandler
import gc
import importlib
import json
import os
import platform
import signal
import sys
import time
import traceback
from typing import Any, Callable, Dict, List, Set

from imagesmith.suite import catalog, switches
from imagesmith.suite.compare import Lacks, NotComparable, RanOnCpu, WrongValue
from imagesmith.suite.device import Device
from imagesmith.suite.driver import (
    CUDA_LIBRARIES,
    Driver,
    DriverError,
    loaded_libraries,
    runtime_versions,
)
from imagesmith.suite.plain_device import PlainDevice
from imagesmith.suite.selection import checks_of, sweep_of
from imagesmith.suite.user_checks import compiled

# A failure may leave state behind, so the next checks get a new process. In an image where nearly
# everything fails that would take minutes, so past this many only a sticky error gets one.
CLEAN_RESTARTS = 3
_SIGNAL_AT_PARENTS_DEATH = 1
_reported: Set[str] = set()


def sender(receipts_pipe: str, events_pipe: str) -> Callable[..., None]:
    """It waits for each event's receipt, or a check's last words could go to the one before."""
    events = os.fdopen(int(events_pipe), "w")
    ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)  # there may be no container

    def send(event: str, **fields: Any) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)
        events.write(json.dumps(dict(fields, event=event)) + "\n")
        events.flush()
        os.read(int(receipts_pipe), 1)

    return send


def main(launcher: str, arguments: List[str]) -> None:
    task, send = json.loads(arguments[0]), sender(*arguments[1:])
    faulthandler.enable()

    # Start-up hooks of the image have run by now, and may have changed the switches. That can be
    # undone, unless the driver has read them already.
    in_time = switches.intact(task["switches"]) or not loaded_libraries("libcuda.so")
    switches.apply(task["switches"])
    start: Dict[str, Any] = {"cache_empty": not os.listdir(task["switches"]["CUDA_CACHE_PATH"])}
    try:
        if not task["framework"]:
            start["gpu"] = Driver().describe()
        else:
            device: Device = PlainDevice()
            if task["framework"] != catalog.NO_FRAMEWORK:
                device = _import(task["plugins"][task["framework"]]["package"])
                start["versions"] = dict(device.versions(), python=platform.python_version())
            names = set(task["variables"]) & set(os.environ) - set(task["switches"])
            start["variables"] = {name: os.environ[name] for name in sorted(names)}
            if task["on_gpu"]:
                driver = _open(device, start)
                start["intact"] = in_time and switches.intact(task["switches"])
            else:  # with no GPU, at least this Python must be able to read the user's checks
                for file in task["own"]:
                    compiled(file["path"], file["sha256"])
            start["slow_paths"] = device.slow_paths(task["on_gpu"])
            if task["sweep"]:
                checks = sweep_of(task, task["framework"], device)
                if not task["checks"]:
                    start["operators"] = {each.name: each.spec.component for each in checks}
            else:
                checks = checks_of(task, task["framework"], task["libraries"])
    except Exception as error:
        send("start", cuda_libraries=_new_libraries(), **start, **fault_of(error))
    else:
        send("start", status="passed", cuda_libraries=_new_libraries(), **start)
        if task["checks"]:
            _run_checks(task, checks, device, driver, start, send)
    os._exit(0)  # a framework's exit handlers can take seconds, or hang


def _new_libraries() -> List[str]:
    """Returns the CUDA libraries that were loaded since it was last asked."""
    new = [path for path in loaded_libraries(CUDA_LIBRARIES) if path not in _reported]
    _reported.update(new)
    return new


def _import(package: str) -> Device:
    """Makes the device that the package's adapter defines, which imports the framework."""
    module = importlib.import_module(package + ".adapter")
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    (kind,) = [c for c in classes if issubclass(c, Device) and c.__module__ == module.__name__]
    return kind()


def _open(device: Device, start: Dict[str, Any]) -> Driver:
    if "versions" in start and not start["versions"]["cuda"]:
        raise RanOnCpu("the framework is built without CUDA")
    device.open()
    driver = Driver()
    device.is_device_memory = driver.is_device_memory
    start["gpu"] = driver.describe()
    start["canary"] = driver.canary(start["gpu"]["arch"])
    if "versions" in start:
        start["versions"]["cuda_runtimes"] = runtime_versions()
    return driver


def _run_checks(
    task: Dict[str, Any],
    checks: List[catalog.Check],
    device: Device,
    driver: Driver,
    start: Dict[str, Any],
    send: Any,
) -> None:
    known = {check.name: check for check in checks}
    gc.collect()
    getattr(gc, "freeze", lambda: None)()  # the checks' big lists would have it walk the framework
    for name in task["checks"]:
        began = time.monotonic()
        outcome = _attempt(known[name], device, driver, start)
        outcome.update(seconds=time.monotonic() - began, intact=switches.intact(task["switches"]))
        failed = outcome["status"] not in ("passed", "inapplicable")
        is_cheap = task["restarts"] < CLEAN_RESTARTS and not task["sweep"]
        last = failed and (is_cheap or _is_poisoned(driver))
        if failed or name == task["checks"][-1]:
            outcome["cuda_libraries"] = _new_libraries()
        send("check", check=name, last=last, **outcome)
        if last:
            return


def _attempt(
    check: catalog.Check, device: Device, driver: Driver, start: Dict[str, Any]
) -> Dict[str, Any]:
    gpu, free = start["gpu"], None
    loaded = start.get("versions", {"version": "0", "cuda": ""})
    reason = catalog.why_not(
        check.spec, loaded["version"], loaded["cuda"], gpu["arch"], gpu["total_memory"]
    )
    if reason:
        return {"status": "inapplicable", "detail": reason}
    try:
        for part in check.spec.needs:
            if not device.has(part):
                return {"status": "inapplicable", "lacks": part}
        device.release_memory()
        free = driver.free_memory()
        warning = check.body(device)
        driver.synchronize()
    except Lacks as part:
        return {"status": "inapplicable", "lacks": str(part)}
    except NotComparable as why:
        return {"status": "inapplicable", "detail": str(why)}
    except Exception as error:
        return dict(fault_of(error), free_memory=free)
    return {"status": "passed", "detail": warning if isinstance(warning, str) else ""}


def fault_of(error: BaseException) -> Dict[str, Any]:
    if isinstance(error, (WrongValue, RanOnCpu)):
        return {"status": "wrong" if isinstance(error, WrongValue) else "cpu", "detail": str(error)}
    traceback.print_exc(limit=-4)
    detail = f"{type(error).__name__}: {error}"
    if len(detail) > 2000:
        detail = f"{detail[:1000]}\n...\n{detail[-1000:]}"
    fault: Dict[str, Any] = {"status": "raised", "detail": detail}
    if isinstance(error, DriverError):
        fault["cuda_error"] = error.code
    return fault


def _is_poisoned(driver: Driver) -> bool:
    try:
        driver.synchronize()
    except DriverError:
        return True
    return False
