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
from imagesmith.suite.user_checks import compile_checks_file

# A failure may leave state behind, so the next checks get a new process. In an image where nearly
# everything fails that would take minutes, so past this many only a sticky error gets one.
CLEAN_RESTARTS = 3
_SIGNAL_AT_PARENTS_DEATH = 1  # prctl's PR_SET_PDEATHSIG
_reported: Set[str] = set()  # the CUDA libraries that an event has already named


def sender(receipts_pipe: str, events_pipe: str) -> Callable[..., None]:
    """Returns a function that sends an event to the supervisor, and waits for the receipt.

    Without that wait, a check's output could be counted as that of the check before it. This also
    makes the kernel kill this process when the supervisor dies.
    """
    events = os.fdopen(int(events_pipe), "w")
    ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, signal.SIGKILL)  # there may be no container

    def send(event: str, **fields: Any) -> None:
        """Flushes all output, writes the event as a line of JSON, and waits for the receipt."""
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)
        events.write(json.dumps(dict(fields, event=event)) + "\n")
        events.flush()
        os.read(int(receipts_pipe), 1)

    return send


def main(launcher: str, arguments: List[str]) -> None:
    """Runs a worker's task: sends a "start" event, then an event for each check, and exits.

    A task with no framework only describes the GPU.
    """
    task = json.loads(arguments[0])
    send = sender(*arguments[1:])
    faulthandler.enable()

    # Start-up hooks of the image have run by now, and may have changed the switches. That can be
    # undone, unless the driver has read them already.
    in_time = switches.intact(task["switches"]) or not loaded_libraries("libcuda.so")
    switches.apply(task["switches"])
    start: Dict[str, Any] = {"cache_empty": not os.listdir(task["switches"]["CUDA_CACHE_PATH"])}
    try:
        if task["framework"]:
            device = _load_framework(task, start)
            if task["on_gpu"]:
                driver = _start_cuda(device, start)
                start["intact"] = in_time and switches.intact(task["switches"])
            else:  # with no GPU, at least this Python must be able to read the user's checks
                for file in task["own"]:
                    compile_checks_file(file["path"], file["sha256"])
            start["slow_paths"] = device.slow_paths(task["on_gpu"])
            checks = _list_checks(task, device, start)
        else:
            start["gpu"] = Driver().describe()
    except Exception as error:
        send("start", cuda_libraries=_new_libraries(), **start, **fault_of(error))
    else:
        send("start", status="passed", cuda_libraries=_new_libraries(), **start)
        if task["checks"]:
            _run_checks(task, checks, device, driver, start, send)
    os._exit(0)  # a framework's exit handlers can take seconds, or hang


def _load_framework(task: Dict[str, Any], start: Dict[str, Any]) -> Device:
    """Imports the task's framework, and returns its device.

    Adds the loaded versions to `start`, and the image's values of the task's variables.
    """
    device: Device = PlainDevice()
    if task["framework"] != catalog.NO_FRAMEWORK:
        device = _make_device(task["plugins"][task["framework"]]["package"])
        start["versions"] = dict(device.versions(), python=platform.python_version())
    start["variables"] = {}
    for name in sorted(task["variables"]):
        if name in os.environ and name not in task["switches"]:
            start["variables"][name] = os.environ[name]
    return device


def _list_checks(
    task: Dict[str, Any], device: Device, start: Dict[str, Any]
) -> List[catalog.Check]:
    """Returns all checks that the task can name: the framework's usual ones, or its sweep.

    A sweep that names no check asks for the list of operators, which is added to `start`.
    """
    if not task["sweep"]:
        return checks_of(task, task["framework"], task["libraries"])
    checks = sweep_of(task, task["framework"], device)
    if not task["checks"]:
        start["operators"] = {check.name: check.spec.component for check in checks}
    return checks


def _new_libraries() -> List[str]:
    """Returns the paths of the CUDA libraries that were loaded since the last call."""
    new = [path for path in loaded_libraries(CUDA_LIBRARIES) if path not in _reported]
    _reported.update(new)
    return new


def _make_device(package: str) -> Device:
    """Returns an instance of the one Device class that a plugin's adapter.py defines.

    Making that instance imports the framework.
    """
    module = importlib.import_module(package + ".adapter")
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    device_classes = [cls for cls in classes if issubclass(cls, Device)]
    (device_class,) = [cls for cls in device_classes if cls.__module__ == module.__name__]
    return device_class()


def _start_cuda(device: Device, start: Dict[str, Any]) -> Driver:
    """Starts CUDA in the framework and in the driver, and adds what they report to `start`.

    Raises RanOnCpu if the framework is built without CUDA.
    """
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
    """Runs the task's checks in order, and sends an event for each.

    Stops after a failure if the remaining checks should get a new process.
    """
    check_by_name = {check.name: check for check in checks}
    gc.collect()
    # The checks' big lists would make the collector walk the framework's objects again and again.
    if hasattr(gc, "freeze"):  # from Python 3.7 on
        gc.freeze()
    for name in task["checks"]:
        began = time.monotonic()
        outcome = _run_check(check_by_name[name], device, driver, start)
        outcome.update(seconds=time.monotonic() - began, intact=switches.intact(task["switches"]))
        failed = outcome["status"] not in ("passed", "inapplicable")
        restart_is_cheap = task["restarts"] < CLEAN_RESTARTS and not task["sweep"]
        last = failed and (restart_is_cheap or _has_sticky_error(driver))
        if failed or name == task["checks"][-1]:
            outcome["cuda_libraries"] = _new_libraries()
        send("check", check=name, last=last, **outcome)
        if last:
            return


def _run_check(
    check: catalog.Check, device: Device, driver: Driver, start: Dict[str, Any]
) -> Dict[str, Any]:
    """Runs one check, unless it does not apply here, and returns its outcome. Never raises."""
    gpu = start["gpu"]
    free = None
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
    """Returns the status and detail of an outcome for an exception that is being handled.

    For an unexpected exception, the end of its traceback is printed too.
    """
    if isinstance(error, WrongValue):
        return {"status": "wrong", "detail": str(error)}
    if isinstance(error, RanOnCpu):
        return {"status": "cpu", "detail": str(error)}
    traceback.print_exc(limit=-4)
    detail = f"{type(error).__name__}: {error}"
    if len(detail) > 2000:
        detail = f"{detail[:1000]}\n...\n{detail[-1000:]}"
    fault: Dict[str, Any] = {"status": "raised", "detail": detail}
    if isinstance(error, DriverError):
        fault["cuda_error"] = error.code
    return fault


def _has_sticky_error(driver: Driver) -> bool:
    """Returns True if a kernel has faulted, after which no CUDA call in this process can work."""
    try:
        driver.synchronize()
    except DriverError:
        return True
    return False
